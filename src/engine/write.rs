//! The path of a write.
//!
//! 1. Large values are compressed, and the write controller may hold the writer back. Neither
//!    happens with the turn held.
//! 2. It takes the turn, and makes room in the memtable: by a larger copy, or by freezing it.
//! 3. It appends the large values to the log's value file, commits, and waits on its ticket.

use std::sync::atomic::Ordering;

use super::Engine;
use super::controller::{Admission, Cause, Pressure, admit};
use super::jobs::{FlushReason, Job};
use super::pipeline::{Ticket, Turn};
use super::scheduler::{Caller, Scheduler};
use crate::encoding::{Entries, each_entry};
use crate::error::{Error, Result};
use crate::memtable::BatchSize;
use crate::options::Durability;
use crate::resources::Account;
use crate::values::Staged;

/// A value file counts as no fuller than this when the pace is set. Small writes can go on long after it is full.
const MAX_VALUE_FILE_SHARE: f64 = 0.875;

/// What the write controller needs to know of a write.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand<'a> {
    pub(super) entries: Option<&'a Entries>,
    pub(super) needs_memtable: bool,
    /// How many pauses it owes for its size.
    pub(super) pauses: u32,
}

/// Entries on their way to a commit.
pub(super) struct Write<'a> {
    given: &'a Entries,
    /// The same with their large values taken out, if they have any.
    staged: Option<Box<Staged>>,
}

impl Write<'_> {
    /// What the log and the memtable get.
    #[inline]
    fn entries(&self) -> &Entries {
        self.staged.as_ref().map_or(self.given, |staged| staged.entries())
    }

    /// What the value file gets.
    #[inline]
    fn value_bytes(&self) -> u64 {
        self.staged.as_ref().map_or(0, |staged| staged.record_bytes())
    }

    /// Step 3, up to the wait.
    #[inline]
    pub(super) fn commit(mut self, turn: Turn<'_>, durability: Durability) -> Result<Ticket> {
        if let Some(staged) = &mut self.staged {
            staged.append_to(turn.value_log())?;
        }
        turn.commit(self.entries(), durability)
    }
}

