//! The threads that do due jobs, and waiting for what they achieve.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::install::Origin;
use super::rotate::MAX_FROZEN;
use super::schedule::{Job, MAX_MERGES, Schedule, Task};
use super::{Engine, NEVER};
use crate::compaction::{Rewrite, survey};
use crate::error::{Error, Result};
use crate::threads::MutexGuard;
use crate::tree::View;

/// One more than may merge, so that a flush never waits for a merge.
const WORKERS: usize = MAX_MERGES + 1;
const TICK: Duration = Duration::from_secs(1);

impl Engine {
    pub(super) fn start_threads(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
        let roles = std::iter::repeat_n(("nopedb-worker", Self::work as fn(&Self)), WORKERS);
        for (name, role) in roles.chain([("nopedb-timer", Self::keep_time as fn(&Self))]) {
            let engine = self.clone();
            threads.push(self.spawn(name, move || role(&engine))?);
        }
        Ok(())
    }

    pub(super) fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let thread = std::thread::Builder::new().name(name.into()).spawn(work);
        thread.map_err(|cause| Error::io("start a thread", &self.context.folder.path, None, cause))
    }

    // A failure is kept in `failure` and reported to writers, so these two loops drop their copies.

    fn work(&self) {
        let mut schedule = self.schedule.lock();
        while self.check_open().is_ok() {
            schedule = match self.due_job(&schedule) {
                Some(job) => {
                    let _ = self.run(schedule, job);
                    self.schedule.lock()
                }
                None => self.changed.wait(schedule),
            };
        }
    }

    fn keep_time(&self) {
        let mut next_tick = Instant::now() + TICK;
        let mut schedule = self.schedule.lock();
        while self.check_open().is_ok() {
            schedule = match next_tick.checked_duration_since(Instant::now()) {
                Some(left) => self.closing.wait_at_most(schedule, left),
                None => {
                    drop(schedule);
                    next_tick = Instant::now() + TICK;
                    let _ = self.tick();
                    self.schedule.lock()
                }
            };
        }
    }

    /// Runs one due job in this thread; false if there is none.
    #[cfg(test)]
    pub(crate) fn step(&self) -> Result<bool> {
        self.check_writable()?;
        let schedule = self.schedule.lock();
        self.due_job(&schedule).map_or(Ok(false), |job| self.run(schedule, job).map(|()| true))
    }

    fn run(&self, schedule: MutexGuard<'_, Schedule>, job: Job) -> Result<()> {
        self.run_as(schedule, job, |job| {
            self.or_stop(|| match job.task {
                Task::PrepareSpare => self.prepare_spare(),
                Task::Prefault => {
                    self.prefault();
                    Ok(())
                }
                Task::Flush => self.flush_oldest(),
                Task::Survey => {
                    survey(&job.runs);
                    Ok(())
                }
                Task::Sweep => self.context.empty_trash(),
                Task::Merge => self.merge(job, false),
            })
        })
    }

    /// Does `work` without the lock, with the schedule showing `job` as under way.
    pub(super) fn run_as<T>(
        &self,
        mut schedule: MutexGuard<'_, Schedule>,
        job: Job,
        work: impl FnOnce(&Job) -> T,
    ) -> T {
        struct UnderWay<'a>(&'a Engine, Job);
        impl Drop for UnderWay<'_> {
            fn drop(&mut self) {
                let mut schedule = self.0.schedule.lock();
                schedule.finish(&self.1);
                // Under the lock, so that whoever sees the job gone also sees its inputs in the trash.
                self.1.runs.clear();
                self.0.changed.notify_all();
            }
        }
        schedule.start(&job);
        drop(schedule);
        work(&UnderWay(self, job).1)
    }

    fn prefault(&self) {
        let mut schedule = self.schedule.lock();
        let (range, memtable) = (schedule.to_prefault.take(), self.view.load().active.clone());
        drop(schedule);
        memtable.prefault(range.unwrap_or_default());
    }

    pub(super) fn flush_oldest(&self) -> Result<()> {
        let view = self.view.load_full();
        let Some(layer) = view.frozen.last() else { return Ok(()) };
        let is_awaited =
            !self.options.stepped && (view.frozen.len() >= MAX_FROZEN || self.schedule.lock().was_frozen_early);
        let run = Rewrite { is_awaited, cancelled: &NEVER, ..self.rewrite(&[], &view.runs) }.flush(layer)?;
        self.install(run, Origin::Flush)
    }

    pub(super) fn merge(&self, job: &Job, rewrites_all: bool) -> Result<()> {
        let inputs = &job.runs[job.inputs.clone()];
        let is_awaited = !self.options.stepped && (rewrites_all || self.schedule.lock().settlers > 0);
        let rewrite =
            Rewrite { is_awaited, ..self.rewrite(&job.runs[..job.inputs.start], &job.runs[job.inputs.end..]) };
        let run = rewrite.merge(inputs, rewrites_all)?;
        self.install(run, Origin::Merge(inputs))
    }

    /// Returns, with the lock held, once `is_done`; or fails once it never will be.
    pub(super) fn wait_until(&self, is_done: impl Fn(&Schedule, &View) -> bool) -> Result<MutexGuard<'_, Schedule>> {
        let mut schedule = self.schedule.lock();
        loop {
            self.check_writable()?;
            if is_done(&schedule, &self.view.load()) {
                return Ok(schedule);
            }
            schedule = match self.options.stepped.then(|| self.due_job(&schedule)).flatten() {
                Some(job) => self.run(schedule, job).map(|()| self.schedule.lock())?,
                None => self.changed.wait(schedule),
            };
        }
    }
}
