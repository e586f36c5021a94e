//! A write whose large values have been taken out and compressed.
//!
//! Staging touches no file, and is done before the writer takes its turn.

use super::{ValueLog, record};
use crate::compression::Compression;
use crate::encoding::{Entries, Entry, Pointer, each_entry};
use crate::error::Result;
use crate::threads::Pool;

/// A value of this size or more is separated. `docs/performance.md` has the figures behind it.
pub(crate) const MIN_SEPARATED_BYTES: usize = 4 << 10;
/// From this many bytes on, compressing takes far longer than starting a second thread.
const SPLIT_FROM_BYTES: usize = 1 << 20;

pub(crate) struct Staged {
    /// The write with a pointer in the place of each large value.
    entries: Entries,
    /// The values' records, back to back and in the order of their pointers.
    records: [Vec<u8>; 2],
}

impl Staged {
    /// `None` unless `entries` have a value of `min_bytes` or more.
    pub(crate) fn new(entries: &Entries, min_bytes: usize, compression: Compression, pool: &Pool) -> Option<Self> {
        let is_large = |entry: &Entry<'_>| entry.kind.is_put() && entry.value().len() >= min_bytes;
        let large: Vec<_> = each_entry(entries.bytes()).filter(is_large).collect();
        if large.is_empty() {
            return None;
        }
        let encode = |part: &[Entry<'_>]| {
            let mut records = Vec::new();
            let encode_one = |entry: &Entry<'_>| record::encode(&mut records, entry.key, entry.value(), compression);
            let pointers: Vec<Pointer> = part.iter().map(encode_one).collect();
            (records, pointers)
        };
        let ((first, first_pointers), (second, second_pointers)) =
            if large.len() > 1 && entries.bytes().len() >= SPLIT_FROM_BYTES {
                let (first, second) = large.split_at(large.len() / 2);
                pool.join(|| encode(first), || encode(second))
            } else {
                (encode(&large), Default::default())
            };

        let mut pointers = first_pointers.into_iter().chain(second_pointers);
        let mut staged = Entries::default();
        for entry in each_entry(entries.bytes()) {
            assert!(!entry.kind.is_separated(), "a pointer is never written a second time");
            if is_large(&entry) {
                staged.push_separated(entry, pointers.next().expect("each large value has a record"));
            } else {
                staged.push_entry(entry);
            }
        }
        Some(Self { entries: staged, records: [first, second] })
    }

    /// Its pointers are right only after [`append_to`](Self::append_to).
    pub(crate) fn entries(&self) -> &Entries {
        &self.entries
    }

    pub(crate) fn record_bytes(&self) -> u64 {
        self.records.iter().map(|records| records.len() as u64).sum()
    }

    /// Writes the values, and points the entries at them.
    pub(crate) fn append_to(&mut self, log: &ValueLog) -> Result<()> {
        let offset = log.append(&self.records)?;
        self.entries.place_pointers(log.file().number, offset);
        Ok(())
    }
}
