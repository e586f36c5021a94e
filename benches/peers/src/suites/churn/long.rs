//! One large nopedb database through a load, overwrites and reads, sampled as it goes.
//!
//! It runs in a child process, and keeps no record of the rows, so that the resident memory is the engine's own.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nopedb::Stats;

use super::latencies::Latencies;
use super::timeline::{self, Sample};
use super::{Outcome, megabytes, scaled};
use crate::child::{self, Job};
use crate::data::{Data, Keys, stored_id};
use crate::options::{Options, Suite, chosen};
use crate::report::{COUNT, Row, Table};
use crate::stores::{Class, Engine, Settings, Store};
use crate::system::{self, FolderUse};
use crate::work::load::{self, BATCH_ROWS, RowVersion};
use crate::work::model::Model;
use crate::work::timing::timed;
use crate::{publish, sampling};

const GET_TIME: Row = Row::nanos("get-time", "reads: time of a get, present");
const MEMORY: Row = Row::new("memory", "peak resident memory", "MB");

const FULL_ROWS: u64 = 200_000_000;
/// Well past the share at which writers wait for a compaction of garbage, so that the run has a whole one.
const OVERWRITTEN_PERCENT: u64 = 45;
/// Of each batch's rows, this many are written by single puts.
const PUTS_PER_BATCH: usize = 10;
/// Too few to make nopedb compact for the sake of reads.
const GETS_PER_BATCH: usize = 2;

const FULL_READ_TIME: Duration = Duration::from_secs(20);
const FULL_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// The peaks in the table are looked for more often than samples are taken.
const PEAK_INTERVAL: Duration = Duration::from_millis(50);

pub(super) fn run(options: &Options) -> Result<Outcome> {
    let rows = scaled(options, FULL_ROWS);
    let mut table = Table::default();
    for engine in chosen(&options.engines, &[Engine::Nopedb]) {
        let folder = publish::scratch(options)?;
        Job { suite: Suite::Churn, stage: "long", engine, class: Class::Small, rows, folder: folder.path() }
            .run(options, &mut table)?;
    }
    let [rows, overwrites] = [rows, overwrite_count(rows)].map(publish::count);
    Ok(Outcome { heading: format!("A long run; {rows} rows; {overwrites} overwrites"), table, targets: |_| Vec::new() })
}

fn overwrite_count(rows: u64) -> u64 {
    rows * OVERWRITTEN_PERCENT / 100
}

pub fn stage(job: &Job, options: &Options) -> Result<()> {
    let data = Data::new(Keys::Random, job.rows);
    let store = job.engine.open(job.folder, &Settings::new(job.class))?;
    let calls = Calls { store: &*store, puts: Latencies::new()?, batches: Latencies::new()?, gets: Latencies::new()? };
    let scale = job.rows as f64 / FULL_ROWS as f64;
    let mut recorder = Recorder {
        calls: &calls,
        job,
        start: Instant::now(),
        interval: FULL_SAMPLE_INTERVAL.mul_f64(scale).max(PEAK_INTERVAL),
        samples: Vec::new(),
        table: Table::default(),
    };
    let (mut model, mut rng) = (Model::new(&data), fastrand::Rng::with_seed(1));

    recorder.write_and_settle("load", || {
        calls.write(&data, load::whole_load(&data, 0), |loaded| {
            calls.get(&mut model, (data.load_order(rng.u64(..loaded)), 0))
        })
    })?;

    // No row is overwritten twice, so its place in their order tells its version.
    let mut get_any_row = |overwritten: u64| {
        let step = rng.u64(..data.rows);
        calls.get(&mut model, (data.overwrite_order(step, 1), u8::from(step < overwritten)))
    };
    let overwrites = overwrite_count(data.rows);
    recorder.write_and_settle("overwrites", || {
        calls.write(&data, load::whole_overwrite(&data, 1).take(overwrites as usize), &mut get_any_row)
    })?;

    let (nanos, gets) = timed(|| {
        recorder.phase("reads", || {
            let (start, mut gets) = (Instant::now(), 0_u64);
            while gets == 0 || start.elapsed() < FULL_READ_TIME.mul_f64(scale) {
                get_any_row(overwrites)?;
                gets += 1;
            }
            Ok(gets)
        })
    })?;
    recorder.table.add(GET_TIME, job.engine.name(), nanos / gets as f64);
    recorder.table.add(MEMORY, job.engine.name(), megabytes(system::peak_memory_bytes()?));
    publish::save(options, timeline::FILE_NAME, &timeline::tsv(&recorder.samples))?;
    child::report_and_wait(&recorder.table)
}

/// Calls of the store, each one timed.
struct Calls<'a> {
    store: &'a dyn Store,
    puts: Latencies,
    batches: Latencies,
    gets: Latencies,
}

