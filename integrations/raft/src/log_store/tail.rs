//! The newest entries, in memory. nopedb hides a write until its sync, but openraft replicates it meanwhile.
//!
//! Invariant: the tail is a suffix of the log, and has every entry that the keyspace still lacks.

use std::collections::VecDeque;
use std::ops::{Range, RangeBounds};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

/// Synced entries stay up to this size, as they are about to be replicated and applied.
const CACHED_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct SharedTail(Mutex<Tail>);

impl SharedTail {
    pub(super) fn lock(&self) -> MutexGuard<'_, Tail> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, Default)]
pub(super) struct Tail {
    /// Each with its index, in order.
    entries: VecDeque<(u64, Bytes)>,
    bytes: usize,
    /// The size of the appends that await their sync. They are the newest entries.
    unsynced_bytes: usize,
}

pub(super) fn size_of(entries: &[(u64, Bytes)]) -> usize {
    entries.iter().map(|(_, entry)| entry.len()).sum()
}

impl Tail {
    pub(super) fn extend(&mut self, entries: &[(u64, Bytes)]) {
        let bytes = size_of(entries);
        self.entries.extend(entries.iter().cloned());
        self.bytes += bytes;
        self.unsynced_bytes += bytes;
    }

    pub(super) fn note_synced(&mut self, bytes: usize) {
        self.unsynced_bytes -= bytes;
        while let Some((_, oldest)) = self.entries.front()
            && self.bytes - oldest.len() >= self.unsynced_bytes + CACHED_BYTES
        {
            self.bytes -= oldest.len();
            self.entries.pop_front();
        }
    }

    pub(super) fn retain(&mut self, indexes: impl RangeBounds<u64>) {
        self.entries.retain(|(index, _)| indexes.contains(index));
        self.bytes = size_of(self.entries.make_contiguous());
    }

    pub(super) fn first_index(&self) -> Option<u64> {
        self.entries.front().map(|&(index, _)| index)
    }

    pub(super) fn last(&self) -> Option<Bytes> {
        self.entries.back().map(|(_, entry)| entry.clone())
    }

    pub(super) fn range(&self, indexes: Range<u64>) -> Vec<Bytes> {
        let start = self.entries.partition_point(|&(index, _)| index < indexes.start);
        let wanted = self.entries.range(start..).take_while(|&&(index, _)| index < indexes.end);
        wanted.map(|(_, entry)| entry.clone()).collect()
    }
}
