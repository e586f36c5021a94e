//! The databases that a table is measured on: making them, keeping them, and lending them out.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::Bench;
use super::loads::{BATCHES, load_in_batches};
use crate::stores::Engine;
use crate::system;

impl Bench<'_> {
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

    /// The folder of the engine's loaded and settled database, which `fill` makes unless a kept one will do.
    pub fn loaded_by(&mut self, engine: Engine, fill: fn(&mut Self, Engine, &Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.folder(engine);
        let stale = engine.has_log() && self.options.wants(BATCHES) && !self.loaded.contains(&engine);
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

    fn folder(&self, engine: Engine) -> PathBuf {
        let parent = if self.options.keep { &self.options.dir } else { self.scratch.path() };
        parent.join(format!("{}-{}-{}", self.name, self.data.rows, engine.name()))
    }

    fn compacted_folder(&self, engine: Engine) -> PathBuf {
        self.folder(engine).with_added_extension("compacted")
    }

    /// Makes a database under another name at first, so that an interrupted one is never reused.
    fn make(&mut self, folder: &Path, fill: impl FnOnce(&mut Self, &Path) -> Result<()>) -> Result<()> {
        let partial = self.scratch.path().join("partial");
        fill(self, &partial).with_context(|| format!("making {}", folder.display()))?;
        fs::rename(partial, folder)?;
        system::sync_disk(folder)
    }

    fn fill(&mut self, engine: Engine, folder: &Path) -> Result<()> {
        self.load_figures = load_in_batches(engine, folder, &self.settings, &self.data)?;
        Ok(())
    }
}
