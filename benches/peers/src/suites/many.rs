//! Many databases in one process, and many tables in one database. Each case runs in a child process of its own.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nopedb::Resources;

use crate::child::{self, Job};
use crate::data::{Data, Keys};
use crate::options::{Options, Suite, chosen};
use crate::publish;
use crate::report::{COUNT, Row, Table, Target};
use crate::stores::{self, Class, Engine, Settings, Store};
use crate::system;
use crate::work::mixes::HIT;
use crate::work::{load, timing};

const IDLE_DATABASES: usize = 200;
const IDLE_ROWS: u64 = 100;
const IDLE_MEMORY: Row = Row::new("idle-memory", "200 databases of 100 rows: resident memory added", "MB");
const IDLE_THREADS: Row = Row::new("idle-threads", "200 databases of 100 rows: threads", COUNT);

const FEW_TABLES: u64 = 10;
const MANY_TABLES: u64 = 1200;
const FEW_COUNT: Row = Row::new("few-tables", "tables in the database with few", COUNT);
const MANY_COUNT: Row = Row::new("many-tables", "tables in the database with many", COUNT);
const FEW_HIT: Row = Row::nanos("few-hit", "get, present, over few tables");
const MANY_HIT: Row = Row::nanos("many-hit", "get, present, over many tables");
const SLOWDOWN: Row = Row::new("slowdown", "time over many tables against few", "ratio");
/// The least that nopedb accepts.
const MIN_WRITE_BUFFER_BYTES: u64 = 4 << 10;

const BUDGET_DATABASES: usize = 1000;
const BUDGET_BYTES: usize = 256 << 20;
/// The bytes of keys and values written for each of `--rows`, which makes 4 GB by default.
const BUDGET_BYTES_PER_ROW: u64 = 4000;
const BUDGET_BATCH_ROWS: u64 = 100;
const BUDGET_CHECKED_ROWS: u64 = 200;
const BUDGET_WRITTEN: Row = Row::new("budget-written", "1,000 databases under 256 MiB: keys and values written", "MB");
const BUDGET_TIME: Row = Row::new("budget-time", "time of those writes", "s");
const BUDGET_PEAK: Row = Row::new("budget-peak", "peak resident memory", "MB");
const BUDGET_RESIDENT: Row = Row::new("budget-resident", "filters and indexes in memory", "MB");
const BUDGET_SHARE: Row = Row::new("budget-share", "peak without filters and indexes, over the budget", "ratio");

fn targets(row: &str) -> Vec<Target> {
    match row {
        "idle-memory" => vec![Target::AtMost(15.0)],
        "idle-threads" => vec![Target::AtMost(16.0)],
        "slowdown" => vec![Target::AtMost(1.3)],
        "budget-share" => vec![Target::AtMost(1.25)],
        _ => Vec::new(),
    }
}

pub fn run(options: &Options) -> Result<usize> {
    let rows = options.rows.unwrap_or(1_000_000);
    let mut measured = 0;
    for case in options.cases(&["idle", "tables", "budget"], &[])? {
        let (heading, engines): (_, &[Engine]) = match case {
            "idle" => ("Many small databases, with default options", &Engine::LSMS),
            "tables" => ("Many tables", &[Engine::Nopedb]),
            _ => ("Many databases under one budget", &[Engine::Nopedb]),
        };
        let mut table = Table::default();
        for engine in chosen(&options.engines, engines) {
            let folder = publish::scratch(options)?;
            Job { suite: Suite::Many, stage: case, engine, class: Class::Small, rows, folder: folder.path() }
                .run(options, &mut table)?;
        }
        measured += publish::table(options, &format!("many-{case}"), heading, &table, &targets)?;
    }
    Ok(measured)
}

fn numbered_folders(parent: &Path, count: usize) -> impl Iterator<Item = PathBuf> {
    (0..count).map(|number| parent.join(number.to_string()))
}

/// Memory and threads once each database has been written to and read from.
pub fn idle_stage(job: &Job) -> Result<()> {
    let data = Data::new(Keys::Random, IDLE_ROWS);
    // This program links every engine, so its own size is left out.
    let before = system::memory_bytes()?;
    let mut stores = Vec::new();
    for folder in numbered_folders(job.folder, IDLE_DATABASES) {
        let store = job.engine.open_with_defaults(&folder)?;
        load::by_batches(&*store, &data, 0)?;
        load::check_sample(&*store, &data, 0)?;
        stores.push(store);
    }
    let mut table = Table::default();
    table.add(IDLE_MEMORY, job.engine.name(), system::memory_bytes()?.saturating_sub(before) as f64 / 1e6);
    table.add(IDLE_THREADS, job.engine.name(), system::threads()? as f64);
    child::report_and_wait(&table)
}

