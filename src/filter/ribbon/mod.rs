//! A table's Ribbon filter, with bumping (Dillinger, Hübschle-Schneider, Sanders and Walzer, 2022).
//!
//! The filter is a matrix of bits with about one row, a *slot*, for each key. A key stands for an
//! equation: some of the 64 slots from its start must XOR to its fingerprint. Building solves all
//! the equations; an absent key satisfies each column by chance, half the time.
//!
//! The first layer of slots is overloaded on purpose so that hardly any stays empty. Keys that do
//! not fit are *bumped* to the next layer, and two bits for each bucket of slots say which.

mod build;
mod layout;
mod query;

pub(super) use build::build;
pub(super) use layout::{Layout, MAX_COLUMNS};

/// What large tables come to, with a little to spare.
pub(super) const SLOTS_PER_KEY: f64 = 1.006;

/// The stored bits a key that give a large table this many columns.
pub(super) fn bits_per_key(columns: f64) -> f64 {
    (columns + layout::CODE_BITS as f64 / layout::BUCKET_SLOTS as f64) * SLOTS_PER_KEY
}
