//! Turning memtables into runs.

use std::sync::Arc;
use std::time::Instant;

use super::Engine;
use super::backlog::{NewRun, with_new_run};
use super::controller::MAX_FROZEN;
use super::edit::Edit;
use super::jobs::{FlushReason, Job};
use super::scheduler::Caller;
use super::write::Demand;
use crate::compaction::live_in_memtable;
use crate::error::Result;
use crate::memtable::{BatchSize, MemtableSnapshot};
use crate::metrics::Total;
use crate::tree::Run;
use crate::values::SealedFile;

impl Engine {
    /// Puts every write so far in a run, and waits for that.
    pub(crate) fn flush(&self) -> Result<()> {
        self.check_writable()?;
        let _waiting = self.announce(Caller::Waiting);
        let generation = match self.freeze_when_allowed() {
            Err(error) if self.has_made_room_after(&error) => self.freeze_when_allowed(),
            frozen => frozen,
        }?;
        self.await_flushes_before(generation)
    }

    /// Returns the generation of the then empty active memtable.
    fn freeze_when_allowed(&self) -> Result<u64> {
        loop {
            let mut turn = self.pipeline.take_turn()?;
            // A write that failed may have left its values behind.
            if turn.memtable().used_bytes() == 0 && turn.value_log().end() == 0 {
                return Ok(turn.memtable().generation);
            }
            if self.may_freeze() {
                self.freeze(&mut turn, 0, BatchSize::default(), FlushReason::Requested)?;
                return Ok(turn.memtable().generation);
            }
            drop(turn);
            self.hold_back(Demand { needs_memtable: true, ..Demand::default() })?;
        }
    }

    pub(super) fn await_flushes_before(&self, generation: u64) -> Result<()> {
        let is_done =
            |_: &mut _| self.view().frozen.last().is_none_or(|oldest| oldest.memtable.generation >= generation);
        self.wait_until(&[Job::Flush], is_done).map(drop)
    }

    /// Freezes a memtable before it is full, unless that would be in a writer's way.
    pub(super) fn freeze_in_background(&self, reason: FlushReason) -> Result<()> {
        let turn = self.pipeline.take_turn_unless_reserved().filter(|_| self.view().frozen.len() < MAX_FROZEN);
        let Some(mut turn) = turn else {
            self.scheduler.lock().postpone(Job::Freeze);
            return Ok(());
        };
        if turn.memtable().capacity() == 0 || self.check_writable().is_err() {
            return Ok(());
        }
        self.freeze(&mut turn, 0, BatchSize::default(), reason)
    }

    /// The job that writes the oldest frozen memtable as a run.
    pub(super) fn flush_oldest(&self) -> Result<()> {
        let start = Instant::now();
        let view = Arc::clone(&self.view());
        let Some(oldest) = view.frozen.last() else { return Ok(()) };
        let memtable = oldest.memtable.clone();

        let plan = self.space_plan();
        let mut settings = self.output_settings(&plan, plan.table_limits(0));
        let scheduler = self.scheduler.lock();
        let is_urgent = scheduler.is_awaited() || scheduler.is_flush_outpaced;
        drop(scheduler);
        settings.split_from_bytes = is_urgent.then_some(self.config.write_buffer_bytes as u64 / 4);
        let compactor = self.compactor(settings, &[], &view.runs);
        let run = compactor.flush(oldest)?.into_run(self.context.files.take_number());
        let values = self.seal_oldest_value_log(oldest, compactor.now_ms)?.into_iter().collect();
        self.finish_log_to_keep()?;
        self.install_on_top(&run, 0, Edit::Flush { generation: memtable.generation, run: run.clone(), values })?;

        let (totals, reason) = (run.totals(), self.scheduler.lock().take_flush_reason());
        self.context.metrics.add(Total::Flushes, 1);
        self.context.metrics.add(Total::FlushBytes, totals.file_bytes);
        log::info!(
            "{}: flushed a memtable of {} bytes ({}) to {} tables of {} keys and {} bytes, in {:.1?}",
            self.path().display(),
            memtable.used_bytes(),
            reason,
            totals.tables,
            totals.keys,
            totals.file_bytes,
            start.elapsed(),
        );
        memtable.hand_on_gaps();
        let view = Arc::clone(&self.view());
        let is_next_due_soon = view.active.capacity() == memtable.capacity() && view.active.is_half_full();
        self.scheduler.lock().is_flush_outpaced = is_next_due_soon || !view.frozen.is_empty();
        // Otherwise this memory would lie idle for long, or beside that of two other memtables.
        if is_next_due_soon && view.frozen.is_empty() {
            self.memtables.retire(memtable);
        }
        Ok(())
    }

    /// `None` if `oldest`, the memtable of the oldest log, has no live separated value.
    fn seal_oldest_value_log(&self, oldest: &MemtableSnapshot, now_ms: u64) -> Result<Option<Arc<SealedFile>>> {
        let values = &self.versions.current_logs()[0].values;
        let live = if values.end() > 0 { live_in_memtable(&self.context, oldest, now_ms) } else { Vec::new() };
        if live.is_empty() {
            return Ok(None);
        }
        self.status.guard(|| values.sync())?;
        values.seal(live).map(Some)
    }

    /// Installs `edit`, which puts `run` above the others, with what compaction has to know of it.
    /// Up to `unchecked_value_bytes` of the value files that come with it may be dead unbeknown.
    pub(super) fn install_on_top(&self, run: &Run, unchecked_value_bytes: u64, edit: Edit) -> Result<()> {
        let view = Arc::clone(&self.view());
        let before = Run::totals_of(&view.runs);
        let deletes_ranges = !run.range_tombstones.is_empty();
        let most_hidden =
            |largest: u64, all: u64| if deletes_ranges { all } else { run.totals().keys.saturating_mul(largest) };
        let bytes = run.totals().file_bytes + run.range_tombstone_bytes;
        let new_run = NewRun {
            bytes,
            total_bytes: before.file_bytes + bytes,
            most_garbage: most_hidden(before.largest_entry_bytes, before.file_bytes),
            most_value_garbage: most_hidden(view.values.largest_record_bytes(), view.values.file_bytes())
                .saturating_add(unchecked_value_bytes),
        };
        drop(view);
        // The manifest gets this together with the run, in case the process ends right after.
        let mut notes = self.notes();
        notes.backlog = with_new_run(notes.backlog, new_run);
        self.install_with(edit, notes)?;
        // The next memtable and the reserve must suit the room that is left.
        self.refresh_disk();

        let mut scheduler = self.scheduler.lock();
        scheduler.compactions().note_new_run(new_run);
        // During a back-off nothing holds writers back, and they would take the rest of the disk.
        scheduler.forget_lack_of_space();
        if deletes_ranges {
            scheduler.want(Job::FindHiddenTables);
        }
        Ok(())
    }
}
