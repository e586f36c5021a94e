//! The operations of a history, drawn at random.

use std::ops::Bound;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;

use super::model::{Bytes, Edit, Key, Model};
use crate::simulation::machine::Machine;
use crate::{Compression, Db, Durability, Filter, Options, Prefix};

/// Few keys, so that writes keep landing on older versions.
pub(crate) static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| {
    let numbered = (0..36).map(|number| format!("{}:{number:02}", ["a", "b", "é"][number / 12]));
    [String::new(), "a".into()].into_iter().chain(numbered).collect()
});

const NAMED_KEYSPACES: [&str; 2] = ["jobs", "seen"];

/// Options for a database on `machine` that starts no threads and flushes every 4 KiB.
pub(crate) fn stepped(machine: &Machine) -> Options {
    Db::options().env(Arc::new(machine.clone())).write_buffer_size(4 << 10).cache_size(128 << 10)
}

/// The options, which are drawn anew at every open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) durability: Durability,
    filter: Filter,
    prefix: Option<Prefix>,
    write_buffer_bytes: usize,
    keep_changes: u64,
    min_separated_bytes: usize,
}

impl Settings {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        let filters = [Filter::Bloom { bits_per_key: 10.0 }, Filter::Ribbon { bits_per_key: 7.0 }, Filter::None];
        Self {
            durability: if rng.bool() { Durability::Synced } else { Durability::Logged },
            filter: filters[rng.usize(..3)],
            prefix: [None, None, Some(Prefix::Through(b':')), Some(Prefix::Fixed(3))][rng.usize(..4)],
            write_buffer_bytes: if rng.u8(..4) == 0 { 16 << 10 } else { 4 << 10 },
            keep_changes: [0, 6 << 10, 1 << 20, 1 << 20][rng.usize(..4)],
            min_separated_bytes: [60, 600, usize::MAX][rng.usize(..3)],
        }
    }

    pub(crate) fn options(self, machine: &Machine) -> Options {
        let mut options =
            stepped(machine).durability(self.durability).filter(self.filter).write_buffer_size(self.write_buffer_bytes);
        options.min_separated_bytes = self.min_separated_bytes;
        // This follows from another setting, since a draw of its own would change every seeded history.
        let compression = if self.keep_changes == 6 << 10 { Compression::None } else { Compression::default() };
        options.compression(compression).prefix_filter(self.prefix).keep_changes(self.keep_changes)
    }
}

/// Edits, each with the name of its keyspace.
pub(crate) type Edits = Vec<(String, Edit)>;

/// A call that changes what the database holds, all at once or not at all.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Single(String, Edit),
    Batch(Edits),
    Transaction(Edits),
    /// The same through `begin`, with flushes before its commit, so that the memtables cannot validate it.
    LongTransaction(Edits),
    Pop {
        keyspace: String,
        is_last: bool,
    },
    /// Keeps the rows whose values have an even length. There are too few keys for a second batch.
    Retain(String, (Bound<Key>, Bound<Key>)),
    Claim {
        keyspace: String,
        pairs: Vec<(Key, Bytes)>,
        ttl_ms: Option<u64>,
    },
    Swap {
        keyspace: String,
        key: Key,
        expected: Option<Bytes>,
        new: Option<Bytes>,
    },
    Update {
        keyspace: String,
        key: Key,
        new: Option<Bytes>,
        initial_ttl_ms: Option<u64>,
    },
    Increment {
        keyspace: String,
        key: Key,
        by: i64,
        initial_ttl_ms: Option<u64>,
    },
    AsyncBatch(Edits),
    AsyncClaim {
        keyspace: String,
        key: Key,
        value: Bytes,
    },
    /// No range deletes. Their keyspaces need not exist yet.
    Load {
        rows: Edits,
        commit: bool,
    },
    CreateKeyspace(&'static str),
    DropKeyspace(&'static str),
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Open(Settings),
    Close,
    Write(Write),
    /// The writes go on through a handle with this durability.
    Switch(Durability),
    Sync,
    Flush,
    Compact,
    CompactRange(String, (Bound<Key>, Bound<Key>)),
    WaitIdle,
    Step,
    /// The clock moves on by so many milliseconds, and the periodic upkeep runs.
    Tick(u64),
    Checkpoint {
        hard_links: bool,
    },
    /// Brings this process's backup up to date.
    Backup,
    /// Refreshes a read-only handle, which keeps replaced files alive through reopens, and checks it.
    Refresh,
    /// Checks the snapshot in hand and takes a new one, which keeps replaced files alive.
    Snapshot,
    /// The follower catches up.
    Follow,
    Read,
}

/// Draws operations that make sense for an open database that holds `model`.
pub(crate) struct Draw<'a> {
    pub(crate) rng: &'a mut Rng,
    pub(crate) model: &'a Model,
    pub(crate) now_ms: u64,
}

