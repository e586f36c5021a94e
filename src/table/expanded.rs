//! Entries taken out of a block and made whole: each with all of its key, and its body decompressed.

use std::cell::Cell;
use std::mem::take;
use std::ops::Range;

use super::block::{Base, Block, COMPRESSED_BODY};
use super::block_builder::BlockBuilder;
use crate::compression::{Codec, Dictionary};
use crate::encoding::{Entry, EntryOffsets, Kind, MAX_ENTRY_BYTES, MAX_STORED_KEY_BYTES, Reader};

/// No writer makes a block with more, so a damaged one cannot ask for much memory.
const MAX_ENTRIES: usize = 1024;
const SHORT_BYTES: usize = 16;
const MAX_SPARE_BYTES: usize = 64 << 10;

thread_local! {
    /// The buffers of the last one that was dropped, since a short scan would otherwise spend much on making them.
    static SPARE: Cell<(Vec<u8>, Vec<Row>)> = const { Cell::new((Vec::new(), Vec::new())) };
}

pub(super) struct Expanded {
    /// Holds the entries, in the form that logs and memtables have.
    pub(super) bytes: Vec<u8>,
    pub(super) rows: Vec<Row>,
}

impl Default for Expanded {
    fn default() -> Self {
        let (bytes, rows) = SPARE.try_with(Cell::take).unwrap_or_default();
        Self { bytes, rows }
    }
}

impl Drop for Expanded {
    fn drop(&mut self) {
        if (1..=MAX_SPARE_BYTES).contains(&self.bytes.capacity()) {
            self.rows.clear();
            let _ = SPARE.try_with(|spare| spare.set((take(&mut self.bytes), take(&mut self.rows))));
        }
    }
}

pub(super) struct Row {
    pub(super) offsets: EntryOffsets,
    /// Where it ends in the block, counted as the offsets of restarts are.
    pub(super) stored_end: usize,
}

impl Expanded {
    /// Expands a whole block. `None` if it is malformed.
    pub(super) fn fill(&mut self, block: &[u8], dictionary: &Dictionary) -> Option<()> {
        let block = Block::new(block)?;
        self.fill_groups(&block, 0..block.group_count(), dictionary)
    }

    /// Expands some groups, of which each has at least one entry. `None` if they are malformed.
    #[inline]
    pub(super) fn fill_groups(
        &mut self,
        block: &Block<'_>,
        groups: Range<usize>,
        dictionary: &Dictionary,
    ) -> Option<()> {
        self.bytes.clear();
        self.rows.clear();
        let span = block.span(groups.clone());
        // Here places count from the start of the first entry.
        let first_len = block.entries.len() - block.rest.len();
        let end = first_len + span.end;
        let mut reader = Reader(block.entries.get(if groups.start == 0 { 0 } else { first_len + span.start }..)?);
        // `base_key` is where the base's key starts in `bytes`, unless the base is the block's first entry.
        let (mut base, mut base_key) = (Base::NONE, None);
        let (mut group, mut next_restart) = (groups.start, first_len + span.start);
        let mut place = block.entries.len() - reader.0.len();
        if group == 0 {
            (group, next_restart) = (1, first_len + block.span(0..1).end);
        }
        while place < end {
            if place == next_restart {
                (base, base_key) = (block.restart_base(), None);
                group += 1;
                next_restart = first_len + block.span(0..group).end;
            }
            let entry = base.read_entry(&mut reader)?;
            let (kind, body_len, payload) = parse_body(entry.tag, entry.body)?;
            if base.key_len > MAX_STORED_KEY_BYTES || self.rows.len() == MAX_ENTRIES {
                return None;
            }
            let offsets = EntryOffsets::begin_entry(&mut self.bytes, kind, base.key_len, body_len);
            let suffix_start = self.bytes.len() + entry.shared;
            match base_key {
                // Copying a fixed length, and cutting off the excess, saves a call.
                Some(start) if entry.shared <= SHORT_BYTES && start + SHORT_BYTES <= self.bytes.len() => {
                    self.bytes.extend_from_within(start..start + SHORT_BYTES);
                }
                None if entry.shared <= SHORT_BYTES
                    && let Some(short) = block.first.suffix_and_body.get(..SHORT_BYTES) =>
                {
                    self.bytes.extend_from_slice(short);
                }
                Some(start) => self.bytes.extend_from_within(start..start + entry.shared),
                None => self.bytes.extend_from_slice(&block.first.suffix[..entry.shared]),
            }
            self.bytes.truncate(suffix_start);
            base_key = Some(offsets.key_start());
            match payload {
                None => self.bytes.extend_from_slice(entry.suffix_and_body),
                Some(payload) => {
                    self.bytes.extend_from_slice(entry.suffix);
                    append_decompressed(&mut self.bytes, body_len, payload, dictionary)?;
                }
            }
            place = block.entries.len() - reader.0.len();
            self.rows.push(Row { offsets, stored_end: place - first_len });
        }
        // Each restart must have been met at the start of an entry.
        (place == end && group == groups.end && !self.rows.is_empty()).then_some(())
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.rows.iter().map(|row| row.offsets.entry(&self.bytes))
    }

    /// The entries as a block in which no body is compressed.
    pub(super) fn to_block(&self) -> Vec<u8> {
        let (mut builder, mut block) = (BlockBuilder::new(), Vec::new());
        self.entries().for_each(|entry| builder.add(entry.key, entry.kind as u8, entry.body));
        builder.finish(&mut block);
        block
    }
}

/// An entry's kind and the length of its real body, and if that is compressed, the payload.
#[inline(always)]
pub(super) fn parse_body(tag: u8, body: &[u8]) -> Option<(Kind, usize, Option<&[u8]>)> {
    if tag == Kind::Put as u8 {
        return Some((Kind::Put, body.len(), None));
    }
    let (len, payload) = if tag & COMPRESSED_BODY == 0 {
        (body.len(), None)
    } else {
        let mut reader = Reader(body);
        (reader.length().filter(|&len| len <= Codec::Lz4.max_decompressed_len(body.len()))?, Some(reader.0))
    };
    let kind = Kind::parse(tag & !COMPRESSED_BODY, len).filter(|&kind| kind != Kind::DeleteRange)?;
    Some((kind, len, payload))
}

#[inline(never)]
pub(super) fn append_decompressed(
    out: &mut Vec<u8>,
    len: usize,
    payload: &[u8],
    dictionary: &Dictionary,
) -> Option<()> {
    let start = out.len();
    if start + len > MAX_ENTRY_BYTES {
        return None;
    }
    out.resize(start + len, 0);
    dictionary.decompress(Codec::Lz4, payload, &mut out[start..]).ok()
}
