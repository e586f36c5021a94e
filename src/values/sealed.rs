//! A value file that no longer changes.
//!
//! ```text
//! records | index
//! ```

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::index::{Index, IndexBuilder};
use super::log::{COPY_BYTES, pieces};
use super::record::{self, Header};
use super::{Extent, LiveRecord, ValueFile, ValueFileMeta};
use crate::encoding::{Pointer, Value, checksum};
use crate::env::{Access, NamedFile};
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::{Count, Total};
use crate::table::{Io, TableContext};
use crate::threads::Mutex;

const RETRY_MS: u64 = 60_000;

pub(crate) struct SealedFile {
    pub(crate) file: Arc<ValueFile>,
    pub(crate) meta: ValueFileMeta,
    /// It loads at its first use.
    index: OnceLock<Index>,
    /// An estimate.
    dead_bytes: AtomicU64,
    /// Why garbage collection has to leave it where it is, and until when.
    damage: Mutex<Option<(Error, u64)>>,
}

impl SealedFile {
    /// Reads nothing.
    pub(crate) fn new(file: Arc<ValueFile>, meta: ValueFileMeta) -> Arc<Self> {
        Arc::new(Self {
            file,
            dead_bytes: meta.dead_bytes.into(),
            meta,
            index: OnceLock::new(),
            damage: Mutex::default(),
        })
    }

    /// Writes `index` behind the `data_bytes` of records in `writable`, and syncs.
    pub(super) fn finish(
        file: Arc<ValueFile>,
        writable: &NamedFile,
        mut index: IndexBuilder,
        data_bytes: u64,
    ) -> Result<Arc<Self>> {
        assert!(index.record_bytes > 0, "a file without live records is removed, not sealed");
        let salt = file.context.files.folder().env().random();
        let meta = ValueFileMeta {
            number: file.number,
            salt,
            data_bytes,
            index_bytes: index.bytes.len() as u64,
            index_checksum: checksum(salt as u32, &index.bytes),
            largest_record_bytes: index.largest_record_bytes,
            reclaim_at_ms: index.expiries.reclaim_at_ms(),
            origins: index.origins.into(),
            dead_bytes: data_bytes - index.record_bytes,
        };
        writable.write_at(&index.bytes, data_bytes)?;
        // A write that failed may have left more.
        if writable.size()? > meta.size() {
            writable.set_size(meta.size())?;
        }
        writable.sync()?;
        file.context.metrics.add(Total::BytesWritten, meta.index_bytes);
        Ok(Self::new(file, meta))
    }

    /// A new file of `context` with the given records of other files; `None` if there are none.
    /// They are copied unread, so a damaged one still fails its checksum.
    pub(crate) fn copy(
        context: &Arc<TableContext>,
        mut records: Vec<(&ValueFile, LiveRecord)>,
    ) -> Result<Option<Arc<Self>>> {
        if records.is_empty() {
            return Ok(None);
        }
        records.sort_unstable_by_key(|(_, record)| record.extent.id());
        let file = ValueFile::draft(context, context.files.take_number());
        let writable = context.files.folder().create_file(file.name())?;
        let mut index = IndexBuilder::default();
        let mut buffer = vec![0; COPY_BYTES as usize];
        let mut filled = 0;
        let mut written = 0;
        for (source, LiveRecord { extent, deadline_ms }) in records {
            index.add(Extent { position: written + filled as u64, ..extent }, deadline_ms);
            for piece in pieces(extent.position..extent.end()) {
                let len = (piece.end - piece.start) as usize;
                if filled + len > buffer.len() {
                    writable.write_at(&buffer[..filled], written)?;
                    writable.file.start_writeback(written..written + filled as u64);
                    written += std::mem::take(&mut filled) as u64;
                }
                source.with_descriptor(|source| source.read_at(&mut buffer[filled..filled + len], piece.start))?;
                filled += len;
            }
        }
        writable.write_at(&buffer[..filled], written)?;
        written += filled as u64;
        context.metrics.add(Total::BytesWritten, written);
        Self::finish(file, &writable, index, written).map(Some)
    }

    /// A durable and checked copy of the whole file, as file `number` of `target`.
    pub(crate) fn copy_to(&self, target: &Arc<TableContext>, number: u64) -> Result<Arc<Self>> {
        let file = ValueFile::named(target, number);
        let writable = target.files.folder().create_file(file.name())?;
        self.file.with_descriptor(|original| original.copy_to(&writable))?;
        let copy = Self::new(file, ValueFileMeta { number, ..self.meta.clone() });
        // If the original is damaged too, that is the one to report.
        copy.verify().map_err(|error| self.verify().err().unwrap_or(error))?;
        Ok(copy)
    }

    /// Checks a file that [`copy`](Self::copy) has made of records that were first written to `origin`.
    pub(crate) fn check_copy_of(&self, origin: &ValueFile) -> Result<()> {
        let Err(error) = self.verify() else { return Ok(()) };
        for extent in self.extents()? {
            let check =
                |file: &NamedFile| record::read_checked(file, extent.offset.into(), extent.len, &mut Vec::new());
            origin.with_descriptor(check)?;
        }
        Err(error)
    }

