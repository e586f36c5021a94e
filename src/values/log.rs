//! A value file that is still being appended to: that of a log, or of a bulk load.
//!
//! The file is created for the first value. One thread appends at a time, and any thread may sync.
//! As with a log, a failed sync is never repeated.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::index::IndexBuilder;
use super::{LiveRecord, SealedFile, ValueFile};
use crate::env::{Access, NamedFile};
use crate::error::{Error, Result};
use crate::metrics::Total;
use crate::threads::Mutex;

/// The device is handed this much at a time, so that a sync has little left to do.
const WRITEBACK_BYTES: u64 = 4 << 20;
pub(super) const COPY_BYTES: u64 = 1 << 20;

pub(crate) struct ValueLog {
    file: Arc<ValueFile>,
    /// It stays open, since a write that the device fails is reported to the descriptors open then.
    writable: Mutex<Option<Arc<NamedFile>>>,
    /// Where the records end.
    end: AtomicU64,
    /// Held across each sync.
    durable: Mutex<Durable>,
}

#[derive(Default)]
struct Durable {
    /// Everything before this offset has reached the device. If it is not 0, so has the file's name.
    synced: u64,
    failed_sync: Option<Error>,
}

impl ValueLog {
    pub(crate) fn new(file: Arc<ValueFile>) -> Self {
        Self { file, writable: Mutex::default(), end: 0.into(), durable: Mutex::default() }
    }

    pub(crate) fn file(&self) -> &Arc<ValueFile> {
        &self.file
    }

    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.end.load(Ordering::Acquire)
    }

    /// For a file found at open, whose log points to values up to `end`.
    pub(crate) fn set_recovered_end(&self, end: u64) {
        self.end.store(end, Ordering::Release);
    }

    /// Readies a recovered file for appending and syncing, and removes whatever follows its values.
    /// Those from `unsynced` on may not have reached the device.
    pub(crate) fn resume(&self, unsynced: u64) -> Result<()> {
        let (folder, end) = (self.file.context.files.folder(), self.end());
        if end == 0 {
            return folder.remove(self.file.name());
        }
        let file = folder.open_file(self.file.name(), Access::ReadWrite)?;
        // After a failed sync these bytes can be read, yet reach the device only if written again.
        for piece in pieces(unsynced..end) {
            file.write_at(&file.read_vec(piece.start, piece.end - piece.start)?, piece.start)?;
        }
        if file.size()? > end {
            file.set_size(end)?;
        }
        *self.writable.lock() = Some(Arc::new(file));
        self.durable.lock().synced = unsynced.min(end);
        self.sync()
    }

    /// Hands `parts` to the operating system, and returns where they start. After a failure the next
    /// call writes to the same place.
    pub(super) fn append(&self, parts: &[Vec<u8>]) -> Result<u32> {
        let file = self.writable()?;
        let start = self.end();
        let mut end = start;
        for part in parts.iter().filter(|part| !part.is_empty()) {
            // On a full disk, smaller writes need the space back.
            file.write_at(part, end).inspect_err(|_| drop(file.set_size(start)))?;
            end += part.len() as u64;
        }
        assert!(u32::try_from(end).is_ok(), "the limits on batches and write buffers keep offsets in 32 bits");
        self.end.store(end, Ordering::Release);
        self.file.context.metrics.add(Total::BytesWritten, end - start);
        let [from, to] = [start, end].map(|offset| offset - offset % WRITEBACK_BYTES);
        if from < to {
            file.file.start_writeback(from..to);
        }
        Ok(start as u32)
    }

    fn writable(&self) -> Result<Arc<NamedFile>> {
        let mut writable = self.writable.lock();
        if let Some(file) = &*writable {
            return Ok(file.clone());
        }
        let folder = self.file.context.files.folder();
        // A creation that failed may have left a file all the same.
        folder.remove(self.file.name())?;
        Ok(writable.insert(Arc::new(folder.create_file(self.file.name())?)).clone())
    }

    /// Whether it has been created, or found at the open.
    pub(crate) fn exists(&self) -> bool {
        self.writable.lock().is_some()
    }

    /// Whether the folder still has this very file under its name, if there is a file.
    pub(crate) fn is_in_folder(&self) -> Result<bool> {
        let Some(file) = self.writable.lock().clone() else { return Ok(true) };
        let identity = file.status()?.identity;
        Ok(self.file.context.files.folder().status(self.file.name())?.is_some_and(|named| named.identity == identity))
    }

    /// Makes every value so far durable. A failure is [in doubt](Error::in_doubt).
    #[inline]
    pub(crate) fn sync(&self) -> Result<()> {
        if self.end() == 0 { Ok(()) } else { self.sync_values() }
    }

    fn sync_values(&self) -> Result<()> {
        let mut durable = self.durable.lock();
        let end = self.end();
        if durable.failed_sync.is_none() && durable.synced < end {
            let context = &self.file.context;
            context.metrics.add(Total::Syncs, 1);
            let mut synced = self.writable()?.sync();
            if synced.is_ok() && durable.synced == 0 {
                synced = context.files.folder().sync();
            }
            durable.failed_sync = synced.err().map(Error::in_doubt);
            durable.synced = end;
        }
        durable.failed_sync.clone().map_or(Ok(()), Err)
    }

    /// Ends the file with an index of its `live` records, and makes it durable. Nothing may be
    /// appended from here on. A failed call can be repeated if the values had been synced before it.
    pub(crate) fn seal(&self, mut live: Vec<LiveRecord>) -> Result<Arc<SealedFile>> {
        live.sort_unstable_by_key(|record| record.extent.position);
        let mut index = IndexBuilder::default();
        live.iter().for_each(|record| index.add(record.extent, record.deadline_ms));
        SealedFile::finish(self.file.clone(), &*self.writable()?, index, self.end())
    }
}

/// `range` in parts that are small enough to hold in memory.
pub(super) fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(COPY_BYTES as usize).map(move |start| start..range.end.min(start + COPY_BYTES))
}
