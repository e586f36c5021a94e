//! The running database. Only this layer starts threads or publishes a view.
//!
//! Locks, in the order that they are taken:
//!
//! | Lock | Guards | Held across |
//! |---|---|---|
//! | `writer` | the order of writes | a log append; back-pressure |
//! | `group` | the writes that await a sync | nothing slow |
//! | `installing` | changes to the manifest | its write and syncs |
//! | `schedule` | background work; publishing a view | nothing slow |
//!
//! Readers take none of them.

mod background;
mod checkpoint;
mod close;
mod commit;
mod group;
mod ingest;
mod install;
mod loss;
mod optimistic;
mod recover;
mod repair;
mod rotate;
mod schedule;
mod upkeep;
mod verify;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use arc_swap::ArcSwap;

pub(crate) use ingest::Ingest;
pub use loss::{Loss, Lost};
pub(crate) use optimistic::{Attempts, Changes};
pub use verify::Verified;

use crate::compaction::Rewrite;
use crate::env::Lock;
use crate::error::{Error, ErrorKind, Result};
use crate::options::Options;
use crate::table::TableContext;
use crate::threads::{Mutex, Signal};
use crate::tree::{Run, View};

pub(crate) struct Engine {
    pub(crate) view: ArcSwap<View>,
    pub(crate) context: Arc<TableContext>,
    options: Options,
    closed: AtomicBool,
    /// Why all writing has stopped, if it has.
    failure: OnceLock<Error>,
    /// How far background work is behind; 0 if it keeps up.
    pressure: AtomicU32,
    writer: OwnLines<Mutex<commit::Writer>>,
    /// A reservation of `writer` has ended.
    released: Signal,
    group: OwnLines<Mutex<group::Group>>,
    /// A group's sync has ended.
    synced: Signal,
    installing: Mutex<()>,
    schedule: Mutex<schedule::Schedule>,
    /// The schedule or the view has changed.
    changed: Signal,
    /// Wakes the timer thread early.
    closing: Signal,
    /// `None` once closed.
    held: Mutex<Option<Held>>,
}

/// What closing must join and release.
struct Held {
    threads: Vec<JoinHandle<()>>,
    _lock: Option<Lock>,
}

/// Keeps what every write changes off the cache lines that every read needs.
#[repr(align(128))]
struct OwnLines<T>(T);

impl<T> std::ops::Deref for OwnLines<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Engine {
    #[inline(always)]
    pub(crate) fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::Relaxed) { Err(Error::closed()) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_open()?;
        if self.options.read_only {
            return Err(Error::about(ErrorKind::ReadOnly, &self.context.folder.path, "the database is open read-only"));
        }
        self.check_healthy()
    }

    #[inline]
    fn check_healthy(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(cause.stopped_writes()))
    }

    /// Runs `work`, whose failure or panic leaves the files in a state that only a reopen can
    /// make sure of, and so stops all writing.
    #[inline]
    fn or_stop<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let panicked =
            |_| Err(Error::about(ErrorKind::WritesStopped, &self.context.folder.path, "nopedb panicked while writing"));
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked).inspect_err(|error| {
            if error.kind() != ErrorKind::Closed {
                self.failure.get_or_init(|| error.clone());
                let _waiters_have_looked = self.schedule.lock();
                self.changed.notify_all();
            }
        })
    }

    /// The surroundings of a run that will lie between `newer` and `older`.
    fn rewrite<'a>(&'a self, newer: &'a [Arc<Run>], older: &'a [Arc<Run>]) -> Rewrite<'a> {
        Rewrite {
            context: &self.context,
            options: &self.options,
            newer,
            older,
            keeps_tombstones: false,
            stays_loaded: true,
            is_awaited: false,
            cancelled: &self.closed,
        }
    }
}

/// For work that closing must not abandon.
static NEVER: AtomicBool = AtomicBool::new(false);
