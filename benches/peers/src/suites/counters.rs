//! `increment` and `update` beside RocksDB's merge operator: on hot keys, on cold ones, and on one synced key.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::data::{Data, Keys, absent_id, stored_id};
use crate::options::Options;
use crate::publish::{self, scratch};
use crate::report::{Row, Table, Target};
use crate::stores::counters::{Counters, Method};
use crate::stores::{Class, Engine, Settings};
use crate::system;
use crate::work::timing::{median, on_threads, take_turns, timed};

const HOT_KEYS: u64 = 1000;
const SYNCED_THREADS: u64 = 64;
/// Calls are drawn this many at a time, while the clock is stopped.
const DRAWN_CALLS: usize = 256;
/// RocksDB runs with each of these, and a row takes its best figure.
const MERGES: [Method; 3] =
    [Method::Merge { max_successive: 0 }, Method::Merge { max_successive: 4 }, Method::Merge { max_successive: 32 }];

/// Each with nopedb's method and the percentage of calls that are gets.
const HOT: [(Row, Method, u8); 4] = [
    (Row::nanos("hot", "1,000 keys, no gets"), Method::Increment, 0),
    (Row::nanos("hot-10", "1,000 keys, 10% gets"), Method::Increment, 10),
    (Row::nanos("hot-50", "1,000 keys, 50% gets"), Method::Increment, 50),
    (Row::nanos("hot-update", "1,000 keys, 10% gets, by update"), Method::Update, 10),
];
const SYNCED: [(Row, Method); 4] = [
    (Row::nanos("synced", "one key, 64 synced threads"), Method::Increment),
    (Row::nanos("synced-update", "the same by update"), Method::Update),
    (Row::nanos("synced-tx", "the same by transaction"), Method::Transaction),
    (Row::nanos("synced-swap", "the same by get and compare_and_swap"), Method::Swap),
];
const COLD: [(Row, u8); 3] = [
    (Row::nanos("cold", "cold keys, no gets, settled"), 0),
    (Row::nanos("cold-10", "cold keys, 10% gets, settled"), 10),
    (Row::nanos("cold-50", "cold keys, 50% gets, settled"), 50),
];
const COLD_NEW: Row = Row::nanos("cold-new", "new keys among the cold ones, settled");
const COLD_DEVICE: Row = Row::nanos("cold-device", "cold keys, not in the page cache, no gets");
/// Few enough that hardly any of them finds its page read by an earlier one.
const DEVICE_CALLS: u64 = 2000;

/// The counters of one database, with what each should hold.
struct Tally {
    data: Data,
    id_of: fn(u64) -> u64,
    counts: Vec<u32>,
    rng: fastrand::Rng,
}

impl Tally {
    fn new(rows: u64, id_of: fn(u64) -> u64, first_count: u32) -> Self {
        let counts = vec![first_count; rows as usize];
        Self { data: Data::new(Keys::Random, rows), id_of, counts, rng: fastrand::Rng::with_seed(rows) }
    }

    /// Makes `calls` calls or stops after `limit`, and returns the nanoseconds and the calls made.
    fn play(&mut self, counters: &dyn Counters, get_percent: u8, calls: u64, limit: Duration) -> Result<(f64, f64)> {
        counters.prepare_thread();
        let (mut nanos, mut made) = (0.0, 0);
        while made < calls && nanos < limit.as_nanos() as f64 {
            let drawn = Vec::from_iter((0..DRAWN_CALLS).map(|_| self.draw(get_percent)));
            let call = |(key, expected): &(Vec<u8>, Option<u32>)| match *expected {
                Some(expected) => check(counters, key, expected.into()),
                None => counters.add_one(key),
            };
            nanos += timed(|| drawn.iter().try_for_each(call))?.0;
            made += DRAWN_CALLS as u64;
        }
        Ok((nanos, made as f64))
    }

    /// A key, and for a get its right answer.
    fn draw(&mut self, get_percent: u8) -> (Vec<u8>, Option<u32>) {
        let (row, is_get) = (self.rng.u64(..self.data.rows), self.rng.u8(..100) < get_percent);
        let count = &mut self.counts[row as usize];
        *count += u32::from(!is_get);
        (self.data.key((self.id_of)(row)), is_get.then_some(*count))
    }

    fn check_sample(&self, counters: &dyn Counters) -> Result<()> {
        let mut rows = (0..self.data.rows).step_by(self.data.rows.div_ceil(10_000) as usize);
        rows.try_for_each(|row| check(counters, &self.data.key((self.id_of)(row)), self.counts[row as usize].into()))
    }
}

fn check(counters: &dyn Counters, key: &[u8], expected: u64) -> Result<()> {
    let count = counters.count(key)?;
    ensure!(count == expected, "a count is {count}, not {expected}");
    Ok(())
}

