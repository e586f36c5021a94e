//! Where a Ribbon filter keeps its bits, and the equation that a hash stands for.
//!
//! Slots come in blocks of 64, and a little-endian `u64` word holds one column of one block. Every
//! block has `words / blocks` columns, and the last `words % blocks` blocks have one more.
//!
//! ```text
//! head    block by block, the first min(4, words / blocks) columns
//! tail    block by block, the remaining columns
//! codes   two bits for each bucket of 128 slots, low bits first
//! ```
//!
//! The head alone turns away 15 absent keys in 16, so it is kept apart to stay in the CPU's cache.
//!
//! ```text
//! x            = remix(hash, seed(salt)) for layer 0, remix(x, seed(layer)) for each later one,
//!                and in the last layer once more remix(x, seed(attempt))
//! start        = the layer's first slot + scale(x, its slots; 63 fewer in the last layer)
//! bumped       = start % 128 < THRESHOLDS[code of bucket start / 128], never in the last layer
//! coefficients = x * COEFFICIENT_MULTIPLIER | 1            bit i selects slot start + i
//! fingerprint  = x * FINGERPRINT_MULTIPLIER >> 32          bit c belongs to column c
//! ```

use crate::filter::hash::{remix, scale, seed};

pub(in crate::filter) const MAX_COLUMNS: usize = 32;
pub(super) const MAX_LAYERS: usize = 4;
pub(super) const BLOCK_SLOTS: usize = 64;
pub(super) const BUCKET_SLOTS: usize = 128;
pub(super) const BUCKET_BLOCKS: usize = BUCKET_SLOTS / BLOCK_SLOTS;
pub(super) const HEAD_COLUMNS: usize = 4;
pub(super) const WORD_BYTES: usize = 8;
pub(super) const CODE_BITS: usize = 2;
pub(super) const CODES_PER_BYTE: usize = 8 / CODE_BITS;

/// For each code, how many of a bucket's leading slots have their keys bumped.
pub(super) const THRESHOLDS: [u8; 1 << CODE_BITS] = [0, 18, 40, BUCKET_SLOTS as u8];

const COEFFICIENT_MULTIPLIER: u64 = 0xBF58_476D_1CE4_E5B9;
const FINGERPRINT_MULTIPLIER: u64 = 0x94D0_49BB_1331_11EB;

#[inline(always)]
pub(super) fn coefficients(mixed: u64) -> u64 {
    mixed.wrapping_mul(COEFFICIENT_MULTIPLIER) | 1
}

#[inline(always)]
pub(super) fn fingerprint(mixed: u64) -> u32 {
    (mixed.wrapping_mul(FINGERPRINT_MULTIPLIER) >> 32) as u32
}

/// The hash of a key that is bumped out of `layer`.
#[inline(always)]
pub(super) fn bump(mixed: u64, layer: usize) -> u64 {
    remix(mixed, seed(layer as u64 + 1))
}

/// A key's start within a last layer of `blocks` blocks, and the hash of its equation there.
#[inline(always)]
pub(super) fn last_layer_start(mixed: u64, attempt: u8, blocks: usize) -> (usize, u64) {
    let mixed = remix(mixed, seed(attempt.into()));
    (scale(mixed, blocks * BLOCK_SLOTS - (BLOCK_SLOTS - 1)), mixed)
}

/// The bytes of codes for the blocks of all layers but the last.
pub(super) fn code_bytes(bumping_blocks: usize) -> usize {
    (bumping_blocks / BUCKET_BLOCKS).div_ceil(CODES_PER_BYTE)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::filter) struct Layout {
    /// Unused layers come last and have no blocks.
    pub(in crate::filter) layer_blocks: [u32; MAX_LAYERS],
    pub(in crate::filter) words: u64,
    /// Which seed solved the last layer.
    pub(in crate::filter) attempt: u8,
    // The rest follows from the above, and spares queries a division.
    pub(super) last_layer: u8,
    columns: u8,
    blocks: u32,
    narrow_blocks: u32,
}

impl Layout {
    pub(in crate::filter) fn new(layer_blocks: [u32; MAX_LAYERS], attempt: u8, words: u64) -> Option<Self> {
        let last_layer = layer_blocks.iter().rposition(|&blocks| blocks > 0)?;
        let blocks = layer_blocks.iter().try_fold(0u32, |sum, &blocks| sum.checked_add(blocks))?;
        let whole_buckets = |&blocks: &u32| blocks > 0 && (blocks as usize).is_multiple_of(BUCKET_BLOCKS);
        let sound = layer_blocks[..last_layer].iter().all(whole_buckets)
            && (blocks as usize).checked_mul(BLOCK_SLOTS * MAX_COLUMNS).is_some()
            && (1..=u64::from(blocks) * MAX_COLUMNS as u64).contains(&words);
        sound.then(|| Self {
            layer_blocks,
            words,
            attempt,
            last_layer: last_layer as u8,
            columns: (words / u64::from(blocks)) as u8,
            blocks,
            narrow_blocks: blocks - (words % u64::from(blocks)) as u32,
        })
    }

    pub(in crate::filter) fn bytes(&self) -> u64 {
        let bumping_blocks = self.blocks - self.layer_blocks[usize::from(self.last_layer)];
        (self.codes_offset() + code_bytes(bumping_blocks as usize)) as u64
    }

    pub(in crate::filter) fn rate(&self) -> f64 {
        let starts = self.blocks() * BLOCK_SLOTS - (BLOCK_SLOTS - 1);
        let narrow = (self.narrow_blocks as usize * BLOCK_SLOTS).min(starts) as f64 / starts as f64;
        (1.0 + narrow) / (2u64 << self.columns) as f64
    }

    /// Without the last column, be it whole or partial.
    pub(in crate::filter) fn narrowed(&self) -> Option<Self> {
        let blocks = u64::from(self.blocks);
        Self::new(self.layer_blocks, self.attempt, (self.words - 1) / blocks * blocks)
    }

    /// Copies from a wider filter what this layout keeps of it.
    pub(in crate::filter) fn shrink(&self, from: &Self, stored: &[u8], target: &mut [u8]) {
        target[self.codes_offset()..].copy_from_slice(&stored[from.codes_offset()..]);
        let (source, target) = (stored.as_chunks::<WORD_BYTES>().0, target.as_chunks_mut().0);
        for block in 0..self.blocks() {
            for column in 0..self.columns_of(block) {
                target[self.word_index(block, column)] = source[from.word_index(block, column)];
            }
        }
    }

    pub(super) fn blocks(&self) -> usize {
        self.blocks as usize
    }

    #[inline(always)]
    pub(super) fn codes_offset(&self) -> usize {
        self.words as usize * WORD_BYTES
    }

    #[inline(always)]
    pub(super) fn head_columns(&self) -> usize {
        usize::from(self.columns).min(HEAD_COLUMNS)
    }

    #[inline(always)]
    pub(super) fn columns_of(&self, block: usize) -> usize {
        usize::from(self.columns) + usize::from(block >= self.narrow_blocks as usize)
    }

    #[inline(always)]
    pub(super) fn tail_index(&self, block: usize) -> usize {
        let head = self.head_columns();
        let wide_before = block.saturating_sub(self.narrow_blocks as usize);
        self.blocks() * head + block * (usize::from(self.columns) - head) + wide_before
    }

    #[inline(always)]
    pub(super) fn word_index(&self, block: usize, column: usize) -> usize {
        let head = self.head_columns();
        if column < head { block * head + column } else { self.tail_index(block) + column - head }
    }
}
