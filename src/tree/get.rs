//! The lookup of one key.

use super::lookup::{Query, Screening};
use super::{Answer, Lookup, Run, Tracer, recent_hits};
use crate::error::Result;
use crate::keys::HashedKey;
use crate::table::{Io, Table};

/// Asking a memtable this large is a cache miss, during which the filters' lines can be fetched.
const LARGE_MEMTABLE_BYTES: u32 = 1 << 20;

struct OneKey<'k> {
    key: HashedKey<'k>,
    io: Io,
}

impl<Trace: Tracer> Lookup<'_, Trace> {
    #[inline(always)]
    pub(crate) fn get(&self, key: HashedKey<'_>, io: Io) -> Result<Answer> {
        if self.state.sequence.end > LARGE_MEMTABLE_BYTES {
            self.prefetch(key);
        }
        self.resolve(OneKey { key, io })
    }

    #[inline(never)]
    fn prefetch(&self, key: HashedKey<'_>) {
        let view = self.state.view;
        view.active.prefetch(key.hash);
        let filters = view.runs.iter().filter_map(|run| run.tables.table_for(key.split)?.loaded_filter());
        filters.for_each(|filter| filter.prefetch(key.hash));
    }
}

impl<'a> Query<'a> for OneKey<'_> {
    type Output = Answer;

    #[inline(always)]
    fn ask_memtables(&mut self, lookup: &Lookup<'a, impl Tracer>) -> Option<Answer> {
        lookup.ask_memtables(self.key)
    }

    #[inline(always)]
    fn ask_tables(&mut self, lookup: &Lookup<'a, impl Tracer>, run: &Run, is_oldest: bool) -> Result<Option<Answer>> {
        let Some(table) = lookup.locate(run, self.key) else { return Ok(None) };
        // The oldest run holds most keys, so it is where hits are to be expected.
        let expects_hit = is_oldest && recent_hits::are_many();
        let block = if expects_hit { locate_block_early(table, self.key) } else { None };
        let screening = lookup.screen(run, table, self.key, block, self.io)?;
        if is_oldest {
            recent_hits::note(!matches!(screening, Screening::RuledOut));
        }
        match screening {
            Screening::RuledOut => Ok(None),
            Screening::NeedsIo => Ok(Some(Answer::NeedsIo)),
            Screening::Read { block } => lookup.read(run, table, block, self.key, self.io),
        }
    }

    #[inline(always)]
    fn ask_range_tombstones(&mut self, lookup: &Lookup<'a, impl Tracer>, run: &Run) -> Option<Answer> {
        lookup.ask_range_tombstones(run, self.key)
    }

    #[inline(always)]
    fn give_up(self) -> Answer {
        Answer::Absent
    }
}

/// Searches the index, if it is loaded, while the filter's line is being fetched.
#[inline(never)]
fn locate_block_early(table: &Table, key: HashedKey<'_>) -> Option<usize> {
    table.loaded_filter()?.prefetch(key.hash);
    table.blocks().locate(key.split, Io::Never).ok()?
}
