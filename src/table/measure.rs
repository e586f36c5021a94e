//! How much a table holds in a key range, from its index alone.
//!
//! The index has the sums for whole blocks. Within the block at each end of the range, keys are taken
//! to be spread evenly between its separators.

use super::Table;
use crate::error::Result;
use crate::keys::{KeyRange, KeyspaceId, common_prefix_len};

/// How many bytes of a key place it within a block.
const DIGITS: usize = 8;

/// How much a table holds in a key range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Measure {
    /// Tombstones and expired entries count too.
    pub(crate) entries: u64,
    /// Their size on disk, with their share of the index and the filters, and their separated values.
    pub(crate) bytes: u64,
}

impl Table {
    /// About how much of its live part lies in `range`. This reads no data block.
    #[allow(dead_code)]
    pub(crate) fn measure(&self, range: &KeyRange) -> Result<Measure> {
        let range = self.range().intersection(range);
        if range.is_empty() {
            return Ok(Measure::default());
        }
        let ([entries_before, bytes_before], [entries, bytes]) = (self.before(&range.start)?, self.before(&range.end)?);
        Ok(Measure { entries: (entries - entries_before).round() as u64, bytes: (bytes - bytes_before).round() as u64 })
    }

    /// The entries and the bytes that the file has before `key`.
    fn before(&self, key: &[u8]) -> Result<[f64; 2]> {
        let (index, meta, whole) = (self.blocks.index()?, self.meta(), &self.file().range);
        let before_block = |block: usize| {
            let [stored, all_stored] = [block, index.block_count()]
                .map(|end| index.extent(0..end))
                .map(|extent| (extent.end - extent.start) as f64);
            let share = stored / all_stored.max(1.0);
            let entries = index.entries_before(block).map_or(share * meta.key_count as f64, |count| count as f64);
            let filter_bytes = (meta.shapes[0].memory_bytes() + meta.shapes[1].memory_bytes()) as f64;
            let of_file =
                share * (self.file().size as f64 - filter_bytes) + entries / meta.key_count as f64 * filter_bytes;
            [entries, of_file + index.separated_bytes_before(block) as f64]
        };
        let block = index.block_for(key);
        let low = index.separator(block).unwrap_or_else(|| whole.start.clone());
        let high = index.separator(block + 1).unwrap_or_else(|| whole.end.clone());
        let keyspace_of = |key| KeyspaceId::split(key).map(|(id, _)| id);
        // Each keyspace starts a block, except in version 1.
        let is_past_block = *key >= *high || (meta.version > 1 && keyspace_of(key) != keyspace_of(&low));
        let share = if is_past_block { 1.0 } else { share_before(key, &low, &high) };
        let (start, end) = (before_block(block), before_block(block + 1));
        Ok([0, 1].map(|part| start[part] + share * (end[part] - start[part])))
    }
}

/// Where `key` lies between `low` and `high`, from 0 to 1. All three are read as fractions, whose
/// digits range over the bytes that they have. So decimal numbers count in tens.
fn share_before(key: &[u8], low: &[u8], high: &[u8]) -> f64 {
    let skip = common_prefix_len(low, high);
    let digits = [key, low, high].map(|key| key.get(skip..).map_or(&[][..], |rest| &rest[..rest.len().min(DIGITS)]));
    // A zero at the end only marks the successor of a key.
    let bytes = || digits.iter().flat_map(|digits| digits.strip_suffix(&[0]).unwrap_or(digits)).copied();
    let alphabets = [b'0'..=b'9', b'a'..=b'z', b' '..=b'~'];
    let alphabet =
        alphabets.into_iter().find(|alphabet| bytes().all(|byte| alphabet.contains(&byte))).unwrap_or(0..=255);
    let radix = alphabet.len() as f64;
    let [key, low, high] = digits.map(|digits| {
        digits.iter().rev().fold(0.0, |rest, byte| (f64::from(byte.saturating_sub(*alphabet.start())) + rest) / radix)
    });
    if high > low { ((key - low) / (high - low)).clamp(0.0, 1.0) } else { 0.0 }
}
