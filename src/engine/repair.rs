//! Copies what can be read of a damaged database into a new one, as ordinary writes, oldest first.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::open::{create_database, holds_database, no_database};
use super::recovery::read_logs;
use super::{Engine, Loss, Lost};
use crate::encoding::{Entries, Entry, Kind, Pointer, Value, each_entry};
use crate::env::{Access, FileName, Folder};
use crate::error::{Error, ErrorKind, Result};
use crate::files::Files;
use crate::keys::{KeyRange, KeyspaceId, RangeTombstones, Seed};
use crate::manifest::Manifest;
use crate::options::{Durability, Options};
use crate::table::{Table, TableContext, TableMeta};
use crate::tree::Run;
use crate::values::ValueSalvage;
use crate::wal::LogContents;

const BATCH_BYTES: usize = 1 << 20;

/// What a repair could not read. Key ranges are still in their stored form.
#[derive(Default)]
pub(crate) struct Unread {
    pub(crate) ranges: Vec<(KeyRange, Error)>,
    pub(crate) files: Vec<Loss>,
}

impl Unread {
    fn note(&mut self, extent: Lost, cause: Error) -> Result<()> {
        // Data in a newer format is not damaged, and must not be reported as lost.
        if cause.kind() == ErrorKind::NewerFormat {
            return Err(cause);
        }
        self.files.push(Loss { extent, cause });
        Ok(())
    }
}

impl Engine {
    /// Copies all that can be read at `source` into a new database at `target`. `finish` gets that
    /// database, and must close it. Until it has returned, the copy cannot be opened by anyone else.
    pub(crate) fn repair<T>(
        options: Options,
        source: &Path,
        target: &Path,
        finish: impl FnOnce(Arc<Self>, Unread) -> Result<T>,
    ) -> Result<T> {
        let source = match Folder::open(&options.environment(), source)? {
            Some(folder) if holds_database(&folder)? => folder,
            _ => return Err(no_database(source)),
        };
        let _source_lock = source.lock(false)?;
        let mut unread = Unread::default();
        let manifest = match Manifest::read(&source) {
            Ok(manifest) => Some(manifest),
            Err(cause) => unread.note(Lost::Manifest, cause).map(|()| None)?,
        };
        source.create_copy(target, |target| {
            let lock = target.lock(true)?;
            let head = manifest.as_ref().map(|manifest| &manifest.head);
            let (settings, clock) = head.map(|head| (head.settings, head.clock)).unwrap_or_default();
            create_database(target, settings, clock)?;
            let engine = Self::start(&options.durability(Durability::Logged), target.clone(), lock)?;
            let salvaged = engine.salvage(&source, manifest.as_ref(), &mut unread);
            // The copy's history begins once it is whole.
            let keep_bytes = head.map(|head| head.history.keep_bytes);
            salvaged
                .and_then(|()| engine.sync())
                .and_then(|()| engine.begin_epoch(keep_bytes))
                .inspect_err(|_| drop(engine.close()))?;
            finish(engine, unread)
        })
    }

    /// Writes into this database all that can be read in `source`, which is not changed.
    fn salvage(&self, source: &Folder, manifest: Option<&Manifest>, unread: &mut Unread) -> Result<()> {
        // No key is looked up, so the seed does not matter.
        let context = TableContext::uncached(Files::read_only(source.clone()), Seed(0));
        let runs = match manifest {
            Some(manifest) => manifest.open_runs(&context),
            None => runs_from_footers(&context, unread)?,
        };
        let values = ValueSalvage::new(&context, manifest.map(|manifest| &manifest.head.value_files[..]));
        let mut copier = Copier { target: self, batch: Entries::default(), values, lost_values: BTreeMap::new() };
        for run in runs.iter().rev() {
            for range in run.range_tombstones.ranges() {
                range.delete(&mut copier.batch)?;
                copier.forget_losses_in(range);
                copier.write_if_full()?;
            }
            for table in run.tables.iter() {
                unread.ranges.extend(table.salvage(|entry| copier.copy(entry))?);
            }
        }
        for (log, is_damaged) in salvage_logs(&context, manifest, unread)? {
            log.batches()
                .chain(log.stranded_batches().take_while(|_| is_damaged))
                .flat_map(each_entry)
                .try_for_each(|entry| copier.copy(entry))?;
        }
        let lost_rows = copier.lost_values.into_iter().map(|(key, cause)| (KeyRange::spanning(&key, &key), cause));
        unread.ranges.extend(lost_rows);
        self.write(&copier.batch, Durability::Logged, || Ok(()))
    }
}

