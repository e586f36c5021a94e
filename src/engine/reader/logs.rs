//! How a read-only handle brings the records of the writer's logs into memtables of its own.

use std::sync::Arc;

use super::Reader;
use crate::engine::Engine;
use crate::engine::recovery::{apply_writes, size_of_writes};
use crate::env::Access;
use crate::error::{Error, ErrorKind, Result};
use crate::memtable::Memtable;
use crate::values::ValueFile;
use crate::wal::{LogContents, LogCursor};

/// How often a log is read before damage is believed.
const READ_ATTEMPTS: usize = 3;
/// A memtable that grows gets room for as much again, up to this size, which keeps positions in 32 bits.
const MAX_GROWN_BYTES: usize = 2 << 30;

pub(super) struct FollowedLog {
    pub(super) cursor: LogCursor,
    pub(super) memtable: Arc<Memtable>,
    pub(super) values: Arc<ValueFile>,
    /// How much of `values` the memtable points to.
    pub(super) values_end: u64,
}

impl Engine {
    /// Step 2 of a refresh. Returns the number of new writes.
    pub(super) fn follow_logs(&self, reader: &mut Reader, numbers: &[u64]) -> Result<usize> {
        if reader.logs.last().map_or(Ok(false), |log| log.cursor.has_lost_records())? {
            reader.logs.pop();
            reader.has_news = true;
        }
        let mut write_count = 0;
        for (place, &number) in numbers.iter().enumerate() {
            if place == reader.logs.len() {
                let cursor = LogCursor::open(self.folder(), number, self.context.seed)?;
                let memtable = self.empty_memtable(reader)?;
                let values = ValueFile::named(&self.context, number);
                reader.logs.push(FollowedLog { cursor, memtable, values, values_end: 0 });
            }
            if reader.logs[place].cursor.is_sealed {
                continue;
            }
            let contents = self.read_followed(&reader.logs[place].cursor, &numbers[place + 1..])?;
            let log = &mut reader.logs[place];
            if contents.entry_count > 0 {
                self.make_room_for(&mut log.memtable, &contents)?;
                apply_writes(&contents, &log.memtable);
                log.values_end = log.values_end.max(contents.values_end());
                write_count += contents.entry_count;
                reader.has_news = true;
            }
            log.cursor.advance(&contents);
            if !log.cursor.is_sealed {
                break;
            }
        }
        Ok(write_count)
    }

    /// The new records of a log, which the logs `later` follow.
    fn read_followed(&self, cursor: &LogCursor, later: &[u64]) -> Result<LogContents> {
        let attempt = || -> Result<_> {
            let mut contents = cursor.read()?;
            if !contents.has_writer && (cursor.end == 0 || contents.entry_count > 0) {
                self.check_as_recovery_would(&mut contents, cursor.number, later)?;
            }
            Ok(contents)
        };
        for _ in 1..READ_ATTEMPTS {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::Corrupt => {}
                outcome => return outcome,
            }
        }
        attempt()
    }

    /// For records of log `number` whose writer is gone: tells damage from what a crash has torn, and makes
    /// their values durable.
    fn check_as_recovery_would(&self, contents: &mut LogContents, number: u64, later: &[u64]) -> Result<()> {
        let folder = self.folder();
        let mut is_known_synced = false;
        for &number in later.iter().filter(|_| !contents.sealed || contents.may_lack_sync()) {
            is_known_synced |= LogCursor::open(folder, number, self.context.seed)?.read()?.implies_older_logs_synced();
        }
        // Its descriptor is not kept, as the next writer replaces a file that has no whole value.
        let values = ValueFile::named(&self.context, number);
        contents.check_after_crash(&values, is_known_synced)?;
        if contents.may_lack_sync() && contents.values_end() > 0 {
            let synced = folder.open_file(values.name(), Access::Read)?.sync().and_then(|()| folder.sync());
            synced.or_else(Error::unless_unwritable)?;
        }
        Ok(())
    }

    fn make_room_for(&self, memtable: &mut Arc<Memtable>, log: &LogContents) -> Result<()> {
        let writes = size_of_writes(log);
        if memtable.fits(writes) {
            return Ok(());
        }
        let contents = memtable.contents() + writes;
        let is_growing = log.has_writer && !log.sealed || memtable.used_bytes() > 0;
        let size = if is_growing { contents.memtable_bytes().saturating_mul(2).min(MAX_GROWN_BYTES) } else { 0 };
        let larger = self.memtables.allocate(size, contents, memtable.generation)?;
        // A refresh that failed may have left writes hidden, which a copy of the visible ones would lack.
        // An empty memtable hands nothing on, as a bulk load may have filled the gaps that it knows of.
        if memtable.used_bytes() > 0 && memtable.visible.load().end as usize == memtable.used_bytes() {
            memtable.grow_into(&larger);
        } else {
            larger.apply_from(memtable, memtable.used_bytes() as u32);
        }
        *memtable = larger;
        Ok(())
    }

    /// Reads the logs of a read-only handle afresh, and returns their number.
    pub(in crate::engine) fn verify_followed_logs(&self) -> Result<u64> {
        let Some(reader) = &self.reader else { return Ok(0) };
        let reader = reader.lock();
        for FollowedLog { cursor, .. } in &reader.logs {
            let contents =
                self.read_followed(&LogCursor::open(self.folder(), cursor.number, self.context.seed)?, &[])?;
            contents.check_reaches(cursor.end)?;
        }
        Ok(reader.logs.len() as u64)
    }
}
