//! Solving a Ribbon filter's equations: Gaussian elimination on a band, then back substitution.
//!
//! 1. An equation is added at its start. If that slot has a row already, the row is XOR-ed into
//!    the equation, which then moves on to its first remaining coefficient.
//! 2. It ends in a free slot, or cancels out. If its fingerprint does not cancel with it, it
//!    contradicts the others, and the group that it came with is taken out again.
//! 3. Back substitution goes from the last slot to the first. Each row gives its own slot's bits
//!    from those of the 63 slots after it.
//!
//! Invariants:
//!
//! - A row's first coefficient is at its own slot. A row without coefficients marks a free slot.
//! - Adding an equation changes no row but the one that it fills, so freeing that row undoes it.
//! - No row reaches more than 63 slots past the highest start so far.
//!
//! All layers share one system of equations, so a layer's last keys spill into the next layer's
//! slots and no padding lies between them.

use std::ops::BitXor;

use super::bucket::ZONES;
use super::equation::{BLOCK_SLOTS, coefficients, fingerprint, last_layer_start};
use super::geometry::{MAX_LAYERS, RibbonGeometry};

/// Up to this many keys are solved without bumping, at little loss of space.
const LAST_LAYER_KEYS: usize = 400;
/// Seeds tried for the last layer before it is given more slots.
const ATTEMPTS_PER_SIZE: u8 = 8;

/// The buckets of the next layer, if `keys` keys are left for it. `None` if it is to be the last.
pub(super) fn buckets_for_layer(layer: usize, keys: usize, keys_per_bucket: usize) -> Option<usize> {
    let is_last = layer == MAX_LAYERS - 1 || keys <= LAST_LAYER_KEYS;
    (!is_last).then(|| (keys + keys_per_bucket / 2) / keys_per_bucket)
}

/// As much of a fingerprint as a row stores: `u32` or `u64`.
pub(super) trait Fingerprint: Copy + Default + Eq + BitXor<Output = Self> + Into<u64> {
    fn truncate(fingerprint: u64) -> Self;
}

impl Fingerprint for u32 {
    #[inline(always)]
    fn truncate(fingerprint: u64) -> Self {
        fingerprint as u32
    }
}

