//! Garbage collection in value files.
//!
//! 1. Pick files by their estimated garbage.
//! 2. Look up each of their records in the runs. If a file proves less dead than was thought, stop.
//! 3. Copy the live records to a new file, and install that in their place.
//!
//! Writers and compactions go on meanwhile. They can only make more records dead, which a later
//! rewrite drops. Older views keep the old files.

use std::sync::Arc;
use std::time::Instant;

use super::Engine;
use super::edit::Edit;
use super::jobs::Job;
use super::scheduler::Scheduler;
use crate::compaction::{SpacePlan, ValuePicker, estimate_value_garbage, live_in_memtable, live_records};
use crate::error::{Error, ErrorKind, Result};
use crate::keys::KeyRange;
use crate::memtable::MemtableSnapshot;
use crate::metrics::Total;
use crate::values::{LiveRecord, SealedFile};

/// A file with those of its records that are live.
type Examined = (Arc<SealedFile>, Vec<LiveRecord>);

impl Engine {
    pub(super) fn update_value_wants(&self, scheduler: &mut Scheduler, plan: &SpacePlan) {
        let view = self.view();
        let files = view.values.files();
        let unmeasured_bytes = scheduler.compactions().backlog().unmeasured_value_bytes;
        scheduler.want_if(
            Job::EstimateValueGarbage,
            !files.is_empty() && plan.are_values_worth_estimating(unmeasured_bytes),
        );
        scheduler.want_if(Job::CollectValues, !files.is_empty() && !self.value_picker(plan).pick(files).is_empty());
    }

    fn value_picker(&self, plan: &SpacePlan) -> ValuePicker {
        plan.value_picker(self.disk.reserve_bytes(), self.clock.proven_ms())
    }

    /// The job that finds out how much of each value file is dead.
    pub(super) fn estimate_value_garbage(&self) {
        self.scheduler.lock().compactions().begin_value_estimate();
        estimate_value_garbage(&self.context, &self.read_state(), self.clock.proven_ms());
    }

    /// Expiry makes garbage that no write announces. A file that has some is normally rewritten at once,
    /// but on a full disk only an estimate can show that this takes little room.
    pub(super) fn estimate_if_values_expired(&self) {
        let now_ms = self.clock.proven_ms();
        if self
            .view()
            .values
            .files()
            .iter()
            .any(|file| file.meta.reclaim_at_ms <= now_ms && file.damage(now_ms).is_none())
        {
            self.scheduler.lock().compactions().note_unmeasured_values(u64::MAX);
        }
    }

    /// Whether flushing the active memtable would lead to a rewrite of value files. To tell, it may
    /// renew their estimates.
    pub(super) fn memtable_hides_many_values(&self) -> bool {
        let (state, plan, now_ms) = (self.read_state(), self.space_plan(), self.clock.proven_ms());
        let active = MemtableSnapshot { memtable: state.view.active.clone(), sequence: state.sequence.clone() };
        let own_bytes = self.versions.active_log().map_or(0, |log| log.values.end());
        let most_hidden = (active.memtable.key_count() as u64).saturating_mul(state.view.values.largest_record_bytes());
        if !plan.are_values_worth_flushing(most_hidden.saturating_add(own_bytes)) {
            return false;
        }
        let own_dead_bytes = own_bytes.saturating_sub(total_len(&live_in_memtable(&self.context, &active, now_ms)));
        plan.are_values_worth_flushing(own_dead_bytes + estimate_value_garbage(&self.context, &state, now_ms))
    }

    /// The job that rewrites the value files that are most worth it.
    pub(super) fn collect_values(&self) -> Result<()> {
        let Some(_alone) = self.collecting.try_lock() else {
            // A call of `compact` is at it, and may be for long.
            self.scheduler.lock().postpone(Job::CollectValues);
            return Ok(());
        };
        let (picker, flushed) = (self.value_picker(&self.space_plan()), self.view().history.flushed);
        let picked = picker.pick(self.view().values.files());
        let result = picked.iter().map(|file| self.examine(file)).collect::<Result<Vec<_>>>().and_then(|examined| {
            let is_worthwhile = match &picked[..] {
                [] => false,
                [file] => picker.is_worth_rewriting(file),
                _ => true,
            };
            if is_worthwhile { self.rewrite(examined, flushed) } else { Ok(()) }
        });
        result.or_else(|error| self.set_aside_if_damaged(&picked, error))
    }

