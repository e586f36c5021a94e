//! Memory that several databases share.

mod budget;

use std::fmt;
use std::sync::Arc;

pub(crate) use budget::{Account, MemtableBudget, MemtableUse};

use crate::env::fork_count;
use crate::error::{Error, Result};
use crate::table::Cache;

const MIN_BYTES: usize = 1 << 20;

/// One memory budget for the caches and memtables of many databases; see
/// [`Options::resources`](crate::Options::resources).
///
/// Half of it is for memtables: when they near that, the largest are flushed, and at it writers wait.
/// A third is one block cache for all, and the rest is left for the databases' own state and the
/// allocator. Filters come on top. So do indexes, but once those take a quarter as much as the
/// budget, the ones that are not being used leave memory.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// use nopedb::{Db, Resources};
///
/// let shared = Resources::with_memory(64 << 20);
/// for tenant in ["ada", "bo"] {
///     let db = Db::options().resources(&shared).open(dir.path().join(tenant))?;
///     db.put("plan", "free")?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Resources {
    bytes: usize,
    pub(crate) cache: Arc<Cache>,
    pub(crate) budget: Arc<MemtableBudget>,
    fork_count: u32,
}

impl Resources {
    /// A budget of `bytes`, at least 1 MiB. It is taken only as it is used. Clones share it.
    pub fn with_memory(bytes: usize) -> Self {
        let budget = MemtableBudget::new(bytes / 2, bytes / 4);
        Self { bytes, cache: Arc::new(Cache::new(bytes / 3)), budget: Arc::new(budget), fork_count: fork_count() }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.bytes < MIN_BYTES {
            return Err(Error::invalid(format!("a memory budget must be at least 1 MiB, not {} bytes", self.bytes)));
        }
        if self.fork_count != fork_count() {
            return Err(Error::invalid("these resources belong to the process that this one was forked from"));
        }
        Ok(())
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resources").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}
