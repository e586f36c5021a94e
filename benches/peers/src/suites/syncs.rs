//! Unsynced writers that call `sync`, and unsynced writes beside synced ones.

use std::time::Instant;

use anyhow::Result;

use crate::data::{Data, Keys};
use crate::options::{Options, chosen};
use crate::publish::{self, scratch};
use crate::report::{Row, Table};
use crate::stores::{Class, Engine, Settings, Store};
use crate::work::load;
use crate::work::timing::{median, on_threads};

const THREADS: u64 = 16;
const SHARED: Row = Row::nanos("shared", "16 threads, each a put and a sync");
const SYNC_COUNT: Row = Row::new("shared-syncs", "syncs for 1,000 of those puts", "count");
const ALONE: Row = Row::nanos("alone", "unsynced put");
const BESIDE: Row = Row::nanos("beside", "unsynced put, while another thread makes synced ones");

/// How a thread makes its puts durable.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Unsynced,
    CallsSync,
    Synced,
}

/// Runs one thread for each of `manners`. Returns the nanoseconds, and each thread's count of puts.
fn round(options: &Options, store: &dyn Store, manners: &[Manner], version: u8) -> Result<(f64, Vec<usize>)> {
    let (data, threads) = (Data::new(Keys::Random, 10_000_000), manners.len());
    let rows_of = |thread| (thread..data.rows).step_by(threads).map(|step| data.load_order(step));
    let start = Instant::now();
    let counts = on_threads(threads as u64, |thread| {
        let (mut session, mut count) = (store.session(), 0);
        let rows = rows_of(thread).take_while(|_| start.elapsed() < options.round() * 2);
        load::each_row(&data, rows, version, &mut |key, value| {
            count += 1;
            match manners[thread as usize] {
                Manner::Unsynced => session.put(key, value),
                Manner::CallsSync => session.put(key, value).and_then(|()| store.sync()),
                Manner::Synced => store.put_synced(key, value),
            }
        })?;
        Ok(count)
    })?;
    let nanos = start.elapsed().as_nanos() as f64;
    for (thread, &count) in (0..).zip(&counts) {
        load::check_rows(store, &data, rows_of(thread).take(count), version)?;
    }
    Ok((nanos, counts))
}

pub fn run(options: &Options) -> Result<usize> {
    let cases: [(Row, &[Manner]); 3] = [
        (SHARED, &[Manner::CallsSync; THREADS as usize]),
        (ALONE, &[Manner::Unsynced]),
        (BESIDE, &[Manner::Unsynced, Manner::Synced]),
    ];
    let mut table = Table::default();
    for (row, manners) in cases.into_iter().filter(|&(row, _)| options.wants(row)) {
        for engine in chosen(&options.engines, &Engine::LSMS) {
            let folder = scratch(options)?;
            let store = engine.open(folder.path(), &Settings::new(Class::Small))?;
            let (mut samples, mut all_puts) = (Vec::new(), 0);
            for version in 0..options.rounds.unwrap_or(3) {
                let (nanos, counts) = round(options, &*store, manners, version)?;
                let timed = counts.iter().zip(manners).filter(|&(_, &manner)| manner != Manner::Synced);
                let puts: usize = timed.map(|(count, _)| count).sum();
                samples.push(nanos / puts as f64);
                all_puts += puts;
            }
            table.add(row, engine.name(), median(samples));
            if row.name == SHARED.name && engine == Engine::Nopedb {
                table.add(SYNC_COUNT, engine.name(), 1000.0 * store.stats()?.syncs as f64 / all_puts as f64);
            }
        }
    }
    publish::table(options, "syncs", "Shared syncs and mixed durability", &table, &|_| Vec::new())
}
