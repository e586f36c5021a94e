//! The rows at one end of a keyspace, read ahead so that most pops need no scan.
//!
//! 1. A pop that finds no rows here scans for a few: twice as many as last time if those were all taken, and
//!    otherwise half as many as were.
//! 2. The next pop goes through the writes since. The delete of the outermost row takes that row off. Any other write
//!    that changes the keys up to the innermost row discards them all.
//!
//! So this is a cache of what a scan would return, and a pop that fails leaves it right. It holds copies and pins no
//! file, and is good for one memtable only.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::Scan;
use crate::encoding::{Entry, Kind, Value};
use crate::error::Result;
use crate::keys::{Direction, KeyRange, KeyspaceId};
use crate::memtable::Memtable;
use crate::tree::ReadState;

const MAX_ROWS: usize = 64;
const MAX_BYTES: usize = 16 << 10;
/// Going through more writes than this takes longer than a scan.
const MAX_LAG_BYTES: u32 = 32 << 10;

#[derive(Default)]
pub(super) struct QueueEnd {
    /// Stored keys with their values, outermost first.
    rows: VecDeque<(Value, Value)>,
    /// The rows are right at this position of this memtable.
    memtable: Weak<Memtable>,
    sequence_end: u32,
    /// From when they were read until the first of them expires.
    lifetime_ms: Range<u64>,
    /// How many have been taken since the last scan.
    taken: usize,
}

/// Which end of which keyspace, at which moment.
#[derive(Clone, Copy)]
pub(super) struct Visit<'a> {
    pub(super) id: &'a KeyspaceId,
    pub(super) direction: Direction,
    pub(super) state: &'a ReadState,
    pub(super) now_ms: u64,
}

impl QueueEnd {
    /// The outermost row. `scan` must give the whole keyspace at the moment of `visit`.
    pub(super) fn outermost(
        &mut self,
        visit: Visit<'_>,
        scan: impl FnOnce() -> Scan,
    ) -> Result<Option<(Value, Value)>> {
        let is_current = self.catch_up(visit);
        if let Some((stored_key, value)) = self.rows.front().filter(|_| is_current) {
            return Ok(Some((stored_key[visit.id.prefix().len()..].into(), value.clone())));
        }
        let row_count = if is_current { MAX_ROWS.min(2 * self.taken) } else { self.taken / 2 };
        self.read_ahead(visit, scan(), row_count)
    }

    /// Step 2. False if the rows cannot be trusted.
    fn catch_up(&mut self, visit: Visit<'_>) -> bool {
        let (memtable, end) = (&visit.state.view.active, visit.state.sequence.end);
        let start = std::mem::replace(&mut self.sequence_end, end);
        self.memtable.as_ptr() == Arc::as_ptr(memtable)
            && end.checked_sub(start).is_some_and(|lag| lag <= MAX_LAG_BYTES)
            && self.lifetime_ms.contains(&visit.now_ms)
            && memtable.entries_between(start, end).all(|(_, entry)| self.take_in(entry, visit))
    }

    /// False if `write` spoils the rows.
    fn take_in(&mut self, write: Entry<'_>, visit: Visit<'_>) -> bool {
        let (Some((outermost, _)), Some((innermost, _))) = (self.rows.front(), self.rows.back()) else { return true };
        match write.kind {
            Kind::DeleteRange => {
                let (first, last) = (outermost.min(innermost), outermost.max(innermost));
                !KeyRange::deleted_by(write).overlaps(&KeyRange::spanning(first, last))
            }
            Kind::Delete if *outermost == write.key => {
                self.rows.pop_front();
                self.taken += 1;
                true
            }
            _ => !write.key.starts_with(visit.id.prefix()) || visit.direction.orient(write.key.cmp(innermost)).is_gt(),
        }
    }

    /// Step 1. Returns the outermost row.
    fn read_ahead(&mut self, visit: Visit<'_>, mut scan: Scan, row_count: usize) -> Result<Option<(Value, Value)>> {
        self.rows.clear();
        self.memtable = Arc::downgrade(&visit.state.view.active);
        self.lifetime_ms = visit.now_ms..u64::MAX;
        self.taken = 0;
        let outermost = scan.next_owned(visit.direction).transpose()?;
        let (mut next, mut bytes) = (outermost.clone(), 0);
        while let Some((key, value)) = next.take() {
            let row_bytes = key.len() + value.len();
            bytes += row_bytes;
            if bytes > MAX_BYTES {
                break;
            }
            self.rows.push_back((visit.id.owned(&key), value));
            self.lifetime_ms.end = self.lifetime_ms.end.min(scan.deadline_ms().unwrap_or(u64::MAX));
            if self.rows.len() < row_count && bytes + row_bytes <= MAX_BYTES {
                // A row that cannot be read fails the pop that wants it, and no earlier one.
                next = scan.next_owned(visit.direction).and_then(Result::ok);
            }
        }
        Ok(outermost)
    }
}
