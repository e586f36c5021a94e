//! Numbered rows in bulk, for the tests that measure space.

use super::*;
use crate::{Batch, Durability};

pub(super) const KIB: u64 = 1 << 10;
/// About what a row takes in a table.
pub(super) const ROW_BYTES: u64 = 108;

/// Options for many writes, with a write buffer of `buffer_bytes`.
pub(super) fn bulk(machine: &Machine, buffer_bytes: u64) -> Options {
    stepped(machine).durability(Durability::Logged).write_buffer_size(buffer_bytes as usize)
}

pub(super) fn load_rows(db: &Db, numbers: Range<u32>) {
    db.ingest(numbers.map(|number| (key(number), value(number)))).unwrap();
}

pub(super) fn shuffled(numbers: impl IntoIterator<Item = u32>, seed: u64) -> Vec<u32> {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut numbers);
    numbers
}

/// Puts the rows in the order given, a few at a time.
pub(super) fn put_in_batches(db: &Db, numbers: &[u32]) {
    for numbers in numbers.chunks(8) {
        let mut batch = Batch::new();
        numbers.iter().for_each(|&number| batch.put(key(number), value(number)));
        db.write(batch).unwrap();
    }
}
