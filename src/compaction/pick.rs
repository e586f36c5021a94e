//! Which runs to merge next: a pure function of their sizes.
//!
//! There are two goals. Garbage stays below a share of the live bytes. And there are few runs, so
//! that a miss asks few filters and a scan merges few sources. Every rule frees or settles in
//! proportion to what it rewrites, so the work for each byte written is bounded at any pace.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::tree::Run;

/// Each byte that is flushed or loaded earns this many bytes of settling.
pub(crate) const SETTLE_CREDIT_PER_BYTE: f64 = 1.25;
/// Once settled, a run is over this many times as large as all newer runs together.
const SETTLED_RATIO: u64 = 8;
/// With this many runs, those that are most alike in size are merged. More would mean fewer rewrites.
const CROWDED_RUNS: usize = 16;
/// A merge for the number of runs must gain at least this, which three runs of one size do.
const MIN_DOUBLINGS: f64 = 1.5;
/// While there are many reads, as few as this many runs of like size are merged.
const FAN_IN_FOR_READS: usize = 4;

/// What the database is being used for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CompactionMode {
    #[default]
    MostlyWriting,
    ReadingAndWriting,
    /// Writes have let up, reads far outweigh them, or a caller waits for idleness.
    Settling,
}

/// Why a compaction was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// A close or a failure cut it short.
    Resumed,
    /// Some tables of one run have largely expired, or are range-deleted or clipped.
    DeadTables,
    Garbage,
    SimilarSizes,
    Settling,
    TooManyRuns,
    /// A call of `compact`.
    Requested,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Resumed => "resumed",
            Self::DeadTables => "expired or deleted tables",
            Self::Garbage => "garbage",
            Self::SimilarSizes => "runs of like size",
            Self::Settling => "settling",
            Self::TooManyRuns => "too many runs",
            Self::Requested => "requested",
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RunSummary {
    pub(crate) bytes: u64,
    /// Tombstones and range tombstones included.
    pub(crate) entries: u64,
    pub(crate) dead_bytes: u64,
    /// Whether one of its tables is worth rewriting on its own.
    pub(crate) has_dead_table: bool,
    /// The same in all inputs of a compaction that has not ended, and otherwise 0.
    pub(crate) compaction_mark: u64,
    /// Whether a running compaction has it.
    pub(crate) is_busy: bool,
}

