//! Appending to a log and making it durable.
//!
//! One thread appends at a time; the commit pipeline sees to that. Any thread may sync.
//!
//! After a failure:
//!
//! - A record whose write failed is cut off the file again, so the log goes on as if the write had
//!   never been tried. Nothing is appended until that has succeeded.
//! - A failed sync is never repeated, because the kernel may have marked the pages clean without
//!   writing them. It is [in doubt](Error::in_doubt), and so is every later sync of this log.
//! - The header and the zeros ahead of the records only help. A failure to write them is let pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::LogContents;
use super::format::{FRAME_BYTES, HEADER_BYTES, Header, Record, RecordKind, frame};
use super::shared::Limit;
use crate::env::{FileName, Folder, NamedFile};
use crate::error::{Error, ErrorKind, Result};
use crate::keys::Seed;
use crate::metrics::{Metrics, Total};
use crate::table::TableContext;
use crate::threads::Mutex;
use crate::values::{ValueFile, ValueLog};

/// A sync over blocks that are already written needs no commit of the file system's journal. So
/// small synced records get zeros written ahead of them, more as the log grows.
const MIN_ZERO_FILL_BYTES: u64 = 32 << 10;
const MAX_ZERO_FILL_BYTES: u64 = 1 << 20;
const PAGE_BYTES: u64 = 4096;
/// The blocks of a smaller log are found too quickly to hold anyone up.
const MIN_ROOM_BYTES: u64 = 1 << 20;
/// Copying a payload this large behind its frame costs more than a second write.
const UNCOPIED_BYTES: usize = 64 << 10;

pub(crate) struct Log {
    pub(crate) number: u64,
    file: NamedFile,
    /// The large values that its records point to. Each sync of the log syncs them first.
    pub(crate) values: ValueLog,
    salt: u64,
    metrics: Arc<Metrics>,
    /// Where the records end.
    end: AtomicU64,
    /// Everything before this offset has reached the device. It changes only with `durable` locked.
    synced: AtomicU64,
    /// Where the zeros past them end, if there are any.
    zeroed: AtomicU64,
    /// Whether part of a failed record may lie past `end`.
    has_failed_tail: AtomicBool,
    /// Whether it may hold blocks past the end of its file.
    has_room: AtomicBool,
    /// How far read-only handles may show the records.
    limit: Limit,
    /// Held across each sync: of two at once, only one would learn of a failure.
    durable: Mutex<Durable>,
}

struct Durable {
    /// As last written to the file.
    header: Header,
    /// Whether the header on the device may claim a length for the file.
    may_claim_length: bool,
    failed_sync: Option<Error>,
}

impl Log {
    fn new(number: u64, file: NamedFile, header: Header, context: &Arc<TableContext>) -> Self {
        Self {
            number,
            file,
            values: ValueLog::new(ValueFile::named(context, number)),
            salt: header.salt,
            metrics: context.metrics.clone(),
            end: (HEADER_BYTES as u64).into(),
            synced: header.synced.into(),
            zeroed: 0.into(),
            has_failed_tail: false.into(),
            has_room: false.into(),
            limit: Limit::default(),
            durable: Mutex::new(Durable { header, may_claim_length: false, failed_sync: None }),
        }
    }

    /// An empty log whose contents are durable.
    pub(crate) fn create(context: &Arc<TableContext>, number: u64) -> Result<Self> {
        let header = Header::new(context.seed, number);
        let file = context.files.folder().create_file(FileName::Log(number))?;
        file.write_at(&header.encode(), 0)?;
        file.sync()?;
        let log = Self::new(number, file, header, context);
        log.limit.publish(&log.file, log.end());
        Ok(log)
    }

    /// A log found at open. Call [`resume`](Self::resume) before appending to it.
    pub(crate) fn recovered(number: u64, file: NamedFile, contents: &LogContents, context: &Arc<TableContext>) -> Self {
        let log = Self::new(number, file, contents.header, context);
        log.values.set_recovered_end(contents.values_end());
        log.end.store(contents.end as u64, Ordering::Relaxed);
        log.zeroed.store(contents.bytes.len() as u64, Ordering::Relaxed);
        // The header that was read may come from the cache, with an older one on the device.
        log.durable.lock().may_claim_length = contents.bytes.len() > contents.end || contents.header.reserved > 0;
        log
    }

    /// Makes the recovered records durable and removes whatever follows them.
    pub(crate) fn resume(&self, contents: &LogContents) -> Result<()> {
        self.values.resume(contents.unsynced_values_start())?;
        // After a failed sync these bytes can be read, yet reach the device only if written again.
        let unsynced = contents.synced().max(HEADER_BYTES);
        if unsynced < contents.end {
            self.file.write_at(&contents.bytes[unsynced..contents.end], unsynced as u64)?;
        }
        // A process that was killed has not given its room back.
        self.has_room.store(true, Ordering::Relaxed);
        self.finish()?;
        self.limit.publish(&self.file, self.end());
        Ok(())
    }

