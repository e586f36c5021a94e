//! The keys that one `unseen` iterator has yielded, until they are stored.
//!
//! 1. A key is claimed before it is looked up. All ledgers of a keyspace share their claims.
//! 2. If it is stored already, or the consumer gives it up, the claim is released.
//! 3. Once the consumer is done with it, it waits for a batch. Its claim is released after the batch is written.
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
    done: Mutex<Vec<Value>>,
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
        let mut done = lock(&self.done);
        done.push(key);
        done.len()
    }

    /// Stores the waiting keys. It spares any value that the consumer has put under one.
    pub fn write(&self, py: Python<'_>) -> nopedb::Result<()> {
        let keys = std::mem::take(&mut *lock(&self.done));
        if keys.is_empty() {
            return Ok(());
        }
        let written = py.detach(|| claim_all(&self.keyspace, keys.iter().map(|key| (&**key, &[][..])), self.ttl));
        keys.iter().for_each(|key| self.release(key));
        written.map(drop)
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
        let sibling = self.all().into_iter().find(|ledger| ledger.keyspace.name() == keyspace.name());
        let claims = sibling.map(|ledger| ledger.claims.clone()).unwrap_or_default();
        let ledger = Arc::new(Ledger { keyspace: keyspace.clone(), ttl, claims, done: Mutex::default() });
        lock(&self.0).push(Arc::downgrade(&ledger));
        ledger
    }

    /// Writes each, even if one fails.
    pub fn write(&self, py: Python<'_>) -> nopedb::Result<()> {
        let results: Vec<_> = self.all().iter().map(|ledger| ledger.write(py)).collect();
        results.into_iter().collect()
    }

    fn all(&self) -> Vec<Arc<Ledger>> {
        let mut ledgers = lock(&self.0);
        ledgers.retain(|ledger| ledger.strong_count() > 0);
        ledgers.iter().filter_map(Weak::upgrade).collect()
    }
}
