//! Writes one table from entries in ascending order.
//!
//! 1. Give each entry to the [`DataWriter`], which makes blocks, and keep its key's hash for the filters.
//! 2. Write the blocks in large, aligned pieces.
//! 3. At the end, build the filters, append the index, the filters and the footer, and sync.
//!
//! The file is removed again unless step 3 succeeds. The order of the entries is not asserted, since
//! they may come from a damaged table.

use std::sync::Arc;

use super::data_writer::DataWriter;
use super::index::Index;
use super::{Expiries, Table, TableContext, TableMeta};
use crate::compression::Compression;
use crate::encoding::{Entry, FORMAT_VERSION, Kind, Value, checksum};
use crate::env::{FileName, NamedFile};
use crate::error::Result;
use crate::files::Draft;
use crate::filter::{Filter, TableFilter};
use crate::keys::Prefix;
use crate::memory::MappedVec;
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
    /// The most memory for the samples that a dictionary is trained on.
    pub(crate) sample_bytes: u64,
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
    data: DataWriter,
    written: u64,
    first_key: Value,
    key_hashes: MappedVec<u64>,
    prefix_hashes: MappedVec<u64>,
    tombstone_count: u64,
    separated_bytes: u64,
    expiries: Expiries,
}

impl TableWriter {
    pub(crate) fn create(context: &Arc<TableContext>, settings: TableSettings) -> Result<Self> {
        let folder = context.files.folder();
        let number = context.files.take_number();
        let draft = Draft::new(&context.files, FileName::Table(number));
        let salt = folder.env().random();
        Ok(Self {
            settings,
            file: folder.create_file(FileName::Table(number))?,
            draft,
            context: context.clone(),
            number,
            salt,
            data: DataWriter::new(settings.compression, settings.sample_bytes, salt),
            written: 0,
            first_key: Value::default(),
            key_hashes: MappedVec::default(),
            prefix_hashes: MappedVec::default(),
            tombstone_count: 0,
            separated_bytes: 0,
            expiries: Expiries::default(),
        })
    }

    /// The size of the finished blocks.
    pub(crate) fn data_bytes(&self) -> u64 {
        self.data.len
    }

    pub(crate) fn key_count(&self) -> usize {
        self.key_hashes.len()
    }

    #[inline]
    pub(crate) fn add(&mut self, entry: Entry<'_>) -> Result<()> {
        self.data.add(entry);
        if self.key_hashes.is_empty() {
            self.first_key = entry.key.into();
        }
        let seed = self.context.seed;
        self.key_hashes.push(seed.hash(entry.key).hash);
        let prefix = self.settings.prefix_rule.and_then(|rule| rule.of(entry.key));
        if let Some(prefix_hash) = prefix.map(|prefix| seed.hash(prefix).hash)
            && self.prefix_hashes.last() != Some(&prefix_hash)
        {
            self.prefix_hashes.push(prefix_hash);
        }
        self.tombstone_count += u64::from(entry.kind == Kind::Delete);
        self.separated_bytes += entry.separated_bytes();
        self.expiries.add(entry.deadline_ms(), entry.encoded_len() as u64);
        let whole = self.data.final_len() / WRITE_BYTES * WRITE_BYTES;
        if whole > 0 { self.write_pending(whole) } else { Ok(()) }
    }

    fn write_pending(&mut self, len: usize) -> Result<()> {
        self.file.write_at(&self.data.pending[..len], self.written)?;
        self.context.metrics.add(Total::BytesWritten, len as u64);
        self.data.pending.drain(..len);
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
        self.data.finish();
        let TableSettings { filter, recency, stays_loaded, .. } = self.settings;
        let prefix_rule = self.settings.prefix_rule.filter(|_| filter != Filter::None);
        let filters = [
            TableFilter::build(filter, &self.key_hashes, self.salt)?,
            TableFilter::build(prefix_rule.map_or(Filter::None, |_| filter), &self.prefix_hashes, self.salt)?,
        ];
        let reclaim_at_ms = self.expiries.reclaim_at_ms();
        let index = std::mem::take(&mut self.data.index.bytes);
        let sections = [&index[..], filters[0].as_bytes(), filters[1].as_bytes()];
        let meta = TableMeta {
            version: FORMAT_VERSION,
            number: self.number,
            salt: self.salt,
            recency,
            key_count: self.key_hashes.len() as u64,
            tombstone_count: self.tombstone_count,
            separated_bytes: self.separated_bytes,
            reclaim_at_ms,
            first_deadline_ms: self.expiries.first_deadline_ms(),
            first_key: self.first_key.clone(),
            last_key: self.data.last_key().into(),
            data_bytes: self.data_bytes(),
            index_bytes: index.len() as u64,
            checksums: sections.map(|section| checksum(self.salt as u32, section)),
            shapes: filters.each_ref().map(TableFilter::shape),
            prefix_rule,
            largest_block_bytes: Some(self.data.largest_lone_block_bytes),
        };
        sections.into_iter().chain([&meta.footer()[..]]).for_each(|part| self.data.pending.extend_from_slice(part));
        self.write_pending(self.data.pending.len())?;
        self.file.sync()?;

        // From here on the table's file removes itself, unless a manifest comes to name it.
        self.draft.keep();
        let table = Table::new(&self.context, meta);
        if stays_loaded {
            table.preload(filters, Index::decode(&index, table.meta()));
        }
        Ok(table)
    }
}
