//! Reading a log's commits one by one, while it may still be growing.
//!
//! The caller knows how many commits there are, so a record that is missing or invalid is damage.

use std::ops::Range;
use std::sync::Arc;

use super::format::{FRAME_BYTES, HEADER_BYTES, Header, commits, parse_record, record_len};
use crate::env::NamedFile;
use crate::error::{Error, Result};
use crate::keys::Seed;

/// The first read is small, for a follower that is up to date. Later ones grow.
const READ_BYTES: Range<u64> = 4 << 10..128 << 10;

/// A place between two commits.
#[derive(Clone, Copy)]
pub(crate) struct LogPlace {
    /// The offset of the record that holds the next commit.
    record: u64,
    /// How much of its payload precedes that commit.
    passed: usize,
}

impl LogPlace {
    pub(crate) const START: Self = Self { record: HEADER_BYTES as u64, passed: 0 };
}

/// The entries of one commit, in a buffer that its neighbours share.
#[derive(Clone)]
pub(crate) struct LoggedCommit {
    pub(crate) buffer: Arc<Vec<u8>>,
    pub(crate) range: Range<usize>,
    pub(crate) entry_count: usize,
    /// The commit is durable once the log is, up to this offset.
    pub(crate) record_end: u64,
}

impl LoggedCommit {
    #[inline]
    pub(crate) fn entries(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }
}

pub(crate) struct CommitReader {
    file: NamedFile,
    salt: u64,
    place: LogPlace,
    /// The bytes of the file from `window_start` on, as last read.
    window: Arc<Vec<u8>>,
    window_start: u64,
    /// Where the payload of the record at `place` lies in the window, once it has been checked.
    payload: Option<Range<usize>>,
}

impl CommitReader {
    pub(crate) fn new(file: NamedFile, number: u64, seed: Seed, place: LogPlace) -> Self {
        let salt = Header::new(seed, number).salt;
        Self { file, salt, place, window: Arc::default(), window_start: place.record, payload: None }
    }

    pub(crate) fn place(&self) -> LogPlace {
        self.place
    }

    /// How much of the log its header says is on the device. A header that is being rewritten says nothing.
    pub(crate) fn synced_by_header(&self) -> Result<u64> {
        let header = self.file.read_vec(0, HEADER_BYTES as u64)?;
        Ok(Header::decode(&header, &self.file.path).map_or(0, |header| header.synced))
    }

    #[inline]
    pub(crate) fn next_commit(&mut self) -> Result<LoggedCommit> {
        let payload = self.payload.clone().map_or_else(|| self.read_record(), Ok)?;
        let start = payload.start + self.place.passed;
        let commit = self.window.get(start..payload.end).and_then(|rest| commits(rest).next());
        let commit = commit.ok_or_else(|| self.damaged())?;
        let (end, record_end) = (start + commit.range.end, self.window_start + payload.end as u64);
        if end == payload.end {
            self.place = LogPlace { record: record_end, passed: 0 };
            self.payload = None;
        } else {
            // A byte stands between two commits.
            self.place.passed = end + 1 - payload.start;
            self.payload = Some(payload);
        }
        Ok(LoggedCommit { buffer: self.window.clone(), range: start..end, entry_count: commit.entry_count, record_end })
    }

    #[inline]
    fn read_record(&mut self) -> Result<Range<usize>> {
        let frame = self.fetch(FRAME_BYTES as u64)?;
        let len = record_len(&self.window[frame..], self.place.record, self.salt).ok_or_else(|| self.damaged())?;
        let start = self.fetch(len)?;
        let record = parse_record(&self.window[start..], self.place.record as usize, self.salt);
        let (_, payload) = record.ok_or_else(|| self.damaged())?;
        Ok(start + FRAME_BYTES..start + FRAME_BYTES + payload.len())
    }

    /// Has the window hold the first `len` bytes of the record, and returns where they start in it.
    #[inline]
    fn fetch(&mut self, len: u64) -> Result<usize> {
        if self.place.record + len > self.window_start + self.window.len() as u64 {
            // The writer may cut the zeros off the file's end between the two calls of one attempt.
            self.move_window(len).or_else(|_| self.move_window(len))?;
        }
        Ok((self.place.record - self.window_start) as usize)
    }

    #[cold]
    fn move_window(&mut self, len: u64) -> Result<()> {
        let left = self.file.size()?.saturating_sub(self.place.record);
        if left < len {
            return Err(self.damaged());
        }
        let wanted = (2 * self.window.len() as u64).clamp(READ_BYTES.start, READ_BYTES.end);
        self.window = Arc::new(self.file.read_vec(self.place.record, wanted.clamp(len, left))?);
        self.window_start = self.place.record;
        Ok(())
    }

    #[cold]
    fn damaged(&self) -> Error {
        Error::corrupt(&self.file.path, self.place.record, "a log record is missing, cut short or fails its checksum")
    }
}
