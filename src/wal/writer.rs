//! Appending to a log and making it durable.
//!
//! One thread appends at a time; the engine sees to that. Any thread may sync.

use std::sync::atomic::{AtomicU64, Ordering};

use super::LogContents;
use super::format::{FRAME_BYTES, HEADER_BYTES, Header, Record, RecordKind, frame};
use crate::env::{Access, FileName, Folder, NamedFile};
use crate::error::{Error, Result};
use crate::keys::Seed;
use crate::threads::Mutex;

/// A sync over blocks that are already written needs no journal commit, so small synced records
/// get zeros written ahead of them, more as the log grows.
const ZERO_FILL_BYTES: std::ops::RangeInclusive<u64> = 32 << 10..=1 << 20;
const PAGE_BYTES: u64 = 4096;
/// Copying a payload this large behind its frame costs more than a second write.
const UNCOPIED_BYTES: usize = 64 << 10;

pub(crate) struct Log {
    pub(crate) number: u64,
    file: NamedFile,
    salt: u64,
    /// Where the records end.
    end: AtomicU64,
    /// Where the zeros past them end, if there are any.
    zeroed: AtomicU64,
    /// Held across each sync: of two at once, only one would learn of a failure.
    durable: Mutex<Durable>,
}

struct Durable {
    /// As last written to the file.
    header: Header,
    synced: u64,
    /// A failed sync cannot be tried again: the kernel has marked the pages clean.
    failure: Option<Error>,
}

impl Log {
    fn new(number: u64, file: NamedFile, header: Header, end: u64, size: u64) -> Self {
        let durable = Mutex::new(Durable { header, synced: header.synced, failure: None });
        Self { number, file, salt: header.salt, end: end.into(), zeroed: size.into(), durable }
    }

    /// An empty log whose contents are durable.
    pub(crate) fn create(folder: &Folder, number: u64, seed: Seed) -> Result<Self> {
        let (file, header) = (folder.open(FileName::Log(number), Access::Create)?, Header::new(seed, number));
        file.write_at(&header.encode(), 0)?;
        file.sync()?;
        Ok(Self::new(number, file, header, HEADER_BYTES as u64, 0))
    }

    /// A log found at open. Call [`resume`](Self::resume) before appending to it.
    pub(crate) fn recovered(number: u64, file: NamedFile, contents: &LogContents) -> Self {
        Self::new(number, file, contents.header, contents.end as u64, contents.bytes.len() as u64)
    }

    /// Makes the recovered records durable and removes whatever follows them.
    pub(crate) fn resume(&self, contents: &LogContents) -> Result<()> {
        // After a failed sync these bytes can be read, yet reach the device only if written again.
        let unsynced = contents.synced().max(HEADER_BYTES);
        if unsynced < contents.end {
            self.file.write_at(&contents.bytes[unsynced..contents.end], unsynced as u64)?;
        }
        self.finish()
    }

    pub(crate) fn end(&self) -> u64 {
        self.end.load(Ordering::Acquire)
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.end().max(self.zeroed.load(Ordering::Relaxed))
    }

    /// Hands `entries` to the operating system as one record, and returns its length. `buffer` is
    /// empty before and after.
    pub(crate) fn append(&self, entries: &[u8], buffer: &mut Record) -> Result<u64> {
        let (offset, len) = (self.end(), (FRAME_BYTES + entries.len()) as u64);
        if entries.len() < UNCOPIED_BYTES {
            buffer.extend(entries);
            return self.write(buffer, RecordKind::Plain).map(|()| len);
        }
        self.file.write_at(frame(RecordKind::Plain, self.salt, offset, entries).as_flattened(), offset)?;
        self.file.write_at(entries, offset + FRAME_BYTES as u64)?;
        self.end.store(offset + len, Ordering::Release);
        Ok(len)
    }

