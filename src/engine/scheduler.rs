//! Which background jobs are due, which are running, and which are failing.
//!
//! It only keeps the books. The engine tells it what is wanted, and does the jobs that it hands out.
//!
//! - One job of each kind runs at a time. Only compaction runs several, one for each slice.
//! - A job that fails is tried again after 1, 2, 4 and so on seconds, or at once when a caller waits
//!   for it. That caller gets the error only if this new attempt fails too.

use std::collections::VecDeque;
use std::sync::Arc;

use super::compactions::Compactions;
use super::jobs::{FlushReason, Job};
use crate::compaction::Compaction;
use crate::error::Error;
use crate::threads::Priority;

const MAX_BACKOFF_SECONDS: u64 = 60;

/// A job that has been handed out.
pub(super) struct Task {
    pub(super) job: Job,
    /// The compaction to do a slice of, for [`Job::Compact`].
    pub(super) compaction: Option<Arc<Compaction>>,
    attempt: Attempt,
}

/// Tasks are numbered as they are handed out.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Attempt(u64);

/// Who, besides the workers, has a stake in the background work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    /// Waits for a flush or a compaction, which may then take every core.
    Waiting,
    /// Waits until no work is due, and wants the runs settled.
    Settling,
    /// Waits for all runs to be free, to compact them.
    Excluding,
    /// Is writing files in a thread of its own, as a bulk load does. Closing must wait for that.
    Loading,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// The thread that closes does what is due, and the pool is asked for nothing more.
    Closing,
    Closed,
}

#[derive(Default)]
struct JobState {
    is_wanted: bool,
    running: usize,
    /// It does not start before this second.
    not_before: u64,
    failure: Option<Failure>,
}

struct Failure {
    error: Error,
    attempt: Attempt,
    times_in_a_row: u32,
}

pub(super) struct Scheduler {
    jobs: [JobState; Job::ALL.len()],
    compactions: Compactions,
    /// How many there are of each kind of caller.
    callers: [usize; 4],
    /// Whether the pool has a request of each priority that no worker has answered yet.
    is_requested: [bool; Priority::ALL.len()],
    /// How many slices run at once when nobody waits, and when somebody does.
    slice_limits: [usize; 2],
    /// Whether the writers are slowed down so much that they leave their cores idle.
    pub(super) are_writers_held: bool,
    /// Whether the writers had filled half a memtable by the end of the last flush.
    pub(super) is_flush_outpaced: bool,
    next_attempt: Attempt,
    /// Seconds since the open.
    second: u64,
    phase: Phase,
    /// One for each frozen memtable, oldest first.
    flush_reasons: VecDeque<FlushReason>,
    /// The active memtable's generation and length at the last tick, and since which second.
    write_position: ((u64, usize), u64),
}

impl Scheduler {
    /// `workers` is how many slices the pool runs at once. `recovered` memtables await their flush.
    pub(super) fn new(compactions: Compactions, workers: usize, recovered: usize) -> Self {
        Self {
            jobs: Default::default(),
            compactions,
            callers: Default::default(),
            is_requested: Default::default(),
            // A core is left to a writer that is not held back.
            slice_limits: [workers.saturating_sub(1).max(1), workers],
            are_writers_held: false,
            is_flush_outpaced: false,
            next_attempt: Attempt::default(),
            second: 0,
            phase: Phase::Open,
            flush_reasons: vec![FlushReason::Recovered; recovered].into(),
            write_position: Default::default(),
        }
    }

    pub(super) fn compactions(&mut self) -> &mut Compactions {
        &mut self.compactions
    }

    pub(super) fn count_second(&mut self) {
        self.second += 1;
        self.compactions.count_second();
    }

    pub(super) fn want(&mut self, job: Job) {
        self.jobs[job as usize].is_wanted = true;
    }

    /// For a job that is due for as long as some fact holds.
    pub(super) fn want_if(&mut self, job: Job, is_wanted: bool) {
        self.jobs[job as usize].is_wanted = is_wanted;
        if !is_wanted && !self.is_running(job) {
            self.forget_failure(job);
        }
    }

    /// Keeps `job` from starting again before the next second.
    pub(super) fn postpone(&mut self, job: Job) {
        self.jobs[job as usize].not_before = self.second + 1;
    }

    pub(super) fn add_caller(&mut self, caller: Caller) {
        self.callers[caller as usize] += 1;
    }

