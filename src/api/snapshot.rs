//! Reads of one fixed moment.

use std::fmt;
use std::path::Path;

use super::reads::{Reads, read_methods};
use super::{Keyspace, Scan};
use crate::error::{Error, Result};
use crate::history::Position;
use crate::keys::{KeyRange, KeyspaceId};
use crate::tree::ReadState;

/// The database as it was when [`Db::snapshot`](crate::Db::snapshot) was called. Keys still expire
/// by the clock.
///
/// It keeps that moment's memtables and table files alive, so drop it when done;
/// [`Stats::pinned_bytes`](crate::Stats::pinned_bytes) shows the disk space.
#[derive(Clone)]
pub struct Snapshot {
    state: ReadState,
    /// Dropping this may close the database, so it is declared last, after the fields that hold tables.
    keyspace: Keyspace,
}

impl Snapshot {
    pub(super) fn new(keyspace: Keyspace) -> Self {
        Self { state: keyspace.handle.engine.read_state(), keyspace }
    }

    /// The same moment in another keyspace of the same database.
    pub fn keyspace(&self, keyspace: &Keyspace) -> Result<Self> {
        let handle = &self.keyspace.handle;
        handle.check_own(&keyspace.info)?;
        // A reader's snapshot can outlast the writer, and the next one may use a dropped keyspace's id again.
        if self.state.view.pins.is_some() && !keyspace.info.is_listed_in(&handle.engine, &self.state)? {
            return Err(Error::invalid(format!("keyspace {:?} is newer than this snapshot", keyspace.info.name)));
        }
        Ok(Self { keyspace: keyspace.clone(), state: self.state.clone() })
    }

    /// The moment that it shows. The changes since then lead from it to the present.
    pub fn position(&self) -> Position {
        self.state.position()
    }

    /// [`Db::checkpoint`](crate::Db::checkpoint) of the moment that it shows, with all keyspaces.
    pub fn checkpoint(&self, new_dir: impl AsRef<Path>) -> Result<()> {
        self.keyspace.handle.engine.checkpoint(&self.state, new_dir.as_ref())
    }

    read_methods!();

    #[inline(always)]
    fn read<T>(&self, read: impl FnOnce(Reads<'_>) -> Result<T>) -> Result<T> {
        let Keyspace { handle, info, .. } = &self.keyspace;
        handle.engine.check_open()?;
        read(Reads::new(&handle.engine, &info.id, self.state.borrowed()))
    }

    fn scan(&self, range: impl FnOnce(&KeyspaceId) -> KeyRange, is_prefix: bool) -> Scan {
        let Keyspace { handle, info, .. } = &self.keyspace;
        Scan::new(handle, &info.id, self.state.clone(), range(&info.id), is_prefix)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot").field(&self.keyspace).finish()
    }
}