    /// Puts `record` on the device and empties it. All before it must be there already.
    pub(crate) fn append_synced(&self, record: &mut Record) -> Result<()> {
        let (size, len) = (self.disk_bytes(), record.len());
        self.write(record, RecordKind::AfterSync)?;
        let end = self.end();
        if end > size && len < *ZERO_FILL_BYTES.start() {
            let zeroed =
                (end + end.clamp(*ZERO_FILL_BYTES.start(), *ZERO_FILL_BYTES.end())).next_multiple_of(PAGE_BYTES);
            // Page by page: one large write makes large cache pages, which each sync would then walk.
            let mut offset = end;
            while offset < zeroed {
                let len = PAGE_BYTES - offset % PAGE_BYTES;
                self.file.write_at(&[0; PAGE_BYTES as usize][..len as usize], offset)?;
                offset += len;
            }
            self.zeroed.store(zeroed, Ordering::Relaxed);
        }
        let mut durable = self.durable.lock();
        self.sync_file(&mut durable, end)?;
        if end > size { self.write_header(&mut durable, self.disk_bytes()) } else { Ok(()) }
    }

    /// Ends the log: later writes go to the next one.
    pub(crate) fn seal(&self) -> Result<()> {
        self.write(&mut Record::default(), RecordKind::Seal)
    }

    fn write(&self, record: &mut Record, kind: RecordKind) -> Result<()> {
        let offset = self.end();
        self.file.write_at(record.framed(kind, self.salt, offset), offset)?;
        self.end.store(offset + record.len(), Ordering::Release);
        record.clear();
        Ok(())
    }

    /// Makes the records before `end` durable, and says so in the header.
    #[cfg_attr(test, track_caller)]
    pub(crate) fn sync_to(&self, end: u64) -> Result<()> {
        let mut durable = self.durable.lock();
        if durable.synced < end {
            self.sync_file(&mut durable, end)?;
        }
        let reserved = durable.header.reserved;
        self.write_header(&mut durable, reserved)
    }

    /// Leaves the file ending at its last record, under a header that says that all are synced.
    pub(crate) fn finish(&self) -> Result<()> {
        let (end, mut durable) = (self.end(), self.durable.lock());
        if durable.header.synced == end && self.disk_bytes() == end {
            return Ok(());
        }
        // The claim on the file's length must be gone from the device before the file shrinks.
        durable.header.reserved = 0;
        self.file.write_at(&durable.header.encode(), 0)?;
        self.sync_file(&mut durable, end)?;
        self.file.set_size(end)?;
        self.zeroed.store(0, Ordering::Relaxed);
        self.write_header(&mut durable, 0)?;
        self.sync_file(&mut durable, end)
    }

    #[cfg_attr(test, track_caller)]
    fn sync_file(&self, durable: &mut Durable, end: u64) -> Result<()> {
        if durable.failure.is_none() {
            durable.failure = self.file.sync().err();
        }
        durable.failure.clone().map_or(Ok(()), Err)?;
        durable.synced = durable.synced.max(end);
        Ok(())
    }

    fn write_header(&self, durable: &mut Durable, reserved: u64) -> Result<()> {
        let header = Header { salt: self.salt, synced: durable.synced, reserved };
        if header != durable.header {
            self.file.write_at(&header.encode(), 0)?;
            durable.header = header;
        }
        Ok(())
    }

    /// Reads back from `file` every record appended so far.
    pub(crate) fn verify(&self, file: &NamedFile, seed: Seed) -> Result<()> {
        // A sync may rewrite the header meanwhile. Holding syncs back is for a second look only.
        self.read_back(file, seed).or_else(|_| {
            let _header_at_rest = self.durable.lock();
            self.read_back(file, seed)
        })
    }

    fn read_back(&self, file: &NamedFile, seed: Seed) -> Result<()> {
        let end = self.end();
        let mut contents = LogContents::read(file, end, self.number, Some(seed))?;
        // Only the records were read, so the length of what was read says nothing.
        contents.header.reserved = 0;
        contents.check(false)?;
        if contents.end as u64 == end { Ok(()) } else { Err(contents.damage()) }
    }
}
