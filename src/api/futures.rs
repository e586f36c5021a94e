//! The async calls. They answer from memory where they can, and leave all else to the pool.

use super::reads::{Reads, no_trace};
use super::{Batch, Db, Keyspace, Probe};
use crate::encoding::{Entries, Value, check_value};
use crate::engine::{Condition, Engine};
use crate::error::Result;
use crate::table::Io;
use crate::tree::{Answer, ReadState};

impl Keyspace {
    /// [`get`](Self::get) for async code, on any runtime. It is ready at its first poll if memory has
    /// the answer, as it normally does for an absent key. Otherwise a worker thread reads the file.
    pub async fn get_async(&self, key: impl AsRef<[u8]>) -> Result<Option<Value>> {
        match self.try_get(key.as_ref())? {
            Probe::Absent => Ok(None),
            Probe::Found(value) => Ok(Some(value)),
            Probe::NeedsIo => self.get_on_pool(key.as_ref(), true, self.checked_state()?).await,
        }
    }

    /// [`put_if_absent`](Self::put_if_absent) for async code, on any runtime. It waits and is
    /// cancelled as [`Db::write_async`] is, so a cancelled call may have stored the key.
    pub async fn put_if_absent_async(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<bool> {
        let (engine, key, value) = (&*self.handle.engine, key.as_ref(), value.as_ref());
        check_value(value)?;
        loop {
            engine.check_writable()?;
            let state = self.checked_state()?;
            let answer = Reads::new(engine, &self.info.id, state.borrowed()).find(key, false, Io::Never, no_trace)?;
            let is_stored = match answer {
                Answer::NeedsIo => self.get_on_pool(key, false, state.clone()).await?.is_some(),
                answer => answer.into_value().is_some(),
            };
            if is_stored {
                return Ok(false);
            }
            let mut entries = Entries::default();
            entries.put(self.info.id.prefix(), key, value, None)?;
            if engine.write_on_pool(entries, self.durability, self.still_lacks(key, state)).await? {
                return Ok(true);
            }
        }
    }

    /// The condition that `key`, which is absent in `state`, still is.
    fn still_lacks(&self, key: &[u8], mut state: ReadState) -> Condition {
        let (info, key) = (self.info.clone(), Value::from(key));
        Box::new(move |engine, io| {
            info.check()?;
            match engine.changes_since(&state) {
                Some(changes) => Ok(!changes.concern(info.id.hashed(engine.context().seed, &key, &mut Vec::new()))),
                None if io == Io::Never => Ok(false),
                // Flushes have passed it in the queue. If it went to the back again, so might others, for ever.
                None => {
                    state = engine.read_state();
                    Ok(Reads::new(engine, &info.id, state.borrowed()).finish_get(&key, false)?.is_none())
                }
            }
        })
    }

    fn checked_state(&self) -> Result<ReadState> {
        let state = self.handle.engine.read_state();
        // The check comes after the load, so that a keyspace that was just dropped does not look empty.
        self.check().map(|()| state)
    }

    async fn get_on_pool(&self, key: &[u8], wants_value: bool, state: ReadState) -> Result<Option<Value>> {
        let (info, key) = (self.info.clone(), Value::from(key));
        let read = move |engine: &Engine| {
            engine.check_open()?;
            Reads::new(engine, &info.id, state.borrowed()).finish_get(&key, wants_value)
        };
        self.handle.engine.read_on_pool(read).await
    }
}

impl Db {
    /// [`write`](Self::write) for async code, on any runtime. A worker thread does all that can block,
    /// and the tasks that write at the same time share a sync.
    ///
    /// The write begins at the first poll. If the future is dropped after that, the batch is committed
    /// whole or not at all, and never after a write that begins later.
    pub async fn write_async(&self, batch: Batch) -> Result<()> {
        let engine = &self.handle.engine;
        let (entries, targets) = batch.finish(&self.handle)?;
        let all_exist = move |_: &Engine, _| targets.iter().try_for_each(|keyspace| keyspace.check()).map(|()| true);
        engine.write_on_pool(entries, self.durability, Box::new(all_exist)).await.map(drop)
    }
}
