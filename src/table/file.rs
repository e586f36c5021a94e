//! A table's file: reading its parts, and its life from creation to removal.
//!
//! The file counts how often the manifest names it. If that is never, whether not yet or no longer,
//! the file becomes obsolete when its last user lets go.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::block::MALFORMED;
use super::index::Index;
use super::meta::Section;
use super::packed::{Form, Packed, Unpacked, set_len};
use super::{TableContext, TableMeta, version_1};
use crate::compression::Dictionary;
use crate::encoding::checksum;
use crate::env::{Descriptor, FileName, NamedFile};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Shape, TableFilter};
use crate::keys::KeyRange;
use crate::memory::Pages;
use crate::threads::Mutex;

/// The place of the index among a table's sections. The two filters follow it.
pub(super) const INDEX_SECTION: usize = 0;

pub(crate) struct TableFile {
    pub(super) context: Arc<TableContext>,
    pub(crate) meta: TableMeta,
    /// From its first key to its last.
    pub(super) range: KeyRange,
    pub(crate) size: u64,
    /// An estimate of how much of it the range tombstones of newer runs hide.
    pub(crate) hidden_bytes: AtomicU64,
    /// Whether an estimate of garbage has met a dead entry in it.
    pub(crate) has_dead_sample: AtomicBool,
    descriptor: Arc<Descriptor>,
    life: Mutex<Life>,
    /// What is wrong with each section, once known. Held while one is loaded, so that it is read once.
    damaged_sections: Mutex<[Option<Error>; 3]>,
}

#[derive(Default)]
struct Life {
    /// One for each part of the file that the manifest names, or may name.
    references: usize,
    is_pinned: bool,
}

impl TableFile {
    pub(super) fn new(context: Arc<TableContext>, meta: TableMeta) -> Self {
        Self {
            size: meta.footer_offset() + meta.footer().len() as u64,
            range: meta.range(),
            descriptor: Descriptor::new(context.files.folder().env().open_files()),
            context,
            meta,
            hidden_bytes: 0.into(),
            has_dead_sample: false.into(),
            life: Mutex::default(),
            damaged_sections: Mutex::default(),
        }
    }

    pub(crate) fn name(&self) -> FileName {
        FileName::Table(self.meta.number)
    }

    /// Call before writing a manifest that names a part of this file.
    pub(crate) fn add_reference(&self) {
        let mut life = self.life.lock();
        assert!(!life.is_pinned, "a table that has left the manifest never returns");
        life.references += 1;
        if life.references == 1 {
            self.context.table_bytes.fetch_add(self.size, Ordering::Relaxed);
        }
    }

    /// Call once it is certain that the manifest no longer names that part.
    pub(crate) fn remove_reference(&self) {
        let mut life = self.life.lock();
        life.references -= 1;
        if life.references == 0 {
            life.is_pinned = true;
            self.context.table_bytes.fetch_sub(self.size, Ordering::Relaxed);
            self.context.pinned_bytes.fetch_add(self.size, Ordering::Relaxed);
        }
    }

    pub(crate) fn is_in_manifest(&self) -> bool {
        self.life.lock().references > 0
    }

    #[inline]
    pub(super) fn with_descriptor<T>(&self, read: impl FnOnce(&NamedFile) -> Result<T>) -> Result<T> {
        self.descriptor.with_file(self.context.files.folder(), self.name(), read)
    }

    /// Fills `cell` from the section at `place`, unless another thread just has. A section that
    /// proves damaged is not read again.
    #[cold]
    pub(super) fn load_once<'a, T>(
        &self,
        cell: &'a OnceLock<T>,
        place: usize,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<&'a T> {
        let mut damaged_sections = self.damaged_sections.lock();
        if let Some(loaded) = cell.get() {
            return Ok(loaded);
        }
        if let Some(damage) = &damaged_sections[place] {
            return Err(damage.clone());
        }
        match load() {
            Ok(loaded) => Ok(cell.get_or_init(|| loaded)),
            Err(error) => {
                // A missing file has no offset, and may be put back.
                if error.kind() == ErrorKind::Corrupt && error.offset().is_some() {
                    log::error!("{error}");
                    damaged_sections[place] = Some(error.clone());
                }
                Err(error)
            }
        }
    }

    pub(super) fn read_index(&self) -> Result<Index> {
        let section = &self.meta.sections()[INDEX_SECTION];
        Index::decode(&self.read_section(section)?, &self.meta)
            .ok_or_else(|| self.damaged(section.offset, "the index is malformed"))
    }

    /// Reads the key filter or the prefix filter, and shrinks it to `shape`.
    pub(super) fn read_filter(&self, which: usize, shape: Shape) -> Result<TableFilter> {
        let bytes = self.read_section(&self.meta.sections()[INDEX_SECTION + 1 + which])?;
        TableFilter::load(self.meta.shapes[which], bytes, shape, self.meta.salt)
    }

    pub(super) fn read_section(&self, section: &Section) -> Result<Pages> {
        self.with_descriptor(|file| {
            // The length is checked against the file before any memory is taken for it.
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

    /// Checks the data block stored at `offset` and, unless it can be read where it is, puts it in `scratch`.
    pub(super) fn unpack<'a>(
        &self,
        stored: &'a [u8],
        offset: u64,
        dictionary: &Dictionary,
        scratch: &mut Vec<u8>,
    ) -> Result<Unpacked<'a>> {
        let packed = Packed::check(stored, self.meta.salt, offset).map_err(|damage| self.damaged(offset, damage))?;
        if packed.form == Form::Dictionary {
            return Err(self.damaged(offset, MALFORMED));
        }
        let path = || self.context.files.folder().path_of(self.name());
        let unpacked = packed.decompress(dictionary, scratch).map_err(|cause| cause.at(&path(), offset))?;
        if self.meta.version > 1 {
            return Ok(unpacked);
        }
        *scratch = version_1::convert_block(unpacked.block(scratch)).ok_or_else(|| self.damaged(offset, MALFORMED))?;
        Ok(Unpacked { in_place: None, ..unpacked })
    }

    /// Whether `error` says that this file's bytes cannot be had.
    pub(crate) fn is_blamed_by(&self, error: &Error) -> bool {
        error.blames(&self.context.files.folder().path_of(self.name()))
    }

    #[cold]
    pub(super) fn damaged(&self, offset: u64, cause: &str) -> Error {
        Error::corrupt(&self.context.files.folder().path_of(self.name()), offset, cause)
    }
}

impl Drop for TableFile {
    fn drop(&mut self) {
        let life = self.life.get_mut();
        if life.is_pinned {
            self.context.pinned_bytes.fetch_sub(self.size, Ordering::Relaxed);
        }
        if life.references == 0 {
            // Freeing a file's blocks is slow, and falls to whoever comes last: the thread that
            // removes it or the one that closes it. This may be a reader, so it closes first.
            self.descriptor.close();
            self.context.files.mark_obsolete(self.name());
        }
    }
}
