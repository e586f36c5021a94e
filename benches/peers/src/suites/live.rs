//! Readers and backups of a database that is open, beside RocksDB's secondary instance and backup engine.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::data::{Data, Keys};
use crate::options::{Options, chosen};
use crate::publish::{self, count, scratch};
use crate::report::{Row, Table, Target};
use crate::stores::shared::{Reader, Writer, open_writer};
use crate::stores::{Class, Engine, Settings};
use crate::work::load::{BATCH_ROWS, each_batch, each_row, in_load_order};
use crate::work::timing::{median, timed};
use crate::{digest, system};

const OPEN: Row = Row::new("open", "open a reader and get a row, with all rows in tables", "ms");
const OPEN_LOG: Row = Row::new("open-log", "the same, with 5% of the rows in the log too", "ms");
const REFRESH_NONE: Row = Row::new("refresh-none", "refresh, with nothing new", "µs");
const REFRESH_ONE: Row = Row::new("refresh-one", "refresh after one put", "µs");
const REFRESH_BATCH: Row = Row::new("refresh-batch", "refresh after 1,000 rows", "µs");
const REFRESH_FLUSH: Row = Row::new("refresh-flush", "refresh after 1,000 rows and a flush", "µs");
const GET: Row = Row::nanos("get", "get, present, on a reader");
const GET_OWN: Row = Row::nanos("get-own", "the same on the writer's handle");
const FIRST: Row = Row::new("backup-first", "first backup", "ms");
const SECOND: Row = Row::new("backup-second", "next backup, after 1% of the rows are overwritten", "ms");
const SECOND_FLUSHED: Row = Row::new("backup-flushed", "the same, if the writer has flushed them", "ms");

const GETS: u64 = 50_000;
const MIN_ROWS: u64 = 100_000;

/// One engine's database, and the figures that it gives.
struct Run<'a> {
    engine: Engine,
    writer: Box<dyn Writer>,
    data: &'a Data,
    folder: &'a Path,
    rounds: u8,
    table: &'a mut Table,
    /// That of the last write.
    version: u8,
}

pub fn run(options: &Options) -> Result<usize> {
    let (data, settings) = (Data::new(Keys::Random, options.rows.unwrap_or(2_000_000)), Settings::new(Class::Small));
    ensure!(data.rows >= MIN_ROWS, "this suite needs --rows {} or more", count(MIN_ROWS));
    let (mut table, rounds) = (Table::default(), options.rounds.unwrap_or(5));
    for engine in chosen(&options.engines, &[Engine::Nopedb, Engine::Rocksdb]) {
        let folder = scratch(options)?;
        let writer = open_writer(engine, folder.path(), &settings)?;
        let mut run = Run { engine, writer, data: &data, folder: folder.path(), rounds, table: &mut table, version: 0 };
        run.write(0..data.rows)?;
        run.writer.settle()?;
        run.time_gets()?;
        run.time_backups()?;
        run.time_opens()?;
        run.time_refreshes()?;
    }
    options.keep_wanted(&mut table);
    let heading = format!("Readers and backups beside a writer; {} rows; small", count(data.rows));
    publish::table(options, "live", &heading, &table, &targets)
}

fn targets(row: &str) -> Vec<Target> {
    match row {
        "refresh-none" => vec![Target::Best(2.0), Target::AtMost(100.0)],
        "get" | "get-own" | "backup-first" => Vec::new(),
        _ => vec![Target::Best(2.0)],
    }
}

