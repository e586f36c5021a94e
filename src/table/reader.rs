//! Point reads in one table: filter, index, cache, file.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use super::block::{BLOCK_BYTES, Block};
use super::file::{FileState, TableFile};
use super::index::Index;
use super::packed::{MAX_FRAME_BYTES, set_len};
use super::{Count, TableContext, TableMeta};
use crate::encoding::{Entry, Value};
use crate::error::Result;
use crate::filter::{Shape, TableFilter};
use crate::keys::{HashedKey, KeyRange, SplitKey};

pub(super) const KEY_FILTER: usize = 0;
pub(super) const PREFIX_FILTER: usize = 1;
/// A thread's read buffers are kept unless a large value has grown them past this.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// A large value shares the buffer that it was read into.
pub(crate) type ReadBuffer = Arc<Vec<u8>>;

thread_local! {
    /// A block as stored, and decompressed.
    static BUFFERS: Cell<Option<[ReadBuffer; 2]>> = const { Cell::new(None) };
}

/// `buffer` to write to, or a new one if a value still shares it.
fn reuse(buffer: &mut ReadBuffer) -> &mut Vec<u8> {
    if Arc::strong_count(buffer) > 1 {
        *buffer = ReadBuffer::default();
    }
    Arc::make_mut(buffer)
}

/// How far a read may go for bytes that are not in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Io {
    /// Touch no file.
    Never,
    /// Take a block that the operating system holds; otherwise have it start fetching.
    NoWait,
    Wait,
}

/// The result of searching a block.
pub(crate) enum Search<T> {
    Found(T),
    Missing,
    NeedsIo,
}

/// A table with its filters at the size that the memory cap allows.
pub(crate) struct Table {
    pub(super) filters: [OnceLock<TableFilter>; 2],
    pub(crate) file: Arc<TableFile>,
    /// The key filter and the prefix filter, as they are in memory.
    pub(crate) shapes: [Shape; 2],
}

impl Table {
    /// Reads nothing: filters and index load at first use.
    pub(crate) fn new(context: &Arc<TableContext>, meta: TableMeta, state: FileState) -> Self {
        Self {
            filters: Default::default(),
            shapes: meta.shapes,
            file: Arc::new(TableFile::new(context.clone(), meta, state)),
        }
    }

    /// The same table with its filters at another size.
    pub(crate) fn with_shapes(&self, shapes: [Shape; 2]) -> Self {
        Self { filters: Default::default(), file: self.file.clone(), shapes }
    }

    #[inline(always)]
    pub(crate) fn meta(&self) -> &TableMeta {
        &self.file.meta
    }

    #[inline(always)]
    pub(crate) fn has_filter(&self) -> bool {
        self.meta().shapes[KEY_FILTER] != Shape::NONE
    }

    /// The key filter, if it is in memory.
    #[inline(always)]
    pub(crate) fn loaded_filter(&self) -> Option<&TableFilter> {
        self.filters[KEY_FILTER].get()
    }

    #[inline(always)]
    pub(crate) fn key_filter(&self) -> Result<&TableFilter> {
        self.filter(KEY_FILTER)
    }

    #[inline(always)]
    fn filter(&self, which: usize) -> Result<&TableFilter> {
        self.file.resident(&self.filters[which], || self.read_filter(which, self.shapes[which]))
    }

    pub(super) fn read_filter(&self, which: usize, shape: Shape) -> Result<TableFilter> {
        let meta = self.meta();
        TableFilter::load(meta.shapes[which], self.file.read_section(&meta.sections()[1 + which])?, shape, meta.salt)
    }

    /// What the prefix filter says of keys that start with `prefix`; `None` if its rule takes
    /// more of a key than `prefix` has.
    pub(crate) fn may_hold_prefix(&self, prefix: &[u8]) -> Result<Option<bool>> {
        let Some(part) = self.meta().prefix_rule.and_then(|rule| rule.of(prefix)) else { return Ok(None) };
        Ok(Some(self.filter(PREFIX_FILTER)?.may_contain(self.file.context.seed.hash(part).hash)))
    }

