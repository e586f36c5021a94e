//! A keyspace's writes that depend on what is stored.

use std::collections::HashSet;
use std::time::Duration;

use super::Keyspace;
use super::reads::Reads;
use crate::encoding::{Entries, check_key, check_value, each_entry};
use crate::engine::Attempts;
use crate::error::Result;

impl Keyspace {
    /// Stores `value` unless `key` is stored; true if this call stored it. Of many threads that
    /// claim one key, exactly one wins. A new key normally costs filter checks and no read.
    pub fn put_if_absent(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<bool> {
        self.swap_if(key.as_ref(), None, Some(value.as_ref()), None)
    }

    /// [`put_if_absent`](Self::put_if_absent) of a value that expires after `ttl`.
    pub fn put_if_absent_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<bool> {
        self.swap_if(key.as_ref(), None, Some(value.as_ref()), Some(ttl))
    }

    /// [`put_if_absent`](Self::put_if_absent) for each pair, as one atomic write. Of two equal
    /// keys the first wins.
    pub fn put_many_if_absent(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Result<Vec<bool>> {
        self.claim(&self.encode(pairs, None)?)
    }

    /// [`put_many_if_absent`](Self::put_many_if_absent) of values that expire after `ttl`.
    pub fn put_many_if_absent_with_ttl(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
        ttl: Duration,
    ) -> Result<Vec<bool>> {
        self.claim(&self.encode(pairs, Some(self.handle.deadline_after(ttl)))?)
    }

    /// Atomically replaces the value of `key` with `new` if it is `expected`; true if it was.
    /// `None` stands for absent on both sides, and is written `None::<&[u8]>`.
    pub fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<impl AsRef<[u8]>>,
        new: Option<impl AsRef<[u8]>>,
    ) -> Result<bool> {
        self.swap_if(key.as_ref(), expected.as_ref().map(AsRef::as_ref), new.as_ref().map(AsRef::as_ref), None)
    }

    /// [`compare_and_swap`](Self::compare_and_swap) to a value that expires after `ttl`, as for
    /// renewing a lease.
    pub fn compare_and_swap_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<impl AsRef<[u8]>>,
        new: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<bool> {
        self.swap_if(key.as_ref(), expected.as_ref().map(AsRef::as_ref), Some(new.as_ref()), Some(ttl))
    }

    fn swap_if(&self, key: &[u8], expected: Option<&[u8]>, new: Option<&[u8]>, ttl: Option<Duration>) -> Result<bool> {
        let (engine, id) = (&*self.handle.engine, &self.info.id);
        check_key(key)?;
        new.map_or(Ok(()), check_value)?;
        engine.check_writable()?;
        let mut attempts = Attempts::new(engine);
        loop {
            let state = attempts.begin()?;
            self.info.check()?;
            if Reads::at(&state, &engine.context, id).get(key, expected.is_some())?.as_deref() != expected {
                return attempts.settle(&state).map(|()| false);
            }
            // Only now, so that the processor does it while it waits for the lookup's memory.
            let mut entries = Entries::default();
            match new {
                Some(value) => entries.put(id.prefix(), key, value, ttl.map(|ttl| self.handle.deadline_after(ttl)))?,
                None => entries.delete(id.prefix(), key)?,
            }
            if attempts.commit(
                &state,
                &entries,
                || self.info.check(),
                |changes| changes.concern(id.hashed(engine.context.seed, key, &mut Vec::new())),
            )? {
                return Ok(true);
            }
        }
    }

    fn encode(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
        deadline_ms: Option<u64>,
    ) -> Result<Entries> {
        let mut entries = Entries::default();
        pairs.into_iter().try_for_each(|(key, value)| {
            entries.put(self.info.id.prefix(), key.as_ref(), value.as_ref(), deadline_ms)
        })?;
        Ok(entries)
    }

    fn claim(&self, offered: &Entries) -> Result<Vec<bool>> {
        let engine = &*self.handle.engine;
        engine.check_writable()?;
        let keys: Vec<_> = each_entry(offered.bytes()).map(|entry| engine.context.seed.hash(entry.key)).collect();
        let mut attempts = Attempts::new(engine);
        loop {
            let state = attempts.begin()?;
            self.info.check()?;
            let mut won = Vec::with_capacity(keys.len());
            Reads::at(&state, &engine.context, &self.info.id)
                .get_stored(&keys, false, &mut |value| won.push(value.is_none()))?;
            let (mut claimed, mut winners) = (HashSet::with_capacity(keys.len()), Entries::default());
            for ((entry, &key), won) in each_entry(offered.bytes()).zip(&keys).zip(&mut won) {
                *won = *won && claimed.insert(key);
                if *won {
                    winners.push_entry(entry);
                }
            }
            if attempts.commit(
                &state,
                &winners,
                || self.info.check(),
                |changes| keys.iter().any(|&key| changes.concern(key)),
            )? {
                return Ok(won);
            }
        }
    }
}
