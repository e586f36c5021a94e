//! The external sort behind a bulk load: buffers become runs, and the runs become one.

use std::sync::Arc;

use super::Rewrite;
use super::run_writer::RunWriter;
use crate::encoding::Value;
use crate::error::Result;
use crate::keys::{Direction, KeyRange, RangeTombstones};
use crate::memtable::{Memtable, MemtableSnapshot};
use crate::tree::{MergingIterator, Run};

/// How many runs are merged at once, which bounds a load's read buffers.
const FAN_IN: usize = 32;

/// A buffer of rows whose order has been worked out.
pub(crate) struct SortedBuffer {
    layer: MemtableSnapshot,
    first_key: Value,
    last_key: Value,
}

impl SortedBuffer {
    /// `None` if it has no rows.
    pub(crate) fn new(buffer: Arc<Memtable>) -> Result<Option<Self>> {
        let layer = MemtableSnapshot::applied(buffer);
        let outermost_key = |direction| {
            let mut merge = MergingIterator::new(KeyRange::everything(), direction);
            merge.add_memtable(&layer.memtable, &layer.sequence);
            merge.start(drop).map(|()| merge.entry().map(|entry| Value::from(entry.key)))
        };
        let keys = outermost_key(Direction::Forward)?.zip(outermost_key(Direction::Backward)?);
        Ok(keys.map(|(first_key, last_key)| Self { layer, first_key, last_key }))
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

    pub(crate) fn add(&mut self, rewrite: &Rewrite<'_>, buffer: SortedBuffer, is_last: bool) -> Result<()> {
        if self.open.as_ref().is_some_and(|(_, written)| *written >= buffer.first_key) {
            self.finish_run(rewrite)?;
        }
        // Only a load of one buffer knows its size, and is small enough to deserve extra filter bits.
        let key_count = if is_last && self.is_empty() { buffer.layer.memtable.key_count() as u64 } else { u64::MAX };
        let new_writer = || rewrite.writer(key_count, rewrite.context.take_number());
        let mut writer = self.open.take().map_or_else(new_writer, |(writer, _)| writer);
        rewrite.copy_memtable(&buffer.layer, &KeyRange::everything(), &mut writer)?;
        self.open = Some((writer, buffer.last_key));
        Ok(())
    }

    pub(crate) fn into_run(mut self, rewrite: &Rewrite<'_>) -> Result<Option<Arc<Run>>> {
        self.finish_run(rewrite)?;
        self.merge_newest(rewrite, self.runs.len())?;
        Ok(self.runs.pop().map(|(run, _)| run))
    }

    fn finish_run(&mut self, rewrite: &Rewrite<'_>) -> Result<()> {
        if let Some((writer, _)) = self.open.take() {
            self.runs.insert(0, (Run::new(writer.finish()?, RangeTombstones::default()), 0));
        }
        while self.runs.get(FAN_IN - 1).is_some_and(|(_, merges)| *merges == self.runs[0].1) {
            self.merge_newest(rewrite, FAN_IN)?;
        }
        Ok(())
    }

    fn merge_newest(&mut self, rewrite: &Rewrite<'_>, count: usize) -> Result<()> {
        if count > 1 {
            let (inputs, merges): (Vec<_>, Vec<_>) = self.runs.drain(..count).unzip();
            self.runs.insert(0, (rewrite.merge(&inputs, false)?, merges[0] + 1));
        }
        Ok(())
    }
}
