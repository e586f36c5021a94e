//! Bumped Ribbon filters (Dillinger, Hübschle-Schneider, Sanders and Walzer, 2022).
//!
//! The filter is a matrix of bits with about one row, a *slot*, for each key. A key stands for an
//! equation: some of the 64 slots from its *start* must XOR to its fingerprint. Building solves all
//! the equations. An absent key satisfies each column by chance, half the time, so each column
//! halves the false-positive rate.
//!
//! The slots form up to four *layers*. Each layer but the last is offered more keys than it can
//! hold, so that hardly any slot stays empty. Keys that do not fit are *bumped* to the next layer,
//! and a code for each *bucket* of 128 slots says which ones.
//!
//! A table's filter and the standalone [`RibbonFilter`](super::RibbonFilter) share the equations,
//! the buckets, the geometry and the solver. They differ in what they are tuned for:
//!
//! | | In a table | Standalone |
//! |---|---|---|
//! | Build | once over the keys, with all equations in memory | twice, with few equations in memory |
//! | Query | one key at a time, mostly absent | batches, eight columns at a time |

mod band;
mod bucket;
mod equation;
mod geometry;
mod hashes;
pub(super) mod standalone_build;
pub(super) mod standalone_query;
mod stripe;
pub(super) mod table_build;
pub(super) mod table_query;

pub(super) use geometry::{MAX_LAYERS, RibbonGeometry, Variant};
pub(super) use hashes::HashCollector;

/// The most columns of a table's filter.
pub(super) const MAX_TABLE_COLUMNS: usize = Variant::Table.max_columns();

/// The slots that a large table takes for each key, rounded up a little.
pub(super) const SLOTS_PER_KEY: f64 = 1.006;

/// The stored bits a key that give a large table this many columns.
pub(super) fn bits_per_key(columns: f64) -> f64 {
    let code_bits_per_slot = bucket::CODE_BITS as f64 / bucket::BUCKET_SLOTS as f64;
    (columns + code_bits_per_slot) * SLOTS_PER_KEY
}

/// The whole columns that every key needs for `rate`, and the share of keys that need no more.
///
/// The other keys get one more column, and so half the rate. The mean is then `rate`.
pub(super) fn columns_for_rate(rate: f64) -> (usize, f64) {
    let mut columns = 0;
    // Doubling is exact, unlike a logarithm, so every platform gets the same answer.
    let mut scaled_rate = rate;
    while scaled_rate <= 0.5 {
        scaled_rate *= 2.0;
        columns += 1;
    }
    (columns, 2.0 * scaled_rate - 1.0)
}
