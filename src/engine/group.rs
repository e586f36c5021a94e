//! Group commit for synced writes.
//!
//! A write is applied to the memtable at once, so that later conditional writes see it, but stays
//! hidden from readers until it is durable. One waiter at a time leads: it writes all that has
//! gathered as one record, syncs it, and makes it visible.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Engine;
use crate::error::Result;
use crate::memtable::{Memtable, MemtableSnapshot};
use crate::table::Count;
use crate::threads::MutexGuard;
use crate::wal::{Log, Record};

/// Less than the sync of a fast device.
const STRAGGLER_WAIT: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(super) struct Group {
    gathered: Record,
    /// Where `gathered` is to go, and what becomes visible then.
    target: Option<(Arc<Log>, MemtableSnapshot)>,
    /// The leader's buffer, between leaders.
    idle_record: Record,
    /// Writes are numbered as they join.
    last_joined: u64,
    last_durable: u64,
    /// How many writes the last sync served or kept waiting.
    writer_count: u64,
    has_leader: bool,
    follower_count: usize,
}

impl Engine {
    /// Call with the writer's lock held. Returns the write's ticket.
    pub(super) fn join_group(&self, log: &Arc<Log>, memtable: &Arc<Memtable>, entries: &[u8]) -> u64 {
        // Locked first: whoever has seen this write applied must find it in the group.
        let mut group = self.group.lock();
        let sequence = memtable.apply(entries);
        group.gathered.extend(entries);
        group.target = Some((log.clone(), MemtableSnapshot { memtable: memtable.clone(), sequence }));
        group.last_joined += 1;
        group.last_joined
    }

    /// Waits until every write that has been applied is durable. Logged writes never wait.
    pub(super) fn drain_group(&self) -> Result<()> {
        let ticket = self.group.lock().last_joined;
        self.await_durable(ticket)
    }

    pub(super) fn await_durable(&self, ticket: u64) -> Result<()> {
        let mut group = self.group.lock();
        while group.last_durable < ticket && group.has_leader {
            group.follower_count += 1;
            group = self.synced.wait(group);
            group.follower_count -= 1;
        }
        if group.last_durable >= ticket {
            return Ok(());
        }
        self.check_healthy()?;
        group.has_leader = true;
        group = self.await_stragglers(group);
        let state = &mut *group;
        let mut record = std::mem::replace(&mut state.gathered, std::mem::take(&mut state.idle_record));
        let (target, last) = (state.target.take(), state.last_joined);
        drop(group);

        self.context.count(Count::BytesWritten, record.len());
        let result = target.map_or(Ok(()), |(log, layer)| {
            self.or_stop(|| log.append_synced(&mut record)).map(|()| layer.memtable.visible.store(&layer.sequence))
        });

        let mut group = self.group.lock();
        group.has_leader = false;
        group.writer_count = group.last_joined - group.last_durable;
        if result.is_ok() {
            (group.last_durable, group.idle_record) = (last, record);
        }
        let has_followers = group.follower_count > 0;
        drop(group);
        if has_followers {
            self.synced.notify_all();
        }
        result
    }

    /// The writers that the last sync released are likely on their way back. Without a moment's wait
    /// for them, the writers would split into two groups that take turns.
    fn await_stragglers<'a>(&'a self, mut group: MutexGuard<'a, Group>) -> MutexGuard<'a, Group> {
        let mut deadline = None;
        while group.last_joined - group.last_durable < group.writer_count
            && Instant::now() < *deadline.get_or_insert_with(|| Instant::now() + STRAGGLER_WAIT)
        {
            drop(group);
            std::thread::yield_now();
            group = self.group.lock();
        }
        group
    }
}
