//! How much memory a false-positive rate costs.

use std::f64::consts::LN_2;

use super::block::{BLOCK_BITS, BLOCK_BYTES, MAX_PROBES};
use super::rate::{best_probes, filter_rate};
use super::ribbon;
use crate::error::{Error, Result};

/// Filters aim this far below the rate asked for, because a real one scatters around its expectation.
const HEADROOM: f64 = 0.98;

/// The size of the smallest [`BloomFilter`](super::BloomFilter) that meets a rate.
///
/// ```
/// let size = nopedb::filter::BloomSize::for_rate(1_000_000, 0.01)?;
/// assert_eq!((size.bytes / 100_000, size.probes), (12, 6));
/// # Ok::<(), nopedb::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BloomSize {
    /// The memory that the filter takes.
    pub bytes: u64,
    /// The bits that each key sets, all in one cache line.
    pub probes: u32,
    /// The filter's bits divided by its items.
    pub bits_per_key: f64,
    /// The expected false-positive rate once all the items are in; never above the one asked for.
    pub rate: f64,
}

impl BloomSize {
    /// Sizes a filter without allocating it. No items count as one.
    ///
    /// Fails unless `0 < rate < 1`, or if 512 bits a key and a 64-bit hash cannot reach the rate.
    pub fn for_rate(items: u64, rate: f64) -> Result<Self> {
        check_rate(rate)?;
        let items = items.max(1);
        let target = rate * HEADROOM;
        // The largest filter that is considered has a block for each item.
        let mut blocks = items.min(u64::MAX / BLOCK_BYTES as u64);
        let lowest = best_probes(items, blocks).1;
        if lowest > target {
            return Err(Error::invalid(format!(
                "a Bloom filter of {items} items cannot reach a false-positive rate of {rate:e}; the lowest is about {:.1e}",
                lowest / HEADROOM
            )));
        }
        // A binary search: `blocks` always meets the target, and `too_few` never does.
        let mut too_few = 0;
        while blocks - too_few > 1 {
            let middle = too_few.midpoint(blocks);
            if best_probes(items, middle).1 <= target {
                blocks = middle;
            } else {
                too_few = middle;
            }
        }
        // Rounding up to whole blocks may leave room for fewer probes, which are faster.
        let probes = (1..MAX_PROBES).find(|&probes| filter_rate(items, blocks, probes) <= target).unwrap_or(MAX_PROBES);
        Ok(Self {
            bytes: blocks * BLOCK_BYTES as u64,
            probes,
            bits_per_key: blocks as f64 * BLOCK_BITS as f64 / items as f64,
            rate: filter_rate(items, blocks, probes),
        })
    }

    /// The bytes to allocate for a filter of this size that has `cell_bits` bits in place of each bit.
    pub(super) fn allocation_bytes(self, cell_bits: u64) -> Result<usize> {
        let bytes = u128::from(self.bytes) * u128::from(cell_bits);
        usize::try_from(bytes).map_err(|_| Error::invalid(format!("cannot allocate {bytes} bytes")))
    }
}

/// The bits of a textbook Bloom filter: `-items * ln(rate) / ln(2)^2`, rounded up.
///
/// A [`BloomFilter`](super::BloomFilter) takes somewhat more, to keep each key in one cache line;
/// [`BloomSize`] says how much.
pub fn classic_bits(items: u64, rate: f64) -> Result<u64> {
    check_rate(rate)?;
    let bits = (items as f64 * -rate.ln() / (LN_2 * LN_2)).ceil();
    if bits >= u64::MAX as f64 {
        return Err(Error::invalid(format!("{items} items at a rate of {rate:e} need more than 2^64 bits")));
    }
    Ok(bits as u64)
}

/// The probes of a textbook Bloom filter: `-log2(rate)`, rounded, and at least one.
pub fn classic_probes(rate: f64) -> Result<u32> {
    check_rate(rate)?;
    Ok((-rate.log2()).round().max(1.0) as u32)
}

/// The stored bits a key that [`Filter::Ribbon`](super::Filter::Ribbon) needs for a rate on large tables.
///
/// Fails unless `0 < rate < 1`, or if the rate is below 2^-32.
pub fn ribbon_bits_per_key(rate: f64) -> Result<f64> {
    check_rate(rate)?;
    let (whole_columns, narrow_share) = ribbon::columns_for_rate(rate);
    let columns = whole_columns as f64 + (1.0 - narrow_share);
    if columns > ribbon::MAX_TABLE_COLUMNS as f64 {
        return Err(Error::invalid(format!(
            "a Ribbon filter cannot reach a false-positive rate of {rate:e}; the lowest is 2^-{}",
            ribbon::MAX_TABLE_COLUMNS
        )));
    }
    Ok(ribbon::bits_per_key(columns))
}

pub(super) fn check_rate(rate: f64) -> Result<()> {
    if rate > 0.0 && rate < 1.0 {
        return Ok(());
    }
    Err(Error::invalid(format!("a false-positive rate must be above 0 and below 1, not {rate}")))
}
