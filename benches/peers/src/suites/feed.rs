//! The change feed beside RocksDB's `get_updates_since`.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nopedb::{Batch, Db, Durability, Operation, Position};
use rocksdb::{DB, WriteBatch, WriteBatchIterator, WriteOptions};

use crate::data::{Data, Keys, stored_id};
use crate::options::Options;
use crate::report::{Row, Table, Target};
use crate::stores::{Class, Settings, rocksdb_options};
use crate::work::timing::{median, timed};
use crate::{digest, publish};

const PUTS: Row = Row::nanos("feed-puts", "read the history of single puts, per row");
const BATCHES: Row = Row::nanos("feed-batches", "read the history of batches of 100, per row");
const RESUME: Row = Row::new("feed-resume", "first change after a position that nobody has read up to", "ms");
const POLL: Row = Row::new("feed-poll", "fetch the one new change, after each of 1,000 synced puts", "µs");
const PUT_KEPT: Row = Row::nanos("put-kept", "put, with history kept");
const PUT_PLAIN: Row = Row::nanos("put-plain", "put, with none kept");

const BATCH_ROWS: u64 = 100;
const POLLS: u64 = 1000;
const WAKES: u64 = 300;
const KEPT_MIB: u64 = 100_000;

type Rows = [(Vec<u8>, Vec<u8>)];

trait Source: Sized {
    const NAME: &str;
    type Position: Copy;

    fn open(folder: &Path, is_kept: bool, is_synced: bool) -> Result<Self>;
    fn position(&self) -> Self::Position;
    fn write(&self, rows: &Rows) -> Result<()>;
    /// Makes the logs durable, and waits for flushes and compactions.
    fn settle(&self) -> Result<()>;
    /// The digest of the rows of up to `limit` commits.
    fn read(&self, since: Self::Position, limit: usize) -> Result<u64>;
}

impl Source for Db {
    const NAME: &str = "nopedb";
    type Position = Position;

    fn open(folder: &Path, is_kept: bool, is_synced: bool) -> Result<Self> {
        let durability = if is_synced { Durability::Synced } else { Durability::Logged };
        Ok(Db::options().durability(durability).keep_changes(u64::from(is_kept) * (KEPT_MIB << 20)).open(folder)?)
    }

    fn position(&self) -> Position {
        Db::position(self)
    }

    fn write(&self, rows: &Rows) -> Result<()> {
        if let [(key, value)] = rows {
            return Ok(self.put(key, value)?);
        }
        let mut batch = Batch::new();
        rows.iter().for_each(|(key, value)| batch.put(key, value));
        Ok(Db::write(self, batch)?)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.sync().and_then(|()| self.wait_idle())?)
    }

    fn read(&self, since: Position, limit: usize) -> Result<u64> {
        let mut sum = Sum(0);
        for change in self.changes_since(since)?.take(limit) {
            change?.for_each(|operation| {
                if let Operation::Put { key, value, .. } = operation {
                    sum.put(key, value);
                }
                anyhow::Ok(())
            })?;
        }
        Ok(sum.0)
    }
}

struct Rocks(DB, WriteOptions);

struct Sum(u64);

impl WriteBatchIterator for Sum {
    fn put(&mut self, key: &[u8], value: &[u8]) {
        self.0 = digest::then_row(self.0, key, value);
    }

    fn delete(&mut self, _key: &[u8]) {}
}

impl Source for Rocks {
    const NAME: &str = "RocksDB";
    type Position = u64;

    fn open(folder: &Path, is_kept: bool, is_synced: bool) -> Result<Self> {
        // Logs that are kept cannot be reused, so the settings are those for unsynced writes.
        let mut options = rocksdb_options(&Settings::new(Class::Small))?;
        options.set_wal_size_limit_mb(u64::from(is_kept) * KEPT_MIB);
        rocksdb::perf::set_perf_stats(rocksdb::perf::PerfStatsLevel::Disable);
        let mut write = WriteOptions::default();
        write.set_sync(is_synced);
        Ok(Self(DB::open(&options, folder)?, write))
    }

    fn position(&self) -> u64 {
        self.0.latest_sequence_number()
    }

    fn write(&self, rows: &Rows) -> Result<()> {
        if let [(key, value)] = rows {
            return Ok(self.0.put_opt(key, value, &self.1)?);
        }
        let mut batch = WriteBatch::default();
        rows.iter().for_each(|(key, value)| batch.put(key, value));
        Ok(self.0.write_opt(batch, &self.1)?)
    }

    fn settle(&self) -> Result<()> {
        self.0.flush_wal(true)?;
        Ok(self.0.wait_for_compact(&Default::default())?)
    }

    fn read(&self, since: u64, limit: usize) -> Result<u64> {
        let mut sum = Sum(0);
        for update in self.0.get_updates_since(since)?.take(limit) {
            update?.1.iterate(&mut sum);
        }
        Ok(sum.0)
    }
}

