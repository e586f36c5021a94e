//! Opening: read and check everything first, and only then change any file.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::commit::Writer;
use super::schedule::Schedule;
use super::{Engine, Held, OwnLines};
use crate::encoding::MARK;
use crate::env::{Access, FileName, Folder, NamedFile};
use crate::error::{Error, ErrorKind, Result};
use crate::keys::Seed;
use crate::memtable::{BatchSize, LOOKAHEAD, Memtable, MemtableSnapshot};
use crate::options::Options;
use crate::table::{TableContext, TableMeta};
use crate::threads::Mutex;
use crate::tree::{Manifest, View, fit_filters};
use crate::wal::{Log, LogContents};

/// A new file system has this in its top folder.
const LOST_AND_FOUND: &str = "lost+found";

impl Engine {
    pub(crate) fn open(options: Options, path: &std::path::Path) -> Result<Arc<Self>> {
        options.validate()?;
        let folder = Folder::new(options.env.clone(), path)?;
        let may_create = options.create_if_missing && !options.read_only;
        if !holds_database(&folder)? {
            if !may_create {
                return Err(no_database(&folder));
            }
            folder.create()?;
        }
        let lock = folder.lock(!options.read_only)?;
        // Asked again under the lock: another process may have created it meanwhile.
        if may_create && !holds_database(&folder)? {
            folder.remove(FileName::NewManifest)?;
            Manifest::empty(Seed(folder.env.random())).write(&folder)?;
        }
        let engine = Arc::new(Self::recover(options, folder)?);
        let mut threads = Vec::new();
        let has_threads = !engine.options.read_only && !engine.options.stepped;
        let started = if has_threads { engine.start_threads(&mut threads) } else { Ok(()) };
        *engine.held.lock() = Some(Held { threads, _lock: lock });
        started.inspect_err(|_| drop(engine.close()))?;
        Ok(engine)
    }

    fn recover(options: Options, folder: Folder) -> Result<Self> {
        let (manifest, manifest_bytes) = Manifest::read(&folder)?;
        let present: BTreeSet<_> = folder.files()?.into_iter().collect();
        if let Some(missing) = manifest.files().find(|name| !present.contains(name)) {
            return Err(folder.missing(missing));
        }
        let found = read_logs(&folder, &manifest, if options.read_only { Access::Read } else { Access::Update })?;
        let next_number =
            present.iter().filter_map(|name| name.number()?.checked_add(1)).fold(manifest.next_number, u64::max);
        let context = TableContext::new(folder, manifest.seed, next_number, options.cache_size);
        let runs = fit_filters(manifest.open_runs(&context), options.filter_memory);

        let has_active = found.last().is_some_and(|(_, contents)| !contents.sealed);
        let mut frozen = Vec::new();
        for (generation, (_, contents)) in (0..).zip(&found) {
            let size = if contents.sealed || options.read_only { 0 } else { options.write_buffer_size };
            frozen.insert(0, replay(contents, size, context.seed, generation)?);
        }
        let active = match has_active {
            true => frozen.remove(0).memtable,
            false => Memtable::new(options.write_buffer_size, BatchSize::default(), context.seed, found.len() as u64)?,
        };

        let mut schedule = Schedule::default();
        schedule.logs = found.iter().map(|(log, _)| log.clone()).collect();
        (schedule.manifest_bytes, schedule.wants_survey) = (manifest_bytes, true);
        if !options.read_only {
            let folder = &context.folder;
            // The manifest that was read must be the one that lasts before anything relies on it.
            folder.sync()?;
            let named: BTreeSet<_> = manifest.files().chain([FileName::Lock, FileName::Manifest]).collect();
            present.difference(&named).try_for_each(|&leftover| folder.remove(leftover))?;
            if !has_active {
                schedule.logs.push(Arc::new(Log::create(folder, context.take_number(), context.seed)?));
            }
            if schedule.log_numbers() != manifest.logs {
                schedule.manifest_bytes =
                    Manifest::describing(&context, schedule.log_numbers(), &runs).write(folder)?;
                manifest.logs[found.len()..].iter().try_for_each(|&dropped| folder.remove(FileName::Log(dropped)))?;
            }
            found.iter().try_for_each(|(log, contents)| log.resume(contents))?;
        }
        Ok(Self {
            writer: OwnLines(Mutex::new(Writer::new(
                active.clone(),
                schedule.logs.last().cloned().filter(|_| !options.read_only),
            ))),
            view: ArcSwap::from_pointee(View { active, frozen, runs }),
            schedule: Mutex::new(schedule),
            context,
            options,
            closed: false.into(),
            failure: Default::default(),
            pressure: 0.into(),
            released: Default::default(),
            group: OwnLines(Mutex::default()),
            synced: Default::default(),
            installing: Default::default(),
            changed: Default::default(),
            closing: Default::default(),
            held: Default::default(),
        })
    }
}

