//! A table's index: which block may hold a key, where that block is, and where it is cached.
//!
//! ```text
//! the stored dictionary (bytes), empty if there is none | for each block, as varints: stored length |
//!     entry count * 4 + has tombstones * 2 + has separated values | [their size] | [the tombstones' count] |
//!     dropped from the last separator | suffix (bytes)
//! ```
//!
//! A block's separator is at or before its first key and after all keys of earlier blocks. Now and then it is
//! that whole key, so that the index holds a sample of the table's keys.
//!
//! No block can be read without the dictionary, so the file has it twice: here for reads, and before
//! the first block for a repair that lacks the index.

use std::ops::Range;

use super::TableMeta;
use super::cache::Slot;
use super::packed::{MIN_FRAME_BYTES, Packed};
use crate::compression::Dictionary;
use crate::encoding::{MAX_STORED_KEY_BYTES, Reader, Value, put_bytes, put_varint};
use crate::keys::{FAN_OUT, KeyIndex, SortedKeys, SplitKey, common_prefix_len};
use crate::memory::prefetch;

/// The first key of one block in so many is its separator, and so is the first key of a keyspace.
pub(super) const BLOCKS_PER_SAMPLE: usize = 8;
/// A key is left out of the sample if it is this much longer than a separator need be.
pub(super) const MAX_SAMPLE_EXTRA_BYTES: usize = 128;

/// What the index says of a block, apart from its length.
#[derive(Default)]
pub(super) struct BlockSummary {
    pub(super) separator: Vec<u8>,
    pub(super) entry_count: usize,
    pub(super) tombstone_count: u64,
    pub(super) separated_bytes: u64,
}

pub(super) struct IndexBuilder {
    pub(super) bytes: Vec<u8>,
    last_separator: Vec<u8>,
}

impl IndexBuilder {
    pub(super) fn new(stored_dictionary: &[u8]) -> Self {
        let mut bytes = Vec::new();
        put_bytes(&mut bytes, stored_dictionary);
        Self { bytes, last_separator: Vec::new() }
    }

    pub(super) fn add(&mut self, stored_len: u64, block: &BlockSummary) {
        put_varint(&mut self.bytes, stored_len);
        let flags = u64::from(block.tombstone_count > 0) * 2 + u64::from(block.separated_bytes > 0);
        put_varint(&mut self.bytes, block.entry_count as u64 * 4 + flags);
        for number in [block.separated_bytes, block.tombstone_count].into_iter().filter(|&number| number > 0) {
            put_varint(&mut self.bytes, number);
        }
        let shared = common_prefix_len(&self.last_separator, &block.separator);
        put_varint(&mut self.bytes, (self.last_separator.len() - shared) as u64);
        put_bytes(&mut self.bytes, &block.separator[shared..]);
        self.last_separator.clone_from(&block.separator);
    }
}

pub(super) struct Index {
    /// The separators of all blocks but the first.
    separators: KeyIndex,
    /// Where each block starts, and the last one ends.
    offsets: Vec<u64>,
    pub(super) slots: Box<[Slot]>,
    /// Empty if the table has none.
    pub(super) dictionary: Dictionary,
    /// The entries before each block, and in all. Version 1 does not tell.
    entry_sums: Vec<u32>,
    /// The same for tombstones; empty if there are none.
    tombstone_sums: Vec<u32>,
    /// The same for the bytes of separated values; empty if there are none.
    separated_sums: Vec<u64>,
}

