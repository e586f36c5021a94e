//! Where a database stands in the order of its commits, and which files hold the earlier ones.
//!
//! A commit's *offset* counts all that was ever written up to its end: for an entry what it takes in
//! a memtable, and for a bulk load 1. So the offset of any read state is a sum of numbers that it
//! has anyway, and a write does nothing to keep count.
//!
//! An offset alone could name two moments: a power cut takes unsynced writes and others follow, or
//! a copy of the database goes its own way. So each open to write begins an *epoch* with a random
//! id, and a [`Position`] has the id of the epoch that wrote its commit.
//!
//! Invariants:
//!
//! - The segments follow one another without a gap, up to `flushed`. The current logs go on from there.
//! - Every commit after `oldest` is in a segment or in a current log.
//! - The epochs start at ascending offsets, none before `oldest`.

mod dropped;
mod encoding;
mod position;

use std::path::Path;
use std::sync::Arc;

pub(crate) use dropped::{DroppedKeyspace, catalog_name, dropped_in};
pub use position::Position;

use crate::env::FileName;
use crate::error::{Error, ErrorKind, Result};
use crate::keys::KeyRange;

/// Every manifest lists the epochs, so their number needs a bound.
const MAX_EPOCHS: usize = 10_000;
/// How far a bulk load moves the offset.
pub(crate) const LOAD_LENGTH: u64 = 1;

#[derive(Clone)]
pub(crate) struct History {
    /// [`Options::keep_changes`](crate::Options::keep_changes); 0 if the feed is off.
    pub(crate) keep_bytes: u64,
    /// The offset up to which the runs hold everything.
    pub(crate) flushed: u64,
    /// The first position that the feed can go on from.
    pub(crate) oldest: Position,
    epochs: Vec<Epoch>,
    /// Oldest first.
    pub(crate) segments: Vec<Arc<Segment>>,
}

#[derive(Clone, Copy)]
struct Epoch {
    /// It has written what follows this offset, up to the start of the next.
    start: u64,
    id: u32,
}

/// A flushed log or a bulk load, kept for the feed.
pub(crate) struct Segment {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) source: Source,
    /// All that reading it takes, each with its size. A load's tables are in key order.
    pub(crate) files: Vec<(FileName, u64)>,
}

pub(crate) enum Source {
    Log {
        number: u64,
        /// Oldest first.
        dropped: Vec<DroppedKeyspace>,
    },
    Load {
        /// What it has deleted.
        cleared: Vec<KeyRange>,
    },
}

impl Segment {
    fn bytes(&self) -> u64 {
        self.files.iter().map(|(_, size)| size).sum()
    }
}

impl History {
    /// That of a database to which nothing has been written.
    pub(crate) fn new(database_id: [u8; 16]) -> Self {
        let oldest = Position { database: u128::from_le_bytes(database_id) as u32, offset: 0, epoch: 0 };
        Self { keep_bytes: 0, flushed: 0, oldest, epochs: Vec::new(), segments: Vec::new() }
    }

    /// That of a copy whose runs hold all up to `offset`, and which has none of the kept files.
    pub(crate) fn of_copy(&self, offset: u64) -> Self {
        let mut copy = Self { flushed: offset, segments: Vec::new(), ..self.clone() };
        copy.forget_before(offset);
        copy
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.keep_bytes > 0
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = (FileName, u64)> {
        self.segments.iter().flat_map(|segment| segment.files.iter().copied())
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes()).sum()
    }

    /// `offset` is not before the oldest.
    #[inline]
    pub(crate) fn position_at(&self, offset: u64) -> Position {
        let begun = &self.epochs[..self.epochs.partition_point(|epoch| epoch.start < offset)];
        Position { offset, epoch: begun.last().map_or(self.oldest.epoch, |epoch| epoch.id), ..self.oldest }
    }

    /// Fails unless the changes from `position` up to the offset `end` can be read. A handle that
    /// `may_lag` knows nothing of the epochs after `end`.
    pub(crate) fn check(&self, position: Position, end: u64, may_lag: bool, path: &Path) -> Result<()> {
        let (oldest, newest) = (self.oldest, self.position_at(end));
        let (kind, message) = if position.database != oldest.database {
            (ErrorKind::InvalidInput, format!("position {position} is of another database; this one is at {newest}"))
        } else if !self.is_kept() {
            (ErrorKind::InvalidInput, "this database keeps no changes; open it to write with keep_changes".into())
        } else if position.offset < oldest.offset {
            (ErrorKind::PositionLost, format!("position {position} is no longer kept; the oldest is {oldest}"))
        } else if position != self.position_at(position.offset) && !(may_lag && position.offset > end) {
            let cause = "a power cut took its write, or it is of a copy that has gone its own way";
            (ErrorKind::PositionLost, format!("position {position} is not in this database's history: {cause}"))
        } else if position.offset > end {
            (ErrorKind::InvalidInput, format!("position {position} is ahead of this handle, which is at {newest}"))
        } else {
            return Ok(());
        };
        Err(Error::about(kind, path, message))
    }

    /// A writer opens the database, which has got as far as `end`.
    pub(crate) fn begin_epoch(&mut self, end: u64, id: u32, keep_bytes: u64) {
        // While the feed was off, no epochs were noted.
        if !self.is_kept() || keep_bytes == 0 {
            self.forget_before(end);
        }
        self.keep_bytes = keep_bytes;
        self.epochs.retain(|epoch| epoch.start < end);
        self.epochs.push(Epoch { start: end, id });
        if let Some(excess) = self.epochs.len().checked_sub(MAX_EPOCHS) {
            self.forget_before(self.epochs[excess].start);
        }
    }

    /// The runs have taken in the next `length` of the offsets. `describe` is asked only if that is to be kept.
    pub(crate) fn advance(&mut self, length: u64, describe: impl FnOnce() -> (Source, Vec<(FileName, u64)>)) {
        let (start, end) = (self.flushed, self.flushed + length);
        self.flushed = end;
        if !self.is_kept() {
            self.forget_before(end);
        } else if end > start.max(self.oldest.offset) {
            let (source, files) = describe();
            self.segments.push(Arc::new(Segment { start, end, source, files }));
        }
    }

    /// How many of the oldest segments have to go: those that `keep_bytes` can do without, and then
    /// any that take more than `most_bytes`.
    pub(crate) fn surplus(&self, most_bytes: u64) -> usize {
        // A large load must not push out what a follower has to read just before it.
        let newest_load = self.segments.last().filter(|newest| matches!(newest.source, Source::Load { .. }));
        let wanted = self.keep_bytes.saturating_add(newest_load.map_or(0, |load| load.bytes()));
        let mut left = self.bytes();
        let must_go = |segment: &&Arc<Segment>| {
            let is_too_much = left > most_bytes;
            left -= segment.bytes();
            is_too_much || left >= wanted
        };
        self.segments.iter().take_while(must_go).count()
    }

    /// Lets go of the [`surplus`](Self::surplus).
    pub(crate) fn trim(&mut self, most_bytes: u64) {
        if let Some(last_to_go) = self.segments[..self.surplus(most_bytes)].last() {
            self.forget_before(last_to_go.end);
        }
    }

    fn forget_before(&mut self, offset: u64) {
        let offset = offset.max(self.oldest.offset);
        self.oldest = self.position_at(offset);
        self.segments.retain(|segment| segment.end > offset);
        // An epoch that began earlier goes on as the one of `oldest`.
        self.epochs.retain(|epoch| epoch.start >= offset);
    }
}
