//! Recovery: from the files of a database to the writer's state in memory.
//!
//! 1. Read the manifest, and check that every file that it names exists.
//! 2. Read and check the logs, and replay them into memtables.
//! 3. Only then change any file: remove the leftovers that no reader has pinned, make sure of an
//!    active log, and make durable what was recovered.
//!
//! So an open that finds damage changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::memtables::Memtables;
use crate::clock::Clock;
use crate::env::{Access, FileName, Folder};
use crate::error::Result;
use crate::files::Files;
use crate::manifest::{Head, Manifest, ManifestWriter, Settings};
use crate::memtable::{BatchSize, LOOKAHEAD, Memtable, MemtableSnapshot};
use crate::options::Options;
use crate::table::{Cache, TableContext};
use crate::tree::View;
use crate::values::{ValueFile, ValueSet};
use crate::wal::{Log, LogContents};

pub(super) struct Recovered {
    pub(super) context: Arc<TableContext>,
    pub(super) clock: Clock,
    pub(super) settings: Settings,
    pub(super) memtables: Memtables,
    pub(super) view: View,
    /// Oldest first, one for each memtable. A read-only handle keeps its own.
    pub(super) logs: Vec<Arc<Log>>,
    /// Of the manifest on disk.
    pub(super) head: Head,
    pub(super) manifest_writer: ManifestWriter,
    pub(super) replayed_writes: usize,
}

/// A log with what it held at the open.
pub(super) struct FoundLog {
    pub(super) log: Arc<Log>,
    pub(super) contents: LogContents,
}

pub(super) fn recover(options: &Options, folder: &Folder) -> Result<Recovered> {
    let manifest = Manifest::read(folder)?;
    let present = folder.files()?;
    manifest.check_files(&present, folder)?;
    let head = manifest.head.clone();
    let next_number = present.iter().filter_map(|name| Some(name.number()? + 1)).fold(head.next_number, u64::max);
    let context = TableContext::new(Files::new(folder.clone(), next_number), head.seed, cache_for(options));

    let found = read_logs(&context, &head, Access::ReadWrite)?;
    let memtables = Memtables::new(head.seed, options.resources.is_some());
    let mut frozen = Vec::new();
    for (generation, FoundLog { contents, .. }) in (0..).zip(&found) {
        let limit = if contents.sealed { 0 } else { options.memtable_limit() };
        frozen.insert(0, replay(contents, &memtables, limit, generation)?);
    }
    let has_active_log = found.last().is_some_and(|newest| !newest.contents.sealed);
    let active = if has_active_log {
        frozen.remove(0).memtable
    } else {
        memtables.allocate(0, BatchSize::default(), found.len() as u64)?
    };

    let mut recovered = Recovered {
        view: View {
            active,
            frozen,
            runs: manifest.open_runs(&context),
            values: ValueSet::open(&context, &head.value_files),
            logs: head.logs.clone(),
            history: head.history.clone(),
            pins: None,
        },
        clock: Clock::resume(folder.env().clone(), head.clock),
        settings: options.settings_over(head.settings).supported(folder.path())?,
        logs: found.iter().map(|found| found.log.clone()).collect(),
        manifest_writer: ManifestWriter::after(&manifest),
        replayed_writes: found.iter().map(|found| found.contents.entry_count).sum(),
        context,
        memtables,
        head,
    };
    // The manifest that was read must be the one that lasts before anything relies on it.
    folder.sync()?;
    let permanent = [FileName::Incomplete, FileName::Lock, FileName::Manifest, FileName::Reserve];
    let needed: BTreeSet<_> = manifest.files().chain(manifest.value_logs()).chain(permanent).collect();
    let files = &recovered.context.files;
    files.keep(recovered.head.history.files());
    let mut leftovers = present.iter().filter(|&&name| !needed.contains(&name) && !files.defer_if_kept(name));
    leftovers.try_for_each(|&name| files.remove_unless_pinned(name))?;
    recovered.set_logs_right(has_active_log)?;
    found.iter().try_for_each(|FoundLog { log, contents }| log.resume(contents))?;
    Ok(recovered)
}

