//! Holding the memtables of many databases to one limit.
//!
//! 1. Each database has an [`Account`], and reports its memtables whenever they change.
//! 2. While the memory that is not on its way out is over three quarters of the limit, the database
//!    with the largest active memtable is asked to flush it.
//! 3. While all memory is over the limit, writers wait, provided that some is on its way out.
//!
//! Memory that failing flushes hold counts for half of the limit at most. With no room left, the
//! other databases would flush after every write.
//!
//! A writer waits before it takes its database's turn, since a flush needs that turn to begin.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use crate::threads::{Mutex, Pool, Signal};

/// No memtable may take more than this fraction of the limit.
const MIN_MEMTABLES: usize = 4;
/// A waiting writer looks this often whether its database has been closed.
const PATIENCE: Duration = Duration::from_millis(100);

/// The memory of one database's memtables, in bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct MemtableUse {
    /// The active memtable, if it can be flushed.
    pub(crate) flushable: usize,
    /// Memtables that are being flushed.
    pub(crate) leaving: usize,
    /// Memory that no flush will free for now, as when flushes fail.
    pub(crate) stuck: usize,
}

pub(crate) struct MemtableBudget {
    limit: usize,
    index_limit: u64,
    index_bytes: AtomicU64,
    is_over: AtomicBool,
    ledger: Mutex<Ledger>,
    freed: Signal,
}

#[derive(Default)]
struct Ledger {
    members: HashMap<u64, Member>,
    next_id: u64,
    total: usize,
    /// The part of `total` that is being flushed, or has been asked to be.
    leaving: usize,
    /// The part of `total` that no flush will free for now.
    stuck: usize,
}

struct Member {
    memory: MemtableUse,
    /// Changed only under the ledger's lock.
    is_flush_requested: Arc<AtomicBool>,
    wake: Box<dyn Fn() + Send>,
}

impl Member {
    fn total(&self) -> usize {
        self.memory.flushable + self.memory.leaving + self.memory.stuck
    }

    fn is_requested(&self) -> bool {
        self.is_flush_requested.load(Ordering::Relaxed)
    }

    fn leaving(&self) -> usize {
        self.memory.leaving + if self.is_requested() { self.memory.flushable } else { 0 }
    }
}

impl Ledger {
    /// Changes one member, and keeps the sums right.
    fn change(&mut self, id: u64, change: impl FnOnce(&mut Member)) {
        let Some(member) = self.members.get_mut(&id) else { return };
        self.total -= member.total();
        self.leaving -= member.leaving();
        self.stuck -= member.memory.stuck;
        change(member);
        self.stuck += member.memory.stuck;
        self.total += member.total();
        self.leaving += member.leaving();
    }

    /// How far the stuck memory is over its half of `limit`, which is raised by that much.
    fn overdraft(&self, limit: usize) -> usize {
        self.stuck.saturating_sub(limit / 2)
    }

    /// Step 2.
    fn request_flushes(&mut self, target: usize) {
        while self.total - self.leaving > target {
            let flushable =
                self.members.iter().filter(|(_, member)| member.memory.flushable > 0 && !member.is_requested());
            let Some((&largest, _)) = flushable.max_by_key(|(id, member)| (member.memory.flushable, **id)) else {
                return;
            };
            self.change(largest, |member| {
                member.is_flush_requested.store(true, Ordering::Relaxed);
                (member.wake)();
            });
        }
    }
}

impl MemtableBudget {
    pub(super) fn new(limit: usize, index_limit: usize) -> Self {
        let (index_bytes, is_over, ledger, freed) = Default::default();
        Self { limit, index_limit: index_limit as u64, index_bytes, is_over, ledger, freed }
    }

    pub(crate) fn max_memtable_bytes(&self) -> usize {
        self.limit / MIN_MEMTABLES
    }

