//! Memory, opening, recovery, space and worst latencies.
//!
//! The load and the sustained writes each run in a child process, so that its peak memory is the engine's own and
//! so that it can be killed.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;

use crate::bench::{Bench, load_in_batches};
use crate::child::{self, Job};
use crate::data::{Data, Keys, stored_id};
use crate::options::{Options, Suite, chosen};
use crate::publish;
use crate::report::{Row, Table, Target};
use crate::stores::{Class, Engine, Session, Settings};
use crate::system;
use crate::work::load;
use crate::work::mixes::{HIT, MISS, SEEK};
use crate::work::model::Model;
use crate::work::timing::{median, timed};

const LOAD_MEMORY: Row = Row::new("load-memory", "peak memory of the load", "MB");
const OPEN: Row = Row::new("open", "clean open", "ms");
const FIRST_GET: Row = Row::new("first-get", "clean open and one get", "ms");
const PUT_TAIL: Row = Row::new("put-tail", "put under sustained load, p99.9", "µs");
const PUT_WORST: Row = Row::new("put-worst", "put under sustained load, worst", "µs");
const GET_TAIL: Row = Row::new("get-tail", "get under sustained load, p99.9", "µs");
const GET_WORST: Row = Row::new("get-worst", "get under sustained load, worst", "µs");
const MEMORY: Row = Row::new("memory", "peak memory under sustained load", "MB");
const RESIDENT: Row = Row::new("resident", "filters and indexes in memory", "MB");
const RECOVERY: Row = Row::new("recovery", "open after a kill", "ms");
const OVERWRITE: Row = Row::new("overwrite", "size after ten rounds of overwriting over compacted size", "ratio");

const MAX_SUSTAINED_PUTS: u64 = 4_000_000;
const PUTS_PER_GET: u64 = 4;
const OVERWRITE_ROUNDS: u8 = 10;

fn targets(row: &str) -> Vec<Target> {
    match row {
        "open" => vec![Target::AtMost(50.0)],
        "recovery" => vec![Target::AtMost(1000.0)],
        "overwrite" => vec![Target::AtMost(1.5)],
        "put-tail" | "put-worst" | "get-tail" | "get-worst" => vec![Target::Peer(Engine::Rocksdb.name(), 1.0)],
        "batches" | "miss" | "hit" | "seek" => vec![Target::Best(1.0)],
        _ => Vec::new(),
    }
}

fn new_bench(options: &Options, class: Class) -> Result<Bench<'_>> {
    // fjall runs only when it is named.
    let offered = if options.engines.is_empty() { &Engine::LSMS[..2] } else { &Engine::LSMS };
    let data = Data::new(Keys::Random, options.rows.unwrap_or(5_000_000));
    let name = format!("growth-{}", publish::count(data.rows));
    Bench::new(options, &name, data, Settings::new(class), chosen(&options.engines, offered))
}

pub fn run(options: &Options) -> Result<usize> {
    let mut measured = 0;
    for &class in if options.classes.is_empty() { &[Class::Small] } else { &options.classes[..] } {
        let mut bench = new_bench(options, class)?;
        for engine in bench.engines.clone() {
            let folder = bench.loaded_by(engine, |bench, engine, folder| run_child(bench, engine, folder, "load"))?;
            measure_open(&mut bench, engine, &folder)?;
        }
        bench.measure_batches()?;
        bench.measure_reads(&[MISS, HIT, SEEK], false)?;
        for engine in bench.engines.clone() {
            let writable = bench.loaded(engine).and_then(|loaded| bench.writable(&loaded))?;
            let folder = writable.path();
            let sustained = [PUT_TAIL, PUT_WORST, GET_TAIL, GET_WORST, MEMORY, RESIDENT, RECOVERY];
            if sustained.into_iter().any(|row| options.wants(row)) {
                run_child(&mut bench, engine, folder, "sustain")?;
                measure_recovery(&mut bench, engine, folder)?;
            }
            if engine == Engine::Nopedb && options.wants(OVERWRITE) {
                measure_overwriting(&mut bench, engine, folder)?;
            }
        }
        measured += bench.finish("Growth", &targets)?;
    }
    Ok(measured)
}

fn measure_open(bench: &mut Bench, engine: Engine, folder: &Path) -> Result<()> {
    let (mut opens, mut with_gets) = (Vec::new(), Vec::new());
    for _ in 0..bench.rounds {
        let (open, store) = timed(|| engine.open(folder, &bench.settings))?;
        let (get, ()) = timed(|| load::check_rows(&*store, &bench.data, load::in_load_order(&bench.data, 0..1), 0))?;
        opens.push(open);
        with_gets.push(open + get);
    }
    bench.record(OPEN, engine, median(opens) / 1e6);
    bench.record(FIRST_GET, engine, median(with_gets) / 1e6);
    Ok(())
}

