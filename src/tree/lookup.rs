//! Point reads: the memtables, then each run's key range, filter and block, newest first.

use super::{Run, Verdict, View, recent_hits};
use crate::encoding::{Entry, Kind, Value};
use crate::error::Result;
use crate::keys::HashedKey;
use crate::memtable::{Layer, Mark, Memtable, Version};
use crate::table::{Count, Io, ReadBuffer, Search, Table, TableStore};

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
    pub(crate) store: &'a TableStore,
    pub(crate) view: &'a View,
    pub(crate) mark: &'a Mark,
    pub(crate) overlay: &'a [Layer],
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
        if self.mark.end > LARGE_MEMTABLE_BYTES {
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
        for (memtable, _) in self.view.layers(self.mark, self.overlay).filter(|(_, mark)| mark.end > 0) {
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
            if !run.deletions.is_empty() {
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
            return self.ask_memtable(0, &self.view.active, self.mark, key);
        }
        self.ask_each_memtable(key)
    }

    #[inline(never)]
    fn ask_each_memtable(&self, key: HashedKey<'_>) -> Option<Answer> {
        let mut layers = self.view.layers(self.mark, self.overlay).enumerate();
        layers.find_map(|(index, (memtable, mark))| self.ask_memtable(index, memtable, mark, key))
    }

    #[inline(always)]
    fn ask_memtable(&self, index: usize, memtable: &Memtable, mark: &Mark, key: HashedKey<'_>) -> Option<Answer> {
        let version = if mark.end > 0 { memtable.get(key, mark) } else { None };
        let (verdict, answer) = match version {
            None => {
                (self.trace)(Place::Memtable(index), Verdict::NotInMemtable);
                return None;
            }
            Some(Version::RangeDeleted) => (Verdict::RangeDeleted, Answer::Absent),
            Some(Version::Entry(entry)) => self.judge(entry, None),
        };
        (self.trace)(Place::Memtable(index), verdict);
        Some(answer)
    }

    #[inline(always)]
    fn locate<'r>(&self, run: &'r Run, key: HashedKey<'_>) -> Option<&'r Table> {
        let table = run.table_for(key.split);
        if table.is_none() {
            self.store.count(Count::OutOfRange, 1);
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
            self.store.count(Count::ReadsSkipped, 1);
            run.count(Count::ReadsSkipped);
            (self.trace)(Place::Run(run, Some(table)), Verdict::FilterSaidNo);
            return Ok(Screening::RuledOut);
        }
        self.store.count(Count::FilterMaybes, table.has_filter().into());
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
                self.store.count(Count::FalsePositives, 1);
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
        let is_deleted = !run.deletions.is_empty() && run.deletions.covering(key.split).is_some();
        if is_deleted {
            (self.trace)(Place::Run(run, None), Verdict::RangeDeleted);
        }
        is_deleted
    }

    #[inline(always)]
    fn judge(&self, entry: Entry<'_>, buffer: Option<&ReadBuffer>) -> (Verdict, Answer) {
        if entry.is_live(|| self.store.now_ms()) {
            let value = if self.wants_value { Value::within(entry.value(), buffer) } else { Value::default() };
            (Verdict::Found, Answer::Found(value))
        } else {
            (if entry.kind == Kind::Delete { Verdict::Deleted } else { Verdict::Expired }, Answer::Absent)
        }
    }
}
