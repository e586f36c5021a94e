//! Spending filter memory where it saves the most reads.
//!
//! A miss asks every run, so it wastes the sum of their false-positive rates. For a given memory
//! that sum is least when each run's rate is proportional to its size (Dayan, Athanassoulis and
//! Idreos, "Monkey", 2017).

use std::collections::BinaryHeap;
use std::sync::Arc;

use super::Run;
use crate::filter::{Filter, Shape};
use crate::table::Table;

/// How far the mean bits a key may rise over the setting, to pay for the small runs' extra bits.
const MEAN_TOLERANCE: f64 = 0.04;
/// The same while rows are being overwritten. The small runs are then many, and will soon be merged.
const MEAN_TOLERANCE_UNDER_CHURN: f64 = 0.16;
/// With more tables than this, fitting their filters to a cap leaves some of it free, so that the
/// next few flushes and compactions need not fit them all again.
const FEW_TABLES: u64 = 1_000;
const SLACK_DIVISOR: u64 = 32;
/// The part of what is left of that allowance that one run may take; the rest is for newer ones.
const ALLOWANCE_SHARE: f64 = 0.8;

/// The filter for a run of about `key_count` keys that will lie above `older`.
pub(crate) fn bits_for_new_run(filter: Filter, key_count: u64, older: &[Arc<Run>], is_churning: bool) -> Filter {
    let (mean_bits, keys) = (filter.bits_per_key(), key_count.max(1) as f64);
    let largest_keys = older.iter().map(|run| run.totals().keys).max().unwrap_or(0) as f64;
    let ideal_extra_bits = filter.overhead() * (largest_keys / keys).max(1.0).log2();

    let older = Run::totals_of(older);
    let tolerance = if is_churning { MEAN_TOLERANCE_UNDER_CHURN } else { MEAN_TOLERANCE };
    let permitted_bits = mean_bits * (older.keys as f64 * (1.0 + tolerance) + keys * tolerance);
    let allowance = permitted_bits - 8.0 * older.key_filter_bytes as f64;
    let affordable_extra_bits = ALLOWANCE_SHARE * allowance / keys;
    filter.with_bits(mean_bits + ideal_extra_bits.min(affordable_extra_bits).max(0.0))
}

/// The runs with their filters shrunk to `cap` bytes in all, at the least cost in wasted reads.
pub(crate) fn fit_filters(runs: Vec<Arc<Run>>, cap: Option<usize>) -> Vec<Arc<Run>> {
    let Some(cap) = cap.map(|cap| cap as u64) else { return runs };
    let totals = Run::totals_of(&runs);
    let slack = if totals.tables > FEW_TABLES { cap / SLACK_DIVISOR } else { 0 };
    let could_grow = totals.has_shrunk_filter && totals.filter_memory + 2 * slack < cap;
    if totals.filter_memory <= cap && !could_grow {
        return runs;
    }

    // Each filter with the share of its run's misses that it is asked about.
    let mut filters: Vec<(Shape, f64)> = Vec::new();
    for run in &runs {
        for table in run.tables.iter() {
            let share = table.live_share_of(table.meta().key_count) as f64 / run.totals().keys.max(1) as f64;
            filters.extend(table.meta().shapes.map(|shape| (shape, share)));
        }
    }
    shrink_to(&mut filters, cap - slack);

    let mut fitted = filters.as_chunks().0.iter().map(|[keys, prefixes]| [keys.0, prefixes.0]);
    let mut refit = |table: &Table| {
        let shapes = fitted.next().filter(|&shapes| shapes != table.shapes())?;
        Some(table.with_shapes(shapes))
    };
    runs.iter().map(|run| run.with_changed_tables(&mut refit)).collect()
}

fn shrink_to(filters: &mut [(Shape, f64)], cap: u64) {
    // Bytes saved for each read wasted. The bits of a positive float sort as it does.
    let next_step = |index: usize, (shape, share): (Shape, f64)| {
        let smaller = shape.shrunk()?;
        let wasted = share * (smaller.predicted_rate() - shape.predicted_rate()).max(f64::MIN_POSITIVE);
        Some((((shape.memory_bytes() - smaller.memory_bytes()) as f64 / wasted).to_bits(), index))
    };
    let mut total: u64 = filters.iter().map(|(shape, _)| shape.memory_bytes()).sum();
    let mut steps: BinaryHeap<_> =
        filters.iter().enumerate().filter_map(|(index, &filter)| next_step(index, filter)).collect();
    while total > cap
        && let Some((_, index)) = steps.pop()
        && let Some(smaller) = filters[index].0.shrunk()
    {
        total -= filters[index].0.memory_bytes() - smaller.memory_bytes();
        filters[index].0 = smaller;
        steps.extend(next_step(index, filters[index]));
    }
}
