//! 1,000 tasks on one thread: nopedb's async calls, beside `spawn_blocking` over RocksDB and fjall.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use nopedb::{Batch, Db};
use tokio::runtime::Builder;
use tokio::task::{JoinSet, spawn_blocking};

use crate::data::{Data, Keys, absent_id, stored_id};
use crate::digest;
use crate::options::{Options, chosen};
use crate::publish::{self, scratch};
use crate::report::{Row, Table, Target};
use crate::stores::{self, Class, Engine, Settings, Store};
use crate::work::load;
use crate::work::timing::median;

const TASKS: u64 = 1000;
/// The peers run with each of these limits on blocking threads, and a row takes the best figure. 512 is tokio's own.
const BLOCKING_THREADS: [usize; 3] = [512, 64, 4];
/// Their blocks fit in the cache.
const CACHED_ROWS: u64 = 20_000;

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Write,
    Claim,
    GetAbsent,
    GetCached,
    Get,
}

/// Each with whether it is synced.
const ROWS: [(Row, Call, bool); 6] = [
    (Row::nanos("write", "synced write"), Call::Write, true),
    (Row::nanos("claim", "synced put if absent"), Call::Claim, true),
    (Row::nanos("write-logged", "unsynced write"), Call::Write, false),
    (Row::nanos("miss", "get, absent"), Call::GetAbsent, false),
    (Row::nanos("cached", "get, present in the cache"), Call::GetCached, false),
    (Row::nanos("hit", "get, present, mostly not in the cache"), Call::Get, false),
];

#[derive(Clone)]
enum Subject {
    Async(Db),
    Blocking(Arc<dyn Store>),
}

impl Subject {
    async fn get(&self, key: Vec<u8>) -> Result<u64> {
        match self.clone() {
            Self::Async(db) => Ok(digest::found(db.get_async(key).await?.as_deref())),
            Self::Blocking(store) => spawn_blocking(move || store.session().get(&key)).await?,
        }
    }

    /// Returns whether the key was stored.
    async fn put(&self, call: Call, key: Vec<u8>, value: Vec<u8>) -> Result<bool> {
        match self.clone() {
            Self::Async(db) if call == Call::Claim => Ok(db.put_if_absent_async(key, value).await?),
            Self::Async(db) => {
                let mut batch = Batch::new();
                batch.put(key, value);
                Ok(db.write_async(batch).await.map(|()| true)?)
            }
            Self::Blocking(store) if call == Call::Claim => {
                spawn_blocking(move || store.session().claim(&key, &value)).await?
            }
            Self::Blocking(store) => spawn_blocking(move || store.session().put(&key, &value).map(|()| true)).await?,
        }
    }
}

fn value_of(data: &Data, id: u64) -> Vec<u8> {
    let mut value = Vec::new();
    data.push_value(id, 0, &mut value);
    value
}

/// One task's calls until `end`; returns how many. Each write is of a key that no task or round has used.
async fn task(subject: Subject, call: Call, data: Data, number: u64, end: Instant) -> Result<u64> {
    let (mut rng, mut count, mut last_written) = (fastrand::Rng::with_seed(number), 0, None);
    while Instant::now() < end {
        count += 1;
        let id = stored_id(rng.u64(..if call == Call::GetCached { CACHED_ROWS.min(data.rows) } else { data.rows }));
        let is_right = match call {
            Call::Write | Call::Claim => {
                let key = [data.key(id), (number << 32 | count).to_be_bytes().into()].concat();
                last_written = Some((key.clone(), id));
                subject.put(call, key, value_of(&data, id)).await?
            }
            Call::GetAbsent => subject.get(data.key(id + absent_id(0))).await? == digest::ABSENT,
            Call::GetCached | Call::Get => subject.get(data.key(id)).await? == digest::of(&value_of(&data, id)),
        };
        ensure!(is_right, "a wrong answer for id {id}");
    }
    if let Some((key, id)) = last_written {
        ensure!(subject.get(key).await? == digest::of(&value_of(&data, id)), "a write is lost");
    }
    Ok(count)
}

/// Nanoseconds a call, by the wall clock. Round 0 only starts the threads and fills the cache.
fn measure(options: &Options, subject: &Subject, call: Call, data: &Data, blocking_threads: usize) -> Result<f64> {
    let runtime = Builder::new_current_thread().max_blocking_threads(blocking_threads).build()?;
    let round = |round: u8| {
        let start = Instant::now();
        let end = start + options.round() * 2;
        let first = (blocking_threads as u64 * 256 + u64::from(round)) * TASKS;
        let tasks = (first..first + TASKS).map(|number| task(subject.clone(), call, data.clone(), number, end));
        let counts = runtime.block_on(async { JoinSet::from_iter(tasks).join_all().await });
        let calls = counts.into_iter().sum::<Result<u64>>()?;
        Ok(start.elapsed().as_nanos() as f64 / calls as f64)
    };
    let samples = (0..=options.rounds.unwrap_or(3)).map(round).collect::<Result<Vec<_>>>()?;
    Ok(median(samples[1..].to_vec()))
}

pub fn run(options: &Options) -> Result<usize> {
    let data = Data::new(Keys::Random, options.rows.unwrap_or(1_000_000));
    let mut table = Table::default();
    for engine in chosen(&options.engines, &Engine::LSMS) {
        for (row, call, synced) in ROWS.into_iter().filter(|&(row, ..)| options.wants(row)) {
            let (folder, settings) = (scratch(options)?, Settings { synced, ..Settings::new(Class::Small) });
            let store = engine.open(folder.path(), &settings)?;
            if call != Call::Write {
                load::ingest_sorted(&*store, &data)?;
                store.settle()?;
            }
            let (subject, limits) = if engine == Engine::Nopedb {
                drop(store);
                (Subject::Async(stores::open_db(folder.path(), &settings)?), &BLOCKING_THREADS[..1])
            } else {
                (Subject::Blocking(store.into()), &BLOCKING_THREADS[..])
            };
            for &blocking_threads in limits {
                table.add(row, engine.name(), measure(options, &subject, call, &data, blocking_threads)?);
            }
        }
    }
    let targets = |row: &str| if matches!(row, "write" | "claim") { vec![Target::Best(3.0)] } else { Vec::new() };
    let heading = format!("1,000 tasks on one thread; {} rows", publish::count(data.rows));
    publish::table(options, "tasks", &heading, &table, &targets)
}
