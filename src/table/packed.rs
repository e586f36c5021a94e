//! A data block or a dictionary as a file holds it.
//!
//! ```text
//! CRC-32 of the rest (u32) | form * 16 + codec (u8) | payload length (varint) | block length (varint) | payload
//! ```

use super::block::{Damage, MALFORMED};
use crate::compression::{Codec, Dictionary, MAX_DICTIONARY_BYTES, Undecodable};
use crate::encoding::{MAX_ENTRY_BYTES, Reader, checksum, put_varint};

const CRC_BYTES: usize = 4;
pub(super) const MIN_FRAME_BYTES: usize = CRC_BYTES + 1 + 2;
pub(super) const MAX_FRAME_BYTES: usize = CRC_BYTES + 1 + 2 * 5;

/// What a stored block is, and how it uses the table's dictionary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Plain = 0,
    /// The payload is compressed with the dictionary.
    WithDictionary = 1,
    /// The bodies of its entries may be.
    CompressedBodies = 2,
    /// It is no data block, but the dictionary itself.
    Dictionary = 3,
}

/// A block, compressed if that pays.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    pub(super) form: Form,
    codec: Codec,
    block_len: usize,
    pub(super) payload: &'a [u8],
}

impl<'a> Packed<'a> {
    pub(super) fn new(form: Form, block: &[u8], (codec, payload): (Codec, &'a [u8])) -> Self {
        Self { form, codec, block_len: block.len(), payload }
    }

    /// Appends the stored form, for `offset` in the file, to `out`. Returns its length.
    pub(super) fn store(self, out: &mut Vec<u8>, table_salt: u64, offset: u64) -> u64 {
        let start = out.len();
        out.extend([0, 0, 0, 0, (self.form as u8) << 4 | self.codec as u8]);
        put_varint(out, self.payload.len() as u64);
        put_varint(out, self.block_len as u64);
        out.extend_from_slice(self.payload);
        let (crc, covered) = out[start..].split_at_mut(CRC_BYTES);
        crc.copy_from_slice(&crc_at(table_salt, offset, covered).to_le_bytes());
        (out.len() - start) as u64
    }

    /// Checks the block stored at `offset`.
    pub(super) fn check(stored: &'a [u8], table_salt: u64, offset: u64) -> Result<Self, Damage> {
        let mut reader = Reader(stored);
        if reader.u32() != Some(crc_at(table_salt, offset, reader.0)) {
            return Err("a data block fails its checksum");
        }
        Self::parse(stored).ok_or(MALFORMED)
    }

    fn parse(stored: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(stored.get(CRC_BYTES..)?);
        let byte = reader.u8()?;
        let form = *[Form::Plain, Form::WithDictionary, Form::CompressedBodies, Form::Dictionary]
            .get(usize::from(byte >> 4))?;
        let codec = Codec::from_byte(byte & 15)?;
        let payload_len = reader.length()?;
        let block_len = reader.length()?;
        let is_possible = block_len <= MAX_ENTRY_BYTES.min(codec.max_decompressed_len(payload_len))
            && (codec != Codec::Raw || block_len == payload_len)
            // Compression inside compression would multiply what a forged length can ask for.
            && (codec == Codec::Raw || form != Form::CompressedBodies);
        (is_possible && payload_len == reader.0.len()).then_some(Self { form, codec, block_len, payload: reader.0 })
    }

    /// Leaves a compressed block's contents in `scratch`.
    pub(super) fn decompress(
        self,
        dictionary: &Dictionary,
        scratch: &mut Vec<u8>,
    ) -> Result<Unpacked<'a>, Undecodable> {
        if self.codec == Codec::Raw {
            return Ok(Unpacked { form: self.form, in_place: Some(self.payload) });
        }
        set_len(scratch, self.block_len);
        match self.form {
            Form::WithDictionary => dictionary.decompress(self.codec, self.payload, scratch)?,
            _ => self.codec.decompress(self.payload, scratch)?,
        }
        Ok(Unpacked { form: self.form, in_place: None })
    }

    /// `None` unless it is a well-formed dictionary.
    pub(super) fn to_dictionary(self) -> Option<Dictionary> {
        let is_dictionary = self.form == Form::Dictionary && self.block_len <= MAX_DICTIONARY_BYTES;
        let mut bytes = is_dictionary.then(|| vec![0; self.block_len])?;
        self.codec.decompress(self.payload, &mut bytes).ok().map(|()| bytes.into())
    }
}

/// A block that is ready to be read.
#[derive(Clone, Copy)]
pub(super) struct Unpacked<'a> {
    pub(super) form: Form,
    /// The block, if the stored bytes end with it. Otherwise it is in the scratch buffer.
    pub(super) in_place: Option<&'a [u8]>,
}

impl<'a> Unpacked<'a> {
    pub(super) fn block(self, scratch: &'a [u8]) -> &'a [u8] {
        self.in_place.unwrap_or(scratch)
    }
}

/// Takes no more memory than `len` needs, since a large value may come to share the buffer.
pub(crate) fn set_len(buffer: &mut Vec<u8>, len: usize) {
    if buffer.capacity() < len {
        *buffer = vec![0; len];
    }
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
