//! A write: wait for a turn and for room, then the log, the memtable, and visibility.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::Engine;
use crate::encoding::Entries;
use crate::error::Result;
use crate::memtable::{BatchSize, Memtable};
use crate::options::Durability;
use crate::table::Count;
use crate::threads::MutexGuard;
use crate::wal::{Log, Record};

/// Under pressure, writers pause once for each such fraction of a write buffer, so that they slow
/// down evenly well before they would have to stop.
const PAUSES_PER_WRITE_BUFFER: usize = 256;
const MIN_BYTES_PER_PAUSE: usize = 16 << 10;
const PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Writer {
    pub(super) memtable: Arc<Memtable>,
    /// The memtable's log; `None` only when read-only.
    pub(super) log: Option<Arc<Log>>,
    /// The only thread that may write until then, after it kept losing to the others.
    pub(super) reserved: Option<(ThreadId, Instant)>,
    pub(super) has_asked_for_spare: bool,
    record: Record,
    bytes_since_pause: usize,
}

impl Writer {
    pub(super) fn new(memtable: Arc<Memtable>, log: Option<Arc<Log>>) -> Self {
        Self {
            memtable,
            log,
            reserved: None,
            has_asked_for_spare: false,
            record: Record::default(),
            bytes_since_pause: 0,
        }
    }
}

impl Engine {
    /// Commits `entries` unless `check`, which runs while nobody else can write, objects.
    #[inline]
    pub(crate) fn write(&self, entries: &Entries, check: impl FnOnce() -> Result<()>) -> Result<()> {
        let writer = self.begin_write(entries)?;
        check()?;
        self.finish_write(writer, entries)
    }

    /// Takes the writer's lock, once no other thread has reserved it.
    #[inline]
    pub(super) fn take_turn(&self) -> Result<MutexGuard<'_, Writer>> {
        let mut writer = self.writer.lock();
        while let Some((owner, until)) = writer.reserved
            && owner != std::thread::current().id()
            && let Some(left) = until.checked_duration_since(Instant::now())
        {
            self.check_writable()?;
            writer = self.released.wait_at_most(writer, left);
        }
        self.check_writable()?;
        Ok(writer)
    }

    #[inline]
    pub(super) fn begin_write(&self, entries: &Entries) -> Result<MutexGuard<'_, Writer>> {
        let (mut writer, room) = (self.take_turn()?, BatchSize::of(entries));
        if self.pressure.load(Ordering::Relaxed) > 0 && !self.options.stepped {
            self.pause(&mut writer, room);
        }
        if !writer.memtable.fits(room) {
            self.rotate(&mut writer, room)?;
        }
        if !writer.has_asked_for_spare && writer.memtable.is_half_full() {
            writer.has_asked_for_spare = true;
            self.schedule.lock().wants_spare = true;
            self.changed.notify_all();
        }
        if let Some(range) = writer.memtable.next_to_prefault(room) {
            self.schedule.lock().to_prefault.get_or_insert(range.clone()).end = range.end;
            self.changed.notify_all();
        }
        Ok(writer)
    }

    #[cold]
    fn pause(&self, writer: &mut Writer, room: BatchSize) {
        let bytes_per_pause = (self.options.write_buffer_size / PAUSES_PER_WRITE_BUFFER).max(MIN_BYTES_PER_PAUSE);
        writer.bytes_since_pause += room.bytes;
        let pauses = (writer.bytes_since_pause / bytes_per_pause) as u32;
        writer.bytes_since_pause %= bytes_per_pause;
        if pauses > 0 {
            let schedule = self.schedule.lock();
            drop(self.changed.wait_at_most(schedule, PAUSE * pauses * self.pressure.load(Ordering::Relaxed)));
        }
    }

    /// With no entries it only waits until all earlier writes are as durable as the mode says.
    #[inline]
    pub(super) fn finish_write(&self, mut guard: MutexGuard<'_, Writer>, entries: &Entries) -> Result<()> {
        let writer = &mut *guard;
        let Some(log) = writer.log.as_ref().filter(|_| entries.count() > 0) else {
            drop(guard);
            return self.drain_group();
        };
        match self.options.durability {
            Durability::Logged => {
                // The index's cache misses pass during the system call.
                writer.memtable.prepare_for(entries.bytes());
                let written = self.or_stop(|| log.append(entries.bytes(), &mut writer.record))?;
                self.context.count(Count::BytesWritten, written);
                writer.memtable.visible.store(&writer.memtable.apply(entries.bytes()));
                Ok(())
            }
            Durability::Synced => {
                let ticket = self.join_group(log, &writer.memtable, entries.bytes());
                drop(guard);
                self.await_durable(ticket)
            }
        }
    }
}
