//! Walks the commits from a position up to the state that the handle had when the walk began.
//!
//! 1. Find the kept segment or current log that holds the next offset. A load is one change.
//! 2. In a log, start at the nearest bookmark and pass over the commits before that offset.
//! 3. Before a commit is handed out, make sure that it is durable.
//! 4. Give it the names of its keyspaces, and note those that it creates or drops.
//! 5. Read its separated values.
//!
//! Invariant: `names`, once known, are those that hold at `offset`.

use std::ops::Range;
use std::sync::Arc;

use super::bookmarks::{Bookmark, Bookmarks};
use super::change::{Change, Contents};
use super::load::Load;
use super::names::{Names, names_at};
use super::originals::Originals;
use crate::clock::Converter;
use crate::encoding::{Kind, each_entry};
use crate::engine::Engine;
use crate::env::{Access, FileName};
use crate::error::{Error, ErrorKind, Result};
use crate::history::{History, Position, Segment, Source, catalog_name};
use crate::keys::KeyspaceId;
use crate::memtable::BatchSize;
use crate::wal::{CommitReader, LogPlace, LoggedCommit};

pub(crate) struct Cursor {
    engine: Arc<Engine>,
    history: Arc<History>,
    /// The numbers and offsets of the logs that were current, oldest first.
    current_logs: Vec<(u64, Range<u64>)>,
    converter: Converter,
    offset: u64,
    end: u64,
    log: Option<OpenLog>,
    names: Option<Arc<Names>>,
    originals: Originals,
}

struct OpenLog {
    number: u64,
    /// The offset at which its commits end.
    end: u64,
    commits: CommitReader,
    /// How much of the file is known to be on the device.
    durable: u64,
}

impl Cursor {
    pub(crate) fn new(engine: Arc<Engine>, since: Position, bookmarks: &Bookmarks) -> Result<Self> {
        engine.check_open()?;
        let state = engine.read_state();
        state.check_position(since, engine.path())?;
        let offsets = state.memtables_with_offsets().map(|(offsets, ..)| offsets);
        let mut cursor = Self {
            history: state.view.history.clone(),
            current_logs: state.view.logs.iter().copied().zip(offsets).collect(),
            converter: engine.clock().converter(),
            offset: since.offset,
            end: state.position().offset,
            log: None,
            names: None,
            originals: Originals::new(engine.shared_context()),
            engine,
        };
        drop(state);
        cursor.seek(bookmarks).map_err(|error| explained(&cursor.engine, since, error))?;
        Ok(cursor)
    }

    /// After an error there are no more changes, so that none is ever left out.
    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<Change>> {
        if self.offset >= self.end {
            return Ok(None);
        }
        let start = self.offset;
        self.read_change().map(Some).map_err(|error| {
            self.end = 0;
            self.log = None;
            explained(&self.engine, self.history.position_at(start), error)
        })
    }

    pub(super) fn end_at(&mut self, offset: u64) {
        self.end = self.end.min(offset);
    }

    pub(crate) fn leave_bookmark(&mut self, bookmarks: &Bookmarks) {
        if let Some(OpenLog { number, commits, .. }) = self.log.take() {
            bookmarks.add(Bookmark {
                position: self.position(),
                log: number,
                place: commits.place(),
                names: self.names.take(),
            });
        }
    }

    fn position(&self) -> Position {
        self.history.position_at(self.offset)
    }

    /// Step 2.
    fn seek(&mut self, bookmarks: &Bookmarks) -> Result<()> {
        let target = self.position();
        let Some((number, offsets)) = self.log_at_offset().filter(|_| self.offset < self.end) else { return Ok(()) };
        let bookmark = bookmarks.furthest(|Bookmark { position, log, .. }| {
            *log == number && *position <= target && *position == self.history.position_at(position.offset)
        });
        let place = bookmark.as_ref().map_or(LogPlace::START, |bookmark| bookmark.place);
        self.offset = bookmark.as_ref().map_or(offsets.start, |bookmark| bookmark.position.offset);
        self.names = bookmark.and_then(|bookmark| bookmark.names);
        let mut log = self.open_log(number, offsets.end, place)?;
        while self.offset < target.offset {
            self.pass(&log.commits.next_commit()?);
        }
        if self.offset != target.offset {
            let message = format!("position {target} is not one that this database has given out");
            return Err(Error::about(ErrorKind::InvalidInput, self.engine.path(), message));
        }
        self.log = Some(log);
        Ok(())
    }