impl Engine {
    #[inline]
    pub(super) fn stage<'a>(&self, entries: &'a Entries) -> Write<'a> {
        Write { given: entries, staged: self.separate_values(entries) }
    }

    /// `None` unless `entries` have a large value.
    #[inline]
    pub(super) fn separate_values(&self, entries: &Entries) -> Option<Box<Staged>> {
        let min_bytes = self.config.min_separated_bytes;
        if entries.bytes().len() < min_bytes {
            return None;
        }
        Staged::new(entries, min_bytes, self.config.settings.compression, self.pool()).map(Box::new)
    }

    /// Commits `entries` unless `check`, which runs while nobody else can write, objects.
    #[inline]
    pub(crate) fn write(
        &self,
        entries: &Entries,
        durability: Durability,
        check: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let attempt = || self.pipeline.wait(self.submit(entries, durability, |_| check())?);
        match attempt() {
            Err(error) if self.has_made_room_after(&error) => attempt(),
            result => result,
        }
    }

    /// One try at a [`write`](Self::write), up to the wait on its ticket.
    #[inline]
    pub(super) fn submit(
        &self,
        entries: &Entries,
        durability: Durability,
        before_commit: impl FnOnce(&mut Turn<'_>) -> Result<()>,
    ) -> Result<Ticket> {
        let write = self.stage(entries);
        let mut turn = self.begin_write(&write)?;
        before_commit(&mut turn)?;
        write.commit(turn, durability)
    }

    /// If `error` is for lack of space, gives up the reserve. True if a write may now get further.
    #[cold]
    pub(super) fn has_made_room_after(&self, error: &Error) -> bool {
        if !error.is_out_of_space() || self.status.check_not_stopped().is_err() {
            return false;
        }
        let has_released = self.disk.release_reserve();
        self.refresh_disk();
        // A background job may have given it up first.
        let may_get_further = has_released || self.disk.is_unreserved();
        if may_get_further {
            // The write then waits for the work that frees space.
            self.scheduler.lock().forget_lack_of_space();
            self.reschedule();
        }
        may_get_further
    }

    /// Steps 1 and 2.
    #[inline]
    pub(super) fn begin_write(&self, write: &Write<'_>) -> Result<Turn<'_>> {
        let bytes = write.entries().bytes().len() + write.value_bytes() as usize;
        self.take_turn_for(write, self.controller.pauses_for(bytes))
    }

    /// The same with a given number of pauses, for a write that has made its own already.
    #[inline]
    pub(super) fn take_turn_for(&self, write: &Write<'_>, pauses: u32) -> Result<Turn<'_>> {
        let (batch, value_bytes) = (BatchSize::of(write.entries()), write.value_bytes());
        let mut demand = Demand { entries: Some(write.entries()), needs_memtable: false, pauses };
        self.store_epoch()?;
        loop {
            let is_short_of_room =
                self.disk.is_unreserved() || self.account.as_ref().is_some_and(Account::is_over_limit);
            if demand.needs_memtable || demand.pauses > 0 || is_short_of_room {
                self.hold_back(demand)?;
            }
            let mut turn = self.pipeline.take_turn()?;
            let has_value_room = value_bytes == 0 || self.make_room_for_values(&mut turn, batch, value_bytes)?;
            if has_value_room && self.make_room(&mut turn, batch)? {
                self.prepare_ahead(&mut turn, batch);
                return Ok(turn);
            }
            demand = Demand { needs_memtable: true, pauses: 0, ..demand };
        }
    }

    /// Step 1: returns once the write may go on.
    #[cold]
    pub(super) fn hold_back(&self, demand: Demand<'_>) -> Result<()> {
        self.check_writable()?;
        let since = self.scheduler.lock().next_attempt();
        let mut stall = None;
        loop {
            let meets_full_disk = self.disk.is_unreserved() && demand.entries.is_some_and(stores_rows);
            if meets_full_disk {
                self.refresh_disk();
            }
            let mut scheduler = self.scheduler.lock();
            self.check_writable()?;
            let pressure = Pressure {
                is_out_of_disk: meets_full_disk && self.disk.is_full(),
                is_short_of_disk: demand.entries.is_some() && self.disk.is_unreserved(),
                is_over_memory: demand.entries.is_some() && self.account.as_ref().is_some_and(Account::is_over_limit),
                needs_memtable: demand.needs_memtable,
                ..self.pressure(&mut scheduler)
            };
            let cause = match admit(pressure) {
                Admission::Slow { .. } if demand.pauses > 0 => {
                    self.set_pace(&mut scheduler);
                    self.controller.pause(demand.pauses, |time| drop(self.wait_for_change(scheduler, time)));
                    return Ok(());
                }
                Admission::Go | Admission::Slow { .. } => return Ok(()),
                Admission::Refuse => return Err(self.disk.full_error()),
                Admission::Wait(cause) => cause,
            };
            if stall.is_none() {
                drop(scheduler);
                stall = Some((self.controller.stall(cause), self.announce(Caller::Waiting)));
            } else if let Some(account) = self.account.as_ref().filter(|_| cause == Cause::Memory) {
                drop(scheduler);
                account.wait_for_room(self.pool());
            } else {
                let needs: &[Job] = if cause == Cause::Memtables { &[Job::Flush] } else { &[] };
                drop(self.wait_for_jobs(scheduler, needs, since)?);
            }
        }
    }

    /// How far behind the background work is.
    pub(super) fn pressure(&self, scheduler: &mut Scheduler) -> Pressure {
        let view = self.view();
        let has_work = Job::ALL.into_iter().filter(|job| job.can_free_space()).any(|job| scheduler.is_under_way(job));
        let plan = self.space_plan();
        let share = |bytes: u64| bytes as f64 / plan.memtable_bytes.max(view.active.capacity() as u64) as f64;
        let value_share = share(self.versions.active_log().map_or(0, |log| log.values.end())).min(MAX_VALUE_FILE_SHARE);
        Pressure {
            filled_share: share(view.active.contents().memtable_bytes() as u64).max(value_share),
            frozen_memtables: view.frozen.len(),
            runs: view.runs.len(),
            waiting_runs: scheduler.compactions().waiting_runs(&view.runs),
            garbage: plan.garbage_level(),
            is_compacting: has_work && scheduler.failure_of(Job::Compact).is_none(),
            is_freeing_space: has_work,
            ..Pressure::default()
        }
    }

    /// Step 2. False if that takes a new memtable, and the write controller allows none now.
    #[inline]
    fn make_room(&self, turn: &mut Turn<'_>, batch: BatchSize) -> Result<bool> {
        if turn.memtable().fits(batch) && !self.pipeline.has_failed_writes() {
            return Ok(true);
        }
        self.change_memtable(turn, batch)
    }

    /// The same for the log's value file, which is held to the size of a memtable.
    #[cold]
    fn make_room_for_values(&self, turn: &mut Turn<'_>, batch: BatchSize, value_bytes: u64) -> Result<bool> {
        let used_bytes = turn.value_log().end();
        let limit = self.memtable_limit.load(Ordering::Relaxed);
        if used_bytes == 0 || used_bytes + value_bytes <= limit {
            if (used_bytes..used_bytes + value_bytes).contains(&(limit / 2)) {
                self.want(Job::PrepareLog);
            }
            return Ok(true);
        }
        if !self.may_freeze() {
            return Ok(false);
        }
        let size = self.memtables.size_for(batch, limit as usize);
        self.freeze(turn, size, batch, FlushReason::Full).map(|()| true)
    }

    #[cold]
    fn change_memtable(&self, turn: &mut Turn<'_>, batch: BatchSize) -> Result<bool> {
        self.finish_pending_writes(turn)?;
        let memtable = turn.memtable().clone();
        if memtable.fits(batch) {
            return Ok(true);
        }
        let limit = self.space_plan().memtable_bytes as usize;
        let contents = memtable.contents() + batch;
        let size = self.memtables.size_for(contents, limit);
        let can_grow = contents.memtable_bytes() <= limit && self.can_afford(size);
        if can_grow || memtable.used_bytes() == 0 {
            let larger = self.memtables.allocate(size, contents, memtable.generation)?;
            memtable.grow_into(&larger);
            self.versions.replace_active(larger.clone());
            turn.replace_memtable(larger);
            self.reschedule();
            return Ok(true);
        }
        if !self.may_freeze() {
            return Ok(false);
        }
        // A writer that has filled one memtable is likely to fill the next.
        let is_full = contents.memtable_bytes() > limit;
        let next_size = if is_full && self.can_afford(limit) { limit } else { self.memtables.size_for(batch, limit) };
        let reason = if is_full { FlushReason::Full } else { FlushReason::Memory };
        self.freeze(turn, next_size, batch, reason).map(|()| true)
    }

    fn can_afford(&self, memtable_bytes: usize) -> bool {
        self.account.as_ref().is_none_or(|account| account.can_afford(memtable_bytes))
    }

    /// Whether the write controller allows one more memtable.
    pub(super) fn may_freeze(&self) -> bool {
        let pressure = Pressure { needs_memtable: true, ..self.pressure(&mut self.scheduler.lock()) };
        !matches!(admit(pressure), Admission::Wait(_))
    }

    /// Leaves the memtable with only visible writes: it waits for those that await their group, and
    /// takes back those that could not be written.
    pub(super) fn finish_pending_writes(&self, turn: &mut Turn<'_>) -> Result<()> {
        turn.drain()?;
        if self.pipeline.has_failed_writes() {
            let spoiled = turn.memtable().clone();
            // The skipped generation tells transactions that they may have read what never was.
            let clean = self.memtables.allocate(spoiled.capacity(), spoiled.contents(), spoiled.generation + 2)?;
            clean.copy_from(&spoiled);
            self.versions.replace_active(clean.clone());
            turn.replace_memtable(clean);
        }
        Ok(())
    }

    /// Freezes the active memtable, and goes on in one of `size` bytes with room for `batch`.
    pub(super) fn freeze(&self, turn: &mut Turn<'_>, size: usize, batch: BatchSize, reason: FlushReason) -> Result<()> {
        self.finish_pending_writes(turn)?;
        let frozen = turn.memtable().clone();
        let memtable = self.memtables.allocate(size, batch, frozen.generation + 1)?;
        self.prepare_next_log(0)?;
        turn.seal_log()?;
        self.scheduler.lock().add_flush_reason(reason);
        frozen.precede(&memtable);
        let log = self.versions.freeze(memtable.clone());
        turn.switch_to(memtable, log);

        let read_work = self.context.metrics.read_work();
        let mut scheduler = self.scheduler.lock();
        scheduler.compactions().note_freeze(frozen.key_count() as u64, read_work);
        self.reschedule_locked(&mut scheduler);
        Ok(())
    }

    /// This is normally done ahead of time in the background, so that no write waits for its syncs.
    fn prepare_next_log(&self, room_bytes: u64) -> Result<()> {
        self.versions.prepare_next_log(room_bytes, |edit| self.install(edit).map(drop))
    }

    /// The job that does so once the active memtable is half full. It expects the next log to grow as
    /// large as the active one will.
    pub(super) fn prepare_next_log_ahead(&self) -> Result<()> {
        let half = self.versions.active_log().filter(|_| !self.space_plan().is_tight()).map_or(0, |log| log.end());
        let half = half.min(self.config.write_buffer_bytes as u64 / 2);
        self.prepare_next_log(2 * half + half / 8)
    }

    /// Has the workers get ready what the coming writes will need.
    #[inline]
    fn prepare_ahead(&self, turn: &mut Turn<'_>, batch: BatchSize) {
        let is_last_size = turn.memtable().capacity() >= self.config.write_buffer_bytes;
        if is_last_size && turn.has_just_passed_half() {
            self.want(Job::PrepareLog);
        }
        if turn.memtable().plan_prefault(batch) {
            self.want(Job::Prefault);
        }
    }
}

fn stores_rows(entries: &Entries) -> bool {
    each_entry(entries.bytes()).any(|entry| entry.kind.is_put())
}
