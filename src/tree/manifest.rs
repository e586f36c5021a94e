//! The file that says which logs and tables are the database. It is always rewritten whole.
//!
//! ```text
//! envelope("nopedb:M", seed (u64) | next file number | log numbers | runs, newest first)
//! run: tables' metadata in key order | deleted ranges in key order
//! ```

use std::sync::Arc;

use super::Run;
use crate::encoding::{Magic, Reader, put_bytes, put_varint, unwrap_envelope, wrap_in_envelope};
use crate::env::{Access, FileName, Folder};
use crate::error::Result;
use crate::keys::{KeyRange, RangeTombstones, Seed};
use crate::table::{FileState, Table, TableContext, TableMeta};

const MAGIC: &Magic = b"nopedb:M";

#[derive(PartialEq)]
pub(crate) struct Manifest {
    pub(crate) seed: Seed,
    pub(crate) next_number: u64,
    /// Oldest first.
    pub(crate) logs: Vec<u64>,
    runs: Vec<(Vec<TableMeta>, RangeTombstones)>,
}

impl Manifest {
    pub(crate) fn empty(seed: Seed) -> Self {
        Self { seed, next_number: 1, logs: Vec::new(), runs: Vec::new() }
    }

    pub(crate) fn describing(context: &TableContext, logs: Vec<u64>, runs: &[Arc<Run>]) -> Self {
        let describe = |run: &Arc<Run>| {
            (run.tables.iter().map(|table| table.meta().clone()).collect(), (*run.range_tombstones).clone())
        };
        Self { seed: context.seed, next_number: context.next_number(), logs, runs: runs.iter().map(describe).collect() }
    }

    pub(crate) fn open_runs(&self, context: &Arc<TableContext>) -> Vec<Arc<Run>> {
        let open = |meta: &TableMeta| Arc::new(Table::new(context, meta.clone(), FileState::Live));
        self.runs
            .iter()
            .map(|(tables, range_tombstones)| Run::new(tables.iter().map(open).collect(), range_tombstones.clone()))
            .collect()
    }

    /// The logs and tables that it names.
    pub(crate) fn files(&self) -> impl Iterator<Item = FileName> {
        let tables = self.runs.iter().flat_map(|(tables, _)| tables).map(|meta| FileName::Table(meta.number));
        self.logs.iter().copied().map(FileName::Log).chain(tables)
    }

    /// Also returns the file's size.
    pub(crate) fn read(folder: &Folder) -> Result<(Self, u64)> {
        let file = folder.open(FileName::Manifest, Access::Read)?;
        let size = file.size()?;
        Ok((unwrap_envelope(MAGIC, &file.read_vec(0, size)?, &file.path, 0, Self::decode)?, size))
    }

    /// Replaces the folder's manifest, durably, and returns the file's size. After a failure
    /// either manifest may be the one that lasts.
    pub(crate) fn write(&self, folder: &Folder) -> Result<u64> {
        let bytes = wrap_in_envelope(MAGIC, &self.encode());
        let file = folder.open(FileName::NewManifest, Access::Create)?;
        file.write_at(&bytes, 0)?;
        file.sync()?;
        // The files that it names must have their names before it has its own.
        folder.sync()?;
        folder.rename(FileName::NewManifest, FileName::Manifest)?;
        folder.sync()?;
        Ok(bytes.len() as u64)
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = self.seed.0.to_le_bytes().to_vec();
        put_varint(&mut out, self.next_number);
        put_varint(&mut out, self.logs.len() as u64);
        self.logs.iter().for_each(|&number| put_varint(&mut out, number));
        put_varint(&mut out, self.runs.len() as u64);
        for (tables, range_tombstones) in &self.runs {
            put_varint(&mut out, tables.len() as u64);
            tables.iter().for_each(|meta| meta.encode(&mut out));
            put_varint(&mut out, range_tombstones.len() as u64);
            range_tombstones
                .ranges()
                .flat_map(|range| [&range.start, &range.end])
                .for_each(|key| put_bytes(&mut out, key));
        }
        out
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let run = |reader: &mut Reader<'_>| {
            let tables = reader.list(TableMeta::decode)?;
            let deleted =
                reader.list(|reader| Some(KeyRange { start: reader.bytes()?.into(), end: reader.bytes()?.into() }))?;
            tables.is_sorted_by(|a, b| a.last_key < b.first_key).then(|| (tables, RangeTombstones::union(&deleted)))
        };
        let (seed, next_number) = (Seed(reader.u64()?), reader.count()?);
        let logs = reader.list(Reader::count).filter(|logs| logs.is_sorted_by(|a, b| a < b))?;
        Some(Self { seed, next_number, logs, runs: reader.list(run)? })
    }
}
