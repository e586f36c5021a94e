//! Telling exactly which keys have been written since a state, however many flushes have passed.
//!
//! A [`Witness`] is handed the run of each flush and bulk load, before the view shows it. So a write
//! since its state is in a memtable or in one of those runs. Compaction would blur that, which is why
//! the witness keeps the runs as they were made.

use std::sync::{Arc, Weak};

use super::Engine;
use crate::compaction::is_hidden_by;
use crate::encoding::Value;
use crate::error::Result;
use crate::threads::Mutex;
use crate::tree::{ReadState, Run};

/// Each with the generation of the memtable that it was made of, or that followed its load.
type NewRuns = Mutex<Vec<(u64, Arc<Run>)>>;

#[derive(Default)]
pub(super) struct Witnesses(Mutex<Vec<Weak<NewRuns>>>);

impl Witnesses {
    pub(super) fn tell(&self, generation: u64, run: &Arc<Run>) {
        let mut witnesses = self.0.lock();
        witnesses.retain(|witness| witness.upgrade().map(|runs| runs.lock().push((generation, run.clone()))).is_some());
    }
}

pub(crate) struct Witness {
    pub(crate) state: ReadState,
    new_runs: Arc<NewRuns>,
}

impl Engine {
    /// A witness of all that follows the present state.
    pub(crate) fn witness(&self) -> Witness {
        // No edit is half done meanwhile, so each run is either in the state or told.
        self.versions.between_edits(|witnesses| {
            let new_runs = Arc::default();
            let mut witnesses = witnesses.0.lock();
            witnesses.retain(|witness| witness.strong_count() > 0);
            witnesses.push(Arc::downgrade(&new_runs));
            Witness { state: self.read_state(), new_runs }
        })
    }

    /// Those of the stored `keys` that no write since the witness's state concerns.
    pub(crate) fn unwritten_since(&self, witness: &Witness, keys: Vec<Value>) -> Result<Vec<Value>> {
        // The memtables are asked first. One that has left the view by now has been told as a run.
        let (changes, _) = self.changes_in_memtables(&witness.state);
        let is_later = |(generation, _): &&(u64, Arc<Run>)| *generation > witness.state.view.active.generation;
        let runs: Vec<_> = witness.new_runs.lock().iter().filter(is_later).map(|(_, run)| run.clone()).collect();
        let mut unwritten = Vec::new();
        for key in keys {
            let hashed = self.context.seed.hash(&key);
            if !changes.concern(hashed) && !is_hidden_by(&runs, &key, hashed)? {
                unwritten.push(key);
            }
        }
        Ok(unwritten)
    }
}
