//! Closing.
//!
//! 1. Refuse all further calls, and wake those that wait.
//! 2. Sync the logs. From here on every write is durable, whatever fails.
//! 3. Flush the memtable if it is large or frees space.
//! 4. Finish the background work that is due, of compaction about one slice. The next open goes on
//!    from there, and a series of short-lived programs so does its share.
//! 5. Leave the files quick to open, check that they are all there, and release the lock.

use std::collections::HashSet;
use std::time::Duration;

use super::Engine;
use super::edit::Edit;
use super::jobs::{FlushReason, Job};
use super::scheduler::Phase;
use super::versions::Notes;
use crate::error::Result;
use crate::memtable::BatchSize;
use crate::metrics::Count;

/// A smaller memtable stays in its log: replaying it is quick, and programs that write a little
/// each time they run would otherwise leave a table each.
const FLUSH_AT_CLOSE_BYTES: usize = 1 << 20;

impl Engine {
    pub(crate) fn close(&self) -> Result<()> {
        self.shut_down(Self::save_for_next_open)
    }

    /// Closes, and removes the database's files before it releases the lock.
    pub(crate) fn destroy(&self) -> Result<()> {
        self.check_open()?;
        if self.status.is_read_only() {
            return self.check_writable();
        }
        self.shut_down(|engine| {
            drop(engine.pipeline.take_last_turn().drain());
            engine.stop_background_work();
            engine.disk.close();
            engine.folder().remove_database()
        })
    }

    /// Whether this process is a fork of the one that opened the database, and so must leave it alone.
    pub(crate) fn is_inherited(&self) -> bool {
        self.status.is_inherited()
    }

    fn shut_down(&self, last_work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        if self.is_inherited() {
            return self.check_open();
        }
        // Held to the end, so that a second caller returns only once the folder is free.
        let mut lock = self.lock.lock();
        let Some(_folder_lock) = lock.take() else { return Ok(()) };
        self.status.close();
        if let Some(reader) = &self.reader {
            reader.lock().close();
            return Ok(());
        }
        self.pool().remove_client(&self.client);
        self.scheduler.lock().enter(Phase::Closing);
        self.changed.notify_all();

        let result = last_work(self);
        for log in self.versions.all_logs() {
            log.release_room();
            log.withdraw_limit();
        }
        self.disk.close();
        self.memtables.release_retired();
        if let Some(account) = &self.account {
            account.close();
        }
        log::info!("{}: closed", self.path().display());
        result
    }

    fn save_for_next_open(&self) -> Result<()> {
        let mut turn = self.pipeline.take_last_turn();
        let _ = turn.drain();
        let synced = self.sync_logs();
        if synced.is_ok() {
            if self.is_worth_flushing_at_close() {
                self.note_harmless(self.freeze(&mut turn, 0, BatchSize::default(), FlushReason::Close));
            }
            drop(turn);
            self.do_share_of_background_work();
        } else {
            drop(turn);
        }
        self.stop_background_work();
        if synced.is_ok() {
            self.note_harmless(self.tidy_up());
        }
        self.context.files.notice_ended_pins();
        self.note_harmless(self.context.files.delete_obsolete());
        synced.and(self.status.check_not_stopped())?;
        self.refresh_disk();
        self.check_all_files_exist()
    }

    fn has_written(&self) -> bool {
        self.context.metrics.counted(Count::Commits) > 0
    }

    fn is_worth_flushing_at_close(&self) -> bool {
        let is_large = self.view().active.used_bytes() > FLUSH_AT_CLOSE_BYTES;
        let deletes_ranges = self.view().active.visible.load().range_tombstones().next().is_some();
        is_large || (self.has_written() && (deletes_ranges || self.memtable_hides_much()))
    }

    /// Step 4, in this thread.
    fn do_share_of_background_work(&self) {
        let mut scheduler = self.scheduler.lock();
        // Slices go on while there is room for about one more within the size of a full one.
        let read_limit = scheduler.compactions().bytes_read() + self.space_plan().max_slice_bytes() / 2;
        loop {
            self.reschedule_locked(&mut scheduler);
            let may_rewrite = !scheduler.is_running(Job::Compact) && scheduler.compactions().bytes_read() < read_limit;
            if let Some(task) = scheduler.start(|job| may_rewrite || !matches!(job, Job::Compact | Job::CollectValues))
            {
                drop(scheduler);
                // It has been logged, and what it was to do is left for the next open.
                let _ = self.run(task);
                scheduler = self.scheduler.lock();
            } else if scheduler.is_anything_running() {
                scheduler = self.wait_for_change(scheduler, Duration::from_secs(1));
            } else {
                return;
            }
        }
    }

    fn stop_background_work(&self) {
        let mut scheduler = self.scheduler.lock();
        scheduler.enter(Phase::Closed);
        while scheduler.is_anything_running() {
            scheduler = self.wait_for_change(scheduler, Duration::from_secs(1));
        }
    }

    fn tidy_up(&self) -> Result<()> {
        self.status.check_not_stopped()?;
        self.status.guard(|| self.versions.active_log().map_or(Ok(()), |active| active.finish()))?;
        // An estimate that is not stored would be made again by the next open.
        let plan = self.space_plan();
        let is_unmeasured = |Notes { backlog, .. }| {
            plan.is_worth_estimating(backlog.unmeasured_bytes)
                || plan.are_values_worth_estimating(backlog.unmeasured_value_bytes)
        };
        let stored = self.versions.stored_notes();
        let has_new_estimate = is_unmeasured(stored) && !is_unmeasured(self.notes());
        // Deadlines in tables need no care: their flush has stored a later time than their writes'.
        let has_new_deadlines = self.has_written() && self.view().active.first_deadline_ms() != u64::MAX;
        if has_new_estimate || self.clock.has_outrun(&stored.clock, has_new_deadlines) {
            self.install(Edit::Notes)?;
        }
        self.save_notes_if_changed()
    }

    fn check_all_files_exist(&self) -> Result<()> {
        let present: HashSet<_> = self.folder().files()?.into_iter().collect();
        let missing = self.versions.inspect(|_, names| names.into_iter().find(|name| !present.contains(name)));
        missing.map_or(Ok(()), |name| Err(self.folder().missing(name)))
    }

    /// For a step that loses nothing by failing. If the failure is in doubt, the status has it.
    fn note_harmless(&self, result: Result<()>) {
        if let Err(error) = result {
            log::warn!("{}: some work is left for the next open: {error}", self.path().display());
        }
    }
}
