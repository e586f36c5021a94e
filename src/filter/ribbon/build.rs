//! Building a Ribbon filter: Gaussian elimination on a band, then back substitution.
//!
//! All layers share one system of equations, so a layer's last keys spill into the next layer's
//! slots and no padding lies between them.

use super::layout::{
    BLOCK_SLOTS, BUCKET_BLOCKS, BUCKET_SLOTS, CODE_BITS, CODES_PER_BYTE, Layout, MAX_COLUMNS, MAX_LAYERS, THRESHOLDS,
    WORD_BYTES, bump, coefficients, fingerprint, last_layer_start,
};
use crate::error::{Error, Result};
use crate::filter::cpu::Cpu;
use crate::filter::hash::{remix, scale};
use crate::memory::Pages;

/// Keys offered to each bucket of a bumping layer: more than fit, so that few slots stay empty.
/// More still would save 0.2% of the memory, and slow both building and queries.
const BUCKET_KEYS: usize = 132;
/// This many keys are solved without bumping at little loss.
const LAST_LAYER_KEYS: usize = 400;
/// Seeds tried for the last layer before it is given more slots.
const ATTEMPTS_PER_SIZE: u8 = 8;
/// A handful of keys get a cache line, as they do in a Bloom filter.
const MIN_WORDS: usize = 8;
/// The ranges between a bucket's thresholds. The keys of one are bumped together.
const ZONES: usize = THRESHOLDS.len() - 1;

pub(in crate::filter) fn build(cpu: Cpu, hashes: &[u64], seed: u64, bits_per_key: f64) -> Result<(Layout, Pages)> {
    cpu.run(
        #[inline(always)]
        || {
            let mut band = Band::with_capacity(hashes.len());
            let mut layer_blocks = [0; MAX_LAYERS];
            let mut layer = 0;
            let mut keys: Vec<u64> = hashes.iter().map(|&hash| remix(hash, seed)).collect();
            while layer < MAX_LAYERS - 1 && keys.len() > LAST_LAYER_KEYS {
                let buckets = (keys.len() + BUCKET_KEYS / 2) / BUCKET_KEYS;
                keys = band.add_bumping_layer(&keys, buckets);
                keys.iter_mut().for_each(|key| *key = bump(*key, layer));
                // Repeats would only make the next layer larger than it needs to be.
                keys.sort_unstable();
                keys.dedup();
                layer_blocks[layer] = (buckets * BUCKET_BLOCKS) as u32;
                layer += 1;
            }
            let (blocks, attempt) = band.add_last_layer(&keys);
            layer_blocks[layer] = blocks as u32;

            let budget = ((hashes.len() as f64 * bits_per_key / 8.0) as usize).saturating_sub(band.codes.len());
            let words = (budget / WORD_BYTES).clamp(MIN_WORDS, band.rows.len() / BLOCK_SLOTS * MAX_COLUMNS);
            let layout = Layout::new(layer_blocks, attempt, words as u64)
                .ok_or_else(|| Error::invalid(format!("{} keys are too many for one filter", hashes.len())))?;
            let mut bytes = Pages::zeroed(layout.bytes() as usize)?;
            band.solve(&layout, &mut bytes);
            Ok((layout, bytes))
        },
    )
}

/// An equation whose first coefficient is at its own slot. No coefficients mark a free slot.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Row {
    coefficients: u64,
    fingerprint: u32,
}

/// The equations so far, in echelon form.
struct Band {
    rows: Vec<Row>,
    codes: Vec<u8>,
    /// Where the next layer begins.
    first: usize,
    /// The slots that the current group of keys has taken, so that it can be undone.
    taken: Vec<usize>,
}

impl Band {
    fn with_capacity(keys: usize) -> Self {
        let rows = Vec::with_capacity(keys + keys / 32 + 4 * BLOCK_SLOTS);
        Self { rows, codes: Vec::new(), first: 0, taken: Vec::new() }
    }

    /// Returns the keys that were bumped.
    #[inline(always)]
    fn add_bumping_layer(&mut self, keys: &[u64], buckets: usize) -> Vec<u64> {
        let (first, slots) = (self.first, buckets * BUCKET_SLOTS);
        let (sorted, bounds) = sort_by_zone(keys, buckets);
        self.rows.resize(first + slots + BLOCK_SLOTS, Row::default());
        self.first += slots;
        self.codes.resize((self.first / BUCKET_SLOTS).div_ceil(CODES_PER_BYTE), 0);
        let mut bumped = Vec::new();
        for bucket in 0..buckets {
            let bounds = &bounds[bucket * ZONES..][..=ZONES];
            // The leading zones go last: the previous bucket's spill crowds them, so they fail first.
            for zone in (0..ZONES).rev() {
                let keys = &sorted[bounds[zone]..bounds[zone + 1]];
                if !self.add_all(keys.iter().map(|&key| (first + scale(key, slots), key))) {
                    bumped.extend_from_slice(&sorted[bounds[0]..bounds[zone + 1]]);
                    let bucket = first / BUCKET_SLOTS + bucket;
                    self.codes[bucket / CODES_PER_BYTE] |= (zone as u8 + 1) << (bucket % CODES_PER_BYTE * CODE_BITS);
                    break;
                }
            }
        }
        bumped
    }

