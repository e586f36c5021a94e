//! The steps from one version of a database to the next, and what each does to the runs.

use std::sync::Arc;

use crate::compaction::Output;
use crate::keys::KeyRange;
use crate::memtable::Memtable;
use crate::table::Table;
use crate::tree::{Run, Splice, View};
use crate::values::SealedFile;
use crate::wal::Log;

pub(super) enum Edit {
    /// Only the notes change.
    Notes,
    /// A new log awaits the next memtable.
    NextLog(Arc<Log>),
    /// The oldest frozen memtable, of this generation, has become a run. Its log's value file is
    /// in `values` if any of that is live.
    Flush { generation: u64, run: Arc<Run>, values: Vec<Arc<SealedFile>> },
    /// A bulk load goes on top of the runs, and the empty active memtable gives way to another.
    Ingest { run: Arc<Run>, values: Vec<Arc<SealedFile>>, memtable: Arc<Memtable> },
    /// What the neighbouring runs with these ids hold in `range` has become `output`.
    Slice { inputs: Vec<u64>, range: KeyRange, output: Output },
    /// What is live in the value files `inputs`, if anything, has been copied to `output`.
    Collect { inputs: Vec<Arc<SealedFile>>, output: Option<Arc<SealedFile>> },
}

impl Edit {
    /// The value files that it removes, and those that it adds.
    pub(super) fn value_files(&self) -> [&[Arc<SealedFile>]; 2] {
        match self {
            Self::Flush { values, .. } | Self::Ingest { values, .. } => [&[], values],
            Self::Collect { inputs, output } => [inputs, output.as_slice()],
            _ => [&[], &[]],
        }
    }
}

/// What an edit does to the runs.
pub(super) struct Change {
    pub(super) runs: Vec<Arc<Run>>,
    pub(super) splices: Vec<Splice>,
    /// The tables that the splices take out.
    pub(super) removed: Vec<Table>,
}

impl Change {
    /// An edit that does not fit `view` is a bug, and must not reach the manifest.
    pub(super) fn of(edit: &Edit, view: &View) -> Self {
        let mut change = Self { runs: view.runs.clone(), splices: Vec::new(), removed: Vec::new() };
        match edit {
            Edit::Notes | Edit::NextLog(_) | Edit::Collect { .. } => {}
            Edit::Flush { generation, run, .. } => {
                let oldest = view.frozen.last().map(|frozen| frozen.memtable.generation);
                assert_eq!(oldest, Some(*generation), "memtables are flushed oldest first");
                change.add_on_top(run);
            }
            Edit::Ingest { run, .. } => {
                let has_no_writes = view.frozen.is_empty() && view.active.used_bytes() == 0;
                assert!(has_no_writes, "a load is newer than every write, so those must be in runs");
                change.add_on_top(run);
            }
            Edit::Slice { inputs, range, output } => change.replace_range(inputs, range, output),
        }
        change.runs.retain(|run| !run.is_empty());
        change
    }

    fn add_on_top(&mut self, run: &Arc<Run>) {
        assert!(self.runs.iter().all(|other| other.id != run.id), "each run has an id of its own");
        self.runs.insert(0, run.clone());
        self.splices.push(run.as_splice());
    }

    /// An input that another slice has emptied is gone, and had nothing in this range either.
    fn replace_range(&mut self, inputs: &[u64], range: &KeyRange, output: &Output) {
        let places = Run::places_of(&self.runs, inputs);
        let has_output = !output.tables.is_empty() || !output.range_tombstones.is_empty();
        assert!(!places.is_empty() || !has_output, "a slice's output comes from inputs that still exist");
        for place in places.clone() {
            let run = &mut self.runs[place];
            let splice = if place + 1 == places.end {
                run.replacing(range, &output.tables, &output.range_tombstones)
            } else {
                run.replacing(range, &[], &[])
            };
            if !splice.is_empty() {
                self.removed.extend(splice.table_places.clone().map(|place| run.tables.get(place).clone()));
                *run = run.spliced(&splice);
                self.splices.push(splice);
            }
        }
    }
}
