//! Spending filter memory where it saves the most reads.
//!
//! A miss asks every run, so it wastes the sum of their false-positive rates. For a given memory
//! that sum is least when each run's rate is proportional to its size (Dayan, Athanassoulis and
//! Idreos, "Monkey", 2017).

use std::collections::BinaryHeap;
use std::sync::Arc;

use super::Run;
use crate::filter::{Filter, Shape};

/// How far the mean bits a key may rise over the setting, to pay for the small runs' extra bits.
const MEAN_TOLERANCE: f64 = 0.04;
/// The part of what is left of that allowance that one run may take; the rest is for newer ones.
const ALLOWANCE_SHARE: f64 = 0.8;

/// The filter for a run of about `key_count` keys that will lie above `older`.
pub(crate) fn bits_for_new_run(filter: Filter, key_count: u64, older: &[Arc<Run>]) -> Filter {
    let (mean, keys) = (filter.bits_per_key(), key_count.max(1) as f64);
    let largest = older.iter().map(|run| run.key_count()).max().unwrap_or(0) as f64;
    let older_keys: u64 = older.iter().map(|run| run.key_count()).sum();
    let older_bits: u64 = older.iter().map(|run| run.sum(|meta| 8 * meta.shapes[0].memory_bytes())).sum();
    let allowance = mean * (older_keys as f64 * (1.0 + MEAN_TOLERANCE) + keys * MEAN_TOLERANCE) - older_bits as f64;
    let ideal_extra = filter.overhead() * (largest / keys).max(1.0).log2();
    filter.with_bits(mean + ideal_extra.min(ALLOWANCE_SHARE * allowance / keys).max(0.0))
}

/// The runs with their filters shrunk to `cap` bytes in all, at the least cost in wasted reads.
pub(crate) fn fit_filters(runs: Vec<Arc<Run>>, cap: Option<usize>) -> Vec<Arc<Run>> {
    let Some(cap) = cap else { return runs };
    // Each filter with the share of its run's misses that it is asked about.
    let mut filters: Vec<(Shape, f64)> = Vec::new();
    for run in &runs {
        let run_keys = run.key_count() as f64;
        filters.extend(
            run.tables
                .iter()
                .flat_map(|table| table.meta().shapes.map(|shape| (shape, table.meta().key_count as f64 / run_keys))),
        );
    }
    shrink_to(&mut filters, cap as u64);

    let mut fitted = filters.as_chunks().0.iter().map(|[keys, prefixes]| [keys.0, prefixes.0]);
    let refit = |run: Arc<Run>| {
        let tables = run.tables.iter().zip(fitted.by_ref());
        run.with_tables(
            tables
                .map(
                    |(table, shapes)| {
                        if table.shapes == shapes { table.clone() } else { table.with_shapes(shapes).into() }
                    },
                )
                .collect(),
        )
    };
    runs.into_iter().map(refit).collect()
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
