//! Walks one table in either direction, reading ahead once it is plainly scanning.
//!
//! The current block comes from the cache if it is there. Otherwise it comes from the *window*, which
//! holds neighbouring blocks as the file stores them. The first read after a seek takes one block, and
//! later ones grow with what has been read since, so a short scan reads little and a long one reads in
//! large pieces.

use std::ops::Range;
use std::sync::Arc;

use super::block::{Block, Damage};
use super::blocks::BlockReader;
use super::cache::Segment;
use super::index::Index;
use super::{Packed, Table};
use crate::encoding::EntryOffsets;
use crate::error::{Error, Result};
use crate::keys::{Direction, SplitKey};
use crate::memory::prefetch_all;

const MAX_READAHEAD_BYTES: u64 = 64 << 10;
/// How much of a cached block is requested at once, ahead of the search or walk through it.
const BLOCK_PREFETCH_BYTES: usize = 4096;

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
    entry: usize,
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
            entry: 0,
            window: Vec::new(),
            window_blocks: 0..0,
            bytes_read: 0,
        }
    }

    /// The buffer that the offsets from `seek` and `step` refer to.
    #[inline(always)]
    pub(crate) fn buffer(&self) -> &[u8] {
        let holder = match &self.holder {
            Holder::Cache(segment) => segment.bytes(),
            Holder::Window => &self.window,
            Holder::Scratch => &self.scratch,
        };
        &holder[self.held_at.clone()]
    }

    /// The current block as it was read from the file, unless it came from the cache.
    pub(crate) fn packed_block(&self) -> Option<Packed<'_>> {
        let number = self.block.filter(|_| !matches!(self.holder, Holder::Cache(_)))?;
        Packed::parse(&self.window[within(self.blocks.loaded_index()?, &self.window_blocks, number)])
    }

    pub(crate) fn seek(&mut self, target: &[u8]) -> Result<Option<EntryOffsets>> {
        self.bytes_read = 0;
        self.load(self.blocks.block_for(self.blocks.index()?, SplitKey::new(target)))?;
        self.entry = self.direction.landing(self.in_block(|block| block.count_before(target))?);
        self.current_or_next_block()
    }

    #[inline(always)]
    pub(crate) fn step(&mut self) -> Result<Option<EntryOffsets>> {
        self.entry = self.direction.step(self.entry);
        self.current_or_next_block()
    }

    /// [`step`](Self::step), if that leads to a sound entry of the same block. Otherwise it stays.
    #[inline(always)]
    pub(crate) fn step_within_block(&mut self) -> Option<EntryOffsets> {
        let next = self.direction.step(self.entry);
        let block = Block::new(self.buffer()).ok().filter(|block| next < block.count)?;
        let found = block.entry_offsets(next).ok()?;
        self.entry = next;
        Some(found)
    }

    #[inline(always)]
    fn current_or_next_block(&mut self) -> Result<Option<EntryOffsets>> {
        let current =
            self.in_block(|block| (self.entry < block.count).then(|| block.entry_offsets(self.entry)).transpose())?;
        match current {
            None => self.enter_next_block(),
            found => Ok(found),
        }
    }

    #[inline(always)]
    fn in_block<T>(&self, read: impl FnOnce(Block<'_>) -> Result<T, Damage>) -> Result<T> {
        Block::new(self.buffer()).and_then(read).map_err(|damage| self.damaged(damage))
    }

    /// The block and the entry in it; `None` before the first seek.
    pub(crate) fn position(&self) -> Option<(usize, usize)> {
        Some((self.block?, self.entry))
    }

    /// An error that names the current block.
    pub(crate) fn damaged(&self, damage: Damage) -> Error {
        self.blocks.damaged_block(self.block.unwrap_or(0), damage)
    }

    #[inline(never)]
    fn enter_next_block(&mut self) -> Result<Option<EntryOffsets>> {
        let block_count = self.blocks.index()?.block_count();
        let Some(next) = self.block.map(|block| self.direction.step(block)).filter(|&next| next < block_count) else {
            return Ok(None);
        };
        self.load(next)?;
        self.entry = if self.direction == Direction::Forward { 0 } else { self.in_block(|block| Ok(block.count - 1))? };
        self.in_block(|block| block.entry_offsets(self.entry)).map(Some)
    }

    fn load(&mut self, number: usize) -> Result<()> {
        if self.block == Some(number) {
            return Ok(());
        }
        // If loading fails, the cursor is left at no block.
        self.block = None;
        self.holder = Holder::Scratch;
        self.held_at = 0..0;
        let index = self.blocks.index()?;
        if self.purpose == Purpose::Read
            && let Some(cached) = self.blocks.cached(index, number)
        {
            prefetch_all(&cached.bytes()[..cached.bytes().len().min(BLOCK_PREFETCH_BYTES)]);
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
        let packed = self.blocks.decode(index, number, stored, &mut self.scratch, self.purpose)?;
        if packed.is_raw() {
            self.holder = Holder::Window;
            self.held_at = stored_at.end - packed.block_len..stored_at.end;
        } else {
            self.held_at = 0..packed.block_len;
        }
        Ok(())
    }

    /// Moves to the entry that lies about `offset` bytes into the file.
    pub(crate) fn seek_offset(&mut self, offset: u64) -> Result<Option<EntryOffsets>> {
        let index = self.blocks.index()?;
        let number = index.block_at(offset).min(index.block_count() - 1);
        let extent = index.extent(number..number + 1);
        self.bytes_read = 0;
        self.load(number)?;
        let share = (offset - extent.start) as f64 / (extent.end - extent.start) as f64;
        self.entry = self.in_block(|block| Ok(block.entry_at_share(share)))?;
        self.current_or_next_block()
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
