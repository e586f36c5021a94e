//! Writes one table from entries in ascending order.
//!
//! 1. Add each entry to the current block, and keep its key's hash for the filters.
//! 2. When a block is full, compress it, append it to the pending bytes, and add it to the index.
//! 3. Write the pending bytes in large, aligned pieces.
//! 4. At the end, build the filters, append the index, the filters and the footer, and sync.
//!
//! The file is removed again unless step 4 succeeds. The order of the entries is not asserted, since
//! they may come from a damaged table.

use std::sync::Arc;

use super::block::{BLOCK_BYTES, BlockBuilder, single_entry_block_len};
use super::index::{self, Index};
use super::{Expiries, Packed, Table, TableContext, TableMeta};
use crate::compression::Compression;
use crate::encoding::{Entry, FORMAT_VERSION, Kind, Value, checksum};
use crate::env::{FileName, NamedFile};
use crate::error::Result;
use crate::files::Draft;
use crate::filter::{Filter, TableFilter};
use crate::keys::{Prefix, common_prefix_len};
use crate::metrics::Total;

/// Writes start at multiples of this, which lets the page cache keep the file in large pages.
const WRITE_BYTES: usize = 256 << 10;
/// The device is handed this much at a time, so that it works while the rest is being made and the
/// final sync has little left to do.
const WRITEBACK_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub(crate) struct TableSettings {
    pub(crate) filter: Filter,
    pub(crate) prefix_rule: Option<Prefix>,
    pub(crate) compression: Compression,
    pub(crate) recency: u64,
    /// Whether the new table keeps its filters and index in memory, so that they need not be read back.
    pub(crate) stays_loaded: bool,
}

pub(crate) struct TableWriter {
    settings: TableSettings,
    file: NamedFile,
    /// This is declared after `file`, so that the file is closed before it is discarded.
    draft: Draft,
    context: Arc<TableContext>,
    number: u64,
    salt: u64,
    block: BlockBuilder,
    compressed: Vec<u8>,
    /// Bytes that follow the `written` ones in the file.
    pending: Vec<u8>,
    written: u64,
    index: Vec<u8>,
    separator: Vec<u8>,
    first_key: Value,
    /// The last key of the last finished block.
    last_key: Vec<u8>,
    key_hashes: Vec<u64>,
    prefix_hashes: Vec<u64>,
    tombstone_count: u64,
    largest_block_bytes: u64,
    expiries: Expiries,
}

impl TableWriter {
    pub(crate) fn create(context: &Arc<TableContext>, settings: TableSettings) -> Result<Self> {
        let folder = context.files.folder();
        let number = context.files.take_number();
        let draft = Draft::new(&context.files, FileName::Table(number));
        Ok(Self {
            settings,
            file: folder.create_file(FileName::Table(number))?,
            draft,
            context: context.clone(),
            number,
            salt: folder.env().random(),
            block: BlockBuilder::default(),
            compressed: Vec::new(),
            pending: Vec::new(),
            written: 0,
            index: Vec::new(),
            separator: Vec::new(),
            first_key: Value::default(),
            last_key: Vec::new(),
            key_hashes: Vec::new(),
            prefix_hashes: Vec::new(),
            tombstone_count: 0,
            largest_block_bytes: 0,
            expiries: Expiries::default(),
        })
    }

    /// The size of the finished blocks.
    pub(crate) fn data_bytes(&self) -> u64 {
        self.written + self.pending.len() as u64
    }

    pub(crate) fn key_count(&self) -> usize {
        self.key_hashes.len()
    }

