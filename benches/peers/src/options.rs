//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::data::Keys;
use crate::report::{Row, Table};
use crate::stores::{Class, Engine};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    /// Databases that are not settled, with writes going on
    InUse,
    /// Gets, puts and scans on every engine
    Main,
    /// Other sizes, keys, values and features, beside RocksDB and fjall
    Wide,
    /// Disk and hits on real words, URLs and JSON, beside RocksDB and fjall
    Real,
    /// Counts, estimates, pages, transactions and queues, beside RocksDB and fjall
    Calls,
    /// Reads per miss, beside RocksDB at equal filter bytes
    Filters,
    /// Memory, opening, recovery, space and worst latencies
    Growth,
    /// Half-absent lookups beside SQLite, directly and over HTTP
    Junk,
    /// Many databases in one process, and many tables in one database
    Many,
    /// Following changes, beside RocksDB
    Feed,
    /// Disk use and compaction: overwrites, a slow writer, a nearly full disk, a long run
    Churn,
    /// Values from 1 KiB to 10 MB and real files, beside the peers' value separation
    Values,
    /// Increments and updates beside RocksDB's merge operator
    Counters,
    /// Threads that share syncs, and unsynced writes beside synced ones
    Syncs,
    /// Async calls beside `spawn_blocking` over RocksDB and fjall
    Tasks,
    /// Readers and backups beside a writer, beside RocksDB
    Live,
    /// Draws the charts from the results of main, filters and churn
    Chart,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Shape {
    Random,
    Url,
}

impl Shape {
    pub const ALL: [Self; 2] = [Self::Random, Self::Url];

    pub fn name(self) -> &'static str {
        match self {
            Self::Random => "random",
            Self::Url => "url",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Random => "random 16-byte keys",
            Self::Url => "URL-like keys",
        }
    }

    pub fn keys(self) -> Keys {
        match self {
            Self::Random => Keys::Random,
            Self::Url => Keys::Url,
        }
    }
}

/// Times nopedb beside other embedded stores, checking every answer. Lists are separated by commas.
#[derive(Parser)]
pub struct Options {
    #[arg(default_value = "main")]
    pub suites: Vec<Suite>,
    /// Default: all that the suite compares
    #[arg(long, value_delimiter = ',')]
    pub engines: Vec<Engine>,
    /// Default: both in main and wide, small in growth
    #[arg(long, value_delimiter = ',')]
    pub classes: Vec<Class>,
    /// The key shapes of main, or the one of in-use. Default: both in main, random in in-use
    #[arg(long, value_delimiter = ',')]
    pub keys: Vec<Shape>,
    /// The cases of a suite; an unknown one lists them
    #[arg(long, value_delimiter = ',')]
    pub cases: Vec<String>,
    /// Rows to load, such as 200k or 5m. Default: 1m in wide, junk and many, 2m in live, 20m in churn, by case in in-use,
    /// else 5m
    #[arg(long, value_parser = parse_rows)]
    pub rows: Option<u64>,
    /// Measure only these rows, named as in the tables' first column
    #[arg(long, value_delimiter = ',')]
    pub only: Vec<String>,
    /// Leave these rows out
    #[arg(long, value_delimiter = ',')]
    pub skip: Vec<String>,
    /// Rounds to take the median of. Default: 5 in main, many and live, else 3
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    pub rounds: Option<u8>,
    /// The length of a round
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=3_600_000))]
    pub round_ms: u64,
    /// How long each timed phase of in-use lasts. Default: by case
    #[arg(long, value_parser = parse_seconds)]
    pub seconds: Option<Duration>,
    /// Keep loaded databases, and reuse them unless the row "batches" is measured
    #[arg(long)]
    pub keep: bool,
    /// Turn transparent huge pages off, as many servers do. The names of the results end in "-no-thp"
    #[arg(long)]
    pub no_thp: bool,
    /// Where databases go
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/data"))]
    pub dir: PathBuf,
    /// Where each table goes, as Markdown and as TSV
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/results"))]
    pub out: PathBuf,
    /// Where the charts go
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/img"))]
    pub images: PathBuf,
    /// Real keys, one a line
    #[arg(long, default_value = "/usr/share/dict/polish")]
    pub words: PathBuf,
    /// Real files of mixed sizes, for the suite values
    #[arg(long, default_value = "/usr/share")]
    pub files: PathBuf,
    /// Where the script real-data has put the data sets of real and in-use
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/real"))]
    pub real: PathBuf,
    /// Runs one stage of the suite in this process, in --dir
    #[arg(long, hide = true)]
    pub stage: Option<String>,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.01 to 1000000")
}

fn parse_rows(text: &str) -> Result<u64, &'static str> {
    let text = text.to_lowercase();
    let scaled = [("k", 1000), ("m", 1_000_000), ("", 1)]
        .into_iter()
        .find_map(|(suffix, scale)| text.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(scale));
    scaled.filter(|rows| (1000..=1_000_000_000).contains(rows)).ok_or("expected a count from 1k to 1000m")
}

/// Those of `offered` that were asked for, or all of them if none was named.
pub fn chosen<T: Copy + PartialEq>(asked: &[T], offered: &[T]) -> Vec<T> {
    offered.iter().copied().filter(|item| asked.is_empty() || asked.contains(item)).collect()
}

impl Options {
    pub fn wants(&self, row: Row) -> bool {
        let named_in = |names: &[String]| names.iter().any(|name| name == row.name);
        (self.only.is_empty() || named_in(&self.only)) && !named_in(&self.skip)
    }

    /// For figures that come from one run together, whether or not each is wanted.
    pub fn keep_wanted(&self, table: &mut Table) {
        table.lines.retain(|line| self.wants(Row::nanos(&line.name, "")));
    }

    pub fn round(&self) -> Duration {
        Duration::from_millis(self.round_ms)
    }

    /// The cases that were asked for, or else the usual ones.
    pub fn cases<'a>(&self, usual: &[&'a str], on_request: &[&'a str]) -> anyhow::Result<Vec<&'a str>> {
        let all = [usual, on_request].concat();
        let known = |asked: &String| {
            let case = all.iter().copied().find(|case| case == asked);
            case.ok_or_else(|| anyhow::anyhow!("no case {asked:?}; there are {}", all.join(", ")))
        };
        if self.cases.is_empty() { Ok(usual.to_vec()) } else { self.cases.iter().map(known).collect() }
    }
}
