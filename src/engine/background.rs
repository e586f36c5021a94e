//! Joins the scheduler to the pool: asking for workers, running their jobs, and waiting for them.

use std::time::Duration;

use super::Engine;
use super::controller::MAX_FROZEN;
use super::jobs::{FlushReason, Job};
use super::scheduler::{Attempt, Caller, Scheduler, Task};
use crate::error::{Error, ErrorKind, Result};
use crate::memtable::Memtable;
use crate::metrics::Total;
use crate::resources::{Account, MemtableUse};
use crate::threads::{Client, MutexGuard, Priority};

/// A waiter also looks this often without being woken, since a writer that stops the database wakes nobody.
const PATIENCE: Duration = Duration::from_secs(1);

impl Client for Engine {
    fn work(&self, priority: Priority) {
        match priority {
            Priority::AsyncRead => return self.run_async_reads(),
            Priority::AsyncWrite => return self.run_async_writes(),
            _ => {}
        }
        let mut scheduler = self.scheduler.lock();
        self.update_wants(&mut scheduler);
        let task = scheduler.start_for_worker(priority);
        // There may be work for a further worker.
        self.reschedule_locked(&mut scheduler);
        drop(scheduler);
        if let Some(task) = task {
            let _ = self.run(task);
        }
    }

    fn tick(&self) {
        let mut scheduler = self.scheduler.lock();
        scheduler.count_second();
        scheduler.want(Job::Tick);
        self.reschedule_locked(&mut scheduler);
    }
}

/// Counts as a [`Caller`] until it is dropped.
pub(super) struct Announced<'a> {
    engine: &'a Engine,
    caller: Caller,
}

impl Drop for Announced<'_> {
    fn drop(&mut self) {
        let mut scheduler = self.engine.scheduler.lock();
        scheduler.remove_caller(self.caller);
        self.engine.reschedule_locked(&mut scheduler);
    }
}

