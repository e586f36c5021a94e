//! A keyspace's reads and plain writes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::catalog::KeyspaceInfo;
use super::handle::Handle;
use super::reads::{Reads, read_methods};
use super::{Loader, Scan};
use crate::encoding::Entries;
use crate::error::Result;
use crate::keys::{KeyBounds, KeyRange, KeyspaceId};
use crate::options::Durability;
use crate::tree::ReadStateRef;

/// An independent set of keys in a database. [`Db`](crate::Db) derefs to its default one.
///
/// A key is 0 to 65,535 bytes and a value 0 to 256 MiB; past that a call fails and changes nothing.
#[derive(Clone)]
pub struct Keyspace {
    pub(super) handle: Arc<Handle>,
    pub(super) info: Arc<KeyspaceInfo>,
    pub(super) durability: Durability,
}

impl Keyspace {
    /// The name that it was created with; `"default"` for the default keyspace.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    read_methods!();

    /// Stores `value` under `key`, in place of any value and expiry that it had.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(|id, entries| entries.put(id.prefix(), key.as_ref(), value.as_ref(), None))
    }

    /// Stores `value` under `key` for `ttl`, to the millisecond, however the system clock steps.
    /// From then on the key is absent, and its space comes back in the background.
    pub fn put_with_ttl(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, ttl: Duration) -> Result<()> {
        self.write(|id, entries| {
            entries.put(id.prefix(), key.as_ref(), value.as_ref(), Some(self.handle.deadline_after(ttl)))
        })
    }

    /// Removes `key`, whether or not it is stored.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(|id, entries| entries.delete(id.prefix(), key.as_ref()))
    }

    /// Removes the keys in `range`, at a cost that does not depend on how many there are. Their
    /// space comes back in the background.
    pub fn delete_range<K: AsRef<[u8]>>(&self, range: impl KeyBounds<K>) -> Result<()> {
        self.write(|id, entries| id.delete_range(&range, entries))
    }

    /// Stores any number of rows, in any order and in bounded memory, all at once or not at all.
    /// Of rows with equal keys the last wins. They bypass the log and are durable on return. They
    /// count as written at the end, so they replace what other threads write to their keys meanwhile.
    ///
    /// Returns the number of distinct keys. [`Db::loader`](crate::Db::loader) does the same for
    /// input that can fail, expires or spans keyspaces.
    pub fn ingest(&self, pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Result<u64> {
        let mut loader = Loader::new(self.clone())?;
        pairs.into_iter().try_for_each(|(key, value)| loader.put(key, value))?;
        loader.commit()
    }

    /// Flushes, then rewrites the tables of this keyspace as one run, with no garbage and with the
    /// current filter settings. [`Db::compact`](crate::Db::compact) does that for all keyspaces.
    pub fn compact(&self) -> Result<()> {
        self.compact_range(..)
    }

    /// [`compact`](Self::compact) for the tables that hold keys in `range`.
    pub fn compact_range<K: AsRef<[u8]>>(&self, range: impl KeyBounds<K>) -> Result<()> {
        self.check()?;
        self.handle.engine.compact(self.info.id.range(&range))
    }

    #[inline(always)]
    fn write(&self, encode: impl FnOnce(&KeyspaceId, &mut Entries) -> Result<()>) -> Result<()> {
        let mut entries = Entries::default();
        encode(&self.info.id, &mut entries)?;
        self.handle.engine.write(&entries, self.durability, || self.info.check())
    }

    #[inline(always)]
    pub(super) fn check(&self) -> Result<()> {
        self.handle.engine.check_open()?;
        self.info.check()
    }

    #[inline(always)]
    fn read<T>(&self, read: impl FnOnce(Reads<'_>) -> Result<T>) -> Result<T> {
        let engine = &self.handle.engine;
        let view = engine.view();
        let sequence = view.active.visible.load();
        // The check comes after the loads, so that a keyspace that was just dropped
        // gives an error and does not look empty.
        self.check()?;
        read(Reads::new(engine, &self.info.id, ReadStateRef { view: &view, sequence: &sequence, overlay: &[] }))
    }

    fn scan(&self, range: impl FnOnce(&KeyspaceId) -> KeyRange, is_prefix: bool) -> Scan {
        let state = self.handle.engine.read_state();
        Scan::new(&self.handle, &self.info.id, state, range(&self.info.id), is_prefix).unless(self.check())
    }
}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace").field("path", &self.handle.engine.path()).field("name", &self.name()).finish()
    }
}
