//! The keys of a log's keyspace.

use std::ops::Range;

pub(super) const VOTE: &str = "vote";
/// The id of the last entry that was purged.
pub(super) const PURGED: &str = "purged";

/// Sorts by index, after the keys above.
pub(super) fn entry(index: u64) -> [u8; 9] {
    let mut key = [b'x'; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

pub(super) fn entries(indexes: Range<u64>) -> Range<[u8; 9]> {
    entry(indexes.start)..entry(indexes.end)
}