    /// `wake` is called when the account's database is asked to flush. It must not call back here.
    pub(crate) fn open_account(self: &Arc<Self>, wake: impl Fn() + Send + 'static) -> Account {
        let is_flush_requested = Arc::<AtomicBool>::default();
        let member = Member {
            memory: MemtableUse::default(),
            is_flush_requested: is_flush_requested.clone(),
            wake: Box::new(wake),
        };
        let mut ledger = self.ledger.lock();
        let id = ledger.next_id;
        ledger.next_id += 1;
        ledger.members.insert(id, member);
        Account { budget: self.clone(), id, is_flush_requested, index_bytes: 0.into() }
    }

    fn change(&self, id: u64, change: impl FnOnce(&mut Member)) {
        let mut ledger = self.ledger.lock();
        ledger.change(id, change);
        let overdraft = ledger.overdraft(self.limit);
        ledger.request_flushes(self.limit / 4 * 3 + overdraft);
        let is_over = ledger.total > self.limit + overdraft && ledger.leaving > 0;
        if self.is_over.swap(is_over, Ordering::Relaxed) && !is_over {
            self.freed.notify_all();
        }
    }
}

/// One database's share of a [`MemtableBudget`].
pub(crate) struct Account {
    budget: Arc<MemtableBudget>,
    id: u64,
    is_flush_requested: Arc<AtomicBool>,
    /// As last reported.
    index_bytes: AtomicU64,
}

impl Account {
    pub(crate) fn report(&self, memory: MemtableUse) {
        self.budget.change(self.id, |member| {
            // A smaller active memtable is a new one, so the flush that was asked for has begun.
            if memory.flushable < member.memory.flushable || memory.leaving > member.memory.leaving {
                member.is_flush_requested.store(false, Ordering::Relaxed);
            }
            member.memory = memory;
        });
    }

    #[inline]
    pub(crate) fn is_flush_requested(&self) -> bool {
        self.is_flush_requested.load(Ordering::Relaxed)
    }

    /// Whether writers have to wait.
    #[inline]
    pub(crate) fn is_over_limit(&self) -> bool {
        self.budget.is_over.load(Ordering::Relaxed)
    }

    /// Whether `bytes` more would stay within the limit.
    pub(crate) fn can_afford(&self, bytes: usize) -> bool {
        let (ledger, limit) = (self.budget.ledger.lock(), self.budget.limit);
        ledger.total + bytes <= limit + ledger.overdraft(limit)
    }

    /// Waits a little, or until the budget is no longer over its limit.
    pub(crate) fn wait_for_room(&self, pool: &Pool) {
        let ledger = self.budget.ledger.lock();
        if self.is_over_limit() {
            drop(pool.wait(&self.budget.ledger, ledger, &self.budget.freed, PATIENCE));
        }
    }

    /// Reports the memory of the database's indexes. True if those of all databases take too much.
    pub(crate) fn report_indexes(&self, bytes: u64) -> bool {
        let change = bytes.wrapping_sub(self.index_bytes.swap(bytes, Ordering::Relaxed));
        self.budget.index_bytes.fetch_add(change, Ordering::Relaxed).wrapping_add(change) > self.budget.index_limit
    }

    /// Gives everything back. Later reports count for nothing.
    pub(crate) fn close(&self) {
        self.report_indexes(0);
        self.report(MemtableUse::default());
        self.budget.ledger.lock().members.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_is_asked_to_flush_and_writers_wait_only_while_that_can_help() {
        let budget = Arc::new(MemtableBudget::new(1000, 0));
        let accounts = [(); 3].map(|()| budget.open_account(|| {}));
        let requested = || accounts.each_ref().map(Account::is_flush_requested);
        let active = |flushable| MemtableUse { flushable, ..MemtableUse::default() };

        accounts[0].report(active(200));
        accounts[1].report(active(500));
        assert_eq!(requested(), [false; 3]);
        accounts[2].report(active(100));
        assert_eq!((requested(), accounts[0].is_over_limit()), ([false, true, false], false));

        accounts[1].report(MemtableUse { leaving: 500, ..MemtableUse::default() });
        accounts[2].report(active(400));
        assert_eq!((requested(), accounts[0].is_over_limit()), ([false; 3], true));

        accounts[0].close();
        accounts[2].close();
        accounts[1].report(MemtableUse { stuck: 1100, ..MemtableUse::default() });
        assert!(!accounts[1].is_over_limit());
    }
}
