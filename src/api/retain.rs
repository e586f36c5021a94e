//! Removing rows by a predicate.
//!
//! 1. Scan one read state, and gather the keys of the rows that the predicate rejects.
//! 2. When there are enough for a batch, leave out those that have been written since that state.
//! 3. Commit the deletes of the rest, unless one of them has changed since step 2. In that case, go back there.

use super::{Keyspace, Scan};
use crate::encoding::{Entries, Value};
use crate::engine::{Changes, Witness};
use crate::error::Result;
use crate::keys::KeyBounds;

/// A batch ends at whichever comes first. Other writers wait while one is committed.
const BATCH_KEYS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;

/// The keys that the predicate has rejected, and the moment of the rows that it saw.
struct Rejected<'a> {
    keyspace: &'a Keyspace,
    seen: Witness,
    /// Stored keys, in order.
    keys: Vec<Value>,
    key_bytes: usize,
}

impl Keyspace {
    /// Removes the rows in `range` for which `keep(key, value)` is false, and returns how many that were.
    ///
    /// `keep` sees each row once, as it was when the call began, and may itself use the database. A row that has
    /// been written since then is never removed. Until it returns, the call keeps the files of that moment
    /// and the tables that are flushed meanwhile. Memory is bounded, as the rows go in batches of a few thousand: the call
    /// is not atomic, and after an error or a crash it can be made again.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = nopedb::Db::open(&dir)?;
    /// db.ingest([("job:1", "done"), ("job:2", "waiting")])?;
    /// assert_eq!(db.retain(.., |_, state| state != b"done")?, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn retain<K: AsRef<[u8]>>(
        &self,
        range: impl KeyBounds<K>,
        mut keep: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<u64> {
        let (engine, id) = (&self.handle.engine, &self.info.id);
        engine.check_writable()?;
        let (seen, time_ms) = (engine.witness(), engine.clock().now_ms());
        self.info.check()?;
        let mut rows = Scan::new(&self.handle, id, seen.state.clone(), id.range(&range), false).at_time(time_ms);
        let mut rejected = Rejected { keyspace: self, seen, keys: Vec::new(), key_bytes: 0 };
        let mut removed = 0;
        while let Some((key, value)) = rows.next_ref()? {
            if !keep(key, value) {
                rejected.keys.push(id.owned(key));
                rejected.key_bytes += key.len();
                if rejected.keys.len() >= BATCH_KEYS || rejected.key_bytes >= BATCH_BYTES {
                    removed += rejected.remove()?;
                }
            }
        }
        Ok(removed + rejected.remove()?)
    }
}

impl Rejected<'_> {
    /// Steps 2 and 3. Returns how many rows were removed.
    fn remove(&mut self) -> Result<u64> {
        let Keyspace { handle, info, durability } = self.keyspace;
        handle.engine.write_optimistically(*durability, |attempt, state| {
            self.keys = handle.engine.unwritten_since(&self.seen, std::mem::take(&mut self.keys))?;
            let mut entries = Entries::default();
            let prefix = info.id.prefix();
            self.keys.iter().try_for_each(|key| entries.delete(prefix, &key[prefix.len()..]))?;
            let seed = handle.engine.context().seed;
            let conflicts = |changes: &Changes| self.keys.iter().any(|key| changes.concern(seed.hash(key)));
            Ok(attempt.commit(&state, &entries, || info.check(), conflicts)?.then_some(()))
        })?;
        self.key_bytes = 0;
        Ok(self.keys.drain(..).len() as u64)
    }
}
