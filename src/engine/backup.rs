//! Backups: a copy in another folder that is brought up to date by adding only what it lacks.
//!
//! 1. Lock the destination. It must be empty, or a backup of this database that nobody has written to.
//! 2. Copy the tables and value files that it lacks, and check their checksums on the way.
//! 3. Write the memtables as runs. The runs that earlier backups made of the same writes stay.
//! 4. Replace the manifest.
//! 5. Remove the files that it no longer names.
//!
//! Invariant: until step 4, no file changes that the destination's manifest names.
//!
//! The destination numbers the files of step 3 itself, and the original later gives those numbers to
//! other files. So a file is known by its salt, and gets a new number if its own is taken.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use xxhash_rust::xxh3::Xxh3;

use super::Engine;
use super::copy::{Copy, Written, memtables_of};
use super::open::{holds_database, refuse_other_files};
use crate::compression::Compression;
use crate::env::{FileName, Folder};
use crate::error::{Error, ErrorKind, Result};
use crate::files::Files;
use crate::keys::RangeTombstones;
use crate::manifest::{BackupMark, Manifest, MemtablePart};
use crate::memtable::MemtableSnapshot;
use crate::table::{Table, TableContext};
use crate::tree::{ReadState, Run};
use crate::values::{SealedFile, ValueSet};
use crate::wal::LogCursor;

/// A memtable may lie in this many runs. Beyond that, the newest are written again together with what is
/// new, unless they are much larger. So their number grows only with the logarithm of its size.
const FREE_PARTS: usize = 4;

/// What the destination holds already.
#[derive(Default)]
struct Previous {
    runs: Vec<Arc<Run>>,
    values: ValueSet,
    parts: Vec<MemtablePart>,
    /// The size of each file in the folder.
    sizes: HashMap<FileName, u64>,
}

impl Engine {
    pub(crate) fn backup(&self, path: &Path) -> Result<()> {
        self.check_open()?;
        let start = Instant::now();
        let target = self.folder().open_or_begin_copy(path)?;
        // Asked before the lock too, since taking that creates a file.
        holds_whole_database(&target)?;
        let _lock = target.lock(true)?;
        let manifest = if holds_whole_database(&target)? {
            let previous = self.read_previous_backup(&target)?;
            // The original may have been closed to some users since.
            target.copy_permissions(self.folder())?;
            Some(previous)
        } else {
            target.mark_incomplete(self.folder()).map(|()| None)?
        };

        let named_before: BTreeSet<_> =
            manifest.iter().flat_map(Manifest::files).chain(manifest.as_ref().map(|_| FileName::Manifest)).collect();
        let unfinished = leftovers(&target, &named_before)?;
        if !unfinished.is_empty() {
            // A backup that was killed may have left a manifest that is not on the device yet.
            target.sync()?;
            remove_files(&target, unfinished)?;
        }
        let named = match self.update_backup(&target, manifest.as_ref()) {
            Ok(named) => named,
            // Either manifest may be the one that lasts, so the files of both stay.
            Err(error) if error.kind() == ErrorKind::WritesStopped => return Err(error.not_stopping()),
            Err(error) => {
                let _ = remove_files(&target, leftovers(&target, &named_before).unwrap_or_default());
                return Err(error);
            }
        };
        if manifest.is_none() {
            target.mark_complete()?;
        }
        remove_files(&target, leftovers(&target, &named)?)?;
        let (new_count, all_count) = (named.difference(&named_before).count(), named.len());
        let (source, target) = (self.path().display(), target.path().display());
        log::info!(
            "{source}: backed up to {target} in {:.1?}: {new_count} of {all_count} files are new",
            start.elapsed()
        );
        Ok(())
    }

    /// Step 1.
    fn read_previous_backup(&self, target: &Folder) -> Result<Manifest> {
        let manifest = Manifest::read(target)?;
        let head = &manifest.head;
        let refuse = |why: &str| {
            Err(Error::about(ErrorKind::InvalidInput, target.path(), format!("cannot back up to here: {why}")))
        };
        if head.database_id != self.versions.stored_head().database_id {
            return refuse("this is another database");
        }
        let Some(mark) = &head.backup else { return refuse("this database was not made by a backup") };
        let mut has_writes = head.history.flushed != mark.offset;
        for &number in &head.logs {
            has_writes |= LogCursor::open(target, number, head.seed)?.read()?.entry_count > 0;
        }
        if has_writes {
            refuse("this backup has been written to, and those writes would be lost")
        } else {
            Ok(manifest)
        }
    }

