//! Keys and values as pure functions of an id.
//!
//! Keys sort as their ids do, so the answer to any scan is known without a copy of the data. Each row owns
//! `LANES` ids: the first is loaded, the second is never stored, and workloads may insert the others.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::real_rows::RealRow;

pub const LANES: u64 = 4;

pub fn stored_id(row: u64) -> u64 {
    row * LANES
}

pub fn absent_id(row: u64) -> u64 {
    row * LANES + 1
}

#[derive(Clone)]
pub enum Keys {
    /// 16 bytes without structure.
    Random,
    /// About 70 bytes, of which neighbours share about 55.
    Url,
    /// 16 decimal digits, loaded in order.
    Sequential,
    /// Sorted and distinct; every other one is stored.
    Words(Arc<Vec<Box<[u8]>>>),
    /// Sorted rows with their own values, repeated behind a tenant's number as often as it takes.
    Real(Arc<[RealRow]>),
}

#[derive(Clone)]
pub struct Data {
    pub keys: Keys,
    pub rows: u64,
    pub value_len: usize,
}

impl Data {
    pub fn new(keys: Keys, rows: u64) -> Self {
        Self { keys, rows, value_len: 100 }
    }

    /// Takes one key a line from `path`, up to `max_rows` stored ones.
    pub fn words(path: &Path, max_rows: u64) -> Result<Self> {
        let text = std::fs::read(path).with_context(|| format!("reading words from {}", path.display()))?;
        let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty() && !line.contains(&0));
        let mut words: Vec<Box<[u8]>> = lines.take(max_rows.saturating_mul(2) as usize).map(Box::from).collect();
        words.sort_unstable();
        words.dedup();
        ensure!(words.len() >= 2, "{} has fewer than two words", path.display());
        let rows = words.len() as u64 / 2;
        Ok(Self::new(Keys::Words(Arc::new(words)), rows))
    }

    pub fn ids(&self) -> u64 {
        self.rows * LANES
    }

    pub fn push_key(&self, id: u64, out: &mut Vec<u8>) {
        match &self.keys {
            Keys::Random => {
                out.extend_from_slice(&self.position(id).to_be_bytes());
                out.extend_from_slice(&mix(!id).to_be_bytes());
            }
            Keys::Url => push_url(self.position(id), out),
            Keys::Sequential => push_digits::<16, 10>(id, out),
            Keys::Words(words) => {
                let lane = id % LANES;
                out.extend_from_slice(&words[(id / LANES * 2 + lane.min(1)) as usize]);
                out.resize(out.len() + lane.saturating_sub(1) as usize, 0);
            }
            Keys::Real(rows) => {
                let (row, count) = (id / LANES, rows.len() as u64);
                push_digits::<6, 10>(row / count, out);
                out.extend_from_slice(&rows[(row % count) as usize].0);
                out.resize(out.len() + (id % LANES) as usize, 0);
            }
        }
    }

    pub fn key(&self, id: u64) -> Vec<u8> {
        let mut key = Vec::new();
        self.push_key(id, &mut key);
        key
    }

    /// Each 100 bytes are 50 random ones twice, so that they compress by half. A real row has its own value at
    /// version 0, and those of the rows after it at later versions.
    pub fn push_value(&self, id: u64, version: u8, out: &mut Vec<u8>) {
        if let Keys::Real(rows) = &self.keys {
            return out.extend_from_slice(&rows[(id / LANES + u64::from(version)) as usize % rows.len()].1);
        }
        let mut rng = fastrand::Rng::with_seed(mix(id << 8 | u64::from(version)));
        let end = out.len() + self.value_len;
        while out.len() < end {
            let mut noise = [0; 56];
            rng.fill(&mut noise);
            out.extend_from_slice(&noise[..50]);
            out.extend_from_slice(&noise[..50]);
        }
        out.truncate(end);
    }

    /// The row that a load writes at `step`.
    pub fn load_order(&self, step: u64) -> u64 {
        match self.keys {
            Keys::Sequential => step,
            _ => shuffled(step, self.rows),
        }
    }

    /// The row that is given `version` at `step`. Each version has an order of its own, so that rows do not die in the
    /// order in which they were written.
    pub fn overwrite_order(&self, step: u64, version: u8) -> u64 {
        shuffled((self.load_order(step) + u64::from(version)) % self.rows, self.rows)
    }

    /// A random place in the id's own share of the 64-bit numbers.
    fn position(&self, id: u64) -> u64 {
        let share = u64::MAX / self.ids();
        id * share + ((u128::from(mix(id)) * u128::from(share)) >> 64) as u64
    }
}

fn push_url(position: u64, out: &mut Vec<u8>) {
    const SECTIONS: [&str; 8] = ["archive", "blog", "catalog", "documentation", "forum", "news", "products", "wiki"];
    out.extend_from_slice(b"https://www.site-");
    push_digits::<2, 10>(position >> 58, out);
    out.extend_from_slice(b".example.com/");
    out.extend_from_slice(SECTIONS[(position >> 55) as usize % 8].as_bytes());
    out.extend_from_slice(b"/pages/view?id=");
    push_digits::<14, 16>(position << 9 >> 8, out);
}

fn push_digits<const WIDTH: usize, const BASE: u64>(mut number: u64, out: &mut Vec<u8>) {
    let mut digits = [0; WIDTH];
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
    out.extend_from_slice(&digits);
}

fn mix(seed: u64) -> u64 {
    fastrand::Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)).u64(..)
}

/// A fixed shuffle of `0..count` that needs no memory: permutes the next power of two until it lands in range.
pub fn shuffled(mut index: u64, count: u64) -> u64 {
    let mask = count.next_power_of_two() - 1;
    let shift = mask.count_ones() / 2 + 1;
    loop {
        for odd in [0x9e37_79b9_7f4a_7c15_u64, 0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb] {
            index = index.wrapping_mul(odd).wrapping_add(odd >> 17) & mask;
            index ^= index >> shift;
        }
        if index < count {
            return index;
        }
    }
}

/// Byte strings packed in one reused buffer.
#[derive(Default)]
pub struct Packed {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Packed {
    /// Adds the string that `write` appends, and returns it.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
        &self.bytes[start..]
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub fn slices(&self) -> Vec<&[u8]> {
        let mut start = 0;
        self.ends.iter().map(|&end| &self.bytes[std::mem::replace(&mut start, end)..end]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_as_their_ids() {
        let words = Keys::Words(Arc::new(["a", "ab", "abc", "b"].map(|word| word.as_bytes().into()).into()));
        let real = Keys::Real(["a", "ab"].map(|key| (key.as_bytes().into(), Box::default())).into());
        for (keys, rows) in [(Keys::Random, 5000), (Keys::Url, 5000), (Keys::Sequential, 5000), (words, 2), (real, 50)]
        {
            let data = Data::new(keys, rows);
            assert!((1..data.ids()).all(|id| data.key(id - 1) < data.key(id)));
        }
    }

    #[test]
    fn a_shuffle_visits_each_row_once() {
        for count in [1, 2, 1000, 1024, 1025] {
            let mut rows: Vec<u64> = (0..count).map(|step| shuffled(step, count)).collect();
            rows.sort_unstable();
            assert!(rows.into_iter().eq(0..count));
        }
    }
}
