//! One commit, in the user's terms.

use std::fmt;
use std::time::SystemTime;

use super::load::Load;
use super::names::Names;
use crate::clock::Converter;
use crate::encoding::{Entry, Kind, each_entry};
use crate::error::{Error, ErrorKind, Result};
use crate::history::{Position, catalog_name};
use crate::keys::KeyspaceId;
use crate::wal::LoggedCommit;

/// One commit, whole: a write, a batch, a transaction, a bulk load, or the creation or drop of a
/// keyspace. From [`Db::changes_since`](crate::Db::changes_since).
///
/// That of a bulk load reads its rows from the database's files as they are visited, so it is of use
/// only for as long as the database keeps it.
#[derive(Clone)]
pub struct Change {
    position: Position,
    converter: Converter,
    names: Names,
    contents: Contents,
}

#[derive(Clone)]
pub(super) enum Contents {
    Commit(LoggedCommit),
    Load(Load),
}

/// One step of a [`Change`]. A conditional write, an update or a transaction shows as what it wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Operation<'a> {
    /// Stores `value` under `key`. No further change tells when it expires.
    Put { keyspace: &'a str, key: &'a [u8], value: &'a [u8], expires_at: Option<SystemTime> },
    /// Removes `key`, if it is there.
    Delete { keyspace: &'a str, key: &'a [u8] },
    /// Removes the keys from `start` up to, but without, `end`; or all from `start` on.
    DeleteRange { keyspace: &'a str, start: &'a [u8], end: Option<&'a [u8]> },
    /// Creates a keyspace.
    CreateKeyspace { keyspace: &'a str },
    /// Removes a keyspace with all its rows.
    DropKeyspace { keyspace: &'a str },
}

impl<'a> Operation<'a> {
    /// The name of the keyspace that it concerns.
    pub fn keyspace(&self) -> &'a str {
        let (Self::Put { keyspace, .. }
        | Self::Delete { keyspace, .. }
        | Self::DeleteRange { keyspace, .. }
        | Self::CreateKeyspace { keyspace }
        | Self::DropKeyspace { keyspace }) = self;
        keyspace
    }
}

impl Change {
    #[inline]
    pub(super) fn new(position: Position, converter: Converter, names: Names, contents: Contents) -> Self {
        Self { position, converter, names, contents }
    }

    /// Where the database stood after this change, and so where to go on from.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Whether it is a bulk load, which may be larger than memory.
    pub fn is_load(&self) -> bool {
        matches!(self.contents, Contents::Load(_))
    }

    /// Calls `visit` for each operation in order, up to the first error.
    #[inline]
    pub fn for_each<E: From<Error>>(&self, mut visit: impl FnMut(Operation<'_>) -> Result<(), E>) -> Result<(), E> {
        let commit = match &self.contents {
            Contents::Commit(commit) => commit,
            Contents::Load(load) => return self.for_each_loaded(load, visit),
        };
        for entry in each_entry(commit.entries()) {
            let operation = self.operation(entry, entry.value())?;
            visit(operation)?;
            if matches!(operation, Operation::DropKeyspace { .. }) {
                // All that follows is the deletion of its rows.
                break;
            }
        }
        Ok(())
    }

    /// New keyspaces come first, then those that the load has emptied, then its rows.
    fn for_each_loaded<E: From<Error>>(
        &self,
        load: &Load,
        mut visit: impl FnMut(Operation<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let named = self.names.iter().map(|(&id, name)| (id, &**name));
        let mut cleared = [(KeyspaceId::DEFAULT_ID, KeyspaceId::DEFAULT_NAME)]
            .into_iter()
            .chain(named)
            .filter(|&(id, _)| load.has_cleared(&KeyspaceId::new(id).starting_with(&[])))
            .map(|(_, keyspace)| Operation::DeleteRange { keyspace, start: &[], end: None })
            .fuse();
        load.for_each_entry(|entry, value| {
            let operation = self.operation(entry, value)?;
            if !matches!(operation, Operation::CreateKeyspace { .. }) {
                cleared.try_for_each(&mut visit)?;
            }
            visit(operation)
        })?;
        cleared.try_for_each(visit)
    }

    #[inline(always)]
    fn operation<'a>(&'a self, entry: Entry<'a>, value: &'a [u8]) -> Result<Operation<'a>> {
        let (id, key) = match entry.key {
            // Most ids take one byte.
            [id @ ..0x80, key @ ..] => (u64::from(*id), key),
            _ => KeyspaceId::split(entry.key).ok_or_else(|| self.malformed())?,
        };
        let keyspace = match id {
            KeyspaceId::DEFAULT_ID => KeyspaceId::DEFAULT_NAME,
            KeyspaceId::CATALOG_ID => {
                let keyspace = catalog_name(entry).ok_or_else(|| self.malformed())?;
                let is_created = entry.kind.is_put();
                return Ok(if is_created {
                    Operation::CreateKeyspace { keyspace }
                } else {
                    Operation::DropKeyspace { keyspace }
                });
            }
            _ => self.names.get(&id).ok_or_else(|| self.malformed())?,
        };
        Ok(match entry.kind {
            Kind::Delete => Operation::Delete { keyspace, key },
            Kind::DeleteRange => {
                let end = entry.body.strip_prefix(&entry.key[..entry.key.len() - key.len()]);
                Operation::DeleteRange { keyspace, start: key, end }
            }
            _ => {
                let expires_at = entry.deadline_ms().and_then(|deadline| self.converter.system_time(deadline));
                Operation::Put { keyspace, key, value, expires_at }
            }
        })
    }

    #[cold]
    fn malformed(&self) -> Error {
        Error::new(ErrorKind::Corrupt, format!("damaged: the change at {} writes to no known keyspace", self.position))
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change")
            .field("position", &self.position)
            .field("is_load", &self.is_load())
            .finish_non_exhaustive()
    }
}
