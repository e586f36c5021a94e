//! The Bloom filter on its own.
//!
//! It is a blocked Bloom filter: a key's hash picks one block, a cache line, and all the key's probes
//! fall in that block. Bits are only ever set, so a key that was inserted is always found.

use std::fmt;

use super::block::{self, BLOCK_BITS, BLOCK_BYTES, Block};
use super::bloom_format;
use super::buffer::{clone_pages, copy_to_pages};
use super::cpu::{Cpu, Prober};
use super::envelope::Format;
use super::hash::{key_hash, scale};
use super::sizing::BloomSize;
use crate::error::{Error, Result};
use crate::memory::{Pages, prefetch};

/// How far ahead of its probes `contains_many` hashes and prefetches.
const LOOKAHEAD_KEYS: usize = 32;

/// A set that never forgets a key and sometimes claims one that it was not given.
///
/// Each key lives in one cache line, so a query costs one hash and at most one cache miss. The hash
/// is fixed, so filters can be exchanged; it is no defence against keys chosen to be false positives.
pub struct BloomFilter {
    bits: Pages,
    pub(super) prober: Prober,
}

impl BloomFilter {
    /// An empty filter that gives at most `rate` false positives while it holds up to `expected_items`.
    ///
    /// Fails where [`BloomSize::for_rate`] does, or if the memory cannot be allocated.
    pub fn with_rate(expected_items: u64, rate: f64) -> Result<Self> {
        let size = BloomSize::for_rate(expected_items, rate)?;
        let bits = Pages::zeroed(size.allocation_bytes(1)?)?;
        Ok(Self { bits, prober: Prober::new(Cpu::detect(), size.probes) })
    }

    pub(crate) fn clear(&mut self) {
        self.bits.fill(0);
    }

    /// Adds a key.
    #[inline]
    pub fn insert(&mut self, key: impl AsRef<[u8]>) {
        let hash = key_hash(key.as_ref());
        let blocks = self.bits.as_chunks_mut().0;
        block::insert(&mut blocks[scale(hash, blocks.len())], hash, self.prober.probes);
    }

    /// `false` if the key was never inserted; `true` if it probably was.
    #[inline]
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        let hash = key_hash(key.as_ref());
        self.prober.contains(self.block(hash), hash)
    }

    /// [`contains`](Self::contains) for each key, in order. It is faster, as the cache misses overlap.
    pub fn contains_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool> {
        let blocks = self.blocks();
        let prober = self.prober;
        prober.cpu.run(
            #[inline(always)]
            move || {
                // A local copy of the prober stays in registers.
                let prober = prober;
                let keys = keys.into_iter();
                let mut answers = Vec::with_capacity(keys.size_hint().0);
                // A ring of keys whose blocks are being fetched. Each new key takes the place of the oldest.
                let mut waiting = [(0, &blocks[0]); LOOKAHEAD_KEYS];
                let mut count = 0;
                for key in keys {
                    let hash = key_hash(key.as_ref());
                    let block = &blocks[scale(hash, blocks.len())];
                    prefetch(block);
                    let oldest = &mut waiting[count % LOOKAHEAD_KEYS];
                    let (oldest_hash, oldest_block) = std::mem::replace(oldest, (hash, block));
                    if count >= LOOKAHEAD_KEYS {
                        answers.push(prober.contains(oldest_block, oldest_hash));
                    }
                    count += 1;
                }
                for at in answers.len()..count {
                    let (hash, block) = waiting[at % LOOKAHEAD_KEYS];
                    answers.push(prober.contains(block, hash));
                }
                answers
            },
        )
    }

    /// Adds every key of `other`, which must have been made with the same arguments.
    pub fn union(&mut self, other: &Self) -> Result<()> {
        if (self.bits.len(), self.probes()) != (other.bits.len(), other.probes()) {
            return Err(Error::invalid(format!(
                "cannot unite a filter of {} bytes and {} probes with one of {} bytes and {} probes; \
                 make both with the same items and rate",
                self.bits.len(),
                self.probes(),
                other.bits.len(),
                other.probes()
            )));
        }
        block::merge(&mut self.bits, &other.bits);
        Ok(())
    }

    /// About how many distinct keys were inserted, judged by the bits set. It reads the whole filter.
    ///
    /// Once every bit is set, this is only a lower bound.
    pub fn estimated_items(&self) -> u64 {
        let bits = self.bits.len() as f64 * 8.0;
        let set: u64 = self.blocks().iter().map(|block| u64::from(block::count_ones(block))).sum();
        // Half a bit is taken to be clear in a full filter, to keep the logarithm finite.
        let clear_share = (bits - set as f64).max(0.5) / bits;
        let block_share_per_key = 1.0 - (1.0 - 1.0 / BLOCK_BITS as f64).powi(self.probes() as i32);
        let share_per_key = block_share_per_key / self.blocks().len() as f64;
        // After n keys, the share of clear bits is (1 - share_per_key)^n.
        (clear_share.ln() / (-share_per_key).ln_1p()).round() as u64
    }

    /// The false-positive rate as the filter stands. It reads the whole filter.
    pub fn current_rate(&self) -> f64 {
        let rate = |block| {
            let set_share = f64::from(block::count_ones(block)) / BLOCK_BITS as f64;
            set_share.powi(self.probes() as i32)
        };
        self.blocks().iter().map(rate).sum::<f64>() / self.blocks().len() as f64
    }

    /// The memory that the bits take.
    pub fn memory_bytes(&self) -> u64 {
        self.bits.len() as u64
    }

    /// The bits that each key sets.
    pub fn probes(&self) -> u32 {
        self.prober.probes
    }

    /// The filter as versioned, checksummed bytes, the same on every platform.
    pub fn to_bytes(&self) -> Vec<u8> {
        bloom_format::encode(Format::BLOOM, BLOCK_BYTES, self.probes(), &self.bits)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// Anything else gives [`Corrupt`](crate::ErrorKind::Corrupt), or
    /// [`NewerFormat`](crate::ErrorKind::NewerFormat) for a later version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (probes, bits) = bloom_format::decode(Format::BLOOM, BLOCK_BYTES, bytes)?;
        Ok(Self { bits: copy_to_pages(bits)?, prober: Prober::new(Cpu::detect(), probes) })
    }

    #[inline(always)]
    fn blocks(&self) -> &[Block] {
        self.bits.as_chunks().0
    }

    #[inline(always)]
    fn block(&self, hash: u64) -> &Block {
        &self.blocks()[scale(hash, self.blocks().len())]
    }
}

impl Clone for BloomFilter {
    fn clone(&self) -> Self {
        Self { bits: clone_pages(&self.bits), prober: self.prober }
    }
}

impl PartialEq for BloomFilter {
    fn eq(&self, other: &Self) -> bool {
        self.probes() == other.probes() && *self.bits == *other.bits
    }
}

impl Eq for BloomFilter {}

impl fmt::Debug for BloomFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BloomFilter").field("bytes", &self.bits.len()).field("probes", &self.probes()).finish()
    }
}
