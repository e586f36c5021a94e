//! Asking a standalone Ribbon filter, about one key or a batch.
//!
//! Columns are tested eight at a time, as a [stripe]. A batch is cut into groups, and a whole group
//! takes each step before the next. That leaves few branches to mispredict, lets cache misses overlap,
//! and lets the compiler vectorize the arithmetic across keys.
//!
//! 1. Hash each key, and find its start in the first layer.
//! 2. Pick out the few keys that are bumped, and follow them to their real starts.
//! 3. Work out each key's masks, fingerprint and place in the bytes.
//! 4. Test the first stripe of every key. Test each further stripe of the keys that still match.

use super::bucket::{code_index, is_bumped_by};
use super::equation::{BLOCK_SLOTS, block_masks, fingerprint};
use super::geometry::{RibbonGeometry, WORD_BYTES};
use super::stripe;
use crate::filter::cpu::{Cpu, GROUP_KEYS, Kernel, STRIPE_BYTES, STRIPE_COLUMNS};
use crate::filter::hash::{key_hash, scale};
use crate::memory::prefetch;

/// A filter larger than this is unlikely to be in a core's own caches, so prefetching pays.
const PREFETCH_ABOVE_BYTES: usize = 4 << 20;

#[inline]
pub(in crate::filter) fn contains(cpu: Cpu, geometry: &RibbonGeometry, bytes: &[u8], hash: u64) -> bool {
    cpu.run_with_kernel(
        #[inline(always)]
        move |kernel| {
            let (start, hash) = geometry.locate(bytes, hash);
            let block = start / BLOCK_SLOTS;
            let columns = geometry.columns_of(block);
            let masks = block_masks(start, hash);
            let masks = masks.each_ref();
            let mut offset = geometry.tail_index(block) * WORD_BYTES;
            for first_column in (0..columns).step_by(STRIPE_COLUMNS) {
                let parities = stripe::parities(kernel, bytes, [offset, offset + columns * WORD_BYTES], masks);
                if !stripe::matches(parities, fingerprint(hash), first_column, columns as u8) {
                    return false;
                }
                offset += STRIPE_BYTES;
            }
            true
        },
    )
}

#[inline]
pub(in crate::filter) fn contains_many(
    cpu: Cpu,
    geometry: &RibbonGeometry,
    bytes: &[u8],
    mut keys: impl Iterator<Item: AsRef<[u8]>>,
) -> Vec<bool> {
    let mut answers = Vec::with_capacity(keys.size_hint().0);
    let mut group = Group::new();
    let mut next_keys = Vec::from_iter(keys.by_ref().take(GROUP_KEYS));
    while !next_keys.is_empty() {
        group.fill(geometry, bytes, &next_keys);
        // The next group's keys come in from memory while this one is answered.
        next_keys.clear();
        if group.len == GROUP_KEYS {
            let upcoming = keys.by_ref().take(GROUP_KEYS);
            next_keys.extend(upcoming.inspect(|key| key.as_ref().first().into_iter().for_each(prefetch)));
        }
        group.answer(cpu, geometry, bytes);
        answers.extend_from_slice(&group.answers[..group.len]);
    }
    answers
}

/// The state of up to [`GROUP_KEYS`] queries. Each field has an array of its own, as vector code needs.
///
/// The vector loops always cover a full group. Entries past `len` are stale, and their answers unused.
#[repr(C, align(64))]
struct Group {
    hashes: [u64; GROUP_KEYS],
    starts: [usize; GROUP_KEYS],
    equations: Equations,
    fingerprints: [u64; GROUP_KEYS],
    code_bytes: [u8; GROUP_KEYS],
    columns: [u8; GROUP_KEYS],
    /// Those of the stripe that was tested last.
    parities: [u8; GROUP_KEYS],
    answers: [bool; GROUP_KEYS],
    len: usize,
}

/// For each of a key's two blocks, its mask and where its words begin in the bytes.
struct Equations {
    masks: [[u64; GROUP_KEYS]; 2],
    offsets: [[usize; GROUP_KEYS]; 2],
}

impl Equations {
    #[inline(always)]
    fn prefetch(&self, key: usize, bytes: &[u8]) {
        for offsets in &self.offsets {
            // A stripe can straddle two cache lines.
            let ends = [offsets[key], offsets[key] + STRIPE_BYTES - 1];
            ends.into_iter().filter_map(|offset| bytes.get(offset)).for_each(prefetch);
        }
    }

    #[inline(always)]
    fn parities(&self, key: usize, kernel: Kernel, bytes: &[u8]) -> u8 {
        let offsets = [self.offsets[0][key], self.offsets[1][key]];
        stripe::parities(kernel, bytes, offsets, [&self.masks[0][key], &self.masks[1][key]])
    }
}

impl Group {
    #[inline(always)]
    fn new() -> Self {
        Self {
            hashes: [0; _],
            starts: [0; _],
            equations: Equations { masks: [[0; _]; _], offsets: [[0; _]; _] },
            fingerprints: [0; _],
            code_bytes: [0; _],
            columns: [0; _],
            parities: [0; _],
            answers: [false; _],
            len: 0,
        }
    }

