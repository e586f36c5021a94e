//! A simulated machine: a disk that can crash, a clock that moves when told, and seeded randomness.

mod disk;
mod fault;
mod file;

use std::collections::HashMap;
use std::io;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use crate::env::{Access, Env, File, Lock};
pub(crate) use disk::{Crash, Disk};
pub(crate) use fault::{Action, Call, Fault};
pub(crate) use file::SECTOR_BYTES;

/// Where the clock of a new machine stands.
pub(crate) const START_MS: u64 = 1_800_000_000_000;

type Interceptor = Arc<dyn Fn(&Call) -> Option<Fault> + Send + Sync>;

/// The disk just after a call that changed it.
pub(crate) struct Moment {
    pub(crate) disk: Disk,
    pub(crate) action: Action,
    pub(crate) path: PathBuf,
}

struct State {
    disk: Disk,
    now_ms: u64,
    rng: Rng,
    /// By file: every holder has a clone, and the flag says whether the lock is exclusive.
    locks: HashMap<usize, Arc<bool>>,
    interceptor: Option<Interceptor>,
    moments: Option<Vec<Moment>>,
}

#[derive(Clone)]
pub(crate) struct Machine(Arc<Mutex<State>>);

impl Machine {
    pub(crate) fn new() -> Self {
        Self::boot(Disk::default(), START_MS, 0)
    }

    pub(crate) fn boot(disk: Disk, now_ms: u64, seed: u64) -> Self {
        let rng = Rng::with_seed(seed);
        Self(Arc::new(Mutex::new(State { disk, now_ms, rng, locks: HashMap::new(), interceptor: None, moments: None })))
    }

    /// A second machine that starts from `disk`, with the same time.
    pub(crate) fn with_disk(&self, disk: Disk) -> Self {
        let mut state = self.state();
        Self::boot(disk, state.now_ms, state.rng.u64(..))
    }

    /// The machine as it would come back from a crash at this moment. This one runs on.
    pub(crate) fn after(&self, crash: Crash) -> Self {
        let mut rng = self.state().rng.fork();
        self.with_disk(self.disk().after(crash, &mut rng))
    }

    pub(crate) fn disk(&self) -> Disk {
        self.state().disk.clone()
    }

    pub(crate) fn advance_clock(&self, ms: u64) {
        self.state().now_ms += ms;
    }

    /// Asks `decide` before each call. It runs on the caller's thread, and may block or panic.
    pub(crate) fn intercept(&self, decide: impl Fn(&Call) -> Option<Fault> + Send + Sync + 'static) {
        self.state().interceptor = Some(Arc::new(decide));
    }

    pub(crate) fn stop_intercepting(&self) {
        self.state().interceptor = None;
    }

    /// Runs `work`, and returns the disk as it was after each change.
    pub(crate) fn record<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Moment>) {
        self.state().moments = Some(Vec::new());
        let result = work();
        (result, self.state().moments.take().unwrap_or_default())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Makes one call. `perform` is told of the fault, and does as much as that fault allows.
    #[track_caller]
    fn call_with_fault<T>(
        &self,
        action: Action,
        path: &Path,
        perform: impl FnOnce(&mut State, Option<Fault>) -> io::Result<T>,
    ) -> io::Result<T> {
        let call = Call { action, path, site: Location::caller() };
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
        self.call_with_fault(action, path, |state, fault| match fault {
            None | Some(Fault::DoneButFailed) => perform(&mut state.disk),
            Some(_) => Ok(T::default()),
        })
    }
}

impl Env for Machine {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.call(Action::Create, path, |disk| disk.create_folder(path))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.call(Action::Remove, path, |disk| disk.remove_folder(path))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.call(Action::Inspect, path, |disk| disk.list(path))
    }

    #[track_caller]
    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.call(Action::SyncFolder, path, |disk| disk.sync_folder(path))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let id = match access {
            Access::Create => self.call(Action::Create, path, |disk| disk.create_file(path)),
            Access::Read | Access::Update => self.call(Action::Inspect, path, |disk| disk.find_file(path)),
        }?;
        Ok(Box::new(OpenFile { machine: self.clone(), id, path: path.into(), access }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(Action::Rename, to, |disk| disk.rename(from, to))
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(Action::Link, to, |disk| disk.link(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call(Action::Remove, path, |disk| disk.remove(path))
    }

    fn lock(&self, path: &Path, exclusive: bool) -> io::Result<Lock> {
        let id = match self.call(Action::Inspect, path, |disk| disk.find_file(path)) {
            Err(cause) if exclusive && cause.kind() == io::ErrorKind::NotFound => {
                self.call(Action::Create, path, |disk| disk.create_file(path))
            }
            other => other,
        }?;
        let mut state = self.state();
        let lock = state.locks.entry(id).or_default();
        if let Some(unheld) = Arc::get_mut(lock) {
            *unheld = exclusive;
        } else if exclusive || **lock {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(lock.clone()))
    }

    fn now_ms(&self) -> u64 {
        self.state().now_ms
    }

    fn random(&self) -> u64 {
        self.state().rng.u64(..)
    }
}

struct OpenFile {
    machine: Machine,
    id: usize,
    path: PathBuf,
    access: Access,
}

impl OpenFile {
    fn assert_writable(&self) {
        assert_ne!(self.access, Access::Read, "{} was opened for reading", self.path.display());
    }
}

impl File for OpenFile {
    fn size(&self) -> io::Result<u64> {
        self.machine.call(Action::Inspect, &self.path, |disk| Ok(disk.file(self.id).size() as u64))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.machine.call(Action::Read, &self.path, |disk| {
            disk.file(self.id).read(buffer, offset as usize).then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into())
        })
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.assert_writable();
        self.machine.call_with_fault(Action::Write, &self.path, |state, fault| {
            let written = match fault {
                None | Some(Fault::DoneButFailed) => bytes.len(),
                Some(Fault::Partial | Fault::NoSpace) => {
                    // The kernel copies whole pages, so a write stops within a sector only where it extends the file.
                    let stop = offset as usize + state.rng.usize(..bytes.len().max(1));
                    let within_sector = if stop < state.disk.file(self.id).size() { stop % SECTOR_BYTES } else { 0 };
                    (stop - within_sector).saturating_sub(offset as usize)
                }
                Some(Fault::Refused | Fault::Skipped) => 0,
            };
            state.disk.file_mut(self.id).write(&bytes[..written], offset as usize);
            Ok(())
        })
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.assert_writable();
        self.machine.call(Action::Resize, &self.path, |disk| {
            disk.file_mut(self.id).set_size(size as usize);
            Ok(())
        })
    }

    #[track_caller]
    fn sync(&self) -> io::Result<()> {
        self.machine.call_with_fault(Action::Sync, &self.path, |State { disk, rng, .. }, fault| {
            let file = disk.file_mut(self.id);
            match fault {
                None | Some(Fault::DoneButFailed) => file.sync(),
                Some(Fault::Partial | Fault::NoSpace) => file.fail_sync(&mut || rng.bool()),
                Some(Fault::Refused) => file.fail_sync(&mut || false),
                Some(Fault::Skipped) => {}
            }
            Ok(())
        })
    }
}
