//! The threads that do background work and async calls for all databases of a process.
//!
//! - Each [`Priority`] has a queue and a limit of its own, so that no compaction can keep a flush
//!   waiting, and no flush a log sync.
//! - A client queues one request at a time for each priority, so clients take turns.
//! - Workers start when there is work for them, and end after some idle seconds. A timer thread
//!   ticks each client once a second, and ends with the last client.
//!
//! The simulation uses a pool without threads, in which whoever would wait does the work.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Mutex, MutexGuard, Signal};

const TICK: Duration = Duration::from_secs(1);
const IDLE_TIME_BEFORE_EXIT: Duration = Duration::from_secs(5);
/// Chores and flushes mostly wait for the device, so a few run at once even on one core.
const MIN_WAITING_WORKERS: usize = 4;
const MAX_WORKERS_PER_PRIORITY: usize = 16;
/// These wait for the device, which is fastest with many requests at once.
const MAX_ASYNC_WORKERS: usize = 32;

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    /// The reads of futures.
    AsyncRead,
    /// The writes of futures. A client has one such worker at most, which may be stalled.
    AsyncWrite,
    /// Short work, such as the log sync of each second.
    Chore,
    Flush,
    Compaction,
}

impl Priority {
    pub(crate) const ALL: [Self; 5] = [Self::AsyncRead, Self::AsyncWrite, Self::Chore, Self::Flush, Self::Compaction];
}

/// What the pool works for. Neither method may panic.
pub(crate) trait Client: Send + Sync {
    /// Does the client's most urgent job of this priority, if it still has one.
    fn work(&self, priority: Priority);
    /// Called once a second. It must not wait, since all clients share the timer.
    fn tick(&self);
}

pub(crate) struct Pool {
    cores: usize,
    has_threads: bool,
    state: Mutex<State>,
    request_added: Signal,
    client_left: Signal,
}

#[derive(Default)]
struct State {
    /// By priority.
    requests: [VecDeque<Weak<dyn Client>>; Priority::ALL.len()],
    running: [usize; Priority::ALL.len()],
    worker_count: usize,
    clients: Vec<Weak<dyn Client>>,
    has_timer: bool,
}

impl Pool {
    pub(crate) fn new() -> Arc<Self> {
        Self::build(thread::available_parallelism().map_or(1, usize::from), true)
    }

    #[cfg(test)]
    pub(crate) fn without_threads() -> Arc<Self> {
        Self::build(2, false)
    }

    fn build(cores: usize, has_threads: bool) -> Arc<Self> {
        let (request_added, client_left) = Default::default();
        Arc::new(Self { cores, has_threads, state: Mutex::default(), request_added, client_left })
    }

    /// How many jobs of this priority run at once, at most.
    pub(crate) fn limit(&self, priority: Priority) -> usize {
        match priority {
            Priority::AsyncRead | Priority::AsyncWrite => MAX_ASYNC_WORKERS,
            Priority::Chore | Priority::Flush => self.cores.clamp(MIN_WAITING_WORKERS, MAX_WORKERS_PER_PRIORITY),
            Priority::Compaction => self.cores.clamp(2, MAX_WORKERS_PER_PRIORITY),
        }
    }

    /// Has `client` ticked from now on.
    pub(crate) fn add_client(self: &Arc<Self>, client: Weak<dyn Client>) -> io::Result<()> {
        let mut state = self.state.lock();
        if self.has_threads && !state.has_timer {
            let pool = self.clone();
            spawn("nopedb-timer", move || pool.keep_time())?;
            state.has_timer = true;
        }
        state.clients.push(client);
        Ok(())
    }

    pub(crate) fn remove_client(&self, client: &Weak<dyn Client>) {
        let mut state = self.state.lock();
        state.clients.retain(|other| !other.ptr_eq(client));
        if state.clients.is_empty() {
            self.client_left.notify_all();
        }
    }

    /// Has a worker call [`Client::work`], after the requests that came before.
    pub(crate) fn request(self: &Arc<Self>, client: Weak<dyn Client>, priority: Priority) {
        let mut state = self.state.lock();
        state.requests[priority as usize].push_back(client);
        self.start_workers(&mut state);
        self.request_added.notify_one();
        if priority == Priority::AsyncRead && self.has_threads && state.worker_count == 0 && !state.has_timer {
            // No thread can be started, and with only read-only databases nobody would try again.
            drop(self.serve_one(state));
        }
    }

    fn start_workers(self: &Arc<Self>, state: &mut State) {
        let wanted_for = |priority: Priority| {
            let jobs = state.running[priority as usize] + state.requests[priority as usize].len();
            jobs.min(self.limit(priority))
        };
        let wanted: usize = Priority::ALL.into_iter().map(wanted_for).sum();
        while self.has_threads && state.worker_count < wanted {
            let pool = self.clone();
            if let Err(cause) = spawn("nopedb-worker", move || pool.serve()) {
                log::warn!("cannot start a worker thread, and will try again in a second: {cause}");
                return;
            }
            state.worker_count += 1;
        }
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        let mut idle_since = Instant::now();
        loop {
            let has_worked;
            (state, has_worked) = self.serve_one(state);
            if has_worked {
                idle_since = Instant::now();
                continue;
            }
            let Some(patience) = IDLE_TIME_BEFORE_EXIT.checked_sub(idle_since.elapsed()) else { break };
            state = self.request_added.wait_at_most(state, patience);
        }
        state.worker_count -= 1;
    }

