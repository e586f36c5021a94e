//! Opening: finding or creating the database, taking its lock, and putting the engine together.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::compactions::Compactions;
use super::controller::WriteController;
use super::disk::DiskMonitor;
use super::jobs::Job;
use super::pipeline::Pipeline;
use super::recovery::{Recovered, recover};
use super::scheduler::Scheduler;
use super::status::Status;
use super::versions::Versions;
use super::{Config, Engine};
use crate::clock::{Clock, ClockRecord};
use crate::encoding::MAGIC_PREFIX;
use crate::env::{Access, FileName, Folder, Lock, Pins};
use crate::error::{Error, ErrorKind, Result};
use crate::files::Files;
use crate::history::History;
use crate::keys::Seed;
use crate::manifest::{Backlog, Head, ManifestWriter, PinnedManifest, Settings};
use crate::options::Options;
use crate::table::TableMeta;
use crate::threads::{Client, Mutex, Priority};

/// A new file system has this in its top folder.
const LOST_AND_FOUND: &str = "lost+found";

impl Engine {
    pub(crate) fn open(options: &Options, path: &Path) -> Result<Arc<Self>> {
        options.validate()?;
        let env = options.environment();
        let may_create = options.create_if_missing && !options.read_only;
        let folder = match Folder::open(&env, path)? {
            Some(folder) if holds_database(&folder)? => folder,
            _ if may_create => Folder::create(&env, path)?,
            _ => return Err(no_database(path)),
        };
        if options.read_only {
            return Self::start_reading(options, folder);
        }
        let lock = folder.lock(true)?;
        // Asked again under the lock: another process may have created it meanwhile.
        if may_create && !holds_database(&folder)? {
            create_database(&folder, options.settings_over(Settings::default()), Clock::new(env).record())?;
        }
        Self::start(options, folder, lock)
    }

    /// Opens the database in `folder`, whose `lock` is held.
    pub(super) fn start(options: &Options, folder: Folder, lock: Lock) -> Result<Arc<Self>> {
        let start = Instant::now();
        let recovered = match recover(options, &folder) {
            Err(error) if error.is_out_of_space() && folder.status(FileName::Reserve)?.is_some() => {
                folder.remove(FileName::Reserve)?;
                recover(options, &folder)
            }
            recovered => recovered,
        }?;
        let replayed = recovered.replayed_writes;
        let disk = DiskMonitor::new(folder)?;
        let engine = Arc::new_cyclic(|this: &Weak<Self>| Self::assemble(options, recovered, disk, lock, this.clone()));
        engine.log_open(start, replayed);
        engine
            .begin_epoch(options.keep_changes)
            .and_then(|()| engine.start_background_work())
            .inspect_err(|_| drop(engine.close()))?;
        Ok(engine)
    }

    /// Opens the database in `folder` read-only: with no runs and no logs, and then by a first refresh.
    fn start_reading(options: &Options, folder: Folder) -> Result<Arc<Self>> {
        let start = Instant::now();
        // Where files cannot be pinned, only shutting the writer out keeps them there.
        let lock = if Pins::are_supported(&folder)? { Box::new(()) } else { folder.lock(false)? };
        let first = PinnedManifest::read_whole(&folder)?;
        let recovered = Recovered::nothing_of(&first.manifest, options, &folder)?;
        let (disk, reader) = (DiskMonitor::new(folder)?, Some(Mutex::default()));
        let engine = Arc::new_cyclic(|this: &Weak<Self>| Self {
            reader,
            ..Self::assemble(options, recovered, disk, lock, this.clone())
        });
        engine.log_open(start, engine.catch_up_from(first)?);
        Ok(engine)
    }

    fn log_open(&self, start: Instant, replayed: usize) {
        let (path, runs) = (self.path().display(), self.view().runs.len());
        let mode = if self.status.is_read_only() { "to read" } else { "to write" };
        log::info!(
            "{path}: opened {mode} in {:.1?}: {runs} runs, and {replayed} writes recovered from logs",
            start.elapsed()
        );
    }

    fn assemble(
        options: &Options,
        recovered: Recovered,
        disk: DiskMonitor,
        lock: Lock,
        client: Weak<dyn Client>,
    ) -> Self {
        let Recovered { context, clock, settings, memtables, view, logs, head, manifest_writer, .. } = recovered;
        let (folder, metrics) = (context.files.folder(), &context.metrics);
        let pool = folder.env().pool().clone();
        let config = Config {
            durability: options.durability,
            write_buffer_bytes: options.memtable_limit(),
            min_separated_bytes: options.min_separated_bytes,
            settings,
            // Under a cap, a filter's size in memory is known only once its run is installed.
            keeps_new_tables_loaded: options.filter_memory.is_none(),
        };
        let status = Arc::new(Status::new(folder.path(), options.read_only));
        let active_log = logs.last().cloned();
        let scheduler =
            Scheduler::new(Compactions::new(head.backlog), pool.limit(Priority::Compaction), view.frozen.len());
        let account = options.resources.as_ref().filter(|_| !options.read_only).map(|resources| {
            let client = client.clone();
            resources.budget.open_account(move || pool.request(client.clone(), Priority::Chore))
        });
        Self {
            pipeline: Pipeline::new(view.active.clone(), active_log, status.clone(), metrics.clone()),
            controller: WriteController::new(config.write_buffer_bytes, metrics.clone(), folder.path()),
            versions: Versions::new(context.clone(), view, logs, head, manifest_writer, options.filter_memory),
            scheduler: Mutex::new(scheduler),
            memtable_limit: (config.write_buffer_bytes as u64).into(),
            changed: Default::default(),
            latches: Default::default(),
            async_reads: Mutex::default(),
            async_writes: Mutex::default(),
            compacting: Mutex::default(),
            collecting: Mutex::default(),
            owes_epoch: false.into(),
            reader: None,
            lock: Mutex::new(Some(lock)),
            context,
            clock,
            status,
            memtables,
            disk,
            account,
            config,
            client,
        }
    }