    /// Step 1. It is compiled for the caller's type of key, so it holds all that cannot be vectorized.
    #[inline(always)]
    fn fill(&mut self, geometry: &RibbonGeometry, bytes: &[u8], keys: &[impl AsRef<[u8]>]) {
        // A filter of one layer has no codes. Its keys all count as bumped, so that step 2 finds their starts.
        const ALL_BUMPED: u8 = u8::MAX;
        let codes = geometry.codes(bytes);
        let slots = geometry.slots_of(0);
        for (index, key) in (0..GROUP_KEYS).zip(keys) {
            let hash = key_hash(key.as_ref());
            let start = scale(hash, slots);
            self.hashes[index] = hash;
            self.starts[index] = start;
            self.code_bytes[index] = codes.get(code_index(start)).copied().unwrap_or_else(|| {
                std::hint::cold_path();
                ALL_BUMPED
            });
        }
        self.len = keys.len();
    }

    fn answer(&mut self, cpu: Cpu, geometry: &RibbonGeometry, bytes: &[u8]) {
        cpu.run_with_kernel(
            #[inline(always)]
            move |kernel| {
                // A local copy cannot alias the group, so the loops need not load its fields again.
                let geometry = *geometry;
                self.follow_bumps(kernel, &geometry, bytes);
                self.prepare_equations(&geometry);
                self.test_stripes(kernel, bytes);
            },
        );
    }

    /// Step 2.
    #[inline(always)]
    fn follow_bumps(&mut self, kernel: Kernel, geometry: &RibbonGeometry, bytes: &[u8]) {
        let mut is_bumped = [false; GROUP_KEYS];
        for (key, is_bumped) in is_bumped.iter_mut().enumerate() {
            *is_bumped = is_bumped_by(self.code_bytes[key], self.starts[key]);
        }
        for key in set_bits(kernel.pack(&is_bumped) & self.keys_in_use()) {
            (self.starts[key], self.hashes[key]) = geometry.locate(bytes, self.hashes[key]);
        }
    }

    /// Step 3.
    #[inline(always)]
    fn prepare_equations(&mut self, geometry: &RibbonGeometry) {
        for key in 0..GROUP_KEYS {
            let block = self.starts[key] / BLOCK_SLOTS;
            let columns = geometry.columns_of(block);
            let offset = geometry.tail_index(block) * WORD_BYTES;
            let Equations { masks, offsets } = &mut self.equations;
            [masks[0][key], masks[1][key]] = block_masks(self.starts[key], self.hashes[key]);
            [offsets[0][key], offsets[1][key]] = [offset, offset + columns * WORD_BYTES];
            self.fingerprints[key] = fingerprint(self.hashes[key]);
            self.columns[key] = columns as u8;
        }
    }

    /// Step 4.
    #[inline(always)]
    fn test_stripes(&mut self, kernel: Kernel, bytes: &[u8]) {
        self.answers.fill(true);
        let mut undecided = self.keys_in_use();
        let mut first_column = 0;
        while undecided != 0 {
            let stripes = bytes.get(first_column * WORD_BYTES..).unwrap_or_default();
            if bytes.len() > PREFETCH_ABOVE_BYTES {
                set_bits(undecided).for_each(|key| self.equations.prefetch(key, stripes));
            }
            // The usual case has a plain loop of its own, which is faster than stepping through bits.
            if undecided == u64::MAX {
                for key in 0..GROUP_KEYS {
                    self.parities[key] = self.equations.parities(key, kernel, stripes);
                }
            } else {
                for key in set_bits(undecided) {
                    self.parities[key] = self.equations.parities(key, kernel, stripes);
                }
            }
            undecided &= kernel.pack(&self.judge_stripe(first_column));
            first_column += STRIPE_COLUMNS;
        }
    }

    /// Updates the answers from the parities, and flags the keys that need another stripe.
    ///
    /// The parities of keys that were not tested are stale. That does no harm: such a key has failed
    /// already, or has no column in this stripe.
    #[inline(always)]
    fn judge_stripe(&mut self, first_column: usize) -> [bool; GROUP_KEYS] {
        let next_column = (first_column + STRIPE_COLUMNS) as u8;
        let mut undecided = [false; GROUP_KEYS];
        for (key, undecided) in undecided.iter_mut().enumerate() {
            let columns = self.columns[key];
            self.answers[key] &= stripe::matches(self.parities[key], self.fingerprints[key], first_column, columns);
            *undecided = self.answers[key] & (columns > next_column);
        }
        undecided
    }

    /// A bit for each key of the group, which must not be empty.
    #[inline(always)]
    fn keys_in_use(&self) -> u64 {
        u64::MAX >> (GROUP_KEYS - self.len)
    }
}

/// The positions of the bits that are set, lowest first.
#[inline(always)]
fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(position)
    })
}
