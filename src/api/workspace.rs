//! What a transaction has read and written, and how it commits. Transactions are serializable, by optimistic
//! concurrency control:
//!
//! 1. Take a read state and the time. All reads see both, so they are consistent.
//! 2. Record each key and range that is read, and buffer the writes. A read that follows a write sees it through the
//!    *overlay*, which is a stack of private memtables.
//! 3. Commit the buffered writes, unless the memtables show a write since the read state that concerns anything that
//!    was read. That is a conflict.
//! 4. After a bulk load or a few flushes the memtables can no longer tell. Then compare all that was read with a fresh
//!    state, with no lock held. A difference is a conflict. Otherwise the transaction might as well have read the
//!    fresh state, so it takes that for its own and goes back to step 3.
//!
//! A transaction that writes nothing never conflicts: it counts as having run at its read state.

use super::Keyspace;
use super::catalog::{KeyspaceInfo, Targets};
use crate::encoding::{Entries, Value};
use crate::engine::{Attempt, Changes, Engine};
use crate::error::Result;
use crate::keys::{KeyRange, RangeTombstones};
use crate::memtable::{BatchSize, Memtable, MemtableSnapshot};
use crate::metrics::Total;
use crate::tree::{Comparison, ReadState};

const FIRST_OVERLAY_BYTES: usize = 1 << 10;
const MAX_OVERLAY_BYTES: usize = 64 << 20;

pub(super) struct Workspace {
    pub(super) state: ReadState,
    /// The time at which the transaction judges expiry.
    pub(super) time_ms: u64,
    /// The time that the deadlines in `writes` count from, if there are any.
    pub(super) deadlines_from_ms: Option<u64>,
    pub(super) writes: Entries,
    /// How much of `writes` is in the read state's overlay, which is built only if a read follows a write.
    overlaid: BatchSize,
    pub(super) targets: Targets,
    pub(super) keys_read: Vec<Value>,
    pub(super) ranges_read: Vec<KeyRange>,
    /// Whether step 3 has been tried, and could not tell.
    is_undecided: bool,
}

/// Commits `first` with the durability of `db`. If there is none, and after each conflict, `redo` makes another from a
/// fresh state. Each workspace comes with an outcome, and that of the one that commits is returned.
pub(super) fn commit<T>(
    db: &Keyspace,
    first: Option<(Workspace, T)>,
    mut redo: impl FnMut(&Attempt<'_>, ReadState) -> Result<(Workspace, T)>,
) -> Result<T> {
    let engine = &*db.handle.engine;
    let mut pending = first;
    engine.write_optimistically(db.durability, |attempt, state| {
        let (mut workspace, outcome) = match pending.take() {
            Some((workspace, outcome)) if !workspace.is_undecided => (workspace, outcome),
            Some((mut workspace, outcome)) => {
                if workspace.move_to(engine, &state)? {
                    (workspace, outcome)
                } else {
                    drop((workspace, outcome));
                    engine.context().metrics.add(Total::Conflicts, 1);
                    redo(attempt, state)?
                }
            }
            None => redo(attempt, state)?,
        };
        if workspace.try_commit(engine, attempt)? {
            return Ok(Some(outcome));
        }
        pending = workspace.is_undecided.then_some((workspace, outcome));
        Ok(None)
    })
}

impl Workspace {
    pub(super) fn new(engine: &Engine, state: ReadState) -> Self {
        Self {
            state,
            time_ms: engine.clock().now_ms(),
            deadlines_from_ms: None,
            writes: Entries::default(),
            overlaid: BatchSize::default(),
            targets: Targets::default(),
            keys_read: Vec::new(),
            ranges_read: Vec::new(),
            is_undecided: false,
        }
    }

    /// Brings the overlay up to date with the writes.
    pub(super) fn overlay_writes(&mut self, engine: &Engine) -> Result<()> {
        let written = BatchSize::of(&self.writes);
        let fresh =
            BatchSize { bytes: written.bytes - self.overlaid.bytes, entries: written.entries - self.overlaid.entries };
        if fresh.entries == 0 {
            return Ok(());
        }
        let overlay = &mut self.state.overlay;
        if !overlay.first().is_some_and(|newest| newest.memtable.fits(fresh)) {
            let size = (4 * written.bytes).clamp(FIRST_OVERLAY_BYTES, MAX_OVERLAY_BYTES);
            let memtable = Memtable::new(size, fresh, engine.context().seed, 0)?;
            if let Some(full) = overlay.first() {
                full.memtable.precede(&memtable);
            }
            overlay.insert(0, MemtableSnapshot::applied(memtable));
        }
        overlay[0].sequence = overlay[0].memtable.apply(&self.writes.bytes()[self.overlaid.bytes..]);
        self.overlaid = written;
        Ok(())
    }

    /// Step 3. Returns whether it has committed.
    fn try_commit(&mut self, engine: &Engine, attempt: &mut Attempt<'_>) -> Result<bool> {
        if let Some(from_ms) = &mut self.deadlines_from_ms {
            let delay_ms = engine.clock().now_ms().saturating_sub(*from_ms);
            self.writes.postpone_deadlines(delay_ms);
            *from_ms += delay_ms;
        }
        if !self.ranges_read.is_empty() {
            attempt.note_range_read();
        }
        let mut has_conflict = false;
        let check = || self.targets.iter().try_for_each(KeyspaceInfo::check);
        let conflicts = |changes: &Changes| {
            has_conflict = self.keys_read.iter().any(|key| changes.concern(engine.context().seed.hash(key)))
                || changes.concern_any_in(&RangeTombstones::union(&self.ranges_read));
            has_conflict
        };
        let has_committed = attempt.commit(&self.state, &self.writes, check, conflicts)?;
        self.is_undecided = !has_committed && !has_conflict;
        Ok(has_committed)
    }

    /// Step 4. False if `fresh` differs in anything that was read.
    fn move_to(&mut self, engine: &Engine, fresh: &ReadState) -> Result<bool> {
        let mut seen = std::mem::replace(&mut self.state, fresh.clone());
        seen.overlay.clear();
        let keys: Vec<_> = self.keys_read.iter().map(|key| KeyRange::spanning(key, key)).collect();
        let read = RangeTombstones::union(keys.iter().chain(&self.ranges_read));
        let Some(last) = read.len().checked_sub(1) else { return Ok(true) };
        let span = KeyRange { start: read.range(0).start.clone(), end: read.range(last).end.clone() };
        let mut rows = Comparison::new(engine.context(), [&seen, fresh], span, self.time_ms)?;
        for range in read.ranges() {
            if !rows.agrees_in(range)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
