//! A table as a run holds it: its whole file, or the part that compaction has not taken yet.
//!
//! Invariant: nothing outside [`Table::range`] may be read as live. Compaction has moved those
//! entries, and may have dropped the tombstones that hid them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::blocks::BlockReader;
use super::filters::{Filters, KEY_FILTER, PREFIX_FILTER};
use super::index::Index;
use super::{Purpose, TableContext, TableCursor, TableFile, TableMeta};
use crate::encoding::{Entry, Value};
use crate::error::Result;
use crate::filter::{Shape, TableFilter};
use crate::keys::{Direction, HashedKey, KeyRange};

/// The live part of a table's file.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Clip {
    pub(crate) range: KeyRange,
    /// About how many bytes of blocks lie in the range.
    pub(crate) data_bytes: u64,
}

/// Clones are cheap, and share the file, the filters and the index.
#[derive(Clone)]
pub(crate) struct Table {
    filters: Arc<Filters>,
    pub(super) blocks: Arc<BlockReader>,
    clip: Option<Arc<Clip>>,
}

impl Table {
    /// What one takes, apart from its keys, filters and index.
    pub(crate) const MEMORY_BYTES: u64 =
        (size_of::<Self>() + size_of::<Filters>() + size_of::<BlockReader>() + size_of::<TableFile>()) as u64;

    /// Reads nothing: filters and index load at first use.
    pub(crate) fn new(context: &Arc<TableContext>, meta: TableMeta) -> Self {
        let shapes = meta.shapes;
        let file = Arc::new(TableFile::new(context.clone(), meta));
        Self { filters: Filters::new(file.clone(), shapes), blocks: BlockReader::new(file), clip: None }
    }

    /// For a table that was just written, so that its filters and index need not be read back.
    pub(super) fn preload(&self, filters: [TableFilter; 2], index: Option<Index>) {
        for (which, filter) in filters.into_iter().enumerate() {
            let _ = self.filters.load_with(which, || Ok(filter));
        }
        if let Some(index) = index {
            let _ = self.blocks.load_index_with(|| Ok(index));
        }
    }

    /// The same table with its filters at another size.
    pub(crate) fn with_shapes(&self, shapes: [Shape; 2]) -> Self {
        Self { filters: Filters::new(self.file().clone(), shapes), ..self.clone() }
    }

    /// The same file with another part of it live, or all of it.
    pub(crate) fn with_clip(&self, clip: Option<Clip>) -> Self {
        Self { clip: clip.map(Arc::new), ..self.clone() }
    }

    /// The part of this table that lies in `range`.
    pub(crate) fn clipped_to(&self, range: KeyRange) -> Self {
        assert!(self.range().encloses(&range) && !range.is_empty());
        // The size only guides compaction, so an index that cannot be read is no obstacle.
        let data_bytes = self.extent_in(&range).map_or(self.data_bytes() / 2, |extent| extent.end - extent.start);
        self.with_clip(Some(Clip { range, data_bytes }))
    }

    /// The same table without its index in memory, if that has not been used since the last call.
    pub(crate) fn without_idle_index(&self) -> Option<Self> {
        let was_used = self.blocks.was_used.swap(false, Ordering::Relaxed);
        let is_idle = !was_used && self.blocks.loaded_index().is_some();
        is_idle.then(|| Self { blocks: BlockReader::new(self.file().clone()), ..self.clone() })
    }

    #[inline(always)]
    pub(crate) fn file(&self) -> &Arc<TableFile> {
        &self.blocks.file
    }

    #[inline(always)]
    pub(crate) fn meta(&self) -> &TableMeta {
        &self.blocks.file.meta
    }

    #[inline(always)]
    pub(crate) fn blocks(&self) -> &BlockReader {
        &self.blocks
    }

    pub(crate) fn clip(&self) -> Option<&Clip> {
        self.clip.as_deref()
    }

