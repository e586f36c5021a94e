//! A table's index: which block may hold a key, where that block is, and where it is cached.
//!
//! ```text
//! for each block: stored length (varint) | separator length (varint) | separator
//! ```
//!
//! A block's separator is at or before its first key and after all keys of earlier blocks.

use std::ops::Range;

use super::cache::Slot;
use crate::encoding::{Reader, put_bytes, put_varint};
use crate::keys::{FAN_OUT, KeyIndex, SplitKey};
use crate::memory::prefetch;

pub(super) fn encode_block(out: &mut Vec<u8>, stored_len: u64, separator: &[u8]) {
    put_varint(out, stored_len);
    put_bytes(out, separator);
}

pub(super) struct Index {
    /// The separators of all blocks but the first.
    separators: KeyIndex,
    /// Where each block starts, and the last one ends.
    offsets: Vec<u64>,
    pub(super) slots: Box<[Slot]>,
}

impl Index {
    pub(super) fn decode(bytes: &[u8], data_bytes: u64) -> Option<Self> {
        let mut reader = Reader(bytes);
        let mut offsets = vec![0];
        let mut separators = Vec::new();
        while !reader.is_empty() {
            let end = offsets[separators.len()] + reader.count()?;
            if end > data_bytes {
                return None;
            }
            offsets.push(end);
            separators.push(reader.bytes()?);
        }
        offsets.shrink_to_fit();
        if offsets.last() != Some(&data_bytes) || !separators.is_sorted() {
            return None;
        }
        let slots = separators.iter().map(|_| Slot::default()).collect();
        Some(Self { separators: KeyIndex::new(separators.get(1..)?), offsets, slots })
    }

    pub(super) fn block_count(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn block_for(&self, key: &[u8]) -> usize {
        self.separators.rank(SplitKey::new(key), |_| {})
    }

    /// The block's slot is needed next, and its offset too if it `may_be_uncached`, so they are
    /// fetched together with the index's last node.
    #[inline(always)]
    pub(super) fn block_to_read(&self, key: SplitKey<'_>, may_be_uncached: bool) -> usize {
        self.separators.rank(key, |first| {
            let blocks = [first, first + FAN_OUT / 2, first + FAN_OUT - 1].into_iter();
            blocks.clone().filter_map(|block| self.slots.get(block)).for_each(prefetch);
            if may_be_uncached {
                blocks.filter_map(|block| self.offsets.get(block + 1)).for_each(prefetch);
            }
        })
    }

    pub(super) fn block_at(&self, offset: u64) -> usize {
        self.offsets[1..].partition_point(|&end| end <= offset)
    }

    /// Where `blocks` lie in the file.
    pub(super) fn extent(&self, blocks: Range<usize>) -> Range<u64> {
        self.offsets[blocks.start]..self.offsets[blocks.end]
    }

    /// What lies between `block` and the one before it; `None` at either end of the table.
    pub(super) fn separator(&self, block: usize) -> Option<&[u8]> {
        self.separators.key(block.checked_sub(1)?)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.separators.memory_bytes() + size_of_val(&self.offsets[..]) + size_of_val(&*self.slots)
    }
}
