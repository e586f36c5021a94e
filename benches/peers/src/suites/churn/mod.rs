//! Disk use and the cost of compaction over a database's life.

mod latencies;
pub mod long;
mod overwrite;
mod slow;
mod small_disk;
mod tight;
pub mod timeline;

use std::time::Duration;

use anyhow::Result;

use crate::options::Options;
use crate::publish;
use crate::report::{Table, Target};
use crate::stores::Engine;

/// The default of `--rows`, at which each case has its full size.
const FULL_ROWS: u64 = 20_000_000;
/// Disk use peaks just before a compaction removes its inputs, so it has to be looked at often.
const DISK_INTERVAL: Duration = Duration::from_millis(5);
const BOTH_ENGINES: [Engine; 2] = [Engine::Nopedb, Engine::Rocksdb];

/// What a case has measured.
struct Outcome {
    heading: String,
    table: Table,
    targets: fn(&str) -> Vec<Target>,
}

pub fn run(options: &Options) -> Result<usize> {
    let mut measured = 0;
    for case in options.cases(&["overwrite", "slow", "tight"], &["long"])? {
        let name = format!("churn-{case}");
        eprintln!("{name}");
        let Outcome { heading, mut table, targets } = match case {
            "overwrite" => overwrite::run(options)?,
            "slow" => slow::run(options)?,
            "tight" => tight::run(options)?,
            _ => long::run(options)?,
        };
        options.keep_wanted(&mut table);
        measured += publish::table(options, &name, &heading, &table, &targets)?;
    }
    Ok(measured)
}

/// `full_size`, scaled by `--rows`.
fn scaled(options: &Options, full_size: u64) -> u64 {
    full_size * options.rows.unwrap_or(FULL_ROWS) / FULL_ROWS
}

fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / 1e6
}
