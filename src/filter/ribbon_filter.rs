//! The Ribbon filter on its own. Its header in the [envelope](super::envelope) is:
//!
//! ```text
//! attempt: u16 | words: u64 | the blocks of each of four layers: u32
//! ```

use std::fmt;

use super::buffer::{clone_pages, copy_to_pages};
use super::cpu::Cpu;
use super::envelope::Format;
use super::hash::key_hash;
use super::ribbon::{HashCollector, MAX_LAYERS, RibbonGeometry, Variant, standalone_build, standalone_query};
use super::sizing::check_rate;
use crate::error::Result;
use crate::memory::Pages;

const HEADER_BYTES: usize = size_of::<u16>() + size_of::<u64>() + MAX_LAYERS * size_of::<u32>();

/// A fixed set in close to the least space that any filter can take: the filter to ship.
///
/// It never forgets a key, and sometimes claims one that it was not given. Unlike a
/// [`BloomFilter`](super::BloomFilter), it takes no more keys once it is built. The hash is fixed, so
/// filters can be exchanged; it is no defence against keys chosen to be false positives.
///
/// ```
/// use nopedb::filter::{RibbonFilter, RibbonView};
///
/// let download = RibbonFilter::from_keys(["ada", "grace"], 1e-6)?.to_bytes();
///
/// let filter = RibbonView::from_bytes(&download)?;
/// assert_eq!(filter.contains_many(["ada", "alan"]), [true, false]);
/// # Ok::<(), nopedb::Error>(())
/// ```
pub struct RibbonFilter {
    geometry: RibbonGeometry,
    payload: Pages,
    cpu: Cpu,
}

impl RibbonFilter {
    /// A filter of `keys` that gives at most `rate` false positives. Keys may repeat, and their
    /// order makes no difference to the result.
    ///
    /// Fails where [`RibbonBuilder::new`] or [`RibbonBuilder::build`] does.
    pub fn from_keys(keys: impl IntoIterator<Item: AsRef<[u8]>>, rate: f64) -> Result<Self> {
        let mut builder = RibbonBuilder::new(rate)?;
        keys.into_iter().for_each(|key| builder.insert(key));
        builder.build()
    }

    /// Copies what [`to_bytes`](Self::to_bytes) wrote. Fails where [`RibbonView::from_bytes`] does.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let RibbonView { geometry, payload, cpu } = RibbonView::from_bytes(bytes)?;
        Ok(Self { geometry, payload: copy_to_pages(payload)?, cpu })
    }

    /// `false` if the key is not in the set; `true` if it probably is.
    #[inline]
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        standalone_query::contains(self.cpu, &self.geometry, &self.payload, key_hash(key.as_ref()))
    }

    /// [`contains`](Self::contains) for each key, in order. It is faster from a few dozen keys up.
    pub fn contains_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool> {
        RibbonView { geometry: self.geometry, payload: &self.payload, cpu: self.cpu }.contains_many(keys)
    }

    /// The memory that the filter takes. [`to_bytes`](Self::to_bytes) adds 36 bytes.
    pub fn memory_bytes(&self) -> u64 {
        self.payload.len() as u64
    }

    /// The filter as versioned, checksummed bytes, the same on every platform.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut header = Vec::with_capacity(HEADER_BYTES);
        header.extend(u16::from(self.geometry.attempt).to_le_bytes());
        header.extend(self.geometry.words.to_le_bytes());
        header.extend(self.geometry.layer_blocks.iter().flat_map(|blocks| blocks.to_le_bytes()));
        Format::RIBBON.encode(&header, &self.payload)
    }
}

/// Takes the keys of a [`RibbonFilter`] one at a time, for sources that lend their keys or can fail.
///
/// It keeps a hash of each key that it is given, repeats included. From 100,000 keys up, building
/// takes at most 12 bytes for each, beside the filter itself.
#[derive(Clone)]
pub struct RibbonBuilder {
    hashes: HashCollector,
    rate: f64,
    pub(super) cpu: Cpu,
}

impl RibbonBuilder {
    /// Begins a filter that gives at most `rate` false positives. Fails unless `0 < rate < 1`.
    pub fn new(rate: f64) -> Result<Self> {
        check_rate(rate)?;
        Ok(Self { hashes: HashCollector::new(), rate, cpu: Cpu::detect() })
    }

    /// Adds a key.
    #[inline]
    pub fn insert(&mut self, key: impl AsRef<[u8]>) {
        self.hashes.push(key_hash(key.as_ref()));
    }

    /// Builds the filter. Fails if a 64-bit hash cannot reach the rate with this many keys.
    pub fn build(self) -> Result<RibbonFilter> {
        let (geometry, payload) = standalone_build::build(self.cpu, self.hashes, self.rate)?;
        Ok(RibbonFilter { geometry, payload, cpu: self.cpu })
    }
}

/// A [`RibbonFilter`] that is asked in place, in bytes that are embedded, mapped or downloaded.
#[derive(Clone, Copy)]
pub struct RibbonView<'a> {
    geometry: RibbonGeometry,
    /// Exactly `geometry.bytes()` long.
    payload: &'a [u8],
    pub(super) cpu: Cpu,
}

impl<'a> RibbonView<'a> {
    /// Borrows what [`RibbonFilter::to_bytes`] wrote, at any alignment. It reads the bytes once, for
    /// the checksum, and allocates nothing.
    ///
    /// Anything else gives [`Corrupt`](crate::ErrorKind::Corrupt), or
    /// [`NewerFormat`](crate::ErrorKind::NewerFormat) for a later version.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        let format = Format::RIBBON;
        let (header, payload) = format.decode(bytes)?;
        let geometry =
            decode_header(header).ok_or_else(|| format.corrupt("its header describes no possible filter"))?;
        if geometry.bytes() != payload.len() as u64 {
            let (expected, found) = (geometry.bytes(), payload.len());
            return Err(format.corrupt(format_args!("its header says {expected} bytes, and {found} follow")));
        }
        Ok(Self { geometry, payload, cpu: Cpu::detect() })
    }

    /// As [`RibbonFilter::contains`].
    #[inline]
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        standalone_query::contains(self.cpu, &self.geometry, self.payload, key_hash(key.as_ref()))
    }

    /// As [`RibbonFilter::contains_many`].
    pub fn contains_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool> {
        standalone_query::contains_many(self.cpu, &self.geometry, self.payload, keys.into_iter())
    }
}

fn decode_header(header: &[u8; HEADER_BYTES]) -> Option<RibbonGeometry> {
    let (attempt, rest) = header.split_first_chunk()?;
    let (words, layers) = rest.split_first_chunk()?;
    let attempt = u8::try_from(u16::from_le_bytes(*attempt)).ok()?;
    let layer_blocks = std::array::from_fn(|layer| u32::from_le_bytes(layers.as_chunks().0[layer]));
    RibbonGeometry::new(Variant::Standalone, layer_blocks, attempt, u64::from_le_bytes(*words))
}

impl Clone for RibbonFilter {
    fn clone(&self) -> Self {
        Self { payload: clone_pages(&self.payload), ..*self }
    }
}

impl PartialEq for RibbonFilter {
    fn eq(&self, other: &Self) -> bool {
        self.geometry == other.geometry && *self.payload == *other.payload
    }
}

impl Eq for RibbonFilter {}

impl fmt::Debug for RibbonFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RibbonFilter").field("bytes", &self.payload.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for RibbonBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RibbonBuilder").field("rate", &self.rate).finish_non_exhaustive()
    }
}

impl fmt::Debug for RibbonView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RibbonView").field("bytes", &self.payload.len()).finish_non_exhaustive()
    }
}