/// nopedb by `ours` and RocksDB by each of `theirs`, as far as they were asked for.
fn contenders(options: &Options, ours: Method, theirs: &[Method]) -> Vec<(Engine, Method)> {
    let all = [(Engine::Nopedb, ours)].into_iter().chain(theirs.iter().map(|&method| (Engine::Rocksdb, method)));
    all.filter(|(engine, _)| options.engines.is_empty() || options.engines.contains(engine)).collect()
}

fn hot(options: &Options, table: &mut Table) -> Result<()> {
    for (row, ours, get_percent) in HOT.into_iter().filter(|&(row, ..)| options.wants(row)) {
        let mut subjects = Vec::new();
        for (engine, method) in contenders(options, ours, &MERGES) {
            let folder = scratch(options)?;
            let counters = method.open(folder.path(), &Settings::new(Class::Small))?;
            subjects.push((engine, counters, RefCell::new(Tally::new(HOT_KEYS, stored_id, 0)), folder));
        }
        let medians = take_turns(options.rounds.unwrap_or(3), &subjects, |(_, counters, tally, _), _| {
            let (nanos, calls) = tally.borrow_mut().play(&**counters, get_percent, u64::MAX, options.round() * 2)?;
            Ok(nanos / calls)
        })?;
        for ((engine, counters, tally, _), nanos) in subjects.iter().zip(medians) {
            tally.borrow().check_sample(&**counters)?;
            table.add(row, engine.name(), nanos);
        }
    }
    Ok(())
}

fn synced(options: &Options, table: &mut Table) -> Result<()> {
    for (row, ours) in SYNCED.into_iter().filter(|&(row, _)| options.wants(row)) {
        let theirs = if matches!(ours, Method::Increment) { &MERGES[..1] } else { &[] };
        for (engine, method) in contenders(options, ours, theirs) {
            let folder = scratch(options)?;
            let counters = method.open(folder.path(), &Settings { synced: true, ..Settings::new(Class::Small) })?;
            let round = |number| contend(&*counters, &[number], options.round() * 3);
            table.add(row, engine.name(), median((0..options.rounds.unwrap_or(3)).map(round).collect::<Result<_>>()?));
        }
    }
    Ok(())
}

/// Nanoseconds for each increment of the new `key`, by the wall clock.
fn contend(counters: &dyn Counters, key: &[u8], length: Duration) -> Result<f64> {
    let start = Instant::now();
    let counts = on_threads(SYNCED_THREADS, |_| {
        counters.prepare_thread();
        let mut calls = (0..).take_while(|_| start.elapsed() < length);
        calls.try_fold(0, |count, _| counters.add_one(key).map(|()| count + 1))
    })?;
    let (nanos, total) = (start.elapsed().as_nanos() as f64, counts.iter().sum());
    check(counters, key, total)?;
    Ok(nanos / total as f64)
}

fn cold(options: &Options, rows: u64, table: &mut Table) -> Result<()> {
    // Hardly a cold key is written twice to one memtable, so folding operands there would gain RocksDB nothing.
    for (engine, method) in contenders(options, Method::Increment, &MERGES[..1]) {
        let folder = scratch(options)?;
        let counters = method.open(folder.path(), &Settings::new(Class::Small))?;
        let (mut stored, mut new) = (Tally::new(rows, stored_id, 1), Tally::new(rows, absent_id, 0));
        counters.load(&mut (0..rows).map(|row| stored.data.key(stored_id(row))))?;
        counters.settle()?;
        // This also loads the filters and indexes.
        stored.check_sample(&*counters)?;

        if options.wants(COLD_DEVICE) {
            system::drop_from_page_cache(folder.path())?;
            let (nanos, calls) = stored.play(&*counters, 0, DEVICE_CALLS, Duration::MAX)?;
            table.add(COLD_DEVICE, engine.name(), nanos / calls);
        }
        let mut measure = |row, tally: &mut Tally, get_percent| {
            if options.wants(row) {
                system::read_into_page_cache(folder.path())?;
                let (nanos, calls) = tally.play(&*counters, get_percent, rows / 10, Duration::MAX)?;
                let (settling, ()) = timed(|| counters.settle())?;
                tally.check_sample(&*counters)?;
                table.add(row, engine.name(), (nanos + settling) / calls);
            }
            anyhow::Ok(())
        };
        COLD.into_iter().try_for_each(|(row, get_percent)| measure(row, &mut stored, get_percent))?;
        measure(COLD_NEW, &mut new, 0)?;
    }
    Ok(())
}

pub fn run(options: &Options) -> Result<usize> {
    let (rows, mut table) = (options.rows.unwrap_or(20_000_000), Table::default());
    for case in options.cases(&["hot", "synced", "cold"], &[])? {
        match case {
            "hot" => hot(options, &mut table),
            "synced" => synced(options, &mut table),
            _ => cold(options, rows, &mut table),
        }?;
    }
    let targets = |row: &str| match row {
        "hot" | "hot-10" | "hot-50" => vec![Target::Best(2.0)],
        "synced" => vec![Target::AtMost(10_000.0)],
        _ => Vec::new(),
    };
    publish::table(options, "counters", &format!("Counters; {} cold keys", publish::count(rows)), &table, &targets)
}
