//! The database's versions: which logs, memtables and runs it consists of, now and on disk.
//!
//! Runs, logs and value files change only by an [`Edit`]:
//!
//! 1. The edit is checked against the current version, and gives the next one.
//! 2. The manifest of that version is written. If this fails, nothing has changed.
//! 3. The new view is published.
//! 4. The files that it no longer names become obsolete, once no reader holds them.
//!
//! Invariant: there is one log for each memtable, oldest first, and at most one more for the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::{ArcSwap, Guard};

use super::edit::{Change, Edit};
use super::retention::{history_after, note_kept_files};
use super::witness::Witnesses;
use crate::clock::ClockRecord;
use crate::compaction::Usage;
use crate::env::FileName;
use crate::error::{ErrorKind, Result};
use crate::files::Draft;
use crate::history::History;
use crate::manifest::{Backlog, Head, Manifest, ManifestWriter, RunHead, Settings};
use crate::memtable::{Memtable, MemtableSnapshot};
use crate::metrics::Total;
use crate::table::{Table, TableContext};
use crate::threads::{CachePadded, Mutex};
use crate::tree::{Run, View, fit_filters};
use crate::values::ValueSet;
use crate::wal::Log;

/// What a manifest remembers besides the files.
#[derive(Clone, Copy)]
pub(super) struct Notes {
    pub(super) settings: Settings,
    pub(super) clock: ClockRecord,
    pub(super) backlog: Backlog,
}

pub(super) struct Versions {
    view: CachePadded<ArcSwap<View>>,
    /// Its lock is also held to publish a view.
    logs: Mutex<Logs>,
    manifest: Mutex<Stored>,
    /// Held while the next log is made, so that there is only one.
    creating_log: Mutex<()>,
    witnesses: Witnesses,
    /// The parts of table files that compaction has taken, and that go when the rest does.
    clipped_bytes: AtomicU64,
    manifest_bytes: AtomicU64,
    context: Arc<TableContext>,
    filter_memory: Option<usize>,
}

struct Logs {
    /// Those of the frozen memtables, oldest first, then that of the active one.
    current: VecDeque<Arc<Log>>,
    next: Option<Arc<Log>>,
}

/// The manifest that is on disk.
struct Stored {
    writer: ManifestWriter,
    head: Head,
}

impl Versions {
    /// `head` and `writer` are of the manifest on disk, which names the runs of `view`.
    pub(super) fn new(
        context: Arc<TableContext>,
        mut view: View,
        logs: Vec<Arc<Log>>,
        head: Head,
        writer: ManifestWriter,
        filter_memory: Option<usize>,
    ) -> Self {
        view.runs = fit_filters(view.runs, filter_memory);
        view.values = view.values.with_open(logs.iter().map(|log| log.values.file().clone()).collect());
        view.logs = head.logs.clone();
        Self {
            clipped_bytes: clipped_bytes(&context, &view.runs).into(),
            manifest_bytes: writer.disk_bytes().into(),
            view: CachePadded(ArcSwap::from_pointee(view)),
            logs: Mutex::new(Logs { current: logs.into(), next: None }),
            manifest: Mutex::new(Stored { writer, head }),
            creating_log: Mutex::default(),
            witnesses: Witnesses::default(),
            context,
            filter_memory,
        }
    }

    #[inline(always)]
    pub(super) fn view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    /// The logs of the memtables, oldest first.
    pub(super) fn current_logs(&self) -> Vec<Arc<Log>> {
        self.logs.lock().current.iter().cloned().collect()
    }

    /// `None` on a read-only handle.
    pub(super) fn active_log(&self) -> Option<Arc<Log>> {
        self.logs.lock().current.back().cloned()
    }

    /// The logs of the memtables, and the next one.
    pub(super) fn all_logs(&self) -> Vec<Arc<Log>> {
        let logs = self.logs.lock();
        logs.current.iter().chain(&logs.next).cloned().collect()
    }

    pub(super) fn log_bytes(&self) -> u64 {
        self.all_logs().iter().map(|log| log.disk_bytes() + log.values.end()).sum()
    }

