//! A read-only handle, which follows a writer that may be in another process. An open is its first refresh.
//!
//! 1. If the manifest has been replaced, read the new one and pin its files.
//! 2. Go through its logs, oldest first, up to the first that is not sealed. Add the records that are
//!    new to each log's memtable, hidden.
//! 3. Do step 1 again. A bulk load stands in the manifest alone, so records that followed one must not
//!    be shown with a manifest from before it. Forget the logs that have been flushed meanwhile.
//! 4. Publish the view, and make the records visible.
//!
//! Invariant: a view is a state that the database has had, and holds the pins of all its files.

mod logs;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use self::logs::FollowedLog;
use super::Engine;
use crate::env::{FileName, Pins};
use crate::error::{Error, ErrorKind, Result};
use crate::manifest::{ManifestFile, PinnedManifest};
use crate::memtable::{BatchSize, Memtable, MemtableSnapshot};
use crate::tree::{ReadState, View};

#[derive(Default)]
pub(super) struct Reader {
    /// The file of the manifest that the view is of. `None` until there is one.
    manifest: Option<ManifestFile>,
    /// The logs of that manifest that have been reached, oldest first. All but the last are sealed.
    logs: Vec<FollowedLog>,
    /// The files of that manifest.
    files: BTreeSet<FileName>,
    /// Also the pins that only a snapshot or a scan still holds.
    pins: Vec<Weak<Pins>>,
    last_generation: u64,
    /// Whether the logs have changed since the view was published.
    has_news: bool,
}

impl Reader {
    /// The size of the logs with their values, and of those values alone.
    pub(super) fn log_and_value_bytes(&self) -> (u64, u64) {
        let value_bytes = self.logs.iter().map(|log| log.values_end).sum();
        (self.logs.iter().map(|log| log.cursor.end).sum::<u64>() + value_bytes, value_bytes)
    }

    /// Lets go of all files.
    pub(super) fn close(&mut self) {
        self.pins.iter().filter_map(Weak::upgrade).for_each(|pins| pins.release());
        *self = Self::default();
    }

    /// Keeps those that a manifest with the logs `numbers` starts with.
    fn keep_logs(&mut self, numbers: &[u64]) {
        let count_before = self.logs.len();
        self.logs.retain(|log| numbers.contains(&log.cursor.number));
        let in_order = self.logs.iter().zip(numbers).take_while(|(log, number)| log.cursor.number == **number).count();
        self.logs.truncate(in_order);
        self.has_news |= self.logs.len() != count_before;
    }
}

impl Engine {
    /// Moves a read-only handle on. If anything has changed, `prepare` sees the new state before readers do.
    pub(crate) fn refresh(&self, prepare: impl FnOnce(&ReadState) -> Result<()>) -> Result<()> {
        let Some(reader) = &self.reader else { return Ok(()) };
        let reader = &mut *reader.lock();
        self.check_open()?;
        let newer = self.manifest_after(reader.manifest.as_ref())?;
        self.catch_up(reader, newer, prepare).map(drop)
    }

    /// The first refresh. Returns how many writes it has read from logs.
    pub(super) fn catch_up_from(&self, first: PinnedManifest) -> Result<usize> {
        let reader = self.reader.as_ref().expect("only a read-only open calls this");
        self.catch_up(&mut reader.lock(), Some(first), |_| Ok(()))
    }

    /// Step 1.
    fn manifest_after(&self, known: Option<&ManifestFile>) -> Result<Option<PinnedManifest>> {
        if known.map_or(Ok(false), |known| known.is_current(self.folder()))? {
            return Ok(None);
        }
        let newer = PinnedManifest::read(self.folder())?;
        if newer.manifest.head.seed.0 != self.context.seed.0 {
            let message = "another database has taken the place of the one that was opened";
            return Err(Error::about(ErrorKind::NotADatabase, self.path(), message));
        }
        Ok(Some(newer))
    }

