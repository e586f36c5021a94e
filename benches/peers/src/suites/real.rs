//! Real rows, which the script `real-data` makes, and keys that share a long prefix.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::data::{Data, Keys, Packed, shuffled};
use crate::options::{Options, chosen};
use crate::report::{Row, Table, Target};
use crate::stores::{Class, Engine, Settings, Span, Store};
use crate::work::load::BATCH_ROWS;
use crate::work::timing;
use crate::{digest, publish, real_rows};

const DATA_SETS: [&str; 6] = ["words", "urls", "json", "package-urls", "small-json", "source-lines"];
/// The case, the length of the prefix, and the number of rows.
const PREFIXES: [(&str, usize, u64); 2] = [("prefix-1k", 1_000, 100_000), ("prefix-60k", 60_000, 5_000)];

const LOAD: Row = Row::nanos("batches", "batches of 1,000, per row, settled");
const SIZE: Row = Row::new("size", "size on disk, per row", "bytes");
const LOADED_SIZE: Row = Row::new("loaded-size", "the same, with no full compaction", "bytes");
const HIT: Row = Row::nanos("hit", "get, present");
const SCAN: Row = Row::nanos("scan", "full scan, per row");
const ZSTD_SIZE: Row = Row::new("zstd-size", "size on disk with zstd, per row", "bytes");
const ZSTD_HIT: Row = Row::nanos("zstd-hit", "get, present, with zstd");
const INDEX: Row = Row::new("index", "index in memory", "% of the rows' bytes");
const INDEX_OF_DISK: Row = Row::new("index-disk", "index in memory", "% of the size on disk");

/// Keys are drawn this many at a time, while the clock is stopped.
const DRAWN_KEYS: usize = 256;
/// Fills the caches before the first round.
const WARMING_GETS: usize = 300_000;

/// Sorted by key, with no key twice.
type Rows<'a> = [(&'a [u8], &'a [u8])];

pub fn run(options: &Options) -> Result<usize> {
    let mut measured = 0;
    for case in options.cases(&[&DATA_SETS[..], &PREFIXES.map(|(case, ..)| case)].concat(), &[])? {
        let mut table = Table::default();
        let row_count = match PREFIXES.iter().find(|(name, ..)| *name == case) {
            Some(&(_, prefix_len, row_count)) => measure_index(options, prefix_len, row_count, &mut table)?,
            None => measure_data_set(options, case, &mut table)?,
        };
        options.keep_wanted(&mut table);
        let heading = format!("Real rows: {case}; {} rows", publish::count(row_count));
        measured += publish::table(options, &format!("real-{case}"), &heading, &table, &|row| targets(case, row))?;
    }
    Ok(measured)
}

fn targets(case: &str, row: &str) -> Vec<Target> {
    vec![match (case, row) {
        ("words", "size") | ("json", "hit") => Target::Best(2.5),
        ("urls", "size") => Target::Best(2.0),
        ("json", "size") => Target::Best(1.2),
        ("words" | "urls", "hit") => Target::Best(4.0),
        (_, "index") => Target::AtMost(3.0),
        (_, "index-disk" | "loaded-size") => return Vec::new(),
        _ => Target::Best(1.0),
    }]
}

fn measure_data_set(options: &Options, case: &str, table: &mut Table) -> Result<u64> {
    let rows = real_rows::read(&options.real, case, options.rows.map_or(usize::MAX, |rows| rows as usize))?;
    let rows: Vec<_> = rows.iter().map(|(key, value)| (&key[..], &value[..])).collect();

    let settings = Settings::new(Class::Small);
    if [LOAD, SIZE, LOADED_SIZE, HIT, SCAN].into_iter().any(|row| options.wants(row)) {
        compare(options, &rows, settings, &Engine::LSMS, table)?;
    }
    if options.wants(ZSTD_SIZE) || options.wants(ZSTD_HIT) {
        compare(options, &rows, Settings { zstd: true, ..settings }, &[Engine::Nopedb, Engine::Rocksdb], table)?;
    }
    Ok(rows.len() as u64)
}

