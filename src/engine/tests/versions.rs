//! Versions, changed by edits with no engine around them.

use super::*;
use crate::compaction::{Compactor, OutputSettings, SpacePlan, Usage};
use crate::engine::edit::Edit;
use crate::engine::versions::Versions;
use crate::env::FileName;
use crate::error::{ErrorKind, Result};
use crate::memtable::{BatchSize, Memtable};
use crate::table::TableContext;

struct Rig {
    machine: Machine,
    context: Arc<TableContext>,
    versions: Versions,
}

impl Rig {
    fn new() -> Self {
        let machine = Machine::new();
        let Recovered { context, view, logs, head, manifest_writer, .. } = created(&machine);
        let versions = Versions::new(context.clone(), view, logs, head, manifest_writer, None);
        Self { machine, context, versions }
    }

    fn apply(&self, edit: Edit) -> Result<()> {
        self.versions.apply(edit, self.versions.stored_notes()).map(drop)
    }

    /// Freezes a memtable that holds `key`.
    fn freeze(&self, key: &str) {
        let generation = self.versions.view().active.generation;
        let memtable = |generation| Memtable::new(4096, BatchSize::default(), self.context.seed, generation).unwrap();
        let full = memtable(generation);
        full.visible.store(&full.apply(put(key).bytes()));
        self.versions.replace_active(full);
        self.versions.prepare_next_log(0, |edit| self.apply(edit)).unwrap();
        self.versions.freeze(memtable(generation + 1));
    }

    /// Writes the table of the frozen memtable at `place`, and returns the edit that installs it.
    fn flush_edit(&self, place: usize) -> Edit {
        let settings = OutputSettings {
            filter: Default::default(),
            prefix_filter: None,
            compression: Default::default(),
            limits: SpacePlan::new(4096, Usage::default(), None).table_limits(0),
            is_churning: false,
            stays_loaded: false,
            split_from_bytes: None,
        };
        let context = &self.context;
        let compactor = Compactor {
            context,
            settings,
            newer: &[],
            older: &[],
            keeps_tombstones: false,
            now_ms: 0,
            cancelled: None,
        };
        let frozen = self.versions.view().frozen[place].clone();
        let run = compactor.flush(&frozen).unwrap().into_run(context.files.take_number());
        Edit::Flush { generation: frozen.memtable.generation, run, values: Vec::new() }
    }

    /// How many frozen memtables and runs the view has.
    fn shape(&self) -> (usize, usize) {
        (self.versions.view().frozen.len(), self.versions.view().runs.len())
    }

    /// How many logs and tables are left once the obsolete files are gone.
    fn file_counts(&self) -> (usize, usize) {
        self.context.files.delete_obsolete().unwrap();
        let files = self.context.files.folder().files().unwrap();
        let count = |is_of_kind: fn(&&FileName) -> bool| files.iter().filter(is_of_kind).count();
        (count(|name| matches!(name, FileName::Log(_))), count(|name| matches!(name, FileName::Table(_))))
    }

    fn runs_after(&self, crash: Crash) -> usize {
        recovered_after(&self.machine, crash).view.runs.len()
    }
}

#[test]
fn a_flush_durably_trades_a_memtable_and_its_log_for_a_run_and_leaves_old_views_alone() {
    let rig = Rig::new();
    rig.freeze("a");
    assert_eq!((rig.shape(), rig.file_counts()), ((1, 0), (2, 0)));
    let old_view = Arc::clone(&rig.versions.view());
    rig.apply(rig.flush_edit(0)).unwrap();
    assert_eq!((rig.shape(), rig.file_counts(), rig.runs_after(Crash::LOSE_ALL)), ((0, 1), (1, 1), 1));
    assert_eq!((old_view.frozen.len(), old_view.runs.len()), (1, 0));
}

#[test]
fn an_edit_that_fails_changes_nothing_and_can_be_made_again() {
    for action in [Action::Create, Action::Write, Action::Sync, Action::Rename] {
        let rig = Rig::new();
        rig.freeze("a");
        let edit = rig.flush_edit(0);
        rig.machine.intercept(move |call| (call.action == action).then_some(Fault::NoSpace));
        assert_eq!(rig.apply(edit).unwrap_err().kind(), ErrorKind::Io);
        rig.machine.stop_intercepting();
        assert_eq!((rig.shape(), rig.file_counts(), rig.runs_after(Crash::Kill)), ((1, 0), (2, 0), 0));

        rig.apply(rig.flush_edit(0)).unwrap();
        assert_eq!((rig.shape(), rig.runs_after(Crash::LOSE_ALL)), ((0, 1), 1));
    }
}

#[test]
fn an_edit_in_doubt_keeps_the_files_of_both_versions_and_is_the_last() {
    let rig = Rig::new();
    rig.freeze("a");
    let edit = rig.flush_edit(0);
    rig.machine.intercept(|call| (call.action == Action::Rename).then_some(Fault::DoneButFailed));
    assert_eq!(rig.apply(edit).unwrap_err().kind(), ErrorKind::WritesStopped);
    rig.machine.stop_intercepting();
    assert_eq!((rig.shape(), rig.file_counts()), ((1, 0), (2, 1)));
    assert_eq!((rig.runs_after(Crash::Kill), rig.runs_after(Crash::LOSE_ALL)), (1, 0));
    assert_eq!(rig.apply(Edit::Notes).unwrap_err().kind(), ErrorKind::WritesStopped);
}

#[test]
#[should_panic(expected = "memtables are flushed oldest first")]
fn an_edit_that_does_not_fit_is_refused() {
    let rig = Rig::new();
    rig.freeze("a");
    rig.freeze("b");
    let _ = rig.apply(rig.flush_edit(0));
}