    /// Steps 2 to 4.
    fn catch_up(
        &self,
        reader: &mut Reader,
        mut newer: Option<PinnedManifest>,
        prepare: impl FnOnce(&ReadState) -> Result<()>,
    ) -> Result<usize> {
        let numbers = newer.as_ref().map_or(&self.view().logs, |newer| &newer.manifest.head.logs).clone();
        reader.keep_logs(&numbers);
        let write_count = self.follow_logs(reader, &numbers)?;
        if !reader.has_news && newer.is_none() {
            return Ok(0);
        }
        if let Some(newest) =
            self.manifest_after(newer.as_ref().map(|newer| &newer.file).or(reader.manifest.as_ref()))?
        {
            reader.keep_logs(&newest.manifest.head.logs);
            newer = Some(newest);
        }
        if newer.is_some() && self.folder().status(FileName::Loading)?.is_some() {
            self.folder().sync().or_else(Error::unless_unwritable)?;
        }
        self.publish_followed(reader, newer, prepare)?;
        Ok(write_count)
    }

    fn empty_memtable(&self, reader: &mut Reader) -> Result<Arc<Memtable>> {
        reader.last_generation += 1;
        self.memtables.allocate(0, BatchSize::default(), reader.last_generation)
    }

    /// Step 4.
    fn publish_followed(
        &self,
        reader: &mut Reader,
        newer: Option<PinnedManifest>,
        prepare: impl FnOnce(&ReadState) -> Result<()>,
    ) -> Result<()> {
        let mut view = View::clone(&self.view());
        let old_active = view.active.clone();
        if newer.is_some()
            && let Some(place) = reader.logs.iter().position(|log| Arc::ptr_eq(&log.memtable, &old_active))
            && old_active.used_bytes() == 0
        {
            // A bulk load goes in under an empty memtable, and may fill the gaps that scans have recorded there.
            reader.logs[place].memtable = self.empty_memtable(reader)?;
        }
        view.frozen = reader.logs.iter().rev().map(|log| MemtableSnapshot::applied(log.memtable.clone())).collect();
        view.active =
            if view.frozen.is_empty() { self.empty_memtable(reader)? } else { view.frozen.remove(0).memtable };
        if let Some(newer) = &newer {
            view.runs = newer.manifest.open_runs_after(&view.runs, &self.context);
            view.values = view.values.open_after(&self.context, &newer.manifest.head.value_files);
            view.logs = newer.manifest.head.logs.clone();
            view.history = newer.manifest.head.history.clone();
            view.pins = Some(newer.pins.clone());
        }
        view.values = view.values.with_open(reader.logs.iter().map(|log| log.values.clone()).collect());
        let state = ReadState::applied(Arc::new(view));
        if let Err(error) = prepare(&state) {
            let tables = state.view.runs.iter().flat_map(|run| run.tables.iter());
            tables.filter(|_| newer.is_some()).for_each(|table| table.file().remove_reference());
            return Err(error);
        }

        // The time comes first: the new view may lack the values of rows that have expired by it.
        if let Some(newer) = &newer {
            self.clock.follow(newer.manifest.head.clock);
        }
        // A new memtable must show its writes from the start. The old one shows its new writes only
        // afterwards, as they may follow writes that only the new view has.
        let (view, sequence) = (Arc::unwrap_or_clone(state.view), state.sequence);
        let active = view.active.clone();
        if !Arc::ptr_eq(&active, &old_active) {
            active.visible.store(&sequence);
        }
        self.versions.follow(view, newer.as_ref().map(|newer| &newer.manifest));
        active.visible.store(&sequence);

        reader.has_news = false;
        if let Some(PinnedManifest { manifest, pins, file }) = newer {
            reader.manifest = Some(file);
            reader.files = manifest.all_files().collect();
            reader.pins.retain(|pins| pins.strong_count() > 0);
            reader.pins.push(Arc::downgrade(&pins));
        }
        Ok(())
    }

    /// The size of the files that are no longer part of the database, and wait for read-only handles.
    pub(super) fn bytes_pinned_by_readers(&self) -> u64 {
        let Some(reader) = &self.reader else { return self.context.files.pinned_bytes() };
        let (folder, reader) = (self.folder(), reader.lock());
        // Files with later numbers than the manifest knows of are the writer's new ones.
        let next_number = self.next_file_number();
        let is_replaced =
            |name: &FileName| name.number().is_some_and(|n| n < next_number) && !reader.files.contains(name);
        let replaced = folder.files().unwrap_or_default().into_iter().filter(is_replaced);
        let pinned = replaced.filter(|&name| folder.is_pinned(name).unwrap_or(false));
        pinned.filter_map(|name| Some(folder.status(name).ok()??.size)).sum()
    }

    /// Above the number of every file in any view so far.
    pub(super) fn next_file_number(&self) -> u64 {
        self.context.files.next_number().max(self.versions.stored_head().next_number)
    }
}