/// The peers are measured after a full compaction, and nopedb as loaded.
fn compare(options: &Options, rows: &Rows, settings: Settings, engines: &[Engine], table: &mut Table) -> Result<()> {
    let (size_row, hit_row) = if settings.zstd { (ZSTD_SIZE, ZSTD_HIT) } else { (SIZE, HIT) };
    let scratch = publish::scratch(options)?;
    let mut stores = Vec::new();
    for engine in chosen(&options.engines, engines) {
        let folder = scratch.path().join(engine.name());
        let mut store = engine.open(&folder, &settings)?;
        let (nanos, ()) = timing::timed(|| load(&*store, rows))?;
        // Reopening removes the tables that are no longer needed.
        let size_after_reopening = |store: Box<dyn Store>| {
            drop(store);
            anyhow::Ok((engine.open(&folder, &settings)?, table_bytes(&folder)? as f64 / rows.len() as f64))
        };
        let (loaded_size, mut size);
        (store, loaded_size) = size_after_reopening(store)?;
        size = loaded_size;
        if engine.gets_full_compaction() {
            store.compact().and_then(|()| store.settle())?;
            (store, size) = size_after_reopening(store)?;
        }
        table.add(size_row, engine.name(), size.min(loaded_size));
        if !settings.zstd {
            table.add(LOADED_SIZE, engine.name(), loaded_size);
            table.add(LOAD, engine.name(), nanos / rows.len() as f64);
        }
        if options.wants(hit_row) {
            hit_round(&*store, rows, u8::MAX, WARMING_GETS, Duration::MAX)?;
        }
        stores.push((engine, store));
    }
    let mut time = |row: Row, round: &dyn Fn(&dyn Store, u8) -> Result<f64>| {
        if options.wants(row) {
            let rounds = options.rounds.unwrap_or(5);
            let figures = timing::take_turns(rounds, &stores, |(_, store), number| round(&**store, number))?;
            stores.iter().zip(figures).for_each(|((engine, _), nanos)| table.add(row, engine.name(), nanos));
        }
        anyhow::Ok(())
    };
    time(hit_row, &|store, number| {
        hit_round(store, rows, !number - 1, usize::MAX, options.round() / 2)?;
        hit_round(store, rows, number, usize::MAX, options.round())
    })?;
    if settings.zstd {
        return Ok(());
    }
    let expected = rows.iter().fold(0, |so_far, (key, value)| digest::then_row(so_far, key, value));
    time(SCAN, &|store, _| {
        let (nanos, found) = timing::timed(|| store.session().scan(Span::All, usize::MAX))?;
        ensure!(found == expected, "a scan gave wrong rows");
        Ok(nanos / rows.len() as f64)
    })
}

/// In random order, and then settled.
fn load(store: &dyn Store, rows: &Rows) -> Result<()> {
    let count = rows.len() as u64;
    let mut session = store.session();
    for start in (0..count).step_by(BATCH_ROWS as usize) {
        let steps = start..count.min(start + BATCH_ROWS);
        let (keys, values): (Vec<_>, Vec<_>) = steps.map(|step| rows[shuffled(step, count) as usize]).unzip();
        session.write_batch(&keys, &values)?;
    }
    store.settle()
}

/// The size of the tables alone. Beside so few rows, the logs that the engines keep would count for too much.
fn table_bytes(folder: &Path) -> Result<u64> {
    let mut bytes = 0;
    for entry in walkdir::WalkDir::new(folder) {
        let entry = entry?;
        let path = entry.path();
        if path.extension().is_some_and(|extension| extension == "sst")
            || path.parent().is_some_and(|parent| parent.ends_with("tables"))
        {
            bytes += entry.metadata()?.len();
        }
    }
    Ok(bytes)
}

/// The mean time of gets for random rows, until there have been `most_gets` or the time is up.
fn hit_round(store: &dyn Store, rows: &Rows, seed: u8, most_gets: usize, duration: Duration) -> Result<f64> {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let (mut session, mut drawn) = (store.session(), Packed::default());
    let (mut gets, mut spent) = (0, Duration::ZERO);
    while gets < most_gets && spent < duration {
        drawn.clear();
        let mut expected = 0;
        for _ in 0..DRAWN_KEYS {
            let (key, value) = rows[rng.usize(..rows.len())];
            drawn.push(|out| out.extend_from_slice(key));
            expected = digest::then(expected, digest::of(value));
        }
        let (keys, start) = (drawn.slices(), Instant::now());
        let found = keys.iter().try_fold(0, |so_far, key| anyhow::Ok(digest::then(so_far, session.get(key)?)))?;
        spent += start.elapsed();
        ensure!(found == expected, "a get gave a wrong answer");
        gets += DRAWN_KEYS;
    }
    Ok(spent.as_nanos() as f64 / gets as f64)
}

/// The rows of the main table, behind a prefix that does not compress.
fn measure_index(options: &Options, prefix_len: usize, row_count: u64, table: &mut Table) -> Result<u64> {
    let data = Data::new(Keys::Random, row_count);
    let mut prefix = vec![0; prefix_len];
    fastrand::Rng::with_seed(1).fill(&mut prefix);
    let (mut keys, mut values) = (Packed::default(), Packed::default());
    for row in 0..row_count {
        keys.push(|out| {
            out.extend_from_slice(&prefix);
            data.push_key(row, out);
        });
        values.push(|out| data.push_value(row, 0, out));
    }
    let rows: Vec<_> = keys.slices().into_iter().zip(values.slices()).collect();
    let (folder, engine) = (publish::scratch(options)?, Engine::Nopedb);
    let store = engine.open(folder.path(), &Settings::new(Class::Small))?;
    load(&*store, &rows)?;
    hit_round(&*store, &rows, 0, 1_000, Duration::MAX)?;
    let (index_bytes, disk_bytes) = (store.stats()?.index_bytes as f64, table_bytes(folder.path())? as f64);
    table.add(SIZE, engine.name(), disk_bytes / row_count as f64);
    table.add(INDEX, engine.name(), 100.0 * index_bytes / (keys.byte_len() + values.byte_len()) as f64);
    table.add(INDEX_OF_DISK, engine.name(), 100.0 * index_bytes / disk_bytes);
    Ok(row_count)
}