    pub(crate) fn dead_bytes(&self) -> u64 {
        self.dead_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn set_dead_bytes(&self, bytes: u64) {
        self.dead_bytes.store(bytes.min(self.meta.data_bytes), Ordering::Relaxed);
    }

    /// Whether `error` says that this file's bytes cannot be had.
    pub(crate) fn is_blamed_by(&self, error: &Error) -> bool {
        error.blames(&self.file.context.files.folder().path_of(self.file.name()))
    }

    /// A device may recover from a read error, so that counts for a while. Damaged bytes stay as they are.
    pub(crate) fn note_damage(&self, error: Error, now_ms: u64) {
        let until_ms = if error.kind() == ErrorKind::Corrupt { u64::MAX } else { now_ms + RETRY_MS };
        *self.damage.lock() = Some((error, until_ms));
    }

    pub(crate) fn damage(&self, now_ms: u64) -> Option<Error> {
        self.damage.lock().as_ref().filter(|(_, until_ms)| now_ms < *until_ms).map(|(error, _)| error.clone())
    }

    /// What a manifest is to say of it now.
    pub(crate) fn current_meta(&self) -> ValueFileMeta {
        ValueFileMeta { dead_bytes: self.dead_bytes(), ..self.meta.clone() }
    }

    /// The records that were live when it was written, in the order of their positions.
    pub(crate) fn extents(&self) -> Result<&[Extent]> {
        Ok(&self.index()?.extents)
    }

    /// The stored key of the row that the record at `extent` was written for.
    pub(crate) fn key_at(&self, extent: Extent) -> Result<Value> {
        Ok(self.header_at(extent)?.key)
    }

    fn header_at(&self, extent: Extent) -> Result<Header> {
        self.file.with_descriptor(|file| Header::read(file, extent.position, extent.end()))
    }

    fn index(&self) -> Result<&Index> {
        if let Some(index) = self.index.get() {
            return Ok(index);
        }
        let index = self.file.with_descriptor(|file| self.read_index(file))?;
        Ok(self.index.get_or_init(|| {
            self.file.context.value_index_bytes.fetch_add(index.memory_bytes(), Ordering::Relaxed);
            index
        }))
    }

    fn read_index(&self, file: &NamedFile) -> Result<Index> {
        let ValueFileMeta { data_bytes, index_bytes, salt, index_checksum, .. } = self.meta;
        // The length is checked against the file before any memory is taken for it.
        if file.size()? != self.meta.size() {
            return Err(self.file.damaged(data_bytes, "the file does not have the size that the manifest gives"));
        }
        let bytes = file.read_vec(data_bytes, index_bytes)?;
        if checksum(salt as u32, &bytes) != index_checksum {
            return Err(self.file.damaged(data_bytes, "the index fails its checksum"));
        }
        let is_listed = |extent: &Extent| self.meta.origins.binary_search(&extent.origin).is_ok();
        Index::decode(&bytes, data_bytes)
            .filter(|index| index.extents.iter().all(is_listed))
            .ok_or_else(|| self.file.damaged(data_bytes, "the index is malformed"))
    }

    /// The place in `index` of the record that `pointer` names.
    fn place_of(&self, index: &Index, pointer: Pointer) -> Result<usize> {
        index.find(pointer).ok_or_else(|| self.file.damaged(self.meta.data_bytes, "the index lacks a row's value"))
    }

    /// Fails unless it has the record that `pointer` names.
    pub(super) fn check_holds(&self, pointer: Pointer) -> Result<()> {
        let index = self.index()?;
        let extent = index.extents[self.place_of(index, pointer)?];
        let header = self.header_at(extent)?;
        let is_it = extent.len == pointer.len && header.checksum == pointer.checksum;
        if is_it { Ok(()) } else { Err(self.file.damaged(extent.position, record::MISPLACED)) }
    }

    /// `None` if the value is not cached and `io` forbids a wait.
    pub(super) fn read(&self, pointer: Pointer, io: Io) -> Result<Option<Value>> {
        if io != Io::Wait && self.index.get().is_none() {
            return Ok(None);
        }
        let (context, index) = (&self.file.context, self.index()?);
        let place = self.place_of(index, pointer)?;
        if let Some(cached) = context.cache.get(&index.slots[place]) {
            context.count(Count::CacheHits, 1);
            return Ok(Some(cached.bytes().into()));
        }
        if io != Io::Wait {
            return Ok(None);
        }
        let value = self.file.read_at(index.extents[place].position, pointer)?;
        context.cache.offer(&index.slots[place], &value, self.meta.salt.wrapping_add(place as u64));
        Ok(Some(value))
    }

    /// Reads the file afresh, and checks its index and every record in that. Returns their number.
    pub(crate) fn verify(&self) -> Result<u64> {
        // By name, because a descriptor that is already open would not notice a removed file.
        let file = self.file.context.files.folder().open_file(self.file.name(), Access::Read)?;
        let extents = self.read_index(&file)?.extents;
        let mut stored = Vec::new();
        for extent in &extents {
            record::read_checked(&file, extent.position, extent.len, &mut stored)?;
        }
        Ok(extents.len() as u64)
    }
}

impl Drop for SealedFile {
    fn drop(&mut self) {
        if let Some(index) = self.index.get() {
            self.file.context.value_index_bytes.fetch_sub(index.memory_bytes(), Ordering::Relaxed);
        }
    }
}
