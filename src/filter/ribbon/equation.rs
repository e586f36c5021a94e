//! The equation that a hash stands for. All of this is part of the file formats.

use crate::filter::hash::{remix, scale, seed};

/// The slots of a block. An equation spans as many, so it touches at most two blocks.
pub(super) const BLOCK_SLOTS: usize = 64;

const COEFFICIENT_MULTIPLIER: u64 = 0xBF58_476D_1CE4_E5B9;
const FINGERPRINT_MULTIPLIER: u64 = 0x94D0_49BB_1331_11EB;

/// Bit `i` says whether slot `start + i` is part of the equation. The start itself always is.
#[inline(always)]
pub(super) fn coefficients(hash: u64) -> u64 {
    hash.wrapping_mul(COEFFICIENT_MULTIPLIER) | 1
}

/// The coefficients as masks for the start's block and for the block after it.
#[inline(always)]
pub(super) fn block_masks(start: usize, hash: u64) -> [u64; 2] {
    let coefficients = coefficients(hash);
    let offset = start % BLOCK_SLOTS;
    // The second mask takes two shifts, as a single one by 64 would overflow.
    [coefficients << offset, coefficients >> 1 >> (BLOCK_SLOTS - 1 - offset)]
}

/// Bit `c` is what the equation's slots must XOR to in column `c`.
#[inline(always)]
pub(super) fn fingerprint(hash: u64) -> u64 {
    // The high half of a product is the better mixed, so it serves the first columns.
    hash.wrapping_mul(FINGERPRINT_MULTIPLIER).rotate_right(32)
}

/// The hash that a key has in the next layer, once it is bumped out of `layer`.
#[inline(always)]
pub(super) fn bumped_hash(hash: u64, layer: usize) -> u64 {
    remix(hash, seed(layer as u64 + 1))
}

/// A key's start within a last layer of `blocks` blocks, and the hash of its equation there.
#[inline(always)]
pub(super) fn last_layer_start(hash: u64, attempt: u8, blocks: usize) -> (usize, u64) {
    let hash = remix(hash, seed(attempt.into()));
    (scale(hash, last_layer_starts(blocks)), hash)
}

/// How many slots of the last layer can be a start. An equation must end within the filter.
#[inline(always)]
pub(super) fn last_layer_starts(blocks: usize) -> usize {
    blocks * BLOCK_SLOTS - (BLOCK_SLOTS - 1)
}
