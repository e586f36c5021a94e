//! Closing: stop the threads, leave the files quick to open, and release the lock.

use std::sync::atomic::Ordering;

use super::{Engine, Held};
use crate::error::Result;
use crate::memtable::BatchSize;

/// A smaller memtable stays in its log: replaying it is quick, and programs that write a little
/// each time they run would otherwise leave a table each.
const FLUSH_AT_CLOSE_BYTES: usize = 1 << 20;

impl Engine {
    pub(crate) fn destroy(&self) -> Result<()> {
        self.check_open()?;
        if self.options.read_only {
            return self.check_writable();
        }
        let lock = self.held.lock().as_mut().and_then(|held| held._lock.take());
        // What could not be saved is about to be deleted anyway.
        let _ = self.close();
        let folder = &self.context.folder;
        let removed = folder.files()?.into_iter().rev().try_for_each(|name| folder.remove(name));
        drop(lock);
        removed
    }

    pub(crate) fn close(&self) -> Result<()> {
        let mut held = self.held.lock();
        let Some(Held { threads, _lock }) = held.take() else { return Ok(()) };
        // Closing abandons merges, so a series of short-lived programs must finish some here.
        // Any failure is reported below.
        let _ = self.await_few_runs();

        let mut schedule = self.schedule.lock();
        self.closed.store(true, Ordering::Relaxed);
        [&self.changed, &self.closing].into_iter().for_each(|signal| signal.notify_all());
        while schedule.is_at_work() {
            schedule = self.changed.wait(schedule);
        }
        drop(schedule);
        threads.into_iter().for_each(|thread| drop(thread.join()));
        if self.options.read_only {
            return Ok(());
        }
        let saved = self.save_for_next_open();
        // Nothing in the trash is named by a manifest that could last, even after a failure.
        saved.and(self.or_stop(|| self.context.empty_trash()))
    }

    fn save_for_next_open(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        self.released.notify_all();
        self.drain_group()?;
        // The logs first: should a flush fail, or have failed, every write is durable all the same.
        self.sync_logs()?;
        let flushes_active = writer.memtable.used_bytes() > FLUSH_AT_CLOSE_BYTES;
        self.or_stop(|| {
            if flushes_active {
                self.freeze(&mut writer, BatchSize::default())?;
            }
            while !self.view.load().frozen.is_empty() {
                self.flush_oldest()?;
            }
            writer.log.as_ref().map_or(Ok(()), |log| log.finish())
        })
    }
}