impl Fingerprint for u64 {
    #[inline(always)]
    fn truncate(fingerprint: u64) -> Self {
        fingerprint
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Row<F: Copy> {
    coefficients: u64,
    fingerprint: F,
}

/// The equations of a range of slots, in echelon form. Slots are numbered from the range's first.
#[derive(Clone, Default)]
pub(super) struct Band<F: Copy> {
    rows: Vec<Row<F>>,
    /// The slots that the current group of equations has filled, so that it can be undone.
    filled: Vec<usize>,
}

impl<F: Fingerprint> Band<F> {
    pub(super) fn with_capacity(slots: usize) -> Self {
        Self { rows: Vec::with_capacity(slots), filled: Vec::new() }
    }

    /// Makes room for equations that start in the first `slots` slots.
    pub(super) fn extend_to(&mut self, slots: usize) {
        self.rows.resize(slots + BLOCK_SLOTS, Row::default());
    }

    /// Drops the first `slots` slots, and keeps the rows that spilled past them.
    pub(super) fn into_spill(self, slots: usize) -> Self {
        Self { rows: self.rows[slots..].to_vec(), filled: Vec::new() }
    }

    /// Adds as many of a bucket's zones as fit, and returns how many leading zones are bumped.
    ///
    /// `zone` gives the start and hash of each key in a zone.
    #[inline(always)]
    pub(super) fn add_bucket<Keys: Iterator<Item = (usize, u64)>>(&mut self, zone: impl Fn(usize) -> Keys) -> usize {
        // The leading zones go last. The previous bucket's spill crowds them, so they fail most often.
        for index in (0..ZONES).rev() {
            if !self.add_all(zone(index)) {
                return index + 1;
            }
        }
        0
    }

    /// Tries seeds and sizes until every key fits in a layer that begins at `first_slot`.
    /// Returns the layer's blocks and the attempt that succeeded.
    #[inline(always)]
    pub(super) fn add_last_layer(&mut self, first_slot: usize, hashes: &[u64]) -> (usize, u8) {
        let spilled = self.rows[first_slot..].iter().filter(|row| row.coefficients != 0).count();
        let mut blocks = (hashes.len() + spilled).div_ceil(BLOCK_SLOTS).max(1);
        let mut attempt = 0u8;
        loop {
            self.rows.resize(first_slot + blocks * BLOCK_SLOTS, Row::default());
            let keys = hashes.iter().map(|&hash| last_layer_start(hash, attempt, blocks));
            if self.add_all(keys.map(|(start, hash)| (first_slot + start, hash))) {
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
    pub(super) fn add_all(&mut self, keys: impl Iterator<Item = (usize, u64)>) -> bool {
        self.filled.clear();
        let added = eliminate(&mut self.rows, &mut self.filled, keys.map(Equation::new)).is_ok();
        if !added {
            self.filled.iter().for_each(|&slot| self.rows[slot] = Row::default());
        }
        added
    }
}

/// An equation on its way to a free slot.
struct Equation<F> {
    slot: usize,
    coefficients: u64,
    fingerprint: F,
}

struct Contradiction;

impl<F: Fingerprint> Equation<F> {
    #[inline(always)]
    fn new((start, hash): (usize, u64)) -> Self {
        Self { slot: start, coefficients: coefficients(hash), fingerprint: F::truncate(fingerprint(hash)) }
    }

    /// Fills the slot if it is free, or else cancels its row and moves on. Returns whether it is done.
    #[inline(always)]
    fn step(&mut self, rows: &mut [Row<F>], filled: &mut Vec<usize>) -> Result<bool, Contradiction> {
        debug_assert!(self.coefficients & 1 == 1, "an equation's first coefficient is at its slot");
        let row = &mut rows[self.slot];
        if row.coefficients == 0 {
            *row = Row { coefficients: self.coefficients, fingerprint: self.fingerprint };
            filled.push(self.slot);
            return Ok(true);
        }
        self.coefficients ^= row.coefficients;
        self.fingerprint = self.fingerprint ^ row.fingerprint;
        if self.coefficients == 0 {
            // A repeated key cancels out entirely, and is already satisfied.
            return if self.fingerprint == F::default() { Ok(true) } else { Err(Contradiction) };
        }
        let skipped = self.coefficients.trailing_zeros();
        self.coefficients >>= skipped;
        self.slot += skipped as usize;
        Ok(false)
    }
}

/// Each step of an equation waits for the one before, so two equations take turns to keep the processor busy.
#[inline(always)]
fn eliminate<F: Fingerprint>(
    rows: &mut [Row<F>],
    filled: &mut Vec<usize>,
    mut equations: impl Iterator<Item = Equation<F>>,
) -> Result<(), Contradiction> {
    let Some(mut first) = equations.next() else { return Ok(()) };
    let mut last = 'pairs: {
        let Some(mut second) = equations.next() else { break 'pairs first };
        loop {
            if first.step(rows, filled)? {
                let Some(next) = equations.next() else { break second };
                first = next;
            }
            if second.step(rows, filled)? {
                let Some(next) = equations.next() else { break first };
                second = next;
            }
        }
    };
    while !last.step(rows, filled)? {}
    Ok(())
}

/// Back substitution, which writes a filter's words from its last block to its first.
pub(super) struct Solver<'a> {
    geometry: &'a RibbonGeometry,
    bytes: &'a mut [u8],
    unsolved_blocks: usize,
    /// For each column, the solution at the 64 slots that were solved last.
    windows: [u64; u64::BITS as usize],
}

impl<'a> Solver<'a> {
    /// Also writes the codes, so `bytes` is a whole filter once every block is solved.
    pub(super) fn new(geometry: &'a RibbonGeometry, codes: &[u8], bytes: &'a mut [u8]) -> Self {
        bytes[geometry.codes_offset()..].copy_from_slice(codes);
        Self { geometry, bytes, unsolved_blocks: geometry.blocks(), windows: [0; _] }
    }

    /// Solves the blocks from `first_slot` up to those solved already. `band` begins at that slot.
    /// Free slots get zeros.
    #[inline(always)]
    pub(super) fn solve<F: Fingerprint>(&mut self, first_slot: usize, band: &Band<F>) {
        assert!(first_slot.is_multiple_of(BLOCK_SLOTS));
        let first_block = first_slot / BLOCK_SLOTS;
        let words = self.bytes.as_chunks_mut().0;
        for block in (first_block..self.unsolved_blocks).rev() {
            let rows = &band.rows[(block - first_block) * BLOCK_SLOTS..][..BLOCK_SLOTS];
            let windows = &mut self.windows[..self.geometry.columns_of(block)];
            for &Row { coefficients, fingerprint } in rows.iter().rev() {
                let mut expected: u64 = fingerprint.into();
                for window in windows.iter_mut() {
                    let later_slots = *window << 1;
                    let parity = u64::from((later_slots & coefficients).count_ones());
                    *window = later_slots | ((parity ^ expected) & 1);
                    expected >>= 1;
                }
            }
            for (column, window) in windows.iter().enumerate() {
                words[self.geometry.word_index(block, column)] = window.to_le_bytes();
            }
        }
        self.unsolved_blocks = first_block;
    }
}
