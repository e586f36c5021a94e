//! Keyspaces that have been dropped. The catalog has forgotten them, and earlier changes need their names.

use std::sync::Arc;

use crate::encoding::{Entry, Kind};
use crate::keys::KeyspaceId;
use crate::memtable::{Memtable, Sequence};

#[derive(Clone)]
pub(crate) struct DroppedKeyspace {
    /// Where the commit that dropped it ends.
    pub(crate) offset: u64,
    pub(crate) id: u64,
    pub(crate) name: Arc<str>,
}

/// The keyspace's name, if `entry` is a row of the catalog or the deletion of one.
pub(crate) fn catalog_name(entry: Entry<'_>) -> Option<&str> {
    let (id, name) = KeyspaceId::split(entry.key)?;
    (id == KeyspaceId::CATALOG_ID).then(|| str::from_utf8(name).ok())?
}

/// The keyspaces that a memtable drops after the offset `since`. Its own offsets begin at `start`.
pub(crate) fn dropped_in(memtable: &Memtable, sequence: &Sequence, start: u64, since: u64) -> Vec<DroppedKeyspace> {
    let mut dropped = Vec::new();
    let end = sequence.end;
    if sequence.range_tombstones().next().is_none() {
        return dropped;
    }
    // A drop is the deletion of the name, and then that of the rows.
    let mut deleted_name = None;
    for (position, entry) in memtable.entries_between(since.saturating_sub(start).min(end.into()) as u32, end) {
        if let Some(name) = deleted_name.take()
            && let Some((id, _)) = KeyspaceId::split(entry.key)
        {
            dropped.push(DroppedKeyspace {
                offset: start + u64::from(position) + entry.encoded_len() as u64,
                id,
                name,
            });
        } else if entry.kind == Kind::Delete {
            deleted_name = catalog_name(entry).map(Into::into);
        }
    }
    dropped
}
