//! Entries taken out of a block and made whole: each with all of its key, and its body decompressed.

use std::ops::Range;

use super::block::{Block, COMPRESSED_BODY, StoredEntry};
use super::block_builder::BlockBuilder;
use crate::compression::{Codec, Dictionary};
use crate::encoding::{Entry, EntryOffsets, Kind, MAX_STORED_KEY_BYTES, Reader};

/// No writer makes a block with more, so a damaged one cannot ask for much memory.
const MAX_ENTRIES: usize = 1024;
/// Covers a short scan of short rows.
const FIRST_BYTES: usize = 4000;
const FIRST_ENTRIES: usize = 20;

#[derive(Default)]
pub(super) struct Expanded {
    /// The entries back to back, in the form that logs and memtables have.
    pub(super) bytes: Vec<u8>,
    pub(super) rows: Vec<Row>,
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
        self.bytes.reserve(FIRST_BYTES);
        self.rows.reserve(FIRST_ENTRIES);
        for group in groups {
            if group == 0 {
                self.push(block.first, Some(&[]), 0, dictionary)?;
            }
            let end = block.span(group..group + 1).end;
            let mut reader = block.reader(group..group + 1).filter(|reader| group == 0 || !reader.is_empty())?;
            let (mut base, mut base_key) = (block.restart_base(), Some(block.first.suffix));
            while !reader.is_empty() {
                let entry = base.read_entry(&mut reader)?;
                self.push(entry, base_key.take(), end - reader.0.len(), dictionary)?;
            }
        }
        Some(())
    }

    /// Without a `base_key`, the base is the last row.
    #[inline(always)]
    fn push(
        &mut self,
        entry: StoredEntry<'_>,
        base_key: Option<&[u8]>,
        stored_end: usize,
        dictionary: &Dictionary,
    ) -> Option<()> {
        let (kind, body_len, payload) = parse_body(entry.tag, entry.body)?;
        let key_len = entry.shared + entry.suffix.len();
        if key_len > MAX_STORED_KEY_BYTES || self.rows.len() == MAX_ENTRIES {
            return None;
        }
        let offsets = EntryOffsets::begin_entry(&mut self.bytes, kind, key_len, body_len);
        match base_key {
            Some(key) => self.bytes.extend_from_slice(&key[..entry.shared]),
            None => {
                let start = self.rows.last()?.offsets.key_start();
                self.bytes.extend_from_within(start..start + entry.shared);
            }
        }
        self.bytes.extend_from_slice(entry.suffix);
        match payload {
            None => self.bytes.extend_from_slice(entry.body),
            Some(payload) => append_decompressed(&mut self.bytes, body_len, payload, dictionary)?,
        }
        self.rows.push(Row { offsets, stored_end });
        Some(())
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
    out.resize(start + len, 0);
    dictionary.decompress(Codec::Lz4, payload, &mut out[start..]).ok()
}
