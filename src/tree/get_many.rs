//! The lookup of many keys at once.
//!
//! Each small step is taken for all keys before the next, so that their cache misses and device
//! reads overlap. For each run, the steps are these, for the keys that have no answer yet:
//!
//! 1. Find each key's table, and prefetch the key's part of its filter.
//! 2. Ask the filters, and the indexes where a filter says "maybe".
//! 3. Prefetch the blocks that are cached.
//! 4. Search the blocks that are in memory, and have the device start on the others.
//! 5. Wait for those, and search them.
//!
//! Neighbours among the keys that lie in one block share its read. So keys in key order read each block about once.

use super::lookup::{Query, Screening};
use super::{Answer, Lookup, Run, Tracer};
use crate::error::Result;
use crate::keys::HashedKey;
use crate::table::{Io, Table};

struct ManyKeys<'a, 'k> {
    keys: &'k [HashedKey<'k>],
    /// `None` while no place has known the key.
    answers: &'k mut [Option<Answer>],
    /// For the run at hand: which keys to ask which table's filter about.
    candidates: Vec<(usize, &'a Table)>,
    /// For the run at hand: which keys to look for in which block.
    reads: Vec<(usize, &'a Table, usize)>,
}

impl<Trace: Tracer> Lookup<'_, Trace> {
    /// `answers` starts as all `None`. One that is left so is absent.
    pub(crate) fn get_many(&self, keys: &[HashedKey<'_>], answers: &mut [Option<Answer>]) -> Result<()> {
        debug_assert!(answers.len() >= keys.len() && answers.iter().all(Option::is_none));
        self.resolve(ManyKeys { keys, answers, candidates: Vec::with_capacity(keys.len()), reads: Vec::new() })?;
        answers.iter_mut().flatten().try_for_each(|answer| self.fetch_value(answer, Io::Wait))
    }
}

impl<'a> Query<'a> for ManyKeys<'a, '_> {
    type Output = ();

    #[inline(always)]
    fn ask_memtables(&mut self, lookup: &Lookup<'a, impl Tracer>) -> Option<()> {
        for (memtable, _) in lookup.state.memtables().filter(|(_, sequence)| sequence.end > 0) {
            self.keys.iter().for_each(|key| memtable.prefetch(key.hash));
        }
        for (answer, key) in self.answers.iter_mut().zip(self.keys) {
            // Only a `Some` is assigned. Copying a `None` would read bytes that were just stored,
            // which stalls the processor.
            if let Some(known) = lookup.ask_memtables(key) {
                *answer = Some(known);
            }
        }
        None
    }

    #[inline(always)]
    fn ask_tables(&mut self, lookup: &Lookup<'a, impl Tracer>, run: &'a Run, _: bool) -> Result<Option<()>> {
        let Self { keys, answers, candidates, reads } = self;
        debug_assert!(candidates.is_empty() && reads.is_empty(), "nothing is left from the run before");
        for (index, &key) in keys.iter().enumerate().filter(|&(index, _)| answers[index].is_none()) {
            if let Some(table) = lookup.note_if_out_of_range(run, run.tables.table_for(&key.split)) {
                table.loaded_filter().inspect(|filter| filter.prefetch(key.hash));
                candidates.push((index, table));
            }
        }
        for (index, table) in candidates.drain(..) {
            if let Screening::Read { block } = lookup.screen(run, table, keys[index], None, Io::Wait)? {
                reads.push((index, table, block));
            }
        }
        let by_block = || reads.chunk_by(|a, b| a.2 == b.2 && std::ptr::eq(a.1, b.1));
        for &(_, table, block) in by_block().map(|sharing| &sharing[0]) {
            table.blocks().peek(block);
        }
        let mut search = |sharing: &[(usize, &Table, usize)], io| {
            let (_, table, block) = sharing[0];
            table.blocks().search_each(
                block,
                sharing.iter().map(|&(index, ..)| (index, keys[index].split)),
                io,
                |entry, buffer| lookup.judge(entry, buffer),
                |index, search| answers[index] = lookup.conclude(run, table, search),
            )
        };
        // The first round has the device start on every block that is not in memory.
        let mut on_their_way = Vec::new();
        for sharing in by_block() {
            if !search(sharing, Io::NoWait)? {
                on_their_way.push(sharing);
            }
        }
        for sharing in on_their_way {
            search(sharing, Io::Wait)?;
        }
        reads.clear();
        Ok(None)
    }

    #[inline(always)]
    fn ask_range_tombstones(&mut self, lookup: &Lookup<'a, impl Tracer>, run: &Run) -> Option<()> {
        for (answer, &key) in self.answers.iter_mut().zip(self.keys).filter(|(answer, _)| answer.is_none()) {
            *answer = lookup.ask_range_tombstones(run, key);
        }
        None
    }

    fn give_up(self) {}
}
