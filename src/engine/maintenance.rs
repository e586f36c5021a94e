//! Syncing, waiting for idleness, and keeping the manifest's notes current.

use super::Engine;
use super::edit::Edit;
use super::jobs::Job;
use super::scheduler::Caller;
use crate::compaction::estimate_garbage;
use crate::env::FileName;
use crate::error::{Error, ErrorKind, Result};
use crate::tree::Run;
use crate::wal::Log;

impl Engine {
    /// Puts every write that has returned on the device.
    pub(crate) fn sync(&self) -> Result<()> {
        self.check_open()?;
        if self.status.is_read_only() { Ok(()) } else { self.pipeline.share_sync(|| self.sync_logs()) }
    }

    /// If writing has stopped, that is reported, but the writes from before are synced all the same.
    pub(super) fn sync_logs(&self) -> Result<()> {
        let logs = self.versions.current_logs();
        // A synced log implies that all older ones are. Reading the ends newest first finds a log
        // sealed if a later one has records, and the syncs then go oldest first.
        let mut ends: Vec<_> = logs.iter().rev().map(|log| log.end()).collect();
        ends.reverse();
        self.status.guard(|| {
            logs.iter().zip(ends).try_for_each(|(log, end)| log.sync_to(end))?;
            logs.iter().try_for_each(|log| self.check_still_there(log))
        })?;
        self.status.check_not_stopped()
    }

    /// Writes to a file that someone has removed succeed, and are lost at the close.
    fn check_still_there(&self, log: &Log) -> Result<()> {
        let is_still_needed = || self.versions.current_logs().iter().any(|current| current.number == log.number);
        let missing = if !log.is_in(self.folder())? && is_still_needed() {
            FileName::Log(log.number)
        } else if !log.values.is_in_folder()? && is_still_needed() {
            FileName::Values(log.number)
        } else if self.folder().status(FileName::Manifest)?.is_none() {
            FileName::Manifest
        } else {
            return Ok(());
        };
        let message = "this file was removed or replaced while the database was open";
        Err(Error::about(ErrorKind::Corrupt, &self.folder().path_of(missing), message).in_doubt())
    }

    /// Has the runs settled, and waits until no background work is due.
    pub(crate) fn wait_idle(&self) -> Result<()> {
        if self.status.is_read_only() {
            return self.check_open();
        }
        self.check_writable()?;
        if self.memtable_has_dead_rows() || self.memtable_hides_much() {
            self.flush()?;
        }
        self.context.files.notice_ended_pins();
        let _callers = (self.announce(Caller::Settling), self.announce(Caller::Waiting));
        let needs = Job::ALL.into_iter().filter(|&job| job != Job::Tick).collect::<Vec<_>>();
        self.wait_until(&needs, |scheduler| scheduler.is_idle()).map(drop)
    }

    /// Whether the active memtable has range deletes, expired rows or a good share of tombstones.
    pub(super) fn memtable_has_dead_rows(&self) -> bool {
        let view = self.view();
        let keys = Run::totals_of(&view.runs).keys + view.active.key_count() as u64;
        view.active.visible.load().range_tombstones().next().is_some()
            || view.active.first_deadline_ms() <= self.clock.proven_ms()
            || view.active.tombstone_count() as u64 * 8 > keys
    }

    /// Whether the active memtable hides so much that flushing it would start work to free space.
    pub(super) fn memtable_hides_much(&self) -> bool {
        self.memtable_hides_much_of_tables() || self.memtable_hides_many_values()
    }

    fn memtable_hides_much_of_tables(&self) -> bool {
        let (state, plan) = (self.read_state(), self.space_plan());
        let largest_entry_bytes = Run::totals_of(&state.view.runs).largest_entry_bytes;
        let most_hidden = (state.view.active.key_count() as u64).saturating_mul(largest_entry_bytes);
        plan.is_worth_flushing(most_hidden)
            && plan.is_worth_flushing(
                estimate_garbage(&self.context, &state, self.clock.proven_ms(), 0).hidden_by_memtables,
            )
    }

    /// Writes the manifest if the next open would otherwise have the wrong settings or time.
    pub(super) fn save_notes_if_changed(&self) -> Result<()> {
        let stored = self.versions.stored_notes();
        if stored.settings != self.config.settings
            || self.clock.has_moved_from(&stored.clock)
            || self.has_history_to_store()
        {
            self.install(Edit::Notes)?;
        }
        Ok(())
    }
}
