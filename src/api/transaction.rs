//! Serializable transactions: a cut, a record of what was read from it, and writes kept aside.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use super::catalog::{KeyspaceInfo, Targets};
use super::handle::Handle;
use super::reads::Reads;
use super::{Keyspace, Scan};
use crate::encoding::{Entries, Kind, Value};
use crate::engine::{Attempts, Changes};
use crate::error::{Error, Result};
use crate::keys::{KeyRange, KeyspaceId, RangeTombstones, SplitKey};
use crate::memtable::{BatchSize, Memtable, MemtableSnapshot};
use crate::tree::ReadState;

const FIRST_OVERLAY_BYTES: usize = 1 << 10;
const MAX_OVERLAY_BYTES: usize = 64 << 20;

/// One keyspace as the closure of [`Db::transaction`](crate::Db::transaction) sees it: as it was
/// when the attempt began, plus the attempt's own writes.
pub struct Transaction<'a> {
    attempt: &'a mut Attempt,
    handle: &'a Arc<Handle>,
    info: Arc<KeyspaceInfo>,
}

struct Attempt {
    state: ReadState,
    writes: Entries,
    /// How much of `writes` is in the cut's overlay, which is built only if a read follows a write.
    overlaid: BatchSize,
    targets: Targets,
    keys_read: Vec<Value>,
    ranges_read: Vec<KeyRange>,
}

pub(super) fn run<T, E: From<Error>>(
    default: &Keyspace,
    mut body: impl FnMut(&mut Transaction<'_>) -> Result<T, E>,
) -> Result<T, E> {
    let Keyspace { handle, info } = default;
    let mut attempts = Attempts::new(&handle.engine);
    loop {
        let state = attempts.begin()?;
        let mut attempt = Attempt {
            state,
            writes: Entries::default(),
            overlaid: BatchSize::default(),
            targets: Targets::default(),
            keys_read: Vec::new(),
            ranges_read: Vec::new(),
        };
        let outcome = body(&mut Transaction { attempt: &mut attempt, handle, info: info.clone() });
        if outcome.is_err() {
            attempt.writes.clear();
        }
        let check = || attempt.targets.iter().try_for_each(KeyspaceInfo::check);
        if attempts.commit(&attempt.state, &attempt.writes, check, |changes| attempt.conflicts_with(changes, handle))? {
            return outcome;
        }
    }
}

impl Attempt {
    fn conflicts_with(&self, changes: &Changes, handle: &Handle) -> bool {
        if self.keys_read.iter().any(|key| changes.concern(handle.engine.context.seed.hash(key))) {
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
            self.state
                .overlay
                .insert(0, MemtableSnapshot::applied(Memtable::new(size, fresh, handle.engine.context.seed, 0)?));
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
        self.attempt.targets.add(&keyspace.info);
        Ok(Transaction { attempt: self.attempt, handle: self.handle, info: keyspace.info.clone() })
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
        self.range::<&[u8]>(..)
    }

    /// The rows in `range`. All of the range counts as read, however much of it is iterated.
    pub fn range<K: AsRef<[u8]>>(&mut self, range: impl RangeBounds<K>) -> Scan {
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

    /// Stores `value` under `key` for `ttl` from now.
    pub fn put_with_ttl(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, ttl: Duration) -> Result<()> {
        let deadline_ms = self.handle.deadline_after(ttl);
        self.write(|id, writes| writes.put(id.prefix(), key.as_ref(), value.as_ref(), Some(deadline_ms)))
    }

    /// Removes `key`.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(|id, writes| writes.delete(id.prefix(), key.as_ref()))
    }

    /// Removes the keys in `range`.
    pub fn delete_range<K: AsRef<[u8]>>(&mut self, range: impl RangeBounds<K>) -> Result<()> {
        self.write(|id, writes| id.delete_range(&range, writes))
    }

    fn write(&mut self, encode: impl FnOnce(&KeyspaceId, &mut Entries) -> Result<()>) -> Result<()> {
        encode(&self.info.id, &mut self.attempt.writes)
    }

    fn read(&mut self, key: &[u8], wants_value: bool) -> Result<Option<Value>> {
        self.handle.engine.check_open()?;
        self.attempt.overlay_writes(self.handle)?;
        self.attempt.keys_read.push(self.info.id.owned(key));
        Reads::at(&self.attempt.state, &self.handle.engine.context, &self.info.id).get(key, wants_value)
    }

    fn scan(&mut self, range: KeyRange, is_prefix: bool) -> Scan {
        let overlaid = self.attempt.overlay_writes(self.handle);
        self.attempt.ranges_read.push(range.clone());
        Scan::new(self.handle, &self.info.id, self.attempt.state.clone(), range, is_prefix).unless(overlaid)
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("keyspace", &self.info.name).finish_non_exhaustive()
    }
}