fn measure_recovery(bench: &mut Bench, engine: Engine, folder: &Path) -> Result<()> {
    let (nanos, store) = timed(|| engine.open(folder, &bench.settings))?;
    let (data, puts) = (&bench.data, sustained_puts(&bench.data));
    // Counting back from the last put, which is the likeliest to be lost.
    let steps = (0..puts).rev().step_by(puts.div_ceil(50_000) as usize);
    load::check_rows(&*store, data, steps.map(|step| data.load_order(step)), 1).context("after the kill")?;
    bench.record(RECOVERY, engine, nanos / 1e6);
    Ok(())
}

fn measure_overwriting(bench: &mut Bench, engine: Engine, folder: &Path) -> Result<()> {
    let store = engine.open(folder, &bench.settings)?;
    for version in 1..=OVERWRITE_ROUNDS {
        load::by_batches(&*store, &bench.data, version)?;
    }
    store.settle()?;
    let settled = system::disk_bytes(folder)?;
    load::check_sample(&*store, &bench.data, OVERWRITE_ROUNDS)?;
    store.compact()?;
    store.settle()?;
    bench.record(OVERWRITE, engine, settled as f64 / system::disk_bytes(folder)? as f64);
    Ok(())
}

fn run_child(bench: &mut Bench, engine: Engine, folder: &Path, stage: &str) -> Result<()> {
    Job { suite: Suite::Growth, stage, engine, class: bench.settings.class, rows: bench.data.rows, folder }
        .run(bench.options, &mut bench.table)
}

pub fn load_stage(job: &Job) -> Result<()> {
    let (data, name) = (Data::new(Keys::Random, job.rows), job.engine.name());
    let mut table = Table::default();
    for (row, value) in load_in_batches(job.engine, job.folder, &Settings::new(job.class), &data)? {
        table.add(row, name, value);
    }
    table.add(LOAD_MEMORY, name, system::peak_memory_bytes()? as f64 / 1e6);
    child::report_and_wait(&table)
}

pub fn sustain_stage(job: &Job) -> Result<()> {
    let (data, name) = (Data::new(Keys::Random, job.rows), job.engine.name());
    let store = job.engine.open(job.folder, &Settings::new(job.class))?;
    load::check_sample(&*store, &data, 0)?;
    let [puts, gets] = sustain(&mut *store.session(), &data)?;
    let mut table = Table::default();
    for (tail, worst, nanos) in [(PUT_TAIL, PUT_WORST, puts), (GET_TAIL, GET_WORST, gets)] {
        table.add(tail, name, nanos.value_at_quantile(0.999) as f64 / 1e3);
        table.add(worst, name, nanos.max() as f64 / 1e3);
    }
    table.add(MEMORY, name, system::peak_memory_bytes()? as f64 / 1e6);
    if job.engine != Engine::Fjall {
        table.add(RESIDENT, name, store.resident_bytes()? as f64 / 1e6);
    }
    child::report_and_wait(&table)
}

fn sustained_puts(data: &Data) -> u64 {
    data.rows.min(MAX_SUSTAINED_PUTS)
}

/// Overwrites rows without pause, with gets in between. Returns the latencies of the puts and of the gets.
fn sustain(session: &mut dyn Session, data: &Data) -> Result<[Histogram<u64>; 2]> {
    let (mut puts, mut gets) = (Histogram::new(3)?, Histogram::new(3)?);
    let (mut model, mut rng) = (Model::new(data), fastrand::Rng::with_seed(1));
    load::each_row(data, load::in_load_order(data, 0..sustained_puts(data)), 1, &mut |key, value| {
        let start = Instant::now();
        session.put(key, value)?;
        puts.record(start.elapsed().as_nanos() as u64)?;
        if puts.len() % PUTS_PER_GET == 0 {
            let step = rng.u64(..data.rows);
            let id = stored_id(data.load_order(step));
            let (key, expected) = (data.key(id), model.value_digest(id, u8::from(step < puts.len())));
            let (nanos, answer) = timed(|| session.get(&key))?;
            ensure!(answer == expected, "wrong value for key {}", key.escape_ascii());
            gets.record(nanos as u64)?;
        }
        Ok(())
    })?;
    Ok([puts, gets])
}
