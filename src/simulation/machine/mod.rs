//! A simulated machine: a disk that can crash or fill up, clocks that move when told, a limit on
//! descriptors, and seeded randomness.

mod disk;
mod fault;
mod file;
mod gate;
mod handles;
mod range_locks;

use std::collections::HashMap;
use std::io;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use crate::env::{Dir, Env, OpenFiles};
use crate::threads::Pool;
pub(crate) use disk::{Crash, Disk};
pub(crate) use fault::{Action, Call, Fault};
pub(crate) use file::SECTOR_BYTES;
pub(crate) use gate::Gate;

/// Where the clock of a new machine stands.
pub(crate) const START_MS: u64 = 1_800_000_000_000;

/// When a new machine was switched on.
const BOOT_MS: u64 = START_MS - 3_600_000;

type Interceptor = Arc<dyn Fn(&Call) -> Option<Fault> + Send + Sync>;

/// The disk just after a call that changed it.
pub(crate) struct Moment {
    pub(crate) disk: Disk,
    pub(crate) action: Action,
    pub(crate) path: PathBuf,
}

struct State {
    disk: Disk,
    /// By the system clock.
    now_ms: u64,
    uptime_ms: u64,
    /// The size of the disk; `None` for one that never fills and does not tell.
    capacity: Option<u64>,
    descriptor_limit: usize,
    rng: Rng,
    /// By folder: every holder has a clone, and the flag says whether the lock is exclusive.
    locks: HashMap<usize, Arc<bool>>,
    range_locks: range_locks::RangeLocks,
    has_range_locks: bool,
    interceptor: Option<Interceptor>,
    moments: Option<Vec<Moment>>,
}

/// Clones are the same machine. Its background work is done by whoever waits for it.
#[derive(Clone)]
pub(crate) struct Machine {
    state: Arc<Mutex<State>>,
    descriptors: Arc<handles::Descriptors>,
    open_files: Arc<OpenFiles>,
    pool: Arc<Pool>,
}

impl Machine {
    pub(crate) fn new() -> Self {
        Self::boot(Disk::default(), START_MS, 0)
    }

    pub(crate) fn boot(disk: Disk, now_ms: u64, seed: u64) -> Self {
        let state = State {
            disk,
            now_ms,
            uptime_ms: now_ms.saturating_sub(BOOT_MS),
            capacity: None,
            descriptor_limit: usize::MAX,
            rng: Rng::with_seed(seed),
            locks: HashMap::new(),
            range_locks: Default::default(),
            has_range_locks: true,
            interceptor: None,
            moments: None,
        };
        let (descriptors, open_files) = Default::default();
        Self { state: Arc::new(Mutex::new(state)), descriptors, open_files, pool: Pool::without_threads() }
    }

    /// The same machine with real threads for its background work, and a real second between ticks.
    pub(crate) fn with_threads(&self) -> Self {
        Self { pool: Pool::new(), ..self.clone() }
    }

    /// A second machine that starts from `disk`, with the same clocks and the same size of disk.
    pub(crate) fn with_disk(&self, disk: Disk) -> Self {
        let mut state = self.state();
        let second = Self::boot(disk, state.now_ms, state.rng.u64(..));
        second.state().uptime_ms = state.uptime_ms;
        second.state().capacity = state.capacity;
        second
    }

    /// The machine as it would come back from a crash at this moment. This one runs on.
    pub(crate) fn after(&self, crash: Crash) -> Self {
        let mut rng = self.state().rng.fork();
        self.with_disk(self.disk().after(crash, &mut rng))
    }

    pub(crate) fn disk(&self) -> Disk {
        self.state().disk.clone()
    }

    /// The time by the system clock.
    pub(crate) fn now_ms(&self) -> u64 {
        self.state().now_ms
    }

    /// Lets time pass.
    pub(crate) fn advance_clock(&self, ms: u64) {
        let mut state = self.state();
        state.now_ms += ms;
        state.uptime_ms += ms;
    }

    /// Sets the system clock forward or back, while no time passes.
    pub(crate) fn step_clock(&self, ms: i64) {
        let mut state = self.state();
        state.now_ms = state.now_ms.strict_add_signed(ms);
    }

