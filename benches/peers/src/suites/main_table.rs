//! Gets, puts and scans on every engine.

use anyhow::Result;

use crate::bench::Bench;
use crate::data::Data;
use crate::options::{Options, Shape, chosen};
use crate::report::{Row, Target};
use crate::stores::{Class, Engine, Settings, Store};
use crate::system;
use crate::work::mixes::{CLAIM, HALF, HALF_2, HIT, MISS, MISS_MANY, SEEK, SEEK_PUT, UPDATE};
use crate::work::{load, timing};

const SYNCED: [(Row, u64); 2] =
    [(Row::nanos("synced", "synced put, 1 thread"), 1), (Row::nanos("synced-8", "synced put, 8 threads"), 8)];

/// More than the synced rounds write.
const ROWS_PER_USED_LOG: u64 = 150_000;

/// The rows in the order shown.
const ORDER: [&str; 16] = [
    "miss",
    "miss-many",
    "hit",
    "half",
    "half-2",
    "puts",
    "batches",
    "claim",
    "update",
    "scan",
    "seek",
    "seek-put",
    "synced",
    "synced-8",
    "size",
    "written",
];

fn targets(row: &str, class: Class) -> Vec<Target> {
    let lmdb = |wanted| Target::Peer(Engine::Lmdb.name(), wanted);
    match (row, class) {
        ("miss", _) => vec![Target::Lsms(5.0), Target::Peer(Engine::Candystore.name(), 4.0)],
        ("miss-many", _) => vec![Target::Best(5.0)],
        ("hit", Class::Tuned) => vec![Target::Lsms(3.0), lmdb(2.5)],
        ("hit" | "puts", _) => vec![Target::Lsms(4.0)],
        ("batches" | "synced-8", _) => vec![Target::Lsms(2.0)],
        ("half" | "half-2" | "update", _) => vec![Target::Lsms(2.5)],
        ("scan" | "seek", Class::Tuned) => vec![Target::Lsms(3.0), lmdb(2.0)],
        ("scan" | "seek" | "seek-put" | "claim", _) => vec![Target::Lsms(3.0)],
        ("synced", _) => vec![Target::Best(1.0)],
        ("size" | "written", _) => vec![Target::Peer(Engine::Rocksdb.name(), 0.91)],
        _ => Vec::new(),
    }
}

pub fn run(options: &Options) -> Result<usize> {
    let mut measured = 0;
    for shape in chosen(&options.keys, &Shape::ALL) {
        for class in chosen(&options.classes, &Class::ALL) {
            let engines = engines(options, class);
            let data = Data::new(shape.keys(), options.rows.unwrap_or(5_000_000));
            let mut bench =
                Bench::new(options, &format!("main-{}", shape.name()), data, Settings::new(class), engines)?;
            bench.rounds = options.rounds.unwrap_or(5);
            bench.measure_puts()?;
            bench.measure_batches()?;
            bench.measure_reads(&[MISS, MISS_MANY, HIT, HALF, HALF_2, SEEK], true)?;
            bench.measure_writes(&[SEEK_PUT, UPDATE, CLAIM])?;
            measure_synced(&mut bench)?;
            bench.table.lines.sort_by_key(|line| ORDER.iter().position(|&name| name == line.name));
            measured += bench.finish(shape.title(), &|row| targets(row, class))?;
        }
    }
    Ok(measured)
}

fn engines(options: &Options, class: Class) -> Vec<Engine> {
    let mut offered = Engine::LSMS.to_vec();
    // LMDB's cache is the whole page cache, which is no small one.
    if class == Class::Tuned {
        offered.extend(Engine::B_TREES);
    }
    if cfg!(feature = "newer-peers") || !options.engines.is_empty() {
        offered.extend(Engine::NEWER);
    }
    chosen(&options.engines, &offered)
}

fn measure_synced(bench: &mut Bench) -> Result<()> {
    let (settings, length) = (Settings { synced: true, ..bench.settings }, bench.options.round());
    let rows: Vec<_> = SYNCED.into_iter().filter(|&(row, _)| bench.options.wants(row)).collect();
    if rows.is_empty() {
        return Ok(());
    }
    let folder = bench.scratch()?;
    let mut stores = Vec::new();
    for &engine in &bench.engines {
        let store = engine.open(&folder.path().join(engine.name()), &settings)?;
        if engine.has_log() {
            use_up_logs(&*store, &bench.data)?;
        }
        stores.push((engine, store));
    }
    for (row, threads) in rows {
        bench.take_turns(row, bench.rounds, &stores, |store, data, round| {
            system::sync_disk(folder.path())?;
            timing::put_round(store, data, threads, round, length)
        })?;
    }
    Ok(())
}

/// Fills and retires two logs, so that an engine that reuses its logs has one to reuse, as it would in service.
fn use_up_logs(store: &dyn Store, data: &Data) -> Result<()> {
    let data = Data { rows: ROWS_PER_USED_LOG, ..data.clone() };
    (0..2).try_for_each(|_| load::by_batches(store, &data, 0).and_then(|()| store.settle()))
}
