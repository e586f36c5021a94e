//! One write, in the form that batches, logs and memtables share.
//!
//! ```text
//! kind (u8) | key length (varint) | body length (varint) | key | body
//! ```

use super::{Pointer, Reader, put_varint};
use crate::error::{Error, Result};

const MAX_KEY_BYTES: usize = 65_535;
/// With the id of its keyspace.
pub(crate) const MAX_STORED_KEY_BYTES: usize = MAX_KEY_BYTES + 10;
const MAX_VALUE_BYTES: usize = 256 << 20;
const MAX_BATCH_BYTES: usize = 1 << 30;
/// Covers the largest key and value with all that is stored around them.
pub(crate) const MAX_ENTRY_BYTES: usize = MAX_VALUE_BYTES + 2 * MAX_KEY_BYTES;
const DEADLINE_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The body is the value.
    #[default]
    Put = 1,
    /// The body is empty.
    Delete = 2,
    /// The body is a deadline (u64, milliseconds since the Unix epoch), then the value.
    Expiring = 3,
    /// The key starts the range, and the body is its excluded end. Never in a table.
    DeleteRange = 4,
    /// The body is a [`Pointer`] to the value.
    Separated = 5,
    /// The body is a deadline, then a [`Pointer`].
    SeparatedExpiring = 6,
}

impl Kind {
    /// `None` unless `tag` is of a kind whose body can be `body_len` bytes long.
    #[inline(always)]
    pub(crate) fn parse(tag: u8, body_len: usize) -> Option<Self> {
        Some(match tag {
            1 => Self::Put,
            2 => Self::Delete,
            3 if body_len >= DEADLINE_BYTES => Self::Expiring,
            4 => Self::DeleteRange,
            5 if body_len == Pointer::BYTES => Self::Separated,
            6 if body_len == DEADLINE_BYTES + Pointer::BYTES => Self::SeparatedExpiring,
            _ => return None,
        })
    }

    /// Whether it stores a row, as opposed to deleting.
    #[inline(always)]
    pub(crate) fn is_put(self) -> bool {
        !matches!(self, Self::Delete | Self::DeleteRange)
    }

    #[inline(always)]
    pub(crate) fn is_separated(self) -> bool {
        matches!(self, Self::Separated | Self::SeparatedExpiring)
    }

    #[inline(always)]
    fn has_deadline(self) -> bool {
        matches!(self, Self::Expiring | Self::SeparatedExpiring)
    }
}

/// Where the parts of one entry lie in a buffer, so that a cursor can own both.
#[derive(Clone, Copy, Default)]
pub(crate) struct EntryOffsets {
    pub(crate) kind: Kind,
    key: usize,
    body: usize,
    pub(crate) end: usize,
}

impl EntryOffsets {
    /// `None` unless a well-formed entry begins at `start`.
    #[inline(always)]
    pub(crate) fn parse(buffer: &[u8], start: usize) -> Option<Self> {
        let rest = buffer.get(start..)?;
        let &[tag, key_len, body_len] = rest.first_chunk()?;
        // Most entries have two lengths of one byte each.
        let (key, key_len, body_len) = if key_len | body_len < 0x80 {
            (start + 3, key_len.into(), body_len.into())
        } else {
            let mut reader = Reader(&rest[1..]);
            let (key_len, body_len) = (reader.length()?, reader.length()?);
            let key = buffer.len() - reader.0.len();
            // An entry has one encoding only, so its length follows from its parts.
            if key != start + header_len(key_len, body_len) {
                return None;
            }
            (key, key_len, body_len)
        };
        let kind = Kind::parse(tag, body_len)?;
        let body = key.checked_add(key_len)?;
        let end = body.checked_add(body_len)?;
        (end <= buffer.len()).then_some(Self { kind, key, body, end })
    }