    /// The block that would hold `key`; `None` if `io` forbids loading the index.
    #[inline(always)]
    pub(crate) fn block_for(&self, key: SplitKey<'_>, io: Io) -> Result<Option<usize>> {
        let index = if io == Io::Never { self.file.index.get() } else { Some(self.file.index()?) };
        Ok(index.map(
            #[inline(always)]
            |index| index.block_to_read(key, self.file.context.cache.is_full()),
        ))
    }

    /// Starts fetching a cached block's header.
    pub(crate) fn prefetch_block(&self, number: usize) {
        self.file.index.get().and_then(|index| self.file.context.cache.peek(&index.slots[number]));
    }

    /// Looks for `key` in block `number`, and gives `found` its entry, with the buffer that holds
    /// it if it was read from the file.
    #[inline(always)]
    pub(crate) fn search<T>(
        &self,
        number: usize,
        key: HashedKey<'_>,
        io: Io,
        found: impl FnOnce(Entry<'_>, Option<&ReadBuffer>) -> T,
    ) -> Result<Search<T>> {
        let (file, index) = (&*self.file, self.file.index()?);
        let search =
            |block: &[u8], buffer: Option<&ReadBuffer>| match Block::new(block).and_then(|block| block.find(key)) {
                Ok(entry) => Ok(entry.map_or(Search::Missing, |entry| Search::Found(found(entry, buffer)))),
                Err(damage) => Err(file.damaged_block(number, damage)),
            };
        match file.context.cache.get(&index.slots[number]) {
            Some(cached) => {
                file.context.count(Count::CacheHits, 1);
                search(cached.bytes(), None)
            }
            None if io == Io::Never => Ok(Search::NeedsIo),
            None => self.search_file(index, number, io, search),
        }
    }

    #[inline(never)]
    fn search_file<T>(
        &self,
        index: &Index,
        number: usize,
        io: Io,
        search: impl FnOnce(&[u8], Option<&ReadBuffer>) -> Result<Search<T>>,
    ) -> Result<Search<T>> {
        let [mut stored, mut scratch] = BUFFERS.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let (file, extent, bytes) = (&*self.file, index.extent(number..number + 1), reuse(&mut stored));
        let is_read = if io == Io::NoWait {
            set_len(bytes, (extent.end - extent.start) as usize);
            file.with_descriptor(|file| Ok(file.file.read_or_announce(bytes, extent.start)))?
        } else {
            file.read_extent(extent.clone(), bytes).map(|()| true)?
        };
        let mut result = Ok(Search::NeedsIo);
        if is_read {
            let packed = file.unpack(&stored, extent.start, reuse(&mut scratch))?;
            let buffer = if packed.is_raw() { &stored } else { &scratch };
            file.note_block_read(index, number, packed.block(&scratch));
            result = search(packed.block(&scratch), Some(buffer));
        }
        if stored.capacity().max(scratch.capacity()) <= KEPT_BUFFER_BYTES {
            let _ = BUFFERS.try_with(|buffers| buffers.set(Some([stored, scratch])));
        }
        result
    }

    /// Notes a newer tombstone for `key`. Counting tombstones says little of the space to be gained
    /// where a few values are large, so a value with a block to itself is noted by its size.
    pub(crate) fn note_deleted(&self, key: &[u8]) {
        let Ok(index) = self.file.index() else { return };
        let block = index.block_for(key);
        let extent = index.extent(block..block + 1);
        if extent.end - extent.start > (BLOCK_BYTES + MAX_FRAME_BYTES) as u64 {
            self.file.deleted_bytes.fetch_add(extent.end - extent.start, Ordering::Relaxed);
        }
    }

    /// A key of the table's range that lies about `offset` bytes into its blocks.
    pub(crate) fn key_near(&self, offset: u64) -> Result<Value> {
        let index = self.file.index()?;
        Ok(index.separator(index.block_at(offset)).map_or_else(|| self.meta().first_key.clone(), Value::from))
    }

    /// The size of the blocks that lie wholly inside `range`.
    pub(crate) fn bytes_within(&self, range: &KeyRange) -> Result<u64> {
        let (meta, index) = (self.meta(), self.file.index()?);
        let first = if range.start <= meta.first_key { 0 } else { index.block_for(&range.start) + 1 };
        let end = if range.end > meta.last_key { index.block_count() } else { index.block_for(&range.end) };
        let extent = index.extent(first..end.max(first));
        Ok(extent.end - extent.start)
    }
}
