//! Writes gathered to be committed together.

use std::fmt;
use std::time::Duration;

use super::Keyspace;
use super::catalog::Targets;
use super::handle::Handle;
use crate::clock::milliseconds;
use crate::encoding::Entries;
use crate::error::{Error, Result};
use crate::keys::{KeyBounds, KeyspaceId};
use crate::options::Durability;

/// Writes that [`Db::write`](crate::Db::write) commits atomically, in the order given.
///
/// The plain methods write to the default keyspace, and those ending in `_in` to any. A batch takes
/// up to 1 GiB, counting about four bytes a write on top of its key and value. A write past a limit
/// makes the whole batch fail when it is committed.
#[derive(Clone)]
pub struct Batch {
    /// Until the commit, the deadline of an entry holds its time to live.
    entries: Entries,
    has_deadlines: bool,
    default_id: KeyspaceId,
    targets: Targets,
    first_error: Option<Error>,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            entries: Entries::default(),
            has_deadlines: false,
            default_id: KeyspaceId::new(KeyspaceId::DEFAULT_ID),
            targets: Targets::default(),
            first_error: None,
        }
    }
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of writes.
    pub fn len(&self) -> usize {
        self.entries.count()
    }

    /// Whether there are no writes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Stores `value` under `key`.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.add_put(None, key.as_ref(), value.as_ref(), None);
    }

    /// Stores `value` under `key` for `ttl` from the commit.
    pub fn put_with_ttl(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, ttl: Duration) {
        self.add_put(None, key.as_ref(), value.as_ref(), Some(ttl));
    }

    /// Removes `key`.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) {
        self.add(None, |id, entries| entries.delete(id.prefix(), key.as_ref()));
    }

    /// Removes the keys in `range`.
    pub fn delete_range<K: AsRef<[u8]>>(&mut self, range: impl KeyBounds<K>) {
        self.add(None, |id, entries| id.delete_range(&range, entries));
    }

    /// [`put`](Self::put) in `keyspace`.
    pub fn put_in(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.add_put(Some(keyspace), key.as_ref(), value.as_ref(), None);
    }

    /// [`put_with_ttl`](Self::put_with_ttl) in `keyspace`.
    pub fn put_with_ttl_in(
        &mut self,
        keyspace: &Keyspace,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) {
        self.add_put(Some(keyspace), key.as_ref(), value.as_ref(), Some(ttl));
    }

    /// [`delete`](Self::delete) in `keyspace`.
    pub fn delete_in(&mut self, keyspace: &Keyspace, key: impl AsRef<[u8]>) {
        self.add(Some(keyspace), |id, entries| entries.delete(id.prefix(), key.as_ref()));
    }

    /// [`delete_range`](Self::delete_range) in `keyspace`.
    pub fn delete_range_in<K: AsRef<[u8]>>(&mut self, keyspace: &Keyspace, range: impl KeyBounds<K>) {
        self.add(Some(keyspace), |id, entries| id.delete_range(&range, entries));
    }

    #[inline]
    fn add_put(&mut self, keyspace: Option<&Keyspace>, key: &[u8], value: &[u8], ttl: Option<Duration>) {
        self.has_deadlines |= ttl.is_some();
        self.add(keyspace, |id, entries| entries.put(id.prefix(), key, value, ttl.map(milliseconds)));
    }

    #[inline]
    fn add(&mut self, keyspace: Option<&Keyspace>, encode: impl FnOnce(&KeyspaceId, &mut Entries) -> Result<()>) {
        if let Some(keyspace) = keyspace {
            self.targets.add(&keyspace.info);
        }
        if self.first_error.is_none() {
            let id = keyspace.map_or(&self.default_id, |keyspace| &keyspace.info.id);
            self.first_error = encode(id, &mut self.entries).err();
        }
    }

    pub(super) fn commit(self, handle: &Handle, durability: Durability) -> Result<()> {
        let (entries, targets) = self.finish(handle)?;
        handle.engine.write(&entries, durability, || targets.iter().try_for_each(|keyspace| keyspace.check()))
    }

    /// The entries to commit now, and the keyspaces that must still exist at the commit.
    pub(super) fn finish(mut self, handle: &Handle) -> Result<(Entries, Targets)> {
        self.first_error.map_or(Ok(()), Err)?;
        handle.engine.check_writable()?;
        self.targets.iter().try_for_each(|keyspace| handle.check_own(keyspace))?;
        if self.has_deadlines {
            self.entries.postpone_deadlines(handle.engine.clock().now_ms());
        }
        Ok((self.entries, self.targets))
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
