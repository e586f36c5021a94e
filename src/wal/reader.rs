//! Reading a log back, and telling damage from a write that a crash tore.
//!
//! 1. Read the whole file, and check that its header belongs to this log.
//! 2. Collect the records up to the first bad one. Only these are replayed.
//! 3. Search the rest byte by byte, for a record that says that the bad one had been synced.
//! 4. The bad record is damage if anything says that it had been synced: the header, a later record,
//!    or a later log. Otherwise it is a torn write, which was never acknowledged as durable.
//!
//! A record whose separated value is missing counts as bad too, unless it had been synced.
//!
//! A later valid record alone proves nothing, as unsynced sectors reach the device in any order.

use std::ops::Range;
use std::path::PathBuf;

use super::format::{FRAME_BYTES, HEADER_BYTES, Header, RecordKind, commits, parse_record};
use crate::encoding::{Pointer, each_entry};
use crate::env::NamedFile;
use crate::error::{Error, Result};
use crate::keys::Seed;
use crate::memory::Pages;
use crate::values::ValueFile;

/// A log in memory: all of it, or what follows one of its records.
pub(crate) struct LogContents {
    path: PathBuf,
    pub(super) bytes: Pages,
    /// Where `bytes` start in the file.
    base: usize,
    pub(super) header: Header,
    /// Where the unbroken records end.
    pub(super) end: usize,
    /// Where the last record that followed a sync starts, even one past `end`; or 0.
    last_after_sync: usize,
    pub(super) payloads: Vec<Range<u32>>,
    /// Why the header could not be used, if so.
    header_damage: Option<Error>,
    /// Whether the writes go on in the next log.
    pub(crate) sealed: bool,
    pub(crate) entry_count: usize,
    /// False if no entry points to a separated value.
    has_pointers: bool,
    /// Whether a writer had the log open, as [`read_shared`](Self::read_shared) found it.
    pub(crate) has_writer: bool,
}

impl LogContents {
    /// Reads the first `len` bytes of log `number`. Damage is left for [`check`](Self::check).
    /// `seed` is `None` only where the manifest is lost.
    pub(crate) fn read(file: &NamedFile, len: u64, number: u64, seed: Option<Seed>) -> Result<Self> {
        let bytes = read_extent(file, 0..len)?;
        let header = Header::decode(&bytes, &file.path);
        let mut log = Self::unparsed(file, header, bytes, 0, number, seed);
        log.parse(None);
        Ok(log)
    }

    /// `bytes` are those from `base` on, which is 0 or the start of a record.
    pub(super) fn unparsed(
        file: &NamedFile,
        header: Result<Header>,
        bytes: Pages,
        base: usize,
        number: u64,
        seed: Option<Seed>,
    ) -> Self {
        let expected = Header::new(seed.unwrap_or(Seed(0)), number);
        let (header, header_damage) = match header {
            Ok(header) if seed.is_none() || header.salt == expected.salt => (header, None),
            Ok(_) => (expected, Some(Error::corrupt(&file.path, 0, "another log has taken this one's place"))),
            Err(damage) => (expected, Some(damage)),
        };
        Self {
            path: file.path.clone(),
            bytes,
            base,
            header,
            end: base.max(HEADER_BYTES),
            last_after_sync: 0,
            payloads: Vec::new(),
            header_damage,
            sealed: false,
            entry_count: 0,
            has_pointers: false,
            has_writer: false,
        }
    }

    /// Steps 2 and 3. A live writer gives a `limit` instead of step 3, and what lies past that is ignored.
    pub(super) fn parse(&mut self, limit: Option<u64>) {
        let mut offset = self.end;
        while let Some(record) = match limit {
            Some(limit) => self.record_at(offset).filter(|record| record.payload.end as u64 <= limit),
            None => self.next_record(offset),
        } {
            if record.kind == RecordKind::AfterSync {
                self.last_after_sync = record.start;
            }
            debug_assert!(record.payload.end > offset, "each record moves the search on");
            offset = record.payload.end;
            if record.start == self.end && !self.sealed {
                self.end = offset;
                self.sealed = record.kind == RecordKind::Seal;
                self.entry_count += record.entry_count;
                self.has_pointers |= record.has_pointers;
                self.payloads.push(record.payload.start as u32..offset as u32);
            }
        }
    }

    /// The first valid record at or after `from`.
    fn next_record(&self, from: usize) -> Option<ValidRecord> {
        (from..self.base + self.bytes.len()).find_map(|start| self.record_at(start))
    }

    #[inline]
    fn record_at(&self, start: usize) -> Option<ValidRecord> {
        let (kind, payload) = parse_record(self.bytes.get(start - self.base..)?, start, self.header.salt)?;
        let mut entry_count = 0;
        let mut parsed_len = 0;
        let mut has_pointers = false;
        for commit in commits(payload) {
            has_pointers |= commit.has_pointers;
            entry_count += commit.entry_count;
            parsed_len = commit.range.end;
        }
        let range = start + FRAME_BYTES..start + FRAME_BYTES + parsed_len;
        (parsed_len == payload.len()).then_some(ValidRecord { kind, start, payload: range, entry_count, has_pointers })
    }

    /// The bytes at these offsets of the file.
    pub(super) fn at(&self, extent: Range<usize>) -> &[u8] {
        &self.bytes[extent.start - self.base..extent.end - self.base]
    }

