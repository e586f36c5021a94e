//! Reads every file of an open database afresh and checks it.

use std::collections::HashSet;
use std::sync::Arc;

use super::Engine;
use crate::env::{Access, FileName};
use crate::error::{Error, Result};
use crate::manifest::Manifest;
use crate::wal::Log;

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
        let folder = self.folder();
        let (logs, runs) = self.versions.inspect(|logs, _| {
            Manifest::read(folder)?;
            // By name, because a descriptor that is already open would not notice a removed file.
            let reopen = |log: Arc<Log>| Ok((folder.open_file(FileName::Log(log.number), Access::Read)?, log));
            let logs = logs.into_iter().map(reopen).collect::<Result<Vec<_>>>()?;
            Ok::<_, Error>((logs, self.view().runs.clone()))
        })?;

        logs.iter().try_for_each(|(file, log)| log.verify(file, self.context.seed))?;
        let mut verified = Verified { logs: logs.len() as u64, ..Verified::default() };
        // A file may be in the view in several parts, and is checked whole.
        let mut seen = HashSet::new();
        for table in runs.iter().flat_map(|run| run.tables.iter()).filter(|table| seen.insert(table.meta().number)) {
            verified.blocks += table.verify()?;
            verified.keys += table.meta().key_count;
            verified.tables += 1;
        }
        Ok(verified)
    }
}
