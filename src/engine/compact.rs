//! Starting compactions, doing their slices, and measuring the garbage that they are to free.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Engine;
use super::compactions::{MAX_COMPACTIONS, SliceOutcome, SliceWork, Summary};
use super::disk::DiskMonitor;
use super::edit::Edit;
use super::jobs::Job;
use super::scheduler::{Caller, Scheduler};
use crate::compaction::{
    Compaction, CompactionMode, Reason, RunSummary, Situation, SpacePlan, candidates, estimate_garbage,
    note_hidden_tables,
};
use crate::error::{Error, Result};
use crate::keys::KeyRange;
use crate::metrics::Total;
use crate::table::RECLAIM_PATIENCE_MS;
use crate::threads::Priority;
use crate::tree::Run;

impl Engine {
    /// Flushes, then rewrites all that lies in `range` into one run, and waits for that.
    pub(crate) fn compact(&self, range: KeyRange) -> Result<()> {
        self.flush()?;
        let _alone = self.compacting.lock();
        let _waiting = self.announce(Caller::Waiting);
        // Value files come first, since freeing their space takes the least room.
        let collected = self.collect_all_values(&range);
        let compacted = self.compact_runs(range);
        drop(self.wait_until(&[], |scheduler| !scheduler.is_under_way(Job::DeleteObsolete))?);
        compacted.and(collected)
    }

    fn compact_runs(&self, range: KeyRange) -> Result<()> {
        let excluding = self.announce(Caller::Excluding);
        self.scheduler.lock().compactions().abandon_all();
        let mut scheduler = self.wait_until(&[], |scheduler| scheduler.compactions().is_empty())?;
        let runs = self.view().runs.clone();
        if runs.is_empty() || range.is_empty() {
            return Ok(());
        }
        scheduler.forget_failure(Job::Compact);
        let range = widened_to_tables(range, &runs[runs.len() - 1]);
        self.start_compaction(&mut scheduler, &self.space_plan(), Reason::Requested, &runs, range);
        drop((scheduler, excluding, runs));

        let mut outcome = None;
        let has_ended = |scheduler: &mut Scheduler| {
            outcome = scheduler.compactions().take_requested_outcome();
            outcome.is_some()
        };
        drop(self.wait_until(&[Job::Compact], has_ended)?);
        outcome.unwrap_or(Ok(()))
    }

    /// Starts the most useful compaction that is due and that the disk has room for, if any.
    pub(super) fn start_due_compaction(&self, scheduler: &mut Scheduler, plan: &SpacePlan) {
        let view = self.view();
        if !scheduler.compactions().has_room_for_another() || view.runs.is_empty() {
            return;
        }
        // Each compaction counts on all the room that there is.
        if !scheduler.compactions().is_empty() && plan.parallel_slices(&view.runs) < MAX_COMPACTIONS {
            return;
        }
        let is_estimating = scheduler.is_under_way(Job::EstimateGarbage);
        let wants_settling = scheduler.has_caller(Caller::Settling) || scheduler.compactions().is_worth_settling();
        // Runs that were merged while a flush is due would soon have to be merged again.
        let is_settling = wants_settling && view.frozen.is_empty() && !is_estimating && !scheduler.is_closing();
        let compactions = scheduler.compactions();
        let situation = Situation {
            mode: if is_settling { CompactionMode::Settling } else { compactions.busy_mode() },
            garbage_trigger: if compactions.is_estimate_stale() { u64::MAX } else { plan.tables.trigger },
            settle_credit: compactions.backlog().settle_credit,
        };
        let now_ms = self.clock.proven_ms();
        let summaries = RunSummary::of_all(&view.runs, |run| compactions.is_busy(run), now_ms);

        for pick in candidates(&summaries, situation) {
            let picked = &view.runs[pick.inputs];
            if scheduler.compactions().is_set_aside(pick.reason, picked) {
                continue;
            }
            // The stored estimate does not say in which tables the garbage lies.
            if pick.reason == Reason::Garbage && !scheduler.compactions().has_estimate() {
                scheduler.compactions().outdate_estimate();
                return scheduler.want(Job::EstimateGarbage);
            }
            let Some(inputs) = within_room(plan, &self.disk, pick.reason, picked) else {
                log::warn!(
                    "{}: a compaction ({}) is put off, as the disk lacks room",
                    self.path().display(),
                    pick.reason
                );
                scheduler.compactions().set_aside(pick.reason, picked.iter().map(|run| run.id).collect());
                continue;
            };
            if !scheduler.compactions().is_set_aside(pick.reason, inputs) {
                return self.start_compaction(scheduler, plan, pick.reason, inputs, KeyRange::everything());
            }
        }
    }

