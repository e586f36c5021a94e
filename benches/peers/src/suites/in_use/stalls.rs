//! The slowest calls of a long churn: one thread overwrites rows without pause, and another makes steady gets.
//!
//! The writes are numbered, and the load made the first `rows` of them. Each `rows` writes are a pass, which gives
//! every row the pass's number as its version. So a get must find the version of a write that it knows to be done, or
//! that of a later pass.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

use super::{Case, Source, Trial, pace};
use crate::data::{Data, stored_id};
use crate::report::{Row, Target};
use crate::stores::{Class, Engine};
use crate::work::load::RowVersion;
use crate::work::model::Model;
use crate::work::timing::timed;

pub const CASE: Case = Case {
    name: "stalls",
    title: "overwrites without pause, and 20,000 gets a second",
    engines: &Engine::LSMS,
    class: Class::Small,
    source: Source::Shaped,
    rows: 20_000_000,
    seconds: 600.0,
    measure,
    targets,
};

const GETS_PER_SECOND: f64 = 20_000.0;

fn targets(row: &str) -> Vec<Target> {
    match row {
        "put-tail" | "put-worst" | "get-tail" | "get-worst" => vec![Target::Peer(Engine::Rocksdb.name(), 1.0)],
        "memory" => vec![Target::Peer(Engine::Rocksdb.name(), 0.8)],
        _ => Vec::new(),
    }
}

fn write_numbered(data: &Data, number: u64) -> RowVersion {
    let version = (number / data.rows) as u8;
    (data.overwrite_order(number % data.rows, version), version)
}

fn measure(trial: &mut Trial) -> Result<()> {
    let (data, store) = (trial.data, trial.open_filled(0)?);
    let (mut puts, mut gets) = (Histogram::<u64>::new(3)?, Histogram::<u64>::new(3)?);
    let done = AtomicU64::new(data.rows);

    let (mut model, mut rng) = (Model::new(data), fastrand::Rng::with_seed(1));
    let get = || {
        let known = done.load(Ordering::Acquire) - 1 - rng.u64(..data.rows);
        let id = stored_id(write_numbered(data, known).0);
        let (key, mut session) = (data.key(id), store.session());
        let (nanos, answer) = timed(|| session.get(&key))?;
        let mut passes = known / data.rows..=done.load(Ordering::Acquire) / data.rows;
        ensure!(passes.any(|pass| answer == model.value_digest(id, pass as u8)), "wrong value for row {id}");
        gets.record(nanos as u64)?;
        Ok(1.0)
    };
    pace::beside(GETS_PER_SECOND, get, || {
        let (mut session, mut key, mut value) = (store.session(), Vec::new(), Vec::new());
        let (start, mut number) = (Instant::now(), data.rows);
        while start.elapsed() < trial.length {
            let (row, version) = write_numbered(data, number);
            key.clear();
            value.clear();
            data.push_key(stored_id(row), &mut key);
            data.push_value(stored_id(row), version, &mut value);
            puts.record(timed(|| session.put(&key, &value))?.0 as u64)?;
            number += 1;
            done.store(number, Ordering::Release);
        }
        Ok(())
    })?;

    for (call, nanos) in [("put", puts), ("get", gets)] {
        let tail = nanos.value_at_quantile(0.999) as f64;
        for (name, title, figure) in
            [("mean", "mean", nanos.mean()), ("tail", "p99.9", tail), ("worst", "worst", nanos.max() as f64)]
        {
            trial.record(Row::new(&format!("{call}-{name}"), &format!("{call}, {title}"), "µs"), figure / 1e3);
        }
    }
    Ok(())
}