    fn start_background_work(&self) -> Result<()> {
        self.refresh_disk();
        // On a full disk the database must open all the same. The tick tries again.
        let _ = self.save_notes_if_changed();
        self.status.check_not_stopped()?;
        let cannot_start = |cause| Error::io("start a thread", self.path(), None, cause);
        self.pool().add_client(self.client.clone()).map_err(cannot_start)?;
        if self.view().runs.iter().any(|run| !run.range_tombstones.is_empty()) {
            self.want(Job::FindHiddenTables);
        }
        self.reschedule();
        Ok(())
    }
}

/// Writes the manifest of an empty database.
pub(super) fn create_database(folder: &Folder, settings: Settings, clock: ClockRecord) -> Result<()> {
    let env = folder.env();
    let seed = Seed(env.random());
    let database_id = (u128::from(env.random()) << 64 | u128::from(env.random())).to_le_bytes();
    let head = Head {
        seed,
        database_id,
        history: Arc::new(History::new(database_id)),
        generation: 1,
        backup: None,
        next_number: 1,
        logs: Vec::new(),
        runs: Vec::new(),
        value_files: Vec::new(),
        settings,
        clock,
        backlog: Backlog::default(),
    };
    folder.remove(FileName::NewManifest)?;
    let files = Arc::new(Files::new(folder.clone(), head.next_number));
    ManifestWriter::default().write(&files, head, &[], &[]).map(drop)
}

/// False for a folder that is empty, or was left by a creation that never finished. Fails for one
/// that holds anything else than a whole database.
pub(super) fn holds_database(folder: &Folder) -> Result<bool> {
    // A listing can miss the manifest while a writer replaces it, so the usual case goes without one.
    let has = |name| Ok::<_, Error>(folder.status(name)?.is_some());
    if has(FileName::Manifest)? && !has(FileName::Incomplete)? && starts_with_magic(folder, FileName::Manifest)? {
        return Ok(true);
    }
    let names = folder.list()?;
    let not_a_database = |message: String| Err(Error::about(ErrorKind::NotADatabase, folder.path(), message));
    let mut files: Vec<_> = names.iter().filter_map(|name| FileName::parse(name)).collect();
    if files.contains(&FileName::Incomplete) {
        return not_a_database(
            "this is a checkpoint, a repair or a first backup that has not finished; if it was cut off, delete it"
                .into(),
        );
    }
    // It goes by a file's contents, since other stores name their files alike. Any one file will
    // do, so that a database with a damaged or missing manifest is reported as that.
    files.sort_unstable();
    for file in files {
        if starts_with_magic(folder, file)? {
            return Ok(true);
        }
    }
    refuse_other_files(folder, &names, |name| matches!(name, FileName::Lock | FileName::NewManifest)).map(|()| false)
}

/// Fails if `names`, those in `folder`, have anything but the files of nopedb's that are `expected`.
pub(super) fn refuse_other_files(folder: &Folder, names: &[String], expected: impl Fn(FileName) -> bool) -> Result<()> {
    let is_harmless = |name: &String| name == LOST_AND_FOUND || FileName::parse(name).is_some_and(&expected);
    let Some(name) = names.iter().filter(|name| !is_harmless(name)).min() else { return Ok(()) };
    let message = format!("not a nopedb database, and not empty: it holds {name:?}");
    Err(Error::about(ErrorKind::NotADatabase, folder.path(), message))
}

fn starts_with_magic(folder: &Folder, name: FileName) -> Result<bool> {
    Ok(match name {
        FileName::Manifest | FileName::Log(_) => {
            let file = folder.open_file(name, Access::Read)?;
            file.read_vec(0, file.size()?.min(MAGIC_PREFIX.len() as u64))? == MAGIC_PREFIX
        }
        FileName::Table(_) => TableMeta::from_footer(&folder.open_file(name, Access::Read)?).is_ok(),
        _ => false,
    })
}

pub(super) fn no_database(path: &Path) -> Error {
    let path = std::path::absolute(path).unwrap_or(path.into());
    Error::about(ErrorKind::NotADatabase, &path, "there is no database here")
}