    pub(super) fn remove_caller(&mut self, caller: Caller) {
        self.callers[caller as usize] -= 1;
    }

    pub(super) fn has_caller(&self, caller: Caller) -> bool {
        self.callers[caller as usize] > 0
    }

    /// Whether someone is waiting for the background work, which may then take every core.
    pub(super) fn is_awaited(&self) -> bool {
        self.has_caller(Caller::Waiting) || self.are_writers_held || self.is_closing()
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        self.phase = phase;
    }

    pub(super) fn is_closing(&self) -> bool {
        self.phase != Phase::Open
    }

    /// Drops all work that would write, once writing has stopped.
    pub(super) fn give_up(&mut self) {
        self.compactions.abandon_all();
        for job in Job::ALL.into_iter().filter(|job| !matches!(job, Job::Tick | Job::DeleteObsolete)) {
            self.want_if(job, false);
        }
    }

    pub(super) fn add_flush_reason(&mut self, reason: FlushReason) {
        self.flush_reasons.push_back(reason);
    }

    /// Why the memtable was frozen that has just been flushed.
    pub(super) fn take_flush_reason(&mut self) -> FlushReason {
        self.flush_reasons.pop_front().expect("each frozen memtable has a reason")
    }

    pub(super) fn second(&self) -> u64 {
        self.second
    }

    /// For how many seconds writes have stood still at `position` in the active memtable.
    pub(super) fn seconds_at(&mut self, position: (u64, usize)) -> u64 {
        if self.write_position.0 != position {
            self.write_position = (position, self.second);
        }
        self.second - self.write_position.1
    }

    /// Whether a new compaction could start to run.
    pub(super) fn may_compact(&self) -> bool {
        self.phase != Phase::Closed && !self.is_backing_off(Job::Compact) && !self.has_caller(Caller::Excluding)
    }

    fn is_backing_off(&self, job: Job) -> bool {
        self.jobs[job as usize].not_before > self.second
    }

    fn is_due(&self, job: Job) -> bool {
        let state = &self.jobs[job as usize];
        let suits_phase = match self.phase {
            Phase::Open => true,
            // Chores only serve writes that are still to come.
            Phase::Closing => job.priority() != Priority::Chore,
            Phase::Closed => false,
        };
        if !suits_phase || self.is_backing_off(job) {
            return false;
        }
        if job != Job::Compact {
            return state.is_wanted && state.running == 0;
        }
        let is_urgent = self.is_awaited() || self.compactions.is_quiet();
        self.compactions.has_slice_to_give() && state.running < self.slice_limits[usize::from(is_urgent)]
    }

    /// The priorities at which the pool has to be asked for a worker now.
    pub(super) fn take_requests(&mut self) -> Vec<Priority> {
        let mut requests = Vec::new();
        for job in Job::ALL {
            if !self.is_closing() && !self.is_requested[job.priority() as usize] && self.is_due(job) {
                self.is_requested[job.priority() as usize] = true;
                requests.push(job.priority());
            }
        }
        requests
    }

    /// A worker has come in answer to a request. Returns what it is to do.
    pub(super) fn start_for_worker(&mut self, priority: Priority) -> Option<Task> {
        self.is_requested[priority as usize] = false;
        if self.is_closing() { None } else { self.start(|job| job.priority() == priority) }
    }

    /// Hands out the most urgent due job that is `suitable`.
    pub(super) fn start(&mut self, suitable: impl Fn(Job) -> bool) -> Option<Task> {
        let job = Job::ALL.into_iter().find(|&job| suitable(job) && self.is_due(job))?;
        let state = &mut self.jobs[job as usize];
        state.is_wanted = false;
        state.running += 1;
        let attempt = self.next_attempt;
        self.next_attempt.0 += 1;
        let compaction = (job == Job::Compact).then(|| self.compactions.start_slice());
        Some(Task { job, compaction, attempt })
    }

    /// Returns whether this job had been failing.
    pub(super) fn finish(&mut self, task: &Task) -> bool {
        let state = &mut self.jobs[task.job as usize];
        state.running -= 1;
        // A slice that began before another one failed says nothing about that failure.
        let has_recovered = state.failure.take_if(|failure| failure.attempt < task.attempt).is_some();
        if has_recovered {
            state.not_before = 0;
        }
        has_recovered
    }