fn cache_for(options: &Options) -> Arc<Cache> {
    match &options.resources {
        Some(resources) => resources.cache.clone(),
        None => Arc::new(Cache::new(options.cache_size)),
    }
}

impl Recovered {
    /// What a read-only handle starts from: the database of `manifest`, without its rows.
    pub(super) fn nothing_of(manifest: &Manifest, options: &Options, folder: &Folder) -> Result<Self> {
        let head = manifest.head.clone();
        let memtables = Memtables::new(head.seed, false);
        let active = memtables.allocate(0, BatchSize::default(), 0)?;
        Ok(Self {
            context: TableContext::new(Files::read_only(folder.clone()), head.seed, cache_for(options)),
            view: View {
                active,
                frozen: Vec::new(),
                runs: Vec::new(),
                values: ValueSet::default(),
                logs: Vec::new(),
                history: head.history.clone(),
                pins: None,
            },
            clock: Clock::resume(folder.env().clone(), head.clock),
            settings: options.settings_over(head.settings).supported(folder.path())?,
            logs: Vec::new(),
            manifest_writer: ManifestWriter::after(manifest),
            replayed_writes: 0,
            memtables,
            head,
        })
    }

    /// Has the manifest name just the logs that count, with an active one last.
    fn set_logs_right(&mut self, has_active_log: bool) -> Result<()> {
        let files = &self.context.files;
        let cancelled = self.head.logs[self.logs.len()..].to_vec();
        if !has_active_log {
            self.logs.push(Arc::new(Log::create(&self.context, files.take_number())?));
        } else if cancelled.is_empty() {
            return Ok(());
        }
        self.head.logs = self.logs.iter().map(|log| log.number).collect();
        self.head.generation += 1;
        self.head.settings = self.settings;
        self.head.clock = self.clock.record();
        self.manifest_writer.write(files, self.head.clone(), &self.view.runs, &[])?;
        let mut names = cancelled.into_iter().flat_map(|number| [FileName::Log(number), FileName::Values(number)]);
        names.try_for_each(|name| files.remove_unless_pinned(name))
    }
}

/// The logs that count, oldest first. One that is not sealed is the last: the writes in any later
/// log came after some that a power cut took.
pub(super) fn read_logs(context: &Arc<TableContext>, head: &Head, access: Access) -> Result<Vec<FoundLog>> {
    let folder = context.files.folder();
    let mut found = Vec::new();
    let mut is_known_synced = false;
    for &number in head.logs.iter().rev() {
        let file = folder.open_file(FileName::Log(number), access)?;
        let mut contents = LogContents::read(&file, file.size()?, number, Some(head.seed))?;
        contents.check_after_crash(&ValueFile::named(context, number), is_known_synced)?;
        is_known_synced |= contents.implies_older_logs_synced();
        found.insert(0, FoundLog { log: Arc::new(Log::recovered(number, file, &contents, context)), contents });
    }
    let sealed_count = found.iter().take_while(|found| found.contents.sealed).count();
    found.truncate(sealed_count + 1);
    Ok(found)
}

/// A memtable with the log's writes. It is just large enough, or for a `limit` the next size up.
fn replay(log: &LogContents, memtables: &Memtables, limit: usize, generation: u64) -> Result<MemtableSnapshot> {
    let contents = size_of_writes(log);
    let memtable = memtables.allocate(memtables.size_for(contents, limit), contents, generation)?;
    apply_writes(log, &memtable);
    let snapshot = MemtableSnapshot::applied(memtable);
    snapshot.memtable.visible.store(&snapshot.sequence);
    Ok(snapshot)
}

pub(super) fn size_of_writes(log: &LogContents) -> BatchSize {
    BatchSize { bytes: log.batches().map(<[u8]>::len).sum(), entries: log.entry_count }
}

/// Adds the log's writes to a memtable that has room for them, and leaves them hidden.
pub(super) fn apply_writes(log: &LogContents, memtable: &Memtable) {
    let mut ahead = log.batches().skip(LOOKAHEAD);
    for batch in log.batches() {
        if let Some(later) = ahead.next() {
            memtable.prepare_for(later);
        }
        memtable.apply(batch);
    }
}
