//! A table's file: its descriptor, its index, and its life from creation to removal.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::block::Damage;
use super::context::Descriptor;
use super::index::Index;
use super::meta::Section;
use super::packed::set_len;
use super::{Count, Packed, TableContext, TableMeta};
use crate::encoding::checksum;
use crate::env::{FileName, NamedFile};
use crate::error::{Error, Result};
use crate::memory::Pages;
use crate::threads::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileState {
    /// In no manifest yet; removed when its last user lets go.
    Draft,
    /// A manifest names it, or may.
    Live,
    /// No longer in the manifest; removed when its last user lets go.
    Replaced,
}

pub(crate) struct TableFile {
    pub(super) index: OnceLock<Index>,
    pub(super) context: Arc<TableContext>,
    pub(crate) meta: TableMeta,
    pub(crate) size: u64,
    /// An estimate of how much of it newer range deletes hide.
    pub(crate) hidden_bytes: AtomicU64,
    /// An estimate of how much of it is large values that tombstones flushed since open hide.
    pub(crate) deleted_bytes: AtomicU64,
    descriptor: Arc<Descriptor>,
    state: Mutex<FileState>,
    /// Keeps several threads from loading the same part at once.
    loading: Mutex<()>,
}

impl TableFile {
    pub(super) fn new(context: Arc<TableContext>, meta: TableMeta, state: FileState) -> Self {
        Self {
            index: OnceLock::new(),
            size: meta.footer_offset() + meta.footer().len() as u64,
            context,
            meta,
            hidden_bytes: 0.into(),
            deleted_bytes: 0.into(),
            descriptor: Arc::default(),
            state: Mutex::new(state),
            loading: Mutex::default(),
        }
    }

    pub(crate) fn name(&self) -> FileName {
        FileName::Table(self.meta.number)
    }

    pub(crate) fn set_state(&self, state: FileState) {
        if std::mem::replace(&mut *self.state.lock(), state) != state && state == FileState::Replaced {
            self.context.pinned_bytes.fetch_add(self.size, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn with_descriptor<T>(&self, read: impl FnOnce(&NamedFile) -> Result<T>) -> Result<T> {
        match &*self.descriptor.load() {
            Some(file) => read(file),
            None => read(&*self.context.open(self.meta.number, &self.descriptor)?),
        }
    }

    /// The contents of `cell`, loaded now if this is their first use.
    #[inline(always)]
    pub(super) fn resident<'a, T>(&self, cell: &'a OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&'a T> {
        #[cold]
        fn first_use<'a, T>(
            loading: &Mutex<()>,
            cell: &'a OnceLock<T>,
            load: impl FnOnce() -> Result<T>,
        ) -> Result<&'a T> {
            let _alone = loading.lock();
            cell.get().map_or_else(|| load().map(|loaded| cell.get_or_init(|| loaded)), Ok)
        }
        cell.get().map_or_else(|| first_use(&self.loading, cell, load), Ok)
    }

    #[inline(always)]
    pub(super) fn index(&self) -> Result<&Index> {
        self.resident(&self.index, || self.read_index())
    }

    pub(super) fn read_index(&self) -> Result<Index> {
        let [section, ..] = self.meta.sections();
        Index::decode(&self.read_section(&section)?, self.meta.data_bytes)
            .ok_or_else(|| self.damaged(section.offset, "the index is malformed"))
    }

    pub(crate) fn index_memory_bytes(&self) -> u64 {
        self.index.get().map_or(0, |index| index.memory_bytes() as u64)
    }

    pub(super) fn read_section(&self, section: &Section) -> Result<Pages> {
        self.with_descriptor(|file| {
            // Before allocating: the length is to be trusted only as far as the file goes.
            if file.size()? < section.offset + section.len {
                return Err(self.damaged(section.offset, "the file is cut short"));
            }
            let mut bytes = Pages::zeroed(section.len as usize)?;
            file.read_at(&mut bytes, section.offset)?;
            if checksum(self.meta.salt as u32, &bytes) != section.checksum {
                return Err(self.damaged(section.offset, &format!("the {} fails its checksum", section.name)));
            }
            Ok(bytes)
        })
    }

    /// Reads `extent`, which comes from the index, into `buffer`.
    pub(super) fn read_extent(&self, extent: Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
        set_len(buffer, (extent.end - extent.start) as usize);
        self.with_descriptor(|file| file.read_at(buffer, extent.start))
    }

    /// Checks the block stored at `offset` and, if it is compressed, decompresses it into `scratch`.
    pub(super) fn unpack<'a>(&self, stored: &'a [u8], offset: u64, scratch: &mut Vec<u8>) -> Result<Packed<'a>> {
        let packed = Packed::check(stored, self.meta.salt, offset).and_then(|packed| packed.decompress(scratch));
        packed.map_err(|damage| self.damaged(offset, damage))
    }

    /// Counts block `number`, which a lookup or a scan has read, and offers it to the cache.
    pub(super) fn note_block_read(&self, index: &Index, number: usize, block: &[u8]) {
        self.context.count(Count::BlockReads, 1);
        self.context.cache.offer(&index.slots[number], block, self.meta.salt.wrapping_add(number as u64));
    }

    #[cold]
    pub(super) fn damaged(&self, offset: u64, cause: &str) -> Error {
        Error::corrupt(&self.context.folder.path_of(self.name()), offset, cause)
    }

    #[cold]
    pub(super) fn damaged_block(&self, number: usize, damage: Damage) -> Error {
        self.damaged(self.index.get().map_or(0, |index| index.extent(number..number).start), damage)
    }
}

impl Drop for TableFile {
    fn drop(&mut self) {
        let state = *self.state.lock();
        if state == FileState::Replaced {
            self.context.pinned_bytes.fetch_sub(self.size, Ordering::Relaxed);
        }
        if state != FileState::Live {
            // Closed first, or this thread's close could be the one that frees the disk blocks.
            self.descriptor.store(None);
            self.context.discard(self.name());
        }
    }
}
