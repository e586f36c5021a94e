//! A data block as a file holds it.
//!
//! ```text
//! CRC-32 of the rest (u32) | codec (u8) | payload length (varint) | block length (varint) | payload
//! ```

use super::block::{Damage, MALFORMED};
use crate::compression::{Codec, Compression, Undecodable};
use crate::encoding::{MAX_ENTRY_BYTES, Reader, checksum, put_varint};

const CRC_BYTES: usize = 4;
pub(super) const MAX_FRAME_BYTES: usize = CRC_BYTES + 1 + 2 * 5;

/// A block, compressed if that pays.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    codec: Codec,
    pub(super) block_len: usize,
    payload: &'a [u8],
}

impl<'a> Packed<'a> {
    pub(super) fn new(block: &'a [u8], compression: Compression, scratch: &'a mut Vec<u8>) -> Self {
        let (codec, payload) = compression.compress(block, scratch);
        Self { codec, block_len: block.len(), payload }
    }

    /// Appends the stored form, for `offset` in the file, to `out`.
    pub(super) fn store(self, out: &mut Vec<u8>, table_salt: u64, offset: u64) {
        let start = out.len();
        out.extend([0, 0, 0, 0, self.codec as u8]);
        put_varint(out, self.payload.len() as u64);
        put_varint(out, self.block_len as u64);
        out.extend_from_slice(self.payload);
        let (crc, covered) = out[start..].split_at_mut(CRC_BYTES);
        crc.copy_from_slice(&crc_at(table_salt, offset, covered).to_le_bytes());
    }

    /// Checks the block stored at `offset`.
    pub(super) fn check(stored: &'a [u8], table_salt: u64, offset: u64) -> Result<Self, Damage> {
        let mut reader = Reader(stored);
        if reader.u32() != Some(crc_at(table_salt, offset, reader.0)) {
            return Err("a data block fails its checksum");
        }
        Self::parse(stored).ok_or(MALFORMED)
    }

    /// For bytes that have been [`check`](Self::check)ed.
    pub(super) fn parse(stored: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(stored.get(CRC_BYTES..)?);
        let codec = Codec::from_byte(reader.u8()?)?;
        let payload_len = reader.length()?;
        let block_len = reader.length()?;
        let is_possible = block_len <= MAX_ENTRY_BYTES.min(codec.max_decompressed_len(payload_len))
            && (codec != Codec::Raw || block_len == payload_len);
        (is_possible && payload_len == reader.0.len()).then_some(Self { codec, block_len, payload: reader.0 })
    }

    /// Whether the stored form ends with the block itself.
    pub(super) fn is_raw(self) -> bool {
        self.codec == Codec::Raw
    }

    /// Leaves a compressed block's contents in `scratch`.
    pub(super) fn decompress(self, scratch: &mut Vec<u8>) -> Result<Self, Undecodable> {
        if self.is_raw() {
            return Ok(self);
        }
        set_len(scratch, self.block_len);
        self.codec.decompress(self.payload, scratch).map(|()| self)
    }

    /// The block, given the `scratch` that it was [`decompress`](Self::decompress)ed with.
    pub(super) fn block(self, scratch: &'a [u8]) -> &'a [u8] {
        if self.is_raw() { self.payload } else { scratch }
    }
}

/// Takes no more memory than `len` needs, since a large value may come to share the buffer.
pub(super) fn set_len(buffer: &mut Vec<u8>, len: usize) {
    buffer.reserve_exact(len.saturating_sub(buffer.len()));
    buffer.resize(len, 0);
}

fn crc_at(table_salt: u64, offset: u64, bytes: &[u8]) -> u32 {
    checksum((table_salt ^ offset) as u32, bytes)
}

/// The length of the stored block that starts with `frame`, before its checksum has been verified.
pub(super) fn stored_len(frame: &[u8]) -> Option<u64> {
    let mut reader = Reader(frame.get(CRC_BYTES + 1..)?);
    let payload_len = reader.count()?;
    let _block_len = reader.count()?;
    Some((frame.len() - reader.0.len()) as u64 + payload_len)
}
