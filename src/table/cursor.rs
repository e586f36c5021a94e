//! Walks one table in either direction.
//!
//! The current block comes from the cache if it is there, and otherwise from the file through a [`Window`]. A cached
//! block is seldom in the processor's caches, so the cursor fetches a little ahead of itself, into the next block too.

use std::ops::Range;
use std::sync::Arc;

use super::Table;
use super::block::{Damage, MALFORMED};
use super::block_cursor::BlockCursor;
use super::blocks::BlockReader;
use super::cache::Segment;
use super::window::Window;
use crate::encoding::{Entry, Kind};
use crate::error::{Error, Result};
use crate::keys::{Direction, SplitKey};
use crate::memory::prefetch_all;

/// How far ahead of the current entry a cached block is fetched.
const PREFETCH_BYTES: usize = 1536;
/// That is topped up each time the cursor has moved this far.
const PREFETCH_STEP_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A user's lookup or scan, which goes through the cache and is counted.
    Read,
    /// Background work, which leaves the cache and the counters alone.
    Background,
}

/// Its key, kind and entry may be asked for only after a seek or a step that returned true.
pub(crate) struct TableCursor {
    blocks: Arc<BlockReader>,
    direction: Direction,
    purpose: Purpose,
    /// The current block's number; `None` before the first seek and after an error.
    number: Option<usize>,
    holder: Holder,
    entries: BlockCursor,
    /// The cursor's place in the block when it last fetched ahead.
    prefetched_at: usize,
}

/// Holds the current block.
#[derive(Default)]
struct Holder {
    /// Where the block lies in the cache. If it does not, the window has it.
    cached: Option<(Arc<Segment>, Range<usize>)>,
    window: Window,
}

impl Holder {
    #[inline(always)]
    fn block(&self) -> &[u8] {
        match &self.cached {
            Some((segment, extent)) => &segment.bytes()[extent.clone()],
            None => self.window.block(),
        }
    }
}

