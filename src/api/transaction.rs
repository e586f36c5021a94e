//! Transactions as users hold them: in a closure that is run again, or from `begin` to `commit`.

use std::fmt;
use std::time::Duration;

use super::reads::Reads;
use super::workspace::{self, Workspace};
use super::{Keyspace, Scan};
use crate::clock::milliseconds;
use crate::encoding::{Entries, Value};
use crate::error::{Error, ErrorKind, Result};
use crate::keys::{KeyBounds, KeyRange, KeyspaceId};
use crate::threads::Mutex;

/// One keyspace as a transaction sees it: as it was when the transaction began, with rows expiring
/// as of then, plus the transaction's own writes.
///
/// [`Db::begin`](crate::Db::begin) returns one, and [`Db::transaction`](crate::Db::transaction) lends
/// one to its closure.
pub struct Transaction<'a> {
    workspace: Share<'a>,
    /// Dropping this may close the database, so it is declared last, after the field that holds tables.
    keyspace: Keyspace,
}

/// All keyspaces of a transaction use one workspace.
enum Share<'a> {
    Owned(Box<Mutex<Workspace>>),
    Lent(&'a Mutex<Workspace>),
}

pub(super) fn run<T, E: From<Error>>(
    db: &Keyspace,
    mut body: impl FnMut(&mut Transaction<'_>) -> Result<T, E>,
) -> Result<T, E> {
    workspace::commit(db, None, |attempt, state| {
        attempt.check_not_its_own_conflict()?;
        let workspace = Mutex::new(Workspace::new(&db.handle.engine, state));
        let outcome = body(&mut Transaction { workspace: Share::Lent(&workspace), keyspace: db.clone() });
        let mut workspace = workspace.into_inner();
        if outcome.is_err() {
            // It still commits, with no writes, so that the error never comes from a write that was not durable.
            workspace.writes.clear();
        }
        Ok((workspace, outcome))
    })?
}

impl Transaction<'static> {
    pub(super) fn begin(db: &Keyspace) -> Result<Self> {
        let engine = &db.handle.engine;
        engine.check_open()?;
        // What it reads gets out at once, so unlike a closure it must not see writes that await their sync.
        let workspace = Workspace::new(engine, engine.read_state());
        Ok(Self { workspace: Share::Owned(Box::new(Mutex::new(workspace))), keyspace: db.clone() })
    }

    /// Commits the writes of a transaction from [`Db::begin`](crate::Db::begin), in all keyspaces at once.
    ///
    /// If another write has changed anything that it read, nothing is written and the error is of kind
    /// [`Conflict`](ErrorKind::Conflict). A transaction that writes nothing never conflicts.
    pub fn commit(self) -> Result<()> {
        let Share::Owned(workspace) = self.workspace else {
            return Err(Error::invalid("only the transaction that `begin` returned can be committed"));
        };
        workspace::commit(&self.keyspace, Some((workspace.into_inner(), ())), |attempt, state| {
            // The rival may still await its sync. Until that is over, a new transaction would conflict again.
            attempt.end_without_writing(&state)?;
            Err(Error::new(ErrorKind::Conflict, "another write has changed what the transaction read; begin it again"))
        })
    }
}

impl Transaction<'_> {
    /// The same transaction in another keyspace of the same database. Any number can be held at once.
    pub fn keyspace(&self, keyspace: &Keyspace) -> Result<Transaction<'_>> {
        self.keyspace.handle.check_own(&keyspace.info)?;
        self.workspace().lock().targets.add(&keyspace.info);
        Ok(Transaction { workspace: Share::Lent(self.workspace()), keyspace: keyspace.clone() })
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.read(key.as_ref(), true)
    }

    /// Whether `key` is stored.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.read(key.as_ref(), false)?.is_some())
    }

    /// All rows. Any other write to the keyspace then conflicts with the transaction.
    pub fn iter(&self) -> Scan {
        self.range(..)
    }

    /// The rows in `range`. All of the range counts as read, however much of it is iterated.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl KeyBounds<K>) -> Scan {
        self.scan(self.id().range(&range), false)
    }

    /// The rows whose keys start with `prefix`; all of them count as read.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Scan {
        self.scan(self.id().starting_with(prefix.as_ref()), true)
    }

    /// Stores `value` under `key`.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(|id, writes| writes.put(id.prefix(), key.as_ref(), value.as_ref(), None))
    }

    /// Stores `value` under `key` for `ttl` from the commit.
    pub fn put_with_ttl(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, ttl: Duration) -> Result<()> {
        let mut workspace = self.workspace().lock();
        workspace.deadlines_from_ms = Some(workspace.time_ms);
        let deadline_ms = workspace.time_ms.saturating_add(milliseconds(ttl));
        workspace.writes.put(self.id().prefix(), key.as_ref(), value.as_ref(), Some(deadline_ms))
    }

    /// Removes `key`.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(|id, writes| writes.delete(id.prefix(), key.as_ref()))
    }

    /// Removes the keys in `range`.
    pub fn delete_range<K: AsRef<[u8]>>(&self, range: impl KeyBounds<K>) -> Result<()> {
        self.write(|id, writes| id.delete_range(&range, writes))
    }

    fn workspace(&self) -> &Mutex<Workspace> {
        match &self.workspace {
            Share::Owned(workspace) => workspace,
            Share::Lent(workspace) => workspace,
        }
    }

    fn id(&self) -> &KeyspaceId {
        &self.keyspace.info.id
    }

    fn write(&self, encode: impl FnOnce(&KeyspaceId, &mut Entries) -> Result<()>) -> Result<()> {
        encode(self.id(), &mut self.workspace().lock().writes)
    }

    fn read(&self, key: &[u8], wants_value: bool) -> Result<Option<Value>> {
        let engine = &self.keyspace.handle.engine;
        engine.check_open()?;
        let mut workspace = self.workspace().lock();
        workspace.overlay_writes(engine)?;
        workspace.keys_read.push(self.id().owned(key));
        Reads::at_time(engine, self.id(), workspace.state.borrowed(), workspace.time_ms).get(key, wants_value)
    }

    fn scan(&self, range: KeyRange, is_prefix: bool) -> Scan {
        let handle = &self.keyspace.handle;
        let mut workspace = self.workspace().lock();
        let overlaid = workspace.overlay_writes(&handle.engine);
        if workspace.ranges_read.last() != Some(&range) {
            workspace.ranges_read.push(range.clone());
        }
        Scan::new(handle, self.id(), workspace.state.clone(), range, is_prefix)
            .at_time(workspace.time_ms)
            .unless(overlaid)
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("keyspace", &self.keyspace.name()).finish_non_exhaustive()
    }
}
