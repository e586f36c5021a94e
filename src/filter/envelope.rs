//! What the bytes of every standalone filter have in common. Integers are little-endian.
//!
//! ```text
//! magic: 4 bytes | version: u16 | the filter's header | its payload | CRC-32 of all before: u32
//! ```
//!
//! Later versions keep the magic, the version and the checksum where they are, so that a reader can
//! tell a newer filter from a damaged one.

use std::fmt::Display;

use crate::error::{Error, ErrorKind, Result};

const VERSION: u16 = 1;

/// The stored form of one type of filter.
#[derive(Clone, Copy)]
pub(super) struct Format {
    magic: &'static str,
    name: &'static str,
}

impl Format {
    pub(super) const BLOOM: Self = Self { magic: "NPBF", name: "Bloom filter" };
    pub(super) const COUNTING: Self = Self { magic: "NPCF", name: "counting Bloom filter" };
    pub(super) const RIBBON: Self = Self { magic: "NPRF", name: "Ribbon filter" };
    const ALL: [Self; 3] = [Self::BLOOM, Self::COUNTING, Self::RIBBON];

    pub(super) fn encode(self, header: &[u8], payload: &[u8]) -> Vec<u8> {
        let parts = [self.magic.as_bytes(), &VERSION.to_le_bytes(), header, payload];
        let body_len: usize = parts.iter().map(|part| part.len()).sum();
        let mut bytes = Vec::with_capacity(body_len + size_of::<u32>());
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        let checksum = crc32fast::hash(&bytes);
        bytes.extend(checksum.to_le_bytes());
        bytes
    }

    /// Checks the magic, the checksum and the version. Returns the header and the payload.
    pub(super) fn decode<const HEADER_BYTES: usize>(self, bytes: &[u8]) -> Result<(&[u8; HEADER_BYTES], &[u8])> {
        let too_short = || self.corrupt(format_args!("{} bytes are too few", bytes.len()));
        let (body, checksum) = bytes.split_last_chunk().ok_or_else(too_short)?;
        let (magic, rest) = body.split_first_chunk::<4>().ok_or_else(too_short)?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(too_short)?;
        if magic != self.magic.as_bytes() {
            return Err(match Self::ALL.iter().find(|other| magic == other.magic.as_bytes()) {
                Some(other) => self.corrupt(format_args!("it is marked as a {}", other.name)),
                None => self.corrupt(format_args!("it does not begin with {:?}", self.magic)),
            });
        }
        if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
            return Err(self.corrupt("the checksum does not match; it is damaged or cut short"));
        }
        match u16::from_le_bytes(*version) {
            0 => Err(self.corrupt("its header says version 0")),
            VERSION => rest.split_first_chunk().ok_or_else(too_short),
            newer => {
                let message = format!("the {} has format version {newer}; this release reads {VERSION}", self.name);
                Err(Error::new(ErrorKind::NewerFormat, message))
            }
        }
    }

    pub(super) fn corrupt(self, cause: impl Display) -> Error {
        Error::new(ErrorKind::Corrupt, format!("not a valid {}: {cause}", self.name))
    }
}