    #[inline(always)]
    pub(crate) fn key<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.key..self.body]
    }

    #[inline(always)]
    pub(crate) fn entry<'a>(&self, buffer: &'a [u8]) -> Entry<'a> {
        Entry { kind: self.kind, key: self.key(buffer), body: &buffer[self.body..self.end] }
    }
}

/// The length of an encoded entry's kind and lengths.
#[inline(always)]
fn header_len(key_len: usize, body_len: usize) -> usize {
    let varint_len = |number: usize| (number | 1).ilog2() as usize / 7 + 1;
    if key_len | body_len < 0x80 { 3 } else { 1 + varint_len(key_len) + varint_len(body_len) }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) kind: Kind,
    pub(crate) key: &'a [u8],
    pub(crate) body: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub(crate) fn parse(buffer: &'a [u8], start: usize) -> Option<Self> {
        EntryOffsets::parse(buffer, start).map(|offsets| offsets.entry(buffer))
    }

    #[inline(always)]
    pub(crate) fn encoded_len(&self) -> usize {
        header_len(self.key.len(), self.body.len()) + self.key.len() + self.body.len()
    }

    #[inline(always)]
    pub(crate) fn deadline_ms(&self) -> Option<u64> {
        if self.kind.has_deadline() { Reader(self.body).u64() } else { None }
    }

    /// The body after any deadline: the value, or the [`pointer`](Self::pointer) to it.
    #[inline(always)]
    pub(crate) fn value(&self) -> &'a [u8] {
        if self.kind.has_deadline() { &self.body[DEADLINE_BYTES..] } else { self.body }
    }

    /// Where the value is, if it lies in a value file.
    #[inline(always)]
    pub(crate) fn pointer(&self) -> Option<Pointer> {
        if self.kind.is_separated() { Pointer::decode(self.value()) } else { None }
    }

    /// The disk space that its value takes in a value file, or 0.
    #[inline]
    pub(crate) fn separated_bytes(&self) -> u64 {
        self.pointer().map_or(0, |pointer| pointer.len.into())
    }

    /// Whether the entry holds a value. The clock is read only for one that can expire.
    #[inline(always)]
    pub(crate) fn is_live(&self, now_ms: impl FnOnce() -> u64) -> bool {
        self.kind == Kind::Put || (self.kind.is_put() && self.deadline_ms().is_none_or(|deadline| now_ms() < deadline))
    }
}

/// The entries that lie back to back in `bytes`, up to the first malformed one.
pub(crate) fn each_entry(bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> + Clone {
    each_encoded_entry(bytes).map(|(entry, _)| entry)
}

/// The same, each with its own bytes.
pub(crate) fn each_encoded_entry(mut bytes: &[u8]) -> impl Iterator<Item = (Entry<'_>, &[u8])> + Clone {
    std::iter::from_fn(move || {
        let offsets = EntryOffsets::parse(bytes, 0)?;
        let encoded = bytes.split_off(..offsets.end)?;
        Some((offsets.entry(encoded), encoded))
    })
}

#[inline]
pub(crate) fn check_key(key: &[u8]) -> Result<()> {
    check_size("key", key.len(), MAX_KEY_BYTES)
}

#[inline]
pub(crate) fn check_value(value: &[u8]) -> Result<()> {
    check_size("value", value.len(), MAX_VALUE_BYTES)
}

#[inline]
fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit { Err(over_limit(what, bytes, limit)) } else { Ok(()) }
}

#[cold]
#[inline(never)]
fn over_limit(what: &str, bytes: usize, limit: usize) -> Error {
    Error::invalid(format!("a {what} of {bytes} bytes is over the limit of {limit} bytes"))
}

/// Entries back to back: the bytes of a batch. A refused call adds nothing.
#[derive(Clone, Default)]
pub(crate) struct Entries {
    bytes: Vec<u8>,
    count: usize,
}