    /// Has the disk's blocks for `bytes` of records found now. Otherwise each sync would find them for what
    /// was appended since the last, and on ext4 appends wait for that.
    pub(crate) fn reserve_room(&self, bytes: u64) {
        if bytes >= MIN_ROOM_BYTES {
            self.has_room.store(true, Ordering::Relaxed);
            self.file.file.reserve_room(bytes);
        }
    }

    /// Gives back what is left of that room. Nobody may be appending.
    pub(crate) fn release_room(&self) {
        if self.has_room.swap(false, Ordering::Relaxed) {
            self.file.file.release_room();
        }
    }

    /// Tells readers that this log has no writer any more.
    pub(crate) fn withdraw_limit(&self) {
        self.limit.withdraw(&self.file);
    }

    pub(crate) fn end(&self) -> u64 {
        self.end.load(Ordering::Acquire)
    }

    pub(crate) fn synced(&self) -> u64 {
        self.synced.load(Ordering::Acquire)
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.end().max(self.zeroed.load(Ordering::Relaxed))
    }

    /// Whether `folder` still has this very file under the log's name.
    pub(crate) fn is_in(&self, folder: &Folder) -> Result<bool> {
        let identity = self.file.status()?.identity;
        Ok(folder.status(FileName::Log(self.number))?.is_some_and(|named| named.identity == identity))
    }

    /// Hands `entries` to the operating system as one record. `buffer` is empty before and after.
    pub(crate) fn append(&self, entries: &[u8], buffer: &mut Record) -> Result<()> {
        self.limit.lift(&self.file)?;
        if entries.len() < UNCOPIED_BYTES {
            buffer.extend(entries);
            return self.write_record(buffer, RecordKind::Plain);
        }
        let frame = frame(RecordKind::Plain, self.salt, self.end(), entries);
        self.write_parts(&[frame.as_flattened(), entries])
    }

    /// Hands `record` to the operating system and empties it.
    pub(crate) fn append_record(&self, record: &mut Record) -> Result<()> {
        self.limit.lift(&self.file)?;
        self.write_record(record, RecordKind::Plain)
    }

    /// Puts `record` and all before it on the device, and empties it. The older logs must be there already.
    pub(crate) fn append_synced(&self, record: &mut Record) -> Result<()> {
        let (old_end, old_size) = (self.end(), self.disk_bytes());
        self.limit.stop_at(&self.file, old_end)?;
        let follows_sync = self.synced() == old_end;
        self.write_record(record, if follows_sync { RecordKind::AfterSync } else { RecordKind::Plain })?;
        let end = self.end();
        let has_grown = end > old_size;
        if has_grown && follows_sync && end - old_end < MIN_ZERO_FILL_BYTES {
            let _ = self.write_zeros(end.clamp(MIN_ZERO_FILL_BYTES, MAX_ZERO_FILL_BYTES));
        }
        let mut durable = self.durable.lock();
        self.sync_file(&mut durable)?;
        self.synced.store(end, Ordering::Release);
        self.limit.move_to(&self.file, end);
        // Only the header can tell that a plain record is synced.
        if has_grown || !follows_sync {
            let _ = self.write_header(&mut durable, self.disk_bytes());
        }
        Ok(())
    }

    /// Fails if a record of `len` bytes could not be written now.
    pub(crate) fn check_room(&self, len: usize) -> Result<()> {
        self.clear_failed_tail()?;
        let Err(failure) = self.write_zeros((FRAME_BYTES + len) as u64) else { return Ok(()) };
        // The zeros have taken all that was left of the disk, and smaller writes need it back.
        self.has_failed_tail.store(true, Ordering::Relaxed);
        self.clear_failed_tail().and(Err(failure))
    }

    /// Ends the log: later writes go to the next one.
    pub(crate) fn seal(&self) -> Result<()> {
        self.limit.lift(&self.file)?;
        self.write_record(&mut Record::default(), RecordKind::Seal)
    }

    fn write_record(&self, record: &mut Record, kind: RecordKind) -> Result<()> {
        let written = self.write_parts(&[record.framed(kind, self.salt, self.end())]);
        record.clear();
        written
    }

    /// Appends one record, which is given in parts.
    #[inline]
    fn write_parts(&self, parts: &[&[u8]]) -> Result<()> {
        self.clear_failed_tail()?;
        let start = self.end();
        let mut end = start;
        for part in parts {
            self.file.write_at(part, end).map_err(|failure| self.take_back(failure, parts))?;
            end += part.len() as u64;
        }
        self.end.store(end, Ordering::Release);
        self.metrics.add(Total::BytesWritten, end - start);
        Ok(())
    }

