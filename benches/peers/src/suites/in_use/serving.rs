//! Reads beside a steady writer, straight after every row has been overwritten.
//!
//! The rows are loaded at version 1 and overwritten with version 0, which is what a script expects. The writer puts
//! version 0 again. That costs an engine as much as a new value, and leaves each read one right answer.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Case, Source, Trial, pace};
use crate::report::{Row, Target};
use crate::stores::{Class, Engine, Store};
use crate::system;
use crate::work::load;
use crate::work::mixes::{HIT, MISS, SEEK, Workload};
use crate::work::script::Script;
use crate::work::timing::{self, timed};

pub const CASE: Case = Case {
    name: "serving",
    title: "overwritten rows, and a writer at 5 MB/s beside the reader",
    engines: &Engine::LSMS,
    class: Class::Small,
    source: Source::Shaped,
    rows: 20_000_000,
    // The writer needs 13 s for a memtable, so the reads meet it at every size, and meet its flush.
    seconds: 15.0,
    measure,
    targets,
};
pub const JSON: Case = Case {
    name: "json",
    title: "overwritten rows of real JSON, and a writer at 5 MB/s beside the reader",
    source: Source::Real("json"),
    rows: 500_000,
    ..CASE
};
pub const URLS: Case = Case {
    name: "urls",
    title: "overwritten real URLs, and a writer at 5 MB/s beside the reader",
    source: Source::Real("urls"),
    rows: 5_000_000,
    ..CASE
};

const PUT: Row = Row::nanos("put", "a put of that writer");
const OVERWRITE: Row = Row::nanos("overwrite", "the overwrites before, in batches, per row");
const RUNS: Row = Row::new("runs", "sorted runs during the reads, mean", "runs");

fn targets(row: &str) -> Vec<Target> {
    match row {
        "miss" => vec![Target::Best(10.0)],
        "hit" => vec![Target::Best(5.0)],
        "seek" => vec![Target::Best(4.0)],
        "memory" => vec![Target::Peer(Engine::Rocksdb.name(), 0.8)],
        _ => Vec::new(),
    }
}

fn measure(trial: &mut Trial) -> Result<()> {
    let (data, store) = (trial.data, trial.open_filled(1)?);
    let (overwriting, ()) = timed(|| load::by_batches(&*store, data, 0))?;
    system::read_into_page_cache(trial.folder)?;
    let put = |key: &[u8], value: &[u8]| store.session().put(key, value);
    let (put_nanos, ()) = pace::beside_writer(data, put, || read_in_turns(trial, &*store))?;
    trial.record(PUT, put_nanos);
    trial.record(OVERWRITE, overwriting / data.rows as f64);
    Ok(())
}

/// The kinds of read take short turns, so that each meets every state of the database. A figure is a mean over all its
/// calls, as a median would hide the stalls.
fn read_in_turns(trial: &mut Trial, store: &dyn Store) -> Result<()> {
    let wanted = [MISS, HIT, SEEK].into_iter().filter(|workload| trial.options.wants(workload.row));
    let mut totals: Vec<(Workload, u64, Duration)> = wanted.map(|workload| (workload, 0, Duration::ZERO)).collect();
    let (mut script, mut runs) = (Script::new(trial.data, 1), Vec::new());
    let start = Instant::now();
    while runs.is_empty() || (start.elapsed() < trial.length && !totals.is_empty()) {
        runs.push(store.run_count()?);
        for (workload, calls, spent) in &mut totals {
            let turn = timing::play_for(store, &mut script, workload.mix, u64::MAX, trial.options.round())?;
            *calls += turn.0;
            *spent += turn.1;
        }
    }
    for (workload, calls, spent) in totals {
        trial.record(workload.row, spent.as_nanos() as f64 / calls as f64);
    }
    trial.record(RUNS, runs.iter().sum::<u64>() as f64 / runs.len() as f64);
    Ok(())
}