    /// Starts the steady clock afresh, as a restart of the machine does.
    pub(crate) fn reset_uptime(&self) {
        self.state().uptime_ms = 0;
    }

    /// From now on the disk holds this many bytes, and tells how many are left.
    pub(crate) fn set_capacity(&self, bytes: u64) {
        self.state().capacity = Some(bytes);
    }

    /// As on Windows.
    pub(crate) fn do_without_range_locks(&self) {
        self.state().has_range_locks = false;
    }

    pub(crate) fn set_descriptor_limit(&self, limit: usize) {
        self.state().descriptor_limit = limit;
    }

    /// As `rm -r` does it, to a folder of files.
    pub(crate) fn remove_folder_and_files(&self, path: &Path) {
        let dir = self.open_dir(path).unwrap();
        dir.list().unwrap().iter().for_each(|name| dir.remove(name).unwrap());
        self.remove_dir(path).unwrap();
    }

    /// Asks `decide` before each call. It runs on the caller's thread, and may block or panic.
    pub(crate) fn intercept(&self, decide: impl Fn(&Call) -> Option<Fault> + Send + Sync + 'static) {
        self.state().interceptor = Some(Arc::new(decide));
    }

    pub(crate) fn stop_intercepting(&self) {
        // Dropping it may close a database, which needs the state.
        let interceptor = self.state().interceptor.take();
        drop(interceptor);
    }

    /// Runs `work`, and returns the disk as it was after each change.
    pub(crate) fn record<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Moment>) {
        self.state().moments = Some(Vec::new());
        let result = work();
        (result, self.state().moments.take().unwrap_or_default())
    }

    /// The same without the syncs, which change no byte.
    pub(crate) fn record_writes<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Moment>) {
        let (result, mut moments) = self.record(work);
        moments.retain(|moment| !moment.action.is_sync());
        (result, moments)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Makes one call. `perform` is told of the fault, and does as much as that fault allows.
    #[track_caller]
    fn call_with_fault<T>(
        &self,
        action: Action,
        path: &Path,
        is_in_place: bool,
        perform: impl FnOnce(&mut State, Option<Fault>) -> io::Result<T>,
    ) -> io::Result<T> {
        let call = Call { action, path, is_in_place, site: Location::caller() };
        let interceptor = self.state().interceptor.clone();
        let fault = interceptor.and_then(|decide| decide(&call));
        let state = &mut *self.state();
        let result = perform(state, fault);
        if let Some(moments) = state.moments.as_mut().filter(|_| action.changes_disk()) {
            moments.push(Moment { disk: state.disk.clone(), action, path: path.into() });
        }
        fault.map_or(Ok(()), Fault::result).and(result)
    }

    /// Makes a call that cannot be done in part.
    #[track_caller]
    fn call<T: Default>(
        &self,
        action: Action,
        path: &Path,
        perform: impl FnOnce(&mut Disk) -> io::Result<T>,
    ) -> io::Result<T> {
        self.call_with_fault(action, path, false, |state, fault| match fault {
            None | Some(Fault::DoneButFailed) => perform(&mut state.disk),
            Some(_) => Ok(T::default()),
        })
    }
}

impl Env for Machine {
    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn Dir>> {
        handles::open_dir(self, path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.call(Action::Create, path, |disk| disk.create_folder(path))
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "only a rename within a folder is taken to be atomic");
        self.call(Action::Rename, to, |disk| {
            let ((parent, from), (_, to)) = (disk.split(from)?, disk.split(to)?);
            disk.rename(parent, from, to)
        })
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.call(Action::Remove, path, |disk| disk.remove_folder(path))
    }

    fn wall_time_us(&self) -> i64 {
        self.state().now_ms as i64 * 1_000
    }

    fn steady_time_us(&self) -> i64 {
        self.state().uptime_ms as i64 * 1_000
    }

    fn random(&self) -> u64 {
        self.state().rng.u64(..)
    }

    fn descriptor_limit(&self) -> usize {
        self.state().descriptor_limit
    }

    fn open_files(&self) -> &OpenFiles {
        &self.open_files
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }
}
