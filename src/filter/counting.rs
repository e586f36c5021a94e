//! A Bloom filter with a four-bit counter in place of each bit.
//!
//! Inserting a key raises the counters of its probes, and removing it lowers them. A counter is never
//! below the number of probes that present keys have on it, unless it is saturated. A saturated counter
//! has lost count, so it is never lowered.

use std::fmt;

use super::block::{BLOCK_BITS, for_each_probe};
use super::bloom_format;
use super::buffer::{clone_pages, copy_to_pages};
use super::envelope::Format;
use super::hash::{key_hash, scale};
use super::sizing::BloomSize;
use crate::error::Result;
use crate::memory::Pages;

const COUNTER_BITS: usize = 4;
const SATURATED: u8 = (1 << COUNTER_BITS) - 1;
const COUNTERS_PER_BYTE: usize = 8 / COUNTER_BITS;
const BLOCK_BYTES: usize = BLOCK_BITS / COUNTERS_PER_BYTE;

/// A Bloom filter that can also remove keys, in four times the memory of a [`BloomFilter`](super::BloomFilter).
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
        let counters = Pages::zeroed(size.allocation_bytes(COUNTER_BITS as u64)?)?;
        Ok(Self { counters, probes: size.probes })
    }

    /// Adds a key. One added twice has to be removed twice.
    pub fn insert(&mut self, key: impl AsRef<[u8]>) {
        self.update(key_hash(key.as_ref()), |count| count + 1);
    }

    /// `false` if the key is not in the filter; `true` if it probably is.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        self.contains_hash(key_hash(key.as_ref()))
    }

    /// Takes back one insertion. Returns `false`, and changes nothing, if the key is definitely absent.
    ///
    /// Remove only keys that were inserted: removing a false positive can hide other keys.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> bool {
        let hash = key_hash(key.as_ref());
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

    /// The filter as versioned, checksummed bytes, the same on every platform.
    pub fn to_bytes(&self) -> Vec<u8> {
        bloom_format::encode(Format::COUNTING, BLOCK_BYTES, self.probes, &self.counters)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Keys inserted before can still be removed.
    ///
    /// Anything else gives [`Corrupt`](crate::ErrorKind::Corrupt), or
    /// [`NewerFormat`](crate::ErrorKind::NewerFormat) for a later version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (probes, counters) = bloom_format::decode(Format::COUNTING, BLOCK_BYTES, bytes)?;
        Ok(Self { counters: copy_to_pages(counters)?, probes })
    }

    fn contains_hash(&self, hash: u64) -> bool {
        let mut all = true;
        for_each_counter(hash, self.counters.len(), self.probes, |byte, shift| {
            all &= self.count(byte, shift) != 0;
        });
        all
    }

    fn count(&self, byte: usize, shift: usize) -> u8 {
        (self.counters[byte] >> shift) & SATURATED
    }

    fn update(&mut self, hash: u64, change: impl Fn(u8) -> u8) {
        for_each_counter(hash, self.counters.len(), self.probes, |byte, shift| {
            let count = self.count(byte, shift);
            if count != SATURATED {
                let other_counter = self.counters[byte] & !(SATURATED << shift);
                self.counters[byte] = other_counter | (change(count) << shift);
            }
        });
    }
}

/// Calls `visit` with the byte of each of the hash's counters, and the counter's shift within it.
fn for_each_counter(hash: u64, bytes: usize, probes: u32, mut visit: impl FnMut(usize, usize)) {
    let block_start = scale(hash, bytes / BLOCK_BYTES) * BLOCK_BYTES;
    for_each_probe(hash, probes, |counter| {
        let byte = block_start + counter / COUNTERS_PER_BYTE;
        let shift = counter % COUNTERS_PER_BYTE * COUNTER_BITS;
        visit(byte, shift);
    });
}

impl Clone for CountingBloomFilter {
    fn clone(&self) -> Self {
        Self { counters: clone_pages(&self.counters), probes: self.probes }
    }
}

impl PartialEq for CountingBloomFilter {
    fn eq(&self, other: &Self) -> bool {
        self.probes == other.probes && *self.counters == *other.counters
    }
}

impl Eq for CountingBloomFilter {}

impl fmt::Debug for CountingBloomFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CountingBloomFilter")
            .field("bytes", &self.counters.len())
            .field("probes", &self.probes)
            .finish()
    }
}
