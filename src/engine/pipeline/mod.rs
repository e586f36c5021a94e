//! The commit pipeline, which puts writes in one order: in the log, in the memtable and for readers.
//!
//! 1. A writer takes the [`Turn`]. Nobody else can write until it lets go.
//! 2. It commits its entries, which ends the turn and gives a [`Ticket`].
//!    - A logged write goes to the log, then to the memtable, and is visible at once.
//!    - A synced write goes to the memtable, hidden, and joins a group that shares one system call and
//!      one sync, both made without the turn. So does a logged write that competes with others
//!      for the turn, or that finds hidden writes ahead of it.
//! 3. It waits on the ticket, or polls it.
//!
//! Invariant: the visible writes of the active memtable are those that its log holds, in that order.

mod group;
mod queue;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, ThreadId};
use std::time::Instant;

use group::GroupCommit;
use queue::GroupQueue;
pub(crate) use queue::Ticket;

use super::status::Status;
use crate::encoding::Entries;
use crate::error::Result;
use crate::memtable::Memtable;
use crate::metrics::{Count, Metrics};
use crate::options::Durability;
use crate::threads::{CachePadded, Mutex, MutexGuard, Signal};
use crate::values::ValueLog;
use crate::wal::{Log, Record};

/// Copying more than this into a group costs more than the system call that it would save.
const MAX_SHARED_BYTES: usize = 16 << 10;

pub(super) struct Pipeline {
    writer: CachePadded<Mutex<Writer>>,
    /// How many writers are waiting for that lock.
    contenders: CachePadded<AtomicUsize>,
    reservation_ended: Signal,
    group: CachePadded<GroupCommit>,
    /// The callers of `sync`. They hide no write, so they hold no logged write up.
    syncs: GroupQueue<()>,
    status: Arc<Status>,
    metrics: Arc<Metrics>,
}

struct Writer {
    memtable: Arc<Memtable>,
    /// The memtable's log; `None` only when read-only.
    log: Option<Arc<Log>>,
    /// The only thread that may write until then, after it kept losing to the others.
    reservation: Option<(ThreadId, Instant)>,
    /// Whether someone has been told that this log's memtable is half full.
    has_reported_half: bool,
    /// Set when a group could not be written, so that the next is not let into the memtable in vain.
    must_check_room: bool,
    record: Record,
}

/// The right to write.
pub(super) struct Turn<'a> {
    pipeline: &'a Pipeline,
    writer: MutexGuard<'a, Writer>,
    /// Whether other writes are likely to come while this one is in its system call.
    expects_company: bool,
}

impl Pipeline {
    pub(super) fn new(
        memtable: Arc<Memtable>,
        log: Option<Arc<Log>>,
        status: Arc<Status>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let writer = Writer {
            memtable,
            log,
            reservation: None,
            has_reported_half: false,
            must_check_room: false,
            record: Record::default(),
        };
        let (contenders, reservation_ended, group, syncs) = Default::default();
        Self { writer: CachePadded(Mutex::new(writer)), contenders, reservation_ended, group, syncs, status, metrics }
    }

    /// Waits for the turn, also while another thread has reserved it.
    #[inline]
    pub(super) fn take_turn(&self) -> Result<Turn<'_>> {
        self.status.check_open()?;
        let (mut writer, expects_company) = match self.writer.try_lock() {
            Some(writer) => (writer, self.contenders.load(Ordering::Relaxed) > 0),
            None => (self.contend(), true),
        };
        while let Some((owner, until)) = writer.reservation
            && owner != thread::current().id()
            && let Some(left) = until.checked_duration_since(Instant::now())
        {
            self.status.check_writable()?;
            writer = self.reservation_ended.wait_at_most(writer, left);
        }
        self.status.check_writable()?;
        Ok(Turn { pipeline: self, writer, expects_company })
    }

    #[cold]
    fn contend(&self) -> MutexGuard<'_, Writer> {
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let writer = self.writer.lock();
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        writer
    }

    #[cfg(test)]
    pub(super) fn contenders(&self) -> usize {
        self.contenders.load(Ordering::Relaxed)
    }

    /// For background work, which must not spoil a reserved attempt by freezing its memtable.
    pub(super) fn take_turn_unless_reserved(&self) -> Option<Turn<'_>> {
        let writer = self.writer.lock();
        let is_reserved = writer.reservation.is_some_and(|(_, until)| Instant::now() < until);
        (!is_reserved).then(|| Turn::new(self, writer))
    }

    /// For closing. It ends any reservation, so that the writers behind it learn of the close.
    pub(super) fn take_last_turn(&self) -> Turn<'_> {
        let mut writer = self.writer.lock();
        writer.reservation = None;
        self.reservation_ended.notify_all();
        Turn::new(self, writer)
    }

    /// Ends this thread's reservation, if it has one.
    pub(super) fn end_reservation(&self) {
        Turn::new(self, self.writer.lock()).end_reservation();
    }

    /// A ticket that is done once every write so far is.
    pub(super) fn last_ticket(&self) -> Ticket {
        self.group.last_ticket()
    }

    #[inline]
    pub(super) fn wait(&self, ticket: Ticket) -> Result<()> {
        ticket.poll().unwrap_or_else(|| self.group.wait(&ticket, &self.status))
    }

    /// Returns the result of a `sync` that began after this call did. Concurrent callers share one.
    pub(super) fn share_sync(&self, sync: impl FnOnce() -> Result<()>) -> Result<()> {
        let ticket = self.syncs.join(|| (), |()| ());
        self.syncs.wait(&ticket, |()| self.status.catch_panic(sync))
    }

    /// Whether the active memtable holds writes of a group, which readers cannot see yet.
    #[inline]
    pub(super) fn has_hidden_writes(&self) -> bool {
        self.group.has_hidden_writes()
    }

    /// Whether the active memtable holds hidden writes that will never reach the log.
    #[inline]
    pub(super) fn has_failed_writes(&self) -> bool {
        self.group.has_failed()
    }
}

