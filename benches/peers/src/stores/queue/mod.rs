//! A queue that gives up its first row, in the default keyspace of a database that a [`Store`](super::Store) has loaded.

mod fjall;
mod nopedb;
mod rocksdb;

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Result, bail};

use super::{Engine, Settings};

/// The keyspace of other writes.
const ELSEWHERE: &str = "elsewhere";

pub fn open(engine: Engine, folder: &Path, settings: &Settings) -> Result<Box<dyn Queue>> {
    Ok(match engine {
        Engine::Nopedb => Box::new(nopedb::open(folder, settings)?),
        Engine::Rocksdb => Box::new(WithCursor::new(rocksdb::open(folder, settings)?)),
        Engine::Fjall => Box::new(WithCursor::new(fjall::open(folder, settings)?)),
        _ => bail!("{} is not measured as a queue", engine.name()),
    })
}

pub trait Queue: Sync {
    /// Adds a row, which may lie before all others.
    fn push(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Takes the first row, and returns its digest.
    fn pop(&self) -> Result<Option<u64>>;

    fn put_elsewhere(&self, key: &[u8], value: &[u8]) -> Result<()>;
}

/// What a queue is built from, where an engine has no pop.
trait Peer: Sync {
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Deletes the first row at or after `cursor`, moves `cursor` to it, and returns its digest.
    fn take_from(&self, cursor: &mut Vec<u8>) -> Result<Option<u64>>;

    fn put_elsewhere(&self, key: &[u8], value: &[u8]) -> Result<()>;
}

/// No row lies before the cursor, so a pop starts there and is spared the tombstones of the pops before it. A push
/// that lands before the cursor moves it back, which keeps each pop exact.
struct WithCursor<P> {
    peer: P,
    cursor: Mutex<Vec<u8>>,
}

impl<P> WithCursor<P> {
    fn new(peer: P) -> Self {
        Self { peer, cursor: Mutex::new(vec![0]) }
    }
}

impl<P: Peer> Queue for WithCursor<P> {
    fn push(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.peer.put(key, value)?;
        let mut cursor = self.cursor.lock().expect("no consumer panics");
        if key < &cursor[..] {
            key.clone_into(&mut cursor);
        }
        Ok(())
    }

    fn pop(&self) -> Result<Option<u64>> {
        self.peer.take_from(&mut self.cursor.lock().expect("no consumer panics"))
    }

    fn put_elsewhere(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.peer.put_elsewhere(key, value)
    }
}