    fn start_compaction(
        &self,
        scheduler: &mut Scheduler,
        plan: &SpacePlan,
        reason: Reason,
        inputs: &[Arc<Run>],
        range: KeyRange,
    ) {
        let totals = Run::totals_of(inputs);
        let is_awaited = scheduler.has_caller(Caller::Waiting) || reason == Reason::Settling;
        let workers = if is_awaited { self.pool().limit(Priority::Compaction) } else { 1 };
        let (slice_bytes, limits) = plan.slices(totals.data_bytes, totals.keys, workers as u64);
        let compaction =
            Compaction::new(reason, inputs, range.clone(), self.output_settings(plan, limits), slice_bytes);
        let (path, runs, bytes) = (self.path().display(), inputs.len(), compaction.remaining_bytes());
        log::info!("{path}: compacting {runs} runs of {bytes} bytes ({reason})");
        scheduler.compactions().start(compaction, inputs, &range, plan.parallel_slices(inputs));
    }

    /// The job that does the next slice of `compaction`.
    pub(super) fn run_slice(&self, compaction: &Arc<Compaction>) -> Result<()> {
        let outcome = self.status.catch_panic(|| self.do_next_slice(compaction)).unwrap_or_else(SliceOutcome::Failed);
        let result = match &outcome {
            SliceOutcome::Failed(error) => Err(error.clone()),
            SliceOutcome::Damaged(_, error) => {
                self.context.metrics.add(Total::BackgroundFailures, 1);
                log::error!("{}: compaction leaves a table where it is: {error}", self.path().display());
                Ok(())
            }
            SliceOutcome::Done(_) | SliceOutcome::Exhausted => Ok(()),
        };
        let mut scheduler = self.scheduler.lock();
        let view = self.view();
        let places = Run::places_of(&view.runs, &compaction.inputs);
        let Some(Summary { start, slices, work }) =
            scheduler.compactions().finish_slice(compaction, outcome, places.len())
        else {
            return result;
        };
        self.context.metrics.add(Total::Compactions, 1);
        log::info!(
            "{}: compacted {} runs ({}) in {slices} slices and {:.1?}: {} bytes read, {} written, {} freed",
            self.path().display(),
            compaction.inputs.len(),
            compaction.reason,
            start.elapsed(),
            work.read,
            work.written,
            work.freed,
        );
        // Ranges that were deleted while it ran may hide its output.
        if view.runs[..places.start].iter().any(|newer| !newer.range_tombstones.is_empty()) && work.written > 0 {
            scheduler.want(Job::FindHiddenTables);
        }
        result
    }

    fn do_next_slice(&self, compaction: &Compaction) -> Result<SliceOutcome> {
        if self.space_plan().is_tight() {
            // This slice needs the room of what the last one has replaced. A file that stays is
            // reported by the job that deletes obsolete files.
            let _ = self.context.files.delete_obsolete();
        }
        let damaged = self.scheduler.lock().compactions().damaged_tables();
        // Other slices change only other ranges, so these runs stay right for this one.
        let runs = self.view().runs.clone();
        let places = Run::places_of(&runs, &compaction.inputs);
        let blame = |error: Error| {
            let mut files = runs[places.clone()].iter().flat_map(|run| run.tables.iter()).map(|table| table.file());
            match files.find(|file| !damaged.contains(&file.meta.number) && file.is_blamed_by(&error)) {
                Some(file) => Ok(SliceOutcome::Damaged(file.clone(), error)),
                None => Err(error),
            }
        };

        let compactor = self.compactor(compaction.settings, &runs[..places.start], &runs[places.end..]);
        let slice = match compaction.next_slice(&runs, &compactor, &damaged) {
            Ok(Some(slice)) => slice,
            Ok(None) => return Ok(SliceOutcome::Exhausted),
            Err(error) => return blame(error),
        };
        let mut work = SliceWork::default();
        for stretch in slice.stretches {
            if let Err(error) = self.merge_and_install(compaction, &runs, stretch, &slice.range, &mut work) {
                compaction.give_back(slice.range);
                return blame(error);
            }
        }
        Ok(SliceOutcome::Done(work))
    }