impl Engine {
    pub(super) fn announce(&self, caller: Caller) -> Announced<'_> {
        let mut scheduler = self.scheduler.lock();
        scheduler.add_caller(caller);
        self.reschedule_locked(&mut scheduler);
        Announced { engine: self, caller }
    }

    pub(super) fn want(&self, job: Job) {
        let mut scheduler = self.scheduler.lock();
        scheduler.want(job);
        self.reschedule_locked(&mut scheduler);
    }

    pub(super) fn reschedule(&self) {
        self.reschedule_locked(&mut self.scheduler.lock());
    }

    /// Call after anything has changed. It works out what is due, and tells all who need to know.
    pub(super) fn reschedule_locked(&self, scheduler: &mut Scheduler) {
        self.update_wants(scheduler);
        self.set_pace(scheduler);
        if let Some(account) = &self.account {
            account.report(self.memtable_use(scheduler));
        }
        self.changed.notify_all();
    }

    /// Sets how much the writers are slowed down, and asks for the workers that are then due.
    pub(super) fn set_pace(&self, scheduler: &mut Scheduler) {
        self.controller.update(self.pressure(scheduler));
        scheduler.are_writers_held = self.controller.is_slowing_much();
        for priority in scheduler.take_requests() {
            self.pool().request(self.client.clone(), priority);
        }
    }

    fn update_wants(&self, scheduler: &mut Scheduler) {
        // Nothing in this list is named by a manifest that could last, so it may go even after a stop.
        scheduler.want_if(Job::DeleteObsolete, self.context.files.has_obsolete());
        if self.status.check_not_stopped().is_err() {
            scheduler.give_up();
            return;
        }
        let frozen_count = self.view().frozen.len();
        scheduler.want_if(Job::Flush, frozen_count > 0);
        let wants_memory = self.is_flush_requested() || scheduler.failure_of(Job::Freeze).is_some();
        scheduler.want_if(Job::Freeze, wants_memory && frozen_count < MAX_FROZEN);

        let plan = self.space_plan();
        let compactions = scheduler.compactions();
        let is_outdated =
            compactions.is_estimate_stale() || plan.is_worth_estimating(compactions.backlog().unmeasured_bytes);
        scheduler.want_if(Job::EstimateGarbage, is_outdated);
        self.update_value_wants(scheduler, &plan);
        if scheduler.may_compact() {
            self.start_due_compaction(scheduler, &plan);
            let has_compaction = !scheduler.compactions().is_empty();
            scheduler.want_if(Job::Compact, has_compaction);
        }
    }

    fn is_flush_requested(&self) -> bool {
        self.account.as_ref().is_some_and(Account::is_flush_requested)
    }

    fn memtable_use(&self, scheduler: &Scheduler) -> MemtableUse {
        let view = self.view();
        let active = view.active.full_memory_bytes();
        let frozen = view.frozen.iter().map(|frozen| &*frozen.memtable).map(Memtable::full_memory_bytes).sum();
        let is_failing = [Job::Freeze, Job::Flush].into_iter().any(|job| scheduler.failure_of(job).is_some());
        if is_failing || self.status.check_not_stopped().is_err() {
            return MemtableUse { stuck: active + frozen, ..MemtableUse::default() };
        }
        MemtableUse { flushable: active, leaving: frozen, stuck: 0 }
    }

    /// Does a task that the scheduler has handed out, and reports back to it.
    pub(super) fn run(&self, task: Task) -> Result<()> {
        let result = match &task.compaction {
            Some(compaction) => self.run_slice(compaction),
            None => self.status.catch_panic(|| self.run_job(task.job)),
        };
        let had_reserve = self.disk.reserve_bytes() > 0;
        let _ = self.status.catch_panic(|| self.look_after_disk(task.job, &result));
        let has_more_room = had_reserve && self.disk.reserve_bytes() == 0;

        let mut scheduler = self.scheduler.lock();
        let (path, job) = (self.path().display(), task.job);
        match &result {
            Err(error) if error.kind() != ErrorKind::WritesStopped && error.is_out_of_space() && has_more_room => {
                log::warn!("{path}: {job} has run out of space, and starts again in the reserve: {error}");
                scheduler.finish(&task);
                scheduler.want(job);
            }
            Err(error) if error.kind() != ErrorKind::WritesStopped => {
                self.context.metrics.add(Total::BackgroundFailures, 1);
                let seconds = scheduler.fail(&task, error.clone());
                log::warn!("{path}: {job} has failed, and will be tried again in {seconds} s: {error}");
            }
            _ => {
                if scheduler.finish(&task) && result.is_ok() {
                    log::info!("{path}: {job} has succeeded after failing");
                }
                if job == Job::DeleteObsolete {
                    scheduler.forget_lack_of_space();
                }
            }
        }
        self.reschedule_locked(&mut scheduler);
        result
    }

    fn look_after_disk(&self, job: Job, result: &Result<()>) -> Result<()> {
        let has_filled_disk = result.as_ref().is_err_and(Error::is_out_of_space);
        let mut cleaned = Ok(());
        if has_filled_disk {
            // Its unfinished files go at once, before a writer meets the full disk.
            cleaned = self.context.files.delete_obsolete();
            self.disk.release_reserve();
        }
        if has_filled_disk || matches!(job, Job::Flush | Job::DeleteObsolete | Job::CollectValues | Job::Compact) {
            self.refresh_disk();
        }
        cleaned
    }

    fn run_job(&self, job: Job) -> Result<()> {
        match job {
            Job::Tick => return self.run_tick(),
            Job::PrepareLog => return self.prepare_next_log_ahead(),
            Job::Freeze if self.is_flush_requested() => return self.freeze_in_background(FlushReason::Memory),
            Job::Freeze => {}
            Job::DeleteObsolete => return self.context.files.delete_obsolete(),
            Job::Flush => return self.flush_oldest(),
            Job::Prefault => self.view().active.clone().prefault(),
            Job::FindHiddenTables => self.find_hidden_tables(),
            Job::EstimateGarbage => self.estimate_garbage(),
            Job::EstimateValueGarbage => self.estimate_value_garbage(),
            Job::CollectValues => return self.collect_values(),
            Job::Compact => unreachable!("a compaction's task has the compaction"),
        }
        Ok(())
    }

    /// Returns, with the scheduler locked, once `is_done`. Fails if one of the jobs that it `needs`
    /// fails, or if the database stops or closes.
    pub(super) fn wait_until(
        &self,
        needs: &[Job],
        mut is_done: impl FnMut(&mut Scheduler) -> bool,
    ) -> Result<MutexGuard<'_, Scheduler>> {
        self.check_writable()?;
        let mut scheduler = self.scheduler.lock();
        let since = scheduler.next_attempt();
        self.reschedule_locked(&mut scheduler);
        loop {
            self.check_writable()?;
            if is_done(&mut scheduler) {
                return Ok(scheduler);
            }
            scheduler = self.wait_for_jobs(scheduler, needs, since)?;
        }
    }

    /// Waits for one change. Those of `needs` that failed before `since` are tried again at once.
    pub(super) fn wait_for_jobs<'a>(
        &'a self,
        mut scheduler: MutexGuard<'a, Scheduler>,
        needs: &[Job],
        since: Attempt,
    ) -> Result<MutexGuard<'a, Scheduler>> {
        let mut has_hurried = false;
        for &job in needs {
            has_hurried |= scheduler.hurry(job, since)?;
        }
        if has_hurried {
            self.reschedule_locked(&mut scheduler);
            return Ok(scheduler);
        }
        Ok(self.wait_for_change(scheduler, PATIENCE))
    }

    pub(super) fn wait_for_change<'a>(
        &'a self,
        scheduler: MutexGuard<'a, Scheduler>,
        timeout: Duration,
    ) -> MutexGuard<'a, Scheduler> {
        self.pool().wait(&self.scheduler, scheduler, &self.changed, timeout)
    }

    /// Runs one due job in this thread; false if there is none.
    #[cfg(test)]
    pub(crate) fn step(&self) -> Result<bool> {
        self.run_here(|_| true)
    }

    /// Lets a second pass, and does its tick in this thread.
    #[cfg(test)]
    pub(crate) fn tick_here(&self) -> Result<()> {
        Client::tick(self);
        self.run_here(|job| job == Job::Tick).map(drop)
    }

    #[cfg(test)]
    fn run_here(&self, suitable: impl Fn(Job) -> bool) -> Result<bool> {
        self.check_open()?;
        let mut scheduler = self.scheduler.lock();
        self.reschedule_locked(&mut scheduler);
        let task = scheduler.start(suitable);
        drop(scheduler);
        let has_run = task.map_or(Ok(false), |task| self.run(task).map(|()| true))?;
        self.check_writable().map(|()| has_run)
    }
}
