//! The database: opening it, and what spans its keyspaces.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use super::catalog::{Catalog, KeyspaceInfo};
use super::handle::Handle;
use super::{Batch, Keyspace, Loader, Snapshot, Stats, Transaction, transaction};
use crate::engine::{Engine, Verified};
use crate::error::{Error, Result};
use crate::feed::verify_kept;
use crate::keys::KeyRange;
use crate::options::{Durability, Options};

/// An open database. It derefs to its default [`Keyspace`], which has `get`, `put` and the scans.
///
/// Clones are cheap and share everything. The database closes when [`close`](Self::close) is
/// called, or when the last clone, keyspace, snapshot and scan is dropped.
#[derive(Clone)]
pub struct Db(Keyspace);

impl Options {
    /// Opens the database in `dir`. A folder that holds anything else is refused and left as it is.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Db> {
        Engine::open(self, dir.as_ref()).map(Db::over)
    }
}

impl Db {
    pub(super) fn over(engine: Arc<Engine>) -> Self {
        let durability = engine.default_durability();
        let handle = Handle { engine, catalog: Catalog::new(), bookmarks: Default::default() };
        Self(Keyspace { info: handle.catalog.default.clone(), handle: Arc::new(handle), durability })
    }

    /// Opens the database in `dir` with the default options, creating it if the folder is missing
    /// or empty.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(dir)
    }

    /// The default options, to change and then [`open`](Options::open).
    pub fn options() -> Options {
        Options::default()
    }

    /// Another handle to the same database, whose writes have `durability`. So do its batches and
    /// transactions, whichever keyspaces they write to, and the keyspaces that are got from it.
    ///
    /// All writes stay in one order. A synced write makes every earlier one durable, and a logged
    /// write waits for any synced write that is ahead of it.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let db = nopedb::Db::open(&dir)?;
    /// let views = db.with_durability(nopedb::Durability::Logged).keyspace("views")?;
    /// views.put("page:1", "seen")?; // no sync
    /// db.put("order:1", "paid")?; // both are on the device
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_durability(&self, durability: Durability) -> Self {
        Self(Keyspace { durability, ..self.0.clone() })
    }

    /// The keyspace called `name` (1 to 255 bytes), created if it does not exist.
    pub fn keyspace(&self, name: &str) -> Result<Keyspace> {
        self.handle.catalog.find_or_create(self.engine(), name, self.durability).map(|info| self.handle_for(info))
    }

    /// The keyspace called `name`, if it exists.
    pub fn existing_keyspace(&self, name: &str) -> Result<Option<Keyspace>> {
        Ok(self.handle.catalog.find(self.engine(), name)?.map(|info| self.handle_for(info)))
    }

    /// The names of all keyspaces, `"default"` among them, in order.
    pub fn keyspace_names(&self) -> Result<Vec<String>> {
        Ok(self.handle.catalog.all(self.engine())?.iter().map(|info| info.name.clone()).collect())
    }

    /// Removes a keyspace and all its rows at once; false if there is none of that name. Its
    /// handles fail from then on, and its space comes back in the background.
    pub fn drop_keyspace(&self, name: &str) -> Result<bool> {
        self.handle.catalog.remove(self.engine(), name, self.durability)
    }

    /// Commits all of `batch` or none of it. No reader sees a part.
    pub fn write(&self, batch: Batch) -> Result<()> {
        batch.commit(&self.handle, self.durability)
    }

    /// The database as it is now, unaffected by later writes.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.0.clone())
    }

    /// Runs `body` as one serializable transaction, and commits its writes if it returns `Ok`.
    ///
    /// If another write changes anything that it read, `body` runs again, so it should have no
    /// other effects. After a few conflicts the other writers wait for it, so it cannot starve.
    /// It must write through `tx` alone: one that keeps changing what it has read by other means fails
    /// with [`InvalidInput`](crate::ErrorKind::InvalidInput).
    ///
    /// `body` may read a synced write that still awaits its sync. This call then returns only once
    /// that write is durable, so nothing that `body` saw gets out before.
    ///
    /// To abort, return an error of your own that nopedb's converts into.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = nopedb::Db::open(&dir)?;
    /// db.put("from", "10 coins")?;
    /// db.transaction(|tx| -> nopedb::Result<()> {
    ///     if let Some(coins) = tx.get("from")? {
    ///         tx.delete("from")?;
    ///         tx.put("to", coins)?;
    ///     }
    ///     Ok(())
    /// })?;
    /// assert!(db.contains("to")? && !db.contains("from")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn transaction<T, E: From<Error>>(
        &self,
        body: impl FnMut(&mut Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        transaction::run(&self.0, body)
    }

    /// Starts a serializable transaction that the caller [commits](Transaction::commit), for work that does not fit in
    /// a closure. It can move between threads and be held across an `await`. Dropping it aborts it.
    ///
    /// It takes no lock, and keeps its moment's files alive as a [`Snapshot`] does. Unlike
    /// [`transaction`](Self::transaction), it leaves trying again to the caller, and can keep losing to other writers.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = nopedb::Db::open(&dir)?;
    /// let tx = db.begin()?;
    /// let seat = tx.get("seat:1")?;
    /// db.put("seat:1", "grace")?;
    /// if seat.is_none() {
    ///     tx.put("seat:1", "ada")?;
    /// }
    /// assert_eq!(tx.commit().unwrap_err().kind(), nopedb::ErrorKind::Conflict);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn begin(&self) -> Result<Transaction<'static>> {
        Transaction::begin(&self.0)
    }

    /// Starts a bulk load, into the default keyspace until another is selected.
    pub fn loader(&self) -> Result<Loader> {
        Loader::new(self.0.clone())
    }

    /// Moves a [read-only](Options::read_only) handle, and all its clones, on to the writer's latest state.
    /// Snapshots and scans stay where they are. On the writer's own handle it does nothing.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let writer = nopedb::Db::open(&dir)?;
    /// # if cfg!(windows) { return Ok(()); }
    /// let reader = nopedb::Db::options().read_only(true).open(&dir)?;
    /// writer.put("key", "value")?;
    /// assert!(!reader.contains("key")?);
    /// reader.refresh()?;
    /// assert!(reader.contains("key")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn refresh(&self) -> Result<()> {
        self.handle.catalog.refresh(self.engine())
    }

    /// Puts every write that has returned on the device. Needed only with
    /// [`Durability::Logged`]. Concurrent calls share a sync, and hold no logged write up.
    pub fn sync(&self) -> Result<()> {
        self.engine().sync()
    }

    /// Writes the memtable as a table, and waits for that.
    pub fn flush(&self) -> Result<()> {
        self.engine().flush()
    }

    /// Starts the compactions that a few seconds without writes would start, and waits until no
    /// background work is due.
    pub fn wait_idle(&self) -> Result<()> {
        self.engine().wait_idle()
    }

    /// Flushes, then rewrites everything as one run, with no garbage and with the current filter
    /// settings. It needs the disk space of a few tables, and writes go on meanwhile.
    /// [`Stats::backlog_bytes`] tells how much is left.
    pub fn compact(&self) -> Result<()> {
        self.engine().compact(KeyRange::everything())
    }

    /// Makes an independent, durable copy of this moment in `new_dir`, which must not exist. Tables
    /// are hard-linked where possible and copied otherwise. It gets this folder's permissions.
    /// Writers are not held up.
    pub fn checkpoint(&self, new_dir: impl AsRef<Path>) -> Result<()> {
        self.snapshot().checkpoint(new_dir)
    }

    /// Makes `dest` a durable copy of this moment, on any file system. It is a database like any other.
    ///
    /// If `dest` is an earlier backup, only what it lacks is copied, and what it no longer needs is removed.
    /// All that is copied is checked. A crash or a failure leaves the earlier backup or the new one, whole.
    /// Another database, or a backup that has been written to, is refused with
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput). Writers are not held up.
    ///
    /// ```
    /// # let (dir, dest) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let db = nopedb::Db::open(&dir)?;
    /// db.backup(&dest)?;
    /// db.put("key", "value")?;
    /// db.backup(&dest)?;
    /// let copy = nopedb::Db::options().read_only(true).open(&dest)?;
    /// assert!(copy.contains("key")? && copy.position() == db.position());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backup(&self, dest: impl AsRef<Path>) -> Result<()> {
        self.engine().backup(dest.as_ref())
    }

    /// Reads every file afresh, and checks each checksum, the key order, and that each key passes
    /// its table's filter. Fails at the first damage, naming the file and the offset.
    pub fn verify(&self) -> Result<Verified> {
        let verified = self.engine().verify()?;
        verify_kept(&self.handle.engine).map(|()| verified)
    }

    /// `Ok`, or why writes or background work are held up: a stop, a full disk, a background job that
    /// is failing, or a damaged table that compaction has met. All but a stop pass by themselves once
    /// their cause is gone. It does not wait, so it can serve a health check.
    pub fn health(&self) -> Result<()> {
        self.engine().health()
    }

    /// Fails with [`Closed`](crate::ErrorKind::Closed) once the database is closed, and in a forked child. It takes
    /// no lock.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.engine().check_open()
    }

    /// Counters since open, and the shape of the tree.
    pub fn stats(&self) -> Stats {
        Stats::gather(self.engine())
    }

    /// Makes all writes durable and releases the folder, for every clone. It waits for about one slice
    /// of compaction at most. Unlike a drop, it reports a failure that may have cost data.
    pub fn close(&self) -> Result<()> {
        self.engine().close()
    }

    /// Closes the database and deletes its files, for every clone. The folder stays, with anything
    /// else that is in it. No other process can open the database in between.
    pub fn destroy(&self) -> Result<()> {
        self.engine().destroy()
    }

    #[cfg(test)]
    pub(crate) fn step(&self) -> Result<bool> {
        self.engine().step()
    }

    #[cfg(test)]
    pub(crate) fn tick(&self) -> Result<()> {
        self.engine().tick_here()
    }

    fn engine(&self) -> &Engine {
        &self.handle.engine
    }

    fn handle_for(&self, info: Arc<KeyspaceInfo>) -> Keyspace {
        Keyspace { handle: self.handle.clone(), info, durability: self.durability }
    }
}

impl Deref for Db {
    type Target = Keyspace;

    #[inline]
    fn deref(&self) -> &Keyspace {
        &self.0
    }
}

impl fmt::Debug for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Db").field(&self.engine().path()).finish()
    }
}
