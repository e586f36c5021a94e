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
const READ_BYTES: Range<u64> = 4 << 10..256 << 10;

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
    pub(crate) has_pointers: bool,
    /// Whether any entry is outside the default keyspace.
    pub(crate) has_keyspaces: bool,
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
        let payload =
            self.payload.clone().or_else(|| self.payload_in_window()).map_or_else(|| self.read_record(), Ok)?;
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
        Ok(LoggedCommit {
            buffer: self.window.clone(),
            range: start..end,
            entry_count: commit.entry_count,
            has_pointers: commit.has_pointers,
            has_keyspaces: commit.has_keyspaces,
            record_end,
        })
    }

    /// Where the payload of the record at `place` lies in the window, if that holds it whole.
    #[inline]
    fn payload_in_window(&self) -> Option<Range<usize>> {
        let start = (self.place.record - self.window_start) as usize;
        let (_, payload) = parse_record(&self.window[start..], self.place.record as usize, self.salt)?;
        Some(start + FRAME_BYTES..start + FRAME_BYTES + payload.len())
    }

    #[cold]
    fn read_record(&mut self) -> Result<Range<usize>> {
        self.move_window(FRAME_BYTES as u64)?;
        let len = record_len(&self.window, self.place.record, self.salt).ok_or_else(|| self.damaged())?;
        if len > self.window.len() as u64 {
            self.move_window(len)?;
        }
        self.payload_in_window().ok_or_else(|| self.damaged())
    }

    /// Has the window start at the record, and hold at least `len` bytes.
    fn move_window(&mut self, len: u64) -> Result<()> {
        // The writer may cut the zeros off the file's end between the two calls of one attempt.
        self.try_move_window(len).or_else(|_| self.try_move_window(len))
    }

    fn try_move_window(&mut self, len: u64) -> Result<()> {
        let left = self.file.size()?.saturating_sub(self.place.record);
        if left < len {
            return Err(self.damaged());
        }
        let wanted = (2 * self.window.len() as u64).clamp(READ_BYTES.start, READ_BYTES.end).clamp(len, left);
        // The memory is used again unless a change still has it, or a large record has blown it up.
        let unshared = Arc::into_inner(std::mem::take(&mut self.window));
        let mut window = unshared.filter(|window| window.capacity() as u64 <= 2 * READ_BYTES.end).unwrap_or_default();
        window.resize(wanted as usize, 0);
        self.window_start = self.place.record;
        self.file.read_at(&mut window, self.place.record)?;
        self.window = Arc::new(window);
        Ok(())
    }

    #[cold]
    fn damaged(&self) -> Error {
        Error::corrupt(&self.file.path, self.place.record, "a log record is missing, cut short or fails its checksum")
    }
}
