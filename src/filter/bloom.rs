//! The Bloom filter on its own.
//!
//! A key's hash is its XXH3-64 with seed 0, and its block is `scale(hash, blocks)`. As bytes:
//!
//! ```text
//! "NPBF" | version: u16 | probes: u16 | blocks: u64 | 64 bytes a block | CRC-32 of all before: u32
//! ```
//!
//! Integers are little-endian.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64;

use super::block::{self, BLOCK_BITS, BLOCK_BYTES, Block, MAX_PROBES};
use super::cpu::{Cpu, Prober};
use super::hash::scale;
use super::sizing::BloomSize;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Pages, prefetch};

const MAGIC: [u8; 4] = *b"NPBF";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 16;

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
        Ok(Self { bits: Pages::zeroed(size.length(1)?)?, prober: Prober::new(Cpu::detect(), size.probes) })
    }

    pub(crate) fn clear(&mut self) {
        self.bits.fill(0);
    }

    /// Adds a key.
    #[inline]
    pub fn insert(&mut self, key: impl AsRef<[u8]>) {
        let (hash, blocks) = (Self::key_hash(key.as_ref()), self.bits.as_chunks_mut().0);
        block::insert(&mut blocks[scale(hash, blocks.len())], hash, self.prober.probes);
    }

    /// `false` if the key was never inserted; `true` if it probably was.
    #[inline]
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        let hash = Self::key_hash(key.as_ref());
        self.prober.contains(self.block(hash), hash)
    }

    /// [`contains`](Self::contains) for each key, in order. It is faster, as the cache misses overlap.
    pub fn contains_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool> {
        let (blocks, prober) = (self.blocks(), self.prober);
        prober.cpu.run(
            #[inline(always)]
            move || {
                // A local copy of the prober stays in registers.
                let (keys, prober) = (keys.into_iter(), prober);
                let mut answers = Vec::with_capacity(keys.size_hint().0);
                let mut waiting = [(0, &blocks[0]); LOOKAHEAD_KEYS];
                let mut count = 0;
                for key in keys {
                    let hash = Self::key_hash(key.as_ref());
                    let block = &blocks[scale(hash, blocks.len())];
                    prefetch(block);
                    let (hash, block) = std::mem::replace(&mut waiting[count % LOOKAHEAD_KEYS], (hash, block));
                    if count >= LOOKAHEAD_KEYS {
                        answers.push(prober.contains(block, hash));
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
        let clear = (bits - set as f64).max(0.5) / bits;
        let set_by_one_key =
            (1.0 - (1.0 - 1.0 / BLOCK_BITS as f64).powi(self.probes() as i32)) / self.blocks().len() as f64;
        (clear.ln() / (-set_by_one_key).ln_1p()).round() as u64
    }

    /// The false-positive rate as the filter stands. It reads the whole filter.
    pub fn current_rate(&self) -> f64 {
        let rate = |block| (f64::from(block::count_ones(block)) / BLOCK_BITS as f64).powi(self.probes() as i32);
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
        let mut bytes = Vec::with_capacity(HEADER_BYTES + self.bits.len() + size_of::<u32>());
        bytes.extend(MAGIC);
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend((self.probes() as u16).to_le_bytes());
        bytes.extend((self.blocks().len() as u64).to_le_bytes());
        bytes.extend_from_slice(&self.bits);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// Anything else gives [`ErrorKind::Corrupt`], or [`ErrorKind::NewerFormat`] for a later version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let damaged = |cause: String| Error::new(ErrorKind::Corrupt, format!("not a valid Bloom filter: {cause}"));
        let too_short = || damaged(format!("{} bytes are too few", bytes.len()));
        let (body, checksum) = bytes.split_last_chunk().ok_or_else(too_short)?;
        let (header, bits) = body.split_first_chunk::<HEADER_BYTES>().ok_or_else(too_short)?;
        if !header.starts_with(&MAGIC) {
            return Err(damaged("it does not begin with \"NPBF\"".into()));
        }
        if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
            return Err(damaged("the checksum does not match; it is damaged or cut short".into()));
        }
        let [_, _, _, _, version_low, version_high, probes_low, probes_high, blocks @ ..] = *header;
        let version = u16::from_le_bytes([version_low, version_high]);
        let probes = u32::from(u16::from_le_bytes([probes_low, probes_high]));
        let blocks = u64::from_le_bytes(blocks);
        if version > VERSION {
            let message = format!("the Bloom filter has format version {version}; this release reads {VERSION}");
            return Err(Error::new(ErrorKind::NewerFormat, message));
        }
        if version == 0 || !(1..=MAX_PROBES).contains(&probes) {
            return Err(damaged(format!("its header says version {version} and {probes} probes")));
        }
        if blocks == 0 || blocks.checked_mul(BLOCK_BYTES as u64) != Some(bits.len() as u64) {
            return Err(damaged(format!("its header says {blocks} blocks, and {} bytes follow", bits.len())));
        }
        Self::from_parts(bits, probes)
    }

    fn from_parts(source: &[u8], probes: u32) -> Result<Self> {
        let mut bits = Pages::zeroed(source.len())?;
        bits.copy_from_slice(source);
        Ok(Self { bits, prober: Prober::new(Cpu::detect(), probes) })
    }

    #[inline(always)]
    pub(super) fn key_hash(key: &[u8]) -> u64 {
        xxh3_64(key)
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
    /// Panics if memory runs out, like cloning a `Vec`.
    fn clone(&self) -> Self {
        Self::from_parts(&self.bits, self.probes()).expect("memory for a copy of the filter")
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
