//! Writes that depend on reads: conditional writes and transactions.
//!
//! The reads are made from a cut, with no lock. Under the writer's lock, only the memtables are
//! then asked whether anything read has changed since, so no file is read while others wait.

use std::time::{Duration, Instant};

use super::Engine;
use crate::encoding::{Entries, Entry};
use crate::error::Result;
use crate::keys::HashedKey;
use crate::memtable::{Memtable, MemtableSnapshot};
use crate::options::Durability;
use crate::tree::ReadState;

/// After this many conflicts a caller holds the other writers back, so that it cannot starve.
const CONFLICTS_BEFORE_RESERVING: u32 = 4;
/// A reservation lapses, as its holder may be waiting for one of the writers that it holds back.
/// It lasts this long plus twice the last attempt, doubled with each further conflict.
const BASE_RESERVATION: Duration = Duration::from_millis(20);

/// All writes since a cut: memtables as they are now, each with the position where the news starts.
pub(crate) struct Changes(Vec<(MemtableSnapshot, u32)>);

impl Changes {
    pub(crate) fn concern(&self, key: HashedKey<'_>) -> bool {
        self.0.iter().any(|(layer, since)| layer.memtable.has_changed(key, *since, &layer.sequence))
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.0
            .iter()
            .flat_map(|(layer, since)| layer.memtable.entries_between(*since, layer.sequence.end))
            .map(|(_, entry)| entry)
    }
}

/// One caller's tries at a write that depends on its reads.
pub(crate) struct Attempts<'a> {
    engine: &'a Engine,
    conflicts: u32,
    last_started: Option<Instant>,
}

impl<'a> Attempts<'a> {
    pub(crate) fn new(engine: &'a Engine) -> Self {
        Self { engine, conflicts: 0, last_started: None }
    }

    /// The cut for the next attempt to read from. It includes writes that await their sync, so
    /// that writers of one key can share a sync.
    #[inline]
    pub(crate) fn begin(&mut self) -> Result<ReadState> {
        self.engine.check_open()?;
        if self.conflicts > 0 {
            let last_took = self.last_started.map_or(Duration::ZERO, |started| started.elapsed());
            if let Some(excess) = self.conflicts.checked_sub(CONFLICTS_BEFORE_RESERVING) {
                let mut writer = self.engine.take_turn()?;
                let lease = BASE_RESERVATION * (1 << excess.min(16)) + 2 * last_took;
                writer.reserved = Some((std::thread::current().id(), Instant::now() + lease));
            }
            self.last_started = Some(Instant::now());
        }
        let view = self.engine.view.load_full();
        // `settle` can wait for a sync to show a write, but not for a logged write to show itself.
        Ok(if self.engine.options.durability == Durability::Synced {
            ReadState::applied(view)
        } else {
            ReadState::visible(view)
        })
    }

    /// Ends an attempt that writes nothing: waits until what it read is durable.
    #[inline]
    pub(crate) fn settle(&self, state: &ReadState) -> Result<()> {
        if state.sequence.end <= state.view.active.visible.load().end { Ok(()) } else { self.engine.drain_group() }
    }

    /// Commits `entries` and returns true, unless the writes since `state` conflict with its reads.
    /// `check` is as for [`Engine::write`].
    #[inline]
    pub(crate) fn commit(
        &mut self,
        state: &ReadState,
        entries: &Entries,
        check: impl FnOnce() -> Result<()>,
        conflicts: impl FnOnce(&Changes) -> bool,
    ) -> Result<bool> {
        if entries.count() == 0 {
            return self.settle(state).map(|()| true);
        }
        let mut writer = self.engine.begin_write(entries)?;
        check()?;
        let is_unchanged = writer.memtable.generation == state.view.active.generation
            && writer.memtable.used_bytes() == state.sequence.end as usize;
        if !is_unchanged && self.changes_since(state).is_none_or(|changes| conflicts(&changes)) {
            self.conflicts += 1;
            return Ok(false);
        }
        self.release(&mut writer);
        self.engine.finish_write(writer, entries).map(|()| true)
    }

    /// `None` if some have left the memtables, or never were in one.
    fn changes_since(&self, state: &ReadState) -> Option<Changes> {
        let (view, then) = (self.engine.view.load(), &state.view.active);
        let is_later = |memtable: &&std::sync::Arc<Memtable>| memtable.generation > then.generation;
        let later =
            std::iter::once(&view.active).chain(view.frozen.iter().map(|layer| &layer.memtable)).filter(is_later);
        let mut changes: Vec<_> = later.map(|memtable| (MemtableSnapshot::applied(memtable.clone()), 0)).collect();
        let is_complete = changes.len() as u64 == view.active.generation - then.generation;
        changes.push((MemtableSnapshot::applied(then.clone()), state.sequence.end));
        is_complete.then_some(Changes(changes))
    }

    fn release(&mut self, writer: &mut super::commit::Writer) {
        if self.conflicts >= CONFLICTS_BEFORE_RESERVING {
            self.conflicts = 0;
            writer.reserved.take_if(|(owner, _)| *owner == std::thread::current().id());
            self.engine.released.notify_all();
        }
    }
}

impl Drop for Attempts<'_> {
    fn drop(&mut self) {
        if self.conflicts >= CONFLICTS_BEFORE_RESERVING {
            self.release(&mut self.engine.writer.lock());
        }
    }
}