/// Gets over the same rows, held in few tables and in many.
pub fn tables_stage(job: &Job, options: &Options) -> Result<()> {
    let (data, name) = (Data::new(Keys::Random, job.rows), job.engine.name());
    let mut table = Table::default();
    let mut stores = Vec::new();
    for (row, tables) in [(FEW_COUNT, FEW_TABLES), (MANY_COUNT, MANY_TABLES)] {
        let store = load_as_tables(job.engine, &job.folder.join(row.name), &data, tables)?;
        table.add(row, name, store.table_count()? as f64);
        stores.push(store);
    }
    system::sync_disk(job.folder)?;
    system::read_into_page_cache(job.folder)?;
    let nanos = timing::take_turns(options.rounds.unwrap_or(5), &stores, |store, round| {
        timing::read_round(&**store, &data, HIT.mix, 1, round.into(), options.round())
    })?;
    table.add(FEW_HIT, name, nanos[0]);
    table.add(MANY_HIT, name, nanos[1]);
    table.add(SLOWDOWN, name, nanos[1] / nanos[0]);
    child::report_and_wait(&table)
}

/// Loads `data` as one run of about `tables` tables.
fn load_as_tables(engine: Engine, folder: &Path, data: &Data, tables: u64) -> Result<Box<dyn Store>> {
    // With next to no cache, each get reads from its table's file.
    let settings = Settings { cache_bytes: 1 << 20, ..Settings::new(Class::Small) };
    load::ingest_sorted(&*engine.open(folder, &settings)?, data)?;
    let rewrite = |buffer_bytes: u64| -> Result<Box<dyn Store>> {
        let write_buffer_bytes = buffer_bytes.max(MIN_WRITE_BUFFER_BYTES) as usize;
        let store = engine.open(folder, &Settings { write_buffer_bytes, ..settings })?;
        store.compact()?;
        store.settle()?;
        load::check_sample(&*store, data, 0)?;
        Ok(store)
    };
    // Tables grow in step with the write buffer, so one trial shows how large it must be.
    let trial_bytes = (data.rows * data.value_len as u64 / MANY_TABLES).max(MIN_WRITE_BUFFER_BYTES);
    let trial_tables = rewrite(trial_bytes)?.table_count()?;
    rewrite(trial_bytes * trial_tables / tables)
}

/// The databases take batches in turn, so that all their memtables grow at once.
pub fn budget_stage(job: &Job) -> Result<()> {
    let one_row = Data::new(Keys::Random, 1);
    let bytes_per_row_in_all = ((one_row.key(0).len() + one_row.value_len) * BUDGET_DATABASES) as u64;
    let data = Data { rows: (job.rows * BUDGET_BYTES_PER_ROW).div_ceil(bytes_per_row_in_all), ..one_row };
    let shared = Resources::with_memory(BUDGET_BYTES);
    let folders = numbered_folders(job.folder, BUDGET_DATABASES);
    let stores = folders.map(|folder| stores::open_sharing(&folder, &shared)).collect::<Result<Vec<_>>>()?;
    let (nanos, ()) = timing::timed(|| {
        load::each_batch(&data, BUDGET_BATCH_ROWS, load::whole_load(&data, 0), |keys, values| {
            stores.iter().try_for_each(|store| store.session().write_batch(keys, values))
        })
    })?;
    // The gets also bring in the filters and indexes, so that what is subtracted below is really part of the peak.
    let mut resident = 0;
    for store in &stores {
        let steps = (0..data.rows).step_by(data.rows.div_ceil(BUDGET_CHECKED_ROWS) as usize);
        load::check_rows(&**store, &data, steps.map(|step| data.load_order(step)), 0)?;
        resident += store.resident_bytes()?;
    }
    let peak = system::peak_memory_bytes()?;
    let (mut table, name) = (Table::default(), job.engine.name());
    table.add(BUDGET_WRITTEN, name, (data.rows * bytes_per_row_in_all) as f64 / 1e6);
    table.add(BUDGET_TIME, name, nanos / 1e9);
    table.add(BUDGET_PEAK, name, peak as f64 / 1e6);
    table.add(BUDGET_RESIDENT, name, resident as f64 / 1e6);
    table.add(BUDGET_SHARE, name, peak.saturating_sub(resident) as f64 / BUDGET_BYTES as f64);
    child::report_and_wait(&table)
}
