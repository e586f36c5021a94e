//! How much a table holds in a key range, from its index.
//!
//! The index has the sums for whole blocks. Within the block at each end of the range, keys are taken
//! to be spread evenly between its separators.

use super::index::BLOCKS_PER_SAMPLE;
use super::{Purpose, Table, TableCursor};
use crate::encoding::Value;
use crate::error::Result;
use crate::keys::{Direction, KeyRange, KeyspaceId, common_prefix_len};

/// How many bytes of a key place it within a block.
const DIGITS: usize = 8;

/// How much a table holds in a key range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Measure {
    /// Tombstones and expired entries count too.
    pub(crate) entries: u64,
    pub(crate) tombstones: u64,
    /// Their size on disk, with their share of the index and the filters, and their separated values.
    pub(crate) bytes: u64,
}

impl Table {
    /// About how much of its live part lies in `range`. This reads no data block.
    pub(crate) fn measure(&self, range: &KeyRange) -> Result<Measure> {
        let range = self.range().intersection(range);
        if range.is_empty() {
            return Ok(Measure::default());
        }
        let (before, through) = (self.before(&range.start)?, self.before(&range.end)?);
        let [entries, tombstones, bytes] = [0, 1, 2].map(|part| (through[part] - before[part]).round() as u64);
        Ok(Measure { entries, tombstones, bytes })
    }

    /// Exactly how many entries lie in `range`, which is within the live part. This reads the blocks at its ends, so
    /// it gives `None` for a range that has no others, and in version 1 for any part of a table.
    pub(crate) fn count_entries(&self, range: &KeyRange) -> Result<Option<u64>> {
        let whole = &self.file().range;
        if range == whole {
            return Ok(Some(self.meta().key_count));
        }
        let index = self.blocks.index()?;
        let [first, last] = [&range.start, &range.end].map(|key| index.block_for(key));
        let Some((through_first, through_last)) = index.entries_before(first + 1).zip(index.entries_before(last + 1))
        else {
            return Ok(None);
        };
        if last <= first + 1 {
            return Ok(None);
        }
        let mut cursor = TableCursor::new(self, Direction::Forward, Purpose::Read);
        let mut rest_of_block = |block, key| -> Result<u64> {
            let (mut is_found, mut count) = (cursor.seek(key)?, 0);
            while is_found && cursor.position().is_some_and(|(at, _)| at == block) {
                count += 1;
                is_found = cursor.step()?;
            }
            Ok(count)
        };
        let with_first = through_last - through_first + rest_of_block(first, &range.start)?;
        Ok(Some(with_first.saturating_sub(rest_of_block(last, &range.end)?)))
    }

    /// About `count` of its keys from all over `range`, or else one from just before. This reads no data block.
    pub(crate) fn sample_keys(&self, range: &KeyRange, count: usize) -> Result<Vec<Value>> {
        let (index, filter) = (self.blocks.index()?, self.key_filter()?);
        let range = self.range().intersection(range);
        let [first, last] = [&range.start, &range.end].map(|key| index.block_for(key));
        // The filter tells a whole key from a shortened one.
        let whole_key = |block| {
            let key = index.separator(block).unwrap_or_else(|| self.meta().first_key.clone());
            (key < range.end && filter.may_contain(self.file().context.seed.hash(&key).hash)).then_some(key)
        };
        let stride = (last.saturating_sub(first) / count).max(1).next_multiple_of(BLOCKS_PER_SAMPLE);
        let blocks = ((first + 1).next_multiple_of(BLOCKS_PER_SAMPLE)..=last).step_by(stride);
        let mut keys: Vec<_> = blocks.filter_map(whole_key).collect();
        if keys.is_empty() {
            keys.extend((0..=last).rev().take(BLOCKS_PER_SAMPLE + 1).find_map(whole_key));
        }
        Ok(keys)
    }

    /// The entries, the tombstones and the bytes that the file has before `key`.
    fn before(&self, key: &[u8]) -> Result<[f64; 3]> {
        let (meta, whole) = (self.meta(), &self.file().range);
        // A table that lies wholly in a range is measured without loading its index.
        if *key <= *whole.start {
            return Ok([0.0; 3]);
        }
        if *key >= *whole.end {
            return Ok(
                [meta.key_count, meta.tombstone_count, self.file().size + meta.separated_bytes].map(|n| n as f64)
            );
        }
        let index = self.blocks.index()?;
        let before_block = |block: usize| {
            let [stored, all_stored] = [block, index.block_count()]
                .map(|end| index.extent(0..end))
                .map(|extent| (extent.end - extent.start) as f64);
            let share = stored / all_stored.max(1.0);
            let known_or_share = |known: Option<u64>, all: u64| known.map_or(share * all as f64, |count| count as f64);
            let entries = known_or_share(index.entries_before(block), meta.key_count);
            let tombstones = known_or_share(index.tombstones_before(block), meta.tombstone_count);
            let filter_bytes = (meta.shapes[0].memory_bytes() + meta.shapes[1].memory_bytes()) as f64;
            let of_file =
                share * (self.file().size as f64 - filter_bytes) + entries / meta.key_count as f64 * filter_bytes;
            [entries, tombstones, of_file + index.separated_bytes_before(block) as f64]
        };
        let block = index.block_for(key);
        let low = index.separator(block).unwrap_or_else(|| whole.start.clone());
        let high = index.separator(block + 1).unwrap_or_else(|| whole.end.clone());
        let keyspace_of = |key| KeyspaceId::split(key).map(|(id, _)| id);
        // Each keyspace starts a block, except in version 1.
        let is_past_block = *key >= *high || (meta.version > 1 && keyspace_of(key) != keyspace_of(&low));
        let share = if is_past_block { 1.0 } else { share_before(key, &low, &high) };
        let (start, end) = (before_block(block), before_block(block + 1));
        Ok([0, 1, 2].map(|part| start[part] + share * (end[part] - start[part])))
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
