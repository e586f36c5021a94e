//! Making another database's change in this one.

use super::catalog::Targets;
use super::{Db, Keyspace};
use crate::encoding::Entries;
use crate::error::{Error, Result};
use crate::feed::{Change, Operation};
use crate::keys::KeyRange;

impl Db {
    /// Makes another database's `change` in this one, as one commit with this handle's durability.
    /// Keyspaces go by name, and are created as needed. Rows expire when they do there.
    ///
    /// Applying the changes again from an earlier position ends in the same rows, so a follower need
    /// not store its position together with each.
    pub fn apply(&self, change: &Change) -> Result<()> {
        self.handle.engine.check_writable()?;
        if change.is_load() { self.apply_load(change) } else { self.apply_commit(change) }
    }

    fn apply_commit(&self, change: &Change) -> Result<()> {
        let engine = &self.handle.engine;
        let (mut entries, mut targets) = (Entries::default(), Targets::default());
        let mut named: Option<Keyspace> = None;
        change.for_each(|operation| {
            if let Operation::DropKeyspace { keyspace } = operation {
                return self.drop_keyspace(keyspace).map(drop);
            }
            let name = operation.keyspace();
            let id = match &named {
                _ if name == self.info.name => &self.info.id,
                Some(keyspace) if name == keyspace.info.name => &keyspace.info.id,
                _ => {
                    let keyspace = named.insert(self.keyspace(name)?);
                    targets.add(&keyspace.info);
                    &keyspace.info.id
                }
            };
            match operation {
                Operation::Put { key, value, expires_at, .. } => {
                    let deadline_ms = expires_at.map(|time| engine.clock().converter().deadline_ms(time));
                    entries.put(id.prefix(), key, value, deadline_ms)
                }
                Operation::Delete { key, .. } => entries.delete(id.prefix(), key),
                Operation::DeleteRange { start, end, .. } => {
                    let end = end.map_or_else(|| id.starting_with(&[]).end, |end| id.owned(end));
                    KeyRange { start: id.owned(start), end }.delete(&mut entries)
                }
                Operation::CreateKeyspace { .. } | Operation::DropKeyspace { .. } => Ok(()),
            }
        })?;
        engine.write(&entries, self.durability, || targets.iter().try_for_each(|keyspace| keyspace.check()))
    }

    fn apply_load(&self, change: &Change) -> Result<()> {
        let mut loader = self.loader()?;
        let mut selected = self.info.name.clone();
        change.for_each(|operation| {
            if operation.keyspace() != selected {
                operation.keyspace().clone_into(&mut selected);
                loader.select(&selected)?;
            }
            match operation {
                Operation::Put { key, value, expires_at: None, .. } => loader.put(key, value)?,
                Operation::Put { key, value, expires_at: Some(time), .. } => loader.put_expiring(key, value, time)?,
                Operation::Delete { key, .. } => loader.delete(key)?,
                Operation::DeleteRange { .. } => loader.clear(),
                Operation::CreateKeyspace { .. } | Operation::DropKeyspace { .. } => {}
            }
            Ok::<_, Error>(())
        })?;
        loader.commit().map(drop)
    }
}