    /// Whether both are the same part of the same file.
    pub(crate) fn is_same_part(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.file(), other.file()) && self.clip == other.clip
    }

    /// The keys that it speaks for.
    #[inline]
    pub(crate) fn range(&self) -> &KeyRange {
        self.clip.as_ref().map_or(&self.file().range, |clip| &clip.range)
    }

    /// The size of its live blocks.
    pub(crate) fn data_bytes(&self) -> u64 {
        self.clip.as_ref().map_or(self.meta().data_bytes, |clip| clip.data_bytes)
    }

    /// The share of `amount`, which is for the whole file, that falls to the live part.
    pub(crate) fn live_share_of(&self, amount: u64) -> u64 {
        let Some(clip) = &self.clip else { return amount };
        let share = clip.data_bytes as f64 / self.meta().data_bytes.max(1) as f64;
        (amount as f64 * share.min(1.0)) as u64
    }

    /// From when on a quarter of its file is of no use, through expiry or clipping; `None` for never.
    pub(crate) fn reclaim_at_ms(&self) -> Option<u64> {
        let is_mostly_live = self.data_bytes() * 4 >= self.meta().data_bytes * 3;
        if is_mostly_live { Some(self.meta().reclaim_at_ms).filter(|&time| time != u64::MAX) } else { Some(0) }
    }

    /// The key filter and the prefix filter, as they are in memory.
    pub(crate) fn shapes(&self) -> [Shape; 2] {
        self.filters.shapes
    }

    #[inline(always)]
    pub(crate) fn has_filter(&self) -> bool {
        self.filters.has_key_filter
    }

    /// The key filter, if it is in memory.
    #[inline(always)]
    pub(crate) fn loaded_filter(&self) -> Option<&TableFilter> {
        self.filters.loaded[KEY_FILTER].get()
    }

    #[inline(always)]
    pub(crate) fn key_filter(&self) -> Result<&TableFilter> {
        self.filters.get(KEY_FILTER)
    }

    /// What the prefix filter says of keys that start with `prefix`; `None` if its rule takes
    /// more of a key than `prefix` has.
    pub(crate) fn may_hold_prefix(&self, prefix: &[u8]) -> Result<Option<bool>> {
        let Some(part) = self.meta().prefix_rule.and_then(|rule| rule.of(prefix)) else { return Ok(None) };
        let hash = self.file().context.seed.hash(part).hash;
        Ok(Some(self.filters.get(PREFIX_FILTER)?.may_contain(hash)))
    }

    /// Whether it has an entry for `key`, which lies in its range. For background work: the cache
    /// and the counters are left alone.
    pub(crate) fn holds(&self, key: &[u8], hashed: HashedKey<'_>) -> Result<bool> {
        Ok(self.with_entry(key, hashed, |_| ())?.is_some())
    }

    /// What `inspect` makes of the entry of `key`, if there is one. This is for background work too.
    pub(crate) fn with_entry<T>(
        &self,
        key: &[u8],
        hashed: HashedKey<'_>,
        inspect: impl FnOnce(Entry<'_>) -> T,
    ) -> Result<Option<T>> {
        if !self.key_filter()?.may_contain(hashed.hash) {
            return Ok(None);
        }
        let mut cursor = TableCursor::new(self, Direction::Forward, Purpose::Background);
        Ok((cursor.seek(key)? && cursor.key() == key).then(|| inspect(cursor.entry())))
    }

    /// Where in the file the live blocks lie that start inside `range`.
    pub(crate) fn extent_in(&self, range: &KeyRange) -> Result<Range<u64>> {
        let (whole, range) = (&self.file().range, self.range().intersection(range));
        let offset_of = |key: &Value| -> Result<u64> {
            if *key <= whole.start {
                return Ok(0);
            }
            if *key >= whole.end {
                return Ok(self.meta().data_bytes);
            }
            let index = self.blocks.index()?;
            let block = index.block_for(key);
            let starts_at_key = index.separator(block).as_ref() == Some(key);
            let extent = index.extent(block..block + 1);
            Ok(if starts_at_key { extent.start } else { extent.end })
        };
        let start = offset_of(&range.start)?;
        Ok(start..offset_of(&range.end)?.max(start))
    }

    /// The size of the live blocks that lie wholly inside `range`.
    pub(crate) fn bytes_wholly_in(&self, range: &KeyRange) -> Result<u64> {
        let extent = self.extent_in(range)?;
        if range.end >= self.range().end {
            return Ok(extent.end - extent.start);
        }
        let index = self.blocks.index()?;
        let last_block = index.block_for(&range.end);
        Ok(index.extent(last_block..last_block).start.saturating_sub(extent.start))
    }

    /// The key at which the first block after `offset` starts; `None` if there is no such block.
    pub(crate) fn key_after(&self, offset: u64) -> Result<Option<Value>> {
        let index = self.blocks.index()?;
        Ok(index.separator(index.block_at(offset) + 1))
    }
}
