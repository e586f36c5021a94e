//! The choice of filter for a database's tables.

use super::ribbon;
use super::sizing::{BloomSize, ribbon_bits_per_key};
use crate::error::{Error, Result};

const MAX_BITS_PER_KEY: f64 = 64.0;

/// The filter that new tables get.
///
/// `bits_per_key` is above 0 and at most 64. It counts every stored byte of the filters, and is a
/// mean over the database: small runs get more than large ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    /// The fastest to build and to ask. The default, at 10 bits a key: about 1% false positives.
    Bloom {
        /// The memory to spend.
        bits_per_key: f64,
    },
    /// The fewest false positives for its memory: about 0.1% at 10 bits a key.
    Ribbon {
        /// The memory to spend. A table uses no more than about 32.
        bits_per_key: f64,
    },
    /// No filter: a lookup reads every table whose key range holds the key.
    None,
}

impl Default for Filter {
    fn default() -> Self {
        Self::Bloom { bits_per_key: 10.0 }
    }
}

impl Filter {
    /// A Bloom filter with the bits a key that give a table this false-positive rate.
    ///
    /// Fails unless `0 < rate < 1`, or if the rate takes more than 64 bits a key.
    pub fn bloom_with_rate(rate: f64) -> Result<Self> {
        const LARGE_TABLE_KEYS: u64 = 1_000_000;
        let bits_per_key = BloomSize::for_rate(LARGE_TABLE_KEYS, rate)?.bits_per_key;
        if bits_per_key > MAX_BITS_PER_KEY {
            return Err(Error::invalid(format!(
                "a false-positive rate of {rate:e} takes {bits_per_key:.0} bits a key of Bloom filter; the limit is {MAX_BITS_PER_KEY}"
            )));
        }
        Ok(Self::Bloom { bits_per_key })
    }

    /// A Ribbon filter with the bits a key that give a large table this false-positive rate.
    ///
    /// Fails unless `0 < rate < 1`, or if the rate is below 2^-32.
    pub fn ribbon_with_rate(rate: f64) -> Result<Self> {
        Ok(Self::Ribbon { bits_per_key: ribbon_bits_per_key(rate)? })
    }

    pub(crate) fn validate(self) -> Result<()> {
        let bits = self.bits_per_key();
        if self == Self::None || (bits > 0.0 && bits <= MAX_BITS_PER_KEY) {
            return Ok(());
        }
        Err(Error::invalid(format!("bits_per_key must be above 0 and at most {MAX_BITS_PER_KEY}, not {bits}")))
    }

    pub(crate) fn bits_per_key(self) -> f64 {
        match self {
            Self::Bloom { bits_per_key } | Self::Ribbon { bits_per_key } => bits_per_key,
            Self::None => 0.0,
        }
    }

    /// The same kind with other bits a key: no more than it can use, and at least one, unless `self` has fewer.
    pub(crate) fn with_bits(self, bits: f64) -> Self {
        let bits = bits.max(self.bits_per_key().min(1.0));
        match self {
            Self::Bloom { .. } => Self::Bloom { bits_per_key: bits.min(MAX_BITS_PER_KEY) },
            Self::Ribbon { .. } => {
                let widest = ribbon::bits_per_key(ribbon::MAX_TABLE_COLUMNS as f64);
                Self::Ribbon { bits_per_key: bits.min(widest) }
            }
            Self::None => Self::None,
        }
    }

    /// The bits a key that halve the rate; the information bound is 1.
    pub(crate) fn overhead(self) -> f64 {
        match self {
            Self::Bloom { .. } => 1.5,
            Self::Ribbon { .. } => ribbon::SLOTS_PER_KEY,
            Self::None => 1.0,
        }
    }
}