    /// Rewrites, in this thread, each value file that has garbage and a value of a key in `range`.
    pub(super) fn collect_all_values(&self, range: &KeyRange) -> Result<()> {
        let _alone = self.collecting.lock();
        let mut files = self.view().values.files().to_vec();
        // The deadest take the least room, and make some for the others.
        files.sort_by_key(|file| file.meta.data_bytes - file.dead_bytes());
        let mut first_damage = None;
        for file in files {
            let path = self.folder().path_of(file.file.name());
            let collected = self.while_loading(|| {
                let collected = self.collect_if_in(range, &file);
                drop(file);
                // A file that stays is reported by the job that deletes obsolete files.
                let _ = self.context.files.delete_obsolete();
                collected
            });
            match collected {
                Err(error) if error.kind() == ErrorKind::Corrupt || error.blames(&path) => {
                    first_damage = first_damage.or(Some(error));
                }
                result => result?,
            }
        }
        first_damage.map_or(Ok(()), Err)
    }

    fn collect_if_in(&self, range: &KeyRange, file: &Arc<SealedFile>) -> Result<()> {
        let is_in_range = |&extent| file.key_at(extent).is_ok_and(|key| range.contains(&key));
        if *range != KeyRange::everything() && !file.extents()?.iter().any(is_in_range) {
            return Ok(());
        }
        let flushed = self.view().history.flushed;
        let examined = self.examine(file)?;
        if total_len(&examined.1) < file.meta.data_bytes { self.rewrite(vec![examined], flushed) } else { Ok(()) }
    }

    /// Step 2.
    fn examine(&self, file: &Arc<SealedFile>) -> Result<Examined> {
        let runs = self.view().runs.clone();
        Ok((file.clone(), live_records(&self.context, &runs, file, self.clock.proven_ms())?))
    }

    /// Step 3. `flushed` is how far the runs reached before step 2.
    fn rewrite(&self, examined: Vec<Examined>, flushed: u64) -> Result<()> {
        let start = Instant::now();
        let records: Vec<_> =
            examined.iter().flat_map(|(sealed, live)| live.iter().map(|&record| (&*sealed.file, record))).collect();
        let output = SealedFile::copy(&self.context, records)?;
        let inputs: Vec<_> = examined.into_iter().map(|(file, _)| file).collect();
        let (count, before) = (inputs.len(), inputs.iter().map(|file| file.meta.size()).sum::<u64>());
        let after = output.as_ref().map_or(0, |file| file.meta.size());
        self.install(Edit::Collect { inputs, output })?;

        // A run that has come meanwhile may hide the copies, and no estimate has seen those.
        let unmeasured_bytes = if self.view().history.flushed == flushed { 0 } else { after };
        let mut scheduler = self.scheduler.lock();
        scheduler.compactions().note_collected(after);
        scheduler.compactions().note_unmeasured_values(unmeasured_bytes);
        drop(scheduler);
        self.context.metrics.add(Total::CompactionBytesRead, after);
        self.context.metrics.add(Total::CompactionBytesWritten, after);
        let path = self.path().display();
        log::info!(
            "{path}: rewrote {count} value files in {:.1?}: {after} of {before} bytes are left",
            start.elapsed()
        );
        Ok(())
    }

    /// A damaged file is left where it is, so that the others can still be rewritten.
    fn set_aside_if_damaged(&self, files: &[Arc<SealedFile>], error: Error) -> Result<()> {
        let Some(damaged) = files.iter().find(|file| file.is_blamed_by(&error)) else { return Err(error) };
        self.context.metrics.add(Total::BackgroundFailures, 1);
        log::error!("{}: a value file is left where it is: {error}", self.path().display());
        damaged.note_damage(error, self.clock.proven_ms());
        Ok(())
    }
}

fn total_len(records: &[LiveRecord]) -> u64 {
    records.iter().map(|record| u64::from(record.extent.len)).sum()
}
