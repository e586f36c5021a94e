//! nopedb with its default options, on a disk that its live rows nearly fill.

use anyhow::{Context, Result};

use super::small_disk::SmallDisk;
use super::{DISK_INTERVAL, Outcome, megabytes, scaled};
use crate::data::{Data, Keys, stored_id};
use crate::options::{Options, chosen};
use crate::report::{COUNT, Row, Table, Target};
use crate::stores::{Engine, Store};
use crate::system::FolderUse;
use crate::work::load;
use crate::work::model::Model;
use crate::work::timing::timed;
use crate::{publish, sampling};

const ERRORS: Row = Row::new("errors", "errors", COUNT);
const LIVE: Row = Row::new("live", "live size: tables after the full compaction", "% of the disk");
const PEAK: Row = Row::new("peak", "peak use, with the reserve for deleting", "% of the disk");
const TIME: Row = Row::nanos("time", "time a row during the overwrites");
const COMPACT: Row = Row::new("compact", "time of the full compaction", "s");

const FULL_DISK_BYTES: u64 = 400_000_000;
const MIN_DISK_BYTES: u64 = 10_000_000;
const LIVE_SHARE: f64 = 0.8;
const OVERWRITE_ROUNDS: u8 = 3;
const TRIAL_ROWS: u64 = 100_000;

fn targets(row: &str) -> Vec<Target> {
    if row == ERRORS.name { vec![Target::AtMost(0.0)] } else { Vec::new() }
}

pub fn run(options: &Options) -> Result<Outcome> {
    let disk_bytes = scaled(options, FULL_DISK_BYTES).max(MIN_DISK_BYTES);
    let mut table = Table::default();
    for engine in chosen(&options.engines, &[Engine::Nopedb]) {
        for (row, value) in measure(options, engine, disk_bytes)? {
            table.add(row, engine.name(), value);
        }
    }
    Ok(Outcome { heading: format!("A nearly full disk; {:.0} MB", megabytes(disk_bytes)), table, targets })
}

/// What a row takes on disk, found by a small load.
fn bytes_per_row(options: &Options, engine: Engine) -> Result<f64> {
    let folder = publish::scratch(options)?;
    let store = engine.open_with_defaults(folder.path())?;
    load::by_batches(&*store, &Data::new(Keys::Random, TRIAL_ROWS), 0)?;
    store.compact()?;
    drop(store);
    Ok(FolderUse::of(folder.path())?.tables as f64 / TRIAL_ROWS as f64)
}

fn measure(options: &Options, engine: Engine, disk_bytes: u64) -> Result<Vec<(Row<'static>, f64)>> {
    let data = Data::new(Keys::Random, (LIVE_SHARE * disk_bytes as f64 / bytes_per_row(options, engine)?) as u64);
    let disk = SmallDisk::mount(publish::scratch(options)?, disk_bytes)?;
    let store = engine.open_with_defaults(disk.path())?;
    let ([peak], (overwrite_nanos, compact_nanos)) =
        sampling::peaks(DISK_INTERVAL, || Ok([disk.used_bytes()?]), || fill_and_churn(&*store, &data))?;
    load::check_scan_digest(&*store, final_scan(&data))?;
    // A call that fails ends the case, so only background jobs can have failed by now.
    let errors = store.stats()?.background_failures;
    drop(store);
    let percent = |bytes: u64| 100.0 * bytes as f64 / disk_bytes as f64;
    Ok(vec![
        (ERRORS, errors as f64),
        (LIVE, percent(FolderUse::of(disk.path())?.tables)),
        (PEAK, percent(peak)),
        (TIME, overwrite_nanos / (data.rows * u64::from(OVERWRITE_ROUNDS)) as f64),
        (COMPACT, compact_nanos / 1e9),
    ])
}

/// Returns the nanoseconds of the overwrites, and of the full compaction.
fn fill_and_churn(store: &dyn Store, data: &Data) -> Result<(f64, f64)> {
    load::by_batches(store, data, 0).context("in the load")?;
    let (overwrite_nanos, ()) = timed(|| {
        (1..=OVERWRITE_ROUNDS).try_for_each(|round| {
            load::write_in_batches(store, data, load::whole_overwrite(data, round))
                .with_context(|| format!("in round {round} of the overwrites"))
        })
    })?;
    let (compact_nanos, ()) = timed(|| store.compact()).context("in the full compaction")?;
    Ok((overwrite_nanos, compact_nanos))
}

fn final_scan(data: &Data) -> u64 {
    let mut model = Model::new(data);
    for row in (0..OVERWRITE_ROUNDS).flat_map(|_| 0..data.rows) {
        model.write(stored_id(row));
    }
    model.full_scan()
}
