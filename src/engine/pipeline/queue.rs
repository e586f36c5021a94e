//! Lets threads share a slow step, such as a sync.
//!
//! 1. A thread joins the group that is gathering, and gets a [`Ticket`].
//! 2. The first to wait on a ticket of a group leads it. It waits for the group ahead to end, and
//!    then does the work of all members while the next group gathers.
//! 3. The others wait until the leader gives the group its outcome.
//!
//! Invariant: groups run one at a time and in order, each after its last member has joined.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::threads::{Mutex, MutexGuard};

/// How long a patient leader waits for more members: less than the sync of a fast device.
const STRAGGLER_WAIT: Duration = Duration::from_micros(50);
/// The same for any other leader: about as long as a system call takes.
const BRIEF_STRAGGLER_WAIT: Duration = Duration::from_micros(2);
/// A group without a sync ends within a few microseconds, which is less than it takes to sleep and wake.
const SPIN_TIME: Duration = Duration::from_micros(10);
const SPINS_BETWEEN_LOOKS: u32 = 4;

/// Tells when a group's work is done. Somebody must wait on it, or on a later one.
#[must_use]
pub(crate) struct Ticket {
    outcome: Option<Arc<Outcome>>,
    /// Whether its holder expects a sync, and so gives up its core to wait. Any other spins at first.
    is_patient: bool,
}

#[derive(Default)]
struct Outcome {
    has_leader: AtomicBool,
    result: OnceLock<Result<()>>,
}

impl Outcome {
    fn wait(&self, is_patient: bool) -> &Result<()> {
        let spin_end = (!is_patient).then(|| Instant::now() + SPIN_TIME);
        while self.result.get().is_none() && spin_end.is_some_and(|end| Instant::now() < end) {
            spin();
        }
        self.result.wait()
    }
}

impl Ticket {
    pub(super) const DONE: Self = Self { outcome: None, is_patient: false };

    /// `None` while the work is not done.
    #[inline]
    pub(in crate::engine) fn poll(&self) -> Option<Result<()>> {
        self.outcome.as_ref().map_or(Some(Ok(())), |outcome| outcome.result.get().cloned())
    }

    /// The same for a holder that gains little from a larger group.
    pub(in crate::engine) fn impatient(self) -> Self {
        Self { is_patient: false, ..self }
    }
}

/// `Work` is what the members of one group have asked for.
pub(super) struct GroupQueue<Work>(Mutex<State<Work>>);

struct State<Work> {
    gathering: Option<Group<Work>>,
    /// The outcome of the group that a leader is running.
    running: Option<Arc<Outcome>>,
    /// How many members the last group served or kept waiting.
    expected_members: usize,
}

struct Group<Work> {
    work: Work,
    member_count: usize,
    outcome: Arc<Outcome>,
}

impl<Work> State<Work> {
    fn gathered_members(&self) -> usize {
        self.gathering.as_ref().map_or(0, |group| group.member_count)
    }
}

impl<Work> Default for GroupQueue<Work> {
    fn default() -> Self {
        Self(Mutex::new(State { gathering: None, running: None, expected_members: 0 }))
    }
}

impl<Work> GroupQueue<Work> {
    /// Step 1. `start` makes the work of a new group, and `add` adds this member's. Both run locked.
    pub(super) fn join(&self, start: impl FnOnce() -> Work, add: impl FnOnce(&mut Work)) -> Ticket {
        let mut state = self.0.lock();
        let new_group = || Group { work: start(), member_count: 0, outcome: Arc::default() };
        let group = state.gathering.get_or_insert_with(new_group);
        add(&mut group.work);
        group.member_count += 1;
        Ticket { outcome: Some(group.outcome.clone()), is_patient: true }
    }

    /// A ticket that is done once every group so far is.
    pub(super) fn last_ticket(&self) -> Ticket {
        let state = self.0.lock();
        let gathering = state.gathering.as_ref().map(|group| &group.outcome);
        Ticket { outcome: gathering.or(state.running.as_ref()).cloned(), is_patient: false }
    }

    /// Steps 2 and 3. `run` must not panic.
    pub(super) fn wait(&self, ticket: &Ticket, run: impl FnOnce(Work) -> Result<()>) -> Result<()> {
        let Some(outcome) = &ticket.outcome else { return Ok(()) };
        if outcome.has_leader.swap(true, Ordering::Relaxed) {
            return outcome.wait(ticket.is_patient).clone();
        }
        let state = self.await_group_ahead(ticket.is_patient);
        let mut state = self.await_stragglers(state, ticket.is_patient);
        let group = state.gathering.take().expect("a group gathers until its leader takes it");
        debug_assert!(Arc::ptr_eq(&group.outcome, outcome) && state.running.is_none());
        state.running = Some(group.outcome);
        drop(state);

        let result = run(group.work);

        let mut state = self.0.lock();
        state.expected_members = group.member_count + state.gathered_members();
        state.running = None;
        drop(state);
        outcome.result.get_or_init(|| result).clone()
    }

    fn await_group_ahead(&self, is_patient: bool) -> MutexGuard<'_, State<Work>> {
        let state = self.0.lock();
        let Some(ahead) = state.running.clone() else { return state };
        drop(state);
        ahead.wait(is_patient);
        self.0.lock()
    }

    /// The threads that the last group released are likely on their way back. Without a moment's wait
    /// for them, the threads would split into two groups that take turns.
    fn await_stragglers<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<Work>>,
        is_patient: bool,
    ) -> MutexGuard<'a, State<Work>> {
        let (most, pass_time): (_, fn()) =
            if is_patient { (STRAGGLER_WAIT, std::thread::yield_now) } else { (BRIEF_STRAGGLER_WAIT, spin) };
        let mut deadline = None;
        while state.gathered_members() < state.expected_members {
            let now = Instant::now();
            if now >= *deadline.get_or_insert(now + most) {
                break;
            }
            drop(state);
            pass_time();
            state = self.0.lock();
        }
        state
    }
}

fn spin() {
    (0..SPINS_BETWEEN_LOOKS).for_each(|_| std::hint::spin_loop());
}
