//! Freezing the active memtable and moving on to the next log.

use std::sync::Arc;

use super::Engine;
use super::commit::Writer;
use crate::compaction::CompactionMode;
use crate::error::Result;
use crate::memtable::{BatchSize, Memtable, MemtableSnapshot};
use crate::options::Durability;
use crate::table::Count;
use crate::tree::View;
use crate::wal::Log;

/// Writers slow down at this many frozen memtables, and wait when they would need one more.
pub(super) const MAX_FROZEN: usize = 2;
/// Writers slow down at more than this many runs.
pub(super) const SLOWDOWN_RUNS: usize = 20;
/// Writers wait for merges at this many runs.
const STOP_RUNS: usize = 32;

impl Engine {
    /// Gives the writer an empty memtable with at least `room`, once background work allows.
    #[cold]
    pub(super) fn rotate(&self, writer: &mut Writer, room: BatchSize) -> Result<()> {
        if writer.memtable.used_bytes() == 0 {
            writer.memtable = self.next_memtable(writer, room, 1)?;
            self.publish(&mut self.schedule.lock(), |view| view.active = writer.memtable.clone());
            return Ok(());
        }
        self.wait_until(|schedule, view| {
            view.frozen.len() < MAX_FROZEN && self.has_few_runs(schedule, view, STOP_RUNS)
        })
        .map(drop)?;
        self.freeze(writer, room)
    }

    /// For those who add runs without filling memtables, and so meet no back-pressure.
    pub(super) fn await_few_runs(&self) -> Result<()> {
        self.wait_until(|schedule, view| self.has_few_runs(schedule, view, SLOWDOWN_RUNS)).map(drop)
    }

    pub(super) fn next_memtable(&self, writer: &Writer, room: BatchSize, generations: u64) -> Result<Arc<Memtable>> {
        let mut schedule = self.schedule.lock();
        schedule.to_prefault = None;
        let retired = schedule.retired.take();
        drop(schedule);
        Memtable::reusing(
            retired,
            self.options.write_buffer_size,
            room,
            self.context.seed,
            writer.memtable.generation + generations,
        )
    }

    pub(super) fn freeze(&self, writer: &mut Writer, room: BatchSize) -> Result<()> {
        self.drain_group()?;
        let memtable = self.next_memtable(writer, room, 1)?;
        self.check_healthy()?;
        self.prepare_spare()?;
        if let Some(log) = &writer.log {
            self.or_stop(|| {
                log.seal()?;
                // A synced record in the next log will vouch for all of this one.
                if self.options.durability == Durability::Synced { log.sync_to(log.end()) } else { Ok(()) }
            })?;
        }
        let mut schedule = self.schedule.lock();
        let frozen = MemtableSnapshot::applied(std::mem::replace(&mut writer.memtable, memtable));
        (writer.log, writer.has_asked_for_spare) = (schedule.spare.take(), false);
        schedule.logs.extend(writer.log.clone());
        schedule.was_frozen_early = room.entries == 0;
        let filter_checks = self.context.total(Count::ReadsSkipped) + self.context.total(Count::FilterMaybes);
        let is_read_much = filter_checks - schedule.filter_checks_at_freeze > frozen.memtable.key_count() as u64;
        schedule.pace = if is_read_much { CompactionMode::ReadingAndWriting } else { CompactionMode::MostlyWriting };
        (schedule.filter_checks_at_freeze, schedule.ticks_since_freeze, schedule.wants_spare) =
            (filter_checks, 0, false);
        self.publish(&mut schedule, |view: &mut View| {
            view.active = writer.memtable.clone();
            view.frozen.insert(0, frozen);
        });
        Ok(())
    }

    /// Makes sure that the next log exists and is in the manifest. This is normally done ahead of
    /// time in the background, so that no write waits for its syncs.
    pub(super) fn prepare_spare(&self) -> Result<()> {
        if self.schedule.lock().spare.is_some() {
            return Ok(());
        }
        let _installing = self.installing.lock();
        if self.schedule.lock().spare.is_some() {
            return Ok(());
        }
        self.check_healthy()?;
        self.or_stop(|| {
            let spare = Arc::new(Log::create(&self.context.folder, self.context.take_number(), self.context.seed)?);
            let mut logs = self.schedule.lock().log_numbers();
            logs.push(spare.number);
            self.write_manifest(logs, &self.view.load_full().runs)?;
            self.schedule.lock().spare = Some(spare);
            Ok(())
        })
    }
}
