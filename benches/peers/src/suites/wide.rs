//! Other sizes, keys, values and features, beside RocksDB and fjall.

use anyhow::Result;

use super::one_off;
use crate::bench::Bench;
use crate::data::{Data, Keys};
use crate::options::{Options, chosen};
use crate::report::Target;
use crate::stores::{Class, Engine, Filter, LONG_TIME_TO_LIVE, Settings};
use crate::work::mixes::*;

const USUAL: [&str; 15] = [
    "100k",
    "empty",
    "1kib",
    "100kib",
    "sequential",
    "words",
    "ycsb",
    "features",
    "transactions",
    "keyspaces",
    "expiry",
    "ribbon",
    "upkeep",
    "cold",
    "ingest",
];
const ON_REQUEST: [&str; 1] = ["50m"];
/// A cache plays no part in these, so they run in one class.
const SMALL_ONLY: [&str; 3] = ["upkeep", "cold", "ingest"];

/// Values from this size up are kept apart by the peers.
const SEPARATE_FROM: usize = 16 << 10;

const MAX_SCANNED_ROWS: u64 = 5_000_000;

struct Case {
    title: &'static str,
    data: Data,
    settings: Settings,
    measure: fn(&mut Bench) -> Result<()>,
}

fn case(name: &str, class: Class, options: &Options) -> Result<Case> {
    let rows = options.rows.unwrap_or(1_000_000);
    let random = |rows| Data::new(Keys::Random, rows);
    let sized = |value_len, divisor| Data { value_len, ..random(rows.div_ceil(divisor)) };
    let settings = Settings::new(class);
    let usual = |title, data| Case { title, data, settings, measure: basics };
    let special = |title, measure| Case { title, data: random(rows), settings, measure };
    let mut case = match name {
        "100k" => Case { measure: few_rows, ..usual("A small database", random(rows.min(100_000))) },
        "50m" => Case { measure: load_and_read, ..usual("A large database", random(50 * rows)) },
        "empty" => usual("Empty values", sized(0, 1)),
        "1kib" => usual("1 KiB values", sized(1 << 10, 5)),
        "100kib" => Case { measure: few_rows, ..usual("100 KiB values", sized(100 << 10, 400)) },
        "sequential" => usual("Sequential keys", Data::new(Keys::Sequential, rows)),
        "words" => usual("Real words", Data::words(&options.words, options.rows.unwrap_or(u64::MAX))?),
        "ycsb" => special("YCSB", |bench| run_all(bench, &YCSB)),
        "features" => special("Scans, snapshots and conditional writes", |bench| {
            run_all(bench, &[HIT_MANY, REVERSE, PREFIX, SNAPSHOT, CLAIM, CLAIM_MANY, SWAP])
        }),
        "transactions" => Case {
            settings: Settings { transactions: true, ..settings },
            ..special("Transactions", |bench| run_all(bench, &[TRANSACTION]))
        },
        "keyspaces" => Case {
            settings: Settings { keyspaces: 16, ..settings },
            ..special("16 keyspaces", |bench| {
                bench.measure_batches()?;
                run_all(bench, &[MISS, HIT, UPDATE])
            })
        },
        "expiry" => Case {
            settings: Settings { time_to_live: Some(LONG_TIME_TO_LIVE), ..settings },
            ..special("Rows that expire", basics)
        },
        "ribbon" => Case {
            settings: Settings { filter: Filter::Ribbon(10.0), ..settings },
            ..special("Ribbon filters", basics)
        },
        "upkeep" => special("Checkpoints, range deletion and new keyspaces", one_off::upkeep),
        "cold" => special("Tables dropped from the page cache", one_off::cold),
        "ingest" => Case { measure: one_off::ingest, ..usual("Bulk load", random(5 * rows)) },
        _ => unreachable!("checked by `Options::cases`"),
    };
    case.settings.separate_values = case.data.value_len >= SEPARATE_FROM;
    Ok(case)
}

fn run_all(bench: &mut Bench, workloads: &[Workload]) -> Result<()> {
    bench.measure_reads(workloads, false)?;
    bench.measure_writes(workloads)
}

fn load_and_read(bench: &mut Bench) -> Result<()> {
    bench.measure_batches()?;
    bench.measure_reads(&[MISS, HIT, SEEK], bench.data.rows <= MAX_SCANNED_ROWS)
}

fn basics(bench: &mut Bench) -> Result<()> {
    load_and_read(bench)?;
    bench.measure_writes(&[UPDATE])
}

/// A tenth of these rows would be written too quickly to time.
fn few_rows(bench: &mut Bench) -> Result<()> {
    load_and_read(bench)?;
    bench.measure_writes(&[Workload { kind: Kind::Writes { rows_per_operation: 1 }, ..UPDATE }])
}

fn targets(row: &str) -> Vec<Target> {
    match row {
        "size" | "written" => Vec::new(),
        "cold-share" => vec![Target::AtMost(0.5)],
        _ => vec![Target::Best(1.0)],
    }
}

pub fn run(options: &Options) -> Result<usize> {
    let mut measured = 0;
    for name in options.cases(&USUAL, &ON_REQUEST)? {
        let classes: &[Class] = if SMALL_ONLY.contains(&name) { &[Class::Small] } else { &Class::ALL };
        for class in chosen(&options.classes, classes) {
            let Case { title, data, settings, measure } = case(name, class, options)?;
            let engines = chosen(&options.engines, &Engine::LSMS);
            let mut bench = Bench::new(options, &format!("wide-{name}"), data, settings, engines)?;
            measure(&mut bench)?;
            measured += bench.finish(title, &targets)?;
        }
    }
    Ok(measured)
}
