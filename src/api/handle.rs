//! What keeps a database open.

use std::sync::Arc;
use std::time::Duration;

use super::catalog::{Catalog, KeyspaceInfo};
use crate::clock::milliseconds;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::feed::Bookmarks;

/// Shared by everything that users hold of one open database. The workers hold only the
/// engine, so the last user to let go closes it.
pub(super) struct Handle {
    pub(super) engine: Arc<Engine>,
    pub(super) catalog: Catalog,
    pub(super) bookmarks: Bookmarks,
}

impl Handle {
    pub(super) fn deadline_after(&self, ttl: Duration) -> u64 {
        self.engine.clock().now_ms().saturating_add(milliseconds(ttl))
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
        if self.engine.is_inherited() {
            // In a forked child the engine's locks may be held for good, so it is never taken apart.
            std::mem::forget(self.engine.clone());
        } else if let Err(error) = self.engine.close() {
            // A drop cannot return an error. A caller who wants it calls `Db::close`.
            log::error!("{error}");
        }
    }
}
