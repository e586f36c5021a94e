//! Changing the runs: first in the manifest, then in a new view.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Engine;
use super::rotate::{MAX_FROZEN, SLOWDOWN_RUNS};
use super::schedule::Schedule;
use crate::env::FileName;
use crate::error::Result;
use crate::memtable::Memtable;
use crate::table::{Count, FileState};
use crate::tree::{Manifest, Run, View, fit_filters};

/// Where a new run came from.
pub(super) enum Origin<'a> {
    /// The oldest frozen memtable.
    Flush,
    Merge(&'a [Arc<Run>]),
    /// A bulk load. The empty active memtable gives way to this one.
    Ingest(Arc<Memtable>),
}

impl Engine {
    pub(super) fn install(&self, run: Arc<Run>, origin: Origin<'_>) -> Result<()> {
        let _installing = self.installing.lock();
        self.check_healthy()?;
        let inputs = if let Origin::Merge(inputs) = origin { inputs } else { &[] };
        let mut runs = self.view.load().runs.clone();
        let first = inputs.first().and_then(|input| runs.iter().position(|run| run.is(input))).unwrap_or(0);
        runs.splice(first..first + inputs.len(), (!run.is_empty()).then(|| run.clone()));
        let runs = fit_filters(runs, self.options.filter_memory);
        let logs = self.schedule.lock().log_numbers().split_off(matches!(origin, Origin::Flush).into());

        // Before the write: one that fails may have landed all the same.
        run.tables.iter().for_each(|table| table.file.set_state(FileState::Live));
        self.or_stop(|| self.write_manifest(logs, &runs))?;

        let kept: HashSet<_> = run.tables.iter().map(|table| table.meta().number).collect();
        let replaced =
            inputs.iter().flat_map(|input| &input.tables).filter(|table| !kept.contains(&table.meta().number));
        replaced.for_each(|table| table.file.set_state(FileState::Replaced));
        let mut schedule = self.schedule.lock();
        schedule.wants_survey = runs.iter().any(|run| !run.range_tombstones.is_empty());
        if matches!(origin, Origin::Flush) {
            self.context.discard(FileName::Log(schedule.logs.remove(0).number));
            schedule.retired = self.view.load().frozen.last().map(|layer| layer.memtable.clone());
        }
        let old_view = self.publish(&mut schedule, |view| {
            view.runs = runs;
            match origin {
                Origin::Flush => drop(view.frozen.pop()),
                Origin::Merge(_) => {}
                Origin::Ingest(memtable) => view.active = memtable,
            }
        });
        // Freeing tables' filters and indexes takes a while, so it is done without the lock.
        drop(schedule);
        drop(old_view);
        Ok(())
    }

    /// Call with `installing` held.
    pub(super) fn write_manifest(&self, logs: Vec<u64>, runs: &[Arc<Run>]) -> Result<()> {
        let size = Manifest::describing(&self.context, logs, runs).write(&self.context.folder)?;
        self.context.count(Count::BytesWritten, size);
        self.schedule.lock().manifest_bytes = size;
        Ok(())
    }

    /// Replaces the view with an edited copy, and returns the old one. The schedule is asked for
    /// as proof that its lock is held.
    pub(super) fn publish(&self, _locked: &mut Schedule, edit: impl FnOnce(&mut View)) -> Arc<View> {
        let mut view = View::clone(&self.view.load());
        edit(&mut view);
        let pressure = usize::from(view.frozen.len() >= MAX_FROZEN) + view.runs.len().saturating_sub(SLOWDOWN_RUNS);
        self.pressure.store(pressure as u32, Ordering::Relaxed);
        self.changed.notify_all();
        self.view.swap(Arc::new(view))
    }
}