    /// The entries of each commit in the unbroken records.
    pub(crate) fn batches(&self) -> impl Iterator<Item = &[u8]> {
        self.payloads.iter().flat_map(|payload| self.batches_in(payload.start as usize..payload.end as usize))
    }

    fn batches_in(&self, payload: Range<usize>) -> impl Iterator<Item = &[u8]> {
        let payload = self.at(payload);
        commits(payload).map(|commit| &payload[commit.range])
    }

    /// The pointers of the unbroken records that start at `offset` or later, each with that start.
    fn pointers_from(&self, offset: usize) -> impl Iterator<Item = (usize, Pointer)> {
        let payloads = if self.has_pointers { &self.payloads[..] } else { &[] };
        let ranges = payloads.iter().map(|payload| payload.start as usize..payload.end as usize);
        ranges.filter(move |payload| payload.start - FRAME_BYTES >= offset).flat_map(|payload| {
            let start = payload.start - FRAME_BYTES;
            self.batches_in(payload).flat_map(each_entry).filter_map(move |entry| Some((start, entry.pointer()?)))
        })
    }

    /// How much of the log's value file its records point to.
    pub(crate) fn values_end(&self) -> u64 {
        let ends = self.pointers_from(0).map(|(_, pointer)| u64::from(pointer.offset) + u64::from(pointer.len));
        ends.max().unwrap_or(0)
    }

    /// Tells damage from what a crash has torn, here and in `values`, and ends the log before the latter.
    /// `is_known_synced` is what later logs say.
    pub(crate) fn check_after_crash(&mut self, values: &ValueFile, is_known_synced: bool) -> Result<()> {
        self.check(is_known_synced)?;
        if !is_known_synced {
            self.cut_at_torn_value(values)?;
        }
        self.check_pointers(values)
    }

    /// Fails unless the records point to separate, ascending parts of `values`, which reaches that far.
    fn check_pointers(&self, values: &ValueFile) -> Result<()> {
        let mut end = 0;
        for (start, Pointer { origin, offset, len, .. }) in self.pointers_from(0) {
            if origin != values.number || u64::from(offset) < end || len == 0 {
                return Err(Error::corrupt(&self.path, start as u64, "a log record points to an impossible place"));
            }
            end = u64::from(offset) + u64::from(len);
        }
        values.check_reaches(end)
    }

    /// From where on the value file may not have reached the device.
    pub(super) fn unsynced_values_start(&self) -> u64 {
        self.pointers_from(self.synced()).next().map_or_else(|| self.values_end(), |(_, pointer)| pointer.offset.into())
    }

    /// Ends the log before the first unsynced record that points to a value which `values` lacks. A
    /// power cut can take a value and leave its record.
    fn cut_at_torn_value(&mut self, values: &ValueFile) -> Result<()> {
        let mut torn_start = None;
        for (start, pointer) in self.pointers_from(self.synced()) {
            if !values.holds_original(pointer)? {
                torn_start = Some(start);
                break;
            }
        }
        if let Some(end) = torn_start {
            self.payloads.retain(|payload| payload.end as usize <= end);
            self.entry_count = self.batches().flat_map(each_entry).count();
            self.end = end;
            self.sealed = false;
        }
        Ok(())
    }

    /// The entries of the valid records that lie past a bad one.
    pub(crate) fn stranded_batches(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::successors(self.next_record(self.end), |record| self.next_record(record.payload.end))
            .flat_map(|record| self.batches_in(record.payload))
    }

    /// Whether this log was ever synced with records in it, and so all older logs were, in full.
    pub(crate) fn implies_older_logs_synced(&self) -> bool {
        self.header.synced > HEADER_BYTES as u64 || self.last_after_sync > 0
    }

    /// How much of the log is known to be on the device.
    pub(super) fn synced(&self) -> usize {
        (self.header.synced as usize).max(self.last_after_sync)
    }

    /// Fails if records that had been synced are missing. `is_known_synced` is what later logs say.
    pub(crate) fn check(&self, is_known_synced: bool) -> Result<()> {
        if let Some(damage) = &self.header_damage {
            return Err(damage.clone());
        }
        let rest = self.bytes.get(self.end - self.base..).unwrap_or_default();
        let ends_in_zeros = rest.starts_with(&[0; FRAME_BYTES]);
        let cut_short = ((self.base + self.bytes.len()) as u64) < self.header.reserved && !ends_in_zeros;
        if cut_short || self.end < self.synced() || (is_known_synced && !self.sealed) {
            return Err(self.damage());
        }
        Ok(())
    }

    pub(super) fn damage(&self) -> Error {
        Error::corrupt(&self.path, self.end as u64, "a synced log record is missing, cut short or fails its checksum")
    }
}

pub(super) fn read_extent(file: &NamedFile, extent: Range<u64>) -> Result<Pages> {
    if u32::try_from(extent.end).is_err() {
        return Err(Error::corrupt(&file.path, 0, "the file is larger than any log"));
    }
    let mut bytes = Pages::zeroed(extent.end.saturating_sub(extent.start) as usize)?;
    file.read_at(&mut bytes, extent.start)?;
    Ok(bytes)
}

struct ValidRecord {
    kind: RecordKind,
    start: usize,
    payload: Range<usize>,
    entry_count: usize,
    has_pointers: bool,
}