impl Draw<'_> {
    pub(crate) fn op(&mut self) -> Op {
        match self.rng.u8(..100) {
            0..3 => Op::Close,
            3..6 => Op::Sync,
            6..10 => Op::Flush,
            10..11 => Op::Compact,
            11..13 => Op::WaitIdle,
            13..23 => Op::Step,
            23..29 => Op::Tick([1, 1000, 1000, 60_000][self.rng.usize(..4)]),
            29..31 => Op::Checkpoint { hard_links: self.rng.bool() },
            31..33 => Op::Snapshot,
            33..36 => Op::Read,
            36..38 => Op::CompactRange(self.keyspace(), (self.bound(), self.bound())),
            38..46 => Op::Switch(if self.rng.bool() { Durability::Synced } else { Durability::Logged }),
            88..91 => Op::Backup,
            91..94 => Op::Refresh,
            94.. => Op::Follow,
            _ => Op::Write(self.write()),
        }
    }

    pub(crate) fn write(&mut self) -> Write {
        let named = NAMED_KEYSPACES[self.rng.usize(..2)];
        match self.rng.u8(..32) {
            0..2 => Write::CreateKeyspace(named),
            2 => Write::DropKeyspace(named),
            3..5 => self.load(named),
            5..8 => {
                let pairs = (0..self.rng.usize(1..4)).map(|_| (self.key(), self.value())).collect();
                Write::Claim { keyspace: self.keyspace(), pairs, ttl_ms: self.ttl_ms() }
            }
            8..10 => {
                let (keyspace, key) = (self.keyspace(), self.key());
                let stored = self.model.get(&keyspace, &key, self.now_ms).cloned();
                let expected = if self.rng.u8(..4) == 0 { Some(self.value()) } else { stored };
                Write::Swap { keyspace, key, expected, new: self.rng.bool().then(|| self.value()) }
            }
            10..13 => Write::Transaction(self.edits()),
            13..21 => Write::Batch(self.edits()),
            21 => Write::Pop { keyspace: self.keyspace(), is_last: self.rng.bool() },
            22 if self.rng.bool() => Write::Retain(self.keyspace(), (self.bound(), self.bound())),
            22 => Write::LongTransaction(self.edits()),
            23 => Write::AsyncBatch(self.edits()),
            24 => Write::AsyncClaim { keyspace: self.keyspace(), key: self.key(), value: self.value() },
            25 => {
                let (keyspace, key, new) = (self.keyspace(), self.key(), self.rng.bool().then(|| self.value()));
                Write::Update { keyspace, key, new, initial_ttl_ms: self.ttl_ms() }
            }
            26..28 => {
                // The first keys, so that a count is often there already.
                let (keyspace, key) = (self.keyspace(), KEYS[self.rng.usize(..3)].clone());
                Write::Increment { keyspace, key, by: self.rng.i64(-50..200), initial_ttl_ms: self.ttl_ms() }
            }
            _ => Write::Single(self.keyspace(), self.edit()),
        }
    }

    fn load(&mut self, named: &str) -> Write {
        let keyspaces = [self.keyspace(), if self.rng.bool() { named.into() } else { self.keyspace() }];
        let mut rows: Vec<_> =
            (0..self.rng.usize(1..40)).map(|_| (keyspaces[self.rng.usize(..2)].clone(), self.key())).collect();
        if self.rng.bool() {
            rows.sort();
        }
        let mut edit = |key| if self.rng.u8(..6) == 0 { Edit::Delete(key) } else { self.put(key) };
        let rows = rows.into_iter().map(|(keyspace, key)| (keyspace, edit(key))).collect();
        Write::Load { rows, commit: self.rng.u8(..8) != 0 }
    }

    pub(crate) fn edits(&mut self) -> Edits {
        (0..self.rng.usize(1..10)).map(|_| (self.keyspace(), self.edit())).collect()
    }

    fn edit(&mut self) -> Edit {
        let key = self.key();
        match self.rng.u8(..16) {
            0 => Edit::DeleteRange((self.bound(), self.bound())),
            1..4 => Edit::Delete(key),
            _ => self.put(key),
        }
    }

    fn put(&mut self, key: Key) -> Edit {
        Edit::Put { key, value: self.value(), ttl_ms: self.ttl_ms() }
    }

    fn ttl_ms(&mut self) -> Option<u64> {
        [1, 1000, 2500, 100_000].get(self.rng.usize(..20)).copied()
    }

    fn bound(&mut self) -> Bound<Key> {
        match self.rng.u8(..9) {
            0 => Bound::Unbounded,
            1..5 => Bound::Included(self.key()),
            _ => Bound::Excluded(self.key()),
        }
    }

    fn keyspace(&mut self) -> String {
        self.rng.choice(self.model.keyspaces()).unwrap().into()
    }

    fn key(&mut self) -> Key {
        KEYS[self.rng.usize(..KEYS.len())].clone()
    }

    /// Some values span several sectors, and some are zeros, which look like a sector that was lost.
    fn value(&mut self) -> Bytes {
        let most_bytes = [0, 20, 20, 20, 100, 100, 400, 400, 1200, 3000][self.rng.usize(..10)];
        let mut bytes = vec![0; self.rng.usize(..=most_bytes)];
        if self.rng.u8(..8) != 0 {
            self.rng.fill(&mut bytes);
        }
        Bytes(bytes.into())
    }
}
