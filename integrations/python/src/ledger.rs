//! The keys that one `unseen` iterator has yielded, until they are stored.
//!
//! 1. A key is claimed before it is looked up. All ledgers of a keyspace share their claims.
//! 2. If it is stored already, or the consumer gives it up, the claim is released.
//! 3. Once the consumer is done with it, it waits for a batch. It stays there, and claimed, until it has been written,
//!    so that a `close` in another thread does not miss a batch that is on its way.
//!
//! Calls that could remove, claim or copy a waiting key write the batch first, as if it had never waited.
//!
//! Invariant: a key that has been yielded, and not given up, is claimed or stored. So no iterator yields it again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use nopedb::Value;
use pyo3::prelude::*;

use crate::interpreter::lock;

pub struct Ledger {
    keyspace: nopedb::Keyspace,
    ttl: Option<Duration>,
    claims: Arc<Mutex<HashSet<Value>>>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    keys: Vec<Value>,
    /// How many keys have left the front of `keys`.
    gone: usize,
}

impl Ledger {
    /// False if the key is claimed already.
    pub fn claim(&self, key: Value) -> bool {
        lock(&self.claims).insert(key)
    }

    pub fn release(&self, key: &Value) {
        lock(&self.claims).remove(key);
    }

    /// Step 3. Returns how many keys are waiting.
    pub fn finish(&self, key: Value) -> usize {
        let mut waiting = lock(&self.waiting);
        waiting.keys.push(key);
        waiting.keys.len()
    }

    /// Stores the waiting keys. It spares any value that the consumer has put under one, so two threads may write the
    /// same batch.
    pub fn write(&self, py: Python<'_>) -> nopedb::Result<()> {
        let (keys, first) = {
            let waiting = lock(&self.waiting);
            (waiting.keys.clone(), waiting.gone)
        };
        if !keys.is_empty() {
            py.detach(|| claim_all(&self.keyspace, keys.iter().map(|key| (&**key, &[][..])), self.ttl))?;
            self.remove_up_to(first + keys.len());
        }
        Ok(())
    }

    /// Gives up the waiting keys, so that they come again.
    pub fn discard(&self) {
        self.remove_up_to(usize::MAX);
    }

    fn remove_up_to(&self, end: usize) {
        let mut waiting = lock(&self.waiting);
        let count = end.saturating_sub(waiting.gone).min(waiting.keys.len());
        waiting.gone += count;
        waiting.keys.drain(..count).for_each(|key| self.release(&key));
    }
}

pub fn claim_all<'a>(
    keyspace: &nopedb::Keyspace,
    pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ttl: Option<Duration>,
) -> nopedb::Result<Vec<bool>> {
    match ttl {
        Some(ttl) => keyspace.put_many_if_absent_with_ttl(pairs, ttl),
        None => keyspace.put_many_if_absent(pairs),
    }
}

/// The ledgers of one database.
#[derive(Default)]
pub struct Ledgers(Mutex<Vec<Weak<Ledger>>>);

impl Ledgers {
    pub fn add(&self, keyspace: &nopedb::Keyspace, ttl: Option<Duration>) -> Arc<Ledger> {
        let sibling = self.all_of(keyspace).next();
        let claims = sibling.map(|ledger| ledger.claims.clone()).unwrap_or_default();
        let ledger = Arc::new(Ledger { keyspace: keyspace.clone(), ttl, claims, waiting: Mutex::default() });
        lock(&self.0).push(Arc::downgrade(&ledger));
        ledger
    }

    /// Writes each, even if one fails.
    pub fn write(&self, py: Python<'_>) -> nopedb::Result<()> {
        let results: Vec<_> = self.all().iter().map(|ledger| ledger.write(py)).collect();
        results.into_iter().collect()
    }

    /// Writes those of one keyspace.
    pub fn write_of(&self, py: Python<'_>, keyspace: &nopedb::Keyspace) -> nopedb::Result<()> {
        self.all_of(keyspace).try_for_each(|ledger| ledger.write(py))
    }

    /// Keeps the claims in a dropped keyspace from a later one of its name.
    pub fn forget(&self, name: &str) {
        lock(&self.0).retain(|ledger| ledger.upgrade().is_some_and(|ledger| ledger.keyspace.name() != name));
    }

    fn all_of(&self, keyspace: &nopedb::Keyspace) -> impl Iterator<Item = Arc<Ledger>> {
        self.all().into_iter().filter(|ledger| ledger.keyspace.name() == keyspace.name())
    }

    fn all(&self) -> Vec<Arc<Ledger>> {
        let mut ledgers = lock(&self.0);
        ledgers.retain(|ledger| ledger.strong_count() > 0);
        ledgers.iter().filter_map(Weak::upgrade).collect()
    }
}
