//! Getting at a table's blocks: through its index to the cache, and failing that to the file.
//!
//! 1. The index, which loads at its first use, gives the number of the block that would hold a key.
//! 2. The block's slot in the index tells whether the cache has it.
//! 3. If not, the block is read into the thread's buffers, checked, decompressed and offered to the cache.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::block::{Block, Damage, MALFORMED, decompress_body, parse_body};
use super::block_builder::BlockBuilder;
use super::block_cursor::BlockEntries;
use super::cache::Cached;
use super::file::INDEX_SECTION;
use super::index::Index;
use super::packed::{Form, Unpacked, set_len};
use super::{Cache, Purpose, TableFile};
use crate::compression::Dictionary;
use crate::encoding::Entry;
use crate::error::{Error, Result};
use crate::keys::SplitKey;
use crate::metrics::{Count, Metrics};

/// A thread's read buffers are kept unless a large value has grown them past this.
pub(crate) const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// About how much larger a block is once its bodies are decompressed.
const EXPANSION: u64 = 3;

/// A large value shares the buffer that it was read into.
pub(crate) type ReadBuffer = Arc<Vec<u8>>;

thread_local! {
    /// A block as stored, and decompressed.
    static BUFFERS: Cell<Option<[ReadBuffer; 2]>> = const { Cell::new(None) };
    /// A body that was compressed alone.
    static BODY: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Returns `buffer` for writing, after replacing it if a value still shares it.
pub(crate) fn reuse(buffer: &mut ReadBuffer) -> &mut Vec<u8> {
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

/// The index loads at its first use. To take it out of memory, a table gets a new reader.
pub(crate) struct BlockReader {
    index: OnceLock<Index>,
    /// Whether the index has been searched since this was last cleared.
    pub(super) was_used: AtomicBool,
    /// What has been counted for the prepared dictionary, on top of the index.
    prepared_bytes: AtomicU64,
    /// The cache and the metrics are those of the file's context. Having them here saves a lookup two loads.
    cache: Arc<Cache>,
    metrics: Arc<Metrics>,
    pub(super) file: Arc<TableFile>,
}

impl BlockReader {
    pub(super) fn new(file: Arc<TableFile>) -> Arc<Self> {
        let cache = file.context.cache.clone();
        let metrics = file.context.metrics.clone();
        Arc::new(Self {
            index: OnceLock::new(),
            was_used: false.into(),
            prepared_bytes: 0.into(),
            cache,
            metrics,
            file,
        })
    }

    #[inline(always)]
    pub(super) fn loaded_index(&self) -> Option<&Index> {
        self.index.get()
    }

    #[inline(always)]
    pub(super) fn index(&self) -> Result<&Index> {
        match self.index.get() {
            Some(index) => Ok(index),
            None => self.load_index_with(|| self.file.read_index()),
        }
    }

    pub(super) fn load_index_with(&self, read: impl FnOnce() -> Result<Index>) -> Result<&Index> {
        self.file.load_once(&self.index, INDEX_SECTION, || {
            let index = read()?;
            self.file.context.index_bytes.fetch_add(index.memory_bytes() as u64, Ordering::Relaxed);
            Ok(index)
        })
    }

    /// The block that would hold `key`.
    #[inline(always)]
    pub(super) fn block_for(&self, index: &Index, key: SplitKey<'_>) -> usize {
        if !self.was_used.load(Ordering::Relaxed) {
            self.was_used.store(true, Ordering::Relaxed);
        }
        index.block_to_read(key, self.cache.is_full())
    }

    /// The block that would hold `key`; `None` if `io` forbids loading the index.
    #[inline(always)]
    pub(crate) fn locate(&self, key: SplitKey<'_>, io: Io) -> Result<Option<usize>> {
        match self.index.get() {
            Some(index) => Ok(Some(self.block_for(index, key))),
            None if io == Io::Never => Ok(None),
            None => self.load_and_locate(key).map(Some),
        }
    }

    #[cold]
    fn load_and_locate(&self, key: SplitKey<'_>) -> Result<usize> {
        Ok(self.block_for(self.index()?, key))
    }

    /// Block `number` if there is one and the cache has it. Its header is on its way, and it does not count as a use.
    #[inline]
    pub(crate) fn peek(&self, number: usize) -> Option<Cached> {
        self.cache.peek(self.index.get()?.slots.get(number)?)
    }

    /// Block `number` if the cache has it, which counts as a hit.
    #[inline(always)]
    pub(super) fn cached(&self, index: &Index, number: usize) -> Option<Cached> {
        let cached = self.cache.get(&index.slots[number])?;
        self.metrics.count(Count::CacheHits, 1);
        Some(cached)
    }

    /// Checks and decompresses block `number`, which was just read from the file as `stored`.
    /// Unless it is for background work, it is counted and offered to the cache.
    pub(super) fn decode<'a>(
        &self,
        index: &Index,
        number: usize,
        stored: &'a [u8],
        scratch: &mut Vec<u8>,
        purpose: Purpose,
    ) -> Result<Unpacked<'a>> {
        let unpacked = self.file.unpack(stored, index.extent(number..number).start, &index.dictionary, scratch)?;
        self.count_prepared(&index.dictionary);
        if purpose != Purpose::Background {
            self.metrics.count(Count::BlockReads, 1);
            let block = unpacked.block(scratch);
            let expanded =
                if unpacked.form == Form::CompressedBodies { self.expand_if_room(index, block) } else { None };
            let block_id = self.file.meta.salt.wrapping_add(number as u64);
            self.cache.offer(&index.slots[number], expanded.as_deref().unwrap_or(block), block_id);
        }
        Ok(unpacked)
    }

    /// Only its first use shows whether a dictionary is for zstd, and so takes more memory.
    fn count_prepared(&self, dictionary: &Dictionary) {
        let bytes = dictionary.prepared_bytes() as u64;
        if bytes > self.prepared_bytes.load(Ordering::Relaxed)
            && self.prepared_bytes.swap(bytes, Ordering::Relaxed) == 0
        {
            self.file.context.index_bytes.fetch_add(bytes, Ordering::Relaxed);
        }
    }

    /// The block with its bodies decompressed, which makes hits faster, if the cache has room to spare:
    /// it could hold the whole database so, or it is still nearly empty.
    fn expand_if_room(&self, index: &Index, block: &[u8]) -> Option<Vec<u8>> {
        let table_bytes = self.file.context.table_bytes.load(Ordering::Relaxed);
        if !self.cache.has_room_to_spare(EXPANSION.saturating_mul(table_bytes)) {
            return None;
        }
        expand(block, &index.dictionary, |len| self.cache.can_hold(len))
    }

    /// Looks for `key` in block `number`, and gives `found` its entry, with the buffer that holds
    /// it if it was read from the file. That entry has only its kind and its body.
    #[inline(always)]
    pub(crate) fn search<T>(
        &self,
        number: usize,
        key: SplitKey<'_>,
        io: Io,
        found: impl FnOnce(Entry<'_>, Option<&ReadBuffer>) -> T,
    ) -> Result<Search<T>> {
        let index = self.index()?;
        let search_block = |block: &[u8], buffer: Option<&ReadBuffer>| {
            search_block(block, key, &index.dictionary, |entry| found(entry, buffer))
                .map_err(|damage| self.damaged_block(number, damage))
        };
        match self.cached(index, number) {
            Some(cached) => search_block(cached.bytes(), None),
            None if io == Io::Never => Ok(Search::NeedsIo),
            None => self.search_file(index, number, io, search_block),
        }
    }

    /// [`search`](Self::search) for several keys, which share one read. `each` is given each result with the key's
    /// label. Returns false, with no result given, if `io` forbids the read.
    #[inline(always)]
    pub(crate) fn search_each<'k, Label, T>(
        &self,
        number: usize,
        keys: impl Iterator<Item = (Label, SplitKey<'k>)>,
        io: Io,
        found: impl Fn(Entry<'_>, Option<&ReadBuffer>) -> T,
        mut each: impl FnMut(Label, Search<T>),
    ) -> Result<bool> {
        let index = self.index()?;
        let search_block = |block: &[u8], buffer: Option<&ReadBuffer>| {
            for (label, key) in keys {
                let search = search_block(block, key, &index.dictionary, |entry| found(entry, buffer));
                each(label, search.map_err(|damage| self.damaged_block(number, damage))?);
            }
            Ok(Search::Found(()))
        };
        let searched = match self.cached(index, number) {
            Some(cached) => search_block(cached.bytes(), None)?,
            None if io == Io::Never => Search::NeedsIo,
            None => self.search_file(index, number, io, search_block)?,
        };
        Ok(!matches!(searched, Search::NeedsIo))
    }

    #[inline(never)]
    fn search_file<T>(
        &self,
        index: &Index,
        number: usize,
        io: Io,
        search_block: impl FnOnce(&[u8], Option<&ReadBuffer>) -> Result<Search<T>>,
    ) -> Result<Search<T>> {
        let [mut stored, mut scratch] = BUFFERS.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let mut result = Ok(Search::NeedsIo);
        if self.read_block(index, number, io, reuse(&mut stored))? {
            let unpacked = self.decode(index, number, &stored, reuse(&mut scratch), Purpose::Read)?;
            let buffer = if unpacked.in_place.is_some() { &stored } else { &scratch };
            result = search_block(unpacked.block(&scratch), Some(buffer));
        }
        if stored.capacity().max(scratch.capacity()) <= KEPT_BUFFER_BYTES {
            let _ = BUFFERS.try_with(|buffers| buffers.set(Some([stored, scratch])));
        }
        result
    }

    /// Returns false if `io` forbids the wait that it would take.
    fn read_block(&self, index: &Index, number: usize, io: Io, stored: &mut Vec<u8>) -> Result<bool> {
        let extent = index.extent(number..number + 1);
        if io == Io::Wait {
            return self.file.read_extent(extent, stored).map(|()| true);
        }
        set_len(stored, (extent.end - extent.start) as usize);
        self.file.with_descriptor(|file| Ok(file.file.read_or_announce(stored, extent.start)))
    }

    #[cold]
    pub(super) fn damaged_block(&self, number: usize, damage: Damage) -> Error {
        let offset = self.index.get().map_or(0, |index| index.extent(number..number).start);
        self.file.damaged(offset, damage)
    }
}

/// The block with no body compressed. `None` if it is malformed, or grows to a length that `fits` refuses.
pub(super) fn expand(block: &[u8], dictionary: &Dictionary, fits: impl Fn(usize) -> bool) -> Option<Vec<u8>> {
    let (mut entries, mut builder) = (BlockEntries::new(block, dictionary).ok()?, BlockBuilder::new());
    while let Some(entry) = entries.next().ok()? {
        if !fits(builder.len() + entry.encoded_len()) {
            return None;
        }
        builder.add(entry.key, entry.kind as u8, entry.body);
    }
    let mut expanded = Vec::new();
    builder.finish(&mut expanded);
    Some(expanded)
}

#[inline(always)]
fn search_block<T>(
    block: &[u8],
    key: SplitKey<'_>,
    dictionary: &Dictionary,
    found: impl FnOnce(Entry<'_>) -> T,
) -> Result<Search<T>, Damage> {
    let Some((tag, body)) = Block::new(block).ok_or(MALFORMED)?.find(key)? else { return Ok(Search::Missing) };
    let (kind, len, payload) = parse_body(tag, body).ok_or(MALFORMED)?;
    let found = |body: &[u8]| Search::Found(found(Entry { kind, key: &[], body }));
    let Some(payload) = payload else { return Ok(found(body)) };
    let mut body = BODY.try_with(Cell::take).unwrap_or_default();
    decompress_body(&mut body, len, payload, dictionary).ok_or(MALFORMED)?;
    let result = found(&body);
    if body.capacity() <= KEPT_BUFFER_BYTES {
        let _ = BODY.try_with(|kept| kept.set(body));
    }
    Ok(result)
}

impl Drop for BlockReader {
    fn drop(&mut self) {
        if let Some(index) = self.index.get() {
            let bytes = index.memory_bytes() as u64 + *self.prepared_bytes.get_mut();
            self.file.context.index_bytes.fetch_sub(bytes, Ordering::Relaxed);
        }
    }
}
