//! Point reads.
//!
//! The newest entry of a key decides, so places are asked in this order until one knows the key:
//!
//! 1. The memtables, newest first.
//! 2. Then for each run, newest first:
//!    1. The table whose key range holds the key: its filter, and only then its block.
//!    2. The run's range tombstones. They hide older runs only, so they come after its tables.
//! 3. If the entry points to a separated value, and that is wanted, the view's value files.
//!
//! [`Lookup::resolve`] is that order. A [`Query`] takes each step, for one key or for many.

use super::{ReadStateRef, Run, Verdict};
use crate::clock::CallTime;
use crate::encoding::{Entry, Kind, Pointer, Value};
use crate::error::Result;
use crate::keys::HashedKey;
use crate::memtable::{Memtable, Newest, Sequence};
use crate::metrics::Count;
use crate::table::{Io, ReadBuffer, Search, Table, TableContext};

/// Where a verdict was reached.
pub(crate) enum Place<'a> {
    /// The number is its age, from 0 for the newest.
    Memtable(usize),
    Run(&'a Run, Option<&'a Table>),
}

/// Is called with each verdict of a lookup.
pub(crate) trait Tracer: Fn(Place<'_>, Verdict) {}

impl<F: Fn(Place<'_>, Verdict)> Tracer for F {}

pub(crate) enum Answer {
    Absent,
    Found {
        value: Value,
        deadline_ms: Option<u64>,
    },
    /// Found, with its value still to be fetched. A lookup never ends in this.
    Separated {
        pointer: Pointer,
        deadline_ms: Option<u64>,
    },
    NeedsIo,
}

impl Answer {
    /// Call this only for a lookup that was allowed to wait for a read.
    #[inline(always)]
    pub(crate) fn into_value(self) -> Option<Value> {
        match self {
            Self::Found { value, .. } => Some(value),
            Self::Absent => None,
            Self::Separated { .. } | Self::NeedsIo => unreachable!("a lookup that may wait always finds out"),
        }
    }
}

/// The state that point reads look at, and how they go about it.
pub(crate) struct Lookup<'a, Trace> {
    pub(crate) context: &'a TableContext,
    pub(crate) state: &'a ReadStateRef<'a>,
    pub(crate) time: &'a CallTime<'a>,
    /// If this is false, a found key's value is left empty.
    pub(crate) wants_value: bool,
    pub(crate) trace: Trace,
}

/// The keys of one lookup. Each step returns the output if no further place need be asked.
pub(super) trait Query<'a> {
    type Output;

    fn ask_memtables(&mut self, lookup: &Lookup<'a, impl Tracer>) -> Option<Self::Output>;
    fn ask_tables(
        &mut self,
        lookup: &Lookup<'a, impl Tracer>,
        run: &'a Run,
        is_oldest: bool,
    ) -> Result<Option<Self::Output>>;
    fn ask_range_tombstones(&mut self, lookup: &Lookup<'a, impl Tracer>, run: &Run) -> Option<Self::Output>;
    /// The output once every place has been asked.
    fn give_up(self) -> Self::Output;
}

/// What a run's filter leaves to do.
pub(super) enum Screening {
    RuledOut,
    Read { block: usize },
    NeedsIo,
}

impl<'a, Trace: Tracer> Lookup<'a, Trace> {
    #[inline(always)]
    pub(super) fn resolve<Q: Query<'a>>(&self, mut query: Q) -> Result<Q::Output> {
        if let Some(output) = query.ask_memtables(self) {
            return Ok(output);
        }
        let mut runs = self.state.view.runs.iter();
        while let Some(run) = runs.next() {
            let is_oldest = runs.len() == 0;
            if let Some(output) = query.ask_tables(self, run, is_oldest)? {
                return Ok(output);
            }
            if !run.range_tombstones.is_empty()
                && let Some(output) = query.ask_range_tombstones(self, run)
            {
                return Ok(output);
            }
        }
        Ok(query.give_up())
    }

    /// Returns `None` if no memtable knows the key.
    #[inline(always)]
    pub(super) fn ask_memtables(&self, key: &HashedKey<'_>) -> Option<Answer> {
        let ReadStateRef { view, sequence, overlay } = *self.state;
        if overlay.is_empty() && view.frozen.is_empty() {
            return self.ask_memtable(0, &view.active, sequence, *key);
        }
        self.ask_each_memtable(key)
    }

    #[inline(never)]
    fn ask_each_memtable(&self, key: &HashedKey<'_>) -> Option<Answer> {
        let mut memtables = self.state.memtables().enumerate();
        memtables.find_map(|(age, (memtable, sequence))| self.ask_memtable(age, memtable, sequence, *key))
    }

    #[inline(always)]
    fn ask_memtable(&self, age: usize, memtable: &Memtable, sequence: &Sequence, key: HashedKey<'_>) -> Option<Answer> {
        let newest = if sequence.end > 0 { memtable.get(key, sequence) } else { None };
        let (verdict, answer) = match newest {
            None => {
                (self.trace)(Place::Memtable(age), Verdict::NotInMemtable);
                return None;
            }
            Some(Newest::RangeDeleted) => (Verdict::RangeDeleted, Answer::Absent),
            Some(Newest::Entry(entry)) => self.judge(entry, None),
        };
        (self.trace)(Place::Memtable(age), verdict);
        Some(answer)
    }

    /// Passes on the table of `run` whose key range holds the key, and reports it if there is none.
    #[inline(always)]
    pub(super) fn note_if_out_of_range<'r>(&self, run: &Run, table: Option<&'r Table>) -> Option<&'r Table> {
        if table.is_none() {
            self.context.count(Count::OutOfRange, 1);
            (self.trace)(Place::Run(run, None), Verdict::OutOfRange);
        }
        table
    }

    /// Asks the table's filter and, if that says "maybe", its index, unless `block` is known already.
    #[inline(always)]
    pub(super) fn screen(
        &self,
        run: &Run,
        table: &Table,
        key: HashedKey<'_>,
        block: Option<usize>,
        io: Io,
    ) -> Result<Screening> {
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
        let block = if block.is_some() { block } else { table.blocks().locate(key.split, io)? };
        Ok(block.map_or(Screening::NeedsIo, |block| Screening::Read { block }))
    }

    /// Returns `None` if the table lacks the key.
    #[inline(always)]
    pub(super) fn read(
        &self,
        run: &Run,
        table: &Table,
        block: usize,
        key: HashedKey<'_>,
        io: Io,
    ) -> Result<Option<Answer>> {
        let search = table.blocks().search(block, key.split, io, |entry, buffer| self.judge(entry, buffer))?;
        Ok(self.conclude(run, table, search))
    }

    /// Counts and reports what the search of a block has found. Returns `None` if the table lacks the key.
    #[inline(always)]
    pub(super) fn conclude(&self, run: &Run, table: &Table, search: Search<(Verdict, Answer)>) -> Option<Answer> {
        let (verdict, answer) = match search {
            Search::NeedsIo => return Some(Answer::NeedsIo),
            Search::Found((verdict, answer)) => (verdict, Some(answer)),
            Search::Missing if table.has_filter() => {
                self.context.count(Count::FalsePositives, 1);
                run.count(Count::FalsePositives);
                (Verdict::FalsePositive, None)
            }
            Search::Missing => (Verdict::NotInTable, None),
        };
        (self.trace)(Place::Run(run, Some(table)), verdict);
        answer
    }

    /// Returns `None` unless a range tombstone of `run` covers `key`.
    #[inline(always)]
    pub(super) fn ask_range_tombstones(&self, run: &Run, key: HashedKey<'_>) -> Option<Answer> {
        run.range_tombstones.covering(key.split)?;
        (self.trace)(Place::Run(run, None), Verdict::RangeDeleted);
        Some(Answer::Absent)
    }

    /// Step 3, if `answer` needs it.
    #[inline(always)]
    pub(super) fn fetch_value(&self, answer: &mut Answer, io: Io) -> Result<()> {
        if let Answer::Separated { pointer, deadline_ms } = *answer {
            let value = self.state.view.values.try_read(pointer, io)?;
            *answer = value.map_or(Answer::NeedsIo, |value| Answer::Found { value, deadline_ms });
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn judge(&self, entry: Entry<'_>, buffer: Option<&ReadBuffer>) -> (Verdict, Answer) {
        if !entry.is_live(|| self.time.ms()) {
            let verdict = if entry.kind == Kind::Delete { Verdict::Deleted } else { Verdict::Expired };
            return (verdict, Answer::Absent);
        }
        if let Some(pointer) = entry.pointer().filter(|_| self.wants_value) {
            return (Verdict::Found, Answer::Separated { pointer, deadline_ms: entry.deadline_ms() });
        }
        let value = if self.wants_value { Value::within(entry.value(), buffer) } else { Value::default() };
        (Verdict::Found, Answer::Found { value, deadline_ms: entry.deadline_ms() })
    }
}
