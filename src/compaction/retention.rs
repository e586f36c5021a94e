//! The one rule for whether a flush or a compaction keeps an entry.
//!
//! The entry is the newest of its key among the inputs, and no range tombstone hides it.
//!
//! | Entry | An older run may hold the key | None does |
//! |---|---|---|
//! | a live value | kept | kept |
//! | a tombstone | kept | dropped |
//! | an expired value | becomes a tombstone | dropped |
//!
//! Dropping an entry that hides an older value would bring that value back.

use std::sync::Arc;

use crate::encoding::Entry;
use crate::keys::Seed;
use crate::tree::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Keep,
    Drop,
    /// Only a tombstone for its key is written.
    Tombstone,
}

pub(super) struct Retention<'a> {
    /// The runs below the output; `None` if more may come to lie there, as under a bulk load.
    older: Option<&'a [Arc<Run>]>,
    seed: Seed,
    /// Values that expire by this time are dead.
    now_ms: u64,
    /// The tables whose filters could not be read, so that they are not tried for each tombstone.
    unreadable: Vec<u64>,
}

impl<'a> Retention<'a> {
    pub(super) fn new(older: Option<&'a [Arc<Run>]>, seed: Seed, now_ms: u64) -> Self {
        Self { older, seed, now_ms, unreadable: Vec::new() }
    }

    #[inline]
    pub(super) fn fate_of(&mut self, entry: Entry<'_>) -> Fate {
        if entry.is_live(|| self.now_ms) {
            Fate::Keep
        } else if self.older_may_hold(entry.key) {
            Fate::Tombstone
        } else {
            Fate::Drop
        }
    }

    /// The older runs' filters let most tombstones of short-lived keys go at their first flush.
    fn older_may_hold(&mut self, key: &[u8]) -> bool {
        let Some(older) = self.older else { return true };
        let key = self.seed.hash(key);
        older.iter().filter_map(|run| run.tables.table_for(&key.split)).any(|table| {
            // A filter that cannot be read says "maybe", which is always safe.
            if self.unreadable.contains(&table.meta().number) {
                return true;
            }
            let filter = table.key_filter().inspect_err(|_| self.unreadable.push(table.meta().number));
            filter.map_or(true, |filter| filter.may_contain(key.hash))
        })
    }
}
