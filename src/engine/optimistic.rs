//! Writes that depend on reads: conditional writes and transactions.
//!
//! 1. An attempt reads from one state, with no lock.
//! 2. With the turn held, the memtables are asked whether anything that it read has changed since.
//!    No file is read while other writers wait. A range that it read must be compared with each
//!    write. If those are many, it lets go of the turn to go through them, and then asks only about the rest.
//! 3. If nothing has, it commits. Otherwise, or if the memtables cannot tell, it starts again.
//!
//! After a few conflicts an attempt reserves the turn, so that it cannot starve.
//!
//! An attempt also sees the hidden writes of a group, so that the writers of one
//! key can share its sync. Invariant: no attempt ends before all that it may have read is visible,
//! and so as durable as its writer asked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pipeline::Turn;
use super::write::Write;
use super::{Engine, Latch};
use crate::encoding::{Entries, Kind};
use crate::error::{Error, Result};
use crate::keys::{HashedKey, KeyRange, RangeTombstones, SplitKey};
use crate::memtable::{Memtable, MemtableSnapshot};
use crate::metrics::Total;
use crate::options::Durability;
use crate::tree::ReadState;

const CONFLICTS_BEFORE_RESERVING: u32 = 4;
/// A reservation lapses, as its holder may be waiting for one of the writers that it holds back.
/// It lasts this long, doubled with each further conflict, plus twice the last attempt.
const BASE_RESERVATION: Duration = Duration::from_millis(20);
/// Each reservation is about three times as long as the last. A closure that still conflicts after this
/// many is causing the conflicts itself.
const MAX_CONFLICTS_WHILE_RESERVED: u32 = 6;
/// Going through this much of the memtables takes about as long as a few writes do.
const MAX_BYTES_CHECKED_IN_TURN: usize = 32 << 10;

/// All writes since a state: memtables as they are now, newest first, each with the position where the
/// news starts.
pub(crate) struct Changes(Vec<(MemtableSnapshot, u32)>);

impl Changes {
    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|(now, since)| now.sequence.end.saturating_sub(*since) as usize).sum()
    }

    /// The moment up to which they reach.
    fn end(mut self) -> MemtableSnapshot {
        self.0.swap_remove(0).0
    }

    pub(crate) fn concern(&self, key: HashedKey<'_>) -> bool {
        self.0.iter().any(|(now, since)| now.memtable.has_changed(key, *since, &now.sequence))
    }

    /// Whether they concern a key in one of `ranges`.
    pub(crate) fn concern_any_in(&self, ranges: &RangeTombstones) -> bool {
        let mut entries = self.0.iter().flat_map(|(now, since)| now.memtable.entries_between(*since, now.sequence.end));
        !ranges.is_empty()
            && entries.any(|(_, entry)| match entry.kind {
                Kind::DeleteRange => ranges.overlaps(&KeyRange::deleted_by(entry)),
                _ => ranges.covering(SplitKey::new(entry.key)).is_some(),
            })
    }
}

/// One caller's current try at a write that depends on its reads.
pub(crate) struct Attempt<'a> {
    engine: &'a Engine,
    durability: Durability,
    latch: Option<Latch<'a>>,
    conflicts: u32,
    has_reservation: bool,
    has_read_range: bool,
    /// Whether a try has failed for lack of space. The reserve is given up for one more, and no further.
    has_lacked_room: bool,
}

impl Engine {
    /// Calls `attempt` with a fresh state until it returns a result. It returns `None` when
    /// [`Attempt::commit`] has told it to start again.
    #[inline]
    pub(crate) fn write_optimistically<T>(
        &self,
        durability: Durability,
        attempt: impl FnMut(&mut Attempt<'_>, ReadState) -> Result<Option<T>>,
    ) -> Result<T> {
        self.write_under_latch(durability, None, attempt)
    }

    /// The same, holding `latch` until the write is in the memtable. The next holder can then join its sync.
    #[inline]
    pub(crate) fn write_under_latch<T>(
        &self,
        durability: Durability,
        latch: Option<Latch<'_>>,
        mut attempt: impl FnMut(&mut Attempt<'_>, ReadState) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut current = Attempt {
            engine: self,
            durability,
            latch,
            conflicts: 0,
            has_reservation: false,
            has_read_range: false,
            has_lacked_room: false,
        };
        let mut last_start = None::<Instant>;
        loop {
            self.check_open()?;
            if current.conflicts > 0 {
                current.reserve_if_starving(last_start.map_or(Duration::ZERO, |start| start.elapsed()))?;
                last_start = Some(Instant::now());
            }
            if let Some(result) = attempt(&mut current, self.state_to_write_on())? {
                return Ok(result);
            }
        }
    }

    #[inline]
    fn state_to_write_on(&self) -> ReadState {
        let applied = ReadState::applied(Arc::clone(&self.view()));
        // An attempt can wait for a group to show a write, but not for a logged write to show itself.
        // No logged write is at that step while there is a group, so this is asked after the load.
        if self.pipeline.has_hidden_writes() && !self.pipeline.has_failed_writes() {
            return applied;
        }
        ReadState::visible(applied.view)
    }

    /// `None` if some have left the memtables, or never were in one.
    pub(crate) fn changes_since(&self, state: &ReadState) -> Option<Changes> {
        let (changes, is_complete) = self.changes_in_memtables(state);
        is_complete.then_some(changes)
    }

    /// Those that the memtables have, and whether that is all.
    pub(super) fn changes_in_memtables(&self, state: &ReadState) -> (Changes, bool) {
        self.changes_after(&state.view.active, state.sequence.end)
    }

    /// The same for the writes that follow position `since` in `memtable`.
    fn changes_after(&self, memtable: &Arc<Memtable>, since: u32) -> (Changes, bool) {
        let (view, then) = (self.view(), memtable.latest());
        let memtables = std::iter::once(&view.active).chain(view.frozen.iter().map(|frozen| &frozen.memtable));
        let later = memtables.filter(|memtable| memtable.generation > then.generation);
        let whole = |memtable: &Arc<Memtable>| (MemtableSnapshot::applied(memtable.clone()), 0);
        let mut changes: Vec<_> = later.map(whole).collect();
        let is_complete = changes.len() as u64 == view.active.generation - then.generation;
        changes.push((MemtableSnapshot::applied(then.clone()), since));
        (Changes(changes), is_complete)
    }
}

impl<'a> Attempt<'a> {
    /// How many tries have met a conflict although the other writers were held back.
    fn conflicts_while_reserved(&self) -> u32 {
        self.conflicts.saturating_sub(CONFLICTS_BEFORE_RESERVING)
    }