impl Run<'_> {
    /// Gives a new value to the rows at these steps of the load.
    fn write(&mut self, steps: Range<u64>) -> Result<()> {
        self.version = self.version.wrapping_add(1);
        let writes = in_load_order(self.data, steps).map(|row| (row, self.version));
        each_batch(self.data, BATCH_ROWS, writes, |keys, values| self.writer.write_batch(keys, values))
    }

    /// Checks that `reader` shows the last write at these steps.
    fn check(&self, reader: &dyn Reader, steps: Range<u64>) -> Result<()> {
        each_row(self.data, in_load_order(self.data, steps), self.version, &mut |key, value| {
            ensure!(reader.get(key)? == digest::of(value), "a reader lacks the last write to {}", key.escape_ascii());
            Ok(())
        })
    }

    /// Records the median of `rounds` times in nanoseconds.
    fn record(&mut self, row: Row, rounds: u32, mut round: impl FnMut(&mut Self) -> Result<f64>) -> Result<()> {
        let nanos = median((0..rounds).map(|_| round(self)).collect::<Result<_>>()?);
        let per_unit = [("ms", 1e6), ("µs", 1e3)].iter().find(|(unit, _)| *unit == row.unit).map_or(1.0, |unit| unit.1);
        self.table.add(row, self.engine.name(), nanos / per_unit);
        Ok(())
    }

    fn time_gets(&mut self) -> Result<()> {
        let (reader, steps) = (self.writer.open_reader()?, 0..GETS);
        for (row, is_own) in [(GET, false), (GET_OWN, true)] {
            self.record(row, self.rounds.into(), |run| {
                let handle = if is_own { run.writer.own() } else { &*reader };
                Ok(timed(|| run.check(handle, steps.clone()))?.0 / steps.end as f64)
            })?;
        }
        Ok(())
    }

    fn time_backups(&mut self) -> Result<()> {
        system::sync_disk(self.folder)?;
        self.record(FIRST, 1, |run| Ok(timed(|| run.writer.back_up(false))?.0))?;
        // RocksDB can copy its log or flush first. The table keeps the better figure.
        let ways: &[bool] = if self.engine == Engine::Rocksdb { &[false, true] } else { &[false] };
        let changed = 0..self.data.rows / 100;
        let cases = ways.iter().map(|&may_flush| (SECOND, may_flush, false)).chain([(SECOND_FLUSHED, false, true)]);
        for (row, may_flush, is_flushed) in cases {
            self.record(row, self.rounds.into(), |run| {
                // Each round starts from a settled database with a backup that lacks nothing.
                run.writer.settle().and_then(|()| run.writer.back_up(false))?;
                run.write(changed.clone())?;
                if is_flushed {
                    run.writer.flush()?;
                }
                system::sync_disk(run.folder)?;
                Ok(timed(|| run.writer.back_up(may_flush))?.0)
            })?;
        }
        let backup = self.writer.open_backup()?;
        self.check(&*backup, changed)
    }

    fn time_opens(&mut self) -> Result<()> {
        self.writer.settle()?;
        for (row, logged_rows) in [(OPEN, 0), (OPEN_LOG, self.data.rows / 20)] {
            if logged_rows > 0 {
                self.write(0..logged_rows)?;
            }
            self.record(row, self.rounds.into(), |run| {
                let open = || run.writer.open_reader().and_then(|reader| run.check(&*reader, 0..1).map(|()| reader));
                Ok(timed(open)?.0)
            })?;
        }
        Ok(())
    }

    fn time_refreshes(&mut self) -> Result<()> {
        self.writer.settle()?;
        let reader = self.writer.open_reader()?;
        let cases = [
            (REFRESH_ONE, 1, 1000),
            (REFRESH_NONE, 0, 1000),
            (REFRESH_BATCH, BATCH_ROWS, 50),
            (REFRESH_FLUSH, BATCH_ROWS, 15),
        ];
        // Each round has rows of its own. After a flush, RocksDB's secondary can go on showing the older value
        // of a key that it has read from the log.
        let mut steps = 0..0;
        for (row, new_rows, rounds) in cases {
            self.record(row, rounds, |run| {
                steps = steps.end..steps.end + new_rows;
                run.write(steps.clone())?;
                if row.name == REFRESH_FLUSH.name {
                    run.writer.flush()?;
                }
                let nanos = timed(|| reader.refresh())?.0;
                run.check(&*reader, steps.clone()).map(|()| nanos)
            })?;
        }
        Ok(())
    }
}
