//! Walks one table in either direction, reading ahead once it is plainly scanning.
//!
//! The current block comes from the cache if it is there. Otherwise it comes from the *window*, which
//! holds neighbouring blocks as the file stores them. The first read after a seek takes one block, and
//! later ones grow with what has been read since, so a short scan reads little and a long one reads in
//! large pieces.
//!
//! Entries are expanded from the block in *batches* of whole groups: one after a seek, and then ever more.

use std::ops::Range;
use std::sync::Arc;

use super::Table;
use super::block::{Block, Damage, MALFORMED};
use super::blocks::BlockReader;
use super::cache::Segment;
use super::expanded::Expanded;
use super::index::Index;
use crate::encoding::EntryOffsets;
use crate::error::{Error, Result};
use crate::keys::{Direction, SplitKey, compare};
use crate::memory::prefetch_all;

const MAX_READAHEAD_BYTES: u64 = 64 << 10;
/// How much of a cached block is requested beyond the groups that are being expanded.
const PREFETCH_BYTES: usize = 512;
/// A batch aims at this many entries, and a third of those since the last seek.
const MIN_BATCH_ENTRIES: usize = 8;
/// Entries that are this many are plainly a scan, which will want the next block too.
const SCAN_ENTRIES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A user's lookup or scan, which goes through the cache and is counted.
    Read,
    /// Background work, which leaves the cache and the counters alone.
    Background,
}

/// What holds a cursor's current block.
enum Holder {
    Cache(Arc<Segment>),
    Window,
    Scratch,
}

pub(crate) struct TableCursor {
    blocks: Arc<BlockReader>,
    direction: Direction,
    purpose: Purpose,
    holder: Holder,
    /// Where the current block lies in its holder.
    held_at: Range<usize>,
    /// A block from the window, decompressed.
    scratch: Vec<u8>,
    block: Option<usize>,
    group_count: usize,
    /// Some groups of the current block, and their numbers.
    expanded: Expanded,
    groups: Range<usize>,
    /// The current entry's place in `expanded`.
    entry: usize,
    /// The entries expanded since the last seek.
    entries_expanded: usize,
    /// Stored blocks as last read, and their numbers.
    window: Vec<u8>,
    window_blocks: Range<usize>,
    /// What has been read since the last seek. The next read takes up to half as much.
    bytes_read: u64,
}

impl TableCursor {
    pub(crate) fn new(table: &Table, direction: Direction, purpose: Purpose) -> Self {
        Self {
            blocks: table.blocks.clone(),
            direction,
            purpose,
            holder: Holder::Scratch,
            held_at: 0..0,
            scratch: Vec::new(),
            block: None,
            group_count: 0,
            expanded: Expanded::default(),
            groups: 0..0,
            entry: 0,
            entries_expanded: 0,
            window: Vec::new(),
            window_blocks: 0..0,
            bytes_read: 0,
        }
    }

    /// The buffer that the offsets from `seek` and `step` refer to.
    #[inline(always)]
    pub(crate) fn buffer(&self) -> &[u8] {
        &self.expanded.bytes
    }

    pub(crate) fn seek(&mut self, target: &[u8]) -> Result<Option<EntryOffsets>> {
        let key = SplitKey::new(target);
        self.start_at(self.blocks.block_for(self.blocks.index()?, key), |block| block.group_for(key))?;
        let Expanded { bytes, rows } = &self.expanded;
        self.entry =
            self.direction.landing(rows.partition_point(|row| compare(row.offsets.key(bytes), target).is_lt()));
        self.current_or_next()
    }