struct Copier<'a> {
    target: &'a Engine,
    batch: Entries,
    values: ValueSalvage,
    /// The keys whose newest entry so far points to a value that cannot be read. That is no loss if
    /// a newer entry follows, since garbage collection removes hidden values.
    lost_values: BTreeMap<Value, Error>,
}

impl Copier<'_> {
    fn copy(&mut self, entry: Entry<'_>) -> Result<()> {
        if entry.kind == Kind::DeleteRange {
            self.forget_losses_in(&KeyRange::deleted_by(entry));
        } else if let Some((_, user_key)) = KeyspaceId::split(entry.key) {
            self.lost_values.remove(entry.key);
            if let Some(pointer) = entry.pointer() {
                return self.copy_separated(entry, user_key, pointer);
            }
        } else {
            return Ok(());
        }
        self.batch.push_entry(entry);
        self.write_if_full()
    }

    /// A row whose value is gone is deleted, so that no older version of it comes back.
    fn copy_separated(&mut self, entry: Entry<'_>, user_key: &[u8], pointer: Pointer) -> Result<()> {
        let keyspace = &entry.key[..entry.key.len() - user_key.len()];
        match self.values.read(pointer) {
            Ok(value) => self.batch.put(keyspace, user_key, &value, entry.deadline_ms())?,
            Err(cause) if cause.kind() == ErrorKind::NewerFormat => return Err(cause),
            Err(cause) => {
                self.batch.delete(keyspace, user_key)?;
                if entry.is_live(|| self.target.clock.proven_ms()) {
                    self.lost_values.insert(entry.key.into(), cause);
                }
            }
        }
        self.write_if_full()
    }

    fn forget_losses_in(&mut self, deleted: &KeyRange) {
        if !deleted.is_empty() {
            self.lost_values.extract_if(deleted.start.clone()..deleted.end.clone(), |_, _| true).for_each(drop);
        }
    }

    fn write_if_full(&mut self) -> Result<()> {
        if self.batch.bytes().len() >= BATCH_BYTES {
            self.target.write(&self.batch, Durability::Logged, || Ok(()))?;
            self.batch.clear();
        }
        Ok(())
    }
}

/// Each table as a run of its own, newest first.
fn runs_from_footers(context: &Arc<TableContext>, unread: &mut Unread) -> Result<Vec<Arc<Run>>> {
    let folder = context.files.folder();
    let mut tables = Vec::new();
    for name in folder.files()?.into_iter().filter(|name| matches!(name, FileName::Table(_))) {
        match folder.open_file(name, Access::Read).and_then(|file| TableMeta::from_footer(&file)) {
            Ok(meta) => tables.push(meta),
            Err(cause) => unread.note(Lost::Table(folder.path_of(name)), cause)?,
        }
    }
    tables.sort_by_key(|meta| std::cmp::Reverse((meta.recency, meta.number)));
    let alone = |meta| Run::new(0, vec![Table::new(context, meta)], RangeTombstones::default());
    Ok(tables.into_iter().map(alone).collect())
}

/// The logs, oldest first, each with whether it is damaged. Only then do the records past a bad
/// one count: past a torn tail they are writes that a power cut cancelled.
fn salvage_logs(
    context: &Arc<TableContext>,
    manifest: Option<&Manifest>,
    unread: &mut Unread,
) -> Result<Vec<(LogContents, bool)>> {
    let source = context.files.folder();
    if let Some(Ok(intact)) = manifest.map(|manifest| read_logs(context, &manifest.head, Access::Read)) {
        return Ok(intact.into_iter().map(|found| (found.contents, false)).collect());
    }
    let names = manifest.map_or_else(|| source.files(), |manifest| Ok(manifest.files().collect()))?;
    let (mut logs, mut is_known_synced) = (Vec::new(), false);
    for name in names.into_iter().rev() {
        let FileName::Log(number) = name else { continue };
        let read = source.open_file(name, Access::Read).and_then(|file| {
            LogContents::read(&file, file.size()?, number, manifest.map(|manifest| manifest.head.seed))
        });
        let damage = read.as_ref().map_or_else(|cause| Some(cause.clone()), |log| log.check(is_known_synced).err());
        if let Ok(log) = read {
            is_known_synced |= log.implies_older_logs_synced();
            logs.insert(0, (log, damage.is_some()));
        }
        damage.map_or(Ok(()), |cause| unread.note(Lost::LogRecords(source.path_of(name)), cause))?;
    }
    Ok(logs)
}
