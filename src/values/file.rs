//! A value file: reading it, and its life from creation to removal.
//!
//! Unless the manifest names it, by itself or through its log, the file becomes obsolete when its
//! last user lets go.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::record;
use crate::encoding::{Pointer, Value};
use crate::env::{Access, Descriptor, FileName, NamedFile};
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::Count;
use crate::table::TableContext;
use crate::threads::Mutex;

pub(crate) struct ValueFile {
    pub(crate) number: u64,
    pub(super) context: Arc<TableContext>,
    descriptor: Arc<Descriptor>,
    life: Mutex<Life>,
}

#[derive(Clone, Copy)]
enum Life {
    /// The manifest does not name it yet.
    Draft,
    Named,
    /// It has left the manifest with this size, and some reader still holds it.
    Pinned(u64),
}

impl ValueFile {
    /// The file need not exist yet.
    pub(crate) fn draft(context: &Arc<TableContext>, number: u64) -> Arc<Self> {
        let descriptor = Descriptor::new(context.files.folder().env().open_files());
        Arc::new(Self { number, context: context.clone(), descriptor, life: Mutex::new(Life::Draft) })
    }

    /// One that the manifest names.
    pub(crate) fn named(context: &Arc<TableContext>, number: u64) -> Arc<Self> {
        let file = Self::draft(context, number);
        file.keep();
        file
    }

    pub(crate) fn name(&self) -> FileName {
        FileName::Values(self.number)
    }

    /// Call once a manifest that names it may have landed.
    pub(crate) fn keep(&self) {
        let mut life = self.life.lock();
        assert!(!matches!(*life, Life::Pinned(_)), "a value file that has left the manifest never returns");
        *life = Life::Named;
    }

    /// Call once it is certain that the manifest no longer names it.
    pub(crate) fn release(&self, size: u64) {
        *self.life.lock() = Life::Pinned(size);
        self.context.pinned_bytes.fetch_add(size, Ordering::Relaxed);
    }

    pub(super) fn with_descriptor<T>(&self, read: impl FnOnce(&NamedFile) -> Result<T>) -> Result<T> {
        self.descriptor.with_file(self.context.files.folder(), self.name(), read)
    }

    /// A value that was first written to this very file.
    pub(crate) fn read_original(&self, pointer: Pointer) -> Result<Value> {
        self.read_at(pointer.offset.into(), pointer)
    }

    /// Whether that value is there and whole. A device that fails to tell is an error.
    pub(crate) fn holds_original(&self, pointer: Pointer) -> Result<bool> {
        let read = |file: &NamedFile| record::read_checked(file, pointer.offset.into(), pointer.len, &mut Vec::new());
        match self.with_descriptor(read) {
            Ok(header) => Ok(header.checksum == pointer.checksum),
            Err(error) if error.kind() == ErrorKind::Corrupt => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Reads that value afresh: by name, because an open descriptor would not notice a removed file.
    pub(super) fn verify_original(&self, pointer: Pointer) -> Result<()> {
        let file = self.context.files.folder().open_file(self.name(), Access::Read)?;
        record::read_value(&file, pointer.offset.into(), pointer).map(drop)
    }

    /// Fails if the file is missing or shorter than `end`, unless that is 0.
    pub(crate) fn check_reaches(&self, end: u64) -> Result<()> {
        let size = if end == 0 { 0 } else { self.with_descriptor(NamedFile::size)? };
        if size < end { Err(self.damaged(size, "the file is cut short")) } else { Ok(()) }
    }

    pub(super) fn read_at(&self, position: u64, pointer: Pointer) -> Result<Value> {
        self.context.count(Count::ValueReads, 1);
        self.with_descriptor(|file| record::read_value(file, position, pointer))
    }

    pub(super) fn damaged(&self, offset: u64, cause: &str) -> Error {
        Error::corrupt(&self.context.files.folder().path_of(self.name()), offset, cause)
    }
}

impl Drop for ValueFile {
    fn drop(&mut self) {
        let life = *self.life.get_mut();
        if let Life::Pinned(size) = life {
            self.context.pinned_bytes.fetch_sub(size, Ordering::Relaxed);
        }
        if !matches!(life, Life::Named) {
            // Whoever closes a removed file last has to free its blocks, and this may be a reader.
            self.descriptor.close();
            self.context.files.mark_obsolete(self.name());
        }
    }
}
