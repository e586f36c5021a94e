//! Bulk loads.
//!
//! 1. Rows gather in a buffer. A full one is sorted and written as tables by a second thread, while
//!    the next one fills. Large values go straight to value files of the load's own.
//! 2. At the commit, those tables are merged into one run.
//! 3. With the turn held, every earlier write is flushed, and the run goes on top.
//!
//! So a load counts as written at its commit: it replaces what other writes stored while it ran.

use std::sync::Arc;

use super::Engine;
use super::edit::Edit;
use super::jobs::{FlushReason, Job};
use super::scheduler::Caller;
use super::write::Demand;
use crate::compaction::{Compactor, SortedBuffer, Spills};
use crate::encoding::Entries;
use crate::env::FileName;
use crate::error::{Error, Result};
use crate::keys::{KeyRange, RangeTombstones};
use crate::memtable::{BatchSize, Memtable};
use crate::threads::Helper;
use crate::tree::Run;
use crate::values::{LoadedValues, SealedFile};

/// A load in progress. Dropping it discards its tables.
pub(crate) struct Ingest {
    engine: Arc<Engine>,
    buffer: Option<Arc<Memtable>>,
    /// The buffer before that, whose memory the next one takes over.
    retired: Option<Arc<Memtable>>,
    /// Empty while `spilling` has them.
    spills: Spills,
    spilling: Option<Helper<Result<Spills>>>,
    values: LoadedValues,
}

impl Ingest {
    pub(crate) fn new(engine: Arc<Engine>) -> Result<Self> {
        engine.check_writable()?;
        Ok(Self {
            engine,
            buffer: None,
            retired: None,
            spills: Spills::default(),
            spilling: None,
            values: LoadedValues::default(),
        })
    }

    pub(crate) fn add(&mut self, entries: &Entries) -> Result<()> {
        self.engine.check_open()?;
        let Some(mut staged) = self.engine.separate_values(entries) else { return self.add_to_buffer(entries) };
        let file_bytes = self.engine.space_plan().memtable_bytes;
        self.engine.while_loading(|| self.values.add(&self.engine.context, &mut staged, file_bytes))?;
        self.add_to_buffer(staged.entries())
    }

    fn add_to_buffer(&mut self, entries: &Entries) -> Result<()> {
        let batch = BatchSize::of(entries);
        let mut reusable = None;
        if let Some(full) = self.buffer.take_if(|buffer| !buffer.fits(batch)) {
            self.start_spill(&full)?;
            reusable = self.retired.replace(full);
        }
        let Engine { memtables, config, .. } = &*self.engine;
        let buffer = match &mut self.buffer {
            Some(buffer) => buffer,
            none => none.insert(memtables.allocate_over(reusable, config.write_buffer_bytes, batch, 0)?),
        };
        buffer.apply(entries.bytes());
        Ok(())
    }

    fn start_spill(&mut self, buffer: &Arc<Memtable>) -> Result<()> {
        let Some(sorted) = SortedBuffer::new(buffer.clone())? else { return Ok(()) };
        let (engine, mut spills) = (self.engine.clone(), self.take_spills()?);
        let spill = move || engine.write_loaded_rows(|compactor| spills.add(compactor, sorted, false)).map(|()| spills);
        let helper = self.engine.pool().start_helper(spill);
        self.spilling = Some(helper.map_err(|cause| Error::io("start a thread", self.engine.path(), None, cause))?);
        Ok(())
    }