impl Entries {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.count = 0;
    }

    /// `keyspace` is the prefix of the keyspace's stored keys, here and below.
    #[inline]
    pub(crate) fn put(&mut self, keyspace: &[u8], key: &[u8], value: &[u8], deadline_ms: Option<u64>) -> Result<()> {
        check_key(key)?;
        check_value(value)?;
        match deadline_ms {
            None => self.push(Kind::Put, [keyspace, key], [&[], value]),
            Some(deadline) => self.push(Kind::Expiring, [keyspace, key], [&deadline.to_le_bytes(), value]),
        }
    }

    pub(crate) fn delete(&mut self, keyspace: &[u8], key: &[u8]) -> Result<()> {
        check_key(key)?;
        self.push(Kind::Delete, [keyspace, key], [&[], &[]])
    }

    /// Adds an entry whose key and body are each given in two pieces.
    #[inline(always)]
    pub(crate) fn push(&mut self, kind: Kind, key: [&[u8]; 2], body: [&[u8]; 2]) -> Result<()> {
        let (key_len, body_len) = (key[0].len() + key[1].len(), body[0].len() + body[1].len());
        let len = header_len(key_len, body_len) + key_len + body_len;
        check_size("batch", self.bytes.len() + len, MAX_BATCH_BYTES)?;
        self.bytes.reserve(len);
        self.append(kind, key, body);
        Ok(())
    }

    #[inline(always)]
    fn append(&mut self, kind: Kind, key: [&[u8]; 2], body: [&[u8]; 2]) {
        self.bytes.push(kind as u8);
        put_varint(&mut self.bytes, (key[0].len() + key[1].len()) as u64);
        put_varint(&mut self.bytes, (body[0].len() + body[1].len()) as u64);
        for piece in [key[0], key[1], body[0], body[1]] {
            self.bytes.extend_from_slice(piece);
        }
        self.count += 1;
    }

    pub(crate) fn push_entry(&mut self, entry: Entry<'_>) {
        self.append(entry.kind, [entry.key, &[]], [entry.body, &[]]);
    }

    /// Adds the put `entry` with `pointer` in the place of its value.
    pub(crate) fn push_separated(&mut self, entry: Entry<'_>, pointer: Pointer) {
        let kind = if entry.kind.has_deadline() { Kind::SeparatedExpiring } else { Kind::Separated };
        let deadline = &entry.body[..entry.body.len() - entry.value().len()];
        self.append(kind, [entry.key, &[]], [deadline, &pointer.encode()]);
    }

    /// Adds the put `entry` with `value` in the place of its pointer.
    pub(crate) fn push_resolved(&mut self, entry: Entry<'_>, value: &[u8]) -> Result<()> {
        let kind = if entry.kind.has_deadline() { Kind::Expiring } else { Kind::Put };
        self.push(kind, [entry.key, &[]], [&entry.body[..entry.body.len() - Pointer::BYTES], value])
    }

    /// Points at records that lie back to back from `offset` in value file `origin`.
    pub(crate) fn place_pointers(&mut self, origin: u64, mut offset: u32) {
        let mut start = 0;
        while let Some(offsets) = EntryOffsets::parse(&self.bytes, start) {
            if let Some(pointer) = offsets.entry(&self.bytes).pointer() {
                let placed = Pointer { origin, offset, ..pointer };
                self.bytes[offsets.end - Pointer::BYTES..offsets.end].copy_from_slice(&placed.encode());
                offset += pointer.len;
            }
            start = offsets.end;
        }
    }

    /// Moves every deadline later by `delay_ms`.
    pub(crate) fn postpone_deadlines(&mut self, delay_ms: u64) {
        let mut start = 0;
        while let Some(offsets) = EntryOffsets::parse(&self.bytes, start) {
            if let Some(deadline) = offsets.entry(&self.bytes).deadline_ms() {
                self.bytes[offsets.body..][..DEADLINE_BYTES]
                    .copy_from_slice(&deadline.saturating_add(delay_ms).to_le_bytes());
            }
            start = offsets.end;
        }
    }
}
