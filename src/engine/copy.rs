//! What checkpoints and backups share: a copy of one moment, whose memtables become runs.

use std::sync::Arc;

use super::Engine;
use crate::compaction::{Compactor, live_in_memtable};
use crate::compression::Compression;
use crate::encoding::{Entries, Pointer};
use crate::error::Result;
use crate::manifest::{BackupMark, ManifestWriter};
use crate::memtable::{BatchSize, MemtableSnapshot};
use crate::table::TableContext;
use crate::tree::{ReadState, Run};
use crate::values::{SealedFile, ValueFile, ValueSet};

/// The caller waits, so a memtable of this size is written on two threads.
const SPLIT_FROM_BYTES: u64 = 1 << 20;

/// A copy that is being made. Nobody removes the files that its context finds obsolete.
pub(super) struct Copy {
    /// That of the new database. Its file numbers go on from the original's.
    pub(super) context: Arc<TableContext>,
    /// Newest first.
    pub(super) runs: Vec<Arc<Run>>,
    pub(super) values: ValueSet,
    /// For the runs that memtables become.
    pub(super) compression: Compression,
}

/// Some writes of a memtable, as a run and the file of its separated values.
pub(super) type Written = (Arc<Run>, Option<Arc<SealedFile>>);

impl Copy {
    pub(super) fn add_on_top(&mut self, (run, values): Written) {
        self.values = self.values.replacing(&[], values.as_slice());
        if !run.is_empty() {
            self.runs.insert(0, run);
        }
    }
}

/// The memtables of `state` that have writes, oldest first.
pub(super) fn memtables_of(state: &ReadState) -> Vec<MemtableSnapshot> {
    let used = state.borrowed().memtables().filter(|(_, sequence)| sequence.end > 0);
    let mut memtables: Vec<_> = used
        .map(|(memtable, sequence)| MemtableSnapshot { memtable: memtable.clone(), sequence: sequence.clone() })
        .collect();
    memtables.reverse();
    memtables
}

impl Engine {
    /// Writes into `copy` what `snapshot` has from position `start` on. The run keeps every tombstone, so
    /// it is right on top of any runs that hold the earlier writes.
    pub(super) fn write_into(&self, copy: &Copy, snapshot: &MemtableSnapshot, start: u32) -> Result<Written> {
        let entries = snapshot.memtable.entries_between(start, snapshot.sequence.end).map(|(_, entry)| entry);
        let origin = entries.clone().find_map(|entry| entry.pointer()).map(|pointer| pointer.origin);
        let snapshot = if start == 0 && origin.is_none() {
            snapshot.clone()
        } else {
            // No two files may have values of one origin, so each part of a memtable gets an origin of its own.
            let (mut part, origin) = (Entries::default(), copy.context.files.take_number());
            entries.for_each(|entry| match entry.pointer() {
                Some(pointer) => part.push_separated(entry, Pointer { origin, ..pointer }),
                None => part.push_entry(entry),
            });
            let memtable = self.memtables.allocate(0, BatchSize::of(&part), 0)?;
            memtable.apply(part.bytes());
            MemtableSnapshot::applied(memtable)
        };

        let plan = self.space_plan();
        let mut settings = self.output_settings(&plan, plan.load_table_limits());
        settings.compression = copy.compression;
        settings.stays_loaded = false;
        settings.split_from_bytes = Some(SPLIT_FROM_BYTES);
        let compactor =
            Compactor { context: &copy.context, keeps_tombstones: true, ..self.compactor(settings, &[], &copy.runs) };
        let run = compactor.flush(&snapshot)?.into_run(copy.context.files.take_number());
        let Some(origin) = origin.map(|number| ValueFile::named(&self.context, number)) else { return Ok((run, None)) };
        let live = live_in_memtable(&self.context, &snapshot, compactor.now_ms);
        let values = SealedFile::copy(&copy.context, live.into_iter().map(|record| (&*origin, record)).collect())?;
        values.as_ref().map(|values| values.check_copy_of(&origin)).transpose()?;
        Ok((run, values))
    }

    /// Makes `copy`, which holds all of `state`, the database in its folder.
    pub(super) fn write_manifest_of(
        &self,
        copy: &Copy,
        state: &ReadState,
        mark: Option<BackupMark>,
    ) -> Result<ManifestWriter> {
        let mut notes = self.notes();
        if copy.runs.len() > state.view.runs.len() {
            notes.backlog.unmeasured_bytes = u64::MAX;
            notes.backlog.unmeasured_value_bytes = u64::MAX;
        }
        let mut head = self.versions.next_head(Vec::new(), &copy.runs, &copy.values, notes);
        head.history = state.history_of_copy();
        head.backup = mark.map(Arc::new);
        let mut writer = ManifestWriter::default();
        writer.write(&copy.context.files, head, &copy.runs, &[]).map(|_| writer)
    }
}
