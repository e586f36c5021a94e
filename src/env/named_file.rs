//! An open file whose errors name its path and the offset.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::{File, FileStatus};
use crate::error::{Error, Result};

const COPY_BUFFER_BYTES: u64 = 1 << 20;

pub(crate) struct NamedFile {
    pub(crate) file: Box<dyn File>,
    /// For messages only.
    pub(crate) path: PathBuf,
}

impl NamedFile {
    pub(crate) fn status(&self) -> Result<FileStatus> {
        self.file.status().map_err(|cause| Error::io("read the size", &self.path, None, cause))
    }

    pub(crate) fn size(&self) -> Result<u64> {
        Ok(self.status()?.size)
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_at(buffer, offset).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => Error::corrupt(&self.path, offset, "the file is cut short"),
            _ => Error::io("read", &self.path, Some(offset), cause),
        })
    }

    /// The caller has checked `len` against the file's size.
    pub(crate) fn read_vec(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.read_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub(crate) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_at(bytes, offset).map_err(|cause| Error::io("write", &self.path, Some(offset), cause))
    }

    pub(crate) fn set_size(&self, size: u64) -> Result<()> {
        self.file.set_size(size).map_err(|cause| Error::io("resize", &self.path, Some(size), cause))
    }

    pub(crate) fn allocate(&self, size: u64) -> Result<()> {
        self.file.allocate(size).map_err(|cause| Error::io("allocate space", &self.path, None, cause))
    }

    /// Writes all of this file to the empty file `copy`, and syncs that.
    pub(crate) fn copy_to(&self, copy: &Self) -> Result<()> {
        let size = self.size()?;
        let mut buffer = vec![0; COPY_BUFFER_BYTES.min(size) as usize];
        for offset in (0..size).step_by(COPY_BUFFER_BYTES as usize) {
            let end = size.min(offset + COPY_BUFFER_BYTES);
            let piece = &mut buffer[..(end - offset) as usize];
            self.read_at(piece, offset)?;
            copy.write_at(piece, offset)?;
            copy.file.start_writeback(offset..end);
        }
        copy.sync()
    }

    pub(crate) fn lock_range(&self, range: Range<u64>) -> Result<()> {
        self.file.lock_range(range).map_err(|cause| Error::io("lock", &self.path, None, cause))
    }

    pub(crate) fn unlock_range(&self, range: Range<u64>) -> Result<()> {
        self.file.unlock_range(range).map_err(|cause| Error::io("unlock", &self.path, None, cause))
    }

    pub(crate) fn find_lock(&self, range: Range<u64>) -> Result<Option<Range<u64>>> {
        self.file.find_lock(range).map_err(|cause| Error::io("look for locks", &self.path, None, cause))
    }

    #[cfg_attr(test, track_caller)]
    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|cause| Error::io("sync", &self.path, None, cause))
    }
}
