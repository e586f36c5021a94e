//! Bulk loads: sort a buffer at a time into runs of their own, merge those, and install the result.

use std::sync::Arc;

use super::Engine;
use super::install::Origin;
use super::schedule::{Job, Task};
use crate::compaction::{Rewrite, RunWriter};
use crate::encoding::{Entries, Value};
use crate::error::Result;
use crate::keys::{Deletions, Direction, KeyRange};
use crate::memtable::{Layer, Memtable, Room};
use crate::tree::{Merge, Run};

/// How many sorted runs are merged at once, which bounds a load's read buffers.
const FAN_IN: usize = 32;

/// A load in progress. Dropping it discards its tables.
pub(crate) struct Ingest {
    engine: Arc<Engine>,
    buffer: Option<Arc<Memtable>>,
    /// The run being written, and its last key. It goes on for as long as the buffers ascend.
    open: Option<(RunWriter, Value)>,
    /// Newest first, each with the number of merges behind it.
    runs: Vec<(Arc<Run>, u32)>,
}

impl Ingest {
    pub(crate) fn new(engine: Arc<Engine>) -> Result<Self> {
        engine.check_writable()?;
        Ok(Self { engine, buffer: None, open: None, runs: Vec::new() })
    }

    pub(crate) fn add(&mut self, entries: &Entries) -> Result<()> {
        let room = Room::of(entries);
        if self.buffer.as_ref().is_some_and(|buffer| !buffer.fits(room)) {
            self.as_job(|ingest, rewrite| ingest.spill(rewrite, false))?;
        }
        let buffer = match &mut self.buffer {
            Some(buffer) => buffer,
            none => none.insert(Memtable::new(self.engine.options.write_buffer_size, room, self.engine.store.seed, 0)?),
        };
        buffer.apply(entries.bytes());
        Ok(())
    }

    /// Makes all rows visible at once, unless `check`, which runs while nobody else can write,
    /// objects. Returns the number of distinct keys.
    pub(crate) fn commit(&mut self, check: impl FnOnce() -> Result<()>) -> Result<u64> {
        self.as_job(|ingest, rewrite| {
            ingest.spill(rewrite, true)?;
            ingest.finish_run(rewrite)?;
            ingest.merge_newest(rewrite, ingest.runs.len())
        })?;
        let Some((run, _)) = self.runs.pop() else { return check().map(|()| 0) };
        let engine = &*self.engine;
        // The load is newer than all writes so far, so those must be in runs first. Most are
        // flushed before the other writers are held back.
        engine.flush()?;
        engine.await_few_runs()?;
        let mut writer = engine.take_turn()?;
        check()?;
        engine.await_flushes_before(engine.freeze_if_used(&mut writer)?)?;
        // A skipped generation tells transactions that they cannot see all changes in memtables.
        let memtable = engine.next_memtable(&writer, Room::default(), 2)?;
        engine.install(run.clone(), Origin::Ingest(memtable.clone()))?;
        writer.memtable = memtable;
        Ok(run.key_count())
    }

    /// Closing waits for a job, so no file is created after the lock is released.
    fn as_job(&mut self, work: impl FnOnce(&mut Self, &Rewrite<'_>) -> Result<()>) -> Result<()> {
        let engine = self.engine.clone();
        if self.open.is_none() && self.runs.is_empty() && self.buffer.is_some() {
            // So that the recency of the load's tables is above that of all earlier writes.
            engine.flush()?;
        }
        let schedule = engine.wait_until(|_, _| true)?;
        let job = Job { task: Task::Ingest, runs: engine.view.load().runs.clone(), inputs: 0..0 };
        engine.run_as(schedule, job, |job| {
            work(
                self,
                &Rewrite {
                    keeps_tombstones: true,
                    is_awaited: !engine.options.stepped,
                    stays_loaded: false,
                    ..engine.rewrite(&[], &job.runs)
                },
            )
        })
    }

    fn spill(&mut self, rewrite: &Rewrite<'_>, is_last: bool) -> Result<()> {
        let Some(layer) = self.buffer.take().map(Layer::applied) else { return Ok(()) };
        let (Some(first), Some(last)) =
            (outermost_key(&layer, Direction::Forward)?, outermost_key(&layer, Direction::Backward)?)
        else {
            return Ok(());
        };
        if self.open.as_ref().is_some_and(|(_, written)| *written >= first) {
            self.finish_run(rewrite)?;
        }
        let key_count = if is_last && self.runs.is_empty() { layer.memtable.key_count() as u64 } else { u64::MAX };
        let mut writer = self
            .open
            .take()
            .map_or_else(|| rewrite.writer(key_count, rewrite.store.take_number()), |(writer, _)| writer);
        rewrite.copy_memtable(&layer, &mut writer)?;
        self.open = Some((writer, last));
        Ok(())
    }

    fn finish_run(&mut self, rewrite: &Rewrite<'_>) -> Result<()> {
        if let Some((writer, _)) = self.open.take() {
            self.runs.insert(0, (Run::new(writer.finish()?, Deletions::default()), 0));
        }
        while self.runs.get(FAN_IN - 1).is_some_and(|(_, merges)| *merges == self.runs[0].1) {
            self.merge_newest(rewrite, FAN_IN)?;
        }
        Ok(())
    }

    fn merge_newest(&mut self, rewrite: &Rewrite<'_>, count: usize) -> Result<()> {
        if count > 1 {
            let (inputs, merges): (Vec<_>, Vec<_>) = self.runs.drain(..count).unzip();
            self.runs.insert(0, (rewrite.merge(&inputs, false)?, merges[0] + 1));
        }
        Ok(())
    }
}

impl Drop for Ingest {
    fn drop(&mut self) {
        (self.open, self.runs) = (None, Vec::new());
        let _workers_have_looked = self.engine.schedule.lock();
        self.engine.changed.notify_all();
    }
}

fn outermost_key(layer: &Layer, direction: Direction) -> Result<Option<Value>> {
    let mut merge = Merge::new(KeyRange::everything(), direction);
    merge.add_memtable(&layer.memtable, &layer.mark);
    merge.start(drop)?;
    Ok(merge.entry().map(|entry| entry.key.into()))
}
