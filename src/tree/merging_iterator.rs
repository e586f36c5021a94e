//! Walks memtables and runs together, giving the newest entry of each key that no range delete
//! hides. Tombstones and expired entries are given too. Scans, flushes and compactions all use it.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use super::Run;
use super::source::Source;
use crate::encoding::{Entry, Kind};
use crate::error::Result;
use crate::keys::{Direction, KeyRange, RangeTombstones, SplitKey, head};
use crate::memtable::{Memtable, Sequence};
use crate::table::{Packed, Purpose};

/// Add the layers, newest first; then [`start`](Self::start).
pub(crate) struct MergingIterator {
    pub(super) range: KeyRange,
    pub(super) direction: Direction,
    /// The head of the range's far edge.
    edge_head: u64,
    sources: Vec<Source>,
    /// The sources that have an entry in range, no two at the same key, with the next one last.
    queue: Vec<usize>,
    /// Each with its layer, newest first.
    range_tombstones: Vec<(usize, Arc<RangeTombstones>)>,
    layer_count: usize,
    /// After passing this many hidden entries in a row it stops at the next, so that a scan can
    /// look for a way around them.
    pub(super) patience: usize,
    /// Whether it has stopped at a hidden entry.
    pub(super) is_at_hidden: bool,
}

impl MergingIterator {
    pub(crate) fn new(range: KeyRange, direction: Direction) -> Self {
        let edge_head = head(range.far_edge(direction), 0);
        Self {
            range,
            direction,
            edge_head,
            sources: Vec::new(),
            queue: Vec::new(),
            range_tombstones: Vec::new(),
            layer_count: 0,
            patience: usize::MAX,
            is_at_hidden: false,
        }
    }

    pub(crate) fn add_memtable(&mut self, memtable: &Arc<Memtable>, sequence: &Sequence) {
        memtable
            .cursors(sequence.end, self.direction, |cursor| self.sources.push(Source::chunk(self.layer_count, cursor)));
        self.end_layer(sequence.range_tombstones());
    }

    /// Adds the run's range deletes and those of its tables that are named.
    pub(crate) fn add_run(&mut self, run: &Arc<Run>, tables: Range<usize>, purpose: Purpose) {
        if !tables.is_empty() {
            self.sources.push(Source::run(self.layer_count, run.clone(), tables, self.direction, purpose));
        }
        self.end_layer([&run.range_tombstones]);
    }

    fn end_layer<'a>(&mut self, range_tombstones: impl IntoIterator<Item = &'a Arc<RangeTombstones>>) {
        let in_range = range_tombstones.into_iter().filter(|set| set.overlaps(&self.range));
        self.range_tombstones.extend(in_range.map(|set| (self.layer_count, set.clone())));
        self.layer_count += 1;
    }

    /// Moves to the first entry. `is_empty` hears of each layer's source that has nothing in range.
    pub(crate) fn start(&mut self, mut is_empty: impl FnMut(usize)) -> Result<()> {
        let edge = self.range.near_edge(self.direction).clone();
        for source in 0..self.sources.len() {
            if self.sources[source].seek(&edge)? && self.is_in_range(source) {
                self.enqueue(source)?;
            } else {
                is_empty(self.sources[source].layer);
            }
        }
        self.pass_hidden()
    }

    #[inline(always)]
    pub(crate) fn entry(&self) -> Option<Entry<'_>> {
        self.queue.last().map(|&source| self.sources[source].entry())
    }

    /// The kind of the current entry, for less work than the entry.
    #[inline(always)]
    pub(super) fn kind(&self) -> Option<Kind> {
        self.queue.last().map(|&source| self.sources[source].kind())
    }

    /// The block that holds the current entry, if that was just read from a file.
    pub(crate) fn packed_block(&self) -> Option<Packed<'_>> {
        self.sources[*self.queue.last()?].packed_block()
    }

    #[inline(always)]
    pub(crate) fn step(&mut self) -> Result<()> {
        self.step_source()?;
        if self.range_tombstones.is_empty() { Ok(()) } else { self.pass_hidden() }
    }

    /// The layer of the current entry.
    pub(super) fn layer(&self) -> Option<usize> {
        self.queue.last().map(|&source| self.sources[source].layer)
    }

    /// Moves the layers from `first_layer` on past `gap`, which holds the current key.
    pub(super) fn jump(&mut self, gap: &KeyRange, first_layer: usize) -> Result<()> {
        while let Some(place) = self.queue.iter().rposition(|&source| {
            let source = &self.sources[source];
            source.layer >= first_layer && !gap.is_behind(source.key(), self.direction)
        }) {
            self.queue[place..].rotate_left(1);
            self.seek_source(gap.far_edge(self.direction))?;
        }
        self.pass_hidden()
    }

    #[inline(always)]
    fn step_source(&mut self) -> Result<()> {
        let Some(source) = self.queue.pop() else { return Ok(()) };
        if !(self.sources[source].step()? && self.is_in_range(source)) {
            return Ok(());
        }
        // Most keys are in one run, so the same source usually stays in front.
        if self.queue.last().is_none_or(|&next| self.order(source, next).is_lt()) {
            self.queue.push(source);
            return Ok(());
        }
        self.enqueue(source)
    }

    fn seek_source(&mut self, target: &[u8]) -> Result<()> {
        match self.queue.pop() {
            Some(source) if self.sources[source].seek(target)? && self.is_in_range(source) => self.enqueue(source),
            _ => Ok(()),
        }
    }

    /// Where two sources meet at a key, the older one steps on.
    fn enqueue(&mut self, mut source: usize) -> Result<()> {
        loop {
            match self.queue.binary_search_by(|&queued| self.order(source, queued)) {
                Err(place) => {
                    self.queue.insert(place, source);
                    return Ok(());
                }
                Ok(place) => {
                    (self.queue[place], source) = (source.min(self.queue[place]), source.max(self.queue[place]))
                }
            }
            if !(self.sources[source].step()? && self.is_in_range(source)) {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn order(&self, a: usize, b: usize) -> Ordering {
        let (a, b) = (&self.sources[a], &self.sources[b]);
        self.direction.orient(a.head.cmp(&b.head).then_with(|| a.key().cmp(b.key())))
    }

    #[inline(always)]
    fn is_in_range(&self, source: usize) -> bool {
        let source = &self.sources[source];
        self.direction.orient(source.head.cmp(&self.edge_head)).is_lt()
            || !self.range.is_behind(source.key(), self.direction)
    }

    fn pass_hidden(&mut self) -> Result<()> {
        let mut passed = 0;
        self.is_at_hidden = false;
        while let Some(source) = self.queue.last().map(|&source| &self.sources[source]) {
            let mut newer = self.range_tombstones.iter().take_while(|(layer, _)| *layer <= source.layer);
            let Some((layer, tombstone)) =
                newer.find_map(|(layer, set)| Some((*layer, set.covering(SplitKey::new(source.key()))?)))
            else {
                break;
            };
            match if layer < source.layer { (true, true) } else { source.is_older_than(tombstone.position) } {
                (false, _) => break,
                _ if passed == self.patience => {
                    self.is_at_hidden = true;
                    break;
                }
                (true, false) => self.step_source()?,
                (true, true) => self.seek_source(&tombstone.range.far_edge(self.direction).clone())?,
            }
            passed += 1;
        }
        Ok(())
    }
}
