//! The names that keyspaces had at some offset. Entries hold only ids, and an id can be used again.
//!
//! 1. Read the catalog as it is now.
//! 2. Undo the drops since that offset, from the newest back.
//!
//! Keyspaces that were created since stay in the result. They do no harm, as no earlier entry has their ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::Engine;
use crate::error::Result;
use crate::history::{Position, Source, dropped_in};
use crate::tree::read_catalog;

/// By id. The default keyspace is not among them.
pub(super) type Names = BTreeMap<u64, Arc<str>>;

pub(super) fn names_at(engine: &Engine, position: Position) -> Result<Names> {
    let state = engine.read_state();
    state.check_position(position, engine.path())?;
    let mut names: Names =
        read_catalog(engine.context(), &state)?.into_iter().map(|(name, id)| (id, name.into())).collect();

    let mut dropped = Vec::new();
    for segment in &state.view.history.segments {
        if let Source::Log { dropped: in_log, .. } = &segment.source {
            dropped.extend(in_log.iter().filter(|keyspace| keyspace.offset > position.offset).cloned());
        }
    }
    for (offsets, memtable, sequence) in state.memtables_with_offsets() {
        dropped.extend(dropped_in(memtable, sequence, offsets.start, position.offset));
    }
    names.extend(dropped.into_iter().rev().map(|keyspace| (keyspace.id, keyspace.name)));
    Ok(names)
}
