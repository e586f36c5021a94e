//! Serializable transactions, by optimistic concurrency control. Each attempt takes these steps:
//!
//! 1. Take a read state and the time. All reads see both, so they are consistent.
//! 2. Run the closure. Record each key and range that it reads, and buffer its writes. A read that
//!    follows a write sees it through the *overlay*, which is a stack of private memtables.
//! 3. Commit the buffered writes, unless a write since step 1 concerns anything that was read. In
//!    that case, start again.
//!
//! A closure that returns an error is validated like any other, with no writes, so that its error
//! never comes from reads that are out of date.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::catalog::{KeyspaceInfo, Targets};
use super::handle::Handle;
use super::reads::Reads;
use super::{Keyspace, Scan};
use crate::clock::milliseconds;
use crate::encoding::{Entries, Kind, Value};
use crate::engine::Changes;
use crate::error::{Error, Result};
use crate::keys::{KeyBounds, KeyRange, KeyspaceId, RangeTombstones, SplitKey};
use crate::memtable::{BatchSize, Memtable, MemtableSnapshot};
use crate::tree::ReadState;

/// After some conflicts an attempt makes other writers wait, each time about three times as long. A
/// closure that still conflicts after this many such attempts is causing the conflicts itself.
const MAX_CONFLICTS_WHILE_RESERVED: u32 = 6;
const FIRST_OVERLAY_BYTES: usize = 1 << 10;
const MAX_OVERLAY_BYTES: usize = 64 << 20;

/// One keyspace as the closure of [`Db::transaction`](crate::Db::transaction) sees it: as it was
/// when the attempt began, with rows expiring as of then, plus the attempt's own writes.
pub struct Transaction<'a> {
    workspace: &'a mut Workspace,
    handle: &'a Arc<Handle>,
    info: Arc<KeyspaceInfo>,
}

/// What one attempt has read and written.
struct Workspace {
    state: ReadState,
    /// The time at which the attempt judges expiry. The deadlines in `writes` count from it.
    time_ms: u64,
    has_deadlines: bool,
    writes: Entries,
    /// How much of `writes` is in the read state's overlay, which is built only if a read follows a write.
    overlaid: BatchSize,
    targets: Targets,
    keys_read: Vec<Value>,
    ranges_read: Vec<KeyRange>,
}

