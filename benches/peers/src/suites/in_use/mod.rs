//! Databases as a service has them: not settled, with a full memtable and with writes going on.
//!
//! Each engine runs each case in a process of its own, so that the peak memory is its own too.

mod expiry;
mod pace;
mod queue;
mod seconds;
mod serving;
mod stalls;
mod threads;
mod trial;
mod unsettled;

use std::time::Duration;

use anyhow::{Context, Result};

use crate::child::{self, Job};
use crate::data::{Data, Keys};
use crate::options::{Options, Shape, Suite, chosen};
use crate::report::{Row, Table, Target};
use crate::stores::{Class, Engine, Settings};
use crate::{publish, sampling, system};
use trial::Trial;

const DISK: Row = Row::new("disk", "peak disk", "MB");
const MEMORY: Row = Row::new("memory", "peak memory", "MB");
const DISK_INTERVAL: Duration = Duration::from_millis(100);

struct Case {
    name: &'static str,
    title: &'static str,
    engines: &'static [Engine],
    class: Class,
    source: Source,
    /// The default of `--rows`.
    rows: u64,
    /// The default of `--seconds`.
    seconds: f64,
    measure: fn(&mut Trial) -> Result<()>,
    targets: fn(&str) -> Vec<Target>,
}

/// Where a case's rows come from.
#[derive(Clone, Copy)]
enum Source {
    /// Made up, in the shape that `--keys` names.
    Shaped,
    Sequential,
    /// A data set of the script `real-data`.
    Real(&'static str),
}

const USUAL: [Case; 7] = [
    serving::CASE,
    serving::JSON,
    unsettled::AFTER_PUTS,
    unsettled::AFTER_BATCH,
    queue::CASE,
    expiry::CASE,
    threads::CASE,
];
const ON_REQUEST: [Case; 2] = [serving::URLS, stalls::CASE];

fn case_named(name: &str) -> Result<Case> {
    USUAL.into_iter().chain(ON_REQUEST).find(|case| case.name == name).context("no such case")
}

pub fn run(options: &Options) -> Result<usize> {
    let mut measured = 0;
    for name in options.cases(&USUAL.map(|case| case.name), &ON_REQUEST.map(|case| case.name))? {
        let case = case_named(name)?;
        let (rows, class) = (options.rows.unwrap_or(case.rows), options.classes.first().copied().unwrap_or(case.class));
        eprintln!("in-use-{name}, {rows} rows");
        let mut table = Table::default();
        for engine in chosen(&options.engines, case.engines) {
            let folder = publish::scratch(options)?;
            // The last engine's files are then no longer being written or freed.
            system::sync_disk(folder.path())?;
            Job { suite: Suite::InUse, stage: name, engine, class, rows, folder: folder.path() }
                .run(options, &mut table)?;
        }
        let shape = options.keys.first().map(|shape| format!("-{}", shape.name())).unwrap_or_default();
        let heading = format!("In use: {}; {} rows; {}", case.title, publish::count(rows), class.name());
        measured += publish::table(options, &format!("in-use-{name}{shape}"), &heading, &table, &case.targets)?;
    }
    Ok(measured)
}

pub fn stage(job: &Job, options: &Options) -> Result<()> {
    let case = case_named(job.stage)?;
    let keys = match case.source {
        Source::Shaped => options.keys.first().unwrap_or(&Shape::Random).keys(),
        Source::Sequential => Keys::Sequential,
        Source::Real(name) => Keys::Real(crate::real_rows::read(&options.real, name, usize::MAX)?.into()),
    };
    let folder = job.folder.join("db");
    let mut trial = Trial {
        options,
        engine: job.engine,
        settings: Settings::new(job.class),
        data: &Data::new(keys, job.rows),
        folder: &folder,
        length: options.seconds.unwrap_or(Duration::from_secs_f64(case.seconds)),
        table: Table::default(),
    };
    // This program links every engine and may hold a data set, so its own size is left out.
    let own_memory = system::memory_bytes()?;
    let disk_use = || Ok([system::disk_bytes(&folder)?]);
    let ([disk], ()) = sampling::peaks(DISK_INTERVAL, disk_use, || (case.measure)(&mut trial))?;
    trial.record(DISK, disk as f64 / 1e6);
    trial.record(MEMORY, system::peak_memory_bytes()?.saturating_sub(own_memory) as f64 / 1e6);
    child::report_and_wait(&trial.table)
}
