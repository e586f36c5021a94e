//! Which runs to merge next: a pure function of their sizes.
//!
//! While writes pour in, runs of like size are merged many at a time, so that a row is rewritten
//! seldom. When they let up, runs are merged until nearly all keys are in one, so that a miss asks
//! few filters and a scan merges few sources.

use std::ops::Range;

/// Once settled, a run is over this many times as large as all newer runs together.
const SETTLED_RATIO: u64 = 8;
/// With this many runs, some are merged even if their sizes differ.
const CROWDED_RUNS: usize = 16;

/// What the database is being used for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CompactionMode {
    #[default]
    MostlyWriting,
    ReadingAndWriting,
    Settling,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RunSummary {
    pub(crate) bytes: u64,
    /// Tombstones and range deletes included.
    pub(crate) entries: u64,
    /// Tombstones and range deletes.
    pub(crate) deletes: u64,
    /// The part of `bytes` that is large values which newer runs delete.
    pub(crate) deleted_bytes: u64,
    /// Whether a table of it is worth rewriting for what has expired or was range-deleted.
    pub(crate) has_garbage: bool,
    pub(crate) is_being_merged: bool,
}

/// The neighbouring runs, counted from the newest, that should become one.
pub(crate) fn pick(runs: &[RunSummary], pace: CompactionMode) -> Option<Range<usize>> {
    let free = &runs[..runs.iter().take_while(|run| !run.is_being_merged).count()];
    let garbage = runs.iter().position(|run| run.has_garbage && !run.is_being_merged).map(|index| index..index + 1);
    let by_size = || match pace {
        CompactionMode::MostlyWriting => alike(free, 12),
        CompactionMode::ReadingAndWriting => alike(free, 4),
        // Waits for running merges, whose output it would only rewrite again.
        CompactionMode::Settling if free.len() < runs.len() => alike(free, 4),
        CompactionMode::Settling => down_to_outgrown(free, |newer, run| {
            (newer.bytes + run.deleted_bytes) * SETTLED_RATIO >= run.bytes
                || newer.entries * SETTLED_RATIO >= run.entries
        }),
    };
    let mostly_deleted =
        || down_to_outgrown(free, |newer, run| newer.deletes * 2 > run.entries || run.deleted_bytes * 2 > run.bytes);
    let crowded = || (runs.len() >= CROWDED_RUNS && free.len() >= 4).then(|| alike(free, 4).unwrap_or(0..4));
    garbage.or_else(by_size).or_else(mostly_deleted).or_else(crowded)
}

/// The newest stretch of at least `count` runs in which none is much larger than those before it
/// together.
fn alike(runs: &[RunSummary], count: usize) -> Option<Range<usize>> {
    (0..runs.len()).find_map(|start| {
        let mut bytes = runs[start].bytes;
        let joins = |run: &&RunSummary| {
            run.bytes <= bytes + bytes / 4 && {
                bytes += run.bytes;
                true
            }
        };
        let len = 1 + runs[start + 1..].iter().take_while(joins).count();
        (len >= count).then_some(start..start + len)
    })
}

/// All runs down to the oldest that `is_outgrown` by the sum of the newer ones.
fn down_to_outgrown(
    runs: &[RunSummary],
    is_outgrown: impl Fn(&RunSummary, &RunSummary) -> bool,
) -> Option<Range<usize>> {
    let mut newer = RunSummary::default();
    let mut oldest = None;
    for (index, run) in runs.iter().enumerate() {
        if index > 0 && is_outgrown(&newer, run) {
            oldest = Some(0..index + 1);
        }
        newer.bytes += run.bytes;
        newer.entries += run.entries;
        newer.deletes += run.deletes;
    }
    oldest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(sizes: &[u64]) -> Vec<RunSummary> {
        sizes.iter().map(|&size| RunSummary { bytes: size * 100, entries: size, ..RunSummary::default() }).collect()
    }

    #[test]
    fn picks_by_pace() {
        assert_eq!(pick(&runs(&[1; 11]), CompactionMode::MostlyWriting), None);
        assert_eq!(pick(&runs(&[1; 12]), CompactionMode::MostlyWriting), Some(0..12));
        assert_eq!(pick(&runs(&[1, 10, 10, 10, 10, 900]), CompactionMode::ReadingAndWriting), Some(1..5));
        assert_eq!(pick(&runs(&[1, 9, 90]), CompactionMode::Settling), None);
        assert_eq!(pick(&runs(&[2, 9, 90]), CompactionMode::Settling), Some(0..2));
        assert_eq!(pick(&runs(&[2, 10, 90]), CompactionMode::Settling), Some(0..3));
    }

    #[test]
    fn leaves_runs_that_are_being_merged() {
        let mut runs = runs(&[1, 1, 1, 1, 1, 1]);
        runs[4].is_being_merged = true;
        assert_eq!(pick(&runs, CompactionMode::Settling), Some(0..4));
    }

    #[test]
    fn a_long_load_keeps_few_runs_and_rewrites_little() {
        let (mut sizes, mut rewritten, flushes) = (Vec::new(), 0, 10_000);
        for _ in 0..flushes {
            sizes.insert(0, 1);
            while let Some(picked) = pick(&runs(&sizes), CompactionMode::MostlyWriting) {
                let merged = sizes[picked.clone()].iter().sum();
                sizes.splice(picked, [merged]);
                rewritten += merged;
            }
            assert!(sizes.len() < CROWDED_RUNS, "{sizes:?}");
        }
        assert!(rewritten < 8 * flushes, "{rewritten}");
    }
}
