//! Point reads: the memtables, then each run's key range, filter and block, newest first.

use super::{Run, Verdict, View, recent_hits};
use crate::encoding::{Entry, Kind, Value};
use crate::error::Result;
use crate::keys::HashedKey;
use crate::memtable::{Memtable, MemtableSnapshot, Newest, Sequence};
use crate::table::{Count, Io, ReadBuffer, Search, Table, TableContext};

/// Asking a memtable this large is a cache miss, during which the filters' lines can be fetched.
const LARGE_MEMTABLE_BYTES: u32 = 1 << 20;

/// Where a verdict was reached.
pub(crate) enum Place<'a> {
    /// Counted from the newest.
    Memtable(usize),
    Run(&'a Run, Option<&'a Table>),
}

pub(crate) enum Answer {
    Absent,
    Found(Value),
    NeedsIo,
}

impl Answer {
    /// For a lookup that was allowed to read.
    #[inline(always)]
    pub(crate) fn into_value(self) -> Option<Value> {
        match self {
            Self::Found(value) => Some(value),
            Self::Absent => None,
            Self::NeedsIo => unreachable!("a lookup that may wait always finds out"),
        }
    }
}

/// The state that point reads look at, and how they go about it.
pub(crate) struct Lookup<'a, Trace> {
    pub(crate) context: &'a TableContext,
    pub(crate) view: &'a View,
    pub(crate) sequence: &'a Sequence,
    pub(crate) overlay: &'a [MemtableSnapshot],
    /// If not, a found key's value is left empty.
    pub(crate) wants_value: bool,
    /// Hears each verdict.
    pub(crate) trace: Trace,
}

/// What a run's filter leaves to do.
enum Screening {
    RuledOut,
    Read { block: usize },
    NeedsIo,
}

/// Searches the index, if it is loaded, while the filter's line is being fetched.
#[inline(never)]
fn block_early(table: &Table, key: HashedKey<'_>) -> Option<usize> {
    table.loaded_filter()?.prefetch(key.hash);
    table.block_for(key.split, Io::Never).ok()?
}