/// False for a folder that is missing, empty, or left by a creation that never finished. Fails for
/// one that holds anything else than a database.
pub(super) fn holds_database(folder: &Folder) -> Result<bool> {
    let names = folder.list()?.unwrap_or_default();
    // By a file's contents, not its name: other stores name theirs alike. Any one file will do, so
    // that a database with a damaged or missing manifest is reported as that.
    let mut files: Vec<_> = names.iter().filter_map(|name| FileName::parse(name)).collect();
    files.sort_unstable();
    for file in files {
        let bears_our_mark = match file {
            FileName::Lock | FileName::NewManifest => false,
            FileName::Manifest | FileName::Log(_) => starts_with_our_mark(&folder.open(file, Access::Read)?)?,
            FileName::Table(_) => TableMeta::from_footer(&folder.open(file, Access::Read)?).is_ok(),
        };
        if bears_our_mark {
            return Ok(true);
        }
    }
    let is_harmless = |name: &&String| {
        *name == LOST_AND_FOUND || matches!(FileName::parse(name), Some(FileName::Lock | FileName::NewManifest))
    };
    match names.iter().filter(|name| !is_harmless(name)).min() {
        None => Ok(false),
        Some(name) => Err(Error::about(
            ErrorKind::NotADatabase,
            &folder.path,
            format!("not a nopedb database, and not empty: it holds {name:?}"),
        )),
    }
}

fn starts_with_our_mark(file: &NamedFile) -> Result<bool> {
    Ok(file.read_vec(0, file.size()?.min(MARK.len() as u64))? == MARK)
}

pub(super) fn no_database(folder: &Folder) -> Error {
    Error::about(ErrorKind::NotADatabase, &folder.path, "there is no database here")
}

/// The logs that count, oldest first. One that is not sealed is the last: the writes in any later
/// log came after some that a power cut took.
pub(super) fn read_logs(folder: &Folder, manifest: &Manifest, access: Access) -> Result<Vec<(Arc<Log>, LogContents)>> {
    let mut logs = Vec::new();
    for &number in &manifest.logs {
        let file = folder.open(FileName::Log(number), access)?;
        let contents = LogContents::read(&file, file.size()?, number, Some(manifest.seed))?;
        logs.push((Arc::new(Log::recovered(number, file, &contents)), contents));
    }
    for (index, (_, contents)) in logs.iter().enumerate() {
        contents.check(logs[index + 1..].iter().any(|(_, later)| later.implies_older_logs_synced()))?;
    }
    logs.truncate(logs.iter().take_while(|(_, contents)| contents.sealed).count() + 1);
    Ok(logs)
}

/// A memtable of `size` bytes, or as large as the log needs, with the log's writes.
fn replay(log: &LogContents, size: usize, seed: Seed, generation: u64) -> Result<MemtableSnapshot> {
    let room = BatchSize { bytes: log.batches().map(<[u8]>::len).sum(), entries: log.entry_count };
    let memtable = Memtable::new(size, room, seed, generation)?;
    let mut ahead = log.batches().skip(LOOKAHEAD);
    for batch in log.batches() {
        ahead.next().inspect(|later| memtable.prepare_for(later));
        memtable.apply(batch);
    }
    let layer = MemtableSnapshot::applied(memtable);
    layer.memtable.visible.store(&layer.sequence);
    Ok(layer)
}
