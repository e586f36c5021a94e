//! Reads every file of an open database afresh and checks it.

use super::Engine;
use crate::env::{Access, FileName};
use crate::error::Result;
use crate::tree::Manifest;

/// What [`Db::verify`](crate::Db::verify) checked and found intact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// Table files.
    pub tables: u64,
    /// Data blocks in them.
    pub blocks: u64,
    /// Entries in them, tombstones and outdated versions included.
    pub keys: u64,
    /// Log files.
    pub logs: u64,
}

impl Engine {
    pub(crate) fn verify(&self) -> Result<Verified> {
        self.check_open()?;
        let folder = &self.context.folder;
        // While this is held, no log leaves the manifest.
        let installing = self.installing.lock();
        Manifest::read(folder)?;
        let logs: Vec<_> = {
            let schedule = self.schedule.lock();
            schedule.logs.iter().chain(&schedule.spare).cloned().collect()
        };
        // By name: a descriptor that is already open would not notice a removed file.
        let files =
            logs.iter().map(|log| folder.open(FileName::Log(log.number), Access::Read)).collect::<Result<Vec<_>>>()?;
        let runs = self.view.load().runs.clone();
        drop(installing);

        logs.iter().zip(&files).try_for_each(|(log, file)| log.verify(file, self.context.seed))?;
        let mut verified = Verified { logs: logs.len() as u64, ..Verified::default() };
        for table in runs.iter().flat_map(|run| &run.tables) {
            verified.blocks += table.verify()?;
            verified.keys += table.meta().key_count;
            verified.tables += 1;
        }
        Ok(verified)
    }
}