    /// Removes what a failed write has left of a record, and returns the error to report.
    #[cold]
    fn take_back(&self, failure: Error, parts: &[&[u8]]) -> Error {
        self.has_failed_tail.store(true, Ordering::Relaxed);
        // If the record cannot be cut off, recovery might replay it, so the write is in doubt. There
        // are two exceptions. A seal holds no write. And a record that ran out of space lacks its last
        // byte, so it is invalid unless that byte is a zero, which the file may hold anyway.
        let ends_in_zero = parts.last().and_then(|part| part.last()) == Some(&0);
        let is_seal = parts.iter().map(|part| part.len()).sum::<usize>() == FRAME_BYTES;
        let is_harmless = is_seal || (failure.is_out_of_space() && !ends_in_zero);
        match self.clear_failed_tail() {
            Ok(()) => failure,
            Err(cleanup) if is_harmless && cleanup.kind() != ErrorKind::WritesStopped => failure,
            Err(_) => failure.in_doubt(),
        }
    }

    #[inline]
    fn clear_failed_tail(&self) -> Result<()> {
        if self.has_failed_tail.load(Ordering::Relaxed) { self.truncate(&mut self.durable.lock()) } else { Ok(()) }
    }

    /// Writes at least `len` zeros past the records.
    fn write_zeros(&self, len: u64) -> Result<()> {
        let mut offset = self.end();
        let limit = offset + len;
        // Page by page: one large write makes large cache pages, which each sync would then walk.
        while offset < limit {
            let len = PAGE_BYTES - offset % PAGE_BYTES;
            self.file.write_at(&[0; PAGE_BYTES as usize][..len as usize], offset)?;
            offset += len;
            self.zeroed.fetch_max(offset, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Makes the records before `end` durable, and says so in the header. The older logs must be
    /// durable already, because such a header implies that they are.
    #[cfg_attr(test, track_caller)]
    pub(crate) fn sync_to(&self, end: u64) -> Result<()> {
        let mut durable = self.durable.lock();
        if self.synced() < end {
            // The sync covers all that is there by now, which spares those who wait behind it theirs.
            let covered = self.end();
            self.sync_file(&mut durable)?;
            self.synced.store(covered, Ordering::Release);
        }
        let reserved = durable.header.reserved;
        let _ = self.write_header(&mut durable, reserved);
        Ok(())
    }

    /// Leaves the file ending at its last record, under a header that says that all are synced.
    /// The older logs must be durable already.
    pub(crate) fn finish(&self) -> Result<()> {
        self.release_room();
        let end = self.end();
        let mut durable = self.durable.lock();
        let has_tail = self.disk_bytes() > end || self.has_failed_tail.load(Ordering::Relaxed);
        if has_tail || durable.header.synced < end {
            self.truncate(&mut durable)?;
            self.synced.store(end, Ordering::Release);
            let _ = self.write_header(&mut durable, 0);
        }
        Ok(())
    }

    /// Durably removes all that follows the records, which makes those durable too.
    #[cold]
    fn truncate(&self, durable: &mut Durable) -> Result<()> {
        // A file that is shorter than its header claims counts as damaged, so the claim goes first.
        if durable.may_claim_length {
            durable.header.reserved = 0;
            self.file.write_at(&durable.header.encode(), 0)?;
            self.sync_file(durable)?;
            durable.may_claim_length = false;
        }
        self.zeroed.store(0, Ordering::Relaxed);
        self.file.set_size(self.end())?;
        self.sync_file(durable)?;
        self.has_failed_tail.store(false, Ordering::Relaxed);
        Ok(())
    }

    #[cfg_attr(test, track_caller)]
    fn sync_file(&self, durable: &mut Durable) -> Result<()> {
        self.values.sync()?;
        if durable.failed_sync.is_none() {
            self.metrics.add(Total::Syncs, 1);
            durable.failed_sync = self.file.sync().err().map(Error::in_doubt);
        }
        durable.failed_sync.clone().map_or(Ok(()), Err)
    }

    fn write_header(&self, durable: &mut Durable, reserved: u64) -> Result<()> {
        let header = Header { salt: self.salt, synced: self.synced(), reserved };
        if header != durable.header {
            // A write that fails may have landed all the same.
            durable.may_claim_length |= reserved > 0;
            self.file.write_at(&header.encode(), 0)?;
            durable.header = header;
        }
        Ok(())
    }

    /// Reads back from `file` every record appended so far.
    pub(crate) fn verify(&self, file: &NamedFile, seed: Seed) -> Result<()> {
        // A sync may rewrite the header during the read. So a failure is checked by a second read,
        // which holds syncs back.
        self.read_back(file, seed).or_else(|_| {
            let _no_sync = self.durable.lock();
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