    /// Steps 2 to 4. Returns the files that the backup now consists of.
    fn update_backup(&self, target: &Folder, manifest: Option<&Manifest>) -> Result<BTreeSet<FileName>> {
        let state = self.read_state();
        let mut previous = Previous::default();
        for name in target.files()? {
            previous.sizes.extend(target.status(name)?.map(|status| (name, status.size)));
        }
        let taken = previous.sizes.keys().filter_map(|name| Some(name.number()? + 1));
        let next_number =
            taken.chain(manifest.map(|manifest| manifest.head.next_number)).fold(self.next_file_number(), u64::max);
        let context = TableContext::uncached(Files::new(target.clone(), next_number), self.context.seed);
        if let Some(manifest) = manifest {
            previous.runs = manifest.open_runs(&context);
            previous.values = ValueSet::open(&context, &manifest.head.value_files);
            let hash = files_hash(&previous.runs, &previous.values);
            let mark = manifest.head.backup.as_ref().filter(|mark| mark.files_hash == hash);
            previous.parts = mark.map(|mark| mark.parts.clone()).unwrap_or_default();
        }

        let (runs, values) = (previous.copy_runs(&state, &context)?, previous.copy_values(&state, &context)?);
        // These runs last only until the original flushes, so like its logs they are not worth compressing.
        let mut copy = Copy { context, runs, values, compression: Compression::None };
        let mut parts = Vec::new();
        for memtable in memtables_of(&state) {
            parts.extend(self.back_up_memtable(&memtable, &mut previous, &mut copy)?);
        }
        let mark =
            BackupMark { offset: state.position().offset, files_hash: files_hash(&copy.runs, &copy.values), parts };
        let journal = self.write_manifest_of(&copy, &state, Some(mark))?.journal();

        let tables = copy.runs.iter().flat_map(|run| run.tables.iter()).map(|table| table.file().name());
        let values = copy.values.files().iter().map(|sealed| sealed.file.name());
        Ok(tables.chain(values).chain(journal).chain([FileName::Manifest]).collect())
    }

    /// Step 3. Returns the parts that `copy` then has of the memtable.
    fn back_up_memtable(
        &self,
        snapshot: &MemtableSnapshot,
        previous: &mut Previous,
        copy: &mut Copy,
    ) -> Result<Vec<MemtablePart>> {
        let end = snapshot.sequence.end;
        let mut parts = previous.take_parts_of(snapshot, &copy.context);
        let mut start = parts.last().map_or(0, |(part, _)| part.end);
        while parts.len() > FREE_PARTS
            && let Some((part, _)) = parts.pop_if(|(part, _)| (part.end - part.start) / 2 < end - start)
        {
            start = part.start;
        }
        let note = |copy: &mut Copy, part, written: Written| {
            let (run_id, value_file) = (written.0.id, written.1.as_ref().map_or(0, |sealed| sealed.meta.number));
            copy.add_on_top(written);
            MemtablePart { run_id, value_file, ..part }
        };
        let mut noted: Vec<_> = parts.into_iter().map(|(part, written)| note(copy, part, written)).collect();
        if start < end {
            let part =
                MemtablePart { start, end, hash: snapshot.memtable.hash_between(start, end), run_id: 0, value_file: 0 };
            let written = self.write_into(copy, snapshot, start)?;
            noted.push(note(copy, part, written));
        }
        Ok(noted)
    }
}

impl Previous {
    fn has_table(&self, table: &Table) -> bool {
        self.sizes.get(&table.file().name()) == Some(&table.file().size)
    }

    fn has_values(&self, sealed: &SealedFile) -> bool {
        self.sizes.get(&sealed.file.name()) == Some(&sealed.meta.size())
    }

    /// The number for a copy of the file `name`.
    fn number_for(&self, name: FileName, target: &TableContext) -> u64 {
        name.number().filter(|_| !self.sizes.contains_key(&name)).unwrap_or_else(|| target.files.take_number())
    }

    /// Step 2: the runs of `state`, made of the tables of `target`.
    fn copy_runs(&self, state: &ReadState, target: &Arc<TableContext>) -> Result<Vec<Arc<Run>>> {
        let present = self.runs.iter().flat_map(|run| run.tables.iter()).filter(|table| self.has_table(table));
        let mut copies: HashMap<_, _> = present.map(|table| (table.meta().origin(), table.clone())).collect();
        for file in state.view.runs.iter().flat_map(|run| run.tables.iter()).map(Table::file) {
            if let Entry::Vacant(missing) = copies.entry(file.meta.origin()) {
                missing.insert(file.copy_to(target, self.number_for(file.name(), target))?);
            }
        }
        let copy_of = |table: &Table| Some(copies[&table.meta().origin()].with_clip(table.clip().cloned()));
        Ok(state.view.runs.iter().map(|run| run.with_changed_tables(copy_of)).collect())
    }

