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

use super::{ribbon, table_bloom};

/// A filter that lets more than this through is not worth asking.
const USELESS_RATE: f64 = 0.9;

/// One table filter's kind, keys and geometry, and how far it has been shrunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    pub(super) layout: Layout,
    keys: u64,
    /// Follows from the other fields, but takes too long to work out at each use.
    rate: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    None,
    Bloom(table_bloom::Layout),
    Ribbon(ribbon::Layout),
    /// Shrunk to nothing.
    SpentBloom,
    SpentRibbon,
}

impl Shape {
    pub(crate) const NONE: Self = Self { layout: Layout::None, keys: 0, rate: 1.0 };
    pub(crate) const ENCODED_BYTES: usize = 32;

    pub(super) fn new(layout: Layout, keys: u64) -> Self {
        let rate = match layout {
            Layout::Bloom(bloom) => bloom.rate(keys).min(1.0),
            Layout::Ribbon(ribbon) => ribbon.rate(),
            Layout::None | Layout::SpentBloom | Layout::SpentRibbon => 1.0,
        };
        Self { layout, keys, rate }
    }

    /// Only for shapes that have not been shrunk.
    pub(crate) fn to_bytes(self) -> [u8; Self::ENCODED_BYTES] {
        let (kind, parameter, words, blocks) = match self.layout {
            Layout::Bloom(bloom) => (1, bloom.probes, 0, [bloom.blocks, 0, 0, 0]),
            Layout::Ribbon(ribbon) => (2, ribbon.attempt, ribbon.words, ribbon.layer_blocks),
            Layout::None | Layout::SpentBloom | Layout::SpentRibbon => return [0; Self::ENCODED_BYTES],
        };
        let first = kind | u64::from(parameter) << 8 | self.keys << 16;
        bytemuck::cast([bytemuck::cast([first, words].map(u64::to_le_bytes)), blocks.map(u32::to_le_bytes)])
    }

    /// `None` if the bytes describe no possible filter.
    pub(crate) fn from_bytes(bytes: &[u8; Self::ENCODED_BYTES]) -> Option<Self> {
        let [numbers, blocks]: [[[u8; 4]; 4]; 2] = bytemuck::cast(*bytes);
        let [first, words] = bytemuck::cast::<_, [[u8; 8]; 2]>(numbers).map(u64::from_le_bytes);
        let blocks = blocks.map(u32::from_le_bytes);
        let layout = match bytes[0] {
            0 => Layout::None,
            1 => Layout::Bloom(table_bloom::Layout::new(blocks[0], bytes[1])?),
            2 => Layout::Ribbon(ribbon::Layout::new(blocks, bytes[1], words)?),
            _ => return None,
        };
        let shape = Self::new(layout, first >> 16);
        // Fields that the kind does not use must be zero.
        (shape.to_bytes() == *bytes).then_some(shape)
    }

    pub(crate) fn kind_name(self) -> &'static str {
        match self.layout {
            Layout::None => "none",
            Layout::Bloom(_) | Layout::SpentBloom => "bloom",
            Layout::Ribbon(_) | Layout::SpentRibbon => "ribbon",
        }
    }

    pub(crate) fn memory_bytes(self) -> u64 {
        match self.layout {
            Layout::Bloom(bloom) => bloom.bytes(),
            Layout::Ribbon(ribbon) => ribbon.bytes(),
            Layout::None | Layout::SpentBloom | Layout::SpentRibbon => 0,
        }
    }

    pub(crate) fn predicted_rate(self) -> f64 {
        self.rate
    }

    /// One step smaller. The last step takes no memory and always says "maybe"; after it comes `None`.
    pub(crate) fn shrunk(self) -> Option<Self> {
        let (smaller, spent) = match self.layout {
            Layout::Bloom(bloom) => (bloom.folded().map(Layout::Bloom), Layout::SpentBloom),
            Layout::Ribbon(ribbon) => (ribbon.narrowed().map(Layout::Ribbon), Layout::SpentRibbon),
            Layout::None | Layout::SpentBloom | Layout::SpentRibbon => return None,
        };
        let useful = smaller.map(|layout| Self::new(layout, self.keys)).filter(|shape| shape.rate <= USELESS_RATE);
        Some(useful.unwrap_or(Self::new(spent, self.keys)))
    }
}