    /// What has been written so far, once the last spill is done.
    fn take_spills(&mut self) -> Result<Spills> {
        if let Some(helper) = self.spilling.take() {
            return helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        if self.spills.is_empty() {
            // This gives the load's tables a higher recency than those of all earlier writes.
            self.engine.flush()?;
        }
        Ok(std::mem::take(&mut self.spills))
    }

    /// Removes the rows in `cleared` and makes the load's visible, all at once, unless `check`
    /// objects. That runs while nobody else can write. Returns the number of distinct keys.
    pub(crate) fn commit(&mut self, cleared: &[KeyRange], check: impl FnOnce() -> Result<()>) -> Result<u64> {
        self.engine.check_writable()?;
        let last = self.buffer.take().map(SortedBuffer::new).transpose()?.flatten();
        let mut spills = self.take_spills()?;
        self.retired = None;
        let tables = self.engine.write_loaded_rows(|compactor| {
            last.map_or(Ok(()), |last| spills.add(compactor, last, true))?;
            spills.into_tables(compactor)
        })?;
        let run = Run::new(self.engine.context.files.take_number(), tables, RangeTombstones::union(cleared));
        if run.is_empty() {
            return check().map(|()| 0);
        }
        let values = self.engine.while_loading(|| std::mem::take(&mut self.values).finish())?;
        self.engine.install_load(&run, values, check)?;
        Ok(run.totals().keys)
    }

    /// A load can replace any share of the database at once. Like any writer that has made too much
    /// garbage, it waits for compaction. It has succeeded by now, so a failure here is not its own.
    pub(crate) fn pay_for_garbage(&self) {
        let estimates = [Job::EstimateGarbage, Job::EstimateValueGarbage];
        let measured = self
            .engine
            .wait_until(&[], |scheduler| !estimates.iter().any(|&job| scheduler.is_under_way(job)))
            .map(drop);
        let _ = measured.and_then(|()| self.engine.hold_back(Demand { needs_memtable: true, ..Demand::default() }));
    }
}

impl Drop for Ingest {
    fn drop(&mut self) {
        if self.engine.is_inherited() {
            // The thread that it would wait for is in the parent.
            return std::mem::forget(self.spilling.take());
        }
        drop(self.spilling.take().map(Helper::join));
        self.spills = Spills::default();
        self.values = LoadedValues::default();
        self.engine.reschedule();
    }
}

impl Engine {
    /// Closing waits for `work`, so that no file is created after the lock is released.
    pub(super) fn while_loading<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _loading = self.announce(Caller::Loading);
        self.check_writable()?;
        work()
    }

    fn write_loaded_rows<T>(&self, work: impl FnOnce(&Compactor<'_>) -> Result<T>) -> Result<T> {
        self.while_loading(|| {
            self.refresh_disk();
            let plan = self.space_plan();
            let mut settings = self.output_settings(&plan, plan.load_table_limits());
            settings.stays_loaded = false;
            settings.split_from_bytes = Some(self.config.write_buffer_bytes as u64);
            let runs = self.view().runs.clone();
            let cancelled = Some(self.status.closed_flag());
            work(&Compactor { keeps_tombstones: true, cancelled, ..self.compactor(settings, &[], &runs) })
        })
    }

    /// Runs the `install` of a bulk load. Its manifest can be read a moment before it is on the device, so
    /// meanwhile a file tells readers to sync the folder first. It stays if this process is killed.
    fn with_loading_mark(&self, install: impl FnOnce() -> Result<()>) -> Result<()> {
        self.folder().remove(FileName::Loading)?;
        self.folder().create_file(FileName::Loading)?;
        let installed = install();
        if self.status.check_not_stopped().is_ok() {
            let _ = self.folder().remove(FileName::Loading);
        }
        installed
    }

    /// Step 3.
    fn install_load(
        &self,
        run: &Arc<Run>,
        values: Vec<Arc<SealedFile>>,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // Most writes are flushed, and any wait for compaction is over, before other writers are held up.
        self.flush()?;
        self.hold_back(Demand { needs_memtable: true, ..Demand::default() })?;
        let _waiting = self.announce(Caller::Waiting);
        let mut turn = self.pipeline.take_turn()?;
        check()?;
        self.finish_pending_writes(&mut turn)?;
        if turn.memtable().used_bytes() > 0 {
            self.freeze(&mut turn, 0, BatchSize::default(), FlushReason::Load)?;
        }
        let generation = turn.memtable().generation;
        self.await_flushes_before(generation)?;
        // The skipped generation tells transactions that the memtables do not show all changes.
        let memtable = self.memtables.allocate(0, BatchSize::default(), generation + 2)?;
        // The load may have stored a key more than once.
        let value_bytes = values.iter().map(|file| file.meta.size()).sum();
        let edit = Edit::Ingest { run: run.clone(), values, memtable: memtable.clone() };
        self.with_loading_mark(|| self.install_on_top(run, value_bytes, edit))?;
        turn.replace_memtable(memtable);
        self.status.followers.wake();
        let totals = run.totals();
        log::info!(
            "{}: loaded {} keys in {} tables of {} bytes",
            self.path().display(),
            totals.keys,
            totals.tables,
            totals.file_bytes
        );
        Ok(())
    }
}
