//! One value as a value file holds it.
//!
//! ```text
//! CRC-32 of the rest up to the payload (u32) | CRC-32 of the payload (u32) | codec (u8)
//!     | key length (u32) | value length (u32) | payload length (u32) | stored key | payload
//! ```
//!
//! A record does not depend on its place, so it can be copied unread. The key is there for garbage
//! collection, which asks the tree whether that key still points here.

use std::cell::Cell;

use crate::compression::{Codec, Compression};
use crate::encoding::{MAX_ENTRY_BYTES, Pointer, Reader, Value, checksum};
use crate::env::NamedFile;
use crate::error::{Error, Result};
use crate::table::{KEPT_BUFFER_BYTES, ReadBuffer, reuse, set_len};

const CRC_BYTES: usize = 4;
const FIXED_BYTES: usize = 2 * CRC_BYTES + 1 + 3 * 4;
/// One read of this much gets the whole header, unless the key is long.
const LIKELY_HEADER_BYTES: u64 = 256;
const DAMAGED: &str = "a separated value fails its checksum";
pub(super) const MISPLACED: &str = "another value has taken this one's place";

thread_local! {
    /// A record as stored, and its value decompressed. The [`Value`] that was read last may share one.
    static BUFFERS: Cell<Option<[ReadBuffer; 2]>> = const { Cell::new(None) };
}

/// Appends the record of `value` to `out`. Returns a pointer to it that lacks its origin and offset.
pub(super) fn encode(out: &mut Vec<u8>, key: &[u8], value: &[u8], compression: Compression) -> Pointer {
    let start = out.len();
    out.extend([0; FIXED_BYTES]);
    out.extend_from_slice(key);
    let codec = compression.compress_onto(value, out);

    let record = &mut out[start..];
    let len = record.len() as u32;
    let (header, payload) = record.split_at_mut(FIXED_BYTES + key.len());
    let lengths = [key.len(), value.len(), payload.len()].map(|len| (len as u32).to_le_bytes());
    let fields = [&checksum(0, payload).to_le_bytes()[..], &[codec as u8], lengths.as_flattened()].concat();
    header[CRC_BYTES..FIXED_BYTES].copy_from_slice(&fields);
    let header_crc = checksum(0, &header[CRC_BYTES..]);
    header[..CRC_BYTES].copy_from_slice(&header_crc.to_le_bytes());
    Pointer { origin: 0, offset: 0, len, checksum: header_crc }
}

/// All of a record but its payload.
pub(super) struct Header {
    pub(super) checksum: u32,
    pub(super) key: Value,
    payload_crc: u32,
    codec: Codec,
    value_len: usize,
    payload_len: usize,
}

impl Header {
    /// The length of the header that `bytes` start with, before it has been checked.
    fn claimed_len(bytes: &[u8]) -> Option<usize> {
        let key_len = Reader(bytes.get(2 * CRC_BYTES + 1..)?).u32()?;
        Some(FIXED_BYTES.saturating_add(key_len as usize))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes.get(..Self::claimed_len(bytes)?)?);
        let header_crc = reader.u32().filter(|&crc| crc == checksum(0, reader.0))?;
        let (payload_crc, codec) = (reader.u32()?, Codec::from_byte(reader.u8()?)?);
        let (_key_len, value_len, payload_len) = (reader.u32()?, reader.u32()? as usize, reader.u32()? as usize);
        let is_plausible = value_len <= MAX_ENTRY_BYTES.min(codec.max_decompressed_len(payload_len));
        let key = reader.0.into();
        is_plausible.then_some(Self { checksum: header_crc, key, payload_crc, codec, value_len, payload_len })
    }

    /// Reads the header of the record at `position`, which ends by `limit`.
    pub(super) fn read(file: &NamedFile, position: u64, limit: u64) -> Result<Self> {
        let room = limit - position;
        let mut bytes = file.read_vec(position, LIKELY_HEADER_BYTES.min(room))?;
        if let Some(len) = Self::claimed_len(&bytes).filter(|&len| len > bytes.len() && len as u64 <= room) {
            bytes = file.read_vec(position, len as u64)?;
        }
        let header = Self::parse(&bytes).filter(|header| header.record_len() <= room);
        header.ok_or_else(|| Error::corrupt(&file.path, position, DAMAGED))
    }

    pub(super) fn record_len(&self) -> u64 {
        (FIXED_BYTES + self.key.len()) as u64 + self.payload_len as u64
    }
}

/// Reads the record of `len` bytes at `position` into `stored`, and checks it.
pub(super) fn read_checked(file: &NamedFile, position: u64, len: u32, stored: &mut Vec<u8>) -> Result<Header> {
    let damaged = || Error::corrupt(&file.path, position, DAMAGED);
    // A large length is checked against the file before any memory is taken for it.
    if len as usize > KEPT_BUFFER_BYTES && position + u64::from(len) > file.size()? {
        return Err(Error::corrupt(&file.path, position, "the file is cut short"));
    }
    set_len(stored, len as usize);
    file.read_at(stored, position)?;
    let header = Header::parse(stored).filter(|header| header.record_len() == u64::from(len)).ok_or_else(damaged)?;
    let payload = &stored[stored.len() - header.payload_len..];
    if checksum(0, payload) == header.payload_crc { Ok(header) } else { Err(damaged()) }
}

/// The value that `pointer` names, whose record is at `position`.
pub(super) fn read_value(file: &NamedFile, position: u64, pointer: Pointer) -> Result<Value> {
    let [mut stored, mut plain] = BUFFERS.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let header = read_checked(file, position, pointer.len, reuse(&mut stored))?;
    if header.checksum != pointer.checksum {
        return Err(Error::corrupt(&file.path, position, MISPLACED));
    }
    let payload = &stored[stored.len() - header.payload_len..];
    let value = if header.codec == Codec::Raw {
        Value::within(payload, Some(&stored))
    } else {
        let out = reuse(&mut plain);
        set_len(out, header.value_len);
        header.codec.decompress(payload, out).map_err(|cause| cause.at(&file.path, position))?;
        Value::within(&plain, Some(&plain))
    };
    if stored.capacity().max(plain.capacity()) <= KEPT_BUFFER_BYTES {
        let _ = BUFFERS.try_with(|buffers| buffers.set(Some([stored, plain])));
    }
    Ok(value)
}
