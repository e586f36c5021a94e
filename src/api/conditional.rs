//! A keyspace's writes that depend on what is stored.
//!
//! Each is a small optimistic transaction: it looks its keys up in one read state, encodes the writes
//! that follow from that, and commits them unless one of the keys has been written since.

use std::time::Duration;

use super::Keyspace;
use super::reads::{Reads, no_trace};
use crate::clock::milliseconds;
use crate::encoding::{Entries, check_key, check_value, each_entry};
use crate::engine::{Changes, Latch};
use crate::error::Result;
use crate::keys::{HashedKey, HashedKeySet};
use crate::table::Io;
use crate::tree::Answer;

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
        self.claim_many(pairs, None)
    }

    /// [`put_many_if_absent`](Self::put_many_if_absent) of values that expire after `ttl`.
    pub fn put_many_if_absent_with_ttl(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
        ttl: Duration,
    ) -> Result<Vec<bool>> {
        self.claim_many(pairs, Some(ttl))
    }

    /// Atomically replaces the value of `key` with `new` if it is `expected`; true if it was.
    /// `None` stands for absent on both sides, and is written `None::<&[u8]>`. A key that was to
    /// expire keeps its deadline.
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
        let engine = &*self.handle.engine;
        let id = &self.info.id;
        check_key(key)?;
        new.map_or(Ok(()), check_value)?;
        engine.check_writable()?;
        self.read_and_write(key, expected.is_some(), None, |old, old_deadline_ms, entries| {
            if old != expected {
                if expected.is_some() {
                    self.with_hashed(key, |key| engine.back_off(key));
                }
                return Ok(false);
            }
            // Encoding comes after the lookup, so that the processor can do it during the lookup's cache misses.
            let deadline_ms = ttl.map(|ttl| self.handle.deadline_after(ttl)).or(old_deadline_ms);
            match new {
                Some(value) => entries.put(id.prefix(), key, value, deadline_ms)?,
                None => entries.delete(id.prefix(), key)?,
            }
            Ok(true)
        })
    }

    /// Commits what `decide` adds to the entries, given the value and deadline of `key`, unless the key
    /// has changed meanwhile. Then `decide` runs again. If it fails, it must have added nothing.
    #[inline(always)]
    pub(super) fn read_and_write<T>(
        &self,
        key: &[u8],
        wants_value: bool,
        latch: Option<Latch<'_>>,
        mut decide: impl FnMut(Option<&[u8]>, Option<u64>, &mut Entries) -> Result<T>,
    ) -> Result<T> {
        let engine = &*self.handle.engine;
        engine.write_under_latch(self.durability, latch, |attempt, state| {
            attempt.check_not_its_own_conflict()?;
            self.info.check()?;
            let answer =
                Reads::new(engine, &self.info.id, state.borrowed()).find(key, wants_value, Io::Wait, no_trace)?;
            let deadline_ms = if let Answer::Found { deadline_ms, .. } = answer { deadline_ms } else { None };
            let mut entries = Entries::default();
            // An error may tell of what was read, so it too waits until that is visible.
            let outcome = decide(answer.into_value().as_deref(), deadline_ms, &mut entries);
            let conflicts = |changes: &Changes| self.with_hashed(key, |key| changes.concern(key));
            Ok(attempt.commit(&state, &entries, || self.info.check(), conflicts)?.then_some(outcome))
        })?
    }

    pub(super) fn with_hashed<T>(&self, key: &[u8], then: impl FnOnce(HashedKey<'_>) -> T) -> T {
        then(self.info.id.hashed(self.handle.engine.context().seed, key, &mut Vec::new()))
    }

    fn claim_many(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
        ttl: Option<Duration>,
    ) -> Result<Vec<bool>> {
        // Deadlines in here count from the commit.
        let mut offered = Entries::default();
        for (key, value) in pairs {
            offered.put(self.info.id.prefix(), key.as_ref(), value.as_ref(), ttl.map(milliseconds))?;
        }
        self.claim(&offered, ttl.is_some())
    }

    fn claim(&self, offered: &Entries, has_deadlines: bool) -> Result<Vec<bool>> {
        let engine = &*self.handle.engine;
        engine.check_writable()?;
        let keys: Vec<_> = each_entry(offered.bytes()).map(|entry| engine.context().seed.hash(entry.key)).collect();
        engine.write_optimistically(self.durability, |attempt, state| {
            self.info.check()?;
            let mut won = vec![true; keys.len()];
            let reads = Reads::new(engine, &self.info.id, state.borrowed());
            reads.get_stored(&keys, false, &mut |place, _| won[place] = false)?;

            let mut claimed = HashedKeySet::with_capacity_and_hasher(keys.len(), Default::default());
            let mut winners = Entries::default();
            for ((entry, &key), won) in each_entry(offered.bytes()).zip(&keys).zip(&mut won) {
                *won = *won && claimed.insert(key);
                if *won {
                    winners.push_entry(entry);
                }
            }
            if has_deadlines {
                winners.postpone_deadlines(engine.clock().now_ms());
            }
            let conflicts = |changes: &Changes| keys.iter().any(|&key| changes.concern(key));
            Ok(attempt.commit(&state, &winners, || self.info.check(), conflicts)?.then_some(won))
        })
    }
}
