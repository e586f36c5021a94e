//! Work that is cheap only if nopedb remembers what earlier scans have found. The peers are not in this case.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nopedb::{Batch, Db, Keyspace};

use crate::bench::Bench;
use crate::report::Row;
use crate::stores::{Engine, open_db};
use crate::work::timing::{on_threads, timed};

const POP: Row = Row::nanos("dead-pop", "pop behind 3 tombstones a row, 4 consumers, a writer elsewhere");
const SWAP: Row = Row::nanos("dead-swap", "the same by a scan and compare_and_swap");
const DRAIN: Row = Row::nanos("drain", "in one transaction, scan for the first row and delete it");
const SNAPSHOTS: Row = Row::nanos("snapshots", "scan of 10 rows, in turn over 32 snapshots of one memtable");
const LONG_COMMIT: Row = Row::new("long-commit", "commit after 1,000 gets and 10 flushes", "ms");

const CONSUMERS: u64 = 4;
const QUEUE_TIME: Duration = Duration::from_secs(3);

type Case = fn(&Db, u64) -> Result<f64>;

pub fn measure(bench: &mut Bench) -> Result<()> {
    let cases: [(Row, Case); 5] = [
        (POP, |db, rows| dead_queue(db, rows, |queue| Ok(queue.pop_first()?.is_some()))),
        (SWAP, |db, rows| dead_queue(db, rows, take_by_swap)),
        (DRAIN, drain),
        (SNAPSHOTS, snapshots),
        (LONG_COMMIT, long_commit),
    ];
    for (row, case) in cases {
        for engine in bench.engines_for(row, &[Engine::Nopedb]) {
            let folder = bench.scratch()?;
            let figure = case(&open_db(folder.path(), &bench.settings)?, bench.data.rows)?;
            bench.record(row, engine, figure);
        }
    }
    Ok(())
}

fn take_by_swap(queue: &Keyspace) -> Result<bool> {
    while let Some((key, value)) = queue.iter().next().transpose()? {
        if queue.compare_and_swap(key, Some(value), None::<&[u8]>)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The time of a pop, with the first walk over the tombstones.
fn dead_queue(db: &Db, rows: u64, take: fn(&Keyspace) -> Result<bool>) -> Result<f64> {
    let (queue, elsewhere, dead) = (db.keyspace("queue")?, db.keyspace("elsewhere")?, 3 * rows);
    // Large live rows keep the dead ones a small share of the bytes, so that compaction leaves them.
    let mut rng = fastrand::Rng::with_seed(1);
    let value = |number| (0..if number < dead { 0 } else { 500 }).map(|_| rng.u8(..)).collect::<Vec<_>>();
    queue.ingest((0..dead + rows).map(u64::to_be_bytes).zip((0..).map(value)))?;
    let mut loader = db.loader()?;
    loader.select("queue")?;
    (0..dead).try_for_each(|number| loader.delete(number.to_be_bytes()))?;
    loader.commit()?;

    let (start, pops, is_over) = (Instant::now(), AtomicU64::new(0), AtomicBool::new(false));
    on_threads(1 + CONSUMERS, |thread| {
        let mut rng = fastrand::Rng::with_seed(thread);
        while !is_over.load(Relaxed) && start.elapsed() < QUEUE_TIME {
            if thread == 0 {
                elsewhere.put(rng.u64(..).to_be_bytes(), [0; 200])?;
            } else if take(&queue)? {
                pops.fetch_add(1, Relaxed);
            } else {
                is_over.store(true, Relaxed);
            }
        }
        Ok(())
    })?;
    let (nanos, pops) = (start.elapsed().as_nanos() as f64, pops.into_inner());
    ensure!(queue.len()? == rows - pops, "rows were lost or taken twice");
    Ok(nanos / pops as f64)
}

fn drain(db: &Db, rows: u64) -> Result<f64> {
    let rows = db.ingest((0..rows / 10).map(|number| (number.to_be_bytes(), [0; 100])))?;
    let (nanos, ()) = timed(|| {
        let tx = db.begin()?;
        while let Some(key) = tx.iter().keys().next() {
            tx.delete(key?)?;
        }
        Ok(tx.commit()?)
    })?;
    ensure!(db.is_empty()?, "the transaction has left rows");
    Ok(nanos / rows as f64)
}

fn snapshots(db: &Db, rows: u64) -> Result<f64> {
    let (mut rng, mut snapshots) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..32 {
        let mut batch = Batch::new();
        (0..rows / 100).for_each(|_| batch.put(rng.u64(..).to_be_bytes(), [0; 100]));
        db.write(batch)?;
        snapshots.push(db.snapshot());
    }
    // This sorts the memtable as one, so that each older snapshot has to pass newer keys.
    db.iter().next().context("no row")??;
    let scans = 20_000;
    let (nanos, ()) = timed(|| {
        for snapshot in snapshots.iter().cycle().take(scans) {
            let from = rng.u64(..u64::MAX / 2).to_be_bytes();
            ensure!(snapshot.range(from..).keys().take(10).count() == 10 || rows < 10_000, "a scan ended early");
        }
        Ok(())
    })?;
    Ok(nanos / scans as f64)
}

fn long_commit(db: &Db, rows: u64) -> Result<f64> {
    db.ingest((0..rows).map(|number| (number.to_be_bytes(), [0; 100])))?;
    let tx = db.begin()?;
    (0..1_000).try_for_each(|step| tx.get((step * rows / 1_000).to_be_bytes()).map(drop))?;
    tx.put("result", "")?;
    (0..10).try_for_each(|_| db.put("elsewhere", "").and_then(|()| db.flush()))?;
    Ok(timed(|| Ok(tx.commit()?))?.0 / 1e6)
}
