//! A bulk load that is fed row by row.

use std::fmt;
use std::time::SystemTime;

use super::Keyspace;
use super::catalog::{KeyspaceInfo, Targets};
use crate::encoding::Entries;
use crate::engine::Ingest;
use crate::error::{Error, Result};
use crate::keys::KeyRange;

/// Rows reach the sort buffer in batches of this size, so that its cache misses overlap.
const BATCH_BYTES: usize = 2 << 10;

/// A bulk load of any size, in any order and in bounded memory; made by
/// [`Db::loader`](crate::Db::loader). Of rows with equal keys the last wins.
///
/// Nothing is visible until [`commit`](Self::commit), and dropping the loader leaves no trace.
/// The rows count as written at the commit, so they replace what was written to their keys meanwhile.
#[must_use = "a load takes effect only when it is committed"]
pub struct Loader {
    ingest: Ingest,
    batch: Entries,
    targets: Targets,
    /// The keyspaces whose present rows the commit removes.
    cleared: Vec<KeyRange>,
    /// Each new keyspace adds a row to the catalog, which is left out of the count of keys.
    new_keyspaces: u64,
    /// Once rows have been lost to an error, the load can no longer be whole.
    failure: Option<Error>,
    /// The keyspace that rows go to. Dropping it may close the database, so it is declared after the load's files.
    current: Keyspace,
}

impl Loader {
    pub(super) fn new(keyspace: Keyspace) -> Result<Self> {
        keyspace.check()?;
        let mut targets = Targets::default();
        targets.add(&keyspace.info);
        let ingest = Ingest::new(keyspace.handle.engine.clone())?;
        Ok(Self {
            ingest,
            batch: Entries::default(),
            targets,
            cleared: Vec::new(),
            new_keyspaces: 0,
            failure: None,
            current: keyspace,
        })
    }

    /// Sends the following rows to the keyspace called `name`. A new one is created by the commit.
    pub fn select(&mut self, name: &str) -> Result<()> {
        let handle = &self.current.handle;
        let info = handle.catalog.reserve(&handle.engine, name)?;
        if self.targets.add(&info) && !info.is_saved() {
            info.add_catalog_row(&mut self.batch)?;
            self.new_keyspaces += 1;
        }
        self.current.info = info;
        Ok(())
    }

    /// Has the commit also remove every row that the selected keyspace holds by then, so that the
    /// load replaces its content in one step. The load's own rows all stay.
    pub fn clear(&mut self) {
        self.cleared.push(self.current.info.id.starting_with(&[]));
    }

    /// Adds a row. One that is past a limit is refused, and the load can go on without it.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.add(key.as_ref(), value.as_ref(), None)
    }

    /// Adds a row that expires at `time`, as the system clock now reckons it.
    pub fn put_expiring(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, time: SystemTime) -> Result<()> {
        self.current.handle.engine.check_open()?;
        let deadline_ms = self.current.handle.engine.clock().converter().deadline_ms(time);
        self.add(key.as_ref(), value.as_ref(), Some(deadline_ms))
    }

    /// Has the commit remove `key`, unless the load puts it again later.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.batch.delete(self.current.info.id.prefix(), key.as_ref())?;
        self.submit_batch_if_full()
    }

    /// Makes all rows durable and visible at once. Returns the number of distinct keys, put or deleted.
    pub fn commit(mut self) -> Result<u64> {
        self.submit_batch()?;
        let key_count = self.ingest.commit(&self.cleared, || self.targets.iter().try_for_each(KeyspaceInfo::check))?;
        self.targets.iter().for_each(KeyspaceInfo::note_saved);
        self.ingest.pay_for_garbage();
        Ok(key_count - self.new_keyspaces)
    }

    #[inline]
    fn add(&mut self, key: &[u8], value: &[u8], deadline_ms: Option<u64>) -> Result<()> {
        self.batch.put(self.current.info.id.prefix(), key, value, deadline_ms)?;
        self.submit_batch_if_full()
    }

    #[inline]
    fn submit_batch_if_full(&mut self) -> Result<()> {
        if self.batch.bytes().len() >= BATCH_BYTES { self.submit_batch() } else { Ok(()) }
    }

    fn submit_batch(&mut self) -> Result<()> {
        if self.failure.is_none() {
            self.failure = self.ingest.add(&self.batch).err();
        }
        self.batch.clear();
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("keyspace", &self.current).finish_non_exhaustive()
    }
}
