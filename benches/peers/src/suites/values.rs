//! Large values, beside RocksDB's blob files and fjall's value separation.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::data::{Data, Keys, shuffled, stored_id};
use crate::options::{Options, chosen};
use crate::report::{Row, Table, Target};
use crate::stores::{Class, Engine, Settings, Span, Store};
use crate::work::timing::{median, timed};
use crate::{digest, publish, sampling, system};

const BATCHES: Row = Row::new("batches", "load in batches, per row, settled", "µs");
const LOAD: Row = Row::new("load", "load by single puts, settled", "µs");
const SIZE: Row = Row::new("size", "size on disk after the load", "MB");
const HIT: Row = Row::new("hit", "get, present", "µs");
const SEEK: Row = Row::new("seek", "seek and 20 rows", "µs");
const OVERWRITE_BATCHES: Row = Row::new("overwrite-batches", "overwrite twice over in batches, per row, settled", "µs");
const OVERWRITE: Row = Row::new("overwrite", "overwrite twice over by single puts, settled", "µs");
const WRITTEN: Row = Row::new("written", "bytes written by the load and the overwrites", "MB");
const PEAK: Row = Row::new("peak", "peak disk", "MB");

/// Each with the length of its values, and their number. Those of 4,000 bytes stay in nopedb's tables.
const SIZES: [(&str, usize, u64); 6] = [
    ("1kib", 1 << 10, 400_000),
    ("4000b", 4000, 100_000),
    ("4kib", 4 << 10, 100_000),
    ("16kib", 16 << 10, 25_000),
    ("100kib", 100 << 10, 20_000),
    ("10mb", 10_000_000, 50),
];
const FILES: &str = "files";
const MAX_FILE_BYTES: u64 = 400_000_000;
/// Values are made ahead of time, and so are used again after this many bytes.
const DISTINCT_BYTES: usize = 64 << 20;
const BATCH_BYTES: usize = 16 << 20;
/// With smaller values a peer is also tried with them in its tables, and keeps its better figures.
const ALWAYS_SEPARATED_BYTES: usize = 64 << 10;
const SCANNED_ROWS: usize = 20;
const DISK_INTERVAL: Duration = Duration::from_millis(10);

struct Rows {
    /// In ascending order.
    keys: Vec<Vec<u8>>,
    values: Vec<Vec<u8>>,
}

impl Rows {
    fn generated(value_len: usize, count: u64) -> Self {
        let data = Data { value_len, ..Data::new(Keys::Random, count) };
        let value = |id| {
            let mut value = Vec::new();
            data.push_value(id, 0, &mut value);
            value
        };
        let keys = (0..count).map(|row| data.key(stored_id(row))).collect();
        Self { keys, values: (0..(DISTINCT_BYTES / value_len) as u64).map(value).collect() }
    }

    /// The files under `folder`, by their paths.
    fn files(folder: &Path) -> Result<Self> {
        let (mut rows, mut total) = (Vec::new(), 0);
        for entry in WalkDir::new(folder).sort_by_file_name() {
            let entry = entry.with_context(|| format!("listing {}", folder.display()))?;
            let size = entry.metadata()?.len();
            if entry.file_type().is_file() && total + size <= MAX_FILE_BYTES {
                total += size;
                rows.push((entry.path().as_os_str().as_encoded_bytes().to_vec(), std::fs::read(entry.path())?));
            }
        }
        ensure!(rows.len() > SCANNED_ROWS, "{} has too few files", folder.display());
        rows.sort_unstable();
        let (keys, values) = rows.into_iter().unzip();
        Ok(Self { keys, values })
    }

    fn value(&self, row: usize, version: usize) -> &[u8] {
        &self.values[(row + version) % self.values.len()]
    }

    fn mean_value_len(&self) -> usize {
        self.values.iter().map(Vec::len).sum::<usize>() / self.values.len()
    }

    /// Every row at `version`. Each version has an order of its own.
    fn writes(&self, version: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut order: Vec<_> = (0..self.keys.len()).collect();
        fastrand::Rng::with_seed(version as u64).shuffle(&mut order);
        order.into_iter().map(move |row| (&self.keys[row][..], self.value(row, version)))
    }

    fn scan_digest(&self, first: usize, limit: usize, version: usize) -> u64 {
        let rows = (first..self.keys.len()).take(limit);
        rows.fold(0, |so_far, row| digest::then_row(so_far, &self.keys[row], self.value(row, version)))
    }

    fn micros_each(&self, nanos: f64) -> f64 {
        nanos / 1e3 / self.keys.len() as f64
    }
}

fn targets(row: &str) -> Vec<Target> {
    match row {
        "batches" | "load" | "overwrite" | "overwrite-batches" => vec![Target::Best(1.5)],
        "written" => vec![Target::Best(1.3)],
        "peak" | "seek" => vec![Target::Best(1.0)],
        _ => Vec::new(),
    }
}

