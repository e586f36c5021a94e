//! What is done once a second.

use std::sync::atomic::Ordering;

use super::Engine;
use super::jobs::FlushReason;
use crate::error::Result;
use crate::metrics::Count;
use crate::table::Table;
use crate::tree::Run;

/// While writes go on, the memtable is checked for deletes this often, in seconds.
const GARBAGE_CHECK_SECONDS: u64 = 60;
/// Value files are checked this often for expired values that are still there.
const EXPIRY_CHECK_SECONDS: u64 = 10;
/// While indexes take too much memory, those that went unused for this many seconds are dropped.
const INDEX_IDLE_SECONDS: u64 = 10;

impl Engine {
    pub(super) fn run_tick(&self) -> Result<()> {
        // Synced writes need no sync, but the log's header then covers their last group too.
        self.sync_logs()?;
        self.context.files.notice_ended_pins();
        self.refresh_disk();
        self.drop_idle_indexes();
        if self.scheduler.lock().second().is_multiple_of(EXPIRY_CHECK_SECONDS) {
            self.estimate_if_values_expired();
        }

        let view = self.view();
        let (position, total_bytes) =
            ((view.active.generation, view.active.used_bytes()), Run::totals_of(&view.runs).file_bytes);
        let has_frozen = !view.frozen.is_empty();
        drop(view);
        let mut scheduler = self.scheduler.lock();
        let paused_seconds = scheduler.seconds_at(position);
        let compactions = scheduler.compactions();
        let metrics = &self.context.metrics;
        compactions.note_reads(metrics.read_work(), metrics.counted(Count::Writes), total_bytes);
        let (is_quiet, since_freeze) = (compactions.is_quiet(), compactions.seconds_since_freeze());
        drop(scheduler);

        if is_quiet {
            self.memtables.release_retired();
        }
        // Deletes give space back only once they are flushed. That waits for a pause in the writes.
        let is_overdue = since_freeze > 0 && since_freeze % GARBAGE_CHECK_SECONDS == 0;
        let has_news = paused_seconds == 1 || is_overdue || (paused_seconds == 0 && self.disk.is_full());
        let is_worth_flushing =
            (has_news || paused_seconds > 0) && self.memtable_has_dead_rows() || has_news && self.memtable_hides_much();
        if is_worth_flushing && !has_frozen {
            self.freeze_in_background(FlushReason::Garbage)?;
        }
        self.save_notes_if_changed()
    }

    /// Looks at the disk, and keeps enough of it aside to fill the memtable with deletes, flush the
    /// logs and rewrite one file.
    pub(super) fn refresh_disk(&self) {
        let view = self.view();
        let value_files = view.values.files().iter().map(|file| file.meta.size());
        let largest_file = value_files.fold(Run::totals_of(&view.runs).largest_file_bytes, u64::max);
        let memtable_bytes = view.active.capacity() as u64;
        drop(view);
        self.disk.refresh(memtable_bytes + self.versions.log_bytes() + largest_file);
    }

    fn drop_idle_indexes(&self) {
        let Some(account) = &self.account else { return };
        let are_too_many = account.report_indexes(self.context.index_bytes.load(Ordering::Relaxed));
        if are_too_many && self.scheduler.lock().second().is_multiple_of(INDEX_IDLE_SECONDS) {
            self.versions.change_tables(Table::without_idle_index);
        }
    }
}
