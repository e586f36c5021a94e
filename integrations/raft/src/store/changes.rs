//! Applying entries to a batch.
//!
//! Invariant: replies and rows depend only on the entries, and not on where one batch ends and the next begins.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use nopedb::{Batch, Db};
use openraft::type_config::alias::EntryOf;
use openraft::{EntryPayload, StoredMembership};
use xxhash_rust::xxh3::xxh3_128;

use super::layout::{self, Applied, NEVER, Row};
use super::{Command, RETRY_WINDOW, Refusal, Reply, Request, Types, Write, blocking};
use crate::codec::{decode, encode};

/// A batch is committed before the next entry once it has this size.
const BATCH_BYTES: usize = 1 << 20;
/// One tick removes rows until their keys have this size.
const TICK_BYTES: usize = 2 << 20;

pub(super) struct Changes {
    db: Db,
    applied: Applied,
    batch: Batch,
    batch_bytes: usize,
    /// The rows that the batch writes or deletes, for later entries to read.
    pending: HashMap<Vec<u8>, Option<Row>>,
}

impl Changes {
    pub(super) fn new(db: Db, applied: Applied) -> Self {
        Self { db, applied, batch: Batch::new(), batch_bytes: 0, pending: HashMap::new() }
    }

    /// Fails only if the database does.
    pub(super) async fn apply(&mut self, entry: EntryOf<Types>) -> io::Result<Reply> {
        // A tick scans the database, which must therefore have all that came before.
        let is_tick = matches!(entry.payload, EntryPayload::Normal(Request { command: Command::Tick, .. }));
        if self.batch_bytes >= BATCH_BYTES || (is_tick && !self.batch.is_empty()) {
            self.commit().await?;
        }
        self.applied.log_id = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Normal(request) => return self.apply_request(request).await,
            EntryPayload::Membership(members) => {
                self.batch.put(layout::MEMBERSHIP, encode(&StoredMembership::new(Some(entry.log_id), members))?);
            }
            EntryPayload::Blank => {}
        }
        Ok(Reply::Done)
    }

    /// Writes the rows together with the position that they belong to.
    pub(super) async fn commit(&mut self) -> io::Result<Applied> {
        self.batch.put(layout::APPLIED, encode(&self.applied)?);
        self.db.write_async(std::mem::take(&mut self.batch)).await?;
        self.batch_bytes = 0;
        self.pending.clear();
        Ok(self.applied)
    }

    async fn apply_request(&mut self, Request { id, stamp, command }: Request) -> io::Result<Reply> {
        self.applied.clock = self.applied.clock.after(stamp);
        if let Err(refusal) = command.check(id.as_deref()) {
            return Ok(Reply::Refused(refusal));
        }
        let Some(id) = id else { return self.run(command).await };

        // Without the hash, a client that happened on another's id would be told that it had won.
        let (key, hash) = (layout::request_key(&id), xxh3_128(&encode(&command)?));
        if let Some(record) = self.live_row(&key).await? {
            let (first_hash, first_reply): (u128, Reply) = decode(&record.value)?;
            return Ok(if first_hash == hash { first_reply } else { Reply::Refused(Refusal::IdReused) });
        }
        let reply = self.run(command).await?;
        self.set(key, Some(encode(&(hash, reply))?.into()), self.deadline(Some(RETRY_WINDOW), NEVER)).await?;
        Ok(reply)
    }

    async fn run(&mut self, command: Command) -> io::Result<Reply> {
        match command {
            Command::Batch(writes) => {
                for Write { key, value, ttl } in writes {
                    self.set(layout::user_key(&key), value, self.deadline(ttl, NEVER)).await?;
                }
                Ok(Reply::Done)
            }
            Command::CompareAndSwap { key, expected, new, ttl } => {
                let key = layout::user_key(&key);
                let (value, deadline) = self.current(&key).await?;
                if value != expected {
                    return Ok(Reply::Conflict);
                }
                self.set(key, new, self.deadline(ttl, deadline)).await?;
                Ok(Reply::Done)
            }
            Command::Increment { key, by } => {
                let key = layout::user_key(&key);
                let (value, deadline) = self.current(&key).await?;
                match add(value.as_deref().unwrap_or(b"0"), by) {
                    Ok(sum) => self.set(key, Some(sum.to_string().into()), deadline).await.map(|()| Reply::Count(sum)),
                    Err(refusal) => Ok(Reply::Refused(refusal)),
                }
            }
            Command::Tick => self.remove_expired().await,
        }
    }

    async fn remove_expired(&mut self) -> io::Result<Reply> {
        let (start, end) = (self.applied.earliest_deadline, self.applied.clock.now.saturating_add(1));
        let scan = self.db.range(layout::deadline_key(start, b"")..layout::deadline_key(end, b"")).keys();
        let (due, reply) = blocking(move || {
            let (mut due, mut bytes) = (Vec::new(), 0);
            for key in scan {
                if bytes >= TICK_BYTES {
                    return Ok((due, Reply::MoreExpired));
                }
                let key = key?;
                bytes += key.len();
                due.push(key);
            }
            Ok((due, Reply::Done))
        })
        .await?;
        if reply == Reply::Done {
            self.applied.earliest_deadline = end;
        }
        for deadline_key in due {
            self.batch.delete(&deadline_key);
            self.applied.deadlines -= 1;
            self.write_row(layout::row_key_in(&deadline_key).to_vec(), None);
        }
        Ok(reply)
    }

    fn deadline(&self, ttl: Option<Duration>, otherwise: u64) -> u64 {
        ttl.map_or(otherwise, |ttl| self.applied.clock.deadline_after(ttl))
    }

    /// The value and the deadline of `key`.
    async fn current(&self, key: &[u8]) -> io::Result<(Option<Bytes>, u64)> {
        Ok(self.live_row(key).await?.map_or((None, NEVER), |row| (Some(row.value), row.deadline)))
    }

    async fn live_row(&self, key: &[u8]) -> io::Result<Option<Row>> {
        Ok(self.stored_row(key).await?.filter(|row| row.is_live(self.applied.clock)))
    }

    async fn stored_row(&self, key: &[u8]) -> io::Result<Option<Row>> {
        match self.pending.get(key) {
            Some(row) => Ok(row.clone()),
            None => Row::read(&self.db, key).await,
        }
    }

    /// Puts or deletes a row, and keeps the list of deadlines exact.
    async fn set(&mut self, key: Vec<u8>, value: Option<Bytes>, deadline: u64) -> io::Result<()> {
        // With no deadlines at all there is none to withdraw, so a put need not read.
        if self.applied.deadlines > 0
            && let Some(old) = self.stored_row(&key).await?.filter(|old| old.deadline != NEVER)
        {
            self.batch.delete(layout::deadline_key(old.deadline, &key));
            self.applied.deadlines -= 1;
        }
        if value.is_some() && deadline != NEVER {
            self.batch.put(layout::deadline_key(deadline, &key), "");
            self.applied.deadlines += 1;
        }
        self.write_row(key, value.map(|value| Row { deadline, value }));
        Ok(())
    }

    fn write_row(&mut self, key: Vec<u8>, row: Option<Row>) {
        match &row {
            Some(row) => self.batch.put(&key, row.encode()),
            None => self.batch.delete(&key),
        }
        self.batch_bytes += key.len() + row.as_ref().map_or(0, |row| row.value.len());
        self.pending.insert(key, row);
    }
}

fn add(counter: &[u8], by: i64) -> Result<i64, Refusal> {
    let count: i64 = str::from_utf8(counter).ok().and_then(|text| text.parse().ok()).ok_or(Refusal::NotANumber)?;
    count.checked_add(by).ok_or(Refusal::Overflow)
}
