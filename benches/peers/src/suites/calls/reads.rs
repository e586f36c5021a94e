//! The calls that only read, on a settled database.

use std::hint::black_box;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use nopedb::{Batch, Db};

use super::OWN_SCAN;
use crate::bench::Bench;
use crate::data::{Data, absent_id, stored_id};
use crate::digest;
use crate::report::Row;
use crate::stores::{Engine, calls, open_db};
use crate::work::model::Model;
use crate::work::timing::{median, timed};

const LEN: Row = Row::new("len", "count all rows", "ms");
const LEN_CHANGED: Row = Row::new("len-changed", "the same after 5% new, 5% overwritten and 1% deleted rows", "ms");
const KEYS: Row = Row::nanos("keys", "scan of keys, per key");
const SEEK: Row = Row::nanos("seek", "seek 100 rows ahead");
const PAGE: Row = Row::nanos("page", "100 rows after a random key");
const EXPIRES_AT: Row = Row::nanos("expires-at", "a random key's deadline");
const ESTIMATE: Row = Row::nanos("estimate", "estimate of a random range");
const ERROR: Row = Row::new("error", "worst error in keys, over ranges from 1,000 rows up", "%");
const ERROR_CHANGED: Row = Row::new("error-changed", "the same after those changes", "%");

const PAGE_ROWS: usize = 100;
const CALLS: u64 = 2_000;

pub fn measure(bench: &mut Bench) -> Result<()> {
    for engine in bench.engines.clone() {
        for folder in bench.databases(engine)? {
            beside_peers(bench, engine, &folder)?;
        }
    }
    if bench.engines.contains(&Engine::Nopedb) {
        let folder = bench.loaded(Engine::Nopedb).and_then(|loaded| bench.writable(&loaded))?;
        ours_alone(bench, &open_db(folder.path(), &bench.settings)?)?;
    }
    Ok(())
}

/// The median nanoseconds of `work`, which must give `expected` each time. A first round is not timed.
fn time_checked(bench: &Bench, expected: u64, work: impl Fn() -> Result<u64>) -> Result<f64> {
    let round = |_| {
        let (nanos, answer) = timed(&work)?;
        ensure!(answer == expected, "a call gave {answer}, not {expected}");
        Ok(nanos)
    };
    Ok(median((0..=bench.rounds).map(round).collect::<Result<Vec<_>>>()?.split_off(1)))
}

/// Ranges of rows, whose lengths are spread evenly over the powers of ten.
fn random_ranges(data: &Data) -> Vec<Range<u64>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let range = |_| {
        let len = (1e3 * (data.rows as f64 / 1e3).powf(rng.f64())) as u64;
        let start = rng.u64(..data.rows.saturating_sub(len).max(1));
        start..(start + len).min(data.rows - 1)
    };
    (0..CALLS).map(range).collect()
}

fn beside_peers(bench: &mut Bench, engine: Engine, folder: &Path) -> Result<()> {
    let (store, data) = (calls::open(engine, folder, &bench.settings)?, bench.data.clone());
    let key = |row| data.key(stored_id(row));
    let digest_of =
        |rows: &mut dyn Iterator<Item = u64>| rows.fold(0, |sum, row| digest::then(sum, digest::of(&key(row))));

    bench.record(LEN, engine, time_checked(bench, data.rows, || store.len())? / 1e6);
    let all_keys = digest_of(&mut (0..data.rows));
    bench.record(KEYS, engine, time_checked(bench, all_keys, || store.keys())? / data.rows as f64);

    let passed = (0..data.rows - 1).step_by(100);
    let targets: Vec<_> = passed.clone().map(|row| data.key(absent_id(row))).collect();
    let found = digest_of(&mut passed.map(|row| row + 1));
    bench.record(SEEK, engine, time_checked(bench, found, || store.seek_each(&targets))? / targets.len() as f64);

    let ranges = random_ranges(&data);
    let edges: Vec<_> = ranges.iter().map(|rows| (key(rows.start), key(rows.end))).collect();
    let page = |rows: &Range<u64>| Model::new(&data).scan(stored_id(rows.start + 1)..data.ids(), PAGE_ROWS);
    let pages = || edges.iter().try_fold(0, |sum, (key, _)| Ok(digest::then(sum, store.page_after(key, PAGE_ROWS)?)));
    bench.record(
        PAGE,
        engine,
        time_checked(bench, ranges.iter().map(page).fold(0, digest::then), pages)? / CALLS as f64,
    );

    if engine != Engine::Fjall {
        let estimates =
            || edges.iter().map(|(from, until)| Ok(u64::from(store.estimate_bytes(from, until)? > 0))).sum();
        bench.record(ESTIMATE, engine, time_checked(bench, CALLS, estimates)? / CALLS as f64);
    }
    Ok(())
}

fn ours_alone(bench: &mut Bench, db: &Db) -> Result<()> {
    let data = bench.data.clone();
    let keys: Vec<_> = random_ranges(&data).iter().map(|rows| data.key(stored_id(rows.start))).collect();
    let deadlines = || keys.iter().map(|key| Ok(u64::from(db.expires_at(key)?.is_some()))).sum();
    bench.record(EXPIRES_AT, Engine::Nopedb, time_checked(bench, 0, deadlines)? / CALLS as f64);
    count_and_estimate(bench, db, [LEN, ERROR], data.rows)?;

    let mut rows = data.rows;
    for first in (0..data.rows).step_by(10_000) {
        let mut batch = Batch::new();
        for step in first..data.rows.min(first + 10_000) {
            let row = data.load_order(step);
            match step % 100 {
                0..5 => batch.put(data.key(absent_id(row)), [step as u8; 100]),
                5..10 => batch.put(data.key(stored_id(row)), [step as u8; 100]),
                10 => batch.delete(data.key(stored_id(row))),
                _ => {}
            }
            rows = rows + u64::from(step % 100 < 5) - u64::from(step % 100 == 10);
        }
        db.write(batch)?;
    }
    db.flush()?;
    db.wait_idle()?;
    ensure!(db.stats().runs.len() > 1, "the changes were to stay in a run of their own");
    count_and_estimate(bench, db, [LEN_CHANGED, ERROR_CHANGED], rows)
}

fn count_and_estimate(bench: &mut Bench, db: &Db, [len, error]: [Row; 2], rows: u64) -> Result<()> {
    let scan = || {
        let (mut scan, mut count) = (db.iter(), 0);
        while black_box(scan.next_ref()?).is_some() {
            count += 1;
        }
        Ok(count)
    };
    if bench.options.wants(len) {
        bench.record(len, Engine::Nopedb, time_checked(bench, rows, || Ok(db.len()?))? / 1e6);
        let nanos = time_checked(bench, rows, scan)?;
        bench.table.add(len, OWN_SCAN, nanos / 1e6);
    }
    let mut worst = 0.0_f64;
    for rows in &random_ranges(&bench.data)[..500] {
        let range = bench.data.key(stored_id(rows.start))..bench.data.key(stored_id(rows.end));
        let (estimated, exact) = (db.estimate(range.clone())?.keys, db.range(range).len()?);
        worst = worst.max(estimated.abs_diff(exact) as f64 / exact as f64);
    }
    bench.record(error, Engine::Nopedb, worst * 100.0);
    Ok(())
}
