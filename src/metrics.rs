//! What one database counts for `Stats`.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::threads::{CachePadded, Counters};

/// A seek in a run reads a block, which takes about as long as asking this many filters.
const FILTER_CHECKS_PER_SEEK: u64 = 32;

/// Counted for each call, each thread on a cache line of its own.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    ReadsSkipped,
    FalsePositives,
    FilterMaybes,
    OutOfRange,
    BlockReads,
    ValueReads,
    CacheHits,
    Commits,
    Writes,
    Gets,
    /// One for each run that a scan starts in.
    RunSeeks,
    Scans,
}

/// Counted by background work and by the one thread that writes the log, or seldom.
#[derive(Clone, Copy)]
pub(crate) enum Total {
    Conflicts,
    Syncs,
    BytesWritten,
    Stalls,
    StallMicros,
    Flushes,
    FlushBytes,
    Compactions,
    CompactionBytesRead,
    CompactionBytesWritten,
    BackgroundFailures,
}

#[derive(Default)]
pub(crate) struct Metrics {
    counts: Counters<{ Count::Scans as usize + 1 }>,
    totals: CachePadded<[AtomicU64; Total::BackgroundFailures as usize + 1]>,
}

impl Metrics {
    #[inline(always)]
    pub(crate) fn count(&self, what: Count, amount: u64) {
        self.counts.add(what as usize, amount);
    }

    pub(crate) fn counted(&self, what: Count) -> u64 {
        self.counts.total(what as usize)
    }

    #[inline]
    pub(crate) fn add(&self, what: Total, amount: u64) {
        self.totals[what as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub(crate) fn total(&self, what: Total) -> u64 {
        self.totals[what as usize].load(Ordering::Relaxed)
    }

    /// How often a table's filter has been asked.
    pub(crate) fn filter_checks(&self) -> u64 {
        self.counted(Count::ReadsSkipped) + self.counted(Count::FilterMaybes)
    }

    /// The work of reads that grows with the number of runs, in filter checks.
    pub(crate) fn read_work(&self) -> u64 {
        self.filter_checks() + FILTER_CHECKS_PER_SEEK * self.counted(Count::RunSeeks)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.counts.memory_bytes()
    }
}