impl RunSummary {
    pub(crate) fn of_all(runs: &[Arc<Run>], is_busy: impl Fn(&Run) -> bool, now_ms: u64) -> Vec<Self> {
        let summarize = |run: &Arc<Run>| Self {
            bytes: run.totals().file_bytes + run.range_tombstone_bytes,
            entries: run.totals().keys + run.range_tombstones.len() as u64,
            dead_bytes: run.dead_bytes(),
            has_dead_table: run.notes.has_hidden_table.load(Ordering::Relaxed)
                || run.totals().first_reclaim_ms.is_some_and(|time| time <= now_ms),
            compaction_mark: run.notes.compaction_mark.load(Ordering::Relaxed),
            is_busy: is_busy(run),
        };
        let mut summaries: Vec<_> = runs.iter().map(summarize).collect();
        // Range tombstones are garbage too, and go only when they reach the oldest run.
        if let Some(oldest) = summaries.last_mut() {
            oldest.dead_bytes += runs.iter().map(|run| run.range_tombstone_bytes).sum::<u64>();
        }
        summaries
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub(crate) mode: CompactionMode,
    /// At this many dead bytes, compaction frees them.
    pub(crate) garbage_trigger: u64,
    /// How many bytes settling may rewrite.
    pub(crate) settle_credit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pick {
    /// The neighbouring runs, counted from the newest, that should become one.
    pub(crate) inputs: Range<usize>,
    pub(crate) reason: Reason,
}

/// The compactions that are due, the most useful first. None has a busy run.
pub(crate) fn candidates(runs: &[RunSummary], situation: Situation) -> Vec<Pick> {
    let free = &runs[..runs.iter().take_while(|run| !run.is_busy).count()];
    let dead_bytes: u64 = runs.iter().map(|run| run.dead_bytes).sum();
    let mut picks = Vec::new();
    let mut propose = |reason, inputs: Option<Range<usize>>| picks.extend(inputs.map(|inputs| Pick { inputs, reason }));

    propose(Reason::Resumed, unfinished(runs));
    // The oldest goes first, as an expired row leaves a tombstone while an older run may hold its key.
    for (place, _) in runs.iter().enumerate().rev().filter(|(_, run)| run.has_dead_table && !run.is_busy) {
        propose(Reason::DeadTables, Some(place..place + 1));
    }
    if dead_bytes >= situation.garbage_trigger {
        propose(Reason::Garbage, richest_in_garbage(runs, dead_bytes).filter(|inputs| inputs.end <= free.len()));
    }
    // Settling waits for running compactions, whose output it would only rewrite again.
    if situation.mode == CompactionMode::Settling && free.len() == runs.len() {
        propose(Reason::Settling, settling(runs, situation.settle_credit));
    }
    if situation.mode == CompactionMode::ReadingAndWriting {
        propose(Reason::SimilarSizes, similar_sizes(free, FAN_IN_FOR_READS));
    }
    // A running compaction will leave one run, so it counts as one.
    let is_in_same_compaction = |a: &RunSummary, b: &RunSummary| a.is_busy && a.compaction_mark == b.compaction_mark;
    if runs.chunk_by(is_in_same_compaction).count() >= CROWDED_RUNS {
        propose(Reason::TooManyRuns, most_even(runs));
    }
    picks
}

/// The inputs of a compaction that was cut short.
fn unfinished(runs: &[RunSummary]) -> Option<Range<usize>> {
    let mut start = 0;
    for stretch in runs.chunk_by(|a, b| a.compaction_mark == b.compaction_mark) {
        if stretch.len() > 1 && stretch[0].compaction_mark != 0 && !stretch.iter().any(|run| run.is_busy) {
            return Some(start..start + stretch.len());
        }
        start += stretch.len();
    }
    None
}

/// The newest runs, down to where merging them frees most for what it rewrites. A row dies by a
/// newer one, so a merge that is to free it has to start at the top.
fn richest_in_garbage(runs: &[RunSummary], total_dead_bytes: u64) -> Option<Range<usize>> {
    let (mut bytes, mut dead_bytes) = (0, 0);
    let mut best: Option<(f64, usize)> = None;
    for (place, run) in runs.iter().enumerate() {
        bytes += run.bytes;
        dead_bytes += run.dead_bytes;
        let dead_share = dead_bytes as f64 / bytes.max(1) as f64;
        if dead_bytes >= total_dead_bytes.div_ceil(2) && best.is_none_or(|(share, _)| dead_share > share) {
            best = Some((dead_share, place));
        }
    }
    best.map(|(_, oldest)| 0..oldest + 1)
}

/// The newest runs, down to the oldest that is not yet settled and that `credit` pays for.
fn settling(runs: &[RunSummary], credit: u64) -> Option<Range<usize>> {
    let (mut newer_bytes, mut newer_entries) = (0, 0);
    let mut inputs = None;
    for (place, run) in runs.iter().enumerate() {
        let is_settled = run.bytes > newer_bytes * SETTLED_RATIO && run.entries > newer_entries * SETTLED_RATIO;
        if place > 0 && !is_settled && newer_bytes + run.bytes <= credit {
            inputs = Some(0..place + 1);
        }
        newer_bytes += run.bytes;
        newer_entries += run.entries;
    }
    inputs
}

/// The newest stretch of at least `count` runs in which none is much larger than those before it
/// together.
fn similar_sizes(runs: &[RunSummary], count: usize) -> Option<Range<usize>> {
    (0..runs.len()).find_map(|start| {
        let (mut end, mut bytes) = (start + 1, runs[start].bytes);
        while let Some(run) = runs.get(end).filter(|run| run.bytes <= bytes + bytes / 4) {
            bytes += run.bytes;
            end += 1;
        }
        (end - start >= count).then_some(start..end)
    })
}

/// The stretch of free runs whose sizes have the highest entropy. That is the mean number of doublings
/// that a merge gives a byte's run, and a byte needs only so many to get from a flush to the bottom.
fn most_even(runs: &[RunSummary]) -> Option<Range<usize>> {
    let mut best: Option<(f64, Range<usize>)> = None;
    for start in 0..runs.len() {
        // The entropy of sizes `s` with the sum `t` is `log(t) - sum(s log(s)) / t`.
        let (mut total, mut weighted_logs) = (0.0, 0.0);
        for (end, run) in (start + 1..).zip(&runs[start..]).take_while(|(_, run)| !run.is_busy) {
            let size = run.bytes.max(1) as f64;
            total += size;
            weighted_logs += size * size.log2();
            let entropy = total.log2() - weighted_logs / total;
            if entropy >= MIN_DOUBLINGS && best.as_ref().is_none_or(|(highest, _)| entropy > *highest) {
                best = Some((entropy, start..end));
            }
        }
    }
    best.map(|(_, stretch)| stretch)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(sizes: &[u64]) -> Vec<RunSummary> {
        sizes.iter().map(|&size| RunSummary { bytes: size * 100, entries: size, ..RunSummary::default() }).collect()
    }

    fn first(runs: &[RunSummary], mode: CompactionMode, settle_credit: u64) -> Option<(Reason, Range<usize>)> {
        let pick = candidates(runs, Situation { mode, garbage_trigger: 1_000, settle_credit }).into_iter().next()?;
        Some((pick.reason, pick.inputs))
    }

    #[test]
    fn runs_of_like_size_are_merged_sooner_when_there_are_reads() {
        use CompactionMode::{MostlyWriting, ReadingAndWriting};
        assert_eq!(first(&runs(&[1; 15]), MostlyWriting, 0), None);
        let crowded = runs(&[[1; 14].as_slice(), &[500, 600]].concat());
        assert_eq!(first(&crowded, MostlyWriting, 0), Some((Reason::TooManyRuns, 0..14)));
        assert_eq!(first(&runs(&[1, 10, 10, 10, 10, 900]), ReadingAndWriting, 0), Some((Reason::SimilarSizes, 1..5)));
    }

    #[test]
    fn settling_goes_as_deep_as_its_credit_reaches() {
        let settle = |sizes, credit| first(&runs(sizes), CompactionMode::Settling, credit).map(|(_, inputs)| inputs);
        assert_eq!(settle(&[1, 9, 90], u64::MAX), None);
        assert_eq!(settle(&[2, 9, 90], u64::MAX), Some(0..2));
        assert_eq!(settle(&[2, 10, 90], u64::MAX), Some(0..3));
        assert_eq!(settle(&[2, 10, 90], 10_000), Some(0..2));
        assert_eq!(settle(&[2, 10, 90], 1_000), None);
    }

    #[test]
    fn garbage_is_freed_by_the_shallowest_merge_that_reaches_it() {
        let mut runs = runs(&[10, 20, 1_000]);
        runs[1].dead_bytes = 999;
        assert_eq!(first(&runs, CompactionMode::MostlyWriting, 0), None);
        runs[2].dead_bytes = 500;
        assert_eq!(first(&runs, CompactionMode::MostlyWriting, 0), Some((Reason::Garbage, 0..2)));
        runs[2].dead_bytes = 2_000;
        assert_eq!(first(&runs, CompactionMode::MostlyWriting, 0), Some((Reason::Garbage, 0..3)));
    }

    #[test]
    fn busy_runs_are_left_alone_and_abandoned_ones_are_taken_up_again() {
        let mut runs = runs(&[1, 1, 1, 1, 1, 1]);
        for run in &mut runs[4..] {
            (run.compaction_mark, run.is_busy) = (7, true);
        }
        assert_eq!(first(&runs, CompactionMode::ReadingAndWriting, 0), Some((Reason::SimilarSizes, 0..4)));
        runs.iter_mut().for_each(|run| run.is_busy = false);
        assert_eq!(first(&runs, CompactionMode::ReadingAndWriting, 0), Some((Reason::Resumed, 4..6)));
    }
}
