//! The compactions that are under way, and what has been learned for picking the next.
//!
//! Invariant: no run is an input of two of them.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::backlog::{NewRun, with_credit, with_new_run};
use crate::compaction::{Compaction, CompactionMode, Reason};
use crate::error::{Error, ErrorKind, Result};
use crate::keys::KeyRange;
use crate::manifest::Backlog;
use crate::table::TableFile;
use crate::tree::{Run, RunNotes};

/// A long compaction must not keep the newer runs from being merged, nor must one of those.
pub(super) const MAX_COMPACTIONS: usize = 4;
/// With no memtable filled for this many seconds, the runs are settled.
const QUIET_SECONDS: u64 = 5;
/// For this long, runs whose compaction gained nothing are not picked again, and a table that the
/// device could not read is not tried again.
const RETRY_SECONDS: u64 = 60;
/// Asking a filter takes about as long as compacting this many bytes. So reads pay for settling too.
const SETTLE_CREDIT_PER_FILTER_CHECK: u64 = 16;
/// Staying settled rewrites each row about ten times, which takes as long as asking this many filters.
const FILTER_CHECKS_PER_SETTLED_WRITE: u64 = 64;
/// A shorter pause between bursts of writes does not start a long compaction.
const MOSTLY_READ_SECONDS: u64 = 3;

pub(super) struct Compactions {
    running: Vec<Running>,
    backlog: Backlog,
    /// Counts the events that make an estimate of garbage stale, such as a compaction that frees space.
    garbage_epoch: u64,
    /// The epoch in which the last estimate began; `None` if there has been none since the open.
    estimated_epoch: Option<u64>,
    set_aside: Vec<SetAside>,
    damaged: Vec<Damaged>,
    /// How the last compaction that a caller asked for has ended.
    requested_outcome: Option<Result<()>>,
    second: u64,
    last_freeze_second: u64,
    is_read_much: bool,
    read_work_at_freeze: u64,
    read_work_credited: u64,
    writes_noted: u64,
    /// For how many seconds in a row reads have far outweighed writes.
    mostly_read_seconds: u64,
    /// What slices and rewrites of value files have read since the open.
    bytes_read: u64,
}

struct Running {
    compaction: Arc<Compaction>,
    /// The runs that bear its mark.
    marked: Vec<Arc<RunNotes>>,
    /// Those of them that had a hidden table when it began.
    with_hidden_table: Vec<Arc<RunNotes>>,
    slices_running: usize,
    /// How many the disk had room for when it began.
    max_slices_running: usize,
    /// Set if it is to end early: to its failure, or to `Ok` if it makes way for another.
    abandoned: Option<Result<()>>,
    first_damage: Option<Error>,
    summary: Summary,
}

/// What a compaction has done.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub(super) start: Instant,
    pub(super) slices: u64,
    pub(super) work: SliceWork,
}

/// In bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct SliceWork {
    pub(super) read: u64,
    pub(super) written: u64,
    pub(super) freed: u64,
}

pub(super) enum SliceOutcome {
    Done(SliceWork),
    /// There was no slice left.
    Exhausted,
    /// This input cannot be read. The slice has been given back.
    Damaged(Arc<TableFile>, Error),
    Failed(Error),
}

/// Runs that are not to be picked together for one reason. Another reason may still gain from them.
struct SetAside {
    reason: Reason,
    run_ids: Vec<u64>,
    until_second: u64,
}

struct Damaged {
    file: Weak<TableFile>,
    error: Error,
    retry_second: u64,
}

impl Compactions {
    pub(super) fn new(backlog: Backlog) -> Self {
        Self {
            running: Vec::new(),
            backlog,
            garbage_epoch: 0,
            estimated_epoch: None,
            set_aside: Vec::new(),
            damaged: Vec::new(),
            requested_outcome: None,
            second: 0,
            last_freeze_second: 0,
            is_read_much: false,
            read_work_at_freeze: 0,
            read_work_credited: 0,
            writes_noted: 0,
            mostly_read_seconds: 0,
            bytes_read: 0,
        }
    }

