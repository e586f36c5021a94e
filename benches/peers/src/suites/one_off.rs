//! The cases of the wide suite that are not a stream of calls on a warm database.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::bench::{Bench, Load};
use crate::data::stored_id;
use crate::report::Row;
use crate::stores::{Engine, Settings};
use crate::system;
use crate::work::load;
use crate::work::mixes::{HIT, HIT_MANY, MISS};
use crate::work::script::Script;
use crate::work::timing::{self, median, timed};

const COLD_HIT: Row = Row::nanos("cold-hit", "get, present");
const COLD_MANY: Row = Row::nanos("cold-many", "get_many of 64 present keys, per key");
const COLD_SHARE: Row = Row::new("cold-share", "time of get_many over that of a loop of gets", "ratio");
const CHECKPOINT: Row = Row::new("checkpoint", "checkpoint", "ms");
const DELETE_RANGE: Row = Row::new("delete-range", "delete a hundredth of the keys", "µs");
const CREATE: Row = Row::new("create", "create a database with 128 keyspaces", "ms");
const SORTED: Row = Row::nanos("ingest-sorted", "sorted rows, per row, settled");
const UNSORTED: Row = Row::nanos("ingest-unsorted", "unsorted rows (sorted in memory for the peers), per row, settled");

/// Few enough that hardly any of them finds its page read by an earlier one.
const COLD_KEYS: u64 = 512;

pub fn cold(bench: &mut Bench) -> Result<()> {
    if ![COLD_HIT, COLD_MANY, COLD_SHARE].into_iter().any(|row| bench.options.wants(row)) {
        return Ok(());
    }
    for engine in bench.engines.clone() {
        for folder in bench.databases(engine)? {
            let [single, many] = time_cold_reads(bench, engine, &folder)?;
            bench.record(COLD_HIT, engine, single);
            bench.record(COLD_MANY, engine, many);
            bench.record(COLD_SHARE, engine, many / single);
        }
    }
    Ok(())
}

/// Nanoseconds a key for single gets, and for `get_many`.
fn time_cold_reads(bench: &Bench, engine: Engine, folder: &Path) -> Result<[f64; 2]> {
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..bench.rounds {
        // Reopening empties the engine's cache, and the misses bring its filters and indexes back.
        let store = engine.open(folder, &bench.settings)?;
        store.settle()?;
        let mut script = Script::new(&bench.data, round.into());
        timing::play(&*store, &mut script, MISS.mix, 10_000, Duration::MAX)?;
        for (workload, samples) in [HIT, HIT_MANY].iter().zip(&mut samples) {
            system::drop_from_page_cache(folder)?;
            let keys = workload.keys_per_operation as u64;
            let nanos = timing::play(&*store, &mut script, workload.mix, COLD_KEYS / keys, Duration::MAX)?;
            samples.push(nanos / keys as f64);
        }
    }
    Ok(samples.map(median))
}

pub fn upkeep(bench: &mut Bench) -> Result<()> {
    for engine in bench.engines_for(CHECKPOINT, &[Engine::Nopedb, Engine::Rocksdb]) {
        let store = engine.open(&bench.loaded(engine)?, &bench.settings)?;
        let mut samples = Vec::new();
        for _ in 0..bench.rounds {
            let parent = bench.scratch()?;
            let copy = parent.path().join("copy");
            samples.push(timed(|| store.checkpoint(&copy))?.0);
            load::check_sample(&*engine.open(&copy, &bench.settings)?, &bench.data, 0)?;
        }
        bench.record(CHECKPOINT, engine, median(samples) / 1e6);
    }
    for engine in bench.engines_for(DELETE_RANGE, &Engine::LSMS) {
        let folder = bench.loaded(engine).and_then(|loaded| bench.writable(&loaded))?;
        let store = engine.open(folder.path(), &bench.settings)?;
        let data = &bench.data;
        let edge = |percent: u64| stored_id(data.rows * percent / 100);
        let mut samples = Vec::new();
        for percent in 0..50 {
            let (from, until) = (data.key(edge(percent)), data.key(edge(percent + 1)));
            samples.push(timed(|| store.delete_range(&from, &until))?.0);
        }
        load::check_scan(&*store, data, edge(50)..data.ids())?;
        bench.record(DELETE_RANGE, engine, median(samples) / 1e3);
    }
    for engine in bench.engines_for(CREATE, &Engine::LSMS) {
        // The peers sync each new keyspace whatever they are told, so nopedb must too.
        let (folder, settings) = (bench.scratch()?, Settings { keyspaces: 128, synced: true, ..bench.settings });
        let (nanos, _store) = timed(|| engine.open(folder.path(), &settings))?;
        bench.record(CREATE, engine, nanos / 1e6);
    }
    Ok(())
}

pub fn ingest(bench: &mut Bench) -> Result<()> {
    let loads: [(Row, Load, Load); 2] =
        [(SORTED, load::ingest_sorted, load::ingest_sorted), (UNSORTED, load::ingest_unsorted, load::sort_and_ingest)];
    for (row, ours, theirs) in loads {
        for engine in bench.engines_for(row, &Engine::LSMS) {
            bench.measure_load(row, engine, if engine == Engine::Nopedb { ours } else { theirs })?;
        }
    }
    Ok(())
}