    /// Serves the most urgent request that is within its limit. False if there is none.
    fn serve_one<'a>(&'a self, mut state: MutexGuard<'a, State>) -> (MutexGuard<'a, State>, bool) {
        for priority in Priority::ALL {
            let index = priority as usize;
            if state.running[index] < self.limit(priority)
                && let Some(client) = state.requests[index].pop_front()
            {
                state.running[index] += 1;
                drop(state);
                if let Some(client) = client.upgrade() {
                    client.work(priority);
                }
                let mut state = self.state.lock();
                state.running[index] -= 1;
                if state.requests.iter().map(VecDeque::len).sum::<usize>() > 1 {
                    // This worker may go on with another priority than the one it just made room in.
                    self.request_added.notify_one();
                }
                return (state, true);
            }
        }
        (state, false)
    }

    fn keep_time(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let mut next_tick = Instant::now() + TICK;
        while !state.clients.is_empty() {
            if let Some(left) = next_tick.checked_duration_since(Instant::now()) {
                state = self.client_left.wait_at_most(state, left);
                continue;
            }
            next_tick = Instant::now() + TICK;
            self.start_workers(&mut state);
            let clients = state.clients.clone();
            drop(state);
            clients.iter().filter_map(Weak::upgrade).for_each(|client| client.tick());
            state = self.state.lock();
        }
        state.has_timer = false;
    }

    /// Serves one request in this thread. False if there is none.
    pub(crate) fn step(&self) -> bool {
        self.serve_one(self.state.lock()).1
    }

    /// Waits for `signal`, which background work raises, or until `timeout` has passed.
    pub(crate) fn wait<'a, T>(
        &self,
        mutex: &'a Mutex<T>,
        guard: MutexGuard<'a, T>,
        signal: &Signal,
        timeout: Duration,
    ) -> MutexGuard<'a, T> {
        if self.has_threads {
            return signal.wait_at_most(guard, timeout);
        }
        drop(guard);
        if !self.step() {
            thread::yield_now();
        }
        mutex.lock()
    }

    /// Runs both at once and returns both results. Where no thread can be had, they run in turn.
    pub(crate) fn join<A, B: Send>(&self, first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("nopedb-helper".into());
            let helper = self.has_threads.then(|| builder.spawn_scoped(scope, &second).ok()).flatten();
            let first_result = first();
            let second_result = match helper {
                Some(helper) => helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                None => second(),
            };
            (first_result, second_result)
        })
    }

    /// Starts `work` on a thread of its own, for a caller who goes on meanwhile.
    pub(crate) fn start_helper<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Helper<T>> {
        if self.has_threads { spawn("nopedb-helper", work).map(Helper::Running) } else { Ok(Helper::Done(work())) }
    }
}

/// The work of [`Pool::start_helper`].
pub(crate) enum Helper<T> {
    Running(JoinHandle<T>),
    Done(T),
}

impl<T> Helper<T> {
    /// Waits for the result. It is an error if the work panicked.
    pub(crate) fn join(self) -> thread::Result<T> {
        match self {
            Self::Running(thread) => thread.join(),
            Self::Done(result) => Ok(result),
        }
    }
}

fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

#[cfg(test)]
mod tests {
    use std::sync::{RwLock, mpsc};

    use super::*;

    /// Reports each job, and stays in a compaction for as long as the gate is shut.
    struct Reporter {
        jobs: mpsc::Sender<Priority>,
        gate: RwLock<()>,
    }

    impl Client for Reporter {
        fn work(&self, priority: Priority) {
            self.jobs.send(priority).unwrap();
            if priority == Priority::Compaction {
                drop(self.gate.read());
            }
        }

        fn tick(&self) {}
    }

    #[test]
    fn compactions_keep_to_their_limit_and_leave_room_for_a_flush() {
        let (pool, (jobs, started)) = (Pool::build(2, true), mpsc::channel());
        let reporter = Arc::new(Reporter { jobs, gate: RwLock::default() });
        let client = Arc::downgrade(&reporter) as Weak<dyn Client>;
        assert_eq!(pool.state.lock().worker_count, 0);

        let shut = reporter.gate.write().unwrap();
        (0..50).for_each(|_| pool.request(client.clone(), Priority::Compaction));
        assert_eq!(Vec::from_iter(started.iter().take(2)), [Priority::Compaction; 2]);
        pool.request(client, Priority::Flush);
        assert_eq!(started.recv().unwrap(), Priority::Flush);
        assert_eq!(pool.state.lock().worker_count, 3);

        drop(shut);
        assert_eq!(Vec::from_iter(started.iter().take(48)), [Priority::Compaction; 48]);
    }
}
