//! Walks the entries of one block, putting each key together. Bodies stay in the block unless they are compressed.
//!
//! Going forward, an entry's suffix overwrites the end of the key before it. That serves for a restart too: keys
//! ascend, so the key before it has all that it shares with the block's first.
//!
//! Entries can only be read forward. So a backward walk reads a whole group onto a *trail*, and takes the entries off
//! that in reverse.
//!
//! The cursor does not hold the block, so that both can have one owner. Each call must be given the same bytes.

use std::ops::Range;

use super::block::{Base, Block, COMPRESSED_BODY, Damage, Layout, MALFORMED, StoredEntry, decompress_body, parse_body};
use crate::compression::Dictionary;
use crate::encoding::{Entry, Kind, MAX_STORED_KEY_BYTES, Reader};
use crate::keys::{Direction, SplitKey, head};

/// A suffix of up to this length is copied at this length, which needs no call.
const SHORT_SUFFIX_BYTES: usize = 32;
/// No writer makes a block with more, so a forged one cannot ask for much time or memory.
const MAX_ENTRIES: usize = 1024;

#[derive(Default)]
pub(super) struct BlockCursor {
    layout: Layout,
    /// The current entry, as the base of the next.
    current: Base,
    /// Where it ends in the block.
    end: usize,
    /// Starts with its key.
    key: Vec<u8>,
    /// The [`head`] of its key. Loading that from `key` just after the suffix was stored would stall the processor.
    head: u64,
    /// Its kind, unless it is a plain put.
    kind: Kind,
    /// Its body, if that is compressed in the block.
    decompressed: Vec<u8>,
    group: usize,
    group_end: usize,
    entries_left: usize,
    /// Entries of the group that come before the current one, each with its end, and their keys back to back.
    trail: Vec<(Base, usize)>,
    trail_keys: Vec<u8>,
}

impl BlockCursor {
    /// Moves to where a walk in `direction` meets the block's entries from the start. It rests on none yet.
    pub(super) fn start(&mut self, bytes: &[u8], direction: Direction) -> Option<()> {
        let block = Block::new(bytes)?;
        match direction {
            Direction::Forward => self.enter(&block, 0),
            Direction::Backward => {
                self.enter(&block, block.layout.group_count() - 1).and_then(|()| self.lay_trail(bytes))
            }
        }
    }

    /// Moves to the first entry at or after `key`, or going backward to the last one before it. False if the block has none.
    #[inline]
    pub(super) fn seek(&mut self, bytes: &[u8], key: SplitKey<'_>, direction: Direction) -> Option<bool> {
        let block = Block::new(bytes)?;
        let (group, mut matched) = block.group_for(key)?;
        self.enter(&block, group)?;
        while self.end < self.group_end {
            if self.read_entry(bytes)?.compare(key, &mut matched).is_ge() {
                return if direction == Direction::Forward { Some(true) } else { self.step_back(bytes) };
            }
            if direction == Direction::Backward {
                self.push_on_trail();
            }
        }
        self.step(bytes, direction)
    }

    /// Moves to the entry that lies `share` of the way through the block.
    pub(super) fn seek_share(&mut self, bytes: &[u8], share: f64) -> Option<bool> {
        self.start(bytes, Direction::Forward)?;
        let place = self.end as f64 + share * (bytes.len() - self.end) as f64;
        while self.step_forward(bytes)? && self.end as f64 <= place {}
        Some(true)
    }

    /// False at the end of the block. `None` if it is malformed, here and above.
    #[inline(always)]
    pub(super) fn step(&mut self, bytes: &[u8], direction: Direction) -> Option<bool> {
        if direction == Direction::Forward { self.step_forward(bytes) } else { self.step_back(bytes) }
    }

    #[inline(always)]
    fn step_forward(&mut self, bytes: &[u8]) -> Option<bool> {
        let previous_key_len = self.current.key_len;
        if self.end == self.group_end {
            if self.end == bytes.len() {
                return Some(false);
            }
            self.group += 1;
            self.group_end = self.layout.group_end(bytes, self.group);
            self.current = self.layout.restart_base;
        }
        (self.read_entry(bytes)?.shared <= previous_key_len).then_some(true)
    }

    fn step_back(&mut self, bytes: &[u8]) -> Option<bool> {
        if self.trail.is_empty() {
            let Some(previous_group) = self.group.checked_sub(1) else { return Some(false) };
            self.enter(&Block::new(bytes)?, previous_group)?;
            self.lay_trail(bytes)?;
        }
        (self.current, self.end) = self.trail.pop()?;
        let key_start = self.trail_keys.len() - self.current.key_len;
        self.key[..self.current.key_len].copy_from_slice(&self.trail_keys[key_start..]);
        self.head = head(&self.trail_keys[key_start..], 0);
        self.trail_keys.truncate(key_start);
        Some(true)
    }

    /// Moves to just before the first entry of `group`.
    #[inline(always)]
    fn enter(&mut self, block: &Block<'_>, group: usize) -> Option<()> {
        self.layout = block.layout;
        self.group = group;
        self.entries_left = MAX_ENTRIES;
        Range { start: self.end, end: self.group_end } = block.group_extent(group);
        self.trail.clear();
        self.trail_keys.clear();
        self.current = Base::NONE;
        if group > 0 {
            self.current = block.layout.restart_base;
            self.make_room_for_key()?;
            self.key[..self.current.key_len].copy_from_slice(block.first.suffix);
            self.head = head(block.first.suffix, 0);
        }
        (self.end < self.group_end).then_some(())
    }

