//! A flood of new rows that soon expire. fjall has no expiry, so it is left out.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::seconds::Seconds;
use super::{Case, Source, Trial};
use crate::data::stored_id;
use crate::report::{COUNT, Row};
use crate::stores::{Class, Engine, Store};
use crate::work::load::{self, BATCH_ROWS};
use crate::{digest, publish, sampling};

pub const CASE: Case = Case {
    name: "expiry",
    title: "a flood of rows that live for 2 s, until the time or the rows run out",
    engines: &[Engine::Nopedb, Engine::Rocksdb],
    class: Class::Small,
    source: Source::Shaped,
    rows: 1_000_000_000,
    seconds: 20.0,
    measure,
    targets: |_| Vec::new(),
};

const MEAN: Row = Row::nanos("write", "batches of 1,000, per row");
const FIRST: Row = Row::nanos("write-first", "the same, in the first second");
const LAST: Row = Row::nanos("write-last", "the same, in the last second");
const WORST: Row = Row::nanos("write-worst", "the same, in the worst second");
const RUNS: Row = Row::new("runs", "most sorted runs", COUNT);

const TIME_TO_LIVE: Duration = Duration::from_secs(2);
/// RocksDB counts a row's age in whole seconds.
const CLOCK_STEP: Duration = Duration::from_secs(1);
const RUNS_INTERVAL: Duration = Duration::from_millis(50);

fn measure(trial: &mut Trial) -> Result<()> {
    trial.settings.time_to_live = Some(TIME_TO_LIVE);
    let store = trial.open()?;
    let (start, seconds) = (Instant::now(), Seconds::start(trial.length));
    // The most runs in each second.
    let mut runs: Vec<u64> = Vec::new();
    let count_runs = || {
        let second = start.elapsed().as_secs() as usize;
        runs.resize(second + 1, 0);
        runs[second] = runs[second].max(store.run_count()?);
        Ok(())
    };
    sampling::during(RUNS_INTERVAL, count_runs, || flood(trial, &*store, &seconds))?;

    let ((mean, worst), counts) = (seconds.mean_and_worst(), seconds.counts());
    trial.record(MEAN, mean);
    for (row, count) in [(FIRST, counts.first()), (LAST, counts.last())] {
        trial.record(row, count.map_or(mean, |&count| 1e9 / count.max(1) as f64));
    }
    trial.record(WORST, worst);
    trial.record(RUNS, runs.iter().copied().max().unwrap_or(0) as f64);

    let lines = counts.iter().zip(runs).enumerate().map(|(second, (rows, runs))| format!("{second}\t{rows}\t{runs}\n"));
    let timeline = format!("second\trows\truns\n{}", lines.collect::<String>());
    publish::save(trial.options, &format!("in-use-expiry-{}-timeline.tsv", trial.engine.name()), &timeline)
}

/// After each batch, its first row must be there. In nopedb, whose expiry is exact, the very first must go in time.
fn flood(trial: &Trial, store: &dyn Store, seconds: &Seconds) -> Result<()> {
    let (data, mut session) = (trial.data, store.session());
    let (oldest_key, mut oldest_written) = (data.key(stored_id(data.load_order(0))), None);
    let writes = load::whole_load(data, 0).enumerate();
    let writes = writes.take_while(|(step, _)| !(*step as u64).is_multiple_of(BATCH_ROWS) || !seconds.is_over());
    load::each_batch(data, BATCH_ROWS, writes.map(|(_, write)| write).fuse(), |keys, values| {
        let start = Instant::now();
        session.write_batch(keys, values)?;
        seconds.add(keys.len() as u64);
        let is_there = session.get(keys[0])? == digest::of(values[0]);
        ensure!(is_there || start.elapsed() + CLOCK_STEP > TIME_TO_LIVE, "a row is gone too soon");
        let is_due = oldest_written.get_or_insert_with(Instant::now).elapsed() > TIME_TO_LIVE + CLOCK_STEP;
        if is_due && trial.engine == Engine::Nopedb {
            ensure!(session.get(&oldest_key)? == digest::ABSENT, "a row has outlived its time");
        }
        Ok(())
    })
}
