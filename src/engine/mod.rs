//! The running database.
//!
//! It is made of parts. Each owns its state, and none knows the [`Engine`]:
//!
//! | Part | Owns |
//! |---|---|
//! | [`Status`] | whether the database is open, and whether writing has stopped |
//! | [`Pipeline`] | the order of writes, the active log and memtable, and group commit |
//! | [`WriteController`] | every reason to slow or stop a writer |
//! | [`Latches`] | whose turn it is to update a key that threads contend for |
//! | [`AsyncReads`], [`AsyncWrites`] | the calls of futures that wait for a worker |
//! | [`Versions`] | the view, the list of logs and the manifest |
//! | [`Scheduler`] | which background jobs are due, running or failing |
//! | [`Memtables`] | the memory of the memtables |
//! | [`DiskMonitor`] | how much room there is, and the space set aside for deleting |
//!
//! The engine's methods join the parts up, one file for each job.
//!
//! Locks, in the order in which they are taken. Readers take none of them.
//!
//! | Lock | Held across |
//! |---|---|
//! | a read-only handle's [`Reader`] | a refresh |
//! | the pipeline's turn | a log append; changing the memtable |
//! | the versions' manifest | writing it |
//! | the scheduler | nothing slow |
//! | any other | nothing slow, and no further lock of this list |

mod async_reads;
mod async_writes;
mod background;
mod backlog;
mod backup;
mod checkpoint;
mod close;
mod collect;
mod compact;
mod compactions;
mod controller;
mod copy;
mod disk;
mod edit;
mod flush;
mod follow;
mod followers;
mod ingest;
mod inspect;
mod jobs;
mod latches;
mod loss;
mod maintenance;
mod memtables;
mod open;
mod optimistic;
mod pipeline;
mod reader;
mod recovery;
mod repair;
mod retention;
mod scheduler;
mod status;
#[cfg(test)]
mod tests;
mod tick;
mod verify;
mod versions;
mod witness;
mod write;

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use arc_swap::Guard;

pub(crate) use async_writes::Condition;
pub(crate) use ingest::Ingest;
pub(crate) use latches::Latch;
pub use loss::{Loss, Lost};
pub(crate) use optimistic::{Attempt, Changes};
pub use verify::Verified;
pub(crate) use witness::Witness;

use self::async_reads::AsyncReads;
use self::async_writes::AsyncWrites;
use self::controller::WriteController;
use self::disk::DiskMonitor;
use self::edit::Edit;
use self::latches::Latches;
use self::memtables::Memtables;
use self::pipeline::Pipeline;
use self::reader::Reader;
use self::scheduler::Scheduler;
use self::status::Status;
use self::versions::{Notes, Versions};
use crate::clock::Clock;
use crate::compaction::{Compactor, OutputSettings, SpacePlan, TableLimits};
use crate::env::{Folder, Lock};
use crate::error::Result;
use crate::manifest::Settings;
use crate::options::Durability;
use crate::resources::Account;
use crate::table::TableContext;
use crate::threads::{Client, Mutex, Pool, Signal};
use crate::tree::{ReadState, Run, View};

pub(crate) struct Engine {
    context: Arc<TableContext>,
    clock: Clock,
    status: Arc<Status>,
    versions: Versions,
    pipeline: Pipeline,
    controller: WriteController,
    latches: Latches,
    async_reads: Mutex<AsyncReads>,
    async_writes: Mutex<AsyncWrites>,
    scheduler: Mutex<Scheduler>,
    /// The scheduler or the view has changed.
    changed: Signal,
    memtables: Memtables,
    /// The size at which a memtable is full, by the last [`SpacePlan`]. Making one walks all value files.
    memtable_limit: AtomicU64,
    disk: DiskMonitor,
    /// Its share of a memory budget, if it has one.
    account: Option<Account>,
    config: Config,
    /// This engine, as the pool knows it.
    client: Weak<dyn Client>,
    /// Held by a call of `compact`, so that there is one at a time.
    compacting: Mutex<()>,
    /// Held while value files are rewritten, so that none is rewritten twice.
    collecting: Mutex<()>,
    /// Whether the manifest has yet to learn of this open's epoch in the history.
    owes_epoch: AtomicBool,
    /// How far a read-only handle has followed the writer; `None` for the writer.
    reader: Option<Mutex<Reader>>,
    /// The folder's lock; `None` once closed.
    lock: Mutex<Option<Lock>>,
}

/// The options as they hold for this open.
struct Config {
    durability: Durability,
    write_buffer_bytes: usize,
    min_separated_bytes: usize,
    settings: Settings,
    keeps_new_tables_loaded: bool,
}

impl Engine {
    #[inline(always)]
    pub(crate) fn check_open(&self) -> Result<()> {
        self.status.check_open()
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.status.check_writable()
    }

    /// The current view, for a moment's use.
    #[inline(always)]
    pub(crate) fn view(&self) -> Guard<Arc<View>> {
        self.versions.view()
    }

    /// What readers may see now, to keep.
    pub(crate) fn read_state(&self) -> ReadState {
        ReadState::visible(Guard::into_inner(self.view()))
    }

    /// What reading the tables takes.
    #[inline(always)]
    pub(crate) fn context(&self) -> &TableContext {
        &self.context
    }

    #[inline(always)]
    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The durability that the database was opened with.
    pub(crate) fn default_durability(&self) -> Durability {
        self.config.durability
    }

    /// The path that the database was opened by.
    pub(crate) fn path(&self) -> &Path {
        self.folder().path()
    }

    fn folder(&self) -> &Folder {
        self.context.files.folder()
    }

    fn pool(&self) -> &Arc<Pool> {
        self.folder().env().pool()
    }

    fn space_plan(&self) -> SpacePlan {
        let plan = SpacePlan::new(self.config.write_buffer_bytes as u64, self.versions.usage(), self.disk.space());
        self.memtable_limit.store(plan.memtable_bytes, Ordering::Relaxed);
        plan
    }

    fn output_settings(&self, plan: &SpacePlan, limits: TableLimits) -> OutputSettings {
        OutputSettings {
            filter: self.config.settings.filter,
            prefix_filter: self.config.settings.prefix_filter,
            compression: self.config.settings.compression,
            limits,
            is_churning: plan.is_churning(),
            stays_loaded: self.config.keeps_new_tables_loaded,
            split_from_bytes: None,
        }
    }

    /// For tables that will lie between `newer` and `older`.
    fn compactor<'a>(
        &'a self,
        settings: OutputSettings,
        newer: &'a [Arc<Run>],
        older: &'a [Arc<Run>],
    ) -> Compactor<'a> {
        let now_ms = self.clock.proven_ms();
        Compactor { context: &self.context, settings, newer, older, keeps_tombstones: false, now_ms, cancelled: None }
    }

    /// What the manifest is to remember.
    fn notes(&self) -> Notes {
        let backlog = self.scheduler.lock().compactions().backlog();
        Notes { settings: self.config.settings, clock: self.clock.record(), backlog }
    }

    /// Makes `edit` durable and visible. Returns how many bytes of blocks it has freed.
    fn install(&self, edit: Edit) -> Result<u64> {
        self.install_with(edit, self.notes())
    }

    fn install_with(&self, edit: Edit, notes: Notes) -> Result<u64> {
        self.status.check_not_stopped()?;
        self.status.guard(|| self.versions.apply(edit, notes))
    }
}
