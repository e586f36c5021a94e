//! A point in a memtable's history: a position, and the range tombstones that were written before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;

use crate::keys::{KeyRange, RangeTombstones, SplitKey};

#[derive(Clone, Default)]
pub(crate) struct Sequence {
    /// The entries before this position count.
    pub(crate) end: u32,
    /// The range deletes before `end`, oldest first. Each set is more than twice the size of the
    /// next, so that there are few of them and adding a range copies little.
    tombstone_sets: Option<Arc<Vec<Arc<RangeTombstones>>>>,
}

impl Sequence {
    pub(super) fn add_range_tombstone(&mut self, range: KeyRange, position: u32) {
        debug_assert!(position > self.end, "a sequence only moves forward");
        let sets = Arc::make_mut(self.tombstone_sets.get_or_insert_default());
        let mut newest = RangeTombstones::single(range, position);
        while let Some(older) = sets.pop_if(|older| older.len() <= 2 * newest.len()) {
            newest = newest.over(&older);
        }
        sets.push(Arc::new(newest));
    }

    /// The sets of deleted ranges, newest first.
    pub(crate) fn range_tombstones(&self) -> impl Iterator<Item = &Arc<RangeTombstones>> {
        self.tombstone_sets.iter().flat_map(|sets| sets.iter().rev())
    }

    /// The position of the newest range delete that covers `key`, or 0.
    #[inline(always)]
    pub(super) fn range_tombstone_position(&self, key: SplitKey<'_>) -> u32 {
        if self.tombstone_sets.is_none() {
            return 0;
        }
        self.range_tombstones().find_map(move |set| set.covering(key)).map_or(0, |tombstone| tombstone.position)
    }
}

/// A [`Sequence`] that one thread moves and any thread reads. Only a range delete makes a move cost
/// more than one store.
#[derive(Default)]
pub(crate) struct AtomicSequence {
    /// The sequence's end, plus `HAS_RANGE_TOMBSTONES` once there is a range tombstone.
    end: AtomicU64,
    /// The sequence as of the latest batch with a range delete. It is stored before `end`.
    with_last_tombstone: ArcSwapOption<Sequence>,
}

const HAS_RANGE_TOMBSTONES: u64 = 1 << 32;

impl AtomicSequence {
    #[inline(always)]
    pub(crate) fn load(&self) -> Sequence {
        let end = self.end.load(Ordering::Acquire);
        let mut sequence = if end < HAS_RANGE_TOMBSTONES { Sequence::default() } else { self.with_last_tombstone() };
        // The two loads may see different batches. No range delete lies between those, so the later end is right.
        sequence.end = sequence.end.max(end as u32);
        sequence
    }

    #[inline]
    pub(crate) fn store(&self, sequence: &Sequence) {
        let Some(sets) = &sequence.tombstone_sets else {
            return self.end.store(sequence.end.into(), Ordering::Release);
        };
        if !self.with_last_tombstone().tombstone_sets.is_some_and(|stored| Arc::ptr_eq(&stored, sets)) {
            self.with_last_tombstone.store(Some(Arc::new(sequence.clone())));
        }
        self.end.store(HAS_RANGE_TOMBSTONES | u64::from(sequence.end), Ordering::Release);
    }

    #[inline(never)]
    fn with_last_tombstone(&self) -> Sequence {
        self.with_last_tombstone.load().as_deref().cloned().unwrap_or_default()
    }
}