    /// Moves to the entry that lies about `offset` bytes into the file.
    pub(crate) fn seek_offset(&mut self, offset: u64) -> Result<Option<EntryOffsets>> {
        let index = self.blocks.index()?;
        let offset = index.spread_over_blocks(offset);
        let number = index.block_at(offset).min(index.block_count() - 1);
        let extent = index.extent(number..number + 1);
        let share = offset.saturating_sub(extent.start) as f64 / (extent.end - extent.start) as f64;
        // Places in a block count from the end of its first entry.
        let mut place = 0.0;
        self.start_at(number, |block| {
            let first_len = (block.first.suffix.len() + block.first.body.len()) as f64;
            place = share * (first_len + block.span(0..block.group_count()).end as f64) - first_len;
            Some((1..block.group_count()).take_while(|&group| block.span(0..group).end as f64 <= place).count())
        })?;
        let rows = &self.expanded.rows;
        self.entry = rows.partition_point(|row| row.stored_end as f64 <= place).min(rows.len() - 1);
        self.current_or_next()
    }

    /// Loads block `number`, and expands the group that `choose` picks.
    #[inline(always)]
    fn start_at(&mut self, number: usize, choose: impl FnOnce(&Block<'_>) -> Option<usize>) -> Result<()> {
        self.bytes_read = 0;
        self.entries_expanded = 0;
        self.load(number)?;
        self.expand(|block| choose(block).map(|group| group..group + 1))
    }

    #[inline(always)]
    pub(crate) fn step(&mut self) -> Result<Option<EntryOffsets>> {
        self.entry = self.direction.step(self.entry);
        self.current_or_next()
    }

    /// [`step`](Self::step), if that leads to an entry that is expanded already. Otherwise it stays.
    #[inline(always)]
    pub(crate) fn step_within_batch(&mut self) -> Option<&EntryOffsets> {
        let next = self.direction.step(self.entry);
        let row = self.expanded.rows.get(next)?;
        self.entry = next;
        Some(&row.offsets)
    }

    #[inline(always)]
    fn current_or_next(&mut self) -> Result<Option<EntryOffsets>> {
        if self.entry >= self.expanded.rows.len() && !self.expand_next_groups()? {
            return Ok(None);
        }
        Ok(Some(self.expanded.rows[self.entry].offsets))
    }

    /// The block and the entry's place in it; `None` before the first seek.
    pub(crate) fn position(&self) -> Option<(usize, usize)> {
        let past_the_end = if self.direction == Direction::Forward { usize::MAX } else { 0 };
        Some((self.block?, self.expanded.rows.get(self.entry).map_or(past_the_end, |row| row.stored_end)))
    }

    /// An error that names the current block.
    pub(crate) fn damaged(&self, damage: Damage) -> Error {
        self.blocks.damaged_block(self.block.unwrap_or(0), damage)
    }

    /// Moves to the first entry of the groups that the walk meets next. False if there are none.
    #[inline(never)]
    fn expand_next_groups(&mut self) -> Result<bool> {
        let is_forward = self.direction == Direction::Forward;
        let mut edge = if is_forward { self.groups.end } else { self.groups.start };
        let wanted_entries = MIN_BATCH_ENTRIES + self.entries_expanded.min(1 << 10) / 3;
        let batch = (wanted_entries * self.groups.len() / self.expanded.rows.len().max(1)).max(1);
        if edge == if is_forward { self.group_count } else { 0 } {
            let block_count = self.blocks.index()?.block_count();
            let Some(next) = self.block.map(|block| self.direction.step(block)).filter(|&next| next < block_count)
            else {
                return Ok(false);
            };
            self.load(next)?;
            let after_next = self.direction.step(next);
            if self.entries_expanded >= SCAN_ENTRIES && self.purpose == Purpose::Read && after_next < block_count {
                self.blocks.prefetch(after_next);
            }
            edge = if is_forward { 0 } else { usize::MAX };
        }
        self.expand(|block| {
            let edge = edge.min(block.group_count());
            Some(if is_forward {
                edge..block.group_count().min(edge + batch)
            } else {
                edge.saturating_sub(batch)..edge
            })
        })?;
        self.entry = if is_forward { 0 } else { self.expanded.rows.len() - 1 };
        Ok(true)
    }

    /// Expands the groups of the current block that `choose` picks, which are at least one.
    #[inline(always)]
    fn expand(&mut self, choose: impl FnOnce(&Block<'_>) -> Option<Range<usize>>) -> Result<()> {
        let holder = match &self.holder {
            Holder::Cache(segment) => segment.bytes(),
            Holder::Window => &self.window,
            Holder::Scratch => &self.scratch,
        };
        let dictionary = &self.blocks.index()?.dictionary;
        let expanded = Block::new(&holder[self.held_at.clone()]).and_then(|block| {
            self.group_count = block.group_count();
            self.groups = choose(&block)?;
            if matches!(self.holder, Holder::Cache(_)) {
                let Range { start, end } = block.span(self.groups.clone());
                let ahead = match self.direction {
                    Direction::Forward => start..block.rest.len().min(end + PREFETCH_BYTES),
                    Direction::Backward => start.saturating_sub(PREFETCH_BYTES)..end,
                };
                prefetch_all(block.rest.get(ahead)?);
            }
            self.expanded.fill_groups(&block, self.groups.clone(), dictionary)?;
            self.entries_expanded += self.expanded.rows.len();
            Some(())
        });
        expanded.ok_or_else(|| {
            let error = self.damaged(MALFORMED);
            self.leave_block();
            error
        })
    }

    /// A cursor that has failed is left at no block.
    fn leave_block(&mut self) {
        self.block = None;
        self.holder = Holder::Scratch;
        self.held_at = 0..0;
        self.expanded.rows.clear();
        self.group_count = 0;
        self.groups = 0..0;
    }

    fn load(&mut self, number: usize) -> Result<()> {
        if self.block == Some(number) {
            return Ok(());
        }
        self.leave_block();
        let index = self.blocks.index()?;
        if self.purpose == Purpose::Read
            && let Some(cached) = self.blocks.cached(index, number)
        {
            let (segment, held_at) = cached.into_owned();
            self.holder = segment.map_or(Holder::Scratch, Holder::Cache);
            self.held_at = held_at;
        } else {
            self.load_from_file(number)?;
        }
        self.block = Some(number);
        Ok(())
    }

    fn load_from_file(&mut self, number: usize) -> Result<()> {
        let index = self.blocks.index()?;
        if !self.window_blocks.contains(&number) {
            let readahead_bytes = (self.bytes_read / 2).min(MAX_READAHEAD_BYTES);
            let blocks = blocks_to_read(index, number, self.direction, readahead_bytes);
            self.window_blocks = 0..0;
            self.blocks.file.read_extent(index.extent(blocks.clone()), &mut self.window)?;
            self.window_blocks = blocks;
            self.bytes_read += self.window.len() as u64;
        }
        debug_assert!(self.window_blocks.contains(&number));
        let stored_at = within(index, &self.window_blocks, number);
        let stored = &self.window[stored_at.clone()];
        match self.blocks.decode(index, number, stored, &mut self.scratch, self.purpose)?.in_place {
            Some(block) => {
                self.holder = Holder::Window;
                self.held_at = stored_at.end - block.len()..stored_at.end;
            }
            None => self.held_at = 0..self.scratch.len(),
        }
        Ok(())
    }
}

/// Where block `number` lies in the bytes of `blocks`.
fn within(index: &Index, blocks: &Range<usize>, number: usize) -> Range<usize> {
    let extent = index.extent(number..number + 1);
    let base = index.extent(blocks.clone()).start;
    (extent.start - base) as usize..(extent.end - base) as usize
}

/// Block `number`, and as many of those that the walk meets next as fit in `bytes`.
fn blocks_to_read(index: &Index, number: usize, direction: Direction, bytes: u64) -> Range<usize> {
    let wider = |blocks: &Range<usize>| match direction {
        Direction::Forward => (blocks.end < index.block_count()).then(|| blocks.start..blocks.end + 1),
        Direction::Backward => Some(blocks.start.checked_sub(1)?..blocks.end),
    };
    let fits = |blocks: &Range<usize>| index.extent(blocks.clone()).end - index.extent(blocks.clone()).start <= bytes;
    let mut blocks = number..number + 1;
    while let Some(more) = wider(&blocks).filter(fits) {
        blocks = more;
    }
    blocks
}
