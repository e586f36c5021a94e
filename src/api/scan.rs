//! Rows in key order, from either end.
//!
//! A scan has a cursor for each direction, over the same read state. It ends when a cursor runs out of rows, or
//! reaches the row that the other one returned last. A seek starts both ends afresh, on the part of the range
//! from its key on.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::SystemTime;

use super::Keys;
use super::handle::Handle;
use crate::encoding::{Entry, Kind, Value};
use crate::error::{Error, Result};
use crate::keys::{Direction, KeyRange, KeyspaceId, successor};
use crate::metrics::Count;
use crate::tree::{Counter, Estimate, LiveCursor, ReadState, estimate};

/// The rows of a key range as they were when it was made, from either end.
///
/// An error is yielded once and ends the scan. Like a [`Snapshot`](crate::Snapshot), a scan keeps
/// its moment's files alive.
#[must_use = "a scan reads nothing until it is iterated"]
pub struct Scan {
    /// The cursors are indexed by direction. Each is opened at its first use, and rests at the row it returned last.
    cursors: [Option<LiveCursor>; 2],
    last_direction: Direction,
    phase: Phase,
    /// An error that the scan yields in place of any row.
    error: Option<Error>,
    /// The value of the row returned last, if that came from a value file.
    separated: Value,
    state: ReadState,
    range: KeyRange,
    /// The stored key of the last seek. The keys before it are left out.
    sought: Option<Value>,
    /// How many bytes all stored keys in range share, in a prefix scan.
    shared_len: Option<usize>,
    keyspace: KeyspaceId,
    keyspace_prefix_len: usize,
    now_ms: u64,
    /// Dropping this may close the database, so it is declared last, after the fields that hold tables.
    handle: Arc<Handle>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// No row has been returned since a seek. The forward cursor, if there is one, rests before the sought key.
    Sought,
    Finished,
}

impl Scan {
    pub(super) fn new(
        handle: &Arc<Handle>,
        id: &KeyspaceId,
        state: ReadState,
        range: KeyRange,
        is_prefix: bool,
    ) -> Self {
        handle.engine.context().count(Count::Scans, 1);
        Self {
            cursors: [None, None],
            last_direction: Direction::Forward,
            phase: Phase::Running,
            error: None,
            separated: Value::default(),
            state,
            shared_len: is_prefix.then_some(range.start.len()),
            range,
            sought: None,
            keyspace: id.clone(),
            keyspace_prefix_len: id.prefix().len(),
            now_ms: handle.engine.clock().now_ms(),
            handle: handle.clone(),
        }
    }

    /// The same scan, with rows expiring as of `time_ms`.
    pub(super) fn at_time(mut self, time_ms: u64) -> Self {
        self.now_ms = time_ms;
        self
    }

    /// If `refusal` is an error, the scan yields that error and nothing else.
    pub(super) fn unless(mut self, refusal: Result<()>) -> Self {
        self.error = refusal.err();
        self
    }

    /// The next row, borrowed until the next call, so that nothing is copied or allocated.
    pub fn next_ref(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.next_row(Direction::Forward)
    }

    /// [`next_ref`](Self::next_ref) from the far end.
    pub fn next_back_ref(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.next_row(Direction::Backward)
    }

    /// Only the keys. No value is read or copied.
    pub fn keys(self) -> Keys {
        Keys(self)
    }

    /// The same scan from its start, without `key` and those before it. This is how a page goes on from the last:
    /// `db.prefix("user:").after(last_key).take(100)`.
    pub fn after(mut self, key: impl AsRef<[u8]>) -> Self {
        self.range.start = self.range.start.max(successor(&self.keyspace.owned(key.as_ref())));
        self.restarted()
    }

    /// The same scan from its start, without `key` and those after it, for paging backwards.
    pub fn before(mut self, key: impl AsRef<[u8]>) -> Self {
        self.range.end = self.range.end.min(self.keyspace.owned(key.as_ref()));
        self.restarted()
    }

    fn restarted(self) -> Self {
        Self { cursors: [None, None], phase: Phase::Running, sought: None, ..self }
    }