    /// Step 2: the same for the value files.
    fn copy_values(&self, state: &ReadState, target: &Arc<TableContext>) -> Result<ValueSet> {
        let present = self.values.files().iter().filter(|sealed| self.has_values(sealed));
        let present: HashMap<_, _> = present.map(|sealed| ((sealed.meta.salt, sealed.meta.size()), sealed)).collect();
        let copy = |sealed: &Arc<SealedFile>| {
            let copy = match present.get(&(sealed.meta.salt, sealed.meta.size())) {
                Some(&copy) => copy.clone(),
                None => sealed.copy_to(target, self.number_for(sealed.file.name(), target))?,
            };
            copy.set_dead_bytes(sealed.dead_bytes());
            Ok(copy)
        };
        let copies = state.view.values.files().iter().map(copy).collect::<Result<Vec<_>>>()?;
        Ok(ValueSet::default().replacing(&[], &copies))
    }

    /// The parts that hold the first writes of `snapshot`, in order. They go by the writes themselves, since
    /// after a power cut or a restore the same positions can hold others.
    fn take_parts_of(&mut self, snapshot: &MemtableSnapshot, target: &TableContext) -> Vec<(MemtablePart, Written)> {
        let mut found: Vec<(MemtablePart, Written)> = Vec::new();
        loop {
            let start = found.last().map_or(0, |(part, _)| part.end);
            let follows = |part: &MemtablePart| {
                let is_within = part.start == start && part.end <= snapshot.sequence.end;
                is_within && part.hash == snapshot.memtable.hash_between(start, part.end)
            };
            let Some(part) = self.parts.iter().position(follows).map(|place| self.parts.remove(place)) else {
                return found;
            };
            let Some(written) = self.files_of(part, target) else { return found };
            found.push((part, written));
        }
    }

    /// `None` if a file of the part is missing.
    fn files_of(&self, part: MemtablePart, target: &TableContext) -> Option<Written> {
        let run = self.runs.iter().find(|run| run.id == part.run_id)?;
        let tables =
            run.tables.iter().map(|table| self.has_table(table).then(|| table.clone())).collect::<Option<_>>()?;
        let values = match part.value_file {
            0 => None,
            number => {
                Some(self.values.files().iter().find(|file| file.meta.number == number && self.has_values(file))?)
            }
        };
        // The original may have given the run's id to another by now.
        let run = Run::new(target.files.take_number(), tables, RangeTombstones::clone(&run.range_tombstones));
        Some((run, values.cloned()))
    }
}

/// False for an empty folder, and for a copy that was cut off. Fails for one that holds other things.
fn holds_whole_database(target: &Folder) -> Result<bool> {
    if target.status(FileName::Incomplete)?.is_none() {
        return holds_database(target);
    }
    refuse_other_files(target, &target.list()?, |_| true).map(|()| false)
}

fn leftovers(target: &Folder, named: &BTreeSet<FileName>) -> Result<Vec<FileName>> {
    let mut files = target.files()?;
    files.retain(|name| !named.contains(name) && !matches!(name, FileName::Lock | FileName::Incomplete));
    Ok(files)
}

/// A file that a reader of the backup has pinned is left for the next backup.
fn remove_files(target: &Folder, names: Vec<FileName>) -> Result<()> {
    let files = Files::new(target.clone(), 0);
    names.into_iter().try_for_each(|name| files.remove_unless_pinned(name))
}

/// It need only differ once a compaction has changed anything. If another release hashes otherwise, the
/// memtables are written once more.
fn files_hash(runs: &[Arc<Run>], values: &ValueSet) -> u64 {
    let mut hasher = Xxh3::new();
    for run in runs {
        run.id.hash(&mut hasher);
        run.tables
            .iter()
            .for_each(|table| (table.meta().number, &*table.range().start, &*table.range().end).hash(&mut hasher));
        run.range_tombstones.ranges().for_each(|range| (&*range.start, &*range.end).hash(&mut hasher));
    }
    values.files().iter().for_each(|sealed| sealed.meta.number.hash(&mut hasher));
    hasher.finish()
}
