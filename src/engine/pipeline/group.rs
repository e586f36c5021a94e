//! Group commit, by which writes share a system call, and synced ones a sync.
//!
//! 1. A write is applied to the memtable at once, so that later conditional writes see it, but it
//!    stays hidden from readers. It joins the group that is gathering.
//! 2. The group's leader writes it as one record. If any of its writes is to be synced, the leader
//!    first syncs the older logs, and afterwards this one.
//! 3. The leader makes the group visible.
//!
//! Writes become visible in order, so once there is a group, every write joins one until none is left.
//!
//! If a group fails, so does the one behind it, whose writes may depend on it. No write can join
//! then, until the memtable has been replaced by one without them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use super::queue::{GroupQueue, Ticket};
use crate::engine::status::Status;
use crate::error::{Error, Result};
use crate::memtable::{Memtable, MemtableSnapshot};
use crate::options::Durability;
use crate::threads::Mutex;
use crate::wal::{Log, Record};

#[derive(Default)]
pub(super) struct GroupCommit {
    queue: GroupQueue<Group>,
    /// How many groups are in the memtable and not visible. Those that have failed count too.
    hidden_groups: AtomicUsize,
    failure: Mutex<Option<Error>>,
    /// Whether there is a failure, to be read without its lock.
    has_failed: AtomicBool,
    /// The logs that have ended since the last synced group, oldest first. One that is gone has been flushed.
    sealed_logs: Mutex<Vec<Weak<Log>>>,
}

struct Group {
    record: Record,
    needs_sync: bool,
    log: Arc<Log>,
    /// What becomes visible with it.
    applied: MemtableSnapshot,
}

impl GroupCommit {
    /// Step 1. Call with the turn held.
    pub(super) fn join(
        &self,
        log: &Arc<Log>,
        memtable: &Arc<Memtable>,
        entries: &[u8],
        durability: Durability,
    ) -> Result<Ticket> {
        self.check_not_failed()?;
        let needs_sync = durability == Durability::Synced;
        let start = || {
            self.hidden_groups.fetch_add(1, Ordering::AcqRel);
            let applied = MemtableSnapshot::applied(memtable.clone());
            Group { record: Record::default(), needs_sync, log: log.clone(), applied }
        };
        // The queue is locked meanwhile, so whoever has seen this write in the memtable finds it in a group.
        let ticket = self.queue.join(start, |group| {
            assert!(Arc::ptr_eq(&group.applied.memtable, memtable), "a memtable is replaced only between groups");
            group.applied.sequence = memtable.apply(entries);
            group.record.extend(entries);
            group.needs_sync |= needs_sync;
        });
        Ok(if needs_sync { ticket } else { ticket.impatient() })
    }

    pub(super) fn last_ticket(&self) -> Ticket {
        self.queue.last_ticket()
    }

    pub(super) fn wait(&self, ticket: &Ticket, status: &Status) -> Result<()> {
        self.queue.wait(ticket, |group| self.lead(group, status))
    }

    /// Steps 2 and 3.
    fn lead(&self, mut group: Group, status: &Status) -> Result<()> {
        self.check_not_failed()?;
        if let Err(error) = status.check_not_stopped().and_then(|()| status.guard(|| self.write(&mut group))) {
            *self.failure.lock() = Some(error.clone());
            self.has_failed.store(true, Ordering::Release);
            return Err(error);
        }
        group.applied.memtable.visible.store(&group.applied.sequence);
        status.followers.wake();
        self.hidden_groups.fetch_sub(1, Ordering::AcqRel);
        Ok(())
    }

    fn write(&self, group: &mut Group) -> Result<()> {
        if !group.needs_sync {
            return group.log.append_record(&mut group.record);
        }
        // A synced record in this log implies that all of the older ones are on the device.
        let mut sealed_logs = self.sealed_logs.lock();
        for log in sealed_logs.iter().filter_map(Weak::upgrade) {
            log.sync_to(log.end())?;
        }
        sealed_logs.clear();
        group.log.append_synced(&mut group.record)
    }

    /// Call between groups, when the writes move on from `log` to the next.
    pub(super) fn note_sealed(&self, log: &Arc<Log>) {
        let mut sealed_logs = self.sealed_logs.lock();
        sealed_logs.retain(|older| older.strong_count() > 0);
        sealed_logs.push(Arc::downgrade(log));
    }

    #[inline]
    pub(super) fn has_hidden_writes(&self) -> bool {
        self.hidden_groups.load(Ordering::Acquire) > 0
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Acquire)
    }

    fn check_not_failed(&self) -> Result<()> {
        if self.has_failed() { self.failure.lock().clone().map_or(Ok(()), Err) } else { Ok(()) }
    }

    /// Lets writes join again. False if no group had failed.
    pub(super) fn forget_failure(&self) -> bool {
        assert!(self.has_failed() || !self.has_hidden_writes(), "a memtable is replaced only between groups");
        self.hidden_groups.store(0, Ordering::Release);
        self.has_failed.store(false, Ordering::Release);
        self.failure.lock().take().is_some()
    }
}
