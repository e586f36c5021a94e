//! Whether two read states have the same rows in some key ranges.
//!
//! It is how a transaction learns that what it read still holds, once the memtables can no longer tell. Entries are
//! compared as they are stored, with their deadlines, so no separated value is read.

use super::{LiveCursor, ReadState};
use crate::error::Result;
use crate::keys::{Direction, KeyRange};
use crate::table::TableContext;

pub(crate) struct Comparison<'a> {
    sides: [(LiveCursor, &'a ReadState); 2],
}

impl<'a> Comparison<'a> {
    /// For ranges within `span`, with rows expiring as of `now_ms` in both states.
    pub(crate) fn new(context: &TableContext, [a, b]: [&'a ReadState; 2], span: KeyRange, now_ms: u64) -> Result<Self> {
        let open = |state| LiveCursor::open(context, state, span.clone(), None, Direction::Forward, now_ms);
        Ok(Self { sides: [(open(a)?, a), (open(b)?, b)] })
    }

    /// Each `range` must lie after the last.
    pub(crate) fn agrees_in(&mut self, range: &KeyRange) -> Result<bool> {
        for (cursor, state) in &mut self.sides {
            cursor.move_ahead_to(state, &range.start)?;
        }
        loop {
            let [a, b] = self.sides.each_ref().map(|(cursor, _)| {
                cursor.entry().filter(|entry| *entry.key < *range.end).map(|entry| (entry.kind, entry.key, entry.body))
            });
            if a != b || a.is_none() {
                return Ok(a == b);
            }
            for (cursor, state) in &mut self.sides {
                cursor.step(state)?;
            }
        }
    }
}
