//! Walks memtables and runs together, giving the newest entry of each key that no range delete
//! hides. Tombstones and expired entries are given too. Scans, flushes and compactions all use it.
//!
//! Each memtable and run has an *age*, from 0 for the newest, and gives one or more sources. The
//! sources wait in a queue that is sorted by their current keys. A step does this:
//!
//! 1. Advance the source in front, and put it back in the queue unless it has left the range.
//! 2. If it meets another source at the same key, advance the older of the two, whose entry is
//!    overwritten. So no two sources in the queue are at the same key.
//! 3. While a newer range tombstone covers the entry in front, move that source on.
//!
//! Sources are numbered from the newest, so of two sources the lower number wins. The order of keys
//! comes from files, which may be damaged, and so is not asserted here.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use super::Run;
use super::source::{Hidden, Source};
use crate::encoding::{Entry, Kind};
use crate::error::Result;
use crate::keys::{Direction, KeyRange, RangeTombstones, SplitKey, head};
use crate::memtable::{Memtable, Sequence};
use crate::table::Purpose;

/// Add the memtables and runs, newest first, and then call [`start`](Self::start).
pub(crate) struct MergingIterator {
    pub(super) range: KeyRange,
    pub(super) direction: Direction,
    /// The head of the range's far edge.
    edge_head: u64,
    /// While the source in front has a lower head, it stays in front and in range, and nothing hides it.
    head_limit: u64,
    sources: Vec<Source>,
    /// The sources that have an entry in range, no two at the same key, with the next one last.
    queue: Vec<usize>,
    /// Each set has the age of its memtable or run, and the newest comes first.
    range_tombstones: Vec<(usize, Arc<RangeTombstones>)>,
    /// The age that the next memtable or run to be added gets.
    next_age: usize,
    /// After skipping this many hidden entries in a row it stops at the next, so that a scan can
    /// look for a way around them.
    pub(super) max_hidden_in_a_row: usize,
    /// Whether it has stopped at a hidden entry.
    pub(super) is_at_hidden: bool,
}

impl MergingIterator {
    pub(crate) fn new(range: KeyRange, direction: Direction) -> Self {
        let edge_head = direction.orient_head(head(range.far_edge(direction), 0));
        Self {
            range,
            direction,
            edge_head,
            head_limit: 0,
            sources: Vec::new(),
            queue: Vec::new(),
            range_tombstones: Vec::new(),
            next_age: 0,
            max_hidden_in_a_row: usize::MAX,
            is_at_hidden: false,
        }
    }

    pub(crate) fn add_memtable(&mut self, memtable: &Arc<Memtable>, sequence: &Sequence) {
        let add_source = |cursor| self.sources.push(Source::chunk(self.next_age, cursor));
        memtable.cursors(sequence.end, self.direction, add_source);
        self.finish_adding(sequence.range_tombstones());
    }

    /// Adds the run's range deletes and those of its tables that are named.
    pub(crate) fn add_run(&mut self, run: &Arc<Run>, tables: Range<usize>, purpose: Purpose) {
        if !tables.is_empty() {
            self.sources.push(Source::run(self.next_age, run.clone(), tables, self.direction, purpose));
        }
        self.finish_adding([&run.range_tombstones]);
    }

