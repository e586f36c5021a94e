//! Reading the list of keyspaces, which is the rows of a keyspace of its own.

use super::{LiveCursor, ReadState};
use crate::error::{Error, ErrorKind, Result};
use crate::history::catalog_name;
use crate::keys::{Direction, KeyspaceId};
use crate::table::TableContext;

/// The name and id of each keyspace but the default one.
pub(crate) fn read_catalog(context: &TableContext, state: &ReadState) -> Result<Vec<(String, u64)>> {
    let rows = KeyspaceId::new(KeyspaceId::CATALOG_ID).starting_with(&[]);
    let mut cursor = LiveCursor::open(context, state, rows, None, Direction::Forward, 0)?;
    let mut keyspaces = Vec::new();
    while let Some(entry) = cursor.entry() {
        let (Some(name), Some((id, []))) = (catalog_name(entry), KeyspaceId::split(entry.value())) else {
            let path = context.files.folder().path();
            return Err(Error::about(ErrorKind::Corrupt, path, "damaged: the list of keyspaces is malformed"));
        };
        keyspaces.push((name.into(), id));
        cursor.step(state)?;
    }
    Ok(keyspaces)
}
