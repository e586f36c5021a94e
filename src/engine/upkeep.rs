//! Upkeep that users ask for, and that the timer does each second.

use super::Engine;
use super::commit::Writer;
use super::schedule::{Job, QUIET_TICKS, Task};
use crate::error::Result;
use crate::memtable::BatchSize;

/// A memtable with garbage is flushed when writes pause, or else after this many seconds.
const MAX_GARBAGE_TICKS: u32 = 60;

impl Engine {
    /// Puts every write that has returned on the device.
    pub(crate) fn sync(&self) -> Result<()> {
        self.check_open()?;
        if self.options.read_only {
            return Ok(());
        }
        self.sync_logs()
    }

    /// An earlier failure is reported, but the writes that came before it are synced all the same.
    pub(super) fn sync_logs(&self) -> Result<()> {
        let health = self.check_healthy();
        // A synced log vouches for all older ones. So the ends are read newest first, which finds
        // a log sealed if a later one has records, and the syncs go oldest first.
        let logs = self.schedule.lock().logs.clone();
        let ends: Vec<_> = logs.iter().rev().map(|log| (log, log.end())).collect();
        health.and(self.or_stop(|| ends.into_iter().rev().try_for_each(|(log, end)| log.sync_to(end))))
    }

    pub(crate) fn flush(&self) -> Result<()> {
        let generation = self.freeze_if_used(&mut *self.take_turn()?)?;
        self.await_flushes_before(generation)
    }

    /// Returns the generation of the now empty active memtable.
    pub(super) fn freeze_if_used(&self, writer: &mut Writer) -> Result<u64> {
        if writer.memtable.used_bytes() > 0 {
            self.rotate(writer, BatchSize::default())?;
        }
        Ok(writer.memtable.generation)
    }

    pub(super) fn await_flushes_before(&self, generation: u64) -> Result<()> {
        self.wait_until(|_, view| view.frozen.last().is_none_or(|oldest| oldest.memtable.generation >= generation))
            .map(drop)
    }

    pub(crate) fn wait_idle(&self) -> Result<()> {
        if self.options.read_only {
            return self.check_open();
        }
        if self.memtable_has_garbage() {
            self.flush()?;
        }
        self.schedule.lock().settlers += 1;
        self.changed.notify_all();
        let result =
            self.wait_until(|schedule, _| !schedule.is_at_work() && self.due_job(schedule).is_none()).map(drop);
        self.schedule.lock().settlers -= 1;
        result
    }

    pub(crate) fn compact(&self) -> Result<()> {
        self.flush()?;
        self.schedule.lock().compactors += 1;
        let free = self.wait_until(|schedule, _| schedule.count(Task::Merge) == 0);
        let mut schedule = free.inspect_err(|_| self.schedule.lock().compactors -= 1)?;
        schedule.compactors -= 1;
        let runs = self.view.load().runs.clone();
        self.run_as(schedule, Job { task: Task::Merge, inputs: 0..runs.len(), runs }, |job| {
            self.or_stop(|| self.merge(job, true))
        })?;
        self.wait_until(|schedule, _| !self.context.has_trash() && schedule.count(Task::Sweep) == 0).map(drop)
    }

    /// Whether flushing the active memtable would give space back.
    fn memtable_has_garbage(&self) -> bool {
        let view = self.view.load();
        let stored_keys: u64 = view.runs.iter().map(|run| run.key_count()).sum();
        view.active.applied.load().range_tombstones().next().is_some()
            || view.active.first_deadline_ms() <= self.context.now_ms()
            || view.active.tombstone_count() as u64 * 8 > stored_keys + view.active.key_count() as u64
    }

    pub(crate) fn tick(&self) -> Result<()> {
        // Synced writes need no sync, but the header then vouches for the last group too.
        self.sync()?;
        self.check_writable()?;
        let may_flush = {
            let (mut schedule, view) = (self.schedule.lock(), self.view.load());
            schedule.ticks_since_freeze = schedule.ticks_since_freeze.saturating_add(1);
            if schedule.ticks_since_freeze >= QUIET_TICKS {
                schedule.retired = None;
            }
            let has_paused =
                std::mem::replace(&mut schedule.bytes_at_tick, view.active.used_bytes()) == view.active.used_bytes();
            // Work can fall due by the clock alone, or by a reader letting go of a table.
            self.changed.notify_all();
            (has_paused || schedule.ticks_since_freeze >= MAX_GARBAGE_TICKS) && view.frozen.is_empty()
        };
        // The timer waits for neither a writer nor a merge: the next second's sync depends on it.
        if may_flush
            && self.memtable_has_garbage()
            && let Some(mut writer) = self.writer.try_lock().filter(|writer| writer.memtable.used_bytes() > 0)
        {
            self.freeze(&mut writer, BatchSize::default())?;
        }
        Ok(())
    }

    /// The size of the logs and the manifest.
    pub(crate) fn journal_bytes(&self) -> u64 {
        let schedule = self.schedule.lock();
        schedule.manifest_bytes + schedule.logs.iter().chain(&schedule.spare).map(|log| log.disk_bytes()).sum::<u64>()
    }
}
