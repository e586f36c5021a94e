//! The random choices of a history: awkward keys, values, ranges and options.

use std::ops::Bound;
use std::time::Duration;

use fastrand::Rng;
use nopedb::{Db, Durability, Filter, Options, Prefix};

use crate::support::{HOUR, KIB, MIB, MOMENT, noise};

pub type Range = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// Keyspace names that are prefixes of each other, or as odd as a name can be.
pub const NAMES: [&str; 4] = ["a", "ab", "\0", "żółć/..:"];
const EDGE_BYTES: [u8; 8] = [0x00, 0x01, b':', b'a', 0x7f, 0x80, 0xfe, 0xff];

pub struct Choices {
    random: Rng,
    /// Sorted, so that neighbours can bound a narrow range.
    keys: Vec<Vec<u8>>,
}

impl Choices {
    pub fn new(seed: u64) -> Self {
        let mut choose = Self { random: Rng::with_seed(seed), keys: vec![Vec::new()] };
        for _ in 0..choose.among([30, 300, 2000]) {
            let key = choose.new_key();
            choose.keys.push(key);
        }
        choose.keys.sort();
        choose
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.random.usize(..end)
    }

    pub fn among<I: IntoIterator<IntoIter: ExactSizeIterator>>(&mut self, items: I) -> I::Item {
        self.random.choice(items).unwrap()
    }

    fn new_key(&mut self) -> Vec<u8> {
        let (mut key, edge_bytes) = match self.below(16) {
            0 | 1 => (vec![self.among([0x00, 0xff]); self.below(20)], 1),
            2 | 3 => (vec![b'p'; self.among([7, 8, 9, 16, 127, 128, 300])], 3),
            4..=6 => (self.random.choice(&self.keys).unwrap().clone(), 2),
            7 | 8 => (self.prefix(), 0),
            9..=11 => (format!("user{}:{}", self.below(12), self.below(200)).into_bytes(), 0),
            12 => (noise(self.random.u64(..), self.below(24)), 0),
            13 if self.one_in(40) => (vec![b'p'; 5 * KIB], 2),
            _ => (Vec::new(), 5),
        };
        for _ in 0..self.below(edge_bytes + 1) {
            key.push(self.among(EDGE_BYTES));
        }
        key
    }

    /// Mostly a key that other steps use too.
    pub fn key(&mut self) -> Vec<u8> {
        if self.one_in(20) { self.new_key() } else { self.random.choice(&self.keys).unwrap().clone() }
    }

    pub fn prefix(&mut self) -> Vec<u8> {
        let mut key = self.key();
        let through_delimiter = key.iter().position(|&byte| byte == b':').map_or(key.len(), |at| at + 1);
        let any = self.below(key.len() + 1);
        key.truncate(self.among([through_delimiter, any]));
        key
    }

    pub fn value(&mut self) -> Vec<u8> {
        let len = match self.below(200) {
            0..4 => self.below(20 * KIB),
            4..20 => 0,
            _ => self.below(150),
        };
        if self.one_in(2) { noise(self.random.u64(..), len) } else { vec![self.random.u8(..); len] }
    }

    /// None, one that outlasts the test, or one that the step waits out.
    pub fn ttl(&mut self) -> Option<Duration> {
        match self.below(100) {
            0 => Some(MOMENT),
            1..15 => Some(HOUR),
            _ => None,
        }
    }

    /// Any range, empty and reversed ones too.
    pub fn range(&mut self) -> Range {
        let (start, end) = (self.key(), self.key());
        let mut bound = |key| if self.one_in(5) { Bound::Unbounded } else { self.bound(key) };
        (bound(start), bound(end))
    }

    /// Mostly a range of a few keys, so that deleting it leaves data to test with.
    pub fn narrow_range(&mut self) -> Range {
        if self.one_in(25) {
            return self.range();
        }
        let start = self.below(self.keys.len());
        let end = (start + self.below(12)).min(self.keys.len() - 1);
        (self.bound(self.keys[start].clone()), self.bound(self.keys[end].clone()))
    }

    fn bound(&mut self, key: Vec<u8>) -> Bound<Vec<u8>> {
        if self.one_in(2) { Bound::Included(key) } else { Bound::Excluded(key) }
    }

    pub fn options(&mut self) -> Options {
        let bits_per_key = self.among([1.0, 4.5, 10.0, 21.3]);
        let mut options = Db::options()
            .durability(if self.one_in(8) { Durability::Synced } else { Durability::Logged })
            .write_buffer_size(self.among([4 * KIB, 4 * KIB, 16 * KIB, 64 * KIB, MIB]))
            .cache_size(self.among([0, 1, 5 * KIB, 64 * KIB, 8 * MIB]))
            .filter(self.among([Filter::Bloom { bits_per_key }, Filter::Ribbon { bits_per_key }]));
        if self.one_in(3) {
            let smallest = if cfg!(feature = "zstd") { nopedb::Compression::Zstd } else { nopedb::Compression::Lz4 };
            options = options.compression(self.among([nopedb::Compression::None, nopedb::Compression::Lz4, smallest]));
        }
        if self.one_in(6) {
            options = options.filter(Filter::None);
        }
        if self.one_in(3) {
            options = options.filter_memory(self.among([0, 100, KIB]));
        }
        if !self.one_in(3) {
            let rules =
                [Prefix::Through(b':'), Prefix::Through(0), Prefix::Fixed(1), Prefix::Fixed(5), Prefix::Fixed(9)];
            options = options.prefix_filter(self.among(rules));
        }
        options
    }
}
