//! The lookup of one key.

use super::lookup::{Query, Screening};
use super::{Answer, Lookup, Run, Tracer, recent_hits};
use crate::encoding::Value;
use crate::error::Result;
use crate::keys::HashedKey;
use crate::table::{Io, Table};

/// Asking a memtable this large is a cache miss, during which the filters' lines can be fetched.
const LARGE_MEMTABLE_BYTES: u32 = 1 << 20;
/// From this many runs on, their filters' cache misses would add up to more than fetching them all costs.
const MANY_RUNS: usize = 3;
/// How many runs' filters are fetched ahead.
const MAX_PREFETCHED_RUNS: usize = 24;

struct OneKey<'k, Located> {
    key: &'k HashedKey<'k>,
    io: Io,
    /// For the newest runs, the table whose key range holds the key, where that is known already.
    located: Located,
}

impl<Trace: Tracer> Lookup<'_, Trace> {
    #[inline(always)]
    pub(crate) fn get(&self, key: &HashedKey<'_>, io: Io) -> Result<Answer> {
        let mut answer = self.get_entry(key, io)?;
        self.fetch_value(&mut answer, io)?;
        Ok(answer)
    }

    /// The same for a caller that wants only the value, and may wait for it. It spares a miss the copies of its
    /// answer, which stall the processor.
    #[inline(always)]
    pub(crate) fn get_value(&self, key: &HashedKey<'_>) -> Result<Option<Value>> {
        match self.get_entry(key, Io::Wait)? {
            Answer::Separated { pointer, .. } => self.state.view.values.read(pointer).map(Some),
            answer => Ok(answer.into_value()),
        }
    }

    /// Steps 1 and 2.
    #[inline(always)]
    fn get_entry(&self, key: &HashedKey<'_>, io: Io) -> Result<Answer> {
        if self.state.sequence.end > LARGE_MEMTABLE_BYTES || self.state.view.runs.len() >= MANY_RUNS {
            return self.get_with_prefetch(key, io);
        }
        self.resolve(OneKey { key, io, located: std::iter::empty() })
    }

    /// Starts fetching the memtable's slot and every filter's line, so that those cache misses overlap.
    #[inline(never)]
    fn get_with_prefetch(&self, key: &HashedKey<'_>, io: Io) -> Result<Answer> {
        let view = self.state.view;
        view.active.prefetch(key.hash);
        let mut located = [None; MAX_PREFETCHED_RUNS];
        for (table, run) in located.iter_mut().zip(&view.runs) {
            *table = run.tables.table_for(&key.split);
            if let Some(filter) = table.and_then(Table::loaded_filter) {
                filter.prefetch(key.hash);
            }
        }
        self.resolve(OneKey { key, io, located: located.iter().copied() })
    }
}

impl<'a, Located: Iterator<Item = Option<&'a Table>>> Query<'a> for OneKey<'_, Located> {
    type Output = Answer;

    #[inline(always)]
    fn ask_memtables(&mut self, lookup: &Lookup<'a, impl Tracer>) -> Option<Answer> {
        lookup.ask_memtables(self.key)
    }

    #[inline(always)]
    fn ask_tables(
        &mut self,
        lookup: &Lookup<'a, impl Tracer>,
        run: &'a Run,
        is_oldest: bool,
    ) -> Result<Option<Answer>> {
        let table = match self.located.next() {
            Some(table) => table,
            None => run.tables.table_for(&self.key.split),
        };
        let Some(table) = lookup.note_if_out_of_range(run, table) else { return Ok(None) };
        // The oldest run holds most keys, so it is where hits are to be expected.
        let expects_hit = is_oldest && recent_hits::are_many();
        let block = if expects_hit { locate_block_early(table, self.key) } else { None };
        let screening = lookup.screen(run, table, *self.key, block, self.io)?;
        if is_oldest {
            recent_hits::note(!matches!(screening, Screening::RuledOut));
        }
        match screening {
            Screening::RuledOut => Ok(None),
            Screening::NeedsIo => Ok(Some(Answer::NeedsIo)),
            Screening::Read { block } => lookup.read(run, table, block, *self.key, self.io),
        }
    }

    #[inline(always)]
    fn ask_range_tombstones(&mut self, lookup: &Lookup<'a, impl Tracer>, run: &Run) -> Option<Answer> {
        lookup.ask_range_tombstones(run, *self.key)
    }

    #[inline(always)]
    fn give_up(self) -> Answer {
        Answer::Absent
    }
}

/// Searches the index, if it is loaded, while the filter's line is being fetched.
#[inline(never)]
fn locate_block_early(table: &Table, key: &HashedKey<'_>) -> Option<usize> {
    table.loaded_filter()?.prefetch(key.hash);
    table.blocks().locate(key.split, Io::Never).ok()?
}
