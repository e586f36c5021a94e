//! Bulk loads: sort a buffer at a time into runs of their own, merge those, and install the result.
//! While one buffer fills, a thread writes the one before.

use std::sync::Arc;
use std::thread::JoinHandle;

use super::Engine;
use super::install::Origin;
use crate::compaction::{Rewrite, SortedBuffer, Spills};
use crate::encoding::Entries;
use crate::error::Result;
use crate::keys::{KeyRange, RangeTombstones};
use crate::memtable::{BatchSize, Memtable};
use crate::tree::Run;

/// A load in progress. Dropping it discards its tables.
pub(crate) struct Ingest {
    engine: Arc<Engine>,
    buffer: Option<Arc<Memtable>>,
    /// The buffer before that, whose memory the next one takes over.
    retired: Option<Arc<Memtable>>,
    /// Empty while `spilling` has them.
    spills: Spills,
    spilling: Option<JoinHandle<Result<Spills>>>,
}

impl Ingest {
    pub(crate) fn new(engine: Arc<Engine>) -> Result<Self> {
        engine.check_writable()?;
        Ok(Self { engine, buffer: None, retired: None, spills: Spills::default(), spilling: None })
    }

    pub(crate) fn add(&mut self, entries: &Entries) -> Result<()> {
        let room = BatchSize::of(entries);
        let mut reusable = None;
        if let Some(full) = self.buffer.take_if(|buffer| !buffer.fits(room)) {
            self.start_spill(&full)?;
            reusable = self.retired.replace(full);
        }
        let Engine { options, context, .. } = &*self.engine;
        let buffer = match &mut self.buffer {
            Some(buffer) => buffer,
            none => none.insert(Memtable::reusing(reusable, options.write_buffer_size, room, context.seed, 0)?),
        };
        buffer.apply(entries.bytes());
        Ok(())
    }

    fn start_spill(&mut self, buffer: &Arc<Memtable>) -> Result<()> {
        let Some(sorted) = SortedBuffer::new(buffer.clone())? else { return Ok(()) };
        let (engine, mut spills) = (self.engine.clone(), self.take_spills()?);
        let spill = move || engine.ingest_step(|rewrite| spills.add(rewrite, sorted, false)).map(|()| spills);
        if self.engine.options.stepped {
            self.spills = spill()?;
        } else {
            self.spilling = Some(self.engine.spawn("nopedb-ingest", spill)?);
        }
        Ok(())
    }

    /// What has been written so far, once the last spill is done.
    fn take_spills(&mut self) -> Result<Spills> {
        if let Some(thread) = self.spilling.take() {
            return thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        if self.spills.is_empty() {
            // So that the recency of the load's tables is above that of all earlier writes.
            self.engine.flush()?;
        }
        Ok(std::mem::take(&mut self.spills))
    }

    /// Makes all rows visible at once, unless `check`, which runs while nobody else can write,
    /// objects. Returns the number of distinct keys.
    pub(crate) fn commit(&mut self, cleared: &[KeyRange], check: impl FnOnce() -> Result<()>) -> Result<u64> {
        let last = self.buffer.take().map(SortedBuffer::new).transpose()?.flatten();
        let mut spills = self.take_spills()?;
        self.retired = None;
        let engine = &*self.engine;
        let run = engine.ingest_step(|rewrite| {
            last.map_or(Ok(()), |last| spills.add(rewrite, last, true))?;
            spills.into_run(rewrite)
        })?;
        let run = Run::new(run.map_or(Vec::new(), |run| run.tables.clone()), RangeTombstones::union(cleared));
        if run.is_empty() {
            return check().map(|()| 0);
        }
        // The load is newer than all writes so far, so those must be in runs first. Most are
        // flushed before the other writers are held back.
        engine.flush()?;
        engine.await_few_runs()?;
        let mut writer = engine.take_turn()?;
        check()?;
        engine.await_flushes_before(engine.freeze_if_used(&mut writer)?)?;
        // A skipped generation tells transactions that they cannot see all changes in memtables.
        let memtable = engine.next_memtable(&writer, BatchSize::default(), 2)?;
        engine.install(run.clone(), Origin::Ingest(memtable.clone()))?;
        writer.memtable = memtable;
        Ok(run.key_count())
    }
}

impl Drop for Ingest {
    fn drop(&mut self) {
        drop((self.spilling.take().map(JoinHandle::join), std::mem::take(&mut self.spills)));
        let _workers_have_looked = self.engine.schedule.lock();
        self.engine.changed.notify_all();
    }
}

impl Engine {
    /// Closing waits for a step, so no file is created after the lock is released.
    fn ingest_step<T>(&self, work: impl FnOnce(&Rewrite<'_>) -> Result<T>) -> Result<T> {
        struct UnderWay<'a>(&'a Engine);
        impl Drop for UnderWay<'_> {
            fn drop(&mut self) {
                self.0.schedule.lock().ingest_steps -= 1;
                self.0.changed.notify_all();
            }
        }
        self.wait_until(|_, _| true)?.ingest_steps += 1;
        let _under_way = UnderWay(self);
        let (runs, is_awaited) = (self.view.load().runs.clone(), !self.options.stepped);
        work(&Rewrite { keeps_tombstones: true, is_awaited, stays_loaded: false, ..self.rewrite(&[], &runs) })
    }
}