impl TableCursor {
    pub(crate) fn new(table: &Table, direction: Direction, purpose: Purpose) -> Self {
        Self {
            blocks: table.blocks.clone(),
            direction,
            purpose,
            number: None,
            holder: Holder::default(),
            entries: BlockCursor::default(),
            prefetched_at: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> &[u8] {
        self.entries.key()
    }

    /// The [`head`](crate::keys::head) of the key.
    #[inline(always)]
    pub(crate) fn head(&self) -> u64 {
        self.entries.head()
    }

    #[inline(always)]
    pub(crate) fn kind(&self) -> Kind {
        self.entries.kind()
    }

    #[inline(always)]
    pub(crate) fn entry(&self) -> Entry<'_> {
        self.entries.entry(self.holder.block())
    }

    pub(crate) fn seek(&mut self, target: &[u8]) -> Result<bool> {
        let key = SplitKey::new(target);
        self.holder.window.note_seek();
        self.load(self.blocks.block_for(self.blocks.index()?, key))?;
        let is_found = self.entries.seek(self.holder.block(), key, self.direction);
        if is_found == Some(true) && self.holder.cached.is_some() {
            self.prefetch(0..PREFETCH_BYTES);
        }
        self.land(is_found)
    }

    /// Moves a forward cursor to the entry that lies about `offset` bytes into the file.
    pub(crate) fn seek_offset(&mut self, offset: u64) -> Result<bool> {
        let index = self.blocks.index()?;
        let offset = index.spread_over_blocks(offset);
        let number = index.block_at(offset).min(index.block_count() - 1);
        let extent = index.extent(number..number + 1);
        let share = offset.saturating_sub(extent.start) as f64 / (extent.end - extent.start) as f64;
        self.holder.window.note_seek();
        self.load(number)?;
        let is_found = self.entries.seek_share(self.holder.block(), share);
        self.land(is_found)
    }

    #[inline(always)]
    pub(crate) fn step(&mut self) -> Result<bool> {
        let block = self.holder.block();
        let is_found = self.entries.step(block, self.direction);
        if is_found != Some(true) {
            return self.land(is_found);
        }
        if !self.entries.is_plain_put() {
            self.land(is_found)?;
        }
        let moved = self.entries.place().abs_diff(self.prefetched_at);
        if moved >= PREFETCH_STEP_BYTES && self.holder.cached.is_some() {
            self.prefetch(PREFETCH_BYTES.saturating_sub(moved)..PREFETCH_BYTES);
        }
        Ok(true)
    }

    /// Finishes a move in the block, which `is_found` tells the outcome of. At the block's end it goes on to the next.
    #[inline(never)]
    fn land(&mut self, mut is_found: Option<bool>) -> Result<bool> {
        let index = self.blocks.index()?;
        if is_found == Some(false) {
            let next = self.number.map(|number| self.direction.step(number));
            let Some(next) = next.filter(|&next| next < index.block_count()) else { return Ok(false) };
            self.load(next)?;
            let block = self.holder.block();
            self.prefetched_at = if self.direction == Direction::Forward { 0 } else { block.len() };
            is_found =
                self.entries.start(block, self.direction).and_then(|()| self.entries.step(block, self.direction));
        }
        let dictionary = &self.blocks.index()?.dictionary;
        if is_found == Some(true) && self.entries.prepare_body(self.holder.block(), dictionary).is_some() {
            return Ok(true);
        }
        let error = self.damaged(MALFORMED);
        self.leave_block();
        Err(error)
    }

    /// Fetches the bytes at `distances` from the current entry, as the walk goes.
    #[inline(never)]
    fn prefetch(&mut self, distances: Range<usize>) {
        let (block, place) = (self.holder.block(), self.entries.place());
        self.prefetched_at = place;
        let ahead = if self.direction == Direction::Forward { &block[place..] } else { &block[..place] };
        prefetch_all(part_of(ahead, distances.clone(), self.direction));
        if distances.end > ahead.len()
            && let Some(next) = self.number.and_then(|number| self.blocks.peek(self.direction.step(number)))
        {
            let in_next = distances.start.saturating_sub(ahead.len())..distances.end - ahead.len();
            // Going forward, this need not wait for the block's length, which is not in the processor's cache either.
            let next = if self.direction == Direction::Forward { next.bytes_onward() } else { next.bytes() };
            prefetch_all(part_of(next, in_next, self.direction));
        }
    }

    /// The block and the entry's place in it; `None` before the first seek.
    pub(crate) fn position(&self) -> Option<(usize, usize)> {
        Some((self.number?, self.entries.place()))
    }

    /// An error that names the current block.
    pub(crate) fn damaged(&self, damage: Damage) -> Error {
        self.blocks.damaged_block(self.number.unwrap_or(0), damage)
    }

    /// A cursor that has failed is left at an empty entry of no block.
    #[cold]
    fn leave_block(&mut self) {
        self.number = None;
        self.holder = Holder::default();
        self.entries = BlockCursor::default();
    }

    fn load(&mut self, number: usize) -> Result<()> {
        if self.number == Some(number) {
            return Ok(());
        }
        let index = self.blocks.index()?;
        let cached = if self.purpose == Purpose::Read { self.blocks.cached(index, number) } else { None };
        self.holder.cached = cached.and_then(|cached| cached.into_owned());
        self.number = Some(number);
        if self.holder.cached.is_some() {
            return Ok(());
        }
        self.holder.window.load(&self.blocks, number, self.direction, self.purpose).inspect_err(|_| self.leave_block())
    }
}

/// What `bytes` have at `distances` from the end at which a walk in `direction` enters them.
fn part_of(bytes: &[u8], distances: Range<usize>, direction: Direction) -> &[u8] {
    let [near, far] = [distances.start, distances.end].map(|distance| distance.min(bytes.len()));
    if direction == Direction::Forward { &bytes[near..far] } else { &bytes[bytes.len() - far..bytes.len() - near] }
}