pub(super) fn run<T, E: From<Error>>(
    default: &Keyspace,
    mut body: impl FnMut(&mut Transaction<'_>) -> Result<T, E>,
) -> Result<T, E> {
    let Keyspace { handle, info, .. } = default;
    let engine = &handle.engine;
    engine.write_optimistically(default.durability, |attempt, state| {
        if attempt.conflicts_while_reserved() >= MAX_CONFLICTS_WHILE_RESERVED {
            return Err(Error::invalid(
                "the transaction conflicts even while other writers are held back: its closure changes what it \
                 has read, through a handle other than the transaction's",
            ));
        }
        let mut workspace = Workspace::new(state, engine.clock().now_ms());
        let outcome = body(&mut Transaction { workspace: &mut workspace, handle, info: info.clone() });
        if outcome.is_err() {
            workspace.writes.clear();
        }
        if workspace.has_deadlines {
            workspace.writes.postpone_deadlines(engine.clock().now_ms().saturating_sub(workspace.time_ms));
        }
        let check = || workspace.targets.iter().try_for_each(KeyspaceInfo::check);
        let conflicts = |changes: &Changes| workspace.conflicts_with(changes, handle);
        Ok(attempt.commit(&workspace.state, &workspace.writes, check, conflicts)?.then_some(outcome))
    })?
}

impl Workspace {
    fn new(state: ReadState, time_ms: u64) -> Self {
        Self {
            state,
            time_ms,
            has_deadlines: false,
            writes: Entries::default(),
            overlaid: BatchSize::default(),
            targets: Targets::default(),
            keys_read: Vec::new(),
            ranges_read: Vec::new(),
        }
    }

    fn conflicts_with(&self, changes: &Changes, handle: &Handle) -> bool {
        if self.keys_read.iter().any(|key| changes.concern(handle.engine.context().seed.hash(key))) {
            return true;
        }
        let read = RangeTombstones::union(&self.ranges_read);
        !read.is_empty()
            && changes.entries().any(|entry| match entry.kind {
                Kind::DeleteRange => read.overlaps(&KeyRange::deleted_by(entry)),
                _ => read.covering(SplitKey::new(entry.key)).is_some(),
            })
    }

    /// Brings the overlay up to date with the writes.
    fn overlay_writes(&mut self, handle: &Handle) -> Result<()> {
        let written = BatchSize::of(&self.writes);
        let fresh =
            BatchSize { bytes: written.bytes - self.overlaid.bytes, entries: written.entries - self.overlaid.entries };
        if fresh.entries == 0 {
            return Ok(());
        }
        if !self.state.overlay.first().is_some_and(|newest| newest.memtable.fits(fresh)) {
            let size = (4 * written.bytes).clamp(FIRST_OVERLAY_BYTES, MAX_OVERLAY_BYTES);
            let memtable = Memtable::new(size, fresh, handle.engine.context().seed, 0)?;
            self.state.overlay.insert(0, MemtableSnapshot::applied(memtable));
        }
        let newest = &mut self.state.overlay[0];
        newest.sequence = newest.memtable.apply(&self.writes.bytes()[self.overlaid.bytes..]);
        self.overlaid = written;
        Ok(())
    }
}

impl Transaction<'_> {
    /// The same transaction in another keyspace of the same database.
    pub fn keyspace(&mut self, keyspace: &Keyspace) -> Result<Transaction<'_>> {
        self.handle.check_own(&keyspace.info)?;
        self.workspace.targets.add(&keyspace.info);
        Ok(Transaction { workspace: self.workspace, handle: self.handle, info: keyspace.info.clone() })
    }

    /// The value of `key`.
    pub fn get(&mut self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.read(key.as_ref(), true)
    }

    /// Whether `key` is stored.
    pub fn contains(&mut self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.read(key.as_ref(), false)?.is_some())
    }

    /// All rows. Any other write to the keyspace then conflicts with the transaction.
    pub fn iter(&mut self) -> Scan {
        self.range(..)
    }

    /// The rows in `range`. All of the range counts as read, however much of it is iterated.
    pub fn range<K: AsRef<[u8]>>(&mut self, range: impl KeyBounds<K>) -> Scan {
        self.scan(self.info.id.range(&range), false)
    }

    /// The rows whose keys start with `prefix`; all of them count as read.
    pub fn prefix(&mut self, prefix: impl AsRef<[u8]>) -> Scan {
        self.scan(self.info.id.starting_with(prefix.as_ref()), true)
    }

    /// Stores `value` under `key`.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(|id, writes| writes.put(id.prefix(), key.as_ref(), value.as_ref(), None))
    }

    /// Stores `value` under `key` for `ttl` from the commit.
    pub fn put_with_ttl(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, ttl: Duration) -> Result<()> {
        let deadline_ms = self.workspace.time_ms.saturating_add(milliseconds(ttl));
        self.workspace.has_deadlines = true;
        self.write(|id, writes| writes.put(id.prefix(), key.as_ref(), value.as_ref(), Some(deadline_ms)))
    }

    /// Removes `key`.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(|id, writes| writes.delete(id.prefix(), key.as_ref()))
    }

    /// Removes the keys in `range`.
    pub fn delete_range<K: AsRef<[u8]>>(&mut self, range: impl KeyBounds<K>) -> Result<()> {
        self.write(|id, writes| id.delete_range(&range, writes))
    }

    fn write(&mut self, encode: impl FnOnce(&KeyspaceId, &mut Entries) -> Result<()>) -> Result<()> {
        encode(&self.info.id, &mut self.workspace.writes)
    }

    fn read(&mut self, key: &[u8], wants_value: bool) -> Result<Option<Value>> {
        self.handle.engine.check_open()?;
        self.workspace.overlay_writes(self.handle)?;
        self.workspace.keys_read.push(self.info.id.owned(key));
        let Workspace { state, time_ms, .. } = &*self.workspace;
        Reads::at_time(&self.handle.engine, &self.info.id, state.borrowed(), *time_ms).get(key, wants_value)
    }

    fn scan(&mut self, range: KeyRange, is_prefix: bool) -> Scan {
        let overlaid = self.workspace.overlay_writes(self.handle);
        self.workspace.ranges_read.push(range.clone());
        Scan::new(self.handle, &self.info.id, self.workspace.state.clone(), range, is_prefix)
            .at_time(self.workspace.time_ms)
            .unless(overlaid)
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("keyspace", &self.info.name).finish_non_exhaustive()
    }
}