    pub(super) fn count_second(&mut self) {
        self.second += 1;
        self.set_aside.retain(|aside| aside.until_second > self.second);
        self.damaged.retain(|damaged| damaged.retry_second > self.second && damaged.file.strong_count() > 0);
    }

    /// A memtable of `keys` has been frozen, when reads had done `read_work` since the open.
    pub(super) fn note_freeze(&mut self, keys: u64, read_work: u64) {
        self.is_read_much = read_work.saturating_sub(self.read_work_at_freeze) > keys;
        self.read_work_at_freeze = read_work;
        self.last_freeze_second = self.second;
    }

    pub(super) fn seconds_since_freeze(&self) -> u64 {
        self.second - self.last_freeze_second
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.seconds_since_freeze() >= QUIET_SECONDS
    }

    /// The mode while writes go on.
    pub(super) fn busy_mode(&self) -> CompactionMode {
        if self.is_read_much { CompactionMode::ReadingAndWriting } else { CompactionMode::MostlyWriting }
    }

    pub(super) fn backlog(&self) -> Backlog {
        self.backlog
    }

    /// As [`with_new_run`].
    pub(super) fn note_new_run(&mut self, run: NewRun) {
        self.backlog = with_new_run(self.backlog, run);
    }

    /// Call each second, with the work of reads and the rows written since the open.
    pub(super) fn note_reads(&mut self, read_work: u64, writes: u64, total_bytes: u64) {
        let new_work = read_work.saturating_sub(std::mem::replace(&mut self.read_work_credited, read_work));
        let new_writes = writes.saturating_sub(std::mem::replace(&mut self.writes_noted, writes));
        let is_mostly_read = new_work > new_writes * FILTER_CHECKS_PER_SETTLED_WRITE;
        self.mostly_read_seconds = if is_mostly_read { self.mostly_read_seconds + 1 } else { 0 };
        self.backlog = with_credit(self.backlog, new_work * SETTLE_CREDIT_PER_FILTER_CHECK, total_bytes);
    }

    /// Whether writes have let up, or reads lose more to the runs than it costs to stay settled while writes go on.
    pub(super) fn is_worth_settling(&self) -> bool {
        self.is_quiet() || self.mostly_read_seconds >= MOSTLY_READ_SECONDS
    }

    /// Whether garbage has been estimated since the open.
    pub(super) fn has_estimate(&self) -> bool {
        self.estimated_epoch.is_some()
    }

    pub(super) fn outdate_estimate(&mut self) {
        self.garbage_epoch += 1;
    }

    /// Whether the estimate has been outdated since it began.
    pub(super) fn is_estimate_stale(&self) -> bool {
        self.estimated_epoch.unwrap_or(0) < self.garbage_epoch
    }

    /// An estimate of garbage is about to look at all that has been installed. Returns what to pass
    /// to [`end_estimate`](Self::end_estimate).
    pub(super) fn begin_estimate(&mut self) -> u64 {
        self.backlog.unmeasured_bytes = 0;
        self.garbage_epoch
    }

    pub(super) fn end_estimate(&mut self, epoch: u64) {
        self.estimated_epoch = Some(epoch);
    }

    /// An estimate of the garbage in value files is about to look at all that has been installed.
    pub(super) fn begin_value_estimate(&mut self) {
        self.backlog.unmeasured_value_bytes = 0;
    }

    /// Up to `bytes` more of the value files may be dead.
    pub(super) fn note_unmeasured_values(&mut self, bytes: u64) {
        self.backlog.unmeasured_value_bytes = self.backlog.unmeasured_value_bytes.saturating_add(bytes);
    }

