//! Turning memtables into runs.

use std::sync::Arc;
use std::time::Instant;

use super::Engine;
use super::compactions::with_new_run;
use super::controller::MAX_FROZEN;
use super::scheduler::{Caller, FlushReason, Job};
use super::versions::Edit;
use super::write::Demand;
use crate::error::Result;
use crate::memtable::BatchSize;
use crate::metrics::Total;
use crate::tree::Run;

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
            if turn.memtable().used_bytes() == 0 {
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
        let is_awaited = view.frozen.len() >= MAX_FROZEN || self.scheduler.lock().is_awaited();
        settings.split_from_bytes = is_awaited.then_some(self.config.write_buffer_bytes as u64 / 4);
        let output = self.compactor(settings, &[], &view.runs).flush(oldest)?;
        let run = output.into_run(self.context.files.take_number());
        self.finish_log_to_keep()?;
        self.install_on_top(&run, Edit::Flush { generation: memtable.generation, run: run.clone() })?;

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
        self.memtables.retire(memtable);
        Ok(())
    }

    /// Installs `edit`, which puts `run` above the others, with what compaction has to know of it.
    pub(super) fn install_on_top(&self, run: &Run, edit: Edit) -> Result<()> {
        let before = Run::totals_of(&self.view().runs);
        let deletes_ranges = !run.range_tombstones.is_empty();
        let most_garbage = run.totals().keys.saturating_mul(before.largest_entry_bytes);
        let most_garbage = if deletes_ranges { before.file_bytes } else { most_garbage };
        let bytes = run.totals().file_bytes + run.range_tombstone_bytes;
        let total_bytes = before.file_bytes + bytes;
        // The manifest gets this together with the run, in case the process ends right after.
        let mut notes = self.notes();
        notes.backlog = with_new_run(notes.backlog, bytes, most_garbage, total_bytes);
        self.install_with(edit, notes)?;
        // The next memtable and the reserve must suit the room that is left.
        self.refresh_disk();

        let mut scheduler = self.scheduler.lock();
        scheduler.compactions().note_new_run(bytes, most_garbage, total_bytes);
        // During a back-off nothing holds writers back, and they would take the rest of the disk.
        scheduler.forget_lack_of_space();
        if deletes_ranges {
            scheduler.want(Job::FindHiddenTables);
        }
        Ok(())
    }
}
