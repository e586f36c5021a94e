//! Reading a log while a writer appends to it, perhaps in another process.
//!
//! A synced record is in the file before it is on the device, and readers must not show it yet. So the
//! writer keeps a range lock on the file, from its start to the *limit*:
//!
//! | Before it appends | The limit is | Afterwards |
//! |---|---|---|
//! | a synced record | where that record starts | where it ends, once it is synced |
//! | any other | nowhere | |
//!
//! A reader asks for the limit after it has read the bytes, and ignores the records past it. If there is
//! no lock, there is no writer. The reader then takes every valid record, as a recovery would, and syncs
//! the file itself if the last writer may not have.

use std::sync::atomic::{AtomicU64, Ordering};

use super::LogContents;
use super::format::{FRAME_BYTES, HEADER_BYTES, Header};
use super::reader::read_extent;
use crate::env::{Access, FileName, Folder, NO_LIMIT, NamedFile};
use crate::error::{Error, Result};
use crate::keys::Seed;

/// The writer's side: where its lock ends, or 0 if it holds none. Only the thread that appends moves it.
#[derive(Default)]
pub(super) struct Limit(AtomicU64);

impl Limit {
    /// Call once the log is durable up to its `end`. Without the lock, readers are slower but no less right.
    pub(super) fn publish(&self, file: &NamedFile, end: u64) {
        let _ = self.raise(file, end);
    }

    /// Call before appending a record that is acknowledged without a sync.
    #[inline]
    pub(super) fn lift(&self, file: &NamedFile) -> Result<()> {
        if matches!(self.0.load(Ordering::Relaxed), 0 | NO_LIMIT) { Ok(()) } else { self.raise(file, NO_LIMIT) }
    }

    /// Call before appending a synced record at `start`.
    pub(super) fn stop_at(&self, file: &NamedFile, start: u64) -> Result<()> {
        if self.0.load(Ordering::Relaxed) > start {
            file.unlock_range(start..NO_LIMIT)?;
            self.0.store(start, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Call once that record is synced. It must not stay hidden, so a lock that cannot be moved is given up.
    pub(super) fn move_to(&self, file: &NamedFile, end: u64) {
        if self.0.load(Ordering::Relaxed) != 0 && self.raise(file, end).is_err() {
            self.withdraw(file);
        }
    }

    pub(super) fn withdraw(&self, file: &NamedFile) {
        self.0.store(0, Ordering::Relaxed);
        let _ = file.unlock_range(0..NO_LIMIT);
    }

    fn raise(&self, file: &NamedFile, end: u64) -> Result<()> {
        file.lock_range(0..end).inspect(|()| self.0.store(end, Ordering::Relaxed))
    }
}

/// `None` if the log has no writer.
fn find_limit(file: &NamedFile) -> Result<Option<u64>> {
    let mut limit = None;
    // A forked child of an earlier writer can keep that one's shorter lock alive.
    while limit != Some(NO_LIMIT)
        && let Some(lock) = file.find_lock(limit.unwrap_or(0)..NO_LIMIT)?
    {
        limit = Some(lock.end);
    }
    Ok(limit)
}

impl LogContents {
    /// Reads the acknowledged records of log `number` from `start` on, which is 0 or the end of a record.
    ///
    /// Reading can meet a header that is being rewritten, or a new writer's recovery. So damage that
    /// this reports is real only if it is reported again.
    pub(crate) fn read_shared(file: &NamedFile, number: u64, seed: Seed, start: u64) -> Result<Self> {
        let start = start.max(HEADER_BYTES as u64);
        // The header and the limit are read first, so that the records which they promise are there.
        let header = Header::decode(&file.read_vec(0, HEADER_BYTES as u64)?, &file.path);
        let limit_before = find_limit(file)?;
        let mut end = file.size()?.min(limit_before.unwrap_or(NO_LIMIT));
        // A megabyte of zeros may follow the records. Only a first read looks for damage behind them.
        let frame_end = start + FRAME_BYTES as u64;
        if start > HEADER_BYTES as u64 && end > frame_end && *read_extent(file, start..frame_end)? == [0; FRAME_BYTES] {
            end = frame_end;
        }
        let bytes = read_extent(file, start..end)?;
        let promised = limit_before.filter(|&limit| limit != NO_LIMIT);
        let limit = if promised.is_some() { promised } else { find_limit(file)? };
        if limit_before.is_none() && limit.is_some() {
            // A writer has come meanwhile, and its recovery may have cut off some of those bytes.
            return Self::read_shared(file, number, seed, start);
        }

        let mut log = Self::unparsed(file, header, bytes, start as usize, number, Some(seed));
        log.parse(limit);
        if let Some(limit) = limit {
            log.has_writer = true;
            // Nothing past the limit has been looked at, so the header's claims end there too.
            log.header = Header { synced: log.header.synced.min(limit), reserved: 0, ..log.header };
        }
        log.check(false)?;
        log.check_reaches(promised.unwrap_or(0))?;
        if log.may_lack_sync() {
            file.sync().or_else(Error::unless_unwritable)?;
        }
        Ok(log)
    }

    /// Fails if the records end before `offset`.
    pub(crate) fn check_reaches(&self, offset: u64) -> Result<()> {
        if self.end() < offset { Err(self.damage()) } else { Ok(()) }
    }

    /// Whether it has writes from a writer that died, and that may not have synced them.
    pub(crate) fn may_lack_sync(&self) -> bool {
        !self.has_writer && self.entry_count > 0 && self.synced() < self.end
    }

    /// Where the records end that were read.
    pub(crate) fn end(&self) -> u64 {
        self.end as u64
    }
}

/// How far a reader has got in one log.
pub(crate) struct LogCursor {
    pub(crate) number: u64,
    file: NamedFile,
    seed: Seed,
    /// The records before this offset have been read.
    pub(crate) end: u64,
    pub(crate) is_sealed: bool,
    /// The offset and the frame of the last record.
    last_frame: Option<(u64, Vec<u8>)>,
}

impl LogCursor {
    pub(crate) fn open(folder: &Folder, number: u64, seed: Seed) -> Result<Self> {
        let file = folder.open_file(FileName::Log(number), Access::Read)?;
        Ok(Self { number, file, seed, end: 0, is_sealed: false, last_frame: None })
    }

    /// The records that follow. The cursor stays where it is.
    pub(crate) fn read(&self) -> Result<LogContents> {
        LogContents::read_shared(&self.file, self.number, self.seed, self.end)
    }

    /// Moves past `contents`, which the last [`read`](Self::read) gave.
    pub(crate) fn advance(&mut self, contents: &LogContents) {
        self.end = contents.end();
        self.is_sealed |= contents.sealed;
        if let Some(payload) = contents.payloads.last() {
            let start = payload.start as usize - FRAME_BYTES;
            self.last_frame = Some((start as u64, contents.at(start..start + FRAME_BYTES).to_vec()));
        }
    }

    /// Whether records that were read have left the file again, as after a failed write or sync.
    pub(crate) fn has_lost_records(&self) -> Result<bool> {
        let Some((offset, frame)) = &self.last_frame else { return Ok(false) };
        Ok(self.file.size()? < self.end || self.file.read_vec(*offset, FRAME_BYTES as u64)? != *frame)
    }
}