    pub(super) fn manifest_bytes(&self) -> u64 {
        self.manifest_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn usage(&self) -> Usage {
        let mut usage = Usage { clipped_bytes: self.clipped_bytes.load(Ordering::Relaxed), ..Usage::default() };
        let view = self.view();
        for run in &view.runs {
            let dead_bytes = run.dead_bytes();
            usage.dead_bytes += dead_bytes;
            usage.live_bytes += run.totals().file_bytes - dead_bytes;
        }
        for file in view.values.files() {
            let dead_bytes = file.dead_bytes();
            usage.dead_value_bytes += dead_bytes;
            usage.live_value_bytes += file.meta.size() - dead_bytes;
        }
        usage
    }

    /// The head of the manifest on disk.
    pub(super) fn stored_head(&self) -> Head {
        self.manifest.lock().head.clone()
    }

    /// The notes of the manifest on disk.
    pub(super) fn stored_notes(&self) -> Notes {
        let head = &self.manifest.lock().head;
        Notes { settings: head.settings, clock: head.clock, backlog: head.backlog }
    }

    /// Runs `inspect` on the logs and the names of all files, with no edit in between.
    pub(super) fn inspect<T>(&self, inspect: impl FnOnce(Vec<Arc<Log>>, Vec<FileName>) -> T) -> T {
        let stored = self.manifest.lock();
        let (view, logs) = (self.view(), self.all_logs());
        let tables = view.runs.iter().flat_map(|run| run.tables.iter()).map(|table| table.file().name());
        let names = logs.iter().map(|log| FileName::Log(log.number)).chain(tables).chain(stored.writer.journal());
        let value_logs = logs.iter().filter(|log| log.values.end() > 0).map(|log| log.values.file().name());
        let value_files = view.values.files().iter().map(|sealed| sealed.file.name());
        let names = names.chain(value_logs).chain(value_files).chain([FileName::Manifest]).collect();
        inspect(logs, names)
    }

    pub(super) fn between_edits<T>(&self, work: impl FnOnce(&Witnesses) -> T) -> T {
        let _no_edit = self.manifest.lock();
        work(&self.witnesses)
    }

    /// The head of a manifest that would follow the one on disk.
    pub(super) fn next_head(&self, logs: Vec<u64>, runs: &[Arc<Run>], values: &ValueSet, notes: Notes) -> Head {
        self.manifest.lock().next_head(logs, runs, values, notes)
    }

    /// Makes sure that the next log exists, and has `install` put a new one in the manifest.
    /// `room_bytes` is as for [`Log::reserve_room`].
    pub(super) fn prepare_next_log(&self, room_bytes: u64, install: impl FnOnce(Edit) -> Result<()>) -> Result<()> {
        let _creating = self.creating_log.lock();
        if self.logs.lock().next.is_some() {
            return Ok(());
        }
        let files = &self.context.files;
        let number = files.take_number();
        let draft = Draft::new(files, FileName::Log(number));
        let log = Log::create(&self.context, number)?;
        log.reserve_room(room_bytes);
        let installed = install(Edit::NextLog(Arc::new(log)));
        if may_have_landed(&installed) {
            draft.keep();
        }
        installed
    }

    /// Puts `memtable` in the place of the active one, with the same log.
    pub(super) fn replace_active(&self, memtable: Arc<Memtable>) {
        self.publish(|view, _| view.active = memtable);
    }

    /// Freezes the active memtable, and makes `memtable` active with the next log, which it returns.
    pub(super) fn freeze(&self, memtable: Arc<Memtable>) -> Arc<Log> {
        self.publish(|view, logs| {
            let frozen = std::mem::replace(&mut view.active, memtable);
            view.frozen.insert(0, MemtableSnapshot::applied(frozen));
            let log = logs.next.take().expect("the next log is prepared before a freeze");
            logs.current.push_back(log.clone());
            log
        })
    }

    /// For a read-only handle, which has no logs here: publishes what it has read. `manifest` is the
    /// one that names the runs of `view`, if that is new.
    pub(super) fn follow(&self, mut view: View, manifest: Option<&Manifest>) {
        let mut stored = self.manifest.lock();
        if let Some(manifest) = manifest {
            *stored = Stored { writer: ManifestWriter::after(manifest), head: manifest.head.clone() };
            note_kept_files(manifest, &self.context.files);
            view.runs = fit_filters(view.runs, self.filter_memory);
            let old_view = self.view();
            let old_tables = old_view.runs.iter().flat_map(|run| run.tables.iter());
            old_tables.for_each(|table| table.file().remove_reference());
            self.clipped_bytes.store(clipped_bytes(&self.context, &view.runs), Ordering::Relaxed);
            self.manifest_bytes.store(stored.writer.disk_bytes(), Ordering::Relaxed);
        }
        self.view.store(Arc::new(view));
    }

    /// Replaces tables by other forms of themselves, which the manifest does not tell apart.
    pub(super) fn change_tables(&self, mut change: impl FnMut(&Table) -> Option<Table>) {
        let _no_edit = self.manifest.lock();
        let runs = self.view().runs.iter().map(|run| run.with_changed_tables(&mut change)).collect();
        self.publish(|view, _| view.runs = runs);
    }

    /// Changes the history, which the next edit stores.
    pub(super) fn change_history(&self, change: impl FnOnce(&mut History)) {
        let _no_edit = self.manifest.lock();
        self.publish(|view, _| change(Arc::make_mut(&mut view.history)));
    }

    pub(super) fn is_history_stored(&self) -> bool {
        let stored = self.manifest.lock();
        Arc::ptr_eq(&stored.head.history, &self.view().history)
    }

    /// Returns how many bytes of blocks the edit has freed.
    pub(super) fn apply(&self, edit: Edit, notes: Notes) -> Result<u64> {
        let mut stored = self.manifest.lock();
        let view = self.view.load_full();
        let Change { runs, splices, removed } = Change::of(&edit, &view);
        if matches!(edit, Edit::Slice { .. }) && splices.is_empty() {
            return Ok(0);
        }
        let runs = fit_filters(runs, self.filter_memory);
        let mut logs: Vec<_> = self.all_logs().iter().map(|log| log.number).collect();
        match &edit {
            Edit::NextLog(log) => logs.push(log.number),
            Edit::Flush { .. } => drop(logs.remove(0)),
            _ => {}
        }

        let history = history_after(&edit, &view, &self.current_logs(), &self.context.files);

        // The new tables are claimed first, because a write that fails may have landed all the same.
        let added = || splices.iter().flat_map(|splice| &splice.tables);
        added().for_each(|table| table.file().add_reference());
        let [removed_values, added_values] = edit.value_files();
        let values = view.values.replacing(removed_values, added_values);
        let head = Head { history, ..stored.next_head(logs, &runs, &values, notes) };
        let written = stored.writer.write(&self.context.files, head.clone(), &runs, &splices);
        if may_have_landed(&written) {
            added_values.iter().for_each(|sealed| sealed.file.keep());
        } else {
            added().for_each(|table| table.file().remove_reference());
        }
        self.context.metrics.add(Total::BytesWritten, written?);
        stored.head = head.clone();
        self.context.files.keep(head.history.files());

        removed.iter().for_each(|table| table.file().remove_reference());
        removed_values.iter().for_each(|sealed| sealed.file.release(sealed.meta.size()));
        self.clipped_bytes.store(clipped_bytes(&self.context, &runs), Ordering::Relaxed);
        self.manifest_bytes.store(stored.writer.disk_bytes(), Ordering::Relaxed);
        match &edit {
            Edit::Flush { generation, run, .. } => self.witnesses.tell(*generation, run),
            Edit::Ingest { memtable, run, .. } => self.witnesses.tell(memtable.generation, run),
            _ => {}
        }
        self.publish(|view, logs| {
            view.runs = runs;
            view.values = values;
            view.logs = head.logs;
            view.history = head.history;
            match edit {
                Edit::NextLog(log) => assert!(logs.next.replace(log).is_none(), "there is one next log"),
                Edit::Flush { values, .. } => {
                    view.frozen.pop();
                    let flushed_log = logs.current.pop_front().expect("each memtable has a log");
                    self.context.files.mark_obsolete(FileName::Log(flushed_log.number));
                    if values.is_empty() && flushed_log.values.exists() {
                        flushed_log.values.file().release(flushed_log.values.end());
                    }
                }
                Edit::Ingest { memtable, .. } => view.active = memtable,
                Edit::Notes | Edit::Slice { .. } | Edit::Collect { .. } => {}
            }
        });
        let removed_bytes: u64 = removed.iter().map(Table::data_bytes).sum();
        Ok(removed_bytes.saturating_sub(added().map(Table::data_bytes).sum()))
    }

    /// Replaces the view with a copy that `edit` has changed.
    fn publish<T>(&self, edit: impl FnOnce(&mut View, &mut Logs) -> T) -> T {
        let mut logs = self.logs.lock();
        let mut view = View::clone(&self.view());
        let result = edit(&mut view, &mut logs);
        assert_eq!(logs.current.len(), view.frozen.len() + 1, "each memtable has a log");
        view.values = view.values.with_open(logs.current.iter().map(|log| log.values.file().clone()).collect());
        let old_view = self.view.swap(Arc::new(view));
        // Freeing memtables, filters and indexes takes a while, so it is done without the lock.
        drop(logs);
        drop(old_view);
        result
    }
}

impl Stored {
    fn next_head(&self, logs: Vec<u64>, runs: &[Arc<Run>], values: &ValueSet, notes: Notes) -> Head {
        let Notes { settings, clock, backlog } = notes;
        let run_head = |run: &Arc<Run>| RunHead {
            id: run.id,
            dead_bytes: run.dead_bytes(),
            compaction_mark: run.notes.compaction_mark.load(Ordering::Relaxed),
        };
        let runs = runs.iter().map(run_head).collect();
        let value_files = values.metas();
        Head {
            generation: self.head.generation + 1,
            backup: self.head.backup.clone(),
            logs,
            runs,
            value_files,
            settings,
            clock,
            backlog,
            ..self.head.clone()
        }
    }
}

fn may_have_landed<T>(written: &Result<T>) -> bool {
    written.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::WritesStopped)
}

fn clipped_bytes(context: &TableContext, runs: &[Arc<Run>]) -> u64 {
    context.table_bytes.load(Ordering::Relaxed).saturating_sub(Run::totals_of(runs).file_bytes)
}
