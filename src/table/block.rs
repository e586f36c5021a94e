//! Data blocks.
//!
//! ```text
//! count (u16) | a hash tag (u8) for each entry | an offset (u16) for each entry | entries
//! ```
//!
//! Offsets count from the first entry. A lookup reads the tags and then, as a rule, one entry.

use crate::encoding::{Entry, EntryOffsets, Kind};
use crate::keys::{HashedKey, SplitKey, compare};
use crate::memory::prefetch_all;

/// A block is no larger, unless it holds one entry only.
pub(super) const BLOCK_BYTES: usize = 4096;
const COUNT_BYTES: usize = 2;
const HEADER_BYTES_PER_ENTRY: usize = 3;
/// How much of an entry is fetched at once, before its length is known.
const ENTRY_PREFETCH_BYTES: usize = 128;

/// What is wrong with a block.
pub(super) type Damage = &'static str;
pub(super) const MALFORMED: Damage = "a data block is malformed";

pub(super) fn tag(hash: u64) -> u8 {
    hash as u8
}

/// The length of a block that holds only `entry`.
pub(super) fn single_entry_block_len(entry: &[u8]) -> usize {
    COUNT_BYTES + HEADER_BYTES_PER_ENTRY + entry.len()
}

#[derive(Default)]
pub(super) struct BlockBuilder {
    tags: Vec<u8>,
    offsets: Vec<[u8; 2]>,
    entries: Vec<u8>,
    block: Vec<u8>,
}

impl BlockBuilder {
    pub(super) fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    pub(super) fn fits(&self, entry: &[u8]) -> bool {
        let header_len = COUNT_BYTES + (self.tags.len() + 1) * HEADER_BYTES_PER_ENTRY;
        self.is_empty() || header_len + self.entries.len() + entry.len() <= BLOCK_BYTES
    }

    pub(super) fn add(&mut self, entry: &[u8], hash: u64) {
        debug_assert!(self.fits(entry), "offsets must fit in 16 bits");
        self.tags.push(tag(hash));
        self.offsets.push((self.entries.len() as u16).to_le_bytes());
        self.entries.extend_from_slice(entry);
    }

    pub(super) fn last_key(&self) -> &[u8] {
        let last =
            self.offsets.last().and_then(|&offset| Entry::parse(&self.entries, u16::from_le_bytes(offset).into()));
        last.map_or(&[], |entry| entry.key)
    }

    /// Returns the block, and starts an empty one.
    pub(super) fn finish(&mut self) -> &[u8] {
        self.block.clear();
        let count = (self.tags.len() as u16).to_le_bytes();
        for part in [&count[..], &self.tags, self.offsets.as_flattened(), &self.entries] {
            self.block.extend_from_slice(part);
        }
        self.tags.clear();
        self.offsets.clear();
        self.entries.clear();
        &self.block
    }
}

/// An unpacked block.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    bytes: &'a [u8],
    pub(super) count: usize,
}

impl<'a> Block<'a> {
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8]) -> Result<Self, Damage> {
        let count = usize::from(u16::from_le_bytes(*bytes.first_chunk().ok_or(MALFORMED)?));
        let block = Self { bytes, count };
        if count > 0 && block.entries_start() < bytes.len() { Ok(block) } else { Err(MALFORMED) }
    }

    #[inline(always)]
    fn entries_start(&self) -> usize {
        COUNT_BYTES + self.count * HEADER_BYTES_PER_ENTRY
    }

    pub(super) fn tag(&self, index: usize) -> u8 {
        self.bytes[COUNT_BYTES + index]
    }

    #[inline(always)]
    fn entry_start(&self, index: usize) -> usize {
        let at = COUNT_BYTES + self.count + 2 * index;
        self.entries_start() + usize::from(u16::from_le_bytes([self.bytes[at], self.bytes[at + 1]]))
    }

    #[inline(always)]
    pub(super) fn entry_offsets(&self, index: usize) -> Result<EntryOffsets, Damage> {
        EntryOffsets::parse(self.bytes, self.entry_start(index))
            .filter(|offsets| offsets.kind != Kind::DeleteRange)
            .ok_or(MALFORMED)
    }

    #[inline(always)]
    pub(super) fn find(&self, key: HashedKey<'_>) -> Result<Option<Entry<'a>>, Damage> {
        const LOW_BITS: u64 = u64::from_le_bytes([1; 8]);
        let wanted = LOW_BITS * u64::from(tag(key.hash));
        // Tags are compared eight at a time. The last word may run on into the offsets, which the index check ignores.
        for first in (0..self.count).step_by(8) {
            let word = self.bytes[COUNT_BYTES + first..].first_chunk();
            let differences = word.map_or(0, |word| u64::from_le_bytes(*word) ^ wanted);
            // This sets the top bit of each byte that is zero, and rarely of another.
            let mut candidates = differences.wrapping_sub(LOW_BITS) & !differences & (LOW_BITS << 7);
            while candidates != 0 {
                let index = first + candidates.trailing_zeros() as usize / 8;
                if index >= self.count {
                    break;
                }
                let rest = self.bytes.get(self.entry_start(index)..).unwrap_or_default();
                prefetch_all(&rest[..rest.len().min(ENTRY_PREFETCH_BYTES)]);
                let entry = self.entry_offsets(index)?.entry(self.bytes);
                if SplitKey::new(entry.key) == key.split {
                    return Ok(Some(entry));
                }
                candidates &= candidates - 1;
            }
        }
        Ok(None)
    }

    /// The entry that holds the byte at `share` of the entries' length, for a share from 0 to 1.
    pub(super) fn entry_at_share(&self, share: f64) -> usize {
        let entries_len = self.bytes.len() - self.entries_start();
        let offset = self.entries_start() + (share * entries_len as f64) as usize;
        (1..self.count).take_while(|&index| self.entry_start(index) <= offset).count()
    }

    /// How many entries come before `key`.
    pub(super) fn count_before(&self, key: &[u8]) -> Result<usize, Damage> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = (low + high) / 2;
            if compare(self.entry_offsets(middle)?.key(self.bytes), key).is_lt() {
                low = middle + 1
            } else {
                high = middle
            }
        }
        Ok(low)
    }
}