    /// Tries seeds and sizes until every key fits. Returns the blocks and the attempt that did it.
    #[inline(always)]
    fn add_last_layer(&mut self, keys: &[u64]) -> (usize, u8) {
        let first = self.first;
        let spilled = self.rows[first..].iter().filter(|row| row.coefficients != 0).count();
        let mut blocks = (keys.len() + spilled).div_ceil(BLOCK_SLOTS).max(1);
        let mut attempt = 0u8;
        loop {
            self.rows.resize(first + blocks * BLOCK_SLOTS, Row::default());
            let starts = keys.iter().map(|&key| last_layer_start(key, attempt, blocks));
            if self.add_all(starts.map(|(start, key)| (first + start, key))) {
                return (blocks, attempt);
            }
            attempt = attempt.wrapping_add(1);
            if attempt.is_multiple_of(ATTEMPTS_PER_SIZE) {
                blocks += 1 + blocks / 32;
            }
        }
    }

    /// Adds the equation of every start and hash, or of none if one contradicts the others.
    #[inline(always)]
    fn add_all(&mut self, keys: impl Iterator<Item = (usize, u64)>) -> bool {
        self.taken.clear();
        let added = eliminate(&mut self.rows, &mut self.taken, keys.map(Equation::new)).is_ok();
        if !added {
            self.taken.iter().for_each(|&slot| self.rows[slot] = Row::default());
        }
        added
    }

    /// Writes the solution, from the last slot back, and the codes. Free slots are zero.
    #[inline(always)]
    fn solve(&self, layout: &Layout, bytes: &mut [u8]) {
        bytes[layout.codes_offset()..].copy_from_slice(&self.codes);
        let words = bytes.as_chunks_mut().0;
        // For each column, the solution at the 64 slots from the current one on.
        let mut windows = [0u64; MAX_COLUMNS];
        for (block, rows) in self.rows.chunks_exact(BLOCK_SLOTS).enumerate().rev() {
            let windows = &mut windows[..layout.columns_of(block)];
            for row in rows.iter().rev() {
                let Row { coefficients, mut fingerprint } = *row;
                for window in windows.iter_mut() {
                    let later = *window << 1;
                    *window = later | u64::from(((later & coefficients).count_ones() ^ fingerprint) & 1);
                    fingerprint >>= 1;
                }
            }
            for (column, window) in windows.iter().enumerate() {
                words[layout.word_index(block, column)] = window.to_le_bytes();
            }
        }
    }
}

/// An equation on its way to a free slot.
struct Equation {
    slot: usize,
    coefficients: u64,
    fingerprint: u32,
}

struct Contradiction;

impl Equation {
    #[inline(always)]
    fn new((slot, key): (usize, u64)) -> Self {
        Self { slot, coefficients: coefficients(key), fingerprint: fingerprint(key) }
    }

    /// Takes the slot if it is free, or else cancels its row and moves on. Returns whether it is done.
    #[inline(always)]
    fn step(&mut self, rows: &mut [Row], taken: &mut Vec<usize>) -> Result<bool, Contradiction> {
        let row = &mut rows[self.slot];
        if row.coefficients == 0 {
            *row = Row { coefficients: self.coefficients, fingerprint: self.fingerprint };
            taken.push(self.slot);
            return Ok(true);
        }
        self.coefficients ^= row.coefficients;
        self.fingerprint ^= row.fingerprint;
        if self.coefficients == 0 {
            // A repeated key cancels out entirely, and is already satisfied.
            return if self.fingerprint == 0 { Ok(true) } else { Err(Contradiction) };
        }
        let skipped = self.coefficients.trailing_zeros();
        self.coefficients >>= skipped;
        self.slot += skipped as usize;
        Ok(false)
    }
}

/// Each step of an equation waits for its last, so two take turns to keep the processor busy.
#[inline(always)]
fn eliminate(
    rows: &mut [Row],
    taken: &mut Vec<usize>,
    mut equations: impl Iterator<Item = Equation>,
) -> Result<(), Contradiction> {
    let Some(mut first) = equations.next() else { return Ok(()) };
    let mut last = 'pairs: {
        let Some(mut second) = equations.next() else { break 'pairs first };
        loop {
            if first.step(rows, taken)? {
                let Some(next) = equations.next() else { break second };
                first = next;
            }
            if second.step(rows, taken)? {
                let Some(next) = equations.next() else { break first };
                second = next;
            }
        }
    };
    while !last.step(rows, taken)? {}
    Ok(())
}

/// A counting sort. Zone `z` of bucket `b` lies between bounds `b * ZONES + z` and the next.
#[inline(always)]
fn sort_by_zone(keys: &[u64], buckets: usize) -> (Vec<u64>, Vec<usize>) {
    let zone_of = |key: u64| {
        let start = scale(key, buckets * BUCKET_SLOTS);
        let passed = THRESHOLDS[1..ZONES].iter().filter(|&&threshold| start % BUCKET_SLOTS >= threshold.into());
        start / BUCKET_SLOTS * ZONES + passed.count()
    };
    let mut bounds = vec![0; buckets * ZONES + 1];
    keys.iter().for_each(|&key| bounds[zone_of(key)] += 1);
    for zone in 1..bounds.len() {
        bounds[zone] += bounds[zone - 1];
    }
    let mut sorted = vec![0; keys.len()];
    for &key in keys {
        let bound = &mut bounds[zone_of(key)];
        *bound -= 1;
        sorted[*bound] = key;
    }
    (sorted, bounds)
}
