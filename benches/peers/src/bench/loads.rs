//! The rows that time a load, or weigh what it leaves.

use std::path::Path;

use anyhow::Result;

use super::Bench;
use crate::data::Data;
use crate::report::Row;
use crate::stores::{Engine, Settings, Store};
use crate::system;
use crate::work::load;
use crate::work::timing::{median, timed};

const PUTS: Row = Row::nanos("puts", "single puts, settled");
pub const BATCHES: Row = Row::nanos("batches", "batches of 1,000, per row, settled");
const SIZE: Row = Row::new("size", "size on disk", "MB");
const WRITTEN: Row = Row::new("written", "bytes written by the load", "MB");

/// A load this short is swayed by what the machine did just before, so the engines take turns at it.
const MAX_SHORT_LOAD_ROWS: u64 = 200_000;
const SHORT_LOAD_ROUNDS: u8 = 5;
/// Some would take minutes over every row. A smaller load needs less compaction, so this is in their favour.
const MAX_NEWER_PEER_PUTS: u64 = 250_000;

pub type Load = fn(&dyn Store, &Data) -> Result<()>;

impl Bench<'_> {
    /// Records `row` as the time a row that `load` takes to fill a new database, which is then thrown away.
    pub fn measure_load(&mut self, row: Row, engine: Engine, load: Load) -> Result<()> {
        let nanos = time_load(engine, self.scratch()?.path(), &self.settings, &self.data, load)?;
        self.record(row, engine, nanos);
        Ok(())
    }

    pub fn measure_puts(&mut self) -> Result<()> {
        for engine in self.engines_for(PUTS, &Engine::LSMS) {
            self.measure_load(PUTS, engine, load::by_puts)?;
        }
        let fewer = Data { rows: self.data.rows.min(MAX_NEWER_PEER_PUTS), ..self.data.clone() };
        for engine in self.engines_for(PUTS, &Engine::NEWER) {
            let nanos = time_load(engine, self.scratch()?.path(), &self.settings, &fewer, load::by_puts)?;
            self.record(PUTS, engine, nanos);
        }
        Ok(())
    }

    /// Measures the load in batches, and the database that it leaves.
    pub fn measure_batches(&mut self) -> Result<()> {
        let compares_sizes = self.settings.class.compresses();
        if self.options.wants(BATCHES) || (compares_sizes && self.options.wants(WRITTEN)) {
            self.measure_loading()?;
        }
        if compares_sizes {
            self.measure_sizes()?;
        }
        Ok(())
    }

    fn measure_loading(&mut self) -> Result<()> {
        let engines: Vec<_> = self.engines.iter().copied().filter(|engine| engine.has_log()).collect();
        let mut samples = vec![Vec::new(); engines.len()];
        let is_short = self.options.wants(BATCHES) && self.data.rows <= MAX_SHORT_LOAD_ROWS;
        for _ in 1..if is_short { SHORT_LOAD_ROUNDS } else { 1 } {
            for (&engine, samples) in engines.iter().zip(&mut samples) {
                samples.extend(load_in_batches(engine, self.scratch()?.path(), &self.settings, &self.data)?);
            }
        }
        for (engine, mut samples) in engines.into_iter().zip(samples) {
            self.loaded(engine)?;
            samples.append(&mut self.load_figures);
            for row in [BATCHES, WRITTEN] {
                let of_row = samples.iter().filter(|(sampled, _)| sampled.name == row.name);
                let values: Vec<f64> = of_row.map(|&(_, value)| value).collect();
                // There are none if the database was kept from an earlier run, or loaded by a child.
                if !values.is_empty() {
                    self.record(row, engine, median(values));
                }
            }
        }
        Ok(())
    }

    fn measure_sizes(&mut self) -> Result<()> {
        for engine in self.engines_for(SIZE, &[Engine::LSMS, Engine::NEWER].concat()) {
            for folder in self.databases(engine)? {
                self.record(SIZE, engine, system::disk_bytes(&folder)? as f64 / 1e6);
            }
        }
        Ok(())
    }
}

/// Nanoseconds a row for `load` to fill a new database and for that to settle.
fn time_load(engine: Engine, folder: &Path, settings: &Settings, data: &Data, load: Load) -> Result<f64> {
    let store = engine.open(folder, settings)?;
    system::sync_disk(folder)?;
    let (nanos, ()) = timed(|| load(&*store, data).and_then(|()| store.settle()))?;
    load::check_sample(&*store, data, 0)?;
    Ok(nanos / data.rows as f64)
}

/// Fills a new database, and returns the figures of that load.
pub fn load_in_batches(
    engine: Engine,
    folder: &Path,
    settings: &Settings,
    data: &Data,
) -> Result<Vec<(Row<'static>, f64)>> {
    if !engine.has_log() {
        // A B-tree's load is not reported. Key order fills its pages, which is what a compaction would do.
        time_load(engine, folder, settings, data, load::ingest_sorted)?;
        return Ok(Vec::new());
    }
    let before = system::bytes_written()?;
    let nanos = time_load(engine, folder, settings, data, |store, data| load::by_batches(store, data, 0))?;
    let mut figures = vec![(BATCHES, nanos)];
    if settings.class.compresses() {
        figures.push((WRITTEN, (system::bytes_written()? - before) as f64 / 1e6));
    }
    Ok(figures)
}
