//! Sets that answer "definitely not" or "maybe" from a few bits a key.
//!
//! | Type | Choose it to |
//! |---|---|
//! | [`BloomFilter`] | add keys as they come |
//! | [`CountingBloomFilter`] | remove them too |
//! | [`RibbonFilter`] | ship a fixed set in the fewest bytes |
//!
//! ```
//! use nopedb::filter::BloomFilter;
//!
//! let mut seen = BloomFilter::with_rate(1_000, 0.01)?;
//! seen.insert("ada");
//! assert!(seen.contains("ada"));
//!
//! let copy = BloomFilter::from_bytes(&seen.to_bytes())?;
//! assert_eq!(copy.contains_many(["ada", "grace"]), [true, false]);
//! # Ok::<(), nopedb::Error>(())
//! ```

mod block;
mod bloom;
mod bloom_format;
mod buffer;
mod counting;
mod cpu;
mod envelope;
mod hash;
mod kind;
mod rate;
mod ribbon;
mod ribbon_filter;
mod shape;
mod sizing;
mod table;
mod table_bloom;
#[cfg(test)]
mod tests;

pub use bloom::BloomFilter;
pub use counting::CountingBloomFilter;
pub use kind::Filter;
pub use ribbon_filter::{RibbonBuilder, RibbonFilter, RibbonView};
pub(crate) use shape::Shape;
pub use sizing::{BloomSize, classic_bits, classic_probes, ribbon_bits_per_key};
pub(crate) use table::TableFilter;