    /// Returns in how many seconds the job will be tried again.
    pub(super) fn fail(&mut self, task: &Task, error: Error) -> u64 {
        let state = &mut self.jobs[task.job as usize];
        let times_before = state.failure.as_ref().map_or(0, |failure| failure.times_in_a_row);
        // The sync of each second is never put off.
        let delay = if task.job == Job::Tick { 1 } else { MAX_BACKOFF_SECONDS.min(1 << times_before.min(8)) };
        state.running -= 1;
        state.is_wanted = true;
        state.not_before = self.second + delay;
        state.failure = Some(Failure { error, attempt: task.attempt, times_in_a_row: times_before + 1 });
        delay
    }

    /// Tasks that are handed out from now on have this number or a higher one.
    pub(super) fn next_attempt(&self) -> Attempt {
        self.next_attempt
    }

    /// For a caller who has needed `job` since `since`: the error if an attempt from then on has
    /// failed. After an older failure the job's back-off is cut short, and the result is true.
    pub(super) fn hurry(&mut self, job: Job, since: Attempt) -> Result<bool, Error> {
        let is_backing_off = self.is_backing_off(job);
        let state = &mut self.jobs[job as usize];
        match &state.failure {
            Some(failure) if failure.attempt >= since => Err(failure.error.clone()),
            Some(_) => {
                state.not_before = 0;
                Ok(is_backing_off)
            }
            None => Ok(false),
        }
    }

    pub(super) fn forget_failure(&mut self, job: Job) {
        let state = &mut self.jobs[job as usize];
        state.failure = None;
        state.not_before = 0;
    }

    /// Ends the back-off of the jobs that have run out of space.
    pub(super) fn forget_lack_of_space(&mut self) {
        for job in [Job::Flush, Job::CollectValues, Job::Compact] {
            if self.failure_of(job).is_some_and(Error::is_out_of_space) {
                self.forget_failure(job);
            }
        }
    }

    /// Why `job` failed when it last ran, if it did.
    pub(super) fn failure_of(&self, job: Job) -> Option<&Error> {
        self.jobs[job as usize].failure.as_ref().map(|failure| &failure.error)
    }

    /// Whether `job` is running or about to.
    pub(super) fn is_under_way(&self, job: Job) -> bool {
        self.jobs[job as usize].running > 0 || self.is_due(job)
    }

    pub(super) fn is_running(&self, job: Job) -> bool {
        self.jobs[job as usize].running > 0
    }

    pub(super) fn is_anything_running(&self) -> bool {
        Job::ALL.into_iter().any(|job| self.is_running(job)) || self.has_caller(Caller::Loading)
    }

    /// Whether no job is running, due or waiting to be tried again. The tick does not count.
    pub(super) fn is_idle(&self) -> bool {
        let is_done = |job| job == Job::Tick || (!self.is_under_way(job) && self.failure_of(job).is_none());
        Job::ALL.into_iter().all(is_done) && !self.has_caller(Caller::Loading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::Backlog;

    fn fail_flush(scheduler: &mut Scheduler) -> u64 {
        let task = scheduler.start_for_worker(Priority::Flush).expect("the flush is due");
        scheduler.fail(&task, Error::invalid("no room"))
    }

    fn with_flush_wanted() -> Scheduler {
        let mut scheduler = Scheduler::new(Compactions::new(Backlog::default()), 2, 0);
        scheduler.want(Job::Flush);
        scheduler
    }

    #[test]
    fn a_failing_job_is_tried_again_less_and_less_often() {
        let mut scheduler = with_flush_wanted();
        for expected in [1, 2, 4, 8, 16, 32, 60, 60] {
            assert_eq!(fail_flush(&mut scheduler), expected);
            for _ in 0..expected {
                assert_eq!(scheduler.take_requests(), []);
                scheduler.count_second();
            }
            assert_eq!(scheduler.take_requests(), [Priority::Flush]);
        }
        let task = scheduler.start_for_worker(Priority::Flush).unwrap();
        assert!(scheduler.finish(&task) && scheduler.is_idle());
    }

    #[test]
    fn a_caller_gets_a_fresh_attempt_before_it_gets_an_error() {
        let mut scheduler = with_flush_wanted();
        fail_flush(&mut scheduler);
        let since = scheduler.next_attempt();
        assert!(scheduler.hurry(Job::Flush, since).is_ok());
        fail_flush(&mut scheduler);
        assert!(scheduler.hurry(Job::Flush, since).is_err());
    }
}
