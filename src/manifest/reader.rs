//! Reading a manifest of any version, and opening the runs that it names.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::contents::{self, RunContents, StoredTable};
use super::{Head, JournalExtent, MAGIC, RunHead};
use crate::encoding::{Reader, checksum, unwrap_envelope};
use crate::env::{Access, FileName, Folder, NamedFile};
use crate::error::{Error, Result};
use crate::keys::RangeTombstones;
use crate::table::{Table, TableContext};
use crate::tree::Run;

pub(crate) struct Manifest {
    pub(crate) head: Head,
    /// The size of the file.
    pub(super) size: u64,
    pub(super) journal: Option<JournalExtent>,
    /// One for each of the head's runs.
    runs: Vec<RunContents>,
}

/// Where the contents of the runs stand.
enum Source<'a> {
    Version1(Vec<RunContents>),
    Inline(&'a [u8]),
    Journal(JournalExtent),
}

impl Manifest {
    pub(crate) fn read(folder: &Folder) -> Result<Self> {
        Self::read_from(&folder.open_file(FileName::Manifest, Access::Read)?, folder)
    }

    pub(super) fn read_from(file: &NamedFile, folder: &Folder) -> Result<Self> {
        let size = file.size()?;
        let bytes = file.read_vec(0, size)?;
        let (mut head, source) = unwrap_envelope(MAGIC, &bytes, &file.path, 0, decode)?;
        let journal = if let Source::Journal(extent) = source { Some(extent) } else { None };
        let runs = match source {
            Source::Version1(runs) => {
                let ids = head.next_number..head.next_number + runs.len() as u64;
                head.next_number = ids.end;
                head.runs = ids.map(|id| RunHead { id, ..RunHead::default() }).collect();
                Some(runs)
            }
            Source::Inline(splices) => runs_named_by(&head, splices),
            Source::Journal(extent) => runs_named_by(&head, &read_journal(folder, extent)?),
        };
        let runs = runs
            .filter(|runs| runs.iter().all(RunContents::are_tables_in_order))
            .ok_or_else(|| Error::corrupt(&file.path, 0, "the metadata is malformed"))?;
        Ok(Self { head, size, journal, runs })
    }

    /// The logs, tables, sealed value files and journal that it names.
    pub(crate) fn files(&self) -> impl Iterator<Item = FileName> {
        let logs = self.head.logs.iter().copied().map(FileName::Log);
        let tables = self.runs.iter().flat_map(|run| &run.tables).map(|table| FileName::Table(table.meta.number));
        let values = self.head.value_files.iter().map(|meta| FileName::Values(meta.number));
        logs.chain(tables).chain(values).chain(self.journal.map(|journal| FileName::Journal(journal.number)))
    }

    /// The value files of its logs. Each exists only once its log has had a large value.
    pub(crate) fn value_logs(&self) -> impl Iterator<Item = FileName> {
        self.head.logs.iter().copied().map(FileName::Values)
    }

    /// All of those, and the files that are kept for the change feed.
    pub(crate) fn all_files(&self) -> impl Iterator<Item = FileName> {
        self.files().chain(self.value_logs()).chain(self.head.history.files().map(|(name, _)| name))
    }

    /// Fails unless all that it names is among `present`, the files of `folder`.
    pub(crate) fn check_files(&self, present: &[FileName], folder: &Folder) -> Result<()> {
        let missing = self.files().find(|name| present.binary_search(name).is_err());
        missing.map_or(Ok(()), |name| Err(folder.missing(name)))
    }

    /// The runs, newest first. No file is read.
    pub(crate) fn open_runs(&self, context: &Arc<TableContext>) -> Vec<Arc<Run>> {
        self.open_runs_after(&[], context)
    }

    /// The same, taking over the tables of `earlier` with their filters, indexes and cached blocks.
    pub(crate) fn open_runs_after(&self, earlier: &[Arc<Run>], context: &Arc<TableContext>) -> Vec<Arc<Run>> {
        // Several parts of one file share it.
        let earlier = earlier.iter().flat_map(|run| run.tables.iter());
        let mut whole_tables: HashMap<_, _> = earlier.map(|table| (table.meta().number, table.clone())).collect();
        let mut open_table = |StoredTable { meta, clip }: &StoredTable| {
            let whole = whole_tables.entry(meta.number).or_insert_with(|| Table::new(context, meta.clone()));
            // Only a forged manifest describes one file in two ways.
            let whole = if whole.meta() == meta { whole } else { &mut Table::new(context, meta.clone()) };
            whole.file().add_reference();
            whole.with_clip(clip.clone())
        };
        let mut runs = Vec::new();
        for (head, contents) in self.head.runs.iter().zip(&self.runs) {
            let tables = contents.tables.iter().map(&mut open_table).collect();
            let ranges = &contents.range_tombstones;
            // Splices go by place, so the ranges must stay as they are listed if they can.
            let ranges = RangeTombstones::from_sorted(ranges.clone()).unwrap_or_else(|| RangeTombstones::union(ranges));
            let run = Run::new(head.id, tables, ranges);
            run.notes.dead_bytes.store(head.dead_bytes, Ordering::Relaxed);
            run.notes.compaction_mark.store(head.compaction_mark, Ordering::Relaxed);
            runs.push(run);
        }
        runs
    }
}

fn decode<'a>(reader: &mut Reader<'a>, version: u32) -> Option<(Head, Source<'a>)> {
    let head = Head::decode(reader, version)?;
    if version == 1 {
        return Some((head, Source::Version1(reader.list(RunContents::decode_version_1)?)));
    }
    let source = match reader.count()? {
        0 => Source::Inline(reader.bytes()?),
        number => Source::Journal(JournalExtent { number, len: reader.count()?, checksum: reader.u32()? }),
    };
    Some((head, source))
}

fn runs_named_by(head: &Head, splices: &[u8]) -> Option<Vec<RunContents>> {
    let mut runs = contents::replay(splices)?;
    head.runs.iter().map(|run| runs.remove(&run.id)).collect()
}

fn read_journal(folder: &Folder, extent: JournalExtent) -> Result<Vec<u8>> {
    let file = folder.open_file(FileName::Journal(extent.number), Access::Read)?;
    let size = file.size()?;
    if size < extent.len {
        return Err(Error::corrupt(&file.path, size, "the file is cut short"));
    }
    let splices = file.read_vec(0, extent.len)?;
    if checksum(0, &splices) != extent.checksum {
        return Err(Error::corrupt(&file.path, 0, "the journal fails its checksum"));
    }
    Ok(splices)
}
