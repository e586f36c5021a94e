//! The bytes of a log.
//!
//! ```text
//! header: envelope("nopedb:L", salt (u64) | synced (u64) | reserved (u64))
//! record: kind (u8) | check (u24) | length (u32) | CRC-32 of the payload (u32) | payload
//! ```
//!
//! A payload is the entries of one or more commits, with a zero byte between two commits. `check` ties
//! the other fields to the record's offset and the log's salt, so a record can be recognized after a
//! bad one and never inside a value.

use std::ops::Range;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::encoding::{
    ENVELOPE_BYTES, FORMAT_VERSION, Magic, Reader, checksum, each_entry, unwrap_envelope, wrap_in_envelope,
};
use crate::error::Result;
use crate::keys::{KeyspaceId, Seed};

const MAGIC: &Magic = b"nopedb:L";
pub(super) const HEADER_BYTES: usize = ENVELOPE_BYTES + 24;
pub(super) const FRAME_BYTES: usize = 12;
/// No entry starts with this byte.
const BETWEEN_COMMITS: u8 = 0;
/// A record's buffer is kept for the next one up to this size. A thousand idle databases keep one each.
const KEPT_BUFFER_BYTES: usize = 4 << 10;

/// The header is rewritten in place as the log grows. It lies in one sector, so it cannot tear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) salt: u64,
    /// Everything before this offset has reached the device.
    pub(super) synced: u64,
    /// The file has durably been this long, so a shorter one has been truncated.
    pub(super) reserved: u64,
}

impl Header {
    pub(super) fn new(seed: Seed, log_number: u64) -> Self {
        Self { salt: xxh3_64_with_seed(&log_number.to_le_bytes(), seed.0), synced: HEADER_BYTES as u64, reserved: 0 }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let fields = [self.salt, self.synced, self.reserved].map(u64::to_le_bytes);
        wrap_in_envelope(MAGIC, FORMAT_VERSION, fields.as_flattened())
    }

    pub(super) fn decode(log: &[u8], path: &Path) -> Result<Self> {
        unwrap_envelope(MAGIC, &log[..HEADER_BYTES.min(log.len())], path, 0, |body, _| {
            Some(Self { salt: body.u64()?, synced: body.u64()?, reserved: body.u64()? })
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RecordKind {
    Plain = 1,
    /// Everything before this record, older logs included, had been synced when it was written.
    AfterSync = 2,
    /// An empty last record, which says that the writes go on in the next log.
    Seal = 3,
}

/// A record's first word: the kind in its low byte, and 24 bits of hash above that.
fn check(salt: u64, offset: u64, kind: RecordKind, len: u32, crc: u32) -> u32 {
    let fields = [offset << 8 | kind as u64, u64::from(crc) << 32 | u64::from(len)].map(u64::to_le_bytes);
    (xxh3_64_with_seed(fields.as_flattened(), salt) as u32) << 8 | kind as u32
}

/// What precedes `payload` in the record at `offset`.
pub(super) fn frame(kind: RecordKind, salt: u64, offset: u64, payload: &[u8]) -> [[u8; 4]; 3] {
    let len = payload.len() as u32;
    let crc = checksum(0, payload);
    [check(salt, offset, kind, len, crc), len, crc].map(u32::to_le_bytes)
}

/// The kind and payload of the record at `offset`, if `rest`, the log from there on, starts with a valid one.
#[inline]
pub(super) fn parse_record(rest: &[u8], offset: usize, salt: u64) -> Option<(RecordKind, &[u8])> {
    let (kind, len, crc) = parse_frame(rest, offset as u64, salt)?;
    let payload = rest[FRAME_BYTES..].get(..len as usize)?;
    (checksum(0, payload) == crc).then_some((kind, payload))
}

/// The length of the whole record, if `bytes` start with a valid frame.
#[inline]
pub(super) fn record_len(bytes: &[u8], offset: u64, salt: u64) -> Option<u64> {
    parse_frame(bytes, offset, salt).map(|(_, len, _)| FRAME_BYTES as u64 + u64::from(len))
}

/// The kind, and the payload's length and CRC.
#[inline]
fn parse_frame(bytes: &[u8], offset: u64, salt: u64) -> Option<(RecordKind, u32, u32)> {
    let kind = match bytes.first()? {
        1 => RecordKind::Plain,
        2 => RecordKind::AfterSync,
        3 => RecordKind::Seal,
        _ => return None,
    };
    let mut reader = Reader(bytes);
    let (stored_check, len, crc) = (reader.u32()?, reader.u32()?, reader.u32()?);
    (stored_check == check(salt, offset, kind, len, crc)).then_some((kind, len, crc))
}

/// Where one commit lies in a record's payload.
pub(crate) struct Commit {
    pub(crate) range: Range<usize>,
    pub(crate) entry_count: usize,
    /// Whether any entry is outside the default keyspace.
    pub(crate) has_keyspaces: bool,
    /// Whether an entry points to a separated value.
    pub(crate) has_pointers: bool,
}

/// The commits of `payload`, up to anything malformed.
#[inline]
pub(crate) fn commits(payload: &[u8]) -> impl Iterator<Item = Commit> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let start = next?;
        let mut commit = Commit { range: start..start, entry_count: 0, has_pointers: false, has_keyspaces: false };
        for entry in each_entry(&payload[start..]) {
            commit.range.end += entry.encoded_len();
            commit.entry_count += 1;
            commit.has_pointers |= entry.kind.is_separated();
            commit.has_keyspaces |= entry.key.first() != Some(&(KeyspaceId::DEFAULT_ID as u8));
        }
        next = (payload.get(commit.range.end) == Some(&BETWEEN_COMMITS)).then_some(commit.range.end + 1);
        (commit.entry_count > 0).then_some(commit)
    })
}

/// A record being put together, behind space for its frame, so that it takes one write.
pub(crate) struct Record(Vec<u8>);

impl Default for Record {
    fn default() -> Self {
        Self(vec![0; FRAME_BYTES])
    }
}

impl Record {
    /// Adds one commit.
    pub(crate) fn extend(&mut self, entries: &[u8]) {
        if self.0.len() > FRAME_BYTES {
            self.0.push(BETWEEN_COMMITS);
        }
        self.0.extend_from_slice(entries);
    }

    pub(super) fn framed(&mut self, kind: RecordKind, salt: u64, offset: u64) -> &[u8] {
        let (frame_space, payload) = self.0.split_at_mut(FRAME_BYTES);
        frame_space.copy_from_slice(frame(kind, salt, offset, payload).as_flattened());
        &self.0
    }

    pub(crate) fn clear(&mut self) {
        self.0.truncate(FRAME_BYTES);
        self.0.shrink_to(KEPT_BUFFER_BYTES);
    }
}
