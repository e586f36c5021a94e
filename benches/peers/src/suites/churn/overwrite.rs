//! A loaded database takes twice its rows in random overwrites.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{BOTH_ENGINES, DISK_INTERVAL, FULL_ROWS, Outcome, megabytes, scaled};
use crate::data::{Data, Keys, stored_id};
use crate::options::{Options, chosen};
use crate::report::{Row, Table, Target};
use crate::stores::{Class, Engine, Filter, Settings, Store};
use crate::system::{self, FolderUse};
use crate::work::load::{self, BATCH_ROWS, RowVersion};
use crate::work::mixes::NEW_MISS;
use crate::work::model::Model;
use crate::work::script::Script;
use crate::work::timing;
use crate::{publish, sampling};

const LIVE: Row = Row::new("live", "live size: tables after a full compaction", "MB");
const PEAK: Row = Row::new("peak", "peak disk", "MB");
const PEAK_TABLES: Row = Row::new("peak-tables", "peak of tables", "MB");
const PEAK_LOGS: Row = Row::new("peak-logs", "peak of logs", "MB");
const PEAK_SHARE: Row = Row::new("peak-share", "peak of tables over live size", "ratio");
const WRITTEN: Row = Row::new("written", "bytes written during the overwrites", "MB");
const WRITTEN_SETTLED: Row = Row::new("written-settled", "bytes written during the overwrites and settling", "MB");
const TIME: Row = Row::nanos("time", "time a row during the overwrites");
const TIME_SETTLED: Row = Row::nanos("time-settled", "time a row during the overwrites and settling");
const WASTED: Row = Row::new("wasted", "wasted reads during the overwrites", "reads per 100 misses");
const FILTERS: Row = Row::new("filters", "mean filter memory during the overwrites", "MB");

const OVERWRITES_PER_ROW: u64 = 2;
/// One miss for 250 writes takes next to no time, and is far from making nopedb compact for the sake of reads.
const BATCHES_PER_PROBE: u64 = 25;
const MISSES_PER_PROBE: u64 = 100;
/// What a peer's filters get in its first run.
const USUAL_BITS: f64 = 10.0;

fn targets(row: &str) -> Vec<Target> {
    match row {
        "peak" | "written" | "written-settled" => vec![Target::Best(1.0)],
        "peak-share" => vec![Target::AtMost(1.5)],
        "time" | "time-settled" => vec![Target::Best(3.0)],
        "wasted" => vec![Target::Best(2.0)],
        _ => Vec::new(),
    }
}

pub fn run(options: &Options) -> Result<Outcome> {
    let data = Data::new(Keys::Random, scaled(options, FULL_ROWS));
    let overwrites = Overwrites::draw(&data);
    let mut table = Table::default();
    for engine in chosen(&options.engines, &BOTH_ENGINES) {
        let settings = Settings { filter: Filter::Bloom(USUAL_BITS), ..Settings::new(Class::Small) };
        let mut figures = measure(options, engine, &settings, &overwrites)?;
        // nopedb goes first, so this is there only when it is RocksDB's turn.
        if let Some(ours) = table.line(FILTERS.name).and_then(|line| line.figure(Engine::Nopedb.name())) {
            probe_at_equal_memory(options, engine, &overwrites, ours, &mut figures)?;
        }
        for (row, value) in figures {
            table.add(row, engine.name(), value);
        }
    }
    let [rows, writes] = [data.rows, overwrites.count()].map(publish::count);
    Ok(Outcome { heading: format!("Overwrites; {rows} rows; {writes} random overwrites"), table, targets })
}

/// The overwrites, with their versions looked up ahead of time so that the clock does not run for that.
struct Overwrites<'a> {
    data: &'a Data,
    versions: Vec<u8>,
    /// The digest of a full scan after them.
    final_scan: u64,
}

impl<'a> Overwrites<'a> {
    fn draw(data: &'a Data) -> Self {
        let mut model = Model::new(data);
        let versions = Self::rows(data).map(|row| model.write(stored_id(row))).collect();
        Self { data, versions, final_scan: model.full_scan() }
    }

    /// The same rows at each call.
    fn rows(data: &Data) -> impl Iterator<Item = u64> {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..data.rows * OVERWRITES_PER_ROW).map(move |_| rng.u64(..data.rows))
    }

    fn count(&self) -> u64 {
        self.versions.len() as u64
    }

    fn writes(&self) -> impl Iterator<Item = RowVersion> {
        Self::rows(self.data).zip(self.versions.iter().copied())
    }
}

/// Sums over the probes that are made between batches.
#[derive(Default)]
struct Probes {
    count: u64,
    reads: u64,
    filter_bytes: u64,
}

