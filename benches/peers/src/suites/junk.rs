//! Lookups of user ids, half of them absent, beside SQLite with and without a Bloom filter in front.

#[allow(dead_code, reason = "the benchmark reads no metrics")]
#[path = "../../../../examples/warden/http.rs"]
mod http;

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use nopedb::Db;
use nopedb::filter::BloomFilter;
use rusqlite::Connection;

use crate::options::Options;
use crate::publish::{self, scratch};
use crate::report::{Row, Table, Target};
use crate::work::timing::median;

const DIRECT: Row = Row::nanos("direct", "called directly");
const EXCLUSIVE: Row = Row::nanos("exclusive", "called directly, SQLite keeping its file lock");
const SERVED: Row = Row::nanos("http", "behind the HTTP server, per request");

const COLUMNS: [&str; 3] = ["nopedb", "SQLite", "SQLite + filter"];
const QUERY: &str = "SELECT 1 FROM users WHERE id = ?1";
const CACHE_BYTES: usize = 64 << 20;
/// Mapping the file spares SQLite a read call for each page, which a new connection would otherwise pay.
const MAPPED_BYTES: usize = 1 << 30;
/// A round over HTTP is this many times longer, as it starts with a hundred connections.
const HTTP_ROUNDS: u32 = 15;

fn email(user: u64) -> String {
    format!("user{user}@example.com")
}

fn connect(path: &Path, locking_mode: &str) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.execute_batch(&format!(
        "PRAGMA locking_mode = {locking_mode}; PRAGMA journal_mode = WAL; PRAGMA cache_size = -{}; \
         PRAGMA mmap_size = {MAPPED_BYTES}",
        CACHE_BYTES >> 10
    ))?;
    Ok(connection)
}

fn load_sqlite(path: &Path, users: u64) -> Result<()> {
    let connection = connect(path, "NORMAL")?;
    connection.execute_batch("BEGIN; CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT)")?;
    let mut insert = connection.prepare("INSERT INTO users VALUES (?1, ?2)")?;
    for user in 0..users {
        insert.execute((http::id_of(user) as i64, email(user)))?;
    }
    Ok(connection.execute_batch("COMMIT")?)
}

/// Asks through a connection of the calling thread's own. Each run of the server has new threads.
fn ask_sqlite(path: &Path, id: u64) -> rusqlite::Result<bool> {
    thread_local!(static CONNECTION: OnceCell<Connection> = const { OnceCell::new() });
    CONNECTION.with(|cell| {
        let connection = match cell.get() {
            Some(connection) => connection,
            None => connect(path, "NORMAL").map(|connection| cell.get_or_init(|| connection))?,
        };
        connection.prepare_cached(QUERY)?.exists([id as i64])
    })
}

fn call_directly(users: u64, seed: u64, length: Duration, mut is_user: impl FnMut(u64) -> Result<bool>) -> Result<f64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < length {
        for _ in 0..256 {
            let valid = rng.bool();
            let id = http::id_of(rng.u64(..users)) + u64::from(!valid);
            ensure!(is_user(id)? == valid, "wrong answer for id {id}");
            calls += 1;
        }
    }
    Ok(start.elapsed().as_nanos() as f64 / f64::from(calls))
}

fn serve(users: u64, length: Duration, is_user: impl Fn(u64) -> Result<bool> + Send + Sync + 'static) -> Result<f64> {
    let (load, store) =
        (http::Load { users, duration: length, visitors: 0 }, move |_, id| std::future::ready(is_user(id)));
    Ok(1e9 / http::serve_and_load(load, store, String::new).map_err(|error| anyhow!(error))?.per_second())
}

/// Records the medians of `round`, which times each column once. Round 0 only warms up.
fn record(
    options: &Options,
    table: &mut Table,
    row: Row,
    mut round: impl FnMut(u64) -> Result<[f64; 3]>,
) -> Result<()> {
    let samples = (0..=options.rounds.unwrap_or(3).into()).map(&mut round).collect::<Result<Vec<_>>>()?;
    for (index, column) in COLUMNS.into_iter().enumerate() {
        table.add(row, column, median(samples[1..].iter().map(|sample| sample[index]).collect()));
    }
    Ok(())
}

pub fn run(options: &Options) -> Result<usize> {
    let users = options.rows.unwrap_or(1_000_000);
    let folder = scratch(options)?;
    let path: Arc<Path> = folder.path().join("users.sqlite").into();
    load_sqlite(&path, users)?;
    let db = Db::options().cache_size(CACHE_BYTES).open(folder.path().join("nopedb"))?;
    db.ingest((0..users).map(|user| (http::id_of(user).to_be_bytes(), email(user))))?;
    let mut filter = BloomFilter::with_rate(users, 0.01)?;
    (0..users).for_each(|user| filter.insert(http::id_of(user).to_be_bytes()));
    let filter = Arc::new(filter);

    let mut table = Table::default();
    let length = options.round() * 3;
    for (row, locking_mode) in [(DIRECT, "NORMAL"), (EXCLUSIVE, "EXCLUSIVE")] {
        if !options.wants(row) {
            continue;
        }
        let connection = connect(&path, locking_mode)?;
        let mut query = connection.prepare(QUERY)?;
        let mut sqlite = |id: u64| Ok(query.exists([id as i64])?);
        record(options, &mut table, row, |seed| {
            Ok([
                call_directly(users, seed, length, |id| Ok(db.contains(id.to_be_bytes())?))?,
                call_directly(users, seed, length, &mut sqlite)?,
                call_directly(users, seed, length, |id| Ok(filter.contains(id.to_be_bytes()) && sqlite(id)?))?,
            ])
        })?;
    }
    if options.wants(SERVED) {
        let length = options.round() * HTTP_ROUNDS;
        record(options, &mut table, SERVED, |_| {
            let (db, filter, plain, filtered) = (db.clone(), filter.clone(), path.clone(), path.clone());
            Ok([
                serve(users, length, move |id| Ok(db.contains(id.to_be_bytes())?))?,
                serve(users, length, move |id| Ok(ask_sqlite(&plain, id)?))?,
                serve(users, length, move |id| Ok(filter.contains(id.to_be_bytes()) && ask_sqlite(&filtered, id)?))?,
            ])
        })?;
    }
    let targets = |row: &str| if row == DIRECT.name { vec![Target::Best(5.0)] } else { Vec::new() };
    publish::table(options, "junk", &format!("Half absent ids; {} users", publish::count(users)), &table, &targets)
}