    /// Reads the rest of the group onto the trail.
    fn lay_trail(&mut self, bytes: &[u8]) -> Option<()> {
        while self.end < self.group_end {
            self.read_entry(bytes)?;
            self.push_on_trail();
        }
        Some(())
    }

    fn push_on_trail(&mut self) {
        self.trail.push((self.current, self.end));
        self.trail_keys.extend_from_slice(&self.key[..self.current.key_len]);
    }

    /// Makes the next entry of the group the current one.
    #[inline(always)]
    fn read_entry<'a>(&mut self, bytes: &'a [u8]) -> Option<StoredEntry<'a>> {
        self.entries_left = self.entries_left.checked_sub(1)?;
        let mut reader = Reader(bytes.get(self.end..self.group_end)?);
        let entry = self.current.read_entry(&mut reader)?;
        self.end = self.group_end - reader.0.len();
        self.make_room_for_key()?;
        match entry.suffix_onward.first_chunk::<SHORT_SUFFIX_BYTES>() {
            Some(short) if entry.suffix.len() <= SHORT_SUFFIX_BYTES => {
                *self.key.get_mut(entry.shared..)?.first_chunk_mut()? = *short;
            }
            _ => self.key[entry.shared..self.current.key_len].copy_from_slice(entry.suffix),
        }
        if entry.shared < 8 {
            let shared_bits = 8 * entry.shared;
            self.head = self.head & !(u64::MAX >> shared_bits) | head(entry.suffix, 0) >> shared_bits;
        }
        Some(entry)
    }

    #[inline(always)]
    fn make_room_for_key(&mut self) -> Option<()> {
        if self.key.len() < self.current.key_len + SHORT_SUFFIX_BYTES {
            std::hint::cold_path();
            let key_len = Some(self.current.key_len).filter(|&len| len <= MAX_STORED_KEY_BYTES)?;
            self.key.resize(MAX_STORED_KEY_BYTES.min(key_len + SHORT_SUFFIX_BYTES) + SHORT_SUFFIX_BYTES, 0);
        }
        Some(())
    }

    /// Whether the current entry is a put whose body is not compressed.
    #[inline(always)]
    pub(super) fn is_plain_put(&self) -> bool {
        self.current.tag == Kind::Put as u8
    }

    /// Checks the current entry's tag and decompresses its body. Unless it is a plain put, call this before asking for
    /// the kind or the entry.
    #[inline]
    pub(super) fn prepare_body(&mut self, bytes: &[u8], dictionary: &Dictionary) -> Option<()> {
        let (kind, len, payload) = parse_body(self.current.tag, self.stored_body(bytes))?;
        self.kind = kind;
        payload.map_or(Some(()), |payload| decompress_body(&mut self.decompressed, len, payload, dictionary))
    }

    #[inline(always)]
    fn stored_body<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.end - self.current.body_len..self.end]
    }

    #[inline(always)]
    pub(super) fn key(&self) -> &[u8] {
        &self.key[..self.current.key_len]
    }

    #[inline(always)]
    pub(super) fn head(&self) -> u64 {
        self.head
    }

    #[inline(always)]
    pub(super) fn kind(&self) -> Kind {
        if self.is_plain_put() { Kind::Put } else { self.kind }
    }

    #[inline(always)]
    pub(super) fn entry<'a>(&'a self, bytes: &'a [u8]) -> Entry<'a> {
        let body = if self.current.tag & COMPRESSED_BODY == 0 { self.stored_body(bytes) } else { &self.decompressed };
        Entry { kind: self.kind(), key: self.key(), body }
    }

    /// Where the current entry ends in the block.
    #[inline(always)]
    pub(super) fn place(&self) -> usize {
        self.end
    }
}

/// All entries of a block, in order.
pub(super) struct BlockEntries<'a> {
    bytes: &'a [u8],
    dictionary: &'a Dictionary,
    cursor: BlockCursor,
}

impl<'a> BlockEntries<'a> {
    pub(super) fn new(bytes: &'a [u8], dictionary: &'a Dictionary) -> Result<Self, Damage> {
        let mut cursor = BlockCursor::default();
        cursor.start(bytes, Direction::Forward).ok_or(MALFORMED)?;
        Ok(Self { bytes, dictionary, cursor })
    }

    pub(super) fn next(&mut self) -> Result<Option<Entry<'_>>, Damage> {
        if !self.cursor.step_forward(self.bytes).ok_or(MALFORMED)? {
            return Ok(None);
        }
        self.cursor.prepare_body(self.bytes, self.dictionary).ok_or(MALFORMED)?;
        Ok(Some(self.cursor.entry(self.bytes)))
    }

    /// Reads every entry, and returns the last key.
    pub(super) fn last_key(&mut self) -> Result<&[u8], Damage> {
        while self.next()?.is_some() {}
        Ok(self.cursor.key())
    }
}