    /// Step 1: the kept segment with the next change, unless that is in a current log.
    fn segment_at_offset(&self) -> Option<&Arc<Segment>> {
        self.history.segments.get(self.history.segments.partition_point(|segment| segment.end <= self.offset))
    }

    /// The number and offsets of the log with the next change, unless that is a load.
    fn log_at_offset(&self) -> Option<(u64, Range<u64>)> {
        match self.segment_at_offset().map(|segment| &**segment) {
            Some(&Segment { start, end, source: Source::Log { number, .. }, .. }) => Some((number, start..end)),
            Some(_) => None,
            None => self.current_logs.iter().find(|(_, offsets)| offsets.contains(&self.offset)).cloned(),
        }
    }

    fn open_log(&self, number: u64, end: u64, place: LogPlace) -> Result<OpenLog> {
        let context = self.engine.context();
        let file = context.files.folder().open_file(FileName::Log(number), Access::Read)?;
        let durable = if end <= self.history.flushed { u64::MAX } else { 0 };
        Ok(OpenLog { number, end, commits: CommitReader::new(file, number, context.seed, place), durable })
    }

    #[inline]
    fn read_change(&mut self) -> Result<Change> {
        self.engine.check_open()?;
        let log = match &mut self.log {
            Some(log) if self.offset < log.end => log,
            _ => match self.log_at_offset() {
                Some((number, offsets)) => self.log.insert(self.open_log(number, offsets.end, LogPlace::START)?),
                None => return self.read_load(),
            },
        };
        let commit = log.commits.next_commit()?;
        // Step 3.
        if log.durable < commit.record_end {
            log.durable = self.engine.make_durable(log.number, &log.commits, commit.record_end)?;
        }
        let names = if commit.has_keyspaces { self.names_in(&commit)? } else { Names::new() };
        self.pass(&commit);
        let commit = if commit.has_pointers { self.originals.resolve(commit)? } else { commit };
        Ok(Change::new(self.position(), self.converter, names, Contents::Commit(commit)))
    }

    fn read_load(&mut self) -> Result<Change> {
        let segment = self.segment_at_offset().expect("each offset is in a segment or in a current log").clone();
        let before = self.position();
        self.offset = segment.end;
        self.log = None;
        // The load may have created keyspaces.
        self.names = None;
        let names = names_at(&self.engine, self.position())?;
        let load = Load { engine: self.engine.clone(), segment, before };
        Ok(Change::new(self.position(), self.converter, names, Contents::Load(load)))
    }

    /// Step 4: the names that `commit`, which is the next, needs.
    fn names_in(&mut self, commit: &LoggedCommit) -> Result<Names> {
        let mut used = Names::new();
        let ids = each_entry(commit.entries()).filter_map(|entry| Some(KeyspaceId::split(entry.key)?.0));
        for id in ids.filter(|&id| id > KeyspaceId::DEFAULT_ID) {
            let names = match &self.names {
                Some(names) => names,
                None => self.names.insert(Arc::new(names_at(&self.engine, self.position())?)),
            };
            if let Some(name) = names.get(&id) {
                used.entry(id).or_insert_with(|| name.clone());
            }
        }
        Ok(used)
    }

    /// Moves past `commit`, which is the next.
    #[inline]
    fn pass(&mut self, commit: &LoggedCommit) {
        self.offset += BatchSize { bytes: commit.range.len(), entries: commit.entry_count }.arena_bytes() as u64;
        let Some(names) = self.names.as_mut().filter(|_| commit.has_keyspaces) else { return };
        for entry in each_entry(commit.entries()) {
            match (catalog_name(entry), KeyspaceId::split(entry.value())) {
                (Some(name), Some((id, _))) if entry.kind == Kind::Put => {
                    drop(Arc::make_mut(names).insert(id, name.into()))
                }
                (Some(name), _) => Arc::make_mut(names).retain(|_, other| **other != *name),
                (None, _) => {}
            }
        }
    }
}

/// `error`, unless its cause is that the changes after `position` have gone in the meantime.
#[cold]
pub(super) fn explained(engine: &Engine, position: Position, error: Error) -> Error {
    engine.read_state().check_position(position, engine.path()).err().unwrap_or(error)
}