impl<Trace: Fn(Place<'_>, Verdict)> Lookup<'_, Trace> {
    #[inline(always)]
    pub(crate) fn get(&self, key: HashedKey<'_>, io: Io) -> Result<Answer> {
        if self.sequence.end > LARGE_MEMTABLE_BYTES {
            self.prefetch(key);
        }
        if let Some(answer) = self.ask_memtables(key) {
            return Ok(answer);
        }
        let mut runs = self.view.runs.iter();
        while let Some(run) = runs.next() {
            if let Some(table) = self.locate(run, key) {
                // The oldest run holds most keys, so it is where hits are to be expected.
                let is_oldest = runs.len() == 0;
                let block = if is_oldest && recent_hits::are_many() { block_early(table, key) } else { None };
                let screening = self.screen(run, table, key, block, io)?;
                if is_oldest {
                    recent_hits::note(!matches!(screening, Screening::RuledOut));
                }
                match screening {
                    Screening::RuledOut => {}
                    Screening::NeedsIo => return Ok(Answer::NeedsIo),
                    Screening::Read { block } => {
                        if let Some(answer) = self.read(run, table, block, key, io)? {
                            return Ok(answer);
                        }
                    }
                }
            }
            if self.is_range_deleted(run, key) {
                return Ok(Answer::Absent);
            }
        }
        Ok(Answer::Absent)
    }

    #[inline(never)]
    fn prefetch(&self, key: HashedKey<'_>) {
        self.view.active.prefetch(key.hash);
        let filters = self.view.runs.iter().filter_map(|run| run.table_for(key.split)?.loaded_filter());
        filters.for_each(|filter| filter.prefetch(key.hash));
    }

    /// The steps of [`get`](Self::get), each taken for all keys before the next, so that their
    /// cache misses and device reads overlap. `answers` starts as all `None`; one left so is absent.
    pub(crate) fn get_many(&self, keys: &[HashedKey<'_>], answers: &mut [Option<Answer>]) -> Result<()> {
        for (memtable, _) in self.view.memtables(self.sequence, self.overlay).filter(|(_, sequence)| sequence.end > 0) {
            keys.iter().for_each(|key| memtable.prefetch(key.hash));
        }
        for (answer, &key) in answers.iter_mut().zip(keys) {
            // Copying an empty answer whole would stall on the store that just made it.
            if let Some(known) = self.ask_memtables(key) {
                *answer = Some(known);
            }
        }
        let (mut candidates, mut reads) = (Vec::with_capacity(keys.len()), Vec::new());
        for run in &self.view.runs {
            for (index, &key) in keys.iter().enumerate().filter(|&(index, _)| answers[index].is_none()) {
                if let Some(table) = self.locate(run, key) {
                    table.loaded_filter().inspect(|filter| filter.prefetch(key.hash));
                    candidates.push((index, table));
                }
            }
            for (index, table) in candidates.drain(..) {
                if let Screening::Read { block } = self.screen(run, table, keys[index], None, Io::Wait)? {
                    reads.push((index, table, block));
                }
            }
            reads.iter().for_each(|&(_, table, block)| table.prefetch_block(block));
            for &(index, table, block) in &reads {
                answers[index] = self.read(run, table, block, keys[index], Io::NoWait)?;
            }
            for (index, table, block) in reads.drain(..) {
                if matches!(answers[index], Some(Answer::NeedsIo)) {
                    answers[index] = self.read(run, table, block, keys[index], Io::Wait)?;
                }
            }
            if !run.range_tombstones.is_empty() {
                for (answer, &key) in answers.iter_mut().zip(keys).filter(|(answer, _)| answer.is_none()) {
                    *answer = self.is_range_deleted(run, key).then_some(Answer::Absent);
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn ask_memtables(&self, key: HashedKey<'_>) -> Option<Answer> {
        if self.overlay.is_empty() && self.view.frozen.is_empty() {
            return self.ask_memtable(0, &self.view.active, self.sequence, key);
        }
        self.ask_each_memtable(key)
    }

    #[inline(never)]
    fn ask_each_memtable(&self, key: HashedKey<'_>) -> Option<Answer> {
        let mut memtables = self.view.memtables(self.sequence, self.overlay).enumerate();
        memtables.find_map(|(index, (memtable, sequence))| self.ask_memtable(index, memtable, sequence, key))
    }

    #[inline(always)]
    fn ask_memtable(
        &self,
        index: usize,
        memtable: &Memtable,
        sequence: &Sequence,
        key: HashedKey<'_>,
    ) -> Option<Answer> {
        let version = if sequence.end > 0 { memtable.get(key, sequence) } else { None };
        let (verdict, answer) = match version {
            None => {
                (self.trace)(Place::Memtable(index), Verdict::NotInMemtable);
                return None;
            }
            Some(Newest::RangeDeleted) => (Verdict::RangeDeleted, Answer::Absent),
            Some(Newest::Entry(entry)) => self.judge(entry, None),
        };
        (self.trace)(Place::Memtable(index), verdict);
        Some(answer)
    }

    #[inline(always)]
    fn locate<'r>(&self, run: &'r Run, key: HashedKey<'_>) -> Option<&'r Table> {
        let table = run.table_for(key.split);
        if table.is_none() {
            self.context.count(Count::OutOfRange, 1);
            (self.trace)(Place::Run(run, None), Verdict::OutOfRange);
        }
        table
    }

    #[inline(always)]
    fn screen(&self, run: &Run, table: &Table, key: HashedKey<'_>, block: Option<usize>, io: Io) -> Result<Screening> {
        let may_hold = match table.loaded_filter() {
            Some(filter) => filter.may_contain(key.hash),
            None if !table.has_filter() => true,
            None if io == Io::Never => return Ok(Screening::NeedsIo),
            None => table.key_filter()?.may_contain(key.hash),
        };
        if !may_hold {
            self.context.count(Count::ReadsSkipped, 1);
            run.count(Count::ReadsSkipped);
            (self.trace)(Place::Run(run, Some(table)), Verdict::FilterSaidNo);
            return Ok(Screening::RuledOut);
        }
        self.context.count(Count::FilterMaybes, table.has_filter().into());
        let block = if block.is_some() { block } else { table.block_for(key.split, io)? };
        Ok(block.map_or(Screening::NeedsIo, |block| Screening::Read { block }))
    }

    /// `None` if the table lacks the key.
    #[inline(always)]
    fn read(&self, run: &Run, table: &Table, block: usize, key: HashedKey<'_>, io: Io) -> Result<Option<Answer>> {
        let (verdict, answer) = match table.search(block, key, io, |entry, buffer| self.judge(entry, buffer))? {
            Search::NeedsIo => return Ok(Some(Answer::NeedsIo)),
            Search::Found((verdict, answer)) => (verdict, Some(answer)),
            Search::Missing if table.has_filter() => {
                self.context.count(Count::FalsePositives, 1);
                run.count(Count::FalsePositives);
                (Verdict::FalsePositive, None)
            }
            Search::Missing => (Verdict::NotInTable, None),
        };
        (self.trace)(Place::Run(run, Some(table)), verdict);
        Ok(answer)
    }

    #[inline(always)]
    fn is_range_deleted(&self, run: &Run, key: HashedKey<'_>) -> bool {
        let is_deleted = !run.range_tombstones.is_empty() && run.range_tombstones.covering(key.split).is_some();
        if is_deleted {
            (self.trace)(Place::Run(run, None), Verdict::RangeDeleted);
        }
        is_deleted
    }

    #[inline(always)]
    fn judge(&self, entry: Entry<'_>, buffer: Option<&ReadBuffer>) -> (Verdict, Answer) {
        if entry.is_live(|| self.context.now_ms()) {
            let value = if self.wants_value { Value::within(entry.value(), buffer) } else { Value::default() };
            (Verdict::Found, Answer::Found(value))
        } else {
            (if entry.kind == Kind::Delete { Verdict::Deleted } else { Verdict::Expired }, Answer::Absent)
        }
    }
}