    fn finish_adding<'a>(&mut self, range_tombstones: impl IntoIterator<Item = &'a Arc<RangeTombstones>>) {
        let in_range = range_tombstones.into_iter().filter(|set| set.overlaps(&self.range));
        self.range_tombstones.extend(in_range.map(|set| (self.next_age, set.clone())));
        self.next_age += 1;
    }

    /// How many of the runs that were added have tables to walk.
    pub(super) fn run_count(&self) -> usize {
        self.sources.iter().filter(|source| source.is_run()).count()
    }

    /// Whether any that was added deletes a part of the range.
    pub(super) fn has_range_tombstones(&self) -> bool {
        !self.range_tombstones.is_empty()
    }

    /// Moves to the first entry. `is_empty` is given the age of each source that has nothing in range.
    pub(crate) fn start(&mut self, mut is_empty: impl FnMut(usize)) -> Result<()> {
        debug_assert!(self.queue.is_empty(), "an iterator is started once");
        debug_assert!(self.sources.is_sorted_by_key(|source| source.age));
        self.queue.reserve_exact(self.sources.len());
        for source in 0..self.sources.len() {
            if self.sources[source].seek(self.range.near_edge(self.direction), self.direction)?
                && self.is_in_range(source)
            {
                self.enqueue(source)?;
            } else {
                is_empty(self.sources[source].age);
            }
        }
        self.skip_hidden()
    }

    #[inline(always)]
    pub(crate) fn entry(&self) -> Option<Entry<'_>> {
        self.queue.last().map(|&source| self.sources[source].entry())
    }

    /// The kind of the current entry, for less work than the entry.
    #[inline(always)]
    pub(super) fn kind(&self) -> Option<Kind> {
        self.queue.last().map(|&source| self.sources[source].kind)
    }

    /// Returns true if it is sure to be at a put that cannot expire and that nothing hides, which spares asking.
    #[inline(always)]
    pub(crate) fn step(&mut self) -> Result<bool> {
        let Some(&front) = self.queue.last() else { return Ok(false) };
        let source = &mut self.sources[front];
        let has_entry = source.step(self.direction)?;
        // Most keys are in one run, so the same source usually stays in front.
        if has_entry && source.head < self.head_limit {
            return Ok(source.kind == Kind::Put);
        }
        self.finish_step(has_entry).map(|()| false)
    }

    #[inline(never)]
    fn finish_step(&mut self, has_entry: bool) -> Result<()> {
        self.requeue_front(has_entry)?;
        self.skip_hidden()
    }

    /// The age of the memtable or run that holds the current entry.
    pub(super) fn age(&self) -> Option<usize> {
        self.queue.last().map(|&source| self.sources[source].age)
    }

    /// Moves the sources of `min_age` or older past `gap`, which holds the current key.
    pub(super) fn jump(&mut self, gap: &KeyRange, min_age: usize) -> Result<()> {
        let is_in_gap = |source: &Source, direction| source.age >= min_age && !gap.is_behind(source.key(), direction);
        while let Some(place) = self.queue.iter().rposition(|&source| is_in_gap(&self.sources[source], self.direction))
        {
            // This brings the source to the front of the queue, where `move_front` takes it from.
            self.queue[place..].rotate_left(1);
            self.move_front(Some(gap.far_edge(self.direction)))?;
        }
        self.skip_hidden()
    }

    #[inline(never)]
    fn step_source(&mut self, source: usize) -> Result<bool> {
        self.sources[source].step(self.direction)
    }

    /// Moves the source in front to `target`, or else to its next entry.
    fn move_front(&mut self, target: Option<&[u8]>) -> Result<()> {
        let Some(&front) = self.queue.last() else { return Ok(()) };
        let has_entry = match target {
            Some(target) => self.sources[front].seek(target, self.direction)?,
            None => self.step_source(front)?,
        };
        self.requeue_front(has_entry)
    }

    /// The source in front has moved, and `has_entry` unless it is at its end.
    #[inline(always)]
    fn requeue_front(&mut self, has_entry: bool) -> Result<()> {
        let Some(source) = self.queue.pop().filter(|&source| has_entry && self.is_in_range(source)) else {
            return Ok(());
        };
        if self.queue.last().is_none_or(|&next| self.order(source, next).is_lt()) {
            self.queue.push(source);
            return Ok(());
        }
        self.enqueue(source)
    }

    /// Puts `source` in its place in the queue. Where two sources meet at a key, the older one steps on.
    fn enqueue(&mut self, mut source: usize) -> Result<()> {
        loop {
            match self.queue.binary_search_by(|&queued| self.order(source, queued)) {
                Err(place) => {
                    self.queue.insert(place, source);
                    return Ok(());
                }
                Ok(place) => {
                    let newer = source.min(self.queue[place]);
                    let older = source.max(self.queue[place]);
                    self.queue[place] = newer;
                    source = older;
                }
            }
            if !(self.step_source(source)? && self.is_in_range(source)) {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn order(&self, a: usize, b: usize) -> Ordering {
        let (a, b) = (&self.sources[a], &self.sources[b]);
        a.head.cmp(&b.head).then_with(|| self.direction.orient(a.key().cmp(b.key())))
    }

    #[inline(always)]
    fn is_in_range(&self, source: usize) -> bool {
        let source = &self.sources[source];
        source.head < self.edge_head || !self.range.is_behind(source.key(), self.direction)
    }

    /// Step 3. Every change to the queue ends with this.
    #[inline(always)]
    fn skip_hidden(&mut self) -> Result<()> {
        if self.has_range_tombstones() {
            return self.skip_range_deleted();
        }
        let next_head = self.queue.iter().nth_back(1).map_or(u64::MAX, |&next| self.sources[next].head);
        self.head_limit = self.edge_head.min(next_head);
        Ok(())
    }

    fn skip_range_deleted(&mut self) -> Result<()> {
        let mut skipped = 0;
        self.is_at_hidden = false;
        while let Some(source) = self.queue.last().map(|&source| &self.sources[source]) {
            let mut newer = self.range_tombstones.iter().take_while(|(age, _)| *age <= source.age);
            let Some((age, tombstone)) =
                newer.find_map(|(age, set)| Some((*age, set.covering(SplitKey::new(source.key()))?)))
            else {
                break;
            };
            let hidden = if age < source.age { Hidden::WholeRange } else { source.hidden_by(tombstone.position) };
            match hidden {
                Hidden::Nothing => break,
                _ if skipped == self.max_hidden_in_a_row => {
                    self.is_at_hidden = true;
                    break;
                }
                Hidden::CurrentEntry => self.move_front(None)?,
                Hidden::WholeRange => self.move_front(Some(&tombstone.range.far_edge(self.direction).clone()))?,
            }
            skipped += 1;
        }
        Ok(())
    }
}
