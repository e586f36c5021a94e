//! Keeping flushed logs and bulk loads for the change feed, and letting them go.
//!
//! 1. A flush or a load adds a segment to the history, in the manifest that installs its run.
//! 2. Every manifest drops the oldest segments that `keep_changes` can do without.
//! 3. On a disk that is filling it drops more: the history never takes more than is left free. So a
//!    follower that lags cannot stop the writer.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Engine;
use super::edit::Edit;
use crate::env::FileName;
use crate::error::Result;
use crate::files::Files;
use crate::history::{History, LOAD_LENGTH, Source, dropped_in};
use crate::manifest::Manifest;
use crate::tree::View;
use crate::wal::Log;

impl Engine {
    /// Call before any user can write, with all so far durable. `None` keeps the stored `keep_bytes`.
    pub(super) fn begin_epoch(&self, keep_bytes: Option<u64>) -> Result<()> {
        let state = self.read_state();
        let keep_bytes = keep_bytes.unwrap_or(state.view.history.keep_bytes);
        if keep_bytes == 0 && !state.view.history.is_kept() {
            return Ok(());
        }
        self.status.followers.expect(keep_bytes > 0);
        let id = self.folder().env().random() as u32;
        self.versions.change_history(|history| history.begin_epoch(state.position().offset, id, keep_bytes));
        self.owes_epoch.store(true, Ordering::Relaxed);
        let stored = match self.store_epoch() {
            Err(error) if error.is_out_of_space() && self.disk.release_reserve() => self.store_epoch(),
            stored => stored,
        };
        // On a full disk the database must open all the same. The first write tries again.
        stored.or_else(|error| if error.is_out_of_space() { Ok(()) } else { Err(error) })
    }

    /// No commit may come before its epoch is in the manifest, or a crash would give it another's.
    #[inline]
    pub(super) fn store_epoch(&self) -> Result<()> {
        if self.owes_epoch.load(Ordering::Relaxed) {
            self.install(Edit::Notes)?;
            self.owes_epoch.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Once its memtable is flushed nobody syncs a log, so one that is kept is made durable before.
    pub(super) fn finish_log_to_keep(&self) -> Result<()> {
        if !self.view().history.is_kept() {
            return Ok(());
        }
        self.status.guard(|| self.versions.current_logs()[0].finish())
    }

    pub(super) fn has_history_to_store(&self) -> bool {
        let history = self.view().history.clone();
        !self.versions.is_history_stored() || history.surplus(most_bytes(&history, &self.context.files)) > 0
    }
}

/// For a read-only handle, so that it can tell what the history adds to the disk.
pub(super) fn note_kept_files(manifest: &Manifest, files: &Files) {
    let history = &manifest.head.history;
    files.keep(history.files());
    if !history.segments.is_empty() {
        let live: HashSet<_> = manifest.files().collect();
        for (name, _) in history.files().filter(|(name, _)| !live.contains(name)) {
            files.defer_if_kept(name);
        }
    }
}

/// Steps 1 to 3. `logs` are those of the memtables of `view`.
pub(super) fn history_after(edit: &Edit, view: &View, logs: &[Arc<Log>], files: &Files) -> Arc<History> {
    let mut history = History::clone(&view.history);
    match (edit, view.frozen.last()) {
        (Edit::Flush { values, .. }, Some(flushed)) => history.advance(flushed.sequence.end.into(), || {
            let (log, start) = (&logs[0], view.history.flushed);
            let source = Source::Log {
                number: log.number,
                dropped: dropped_in(&flushed.memtable, &flushed.sequence, start, start),
            };
            let value_bytes = values.first().map_or(log.values.end(), |sealed| sealed.meta.size());
            let value_file = (value_bytes > 0).then_some((FileName::Values(log.number), value_bytes));
            (source, [(FileName::Log(log.number), log.disk_bytes())].into_iter().chain(value_file).collect())
        }),
        (Edit::Ingest { run, values, .. }, _) => history.advance(LOAD_LENGTH, || {
            let source = Source::Load { cleared: run.range_tombstones.ranges().cloned().collect() };
            let tables = run.tables.iter().map(|table| (table.file().name(), table.file().size));
            (source, tables.chain(values.iter().map(|sealed| (sealed.file.name(), sealed.meta.size()))).collect())
        }),
        _ => {}
    }
    let most_bytes = most_bytes(&history, files);
    if history.surplus(most_bytes) > history.surplus(u64::MAX) {
        log::warn!("{}: the disk is filling, so the oldest kept changes are let go", files.folder().path().display());
    }
    history.trim(most_bytes);
    Arc::new(history)
}

/// Step 3. The files of a load cost nothing for as long as the runs have them too.
fn most_bytes(history: &History, files: &Files) -> u64 {
    if history.segments.is_empty() {
        return u64::MAX;
    }
    let available = files.folder().disk_space().map_or(u64::MAX, |space| space.available);
    // What is let go becomes free, so half of the difference is enough.
    history.bytes().saturating_sub(files.deferred_bytes().saturating_sub(available).div_ceil(2))
}