impl Probes {
    fn make_one(&mut self, store: &dyn Store, script: &mut Script) -> Result<()> {
        let misses = || timing::play(store, script, NEW_MISS, MISSES_PER_PROBE, Duration::MAX).map(drop);
        self.reads += system::read_calls_during(misses)?;
        self.filter_bytes += store.filter_bytes()?;
        self.count += 1;
        Ok(())
    }

    fn reads_per_miss(&self) -> f64 {
        self.reads as f64 / (self.count * MISSES_PER_PROBE) as f64
    }

    fn mean_filter_megabytes(&self) -> f64 {
        megabytes(self.filter_bytes / self.count)
    }
}

fn loaded(engine: Engine, folder: &Path, settings: &Settings, data: &Data) -> Result<Box<dyn Store>> {
    let store = engine.open(folder, settings)?;
    load::by_batches(&*store, data, 0)?;
    store.settle()?;
    load::check_sample(&*store, data, 0)?;
    system::sync_disk(folder)?;
    Ok(store)
}

fn overwrite_and_probe(store: &dyn Store, overwrites: &Overwrites) -> Result<Probes> {
    let (mut session, mut script) = (store.session(), Script::new(overwrites.data, 1));
    let (mut probes, mut batches) = (Probes::default(), 0);
    load::each_batch(overwrites.data, BATCH_ROWS, overwrites.writes(), |keys, values| {
        if batches % BATCHES_PER_PROBE == 0 {
            probes.make_one(store, &mut script)?;
        }
        batches += 1;
        session.write_batch(keys, values)
    })?;
    Ok(probes)
}

/// Runs again with filters that take `wanted_megabytes`, and puts what its probes find in `figures`. The bits a key for
/// that depend on how many dead rows the engine keeps, which only a first run at full size shows.
fn probe_at_equal_memory(
    options: &Options,
    engine: Engine,
    overwrites: &Overwrites,
    wanted_megabytes: f64,
    figures: &mut Vec<(Row<'static>, f64)>,
) -> Result<()> {
    let (_, usual_megabytes) = figures.iter().find(|(row, _)| row.name == FILTERS.name).expect("it was measured");
    let bits = USUAL_BITS * wanted_megabytes / usual_megabytes;
    eprintln!("  {} gets {bits:.2} bits a key", engine.name());
    let settings = Settings { filter: Filter::Bloom(bits), ..Settings::new(Class::Small) };
    let folder = publish::scratch(options)?;
    let store = loaded(engine, folder.path(), &settings, overwrites.data)?;
    let probes = overwrite_and_probe(&*store, overwrites)?;
    figures.retain(|(row, _)| row.name != WASTED.name && row.name != FILTERS.name);
    figures.extend([(WASTED, 100.0 * probes.reads_per_miss()), (FILTERS, probes.mean_filter_megabytes())]);
    Ok(())
}

fn measure(
    options: &Options,
    engine: Engine,
    settings: &Settings,
    overwrites: &Overwrites,
) -> Result<Vec<(Row<'static>, f64)>> {
    let scratch = publish::scratch(options)?;
    let folder = scratch.path();
    let store = loaded(engine, folder, settings, overwrites.data)?;

    let (start, written_before) = (Instant::now(), system::bytes_written()?);
    let cost_so_far = || -> Result<(f64, f64)> {
        let nanos_per_row = start.elapsed().as_nanos() as f64 / overwrites.count() as f64;
        Ok((nanos_per_row, megabytes(system::bytes_written()? - written_before)))
    };
    let disk_use = || FolderUse::of(folder).map(|used| [used.all, used.tables, used.logs]);
    let (peaks, (probes, (time, written), (time_settled, written_settled))) =
        sampling::peaks(DISK_INTERVAL, disk_use, || {
            let probes = overwrite_and_probe(&*store, overwrites)?;
            let at_last_write = cost_so_far()?;
            store.settle()?;
            Ok((probes, at_last_write, cost_so_far()?))
        })?;
    let [peak, peak_tables, peak_logs] = peaks.map(megabytes);

    load::check_scan_digest(&*store, overwrites.final_scan)?;
    store.compact()?;
    // Closing waits for the replaced tables to be removed.
    drop(store);
    let live = megabytes(FolderUse::of(folder)?.tables);
    Ok(vec![
        (LIVE, live),
        (PEAK, peak),
        (PEAK_TABLES, peak_tables),
        (PEAK_LOGS, peak_logs),
        (PEAK_SHARE, peak_tables / live),
        (WRITTEN, written),
        (WRITTEN_SETTLED, written_settled),
        (TIME, time),
        (TIME_SETTLED, time_settled),
        (WASTED, 100.0 * probes.reads_per_miss()),
        (FILTERS, probes.mean_filter_megabytes()),
    ])
}