    /// `source` gives the block that the entry was read from, if any. An entry that has a block to
    /// itself keeps that block, so a large value is compressed once and not by every compaction.
    #[inline]
    pub(crate) fn add<'a>(&mut self, entry: Entry<'_>, source: impl FnOnce() -> Option<Packed<'a>>) -> Result<()> {
        if !self.block.fits(entry.encoded) {
            self.finish_block()?;
        }
        if self.block.is_empty() && !self.key_hashes.is_empty() {
            // The separator is the shortest prefix of this key that sorts after the last one.
            self.separator.clear();
            self.separator.extend(entry.key.iter().take(common_prefix_len(&self.last_key, entry.key) + 1));
        }
        if self.key_hashes.is_empty() {
            self.first_key = entry.key.into();
        }
        let seed = self.context.seed;
        let hash = seed.hash(entry.key).hash;
        let lone_len = single_entry_block_len(entry.encoded);
        let source_block = if lone_len > BLOCK_BYTES { source() } else { None };
        match source_block.filter(|packed| packed.block_len == lone_len) {
            Some(packed) => self.keep_block(entry.key, packed)?,
            None => self.block.add(entry.encoded, hash),
        }
        self.key_hashes.push(hash);
        let prefix = self.settings.prefix_rule.and_then(|rule| rule.of(entry.key));
        if let Some(prefix_hash) = prefix.map(|prefix| seed.hash(prefix).hash)
            && self.prefix_hashes.last() != Some(&prefix_hash)
        {
            self.prefix_hashes.push(prefix_hash);
        }
        self.tombstone_count += u64::from(entry.kind == Kind::Delete);
        self.expiries.add(entry.deadline_ms(), entry.encoded.len() as u64);
        Ok(())
    }

    fn finish_block(&mut self) -> Result<()> {
        if self.block.is_empty() {
            return Ok(());
        }
        self.block.last_key().clone_into(&mut self.last_key);
        let offset = self.data_bytes();
        let packed = Packed::new(self.block.finish(), self.settings.compression, &mut self.compressed);
        packed.store(&mut self.pending, self.salt, offset);
        self.index_block(offset)
    }

    #[inline(never)]
    fn keep_block(&mut self, key: &[u8], packed: Packed<'_>) -> Result<()> {
        debug_assert!(self.block.is_empty(), "earlier entries must be in the file first");
        key.clone_into(&mut self.last_key);
        let offset = self.data_bytes();
        packed.store(&mut self.pending, self.salt, offset);
        self.index_block(offset)
    }

    /// Completes the block that was stored at `offset`.
    fn index_block(&mut self, offset: u64) -> Result<()> {
        let stored_len = self.data_bytes() - offset;
        self.largest_block_bytes = self.largest_block_bytes.max(stored_len);
        index::encode_block(&mut self.index, stored_len, &self.separator);
        let whole = self.pending.len() - self.pending.len() % WRITE_BYTES;
        if whole > 0 { self.write_pending(whole) } else { Ok(()) }
    }

    fn write_pending(&mut self, len: usize) -> Result<()> {
        self.file.write_at(&self.pending[..len], self.written)?;
        self.context.metrics.add(Total::BytesWritten, len as u64);
        self.pending.drain(..len);
        let before = self.written;
        self.written += len as u64;
        let [from, to] = [before, self.written].map(|offset| offset - offset % WRITEBACK_BYTES);
        if from < to {
            self.file.file.start_writeback(from..to);
        }
        Ok(())
    }

    /// Completes and syncs a table of at least one entry.
    pub(crate) fn finish(mut self) -> Result<Table> {
        self.finish_block()?;
        let TableSettings { filter, recency, stays_loaded, .. } = self.settings;
        let prefix_rule = self.settings.prefix_rule.filter(|_| filter != Filter::None);
        let filters = [
            TableFilter::build(filter, &self.key_hashes, self.salt)?,
            TableFilter::build(prefix_rule.map_or(Filter::None, |_| filter), &self.prefix_hashes, self.salt)?,
        ];
        let reclaim_at_ms = self.expiries.reclaim_at_ms();
        let sections = [&self.index[..], filters[0].as_bytes(), filters[1].as_bytes()];
        let meta = TableMeta {
            version: FORMAT_VERSION,
            number: self.number,
            salt: self.salt,
            recency,
            key_count: self.key_hashes.len() as u64,
            tombstone_count: self.tombstone_count,
            reclaim_at_ms,
            first_deadline_ms: self.expiries.first_deadline_ms(),
            first_key: self.first_key.clone(),
            last_key: self.last_key[..].into(),
            data_bytes: self.data_bytes(),
            index_bytes: self.index.len() as u64,
            checksums: sections.map(|section| checksum(self.salt as u32, section)),
            shapes: filters.each_ref().map(TableFilter::shape),
            prefix_rule,
            largest_block_bytes: Some(self.largest_block_bytes),
        };
        sections.into_iter().chain([&meta.footer()[..]]).for_each(|part| self.pending.extend_from_slice(part));
        self.write_pending(self.pending.len())?;
        self.file.sync()?;

        // From here on the table's file removes itself, unless a manifest comes to name it.
        self.draft.keep();
        let table = Table::new(&self.context, meta);
        if stays_loaded {
            table.preload(filters, Index::decode(&self.index, table.meta().data_bytes));
        }
        Ok(table)
    }
}