impl<'a> Turn<'a> {
    fn new(pipeline: &'a Pipeline, writer: MutexGuard<'a, Writer>) -> Self {
        Self { pipeline, writer, expects_company: false }
    }

    /// Has a logged write join a group, for a caller who has more to commit before it waits.
    pub(super) fn expect_company(&mut self) {
        self.expects_company = true;
    }

    #[inline]
    pub(super) fn memtable(&self) -> &Arc<Memtable> {
        &self.writer.memtable
    }

    /// The value file of the active log.
    pub(super) fn value_log(&self) -> &ValueLog {
        &self.writer.log.as_ref().expect("only a writer takes the turn").values
    }

    /// Step 2. The entries fit in the memtable. With none, the ticket is that of the last write.
    #[inline]
    pub(super) fn commit(mut self, entries: &Entries, durability: Durability) -> Result<Ticket> {
        let (pipeline, writer) = (self.pipeline, &mut *self.writer);
        let Some(log) = writer.log.as_ref().filter(|_| entries.count() > 0) else { return Ok(pipeline.last_ticket()) };
        let is_worth_sharing = self.expects_company && entries.bytes().len() <= MAX_SHARED_BYTES;
        let ticket = match durability {
            Durability::Logged if !is_worth_sharing && !pipeline.has_hidden_writes() => {
                // The index's cache misses pass during the system call.
                writer.memtable.prepare_for(entries.bytes());
                pipeline.status.guard(|| log.append(entries.bytes(), &mut writer.record))?;
                let sequence = writer.memtable.apply(entries.bytes());
                writer.memtable.visible.store(&sequence);
                pipeline.status.followers.wake();
                Ticket::DONE
            }
            _ => {
                if writer.must_check_room {
                    pipeline.status.guard(|| log.check_room(entries.bytes().len()))?;
                    writer.must_check_room = false;
                }
                pipeline.group.join(log, &writer.memtable, entries.bytes(), durability)?
            }
        };
        pipeline.metrics.count(Count::Commits, 1);
        pipeline.metrics.count(Count::Writes, entries.count() as u64);
        Ok(ticket)
    }

    /// Waits until no write awaits its group. Writes that failed are then left hidden in the memtable.
    pub(super) fn drain(&self) -> Result<()> {
        // Their own writers hear of a failure. It concerns this one only if it has stopped writing.
        let _ = self.pipeline.wait(self.pipeline.last_ticket());
        self.pipeline.status.check_not_stopped()
    }

    /// Goes on in `memtable`, which has just the visible writes of the present one. Call after
    /// [`drain`](Self::drain).
    pub(super) fn replace_memtable(&mut self, memtable: Arc<Memtable>) {
        assert_eq!(memtable.used_bytes(), self.memtable().visible.load().end as usize);
        self.writer.must_check_room |= self.pipeline.group.forget_failure();
        self.writer.memtable = memtable;
    }

    /// Ends the log. Call after [`drain`](Self::drain), and then [`switch_to`](Self::switch_to).
    pub(super) fn seal_log(&self) -> Result<()> {
        let Some(log) = &self.writer.log else { return Ok(()) };
        self.pipeline.status.guard(|| log.seal())
    }

    /// Goes on in an empty memtable and its empty log.
    pub(super) fn switch_to(&mut self, memtable: Arc<Memtable>, log: Arc<Log>) {
        assert_eq!(memtable.used_bytes(), 0);
        self.writer.memtable = memtable;
        if let Some(sealed) = self.writer.log.replace(log) {
            self.pipeline.group.note_sealed(&sealed);
        }
        self.writer.has_reported_half = false;
    }

    /// True once for each log: the first time that it is asked with the memtable half full.
    #[inline]
    pub(super) fn has_just_passed_half(&mut self) -> bool {
        let has_passed = !self.writer.has_reported_half && self.memtable().is_half_full();
        self.writer.has_reported_half |= has_passed;
        has_passed
    }

    /// Lets no other thread take the turn before `until`.
    pub(super) fn reserve_until(&mut self, until: Instant) {
        self.writer.reservation = Some((thread::current().id(), until));
    }

    pub(super) fn end_reservation(&mut self) {
        self.writer.reservation.take_if(|(owner, _)| *owner == thread::current().id());
        self.pipeline.reservation_ended.notify_all();
    }
}
