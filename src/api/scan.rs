//! Rows in key order, from either end.
//!
//! A scan has a cursor for each direction, over the same read state. It ends when a cursor runs out of rows, or
//! reaches the row that the other one returned last.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::SystemTime;

use super::handle::Handle;
use crate::encoding::{Entry, Value};
use crate::error::{Error, Result};
use crate::keys::{Direction, KeyRange, KeyspaceId};
use crate::metrics::Count;
use crate::tree::{LiveCursor, ReadState};

/// The rows of a key range as they were when it was made, from either end.
///
/// An error is yielded once and ends the scan. Like a [`Snapshot`](crate::Snapshot), a scan keeps
/// its moment's files alive.
#[must_use = "a scan reads nothing until it is iterated"]
pub struct Scan {
    /// The cursors are indexed by direction. Each is opened at its first use, and rests at the row it returned last.
    cursors: [Option<LiveCursor>; 2],
    last_direction: Direction,
    is_finished: bool,
    /// An error that the first call yields in place of a row.
    error: Option<Error>,
    state: ReadState,
    range: KeyRange,
    /// Whether the range is all keys that start with its start.
    is_prefix: bool,
    keyspace_prefix_len: usize,
    now_ms: u64,
    /// Dropping this may close the database, so it is declared last, after the fields that hold tables.
    handle: Arc<Handle>,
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
            is_finished: false,
            error: None,
            state,
            range,
            is_prefix,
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
    #[inline]
    pub fn next_ref(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.next_row(Direction::Forward)
    }

    /// [`next_ref`](Self::next_ref) from the far end.
    #[inline]
    pub fn next_back_ref(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.next_row(Direction::Backward)
    }

    /// When the row that was returned last expires, if it does.
    pub fn expires_at(&self) -> Option<SystemTime> {
        let deadline_ms = self.current(self.last_direction)?.deadline_ms()?;
        self.handle.engine.clock().converter().system_time(deadline_ms)
    }

    #[inline(always)]
    fn current(&self, direction: Direction) -> Option<Entry<'_>> {
        self.cursors[direction as usize].as_ref()?.entry()
    }

    fn next_row(&mut self, direction: Direction) -> Result<Option<(&[u8], &[u8])>> {
        if self.is_finished {
            return Ok(None);
        }
        self.last_direction = direction;
        // Every early return below ends the scan, an error included.
        self.is_finished = true;
        self.advance(direction)?;
        let cursor = &self.cursors[direction as usize];
        let opposite = &self.cursors[direction.opposite() as usize];
        let Some(entry) = cursor.as_ref().and_then(LiveCursor::entry) else { return Ok(None) };
        let last_from_other_end = opposite.as_ref().and_then(LiveCursor::entry);
        if last_from_other_end.is_some_and(|taken| direction.orient(entry.key.cmp(taken.key)).is_ge()) {
            return Ok(None);
        }
        self.is_finished = false;
        Ok(Some((entry.key.get(self.keyspace_prefix_len..).unwrap_or_default(), entry.value())))
    }

    #[inline(always)]
    fn advance(&mut self, direction: Direction) -> Result<()> {
        self.handle.engine.check_open()?;
        match &mut self.cursors[direction as usize] {
            Some(cursor) => cursor.step(&self.state),
            None => self.open(direction),
        }
    }

    #[inline(never)]
    fn open(&mut self, direction: Direction) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)?;
        let prefix = self.is_prefix.then_some(&*self.range.start);
        let cursor = LiveCursor::open(
            self.handle.engine.context(),
            &self.state,
            self.range.clone(),
            prefix,
            direction,
            self.now_ms,
        )?;
        self.cursors[direction as usize] = Some(cursor);
        Ok(())
    }
}

fn owned(row: Result<Option<(&[u8], &[u8])>>) -> Option<Result<(Value, Value)>> {
    row.map(|row| row.map(|(key, value)| (key.into(), value.into()))).transpose()
}

impl Iterator for Scan {
    type Item = Result<(Value, Value)>;

    fn next(&mut self) -> Option<Self::Item> {
        owned(self.next_ref())
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Scan {
    fn next_back(&mut self) -> Option<Self::Item> {
        owned(self.next_back_ref())
    }
}

impl FusedIterator for Scan {}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").finish_non_exhaustive()
    }
}
