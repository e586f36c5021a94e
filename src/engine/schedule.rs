//! Which background work is due, and which is under way.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Engine;
use crate::compaction::{CompactionMode, RunSummary, is_worth_reclaiming, pick};
use crate::memtable::Memtable;
use crate::tree::{Run, View};
use crate::wal::Log;

/// One long merge must not keep the small new runs from being merged meanwhile.
pub(super) const MAX_MERGES: usize = 2;
/// With no memtable filled for this many seconds, the runs are settled.
pub(super) const QUIET_TICKS: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    PrepareSpare,
    Prefault,
    Flush,
    Survey,
    Sweep,
    Merge,
}

pub(super) struct Job {
    pub(super) task: Task,
    /// All runs when the job was made.
    pub(super) runs: Vec<Arc<Run>>,
    /// Those of them that a merge takes.
    pub(super) inputs: Range<usize>,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// Those of the frozen memtables, oldest first, then that of the active one.
    pub(super) logs: Vec<Arc<Log>>,
    /// The next log, already in the manifest.
    pub(super) spare: Option<Arc<Log>>,
    /// The memtable flushed last, whose memory the next one takes over unless writes let up.
    pub(super) retired: Option<Arc<Memtable>>,
    pub(super) manifest_bytes: u64,
    pub(super) wants_spare: bool,
    pub(super) wants_survey: bool,
    /// Memory of the active memtable that writes are about to reach.
    pub(super) to_prefault: Option<Range<usize>>,
    running: Vec<Task>,
    /// Steps of bulk loads, which run in their callers' threads.
    pub(super) ingest_steps: usize,
    merging: Vec<Arc<Run>>,
    /// Whether the last memtable was frozen before it was full, as a rule by a caller who now waits.
    pub(super) was_frozen_early: bool,
    /// Callers of `wait_idle`.
    pub(super) settlers: usize,
    /// Callers of `compact` that wait for all runs to be free.
    pub(super) compactors: usize,
    pub(super) pace: CompactionMode,
    pub(super) filter_checks_at_freeze: u64,
    pub(super) ticks_since_freeze: u32,
    /// The active memtable's size at the last tick.
    pub(super) bytes_at_tick: usize,
}

impl Schedule {
    /// The logs that the manifest names.
    pub(super) fn log_numbers(&self) -> Vec<u64> {
        self.logs.iter().chain(&self.spare).map(|log| log.number).collect()
    }

    pub(super) fn is_at_work(&self) -> bool {
        !self.running.is_empty() || self.ingest_steps > 0
    }

    pub(super) fn count(&self, task: Task) -> usize {
        self.running.iter().filter(|&&running| running == task).count()
    }

    pub(super) fn start(&mut self, job: &Job) {
        self.running.push(job.task);
        self.merging.extend_from_slice(&job.runs[job.inputs.clone()]);
        self.wants_survey &= job.task != Task::Survey;
    }

    pub(super) fn finish(&mut self, job: &Job) {
        self.running.iter().position(|&task| task == job.task).map(|index| self.running.swap_remove(index));
        self.merging.retain(|run| !job.runs[job.inputs.clone()].iter().any(|input| input.is(run)));
    }
}

impl Engine {
    /// The most urgent job that could start now.
    pub(super) fn due_job(&self, schedule: &Schedule) -> Option<Job> {
        self.check_writable().ok()?;
        let view = self.view.load();
        let chores = [
            (Task::PrepareSpare, schedule.wants_spare && schedule.spare.is_none()),
            (Task::Flush, !view.frozen.is_empty()),
            (Task::Prefault, schedule.to_prefault.is_some()),
            (Task::Survey, schedule.wants_survey),
            (Task::Sweep, self.context.has_trash()),
        ];
        let (task, inputs) = match chores.into_iter().find(|&(task, is_due)| is_due && schedule.count(task) == 0) {
            Some((task, _)) => (task, 0..0),
            None => (Task::Merge, self.due_merge(schedule, &view)?),
        };
        Some(Job { task, runs: view.runs.clone(), inputs })
    }

    fn due_merge(&self, schedule: &Schedule, view: &View) -> Option<Range<usize>> {
        if schedule.count(Task::Merge) >= MAX_MERGES || schedule.compactors > 0 {
            return None;
        }
        let now_ms = self.context.now_ms();
        let summarize = |run: &Arc<Run>| RunSummary {
            bytes: run.disk_bytes(),
            entries: run.key_count() + run.range_tombstones.len() as u64,
            deletes: run.sum(|meta| meta.tombstone_count) + run.range_tombstones.len() as u64,
            deleted_bytes: run.tables.iter().map(|table| table.file.deleted_bytes.load(Ordering::Relaxed)).sum(),
            has_garbage: run.tables.iter().any(|table| is_worth_reclaiming(table, now_ms)),
            is_being_merged: schedule.merging.iter().any(|merging| merging.is(run)),
        };
        // A merge started while a flush is due would soon have to be done again.
        let is_settling =
            view.frozen.is_empty() && (schedule.settlers > 0 || schedule.ticks_since_freeze >= QUIET_TICKS);
        pick(
            &view.runs.iter().map(summarize).collect::<Vec<_>>(),
            if is_settling { CompactionMode::Settling } else { schedule.pace },
        )
    }

    /// Whether there are fewer than `limit` runs, or waiting would not make them fewer.
    pub(super) fn has_few_runs(&self, schedule: &Schedule, view: &View, limit: usize) -> bool {
        view.runs.len() < limit || (schedule.count(Task::Merge) == 0 && self.due_merge(schedule, view).is_none())
    }
}