    /// Rewriting value files has read this much.
    pub(super) fn note_collected(&mut self, bytes: u64) {
        self.bytes_read += bytes;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub(super) fn has_room_for_another(&self) -> bool {
        self.running.len() < MAX_COMPACTIONS
    }

    pub(super) fn is_busy(&self, run: &Run) -> bool {
        self.running.iter().any(|running| running.compaction.inputs.contains(&run.id))
    }

    /// The runs that wait for a compaction, and one for each that is running.
    pub(super) fn waiting_runs(&self, runs: &[Arc<Run>]) -> usize {
        runs.iter().filter(|run| !self.is_busy(run)).count() + self.running.len()
    }

    /// What the running compactions have yet to read.
    pub(super) fn remaining_bytes(&self) -> u64 {
        self.running.iter().map(|running| running.compaction.remaining_bytes()).sum()
    }

    pub(super) fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    pub(super) fn is_set_aside(&self, reason: Reason, inputs: &[Arc<Run>]) -> bool {
        self.set_aside.iter().any(|aside| aside.reason == reason && inputs.iter().map(|run| &run.id).eq(&aside.run_ids))
    }

    /// Keeps these runs from being picked together for `reason` for a while.
    pub(super) fn set_aside(&mut self, reason: Reason, run_ids: Vec<u64>) {
        self.set_aside.push(SetAside { reason, run_ids, until_second: self.second + RETRY_SECONDS });
    }

    /// The numbers of the tables that compaction has to leave where they are.
    pub(super) fn damaged_tables(&self) -> Vec<u64> {
        self.damaged.iter().filter_map(|damaged| Some(damaged.file.upgrade()?.meta.number)).collect()
    }

    /// What is wrong with a table that is still part of the database, if anything.
    pub(super) fn damage(&self) -> Option<&Error> {
        let is_current = |damaged: &&Damaged| damaged.file.upgrade().is_some_and(|file| file.is_in_manifest());
        self.damaged.iter().find(is_current).map(|damaged| &damaged.error)
    }

    /// Starts `compaction` of `inputs` in `range`. Unless that is part of the keys, they are marked
    /// so that it can be resumed.
    pub(super) fn start(
        &mut self,
        compaction: Compaction,
        inputs: &[Arc<Run>],
        range: &KeyRange,
        max_slices_running: usize,
    ) {
        assert!(inputs.iter().all(|run| !self.is_busy(run)), "no run is in two compactions");
        let is_for_all_keys = *range == KeyRange::everything();
        let marked: Vec<_> = inputs.iter().filter(|_| is_for_all_keys).map(|run| run.notes.clone()).collect();
        let mut with_hidden_table = Vec::new();
        for notes in &marked {
            notes.compaction_mark.store(inputs[inputs.len() - 1].id, Ordering::Relaxed);
            if notes.has_hidden_table.swap(false, Ordering::Relaxed) {
                with_hidden_table.push(notes.clone());
            }
        }
        match compaction.reason {
            Reason::Settling => {
                let cost = Run::totals_of(inputs).file_bytes;
                self.backlog.settle_credit = self.backlog.settle_credit.saturating_sub(cost);
            }
            // The caller may have mended a table in the range, and is to hear of it if not.
            Reason::Requested => {
                let lies_elsewhere = |file: Arc<TableFile>| !file.meta.range().overlaps(range);
                self.damaged.retain(|damaged| damaged.file.upgrade().is_some_and(lies_elsewhere));
                self.requested_outcome = None;
            }
            _ => {}
        }
        self.running.push(Running {
            compaction: Arc::new(compaction),
            marked,
            with_hidden_table,
            slices_running: 0,
            max_slices_running,
            abandoned: None,
            first_damage: None,
            summary: Summary { start: Instant::now(), slices: 0, work: SliceWork::default() },
        });
    }

    /// Has every compaction end after the slices that are running. They can be resumed.
    pub(super) fn abandon_all(&mut self) {
        for running in &mut self.running {
            running.abandoned.get_or_insert(Ok(()));
        }
        while let Some(place) = self.running.iter().position(|running| running.slices_running == 0) {
            let ended = self.running.remove(place);
            self.end(ended, 0);
        }
    }

    pub(super) fn take_requested_outcome(&mut self) -> Option<Result<()>> {
        self.requested_outcome.take()
    }

    pub(super) fn has_slice_to_give(&self) -> bool {
        self.running.iter().any(Running::has_slice_to_give)
    }

    /// The compaction whose turn it is. It goes to the back of the line.
    pub(super) fn start_slice(&mut self) -> Arc<Compaction> {
        // A running slice takes its range without the scheduler's lock, and may just have taken the
        // last one. The new slice then finds nothing to do.
        let is_running = |running: &Running| running.slices_running > 0 && running.abandoned.is_none();
        let place = self.running.iter().position(Running::has_slice_to_give);
        let place = place.or_else(|| self.running.iter().position(is_running)).expect("a slice was due");
        let mut running = self.running.remove(place);
        running.slices_running += 1;
        self.running.push_mut(running).compaction.clone()
    }

    /// Returns what the compaction has done in all, if this was the last of its slices.
    /// `inputs_left` is how many of its runs still exist.
    pub(super) fn finish_slice(
        &mut self,
        compaction: &Arc<Compaction>,
        outcome: SliceOutcome,
        inputs_left: usize,
    ) -> Option<Summary> {
        let is_it = |running: &Running| Arc::ptr_eq(&running.compaction, compaction);
        let place = self.running.iter().position(is_it).expect("a compaction outlasts its slices");
        let running = &mut self.running[place];
        running.slices_running -= 1;
        match outcome {
            SliceOutcome::Done(work) => {
                running.summary.add(work);
                self.bytes_read += work.read;
            }
            SliceOutcome::Exhausted => {}
            SliceOutcome::Failed(error) => running.abandoned = Some(Err(error)),
            SliceOutcome::Damaged(file, error) => {
                running.first_damage.get_or_insert(error.clone());
                // A device may recover from a read error. Damaged bytes stay as they are.
                let retry_second =
                    if error.kind() == ErrorKind::Corrupt { u64::MAX } else { self.second + RETRY_SECONDS };
                self.damaged.push(Damaged { file: Arc::downgrade(&file), error, retry_second });
            }
        }
        if running.slices_running > 0 || running.has_slice_to_give() {
            return None;
        }
        let ended = self.running.remove(place);
        self.end(ended, inputs_left)
    }

    fn end(&mut self, ended: Running, inputs_left: usize) -> Option<Summary> {
        let Running { compaction, marked, with_hidden_table, abandoned, first_damage, summary, .. } = ended;
        let is_complete = abandoned.is_none();
        if compaction.reason == Reason::Requested {
            self.requested_outcome = Some(abandoned.unwrap_or(first_damage.map_or(Ok(()), Err)));
        }
        if summary.work.freed > 0 || compaction.reason == Reason::Garbage {
            self.outdate_estimate();
        }
        if !is_complete {
            with_hidden_table.iter().for_each(|notes| notes.has_hidden_table.store(true, Ordering::Relaxed));
            return None;
        }
        marked.iter().for_each(|notes| notes.compaction_mark.store(0, Ordering::Relaxed));
        if summary.work.freed == 0 && inputs_left == compaction.inputs.len() {
            self.set_aside(compaction.reason, compaction.inputs.clone());
        }
        Some(summary)
    }
}

impl Running {
    fn has_slice_to_give(&self) -> bool {
        !self.compaction.is_exhausted() && self.abandoned.is_none() && self.slices_running < self.max_slices_running
    }
}

impl Summary {
    fn add(&mut self, work: SliceWork) {
        self.slices += 1;
        self.work.read += work.read;
        self.work.written += work.written;
        self.work.freed += work.freed;
    }
}
