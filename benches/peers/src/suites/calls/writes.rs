//! The calls that write. They follow each other on one database.

use anyhow::{Context, Result, ensure};

use crate::bench::Bench;
use crate::data::{Data, stored_id};
use crate::digest;
use crate::report::Row;
use crate::stores::calls;
use crate::stores::queue::{self, Queue};
use crate::stores::{Engine, open_db};
use crate::work::model::Model;
use crate::work::timing::{on_threads, timed};

const QUEUES: [(Row, u64); 4] = [
    (Row::nanos("pop-1", "pop, 1 consumer"), 1),
    (Row::nanos("pop-2", "pop, 2 consumers"), 2),
    (Row::nanos("pop-4", "pop, 4 consumers"), 4),
    (Row::nanos("pop-8", "pop, 8 consumers"), 8),
];
const BEGIN: Row = Row::nanos("begin", "begin, 2 gets, 2 puts, commit");
const RETAIN: Row = Row::nanos("retain", "retain half of the rows, per row");
const LOAD_DELETES: Row = Row::nanos("load-deletes", "delete the rest by a bulk load, per row");

pub fn measure(bench: &mut Bench) -> Result<()> {
    let data = bench.data.clone();
    for engine in bench.engines.clone() {
        let folder = bench.loaded(engine).and_then(|loaded| bench.writable(&loaded))?;
        let queue = queue::open(engine, folder.path(), &bench.settings)?;
        let mut head = 0;
        for (row, consumers) in QUEUES {
            let (nanos, pops) = time_pops(&*queue, &data, head, consumers)?;
            bench.record(row, engine, nanos / pops as f64);
            head += pops;
        }

        drop(queue);
        let store = calls::open(engine, folder.path(), &bench.settings)?;
        let mut rng = fastrand::Rng::with_seed(1);
        let mut key = || data.key(stored_id(rng.u64(head..data.rows)));
        let pairs: Vec<_> = (0..data.rows / 20).map(|_| [key(), key()]).collect();
        let (nanos, ()) = timed(|| pairs.iter().try_for_each(|[a, b]| store.trade([a, b])))?;
        bench.record(BEGIN, engine, nanos / pairs.len() as f64);

        let keep = |key: &[u8]| key.last().is_some_and(|byte| byte % 2 == 0);
        let left: Vec<_> = (head..data.rows).map(|row| data.key(stored_id(row))).filter(|key| keep(key)).collect();
        let (nanos, removed) = timed(|| store.retain(keep))?;
        let expected = left.iter().fold(0, |sum, key| digest::then(sum, digest::of(key)));
        ensure!(removed == data.rows - head - left.len() as u64 && store.keys()? == expected, "wrong rows are left");
        bench.record(RETAIN, engine, nanos / (data.rows - head) as f64);

        drop(store);
        if engine == Engine::Nopedb {
            let db = open_db(folder.path(), &bench.settings)?;
            let mut loader = db.loader()?;
            let (nanos, _) = timed(|| Ok(left.iter().try_for_each(|key| loader.delete(key)).and(loader.commit())?))?;
            ensure!(db.is_empty()?, "the load has left rows");
            bench.record(LOAD_DELETES, engine, nanos / left.len() as f64);
        }
    }
    Ok(())
}

/// Pops a twentieth of the rows, from the row `head` on. Returns the time and the number of pops.
fn time_pops(queue: &dyn Queue, data: &Data, head: u64, consumers: u64) -> Result<(f64, u64)> {
    let each = data.rows / 20 / consumers;
    let consume = |_| (0..each).map(|_| queue.pop()?.context("the queue is empty")).collect::<Result<Vec<_>>>();
    let (nanos, popped) = timed(|| on_threads(consumers, consume))?;
    let mut popped = popped.concat();
    popped.sort_unstable();
    let mut model = Model::new(data);
    let mut expected: Vec<_> = (head..head + each * consumers).map(|row| model.scan(stored_id(row).., 1)).collect();
    expected.sort_unstable();
    ensure!(popped == expected, "the consumers did not take each row once");
    Ok((nanos, each * consumers))
}