    /// Has the scan go on from the first key at or after `key` in its range, wherever it stood, even at its end. The
    /// far end starts again too, and stops at `key`. The scan still shows the moment at which it was made.
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        let target = self.keyspace.owned(key.as_ref());
        // A cursor that moves ahead keeps the blocks that it has read.
        let can_move_ahead =
            self.phase != Phase::Finished && self.current(Direction::Forward).is_some_and(|at| *at.key < *target);
        if !can_move_ahead {
            self.cursors[Direction::Forward as usize] = None;
        }
        self.cursors[Direction::Backward as usize] = None;
        self.sought = Some(target);
        self.phase = Phase::Sought;
    }

    /// The exact number of rows that the scan has yet to return. No value is read.
    ///
    /// Tables know their own counts, so on a settled database this scans only the newer runs, and reads the old
    /// blocks in which those replace a row. Where rows have expired, or a range was deleted and not yet compacted, it
    /// walks the keys.
    #[expect(clippy::len_without_is_empty, reason = "`next` tells that")]
    pub fn len(self) -> Result<u64> {
        if self.phase == Phase::Finished {
            return Ok(0);
        }
        self.check()?;
        let mut rest = self.sought_range();
        if let Some(taken) = self.current(Direction::Forward) {
            rest.start = rest.start.max(successor(taken.key));
        }
        if let Some(taken) = self.current(Direction::Backward) {
            rest.end = taken.key.into();
        }
        let context = self.handle.engine.context();
        Counter { context, state: &self.state, now_ms: self.now_ms, prefix: self.prefix() }.count(rest)
    }

    pub(super) fn estimate(self) -> Result<Estimate> {
        self.check()?;
        estimate(self.handle.engine.context(), &self.state, self.range.clone(), self.now_ms)
    }

    fn check(&self) -> Result<()> {
        self.handle.engine.check_open()?;
        self.error.clone().map_or(Ok(()), Err)
    }

    /// When the row that was returned last expires, if it does.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.handle.engine.clock().converter().system_time(self.deadline_ms()?)
    }

    pub(super) fn deadline_ms(&self) -> Option<u64> {
        self.current(self.last_direction)?.deadline_ms()
    }

    #[inline(always)]
    fn current(&self, direction: Direction) -> Option<Entry<'_>> {
        self.cursors[direction as usize].as_ref()?.entry()
    }

    #[inline(always)]
    fn next_row(&mut self, direction: Direction) -> Result<Option<(&[u8], &[u8])>> {
        if !self.advance(direction)? {
            return Ok(None);
        }
        let Some(entry) = self.cursors[direction as usize].as_ref().and_then(LiveCursor::entry) else {
            return Ok(None);
        };
        // This is the only place where a scan takes a value from an entry.
        let mut value = entry.body;
        if entry.kind != Kind::Put {
            value = entry.value();
            if let Some(pointer) = entry.pointer() {
                // Letting go of the last value first lets its buffer be used again.
                self.separated = Value::default();
                self.separated = self.state.view.values.read(pointer).inspect_err(|_| self.phase = Phase::Finished)?;
                value = &self.separated;
            }
        }
        Ok(Some((entry.key.get(self.keyspace_prefix_len..).unwrap_or_default(), value)))
    }

    pub(super) fn next_owned(&mut self, direction: Direction) -> Option<Result<(Value, Value)>> {
        let row = if direction == Direction::Forward { self.next_ref() } else { self.next_back_ref() };
        if let Err(error) = row.transpose()? {
            return Some(Err(error));
        }
        let entry = self.cursors[direction as usize].as_ref()?.entry()?;
        let value = if entry.kind.is_separated() { std::mem::take(&mut self.separated) } else { entry.value().into() };
        Some(Ok((entry.key.get(self.keyspace_prefix_len..).unwrap_or_default().into(), value)))
    }

    pub(super) fn next_key(&mut self, direction: Direction) -> Result<Option<&[u8]>> {
        if !self.advance(direction)? {
            return Ok(None);
        }
        Ok(self.current(direction).and_then(|entry| entry.key.get(self.keyspace_prefix_len..)))
    }

    /// Moves the cursor of `direction` to its next row. False if there is none.
    #[inline(always)]
    fn advance(&mut self, direction: Direction) -> Result<bool> {
        // Every early return below ends the scan, an error included.
        let phase = std::mem::replace(&mut self.phase, Phase::Finished);
        if phase == Phase::Finished {
            return Ok(false);
        }
        self.last_direction = direction;
        self.handle.engine.check_open()?;
        let is_at_row = match &mut self.cursors[direction as usize] {
            Some(cursor) if phase == Phase::Running => cursor.step(&self.state)?,
            _ => self.start(direction, phase)?,
        };
        if !is_at_row || (self.cursors[direction.opposite() as usize].is_some() && self.have_ends_met()) {
            return Ok(false);
        }
        self.phase = Phase::Running;
        Ok(true)
    }

    fn have_ends_met(&self) -> bool {
        let ends = self.current(Direction::Forward).zip(self.current(Direction::Backward));
        ends.is_some_and(|(front, back)| front.key >= back.key)
    }

    /// Brings the cursor of `direction` to its first row, or its first since a seek. False if there is none.
    #[inline(never)]
    fn start(&mut self, direction: Direction, phase: Phase) -> Result<bool> {
        self.check()?;
        let range = self.sought_range();
        let left_behind = self.cursors[Direction::Forward as usize].take_if(|_| phase == Phase::Sought);
        let cursor = match left_behind {
            Some(mut cursor) if direction == Direction::Forward => {
                cursor.move_ahead_to(&self.state, &range.start)?;
                cursor
            }
            _ => {
                let context = self.handle.engine.context();
                LiveCursor::open(context, &self.state, range, self.prefix(), direction, self.now_ms)?
            }
        };
        Ok(!self.cursors[direction as usize].insert(cursor).is_at_end())
    }

    /// The range from the last seek on.
    fn sought_range(&self) -> KeyRange {
        let start = self.sought.as_ref().map_or(&self.range.start, |sought| sought.max(&self.range.start));
        KeyRange { start: start.clone(), end: self.range.end.clone() }
    }

    fn prefix(&self) -> Option<&[u8]> {
        self.range.start.get(..self.shared_len?)
    }
}

impl Iterator for Scan {
    type Item = Result<(Value, Value)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_owned(Direction::Forward)
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Scan {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.next_owned(Direction::Backward)
    }
}

impl FusedIterator for Scan {}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").finish_non_exhaustive()
    }
}