pub fn run(options: &Options) -> Result<usize> {
    let names: Vec<_> = SIZES.iter().map(|&(name, ..)| name).chain([FILES]).collect();
    let mut measured = 0;
    for case in options.cases(&names, &[])? {
        let rows = match SIZES.iter().find(|&&(name, ..)| name == case) {
            Some(&(_, value_len, count)) => Rows::generated(value_len, options.rows.unwrap_or(count)),
            None => Rows::files(&options.files)?,
        };
        let mut table = Table::default();
        for engine in chosen(&options.engines, &Engine::LSMS) {
            let tries_inline = engine != Engine::Nopedb && rows.mean_value_len() < ALWAYS_SEPARATED_BYTES;
            for separate_values in [true].into_iter().chain(tries_inline.then_some(false)) {
                let settings = Settings { separate_values, ..Settings::new(Class::Small) };
                measure(options, engine, &settings, &rows, &mut |row, value| table.add(row, engine.name(), value))?;
            }
        }
        options.keep_wanted(&mut table);
        let heading = format!("{} values of about {} bytes", rows.keys.len(), rows.mean_value_len());
        let targets = |row: &str| if case == "100kib" { targets(row) } else { Vec::new() };
        measured += publish::table(options, &format!("values-{case}"), &heading, &table, &targets)?;
    }
    Ok(measured)
}

fn measure(
    options: &Options,
    engine: Engine,
    settings: &Settings,
    rows: &Rows,
    add: &mut dyn FnMut(Row, f64),
) -> Result<()> {
    if options.wants(BATCHES) {
        let folder = publish::scratch(options)?;
        let store = engine.open(folder.path(), settings)?;
        system::sync_disk(folder.path())?;
        add(BATCHES, rows.micros_each(timed(|| write_in_batches(&*store, rows, 0..1))?.0));
        if options.wants(OVERWRITE_BATCHES) {
            add(OVERWRITE_BATCHES, rows.micros_each(timed(|| write_in_batches(&*store, rows, 1..3))?.0) / 2.0);
        }
    }
    let scratch = publish::scratch(options)?;
    let folder = scratch.path();
    let store = engine.open(folder, settings)?;
    system::sync_disk(folder)?;
    let written_before = system::bytes_written()?;
    add(LOAD, rows.micros_each(timed(|| put_all(&*store, rows, 0..1))?.0));
    add(SIZE, system::disk_bytes(folder)? as f64 / 1e6);

    system::read_into_page_cache(folder)?;
    let mut session = store.session();
    let get = |row: usize| {
        let expected = digest::of(rows.value(row, 0));
        timed(|| session.get(&rows.keys[row])).map(|(nanos, found)| (nanos, found == expected))
    };
    add(HIT, read_rounds(options, rows, get)?);
    let seek = |row: usize| {
        let expected = rows.scan_digest(row, SCANNED_ROWS, 0);
        timed(|| session.scan(Span::From(&rows.keys[row]), SCANNED_ROWS))
            .map(|(nanos, found)| (nanos, found == expected))
    };
    add(SEEK, read_rounds(options, rows, seek)?);
    drop(session);

    if [OVERWRITE, WRITTEN, PEAK].into_iter().any(|row| options.wants(row)) {
        let disk_use = || system::disk_bytes(folder).map(|bytes| [bytes]);
        let ([peak], (nanos, ())) =
            sampling::peaks(DISK_INTERVAL, disk_use, || timed(|| put_all(&*store, rows, 1..3)))?;
        add(OVERWRITE, rows.micros_each(nanos) / 2.0);
        add(WRITTEN, (system::bytes_written()? - written_before) as f64 / 1e6);
        add(PEAK, peak as f64 / 1e6);
        let found = store.session().scan(Span::All, usize::MAX)?;
        ensure!(found == rows.scan_digest(0, usize::MAX, 2), "a full scan gave wrong rows");
    }
    Ok(())
}

fn write_in_batches(store: &dyn Store, rows: &Rows, versions: Range<usize>) -> Result<()> {
    let (keys, values): (Vec<_>, Vec<_>) = versions.flat_map(|version| rows.writes(version)).unzip();
    let batch_rows = (BATCH_BYTES / rows.mean_value_len()).clamp(1, 1000);
    let mut session = store.session();
    keys.chunks(batch_rows)
        .zip(values.chunks(batch_rows))
        .try_for_each(|(keys, values)| session.write_batch(keys, values))?;
    store.settle()
}

fn put_all(store: &dyn Store, rows: &Rows, versions: Range<usize>) -> Result<()> {
    let mut session = store.session();
    versions.flat_map(|version| rows.writes(version)).try_for_each(|(key, value)| session.put(key, value))?;
    store.settle()
}

/// The median round's microseconds for a read. `read` gives its time, and whether its answer was right.
fn read_rounds(options: &Options, rows: &Rows, mut read: impl FnMut(usize) -> Result<(f64, bool)>) -> Result<f64> {
    let count = rows.keys.len() as u64;
    let mut places = (0..).map(|step| shuffled(step % count, count) as usize);
    let round = |_| {
        let (mut spent, mut done) = (0.0, 0.0);
        while spent < options.round().as_nanos() as f64 {
            let (nanos, is_right) = read(places.next().expect("it never ends"))?;
            ensure!(is_right, "a read gave a wrong answer");
            spent += nanos;
            done += 1.0;
        }
        Ok(spent / done / 1e3)
    };
    Ok(median((0..options.rounds.unwrap_or(3)).map(round).collect::<Result<_>>()?))
}