impl Calls<'_> {
    /// Makes `writes`. Between batches it calls `get` with the number made so far.
    fn write(
        &self,
        data: &Data,
        writes: impl Iterator<Item = RowVersion>,
        mut get: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let (mut session, mut written) = (self.store.session(), 0);
        load::each_batch(data, BATCH_ROWS, writes, |keys, values| {
            let batched = keys.len().saturating_sub(PUTS_PER_BATCH);
            self.batches.time(|| session.write_batch(&keys[..batched], &values[..batched]))?;
            for (key, value) in keys.iter().zip(values).skip(batched) {
                self.puts.time(|| session.put(key, value))?;
            }
            written += keys.len() as u64;
            (0..GETS_PER_BATCH).try_for_each(|_| get(written))
        })
    }

    /// Checks that `row` is stored at `version`.
    fn get(&self, model: &mut Model, (row, version): RowVersion) -> Result<()> {
        let (key, mut session) = (model.data.key(stored_id(row)), self.store.session());
        let answer = self.gets.time(|| session.get(&key))?;
        ensure!(answer == model.value_digest(stored_id(row), version), "wrong value for key {}", key.escape_ascii());
        Ok(())
    }
}

/// Watches the phases of the run, for the timeline and for the table.
struct Recorder<'a> {
    calls: &'a Calls<'a>,
    job: &'a Job<'a>,
    start: Instant,
    interval: Duration,
    samples: Vec<Sample>,
    table: Table,
}

impl Recorder<'_> {
    fn phase<T>(&mut self, phase: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let add_sample = || {
            self.samples.push(sample(phase, self.start, self.calls, self.job.folder)?);
            Ok(())
        };
        sampling::during(self.interval, add_sample, work)
    }

    /// A phase of writing and one of settling, and the table's rows about them.
    fn write_and_settle(&mut self, phase: &str, write: impl FnOnce() -> Result<()>) -> Result<()> {
        let (store, folder) = (self.calls.store, self.job.folder);
        let gauges = || Ok([store.stats()?.runs.len() as u64, FolderUse::of(folder)?.all]);
        let before = store.stats()?;
        let ([most_runs, peak_disk], (nanos, at_last_write)) = sampling::peaks(PEAK_INTERVAL, gauges, || {
            let (nanos, ()) = timed(|| self.phase(phase, write))?;
            let at_last_write = store.stats()?;
            self.phase("settling", || store.settle())?;
            Ok((nanos, at_last_write))
        })?;
        let settled = store.stats()?;
        for (name, title, unit, value) in [
            ("time", "time a row", "ns", nanos / (settled.writes - before.writes) as f64),
            ("rewrites", "rewrites for each row", "ratio", rewrites(&before, &at_last_write)),
            ("rewrites-settled", "rewrites for each row, with settling", "ratio", rewrites(&before, &settled)),
            ("runs", "most runs", COUNT, most_runs as f64),
            ("peak", "peak disk", "MB", megabytes(peak_disk)),
            ("size", "disk once settled", "MB", megabytes(settled.disk_bytes)),
        ] {
            let (name, title) = (format!("{phase}-{name}"), format!("{phase}: {title}"));
            self.table.add(Row::new(&name, &title, unit), self.job.engine.name(), value);
        }
        Ok(())
    }
}

/// The bytes that compactions wrote between two moments, over those that flushes wrote.
fn rewrites(before: &Stats, after: &Stats) -> f64 {
    let compacted = after.compaction_bytes_written - before.compaction_bytes_written;
    compacted as f64 / (after.flush_bytes - before.flush_bytes).max(1) as f64
}

fn sample(phase: &str, start: Instant, calls: &Calls, folder: &Path) -> Result<Sample> {
    let stats = calls.store.stats()?;
    let used = FolderUse::of(folder)?;
    let gigabytes = |bytes: u64| bytes as f64 / 1e9;
    let gauges = [
        (timeline::SECONDS, start.elapsed().as_secs_f64()),
        (timeline::WRITES, stats.writes as f64 / 1e6),
        (timeline::DISK, gigabytes(used.all)),
        (timeline::LIVE, gigabytes(stats.disk_bytes.saturating_sub(stats.garbage_bytes + used.logs))),
        (timeline::RESIDENT, megabytes(system::memory_bytes()?)),
        (timeline::FILTERS_AND_INDEXES, megabytes(stats.loaded_filter_bytes + stats.index_bytes)),
        (timeline::RUNS, stats.runs.len() as f64),
        (timeline::WRITTEN, gigabytes(system::bytes_written()?)),
    ];
    let mut figures = Vec::from(gauges.map(|(column, figure)| (column.to_owned(), Some(figure))));
    for (columns, latencies) in
        [(timeline::PUT, &calls.puts), (timeline::BATCH, &calls.batches), (timeline::GET, &calls.gets)]
    {
        figures.extend(columns.map(str::to_owned).into_iter().zip(latencies.take()));
    }
    Ok(Sample { phase: phase.to_owned(), figures })
}
