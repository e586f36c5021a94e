//! One engine's turn at one case.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::data::Data;
use crate::options::Options;
use crate::report::{Row, Table};
use crate::stores::{Engine, Settings, Store};
use crate::work::load;

pub struct Trial<'a> {
    pub options: &'a Options,
    pub engine: Engine,
    pub settings: Settings,
    pub data: &'a Data,
    /// Where the database goes. Its size is watched.
    pub folder: &'a Path,
    /// How long each timed phase lasts.
    pub length: Duration,
    pub table: Table,
}

impl Trial<'_> {
    pub fn open(&self) -> Result<Box<dyn Store>> {
        self.engine.open(self.folder, &self.settings)
    }

    /// A settled database with every row at `version`. Key order is the quickest way to one.
    pub fn open_filled(&self, version: u8) -> Result<Box<dyn Store>> {
        let store = self.open()?;
        load::write_in_batches(&*store, self.data, (0..self.data.rows).map(|row| (row, version)))?;
        store.settle()?;
        Ok(store)
    }

    pub fn record(&mut self, row: Row, value: f64) {
        self.table.add(row, self.engine.name(), value);
    }
}
