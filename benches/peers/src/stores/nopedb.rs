use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nopedb::{Batch, Db, Durability, Keyspace, Resources, Stats};

use super::{Filter, RowSink, Session, Settings, Span, Store, keyspace_of};
use crate::digest;

struct Nopedb {
    db: Db,
    keyspaces: Vec<Keyspace>,
    time_to_live: Option<Duration>,
}

pub fn options(settings: &Settings) -> nopedb::Options {
    Db::options()
        .durability(if settings.synced { Durability::Synced } else { Durability::Logged })
        .cache_size(settings.cache_bytes)
        .write_buffer_size(settings.write_buffer_bytes)
        .compression(if settings.zstd { nopedb::Compression::Zstd } else { Default::default() })
        .filter(match settings.filter {
            Filter::Bloom(bits_per_key) => nopedb::Filter::Bloom { bits_per_key },
            Filter::Ribbon(bits_per_key) => nopedb::Filter::Ribbon { bits_per_key },
        })
}

pub fn open_db(folder: &Path, settings: &Settings) -> Result<Db> {
    Ok(options(settings).open(folder)?)
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
    let db = open_db(folder, settings)?;
    let keyspaces = settings.keyspace_names().map(|name| db.keyspace(&name)).collect::<Result<_, _>>()?;
    Ok(Box::new(Nopedb { db, keyspaces, time_to_live: settings.time_to_live }))
}

pub fn open_with_defaults(folder: &Path) -> Result<Box<dyn Store>> {
    plain(Db::open(folder)?)
}

/// Opens one of several databases that draw their memory from `shared`.
pub fn open_sharing(folder: &Path, shared: &Resources) -> Result<Box<dyn Store>> {
    plain(Db::options().durability(Durability::Logged).resources(shared).open(folder)?)
}

/// A store of rows that never expire, in the default keyspace.
fn plain(db: Db) -> Result<Box<dyn Store>> {
    Ok(Box::new(Nopedb { keyspaces: vec![db.keyspace("default")?], db, time_to_live: None }))
}

impl Store for Nopedb {
    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(self)
    }

    fn settle(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.db.wait_idle()?)
    }

    fn sync(&self) -> Result<()> {
        Ok(self.db.sync()?)
    }

    fn put_synced(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.db.with_durability(Durability::Synced).put(key, value)?)
    }

    fn ingest(&self, source: &dyn Fn(&mut RowSink) -> Result<()>) -> Result<()> {
        let mut loader = self.db.loader()?;
        source(&mut |key, value| Ok(loader.put(key, value)?))?;
        loader.commit()?;
        Ok(())
    }

    fn delete_range(&self, from: &[u8], until: &[u8]) -> Result<()> {
        Ok(self.db.delete_range(from..until)?)
    }

    fn checkpoint(&self, to: &Path) -> Result<()> {
        Ok(self.db.checkpoint(to)?)
    }

    fn compact(&self) -> Result<()> {
        Ok(self.db.compact()?)
    }

    fn table_count(&self) -> Result<u64> {
        Ok(self.db.stats().runs.iter().map(|run| run.tables).sum())
    }

    fn run_count(&self) -> Result<u64> {
        Ok(self.db.stats().runs.len() as u64)
    }

    fn filter_bytes(&self) -> Result<u64> {
        Ok(self.db.stats().filter_bytes)
    }

    fn resident_bytes(&self) -> Result<u64> {
        let stats = self.db.stats();
        Ok(stats.filter_bytes + stats.index_bytes)
    }

    fn stats(&self) -> Result<Stats> {
        Ok(self.db.stats())
    }
}

impl Session for &Nopedb {
    fn get(&mut self, key: &[u8]) -> Result<u64> {
        Ok(digest::found(keyspace_of(&self.keyspaces, key).get(key)?.as_deref()))
    }

    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        let mut batch = Batch::new();
        for (key, value) in keys.iter().zip(values) {
            if let Some(ttl) = self.time_to_live {
                batch.put_with_ttl(key, value, ttl);
            } else if self.keyspaces.len() > 1 {
                batch.put_in(keyspace_of(&self.keyspaces, key), key, value);
            } else {
                batch.put(key, value);
            }
        }
        Ok(self.db.write(batch)?)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let keyspace = keyspace_of(&self.keyspaces, key);
        Ok(if let Some(ttl) = self.time_to_live {
            keyspace.put_with_ttl(key, value, ttl)
        } else {
            keyspace.put(key, value)
        }?)
    }

    fn scan(&mut self, span: Span, limit: usize) -> Result<u64> {
        let mut scan = match span {
            Span::All => self.db.iter(),
            Span::From(key) => self.db.range(key..),
            Span::BackFrom(key) => self.db.range(..=key),
            Span::Prefix(prefix) => self.db.prefix(prefix),
        };
        let backward = matches!(span, Span::BackFrom(_));
        let mut rows = 0;
        for _ in 0..limit {
            let Some((key, value)) = (if backward { scan.next_back_ref()? } else { scan.next_ref()? }) else { break };
            rows = digest::then_row(rows, key, value);
        }
        Ok(rows)
    }

    fn get_many(&mut self, keys: &[&[u8]], digests: &mut [u64]) -> Result<()> {
        for (value, digest) in self.db.get_many(keys)?.iter().zip(digests) {
            *digest = digest::found(value.as_deref());
        }
        Ok(())
    }

    fn claim(&mut self, key: &[u8], value: &[u8]) -> Result<bool> {
        Ok(self.db.put_if_absent(key, value)?)
    }

    fn claim_many(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<Vec<bool>> {
        Ok(self.db.put_many_if_absent(keys.iter().zip(values))?)
    }

    fn swap(&mut self, key: &[u8], old: &[u8], new: &[u8]) -> Result<bool> {
        Ok(self.db.compare_and_swap(key, Some(old), Some(new))?)
    }

    fn get_in_snapshot(&mut self, keys: &[&[u8]]) -> Result<u64> {
        let snapshot = self.db.snapshot();
        keys.iter().try_fold(0, |read, key| Ok(digest::then(read, digest::found(snapshot.get(key)?.as_deref()))))
    }

    fn transact(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<u64> {
        self.db.transaction(|transaction| {
            let mut read = 0;
            for (key, value) in keys.iter().zip(values) {
                read = digest::then(read, digest::found(transaction.get(key)?.as_deref()));
                transaction.put(key, value)?;
            }
            Ok(read)
        })
    }
}
