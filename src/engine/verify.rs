//! Reads every file of an open database afresh and checks it.

use std::collections::HashSet;
use std::sync::Arc;

use super::Engine;
use crate::env::{Access, FileName};
use crate::error::{Error, Result};
use crate::keys::{Direction, KeyRange};
use crate::manifest::PinnedManifest;
use crate::memtable::{Memtable, Sequence};
use crate::tree::{LiveCursor, ReadState};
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
    /// Large values in value files, outdated ones included.
    pub values: u64,
}

impl Engine {
    pub(crate) fn verify(&self) -> Result<Verified> {
        self.check_open()?;
        let folder = self.folder();
        let (logs, state) = self.versions.inspect(|logs, _| {
            PinnedManifest::read(folder)?;
            // By name, because a descriptor that is already open would not notice a removed file.
            let reopen = |log: Arc<Log>| Ok((folder.open_file(FileName::Log(log.number), Access::Read)?, log));
            let logs = logs.into_iter().map(reopen).collect::<Result<Vec<_>>>()?;
            Ok::<_, Error>((logs, self.read_state()))
        })?;

        logs.iter().try_for_each(|(file, log)| log.verify(file, self.context.seed))?;
        let mut verified = Verified { logs: logs.len() as u64 + self.verify_followed_logs()?, ..Verified::default() };
        // A file may be in the view in several parts, and is checked whole.
        let mut seen = HashSet::new();
        for table in
            state.view.runs.iter().flat_map(|run| run.tables.iter()).filter(|table| seen.insert(table.meta().number))
        {
            verified.blocks += table.verify()?;
            verified.keys += table.meta().key_count;
            verified.tables += 1;
        }
        verified.values = self.verify_values(&state)?;
        Ok(verified)
    }

    /// Checks the value files, and that they have the value of each live row. Returns how many they hold.
    fn verify_values(&self, state: &ReadState) -> Result<u64> {
        let values = &state.view.values;
        let mut count = values.files().iter().map(|file| file.verify()).sum::<Result<u64>>()?;
        let has_pointers = |(memtable, sequence): (&Arc<Memtable>, &Sequence)| {
            memtable.entries_between(0, sequence.end).any(|(_, entry)| entry.kind.is_separated())
        };
        if count == 0 && !state.borrowed().memtables().any(has_pointers) {
            return Ok(0);
        }
        let (range, now_ms) = (KeyRange::everything(), self.clock.now_ms());
        let mut rows = LiveCursor::open(&self.context, state, range, None, Direction::Forward, now_ms)?;
        while let Some(entry) = rows.entry() {
            if let Some(pointer) = entry.pointer() {
                count += values.verify_pointer(pointer)?;
            }
            rows.step(state)?;
        }
        Ok(count)
    }
}
