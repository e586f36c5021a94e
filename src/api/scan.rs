//! Rows in key order, from either end.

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
    /// For each direction, at the row that it returned last; opened at first use.
    cursors: [Option<LiveCursor>; 2],
    last_direction: Direction,
    is_finished: bool,
    /// To be yielded first.
    error: Option<Error>,
    state: ReadState,
    range: KeyRange,
    /// Whether the range is all keys that start with its start.
    is_prefix: bool,
    id_len: usize,
    now_ms: u64,
    /// Last, so that the tables above are let go before this may close the database.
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
            id_len: id.prefix().len(),
            now_ms: handle.engine.clock().now_ms(),
            handle: handle.clone(),
        }
    }

    /// The same scan, with rows expiring as of `time_ms`.
    pub(super) fn at_time(mut self, time_ms: u64) -> Self {
        self.now_ms = time_ms;
        self
    }

    /// The scan, or one that yields only the error.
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
        (self.last_direction, self.is_finished) = (direction, true);
        self.advance(direction)?;
        let (cursor, opposite) = (&self.cursors[direction as usize], &self.cursors[1 - direction as usize]);
        let Some(entry) = cursor.as_ref().and_then(LiveCursor::entry) else { return Ok(None) };
        if opposite
            .as_ref()
            .and_then(LiveCursor::entry)
            .is_some_and(|taken| direction.orient(entry.key.cmp(taken.key)).is_ge())
        {
            return Ok(None);
        }
        self.is_finished = false;
        Ok(Some((entry.key.get(self.id_len..).unwrap_or_default(), entry.value())))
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
