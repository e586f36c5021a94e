//! One table's worth of measuring: the same data and settings on several engines.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::data::Data;
use crate::options::Options;
use crate::publish::{self, count, scratch};
use crate::report::{Row, Table, Targets};
use crate::stores::{Class, Engine, Settings, Span, Store};
use crate::system;
use crate::work::load;
use crate::work::mixes::{Kind, Workload};
use crate::work::model::Model;
use crate::work::script::Script;
use crate::work::timing::{self, median, timed};

pub const PUTS: Row = Row::nanos("puts", "single puts, settled");
pub const BATCHES: Row = Row::nanos("batches", "batches of 1,000, per row, settled");
pub const SIZE: Row = Row::new("size", "size on disk", "MB");
pub const WRITTEN: Row = Row::new("written", "bytes written by the load", "MB");
pub const SCAN: Row = Row::nanos("scan", "full scan, per row");

/// A workload that writes is cut short after this many times the length of a round.
const WRITE_ROUNDS: u32 = 50;
const MAX_FULL_SCANS: u8 = 3;
/// More data than this outgrows the tuned cache, and the engines would push each other's files out of the page
/// cache. So they are read one after another.
const LARGE_BYTES: u64 = 1 << 30;
/// A load this short is swayed by what the machine did just before, so the engines take turns at it.
const MAX_SHORT_LOAD_ROWS: u64 = 200_000;
const SHORT_LOAD_ROUNDS: u8 = 5;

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

    fn folder(&self, engine: Engine) -> PathBuf {
        let parent = if self.options.keep { &self.options.dir } else { self.scratch.path() };
        parent.join(format!("{}-{}-{}", self.name, self.data.rows, engine.name()))
    }

    fn compacted_folder(&self, engine: Engine) -> PathBuf {
        self.folder(engine).with_added_extension("compacted")
    }

    /// The folder of the engine's loaded and settled database, which `fill` makes unless a kept one will do.
    pub fn loaded_by(&mut self, engine: Engine, fill: fn(&mut Self, Engine, &Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.folder(engine);
        let stale = engine.is_lsm() && self.options.wants(BATCHES) && !self.loaded.contains(&engine);
        if stale && folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        if !folder.exists() {
            let compacted = self.compacted_folder(engine);
            if compacted.exists() {
                fs::remove_dir_all(compacted)?;
            }
            self.make(&folder, |bench, partial| fill(bench, engine, partial))?;
            self.loaded.push(engine);
        }
        Ok(folder)
    }

    /// Makes a database under another name at first, so that an interrupted one is never reused.
    fn make(&mut self, folder: &Path, fill: impl FnOnce(&mut Self, &Path) -> Result<()>) -> Result<()> {
        let partial = self.scratch.path().join("partial");
        fill(self, &partial).with_context(|| format!("making {}", folder.display()))?;
        fs::rename(partial, folder)?;
        system::sync_disk(folder)
    }

    /// The folders that the engine is measured on: its loaded database, and for some a fully compacted copy.
    pub fn databases(&mut self, engine: Engine) -> Result<Vec<PathBuf>> {
        let (loaded, compacted) = (self.loaded(engine)?, self.compacted_folder(engine));
        if !engine.gets_full_compaction() {
            return Ok(vec![loaded]);
        }
        if !compacted.exists() {
            self.make(&compacted, |bench, partial| {
                system::copy_folder(&loaded, partial)?;
                let store = engine.open(partial, &bench.settings)?;
                store.compact().and_then(|()| store.settle())
            })?;
        }
        Ok(vec![loaded, compacted])
    }

    pub fn loaded(&mut self, engine: Engine) -> Result<PathBuf> {
        self.loaded_by(engine, Self::fill)
    }

    fn fill(&mut self, engine: Engine, folder: &Path) -> Result<()> {
        self.load_figures = load_in_batches(engine, folder, &self.settings, &self.data)?;
        Ok(())
    }

    /// Records `row` as the time a row that `load` takes to fill a new database, which is then thrown away.
    pub fn measure_load(&mut self, row: Row, engine: Engine, load: Load) -> Result<()> {
        let nanos = time_load(engine, self.scratch()?.path(), &self.settings, &self.data, load)?;
        self.record(row, engine, nanos);
        Ok(())
    }

    /// The database in `folder`, to be written to: a copy if it is to be kept. No clean read of it may follow.
    pub fn writable(&self, folder: &Path) -> Result<TempDir> {
        let own = self.scratch()?;
        if self.options.keep {
            system::copy_folder(folder, own.path())?;
        } else {
            fs::rename(folder, own.path())?;
        }
        Ok(own)
    }

    pub fn measure_puts(&mut self) -> Result<()> {
        for engine in self.engines_for(PUTS, &Engine::LSMS) {
            self.measure_load(PUTS, engine, load::by_puts)?;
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
        let engines: Vec<_> = self.engines.iter().copied().filter(|engine| engine.is_lsm()).collect();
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
        for engine in self.engines_for(SIZE, &Engine::LSMS) {
            for folder in self.databases(engine)? {
                self.record(SIZE, engine, system::disk_bytes(&folder)? as f64 / 1e6);
            }
        }
        Ok(())
    }

    fn open_warm(&self, engine: Engine, folder: &Path) -> Result<Box<dyn Store>> {
        let store = engine.open(folder, &self.settings)?;
        store.settle()?;
        system::read_into_page_cache(folder)?;
        match self.settings.class {
            Class::Tuned => load::warm(&*store, &self.data)?,
            Class::Small => load::check_sample(&*store, &self.data, 0)?,
        }
        Ok(store)
    }

    /// For those of `databases` whose reads depend on it.
    fn refresh_page_cache(&self, databases: &[(Engine, PathBuf)]) -> Result<()> {
        for (engine, folder) in databases {
            if self.settings.class == Class::Small || self.is_large() || !engine.is_lsm() {
                system::read_into_page_cache(folder)?;
            }
        }
        Ok(())
    }

    fn is_large(&self) -> bool {
        self.data.rows * self.data.value_len as u64 > LARGE_BYTES
    }

    /// Records each engine's median of `round`.
    pub fn take_turns(
        &mut self,
        row: Row,
        rounds: u8,
        stores: &[(Engine, Box<dyn Store>)],
        round: impl Fn(&dyn Store, &Data, u8) -> Result<f64>,
    ) -> Result<()> {
        let medians = timing::take_turns(rounds, stores, |(engine, store), number| {
            round(&**store, &self.data, number).with_context(|| format!("{} on {}", row.name, engine.name()))
        })?;
        stores.iter().zip(medians).for_each(|((engine, _), median)| self.record(row, *engine, median));
        Ok(())
    }

    /// Times those of `workloads` that only read and, if `full_scan`, a scan of everything.
    pub fn measure_reads(&mut self, workloads: &[Workload], full_scan: bool) -> Result<()> {
        let reads = workloads.iter().filter(|workload| self.options.wants(workload.row));
        let reads: Vec<_> = reads
            .filter_map(|workload| match workload.kind {
                Kind::Reads { threads } => Some((workload, threads)),
                Kind::Writes { .. } => None,
            })
            .collect();
        let full_scan = full_scan && self.options.wants(SCAN);
        if reads.is_empty() && !full_scan {
            return Ok(());
        }
        let mut databases = Vec::new();
        for engine in self.engines.clone() {
            databases.extend(self.databases(engine)?.into_iter().map(|folder| (engine, folder)));
        }
        let together = if self.is_large() { 1 } else { databases.len().max(1) };
        databases.chunks(together).try_for_each(|databases| self.read_in_turns(databases, &reads, full_scan))
    }

    fn read_in_turns(
        &mut self,
        databases: &[(Engine, PathBuf)],
        reads: &[(&Workload, u64)],
        full_scan: bool,
    ) -> Result<()> {
        let mut stores = Vec::new();
        for (engine, folder) in databases {
            stores.push((*engine, self.open_warm(*engine, folder)?));
        }
        let length = self.options.round();
        for (index, &(workload, threads)) in (0..).zip(reads) {
            self.refresh_page_cache(databases)?;
            self.take_turns(workload.row, self.rounds, &stores, |store, data, round| {
                let seed = index << 8 | u64::from(round);
                Ok(timing::read_round(store, data, workload.mix, threads, seed, length)?
                    / workload.keys_per_operation as f64)
            })?;
        }
        if full_scan {
            let expected = Model::new(&self.data).full_scan();
            self.refresh_page_cache(databases)?;
            self.take_turns(SCAN, self.rounds.min(MAX_FULL_SCANS), &stores, |store, data, _| {
                let (nanos, rows) = timed(|| store.session().scan(Span::All, usize::MAX))?;
                ensure!(rows == expected, "wrong rows");
                Ok(nanos / data.rows as f64)
            })?;
        }
        Ok(())
    }

    /// Times those of `workloads` that write, one database at a time, settling after each.
    pub fn measure_writes(&mut self, workloads: &[Workload]) -> Result<()> {
        let writes = workloads.iter().filter(|workload| self.options.wants(workload.row));
        let writes: Vec<_> = writes
            .filter_map(|workload| match workload.kind {
                Kind::Reads { .. } => None,
                Kind::Writes { rows_per_operation } => Some((workload, self.data.rows.div_ceil(rows_per_operation))),
            })
            .collect();
        for engine in self.engines.clone().into_iter().filter(|engine| engine.is_lsm() && !writes.is_empty()) {
            for folder in self.databases(engine)? {
                self.write_to(engine, self.writable(&folder)?.path(), &writes)?;
            }
        }
        Ok(())
    }

    fn write_to(&mut self, engine: Engine, folder: &Path, writes: &[(&Workload, u64)]) -> Result<()> {
        let (data, limit) = (self.data.clone(), self.options.round() * WRITE_ROUNDS);
        let store = self.open_warm(engine, folder)?;
        let mut script = Script::new(&data, 1);
        for &(workload, operations) in writes {
            store.settle()?;
            system::read_into_page_cache(folder)?;
            let nanos = timing::play(&*store, &mut script, workload.mix, operations, limit)
                .with_context(|| format!("{} on {}", workload.row.name, engine.name()))?;
            self.record(workload.row, engine, nanos / workload.keys_per_operation as f64);
        }
        Ok(())
    }

    /// Prints and saves the table. Returns how many rows it has.
    pub fn finish(self, title: &str, targets: Targets) -> Result<usize> {
        let heading = format!("{title}; {} rows; {}", count(self.data.rows), self.settings.class.name());
        publish::table(self.options, &self.name, &heading, &self.table, targets)
    }
}

pub type Load = fn(&dyn Store, &Data) -> Result<()>;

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
    if !engine.is_lsm() {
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
