//! What the change feed asks of the engine.

use std::sync::Arc;

use super::Engine;
use super::followers::Followers;
use crate::env::{Access, FileName};
use crate::error::{Error, Result};
use crate::table::TableContext;
use crate::wal::CommitReader;

impl Engine {
    pub(crate) fn followers(&self) -> &Followers {
        &self.status.followers
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.status.is_read_only()
    }

    pub(crate) fn shared_context(&self) -> Arc<TableContext> {
        self.context.clone()
    }

    /// Makes sure that a power cut cannot take the first `end` bytes of log `number`, which `commits`
    /// reads. Returns how much of it is durable.
    pub(crate) fn make_durable(&self, number: u64, commits: &CommitReader, end: u64) -> Result<u64> {
        if self.status.is_read_only() {
            let synced = commits.synced_by_header()?;
            if synced >= end {
                return Ok(synced);
            }
            return self.sync_for_writer(number).or_else(Error::unless_unwritable).map(|()| u64::MAX);
        }
        // A log that is no longer current was finished before its flush.
        let Some(log) = self.versions.current_logs().into_iter().find(|log| log.number == number) else {
            return Ok(u64::MAX);
        };
        if log.synced() < end {
            self.sync()?;
        }
        Ok(log.synced())
    }

    /// A reader syncs the logs up to `last` itself, and so need not wait for the writer's next tick.
    /// That changes no byte, and covers all that the reader has seen.
    fn sync_for_writer(&self, last: u64) -> Result<()> {
        let (folder, logs) = (self.folder(), self.view().logs.clone());
        for number in logs.into_iter().filter(|&number| number <= last) {
            if folder.status(FileName::Values(number))?.is_some() {
                folder.open_file(FileName::Values(number), Access::Read)?.sync()?;
                folder.sync()?;
            }
            folder.open_file(FileName::Log(number), Access::Read)?.sync()?;
        }
        Ok(())
    }
}
