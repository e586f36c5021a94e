//! One table's worth of measuring: the same data and settings on several engines.

mod databases;
mod loads;
mod workloads;

use anyhow::Result;
use tempfile::TempDir;

use crate::data::Data;
use crate::options::Options;
use crate::publish::{self, count, scratch};
use crate::report::{Row, Table, Targets};
use crate::stores::{Engine, Settings};
pub use loads::{Load, load_in_batches};

pub struct Bench<'a> {
    pub options: &'a Options,
    /// Names the result files and the kept databases.
    pub name: String,
    pub data: Data,
    pub settings: Settings,
    pub engines: Vec<Engine>,
    pub rounds: u8,
    pub table: Table,
    scratch: TempDir,
    /// The engines that this run has loaded.
    loaded: Vec<Engine>,
    /// Those of the latest load, for `measure_loading` to record.
    load_figures: Vec<(Row<'static>, f64)>,
}

impl<'a> Bench<'a> {
    pub fn new(options: &'a Options, name: &str, data: Data, settings: Settings, engines: Vec<Engine>) -> Result<Self> {
        let name = format!("{name}-{}", settings.class.name());
        eprintln!("{name}, {} rows", data.rows);
        let (rounds, scratch) = (options.rounds.unwrap_or(3), scratch(options)?);
        Ok(Self {
            options,
            name,
            data,
            settings,
            engines,
            rounds,
            table: Table::default(),
            scratch,
            loaded: Vec::new(),
            load_figures: Vec::new(),
        })
    }

    /// A folder that goes when its handle does.
    pub fn scratch(&self) -> Result<TempDir> {
        scratch(self.options)
    }

    /// An engine with more than one figure for a row keeps its best.
    pub fn record(&mut self, row: Row, engine: Engine, value: f64) {
        if self.options.wants(row) {
            self.table.add(row, engine.name(), value);
        }
    }

    /// Those of `among` that are to measure `row`.
    pub fn engines_for(&self, row: Row, among: &[Engine]) -> Vec<Engine> {
        self.engines.iter().copied().filter(|engine| among.contains(engine) && self.options.wants(row)).collect()
    }

    /// Prints and saves the table. Returns how many rows it has.
    pub fn finish(self, title: &str, targets: Targets) -> Result<usize> {
        let heading = format!("{title}; {} rows; {}", count(self.data.rows), self.settings.class.name());
        publish::table(self.options, &self.name, &heading, &self.table, targets)
    }
}
