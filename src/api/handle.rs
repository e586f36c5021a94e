//! What keeps a database open.

use std::sync::Arc;
use std::time::Duration;

use super::catalog::{Catalog, KeyspaceInfo};
use crate::engine::Engine;
use crate::error::{Error, Result};

/// Shared by everything that users hold of one open database. The background threads hold only
/// the engine, so the last user to let go closes it.
pub(super) struct Handle {
    pub(super) engine: Arc<Engine>,
    pub(super) catalog: Catalog,
}

impl Handle {
    pub(super) fn deadline_after(&self, ttl: Duration) -> u64 {
        self.engine.context.now_ms().saturating_add(milliseconds(ttl))
    }

    /// Fails unless `keyspace` is one of this database's and has not been dropped.
    pub(super) fn check_own(&self, keyspace: &KeyspaceInfo) -> Result<()> {
        if !self.catalog.owns(keyspace) {
            return Err(Error::invalid(format!(
                "keyspace {:?} belongs to another database, or to an earlier open of this one",
                keyspace.name
            )));
        }
        keyspace.check()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // Nobody is left to tell; `Db::close` is there to hear of a failure.
        let _ = self.engine.close();
    }
}

/// Rounded up, so that a key that was given any time at all is stored alive.
pub(super) fn milliseconds(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
