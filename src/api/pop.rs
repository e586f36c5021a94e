//! Taking a row from either end of a keyspace.
//!
//! A pop is a small optimistic transaction. It has read the keys from the keyspace's end up to the row that it takes,
//! so writes further in, such as a producer's, do not conflict with it.

use super::queue_end::Visit;
use super::{Keyspace, Scan};
use crate::encoding::{Entries, Value};
use crate::engine::Changes;
use crate::error::Result;
use crate::keys::{Direction, RangeTombstones};

impl Keyspace {
    /// Removes the row with the lowest key and returns it. Of many threads that pop, each gets a row of its own.
    pub fn pop_first(&self) -> Result<Option<(Value, Value)>> {
        self.pop(Direction::Forward)
    }

    /// [`pop_first`](Self::pop_first) for the row with the highest key.
    pub fn pop_last(&self) -> Result<Option<(Value, Value)>> {
        self.pop(Direction::Backward)
    }

    fn pop(&self, direction: Direction) -> Result<Option<(Value, Value)>> {
        let (engine, id) = (&self.handle.engine, &self.info.id);
        engine.check_writable()?;
        // Consumers all want the same row, so they take turns, under the latch of the keyspace's lowest key.
        let latch = self.with_hashed(&[], |key| engine.latch(key));
        engine.write_under_latch(self.durability, latch, |attempt, state| {
            self.info.check()?;
            let visit = Visit { id, direction, state: &state, now_ms: engine.clock().now_ms() };
            let scan =
                || Scan::new(&self.handle, id, state.clone(), id.starting_with(&[]), false).at_time(visit.now_ms);
            let row = self.info.ends[direction as usize].lock().outermost(visit, scan)?;
            let Some((key, value)) = row else {
                return Ok(attempt.end_without_writing(&state)?.then_some(None));
            };
            let mut entries = Entries::default();
            entries.delete(id.prefix(), &key)?;
            attempt.note_range_read();
            let conflicts = |changes: &Changes| {
                let read = match direction {
                    Direction::Forward => id.range::<Value>(&(..=&key)),
                    Direction::Backward => id.range::<Value>(&(&key..)),
                };
                changes.concern_any_in(&RangeTombstones::single(read, 0))
            };
            Ok(attempt.commit(&state, &entries, || self.info.check(), conflicts)?.then_some(Some((key, value))))
        })
    }
}