    /// Call before a commit whose check for conflicts goes through every write since its state.
    pub(crate) fn note_range_read(&mut self) {
        self.has_read_range = true;
    }

    /// Ends the tries of a user's closure that would never commit.
    #[inline]
    pub(crate) fn check_not_its_own_conflict(&self) -> Result<()> {
        if self.conflicts_while_reserved() < MAX_CONFLICTS_WHILE_RESERVED {
            return Ok(());
        }
        Err(Error::invalid(
            "the call conflicts even while other writers are held back: its closure changes what it has read, \
             through another handle",
        ))
    }

    fn reserve_if_starving(&mut self, last_took: Duration) -> Result<()> {
        if self.conflicts >= CONFLICTS_BEFORE_RESERVING {
            let length = BASE_RESERVATION * (1 << self.conflicts_while_reserved().min(16)) + 2 * last_took;
            self.engine.pipeline.take_turn()?.reserve_until(Instant::now() + length);
            self.has_reservation = true;
        }
        Ok(())
    }

    /// Commits `entries` and returns true, unless the writes since `state` conflict with its reads.
    /// An error of `check` ends the call, with or without a conflict. `conflicts` may be asked about those writes in several parts.
    #[inline]
    pub(crate) fn commit(
        &mut self,
        state: &ReadState,
        entries: &Entries,
        check: impl FnOnce() -> Result<()>,
        conflicts: impl FnMut(&Changes) -> bool,
    ) -> Result<bool> {
        if entries.count() == 0 {
            return self.end_without_writing(state);
        }
        match self.validate_and_write(state, entries, check, conflicts) {
            Err(error) if !self.has_lacked_room && self.engine.has_made_room_after(&error) => {
                self.has_lacked_room = true;
                Ok(false)
            }
            result => result,
        }
    }

    #[inline]
    fn validate_and_write(
        &mut self,
        state: &ReadState,
        entries: &Entries,
        check: impl FnOnce() -> Result<()>,
        conflicts: impl FnMut(&Changes) -> bool,
    ) -> Result<bool> {
        let write = self.engine.stage(entries);
        let Some(mut turn) = self.validate(state, &write, conflicts)? else {
            self.conflicts += 1;
            return check().map(|()| false);
        };
        check()?;
        if std::mem::take(&mut self.has_reservation) {
            turn.end_reservation();
        }
        let ticket = write.commit(turn, self.durability)?;
        self.latch = None;
        self.engine.pipeline.wait(ticket).map(|()| true)
    }

    /// Step 2. Returns the turn if nothing since `state` conflicts.
    #[inline]
    fn validate(
        &self,
        state: &ReadState,
        write: &Write<'_>,
        mut conflicts: impl FnMut(&Changes) -> bool,
    ) -> Result<Option<Turn<'a>>> {
        let engine = self.engine;
        let (mut checked, mut most_bytes) = (None::<MemtableSnapshot>, usize::MAX);
        loop {
            let turn = if checked.is_none() { engine.begin_write(write)? } else { engine.take_turn_for(write, 0)? };
            let (memtable, since) = match &checked {
                Some(checked) => (&checked.memtable, checked.sequence.end),
                None => (&state.view.active, state.sequence.end),
            };
            if turn.memtable().generation == memtable.generation && turn.memtable().used_bytes() == since as usize {
                return Ok(Some(turn));
            }
            let (changes, true) = engine.changes_after(memtable, since) else { return Ok(None) };
            // Letting go is of use only while it at least halves what is left, so this loop ends.
            let is_last =
                !self.has_read_range || changes.bytes() <= MAX_BYTES_CHECKED_IN_TURN || changes.bytes() > most_bytes;
            let turn = is_last.then_some(turn);
            if conflicts(&changes) {
                engine.context.metrics.add(Total::Conflicts, 1);
                return Ok(None);
            }
            if is_last {
                return Ok(turn);
            }
            most_bytes = changes.bytes() / 2;
            checked = Some(changes.end());
        }
    }

    /// Waits until what was read from `state` is visible. False if it never will be, because those
    /// writes have failed.
    #[inline]
    pub(crate) fn end_without_writing(&self, state: &ReadState) -> Result<bool> {
        let is_visible = || state.sequence.end <= state.view.active.visible.load().end;
        if !is_visible() {
            let pipeline = &self.engine.pipeline;
            let _ = pipeline.wait(pipeline.last_ticket());
        }
        if is_visible() { Ok(true) } else { self.engine.check_writable().map(|()| false) }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let pipeline = &self.engine.pipeline;
        if self.has_reservation {
            pipeline.end_reservation();
        }
        // A panic can carry what was read, too.
        if std::thread::panicking() {
            let _ = pipeline.wait(pipeline.last_ticket());
        }
    }
}
