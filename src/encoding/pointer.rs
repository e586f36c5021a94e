//! What an entry holds in place of a large value.
//!
//! ```text
//! origin (u64) | offset (u32) | length (u32) | checksum (u32)
//! ```

use super::Reader;

/// Names a value by where it was first written. It stays right when the value is moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pointer {
    /// The number of the value file that it was first written to.
    pub(crate) origin: u64,
    /// Where its record starts in that file.
    pub(crate) offset: u32,
    /// The length of its record.
    pub(crate) len: u32,
    /// The checksum that its record starts with, so that no other record can pass for it.
    pub(crate) checksum: u32,
}

impl Pointer {
    pub(crate) const BYTES: usize = 20;

    pub(super) fn encode(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let (origin, rest) = bytes.split_at_mut(size_of::<u64>());
        origin.copy_from_slice(&self.origin.to_le_bytes());
        rest.copy_from_slice([self.offset, self.len, self.checksum].map(u32::to_le_bytes).as_flattened());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Some(Self { origin: reader.u64()?, offset: reader.u32()?, len: reader.u32()?, checksum: reader.u32()? })
    }
}
