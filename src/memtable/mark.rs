//! A point in a memtable's history.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;

use crate::keys::{Deletions, KeyRange, SplitKey};

#[derive(Clone, Default)]
pub(crate) struct Mark {
    /// The entries before this position count.
    pub(crate) end: u32,
    /// The range deletes before `end`, oldest first. Each set is more than twice the size of the
    /// next, so that there are few of them and adding a range copies little.
    deleted: Option<Arc<Vec<Arc<Deletions>>>>,
}

impl Mark {
    pub(super) fn add_deletion(&mut self, range: KeyRange, position: u32) {
        let sets = Arc::make_mut(self.deleted.get_or_insert_default());
        let mut newest = Deletions::single(range, position);
        while let Some(older) = sets.pop_if(|older| older.len() <= 2 * newest.len()) {
            newest = newest.over(&older);
        }
        sets.push(Arc::new(newest));
    }

    /// The sets of deleted ranges, newest first.
    pub(crate) fn deletions(&self) -> impl Iterator<Item = &Arc<Deletions>> {
        self.deleted.iter().flat_map(|sets| sets.iter().rev())
    }

    /// The position of the newest range delete that covers `key`, or 0.
    #[inline(always)]
    pub(super) fn deletion_stamp(&self, key: SplitKey<'_>) -> u32 {
        if self.deleted.is_none() {
            return 0;
        }
        self.deletions().find_map(|set| set.covering(key)).map_or(0, |deletion| deletion.stamp)
    }
}

/// A [`Mark`] that one thread moves and any thread reads. Only a range delete makes a move cost
/// more than one store.
#[derive(Default)]
pub(crate) struct MarkCell {
    /// The mark's end, plus `HAS_DELETIONS` once there are any.
    end: AtomicU64,
    /// The mark as of the latest batch with a range delete. It is stored before `end`.
    last_deleting: ArcSwapOption<Mark>,
}

const HAS_DELETIONS: u64 = 1 << 32;

impl MarkCell {
    #[inline(always)]
    pub(crate) fn load(&self) -> Mark {
        let end = self.end.load(Ordering::Acquire);
        let mut mark = if end < HAS_DELETIONS { Mark::default() } else { self.last_deleting() };
        // Whichever is newer, no range delete lies between the two.
        mark.end = mark.end.max(end as u32);
        mark
    }

    #[inline]
    pub(crate) fn store(&self, mark: &Mark) {
        let Some(deleted) = &mark.deleted else {
            return self.end.store(mark.end.into(), Ordering::Release);
        };
        if !self.last_deleting().deleted.is_some_and(|stored| Arc::ptr_eq(&stored, deleted)) {
            self.last_deleting.store(Some(Arc::new(mark.clone())));
        }
        self.end.store(HAS_DELETIONS | u64::from(mark.end), Ordering::Release);
    }

    #[inline(never)]
    fn last_deleting(&self) -> Mark {
        self.last_deleting.load().as_deref().cloned().unwrap_or_default()
    }
}
