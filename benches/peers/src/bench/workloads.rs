//! The rows that time calls on a loaded database.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Bench;
use crate::data::Data;
use crate::report::Row;
use crate::stores::{Class, Engine, Span, Store};
use crate::system;
use crate::work::load;
use crate::work::mixes::{Kind, Workload};
use crate::work::model::Model;
use crate::work::script::Script;
use crate::work::timing::{self, timed};

const SCAN: Row = Row::nanos("scan", "full scan, per row");

/// A workload that writes is cut short after this many times the length of a round.
const WRITE_ROUNDS: u32 = 50;
const MAX_FULL_SCANS: u8 = 3;
/// More data than this outgrows the tuned cache, and the engines would push each other's files out of the page
/// cache. So they are read one after another.
const LARGE_BYTES: u64 = 1 << 30;

impl Bench<'_> {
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
            self.take_turns(
                workload.row,
                self.rounds,
                stores.iter().filter(|(engine, _)| workload.suits(*engine)),
                |store, data, round| {
                    let seed = index << 8 | u64::from(round);
                    Ok(timing::read_round(store, data, workload.mix, threads, seed, length)?
                        / workload.keys_per_operation as f64)
                },
            )?;
        }
        if full_scan {
            let expected = Model::new(&self.data).full_scan();
            self.refresh_page_cache(databases)?;
            self.take_turns(
                SCAN,
                self.rounds.min(MAX_FULL_SCANS),
                stores.iter().filter(|(engine, _)| engine.can_scan()),
                |store, data, _| {
                    let (nanos, rows) = timed(|| store.session().scan(Span::All, usize::MAX))?;
                    ensure!(rows == expected, "wrong rows");
                    Ok(nanos / data.rows as f64)
                },
            )?;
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
        for engine in self.engines.clone().into_iter().filter(|engine| engine.has_log() && !writes.is_empty()) {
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
        for &(workload, operations) in writes.iter().filter(|(workload, _)| workload.suits(engine)) {
            store.settle()?;
            system::read_into_page_cache(folder)?;
            let nanos = timing::play(&*store, &mut script, workload.mix, operations, limit)
                .with_context(|| format!("{} on {}", workload.row.name, engine.name()))?;
            self.record(workload.row, engine, nanos / workload.keys_per_operation as f64);
        }
        Ok(())
    }

    /// Records each engine's median of `round`.
    pub fn take_turns<'s>(
        &mut self,
        row: Row,
        rounds: u8,
        stores: impl IntoIterator<Item = &'s (Engine, Box<dyn Store>)>,
        round: impl Fn(&dyn Store, &Data, u8) -> Result<f64>,
    ) -> Result<()> {
        let stores: Vec<_> = stores.into_iter().collect();
        let medians = timing::take_turns(rounds, &stores, |(engine, store), number| {
            round(&**store, &self.data, number).with_context(|| format!("{} on {}", row.name, engine.name()))
        })?;
        stores.iter().zip(medians).for_each(|((engine, _), median)| self.record(row, *engine, median));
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
            if self.settings.class == Class::Small || self.is_large() || engine.needs_page_cache() {
                system::read_into_page_cache(folder)?;
            }
        }
        Ok(())
    }

    fn is_large(&self) -> bool {
        self.data.rows * self.data.value_len as u64 > LARGE_BYTES
    }
}
