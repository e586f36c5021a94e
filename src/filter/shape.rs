//! What is known of a table's filter without loading it.
//!
//! ```text
//! offset  size  none  Bloom    Ribbon
//!      0     1  0     1        2
//!      1     1  0     probes   the last layer's attempt
//!      2     6  0     keys     keys
//!      8     8  0     0        words
//!     16     4  0     blocks   blocks of layer 0
//!     20    12  0     0        blocks of layers 1 to 3, four bytes each
//! ```
//!
//! Integers are little-endian.

use std::ops::Range;

use super::ribbon::{RibbonGeometry, Variant};
use super::table_bloom::BloomGeometry;

// Where the fields of more than one byte lie.
const KEYS: Range<usize> = 2..8;
const WORDS: Range<usize> = 8..16;
const BLOCKS: Range<usize> = 16..32;

/// A filter that lets more than this through is not worth asking.
const USELESS_RATE: f64 = 0.9;

/// One table filter's kind, keys and geometry, and how far it has been shrunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    pub(super) geometry: Geometry,
    keys: u64,
    /// Follows from the other fields, but takes too long to work out at each use.
    rate: f64,
}

/// The kind of a table's filter, and where it keeps its bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Geometry {
    None,
    Bloom(BloomGeometry),
    Ribbon(RibbonGeometry),
    /// Shrunk to nothing. The kind is kept for statistics.
    DroppedBloom,
    DroppedRibbon,
}

impl Shape {
    pub(crate) const NONE: Self = Self { geometry: Geometry::None, keys: 0, rate: 1.0 };
    pub(crate) const ENCODED_BYTES: usize = 32;

    pub(super) fn new(geometry: Geometry, keys: u64) -> Self {
        let rate = match geometry {
            Geometry::Bloom(bloom) => bloom.rate(keys).min(1.0),
            Geometry::Ribbon(ribbon) => ribbon.rate(),
            Geometry::None | Geometry::DroppedBloom | Geometry::DroppedRibbon => 1.0,
        };
        Self { geometry, keys, rate }
    }

    /// Only for shapes that have not been shrunk.
    pub(crate) fn to_bytes(self) -> [u8; Self::ENCODED_BYTES] {
        let (kind, parameter, words, blocks) = match self.geometry {
            Geometry::Bloom(bloom) => (1, bloom.probes, 0, [bloom.blocks, 0, 0, 0]),
            Geometry::Ribbon(ribbon) => (2, ribbon.attempt, ribbon.words, ribbon.layer_blocks),
            Geometry::None | Geometry::DroppedBloom | Geometry::DroppedRibbon => return [0; Self::ENCODED_BYTES],
        };
        let mut bytes = [0; Self::ENCODED_BYTES];
        bytes[0] = kind;
        bytes[1] = parameter;
        bytes[KEYS].copy_from_slice(&self.keys.to_le_bytes()[..KEYS.len()]);
        bytes[WORDS].copy_from_slice(&u64::to_le_bytes(words));
        bytes[BLOCKS].copy_from_slice(blocks.map(u32::to_le_bytes).as_flattened());
        bytes
    }

    /// `None` if the bytes describe no possible filter.
    pub(crate) fn from_bytes(bytes: &[u8; Self::ENCODED_BYTES]) -> Option<Self> {
        let mut keys = [0; size_of::<u64>()];
        keys[..KEYS.len()].copy_from_slice(&bytes[KEYS]);
        let words = u64::from_le_bytes(*bytes[WORDS].first_chunk()?);
        let blocks = std::array::from_fn(|layer| u32::from_le_bytes(bytes[BLOCKS].as_chunks().0[layer]));
        let geometry = match bytes[0] {
            0 => Geometry::None,
            1 => Geometry::Bloom(BloomGeometry::new(blocks[0], bytes[1])?),
            2 => Geometry::Ribbon(RibbonGeometry::new(Variant::Table, blocks, bytes[1], words)?),
            _ => return None,
        };
        let shape = Self::new(geometry, u64::from_le_bytes(keys));
        // Fields that the kind does not use must be zero.
        (shape.to_bytes() == *bytes).then_some(shape)
    }

    pub(crate) fn kind_name(self) -> &'static str {
        match self.geometry {
            Geometry::None => "none",
            Geometry::Bloom(_) | Geometry::DroppedBloom => "bloom",
            Geometry::Ribbon(_) | Geometry::DroppedRibbon => "ribbon",
        }
    }

    pub(crate) fn memory_bytes(self) -> u64 {
        match self.geometry {
            Geometry::Bloom(bloom) => bloom.bytes(),
            Geometry::Ribbon(ribbon) => ribbon.bytes(),
            Geometry::None | Geometry::DroppedBloom | Geometry::DroppedRibbon => 0,
        }
    }

    pub(crate) fn predicted_rate(self) -> f64 {
        self.rate
    }

    /// One step smaller. The last step takes no memory and always says "maybe"; after it comes `None`.
    pub(crate) fn shrunk(self) -> Option<Self> {
        let (smaller, dropped) = match self.geometry {
            Geometry::Bloom(bloom) => (bloom.folded().map(Geometry::Bloom), Geometry::DroppedBloom),
            Geometry::Ribbon(ribbon) => (ribbon.narrowed().map(Geometry::Ribbon), Geometry::DroppedRibbon),
            Geometry::None | Geometry::DroppedBloom | Geometry::DroppedRibbon => return None,
        };
        let useful = smaller.map(|geometry| Self::new(geometry, self.keys)).filter(|shape| shape.rate <= USELESS_RATE);
        Some(useful.unwrap_or(Self::new(dropped, self.keys)))
    }
}