    fn merge_and_install(
        &self,
        compaction: &Compaction,
        runs: &[Arc<Run>],
        stretch: Range<usize>,
        range: &KeyRange,
        work: &mut SliceWork,
    ) -> Result<()> {
        let inputs = &runs[stretch.clone()];
        let compactor = self.compactor(compaction.settings, &runs[..stretch.start], &runs[stretch.end..]);
        let output = compactor.merge(inputs, range, compaction.rewrite())?;
        let (read, written) = (output.bytes_read, output.bytes_written());
        let passed_bytes = read + output.bytes_kept();
        let ids = inputs.iter().map(|run| run.id).collect();
        let freed = self.install(Edit::Slice { inputs: ids, range: range.clone(), output })?;

        // What it freed had been counted as dead, and most of that in the oldest runs.
        inputs.iter().rev().fold(freed, |left, run| run.notes.forget_dead_bytes(left));
        compaction.note_done(passed_bytes);
        self.context.metrics.add(Total::CompactionBytesRead, read);
        self.context.metrics.add(Total::CompactionBytesWritten, written);
        work.read += read;
        work.written += written;
        work.freed += freed;
        Ok(())
    }

    pub(super) fn find_hidden_tables(&self) {
        note_hidden_tables(&self.view().runs.clone());
    }

    /// The job that finds out how much of each run is dead.
    pub(super) fn estimate_garbage(&self) {
        let began = self.scheduler.lock().compactions().begin_estimate();
        let state = self.read_state();
        let patience_ms = if self.space_plan().is_tight() { 0 } else { RECLAIM_PATIENCE_MS };
        let garbage = estimate_garbage(&self.context, &state, self.clock.proven_ms(), patience_ms);
        let current_runs = self.view().runs.clone();
        for (sampled, dead_share) in state.view.runs.iter().zip(garbage.dead_shares) {
            if let Some(run) = current_runs.iter().find(|run| run.id == sampled.id) {
                let dead_bytes = (run.totals().file_bytes as f64 * dead_share) as u64;
                run.notes.dead_bytes.store(dead_bytes, Ordering::Relaxed);
            }
        }
        log::debug!("{}: estimated {:?}", self.path().display(), self.versions.usage());
        self.scheduler.lock().compactions().end_estimate(began);
    }
}

/// Those of the `picked` runs that the disk has room to compact, if that is still of use.
fn within_room<'r>(
    plan: &SpacePlan,
    disk: &DiskMonitor,
    reason: Reason,
    picked: &'r [Arc<Run>],
) -> Option<&'r [Arc<Run>]> {
    match reason {
        Reason::DeadTables | Reason::Requested => Some(picked),
        Reason::Garbage if plan.has_room_to_merge(picked, disk.reserve_bytes()) => Some(picked),
        // One run alone is purged, which takes the room of one table. It is the last resort, since
        // runs and small tables pile up where nothing is merged.
        Reason::Garbage => picked.iter().max_by_key(|run| run.dead_bytes()).map(std::slice::from_ref),
        // If it was to free garbage, it is picked again for that.
        Reason::Resumed | Reason::Settling => Some(plan.affordable(picked)).filter(|runs| runs.len() == picked.len()),
        _ => Some(plan.affordable(picked)).filter(|runs| runs.len() >= picked.len().min(2)),
    }
}

/// `range` with its ends moved out to those of the tables of `oldest`, so that none is left clipped.
fn widened_to_tables(mut range: KeyRange, oldest: &Run) -> KeyRange {
    let places = oldest.tables.places_in(&range);
    if !places.is_empty() {
        range.start = range.start.min(oldest.tables.get(places.start).range().start.clone());
        range.end = range.end.max(oldest.tables.get(places.end - 1).range().end.clone());
    }
    range
}