impl Index {
    pub(super) fn decode(bytes: &[u8], meta: &TableMeta) -> Option<Self> {
        let mut reader = Reader(bytes);
        let stored_dictionary = if meta.version > 1 { reader.bytes()? } else { &[] };
        let dictionary = match stored_dictionary {
            [] => Dictionary::default(),
            stored => Packed::check(stored, meta.salt, 0).ok()?.to_dictionary()?,
        };
        let mut offsets = vec![stored_dictionary.len() as u64];
        let (mut entry_sums, mut tombstone_sums, mut separated_sums) = (vec![0_u32], vec![0_u32], vec![0_u64]);
        let (mut separators, mut separator) = (SortedKeys::default(), Vec::new());
        while !reader.is_empty() {
            let block = offsets.len() - 1;
            let stored_len = reader.count().filter(|&len| len >= MIN_FRAME_BYTES as u64)?;
            offsets.push(Some(offsets[block] + stored_len).filter(|&end| end <= meta.data_bytes)?);
            let mut shared = 0;
            if meta.version > 1 {
                let entries = reader.count()?;
                let separated_bytes = if entries & 1 == 1 { reader.count()? } else { 0 };
                let tombstones = if entries & 2 == 2 { reader.count()? } else { 0 };
                entry_sums.push(entry_sums[block].checked_add((entries / 4).try_into().ok()?)?);
                tombstone_sums.push(tombstone_sums[block].checked_add(tombstones.try_into().ok()?)?);
                separated_sums.push(Some(separated_sums[block] + separated_bytes).filter(|&sum| sum < 1 << 60)?);
                shared = separator.len().checked_sub(reader.length()?)?;
            }
            let suffix = reader.bytes()?;
            if suffix < &separator[shared..] || shared + suffix.len() > MAX_STORED_KEY_BYTES {
                return None;
            }
            separator.truncate(shared);
            separator.extend_from_slice(suffix);
            if block > 0 {
                separators.push(&separator)?;
            }
        }
        if offsets.len() < 2 || offsets.last() != Some(&meta.data_bytes) {
            return None;
        }
        if separated_sums.last() == Some(&0) {
            separated_sums.clear();
        }
        if tombstone_sums.last() == Some(&0) {
            tombstone_sums.clear();
        }
        offsets.shrink_to_fit();
        tombstone_sums.shrink_to_fit();
        entry_sums.shrink_to_fit();
        separated_sums.shrink_to_fit();
        let slots = (1..offsets.len()).map(|_| Slot::default()).collect();
        Some(Self {
            separators: separators.into(),
            offsets,
            slots,
            dictionary,
            entry_sums,
            tombstone_sums,
            separated_sums,
        })
    }

    pub(super) fn block_count(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn block_for(&self, key: &[u8]) -> usize {
        self.separators.rank(&SplitKey::new(key), |_| {})
    }

    /// The block's slot is needed next, and its offset too if it `may_be_uncached`, so they are
    /// fetched together with the index's last node.
    #[inline(always)]
    pub(super) fn block_to_read(&self, key: SplitKey<'_>, may_be_uncached: bool) -> usize {
        self.separators.rank(&key, |first| {
            let blocks = [first, first + FAN_OUT / 2, first + FAN_OUT - 1].into_iter();
            blocks.clone().filter_map(|block| self.slots.get(block)).for_each(prefetch);
            if may_be_uncached {
                blocks.filter_map(|block| self.offsets.get(block + 1)).for_each(prefetch);
            }
        })
    }

    /// Spreads the offsets inside the dictionary evenly over the blocks, so that no entry gets all their weight.
    pub(super) fn spread_over_blocks(&self, offset: u64) -> u64 {
        let Range { start, end } = self.extent(0..self.block_count());
        if offset < start { start + (end - start).saturating_mul(offset) / start } else { offset }
    }

    pub(super) fn block_at(&self, offset: u64) -> usize {
        self.offsets[1..].partition_point(|&end| end <= offset)
    }

    /// Where `blocks` lie in the file.
    pub(super) fn extent(&self, blocks: Range<usize>) -> Range<u64> {
        self.offsets[blocks.start]..self.offsets[blocks.end]
    }

    /// What lies between `block` and the one before it; `None` at either end of the table.
    pub(super) fn separator(&self, block: usize) -> Option<Value> {
        self.separators.key(block.checked_sub(1)?)
    }

    /// How many entries the blocks before `block` have; `None` in version 1.
    pub(super) fn entries_before(&self, block: usize) -> Option<u64> {
        (self.entry_sums.len() > 1).then(|| self.entry_sums[block].into())
    }

    /// How many of those are tombstones; `None` in version 1.
    pub(super) fn tombstones_before(&self, block: usize) -> Option<u64> {
        self.entries_before(block).map(|_| self.tombstone_sums.get(block).map_or(0, |&sum| sum.into()))
    }

    /// The size of the separated values that the blocks before `block` point to.
    pub(super) fn separated_bytes_before(&self, block: usize) -> u64 {
        self.separated_sums.get(block).copied().unwrap_or(0)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let sums = size_of_val(&self.entry_sums[..])
            + size_of_val(&self.tombstone_sums[..])
            + size_of_val(&self.separated_sums[..]);
        let places = size_of_val(&self.offsets[..]) + size_of_val(&*self.slots);
        self.separators.memory_bytes() + places + sums + self.dictionary.len()
    }
}
