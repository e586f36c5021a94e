//! A Bloom filter with a four-bit counter in place of each bit.

use std::fmt;

use super::block::{BLOCK_BITS, for_each_probe};
use super::bloom::BloomFilter;
use super::hash::scale;
use super::sizing::BloomSize;
use crate::error::Result;
use crate::memory::Pages;

const COUNTER_BITS: usize = 4;
const SATURATED: u8 = (1 << COUNTER_BITS) - 1;
const COUNTERS_PER_BYTE: usize = 8 / COUNTER_BITS;

/// A Bloom filter that can also remove keys, in four times the memory of a [`BloomFilter`].
///
/// A counter that reaches 15 stays there, so removing keys that were inserted never hides another.
///
/// ```
/// let mut online = nopedb::filter::CountingBloomFilter::with_rate(1_000, 0.01)?;
/// online.insert("ada");
/// assert!(online.remove("ada"));
/// assert!(!online.contains("ada"));
/// # Ok::<(), nopedb::Error>(())
/// ```
pub struct CountingBloomFilter {
    counters: Pages,
    probes: u32,
}

impl CountingBloomFilter {
    /// An empty filter that gives at most `rate` false positives while it holds up to `expected_items`.
    ///
    /// Fails where [`BloomSize::for_rate`] does, or if the memory cannot be allocated.
    pub fn with_rate(expected_items: u64, rate: f64) -> Result<Self> {
        let size = BloomSize::for_rate(expected_items, rate)?;
        Ok(Self { counters: Pages::zeroed(size.length(COUNTER_BITS as u64)?)?, probes: size.probes })
    }

    /// Adds a key. One added twice has to be removed twice.
    pub fn insert(&mut self, key: impl AsRef<[u8]>) {
        self.update(BloomFilter::key_hash(key.as_ref()), |count| count + 1);
    }

    /// `false` if the key is not in the filter; `true` if it probably is.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        self.contains_hash(BloomFilter::key_hash(key.as_ref()))
    }

    /// Takes back one insertion. Returns `false`, and changes nothing, if the key is definitely absent.
    ///
    /// Remove only keys that were inserted: removing a false positive can hide other keys.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> bool {
        let hash = BloomFilter::key_hash(key.as_ref());
        let present = self.contains_hash(hash);
        if present {
            self.update(hash, |count| count.saturating_sub(1));
        }
        present
    }

    /// The memory that the counters take.
    pub fn memory_bytes(&self) -> u64 {
        self.counters.len() as u64
    }

    fn contains_hash(&self, hash: u64) -> bool {
        let mut all = true;
        for_each_counter(hash, self.counters.len(), self.probes, |byte, shift| {
            all &= self.counters[byte] >> shift & SATURATED != 0;
        });
        all
    }

    fn update(&mut self, hash: u64, change: impl Fn(u8) -> u8) {
        for_each_counter(hash, self.counters.len(), self.probes, |byte, shift| {
            let count = self.counters[byte] >> shift & SATURATED;
            if count != SATURATED {
                self.counters[byte] ^= (count ^ change(count)) << shift;
            }
        });
    }
}

/// Calls `visit` with the byte of each of the hash's counters, and the counter's shift within it.
fn for_each_counter(hash: u64, bytes: usize, probes: u32, mut visit: impl FnMut(usize, usize)) {
    const BLOCK_BYTES: usize = BLOCK_BITS / COUNTERS_PER_BYTE;
    let block = scale(hash, bytes / BLOCK_BYTES) * BLOCK_BYTES;
    for_each_probe(hash, probes, |at| visit(block + at / COUNTERS_PER_BYTE, at % COUNTERS_PER_BYTE * COUNTER_BITS));
}

impl fmt::Debug for CountingBloomFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CountingBloomFilter")
            .field("bytes", &self.counters.len())
            .field("probes", &self.probes)
            .finish()
    }
}