pub fn run(options: &Options) -> Result<usize> {
    let data = Data::new(Keys::Random, options.rows.unwrap_or(1_000_000));
    let row = |step| {
        let (id, mut value) = (stored_id(data.load_order(step)), Vec::new());
        data.push_value(id, 0, &mut value);
        (data.key(id), value)
    };
    let rows = Vec::from_iter((0..data.rows).map(row));
    let mut table = Table::default();
    for case in options.cases(&["history", "poll", "wake"], &[])? {
        match case {
            "history" => {
                history::<Db>(options, &rows, &mut table).and_then(|()| history::<Rocks>(options, &rows, &mut table))
            }
            "poll" => poll::<Db>(options, &rows, &mut table).and_then(|()| poll::<Rocks>(options, &rows, &mut table)),
            _ => wake(options, &mut table),
        }?;
    }
    options.keep_wanted(&mut table);
    let targets = |row: &str| match row {
        _ if row.starts_with("feed") => vec![Target::Best(2.0)],
        _ if row.starts_with("wake") && !row.contains("reader") => vec![Target::AtMost(5.0)],
        _ => Vec::new(),
    };
    publish::table(options, "feed", &format!("The change feed, {} rows", publish::count(data.rows)), &table, &targets)
}

/// The nanoseconds that reading `expected` takes.
fn time_read<S: Source>(source: &S, since: S::Position, limit: usize, expected: &Rows) -> Result<f64> {
    let (nanos, found) = timed(|| source.read(since, limit))?;
    let expected = expected.iter().fold(0, |sum, (key, value)| digest::then_row(sum, key, value));
    ensure!(found == expected, "{} gave other changes than were written", S::NAME);
    Ok(nanos)
}

fn history<S: Source>(options: &Options, rows: &Rows, table: &mut Table) -> Result<()> {
    let count = rows.len() as f64;
    for (is_kept, commit_rows) in [(false, 1), (true, 1), (true, BATCH_ROWS as usize)] {
        let folder = publish::scratch(options)?;
        let source = S::open(folder.path(), is_kept, false)?;
        // Nine places, and the start.
        let (mut places, tenth) = (Vec::new(), rows.len().div_ceil(10));
        let (nanos, ()) = timed(|| {
            rows.chunks(tenth).try_for_each(|rows| {
                places.push(source.position());
                rows.chunks(commit_rows).try_for_each(|rows| source.write(rows))
            })
        })?;
        source.settle()?;
        if commit_rows == 1 {
            table.add(if is_kept { PUT_KEPT } else { PUT_PLAIN }, S::NAME, nanos / count);
        }
        if !is_kept {
            continue;
        }
        if commit_rows == 1 {
            // From the last back, so that no call gains from the one before.
            let resume = |place: usize| time_read(&source, places[place], 1, &rows[place * tenth..][..1]);
            let samples = (1..places.len()).rev().map(resume).collect::<Result<_>>()?;
            table.add(RESUME, S::NAME, median(samples) / 1e6);
        }
        let rounds = (0..options.rounds.unwrap_or(3)).map(|_| time_read(&source, places[0], usize::MAX, rows));
        table.add(
            if commit_rows == 1 { PUTS } else { BATCHES },
            S::NAME,
            median(rounds.collect::<Result<_>>()?) / count,
        );
    }
    Ok(())
}

fn poll<S: Source>(options: &Options, rows: &Rows, table: &mut Table) -> Result<()> {
    let folder = publish::scratch(options)?;
    let source = S::open(folder.path(), true, true)?;
    let poll = |row: &Rows| {
        let before = source.position();
        source.write(row)?;
        time_read(&source, before, usize::MAX, row)
    };
    let samples = rows.chunks(1).take(POLLS as usize).map(poll).collect::<Result<_>>()?;
    table.add(POLL, S::NAME, median(samples) / 1e3);
    Ok(())
}

/// From the start of a put until a thread that was waiting has the change, durable. RocksDB has no call to wait.
fn wake(options: &Options, table: &mut Table) -> Result<()> {
    for (name, what, is_synced, is_reader) in [
        ("wake-synced", "a synced put", true, false),
        ("wake-logged", "a logged put", false, false),
        ("wake-reader", "a synced put, through a read-only handle", true, true),
    ] {
        let folder = publish::scratch(options)?;
        let db = <Db as Source>::open(folder.path(), true, is_synced)?;
        let followed = if is_reader { Db::options().read_only(true).open(folder.path())? } else { db.clone() };
        let (arrived, arrivals) = mpsc::channel();
        let mut at = db.position();
        let follower = thread::spawn(move || {
            for _ in 0..WAKES {
                followed.wait_for_change(at, Duration::MAX)?;
                for change in followed.changes_since(at)? {
                    at = change?.position();
                }
                arrived.send(Instant::now())?;
            }
            anyhow::Ok(())
        });
        let mut samples = Vec::new();
        for number in 0..WAKES {
            thread::sleep(Duration::from_micros(4000 + number * 10));
            let start = Instant::now();
            db.put(number.to_be_bytes(), [0; 100])?;
            samples.push((arrivals.recv()? - start).as_secs_f64() * 1e3);
        }
        follower.join().expect("the follower does not panic")?;
        samples.sort_by(f64::total_cmp);
        for (suffix, label, percent) in [("", "median", 50), ("-p99", "p99", 99)] {
            let (name, title) =
                (format!("{name}{suffix}"), format!("from the start of {what} to its waiting follower, {label}"));
            table.add(Row::new(&name, &title, "ms"), Db::NAME, samples[samples.len() * percent / 100]);
        }
    }
    Ok(())
}
