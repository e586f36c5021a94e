//! The external sort behind a bulk load: buffers become runs, and the runs become one.

use std::sync::Arc;

use super::run_writer::RunWriter;
use super::{Compactor, Rewrite};
use crate::encoding::Value;
use crate::error::Result;
use crate::keys::{Direction, KeyRange, RangeTombstones};
use crate::memtable::{Memtable, MemtableSnapshot};
use crate::table::Table;
use crate::tree::{MergingIterator, Run};

/// How many runs are merged at once, which bounds a load's read buffers.
const FAN_IN: usize = 32;

/// A buffer of rows whose order has been worked out.
pub(crate) struct SortedBuffer {
    snapshot: MemtableSnapshot,
    first_key: Value,
    last_key: Value,
}

impl SortedBuffer {
    /// `None` if it has no rows.
    pub(crate) fn new(buffer: Arc<Memtable>) -> Result<Option<Self>> {
        let snapshot = MemtableSnapshot::applied(buffer);
        let outermost_key = |direction| {
            let mut merge = MergingIterator::new(KeyRange::everything(), direction);
            merge.add_memtable(&snapshot.memtable, &snapshot.sequence);
            merge.start(drop).map(|()| merge.entry().map(|entry| Value::from(entry.key)))
        };
        let keys = outermost_key(Direction::Forward)?.zip(outermost_key(Direction::Backward)?);
        Ok(keys.map(|(first_key, last_key)| Self { snapshot, first_key, last_key }))
    }
}

#[derive(Default)]
pub(crate) struct Spills {
    /// The run being written, and its last key. It goes on for as long as the buffers ascend, so
    /// sorted input is written once.
    open: Option<(RunWriter, Value)>,
    /// Newest first, each with the number of merges behind it.
    runs: Vec<(Arc<Run>, u32)>,
}

impl Spills {
    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_none() && self.runs.is_empty()
    }

    pub(crate) fn add(&mut self, compactor: &Compactor<'_>, buffer: SortedBuffer, is_last: bool) -> Result<()> {
        if self.open.as_ref().is_some_and(|(_, written)| *written >= buffer.first_key) {
            self.finish_run(compactor)?;
        }
        // Only a load of one buffer knows its size, and is small enough to deserve extra filter bits.
        let key_count = if is_last && self.is_empty() { buffer.snapshot.memtable.key_count() as u64 } else { u64::MAX };
        let new_writer = || compactor.writer(key_count, compactor.context.files.take_number());
        let mut writer = self.open.take().map_or_else(new_writer, |(writer, _)| writer);
        compactor.copy_memtable(&buffer.snapshot, &KeyRange::everything(), &mut writer)?;
        self.open = Some((writer, buffer.last_key));
        Ok(())
    }

    /// All rows, as the tables of one run.
    pub(crate) fn into_tables(mut self, compactor: &Compactor<'_>) -> Result<Vec<Table>> {
        self.finish_run(compactor)?;
        self.merge_newest(compactor, self.runs.len())?;
        Ok(self.runs.iter().flat_map(|(run, _)| run.tables.iter().cloned()).collect())
    }

    fn finish_run(&mut self, compactor: &Compactor<'_>) -> Result<()> {
        if let Some((writer, _)) = self.open.take() {
            self.runs.insert(0, (Run::new(0, writer.finish()?, RangeTombstones::default()), 0));
        }
        while self.runs.get(FAN_IN - 1).is_some_and(|(_, merges)| *merges == self.runs[0].1) {
            self.merge_newest(compactor, FAN_IN)?;
        }
        Ok(())
    }

    fn merge_newest(&mut self, compactor: &Compactor<'_>, count: usize) -> Result<()> {
        if count > 1 {
            let (inputs, merges): (Vec<_>, Vec<_>) = self.runs.drain(..count).unzip();
            let merged = compactor.merge(&inputs, &KeyRange::everything(), Rewrite::AsNeeded)?;
            self.runs.insert(0, (merged.into_run(0), merges[0] + 1));
        }
        Ok(())
    }
}
