//! Group commit, by which synced writes share a sync.
//!
//! 1. A write is applied to the memtable at once, so that later conditional writes see it, but it
//!    stays hidden from readers. It joins the group that is gathering.
//! 2. One waiter at a time leads. It writes the group as one record and syncs it, while the next
//!    group gathers.
//! 3. The leader makes the group visible, and gives all its tickets their outcome.
//!
//! If a group fails, so does the one behind it, whose writes may depend on it. No write can join
//! then, until the memtable has been replaced by one without them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::engine::status::Status;
use crate::error::{Error, Result};
use crate::memtable::{Memtable, MemtableSnapshot};
use crate::threads::{Mutex, MutexGuard, Signal};
use crate::wal::{Log, Record};

/// Less than the sync of a fast device.
const STRAGGLER_WAIT: Duration = Duration::from_micros(50);

type Outcome = Arc<OnceLock<Result<()>>>;

/// Tells when a write is as durable as was asked, and visible.
#[must_use]
pub(in crate::engine) struct Ticket(Option<Outcome>);

impl Ticket {
    pub(super) const DONE: Self = Self(None);

    /// `None` while the write awaits its sync.
    #[inline]
    pub(in crate::engine) fn poll(&self) -> Option<Result<()>> {
        self.0.as_ref().map_or(Some(Ok(())), |outcome| outcome.get().cloned())
    }
}

#[derive(Default)]
pub(super) struct GroupCommit {
    state: Mutex<State>,
    /// Whether `state` has a failure, to be read without its lock.
    has_failed: AtomicBool,
    group_ended: Signal,
}

#[derive(Default)]
struct State {
    gathering: Option<Group>,
    /// The outcome of the group that a leader is writing.
    in_flight: Option<Outcome>,
    has_leader: bool,
    follower_count: usize,
    /// How many writes the last sync served or kept waiting.
    expected_writes: usize,
    /// The last group's buffer, for the next one.
    idle_record: Option<Record>,
    failure: Option<Error>,
}

struct Group {
    record: Record,
    write_count: usize,
    log: Arc<Log>,
    /// What becomes visible with it.
    applied: MemtableSnapshot,
    outcome: Outcome,
}

impl State {
    fn gathered_writes(&self) -> usize {
        self.gathering.as_ref().map_or(0, |group| group.write_count)
    }
}

impl GroupCommit {
    /// Step 1. Call with the turn held.
    pub(super) fn join(&self, log: &Arc<Log>, memtable: &Arc<Memtable>, entries: &[u8]) -> Result<Ticket> {
        // Locked first, so that whoever has seen this write in the memtable finds it in the group.
        let state = &mut *self.state.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        let sequence = memtable.apply(entries);
        let group = state.gathering.get_or_insert_with(|| Group {
            record: state.idle_record.take().unwrap_or_default(),
            write_count: 0,
            log: log.clone(),
            applied: MemtableSnapshot { memtable: memtable.clone(), sequence: sequence.clone() },
            outcome: Outcome::default(),
        });
        assert!(Arc::ptr_eq(&group.applied.memtable, memtable), "a memtable is replaced only between groups");
        group.record.extend(entries);
        group.write_count += 1;
        group.applied.sequence = sequence;
        Ok(Ticket(Some(group.outcome.clone())))
    }

    pub(super) fn last_ticket(&self) -> Ticket {
        let state = self.state.lock();
        let gathering = state.gathering.as_ref().map(|group| &group.outcome);
        Ticket(gathering.or(state.in_flight.as_ref()).cloned())
    }

    pub(super) fn wait(&self, ticket: &Ticket, status: &Status) -> Result<()> {
        let mut state = self.state.lock();
        loop {
            if let Some(outcome) = ticket.poll() {
                return outcome;
            }
            if !state.has_leader {
                // With no group in flight, an open ticket is of the one that is gathering.
                return self.lead(state, status);
            }
            state.follower_count += 1;
            state = self.group_ended.wait(state);
            state.follower_count -= 1;
        }
    }

    /// Steps 2 and 3.
    fn lead<'a>(&'a self, mut state: MutexGuard<'a, State>, status: &Status) -> Result<()> {
        state.has_leader = true;
        let mut state = self.await_stragglers(state);
        let mut group = state.gathering.take().expect("the leader's own write is in the group");
        state.in_flight = Some(group.outcome.clone());
        drop(state);

        let result =
            status.check_not_stopped().and_then(|()| status.guard(|| group.log.append_synced(&mut group.record)));
        if result.is_ok() {
            group.applied.memtable.visible.store(&group.applied.sequence);
        }

        let mut state = self.state.lock();
        state.expected_writes = group.write_count + state.gathered_writes();
        match &result {
            Ok(()) => state.idle_record = Some(group.record),
            Err(error) => {
                state.failure = Some(error.clone());
                self.has_failed.store(true, Ordering::Release);
                if let Some(next) = state.gathering.take() {
                    next.outcome.get_or_init(|| result.clone());
                }
            }
        }
        group.outcome.get_or_init(|| result.clone());
        state.in_flight = None;
        state.has_leader = false;
        let has_followers = state.follower_count > 0;
        drop(state);
        if has_followers {
            self.group_ended.notify_all();
        }
        result
    }

    /// The writers that the last sync released are likely on their way back. Without a moment's wait
    /// for them, the writers would split into two groups that take turns.
    fn await_stragglers<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let mut deadline = None;
        while state.gathered_writes() < state.expected_writes {
            let now = Instant::now();
            if now >= *deadline.get_or_insert(now + STRAGGLER_WAIT) {
                break;
            }
            drop(state);
            std::thread::yield_now();
            state = self.state.lock();
        }
        state
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Acquire)
    }

    /// Lets writes join again. False if no group had failed.
    pub(super) fn forget_failure(&self) -> bool {
        let mut state = self.state.lock();
        assert!(state.gathering.is_none() && !state.has_leader, "a memtable is replaced only between groups");
        self.has_failed.store(false, Ordering::Release);
        state.failure.take().is_some()
    }
}
