//! Where a Ribbon filter keeps its bits, and where a key's equation starts.
//!
//! Slots come in blocks of 64, and a little-endian `u64` word holds one column of one block. Every
//! block has `words / blocks` columns. The last `words % blocks` blocks are *wide*: they have one
//! more, which is how a filter takes a fractional number of bits a key. The bytes are:
//!
//! ```text
//! head    block by block, the first four columns; only in a table's filter
//! tail    block by block, the remaining columns
//! codes   two bits for each bucket of every layer but the last
//! ```
//!
//! [`RibbonGeometry::new`] checks the invariants that keep every query within the bytes:
//!
//! - Every layer before the last is a whole number of buckets, and at least one.
//! - No block has more columns than a fingerprint has bits.
//! - No block is narrower than one before it, so an equation finds its columns in both its blocks.

use super::bucket::{self, BUCKET_BLOCKS};
use super::equation::{BLOCK_SLOTS, bumped_hash, last_layer_start, last_layer_starts};
use crate::filter::hash::scale;

pub(in crate::filter) const MAX_LAYERS: usize = 4;
pub(super) const WORD_BYTES: usize = 8;
/// These columns alone turn away 15 absent keys in 16, so a table keeps them apart, in the CPU's cache.
pub(super) const HEAD_COLUMNS: usize = 4;

/// The two uses of a Ribbon filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::filter) enum Variant {
    Table,
    Standalone,
}

impl Variant {
    pub(super) const fn max_columns(self) -> usize {
        match self {
            Self::Table => u32::BITS as usize,
            Self::Standalone => u64::BITS as usize,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::filter) struct RibbonGeometry {
    /// Unused layers come last and have no blocks.
    pub(in crate::filter) layer_blocks: [u32; MAX_LAYERS],
    pub(in crate::filter) words: u64,
    /// Which seed solved the last layer.
    pub(in crate::filter) attempt: u8,
    // The rest follows from the above and the variant. It is kept to spare queries a division.
    last_layer: u8,
    columns: u8,
    head_columns: u8,
    blocks: u32,
    narrow_blocks: u32,
}

impl RibbonGeometry {
    /// `None` if the numbers describe no possible filter.
    pub(in crate::filter) fn new(
        variant: Variant,
        layer_blocks: [u32; MAX_LAYERS],
        attempt: u8,
        words: u64,
    ) -> Option<Self> {
        let last_layer = layer_blocks.iter().rposition(|&blocks| blocks > 0)?;
        let is_whole_buckets = |&blocks: &u32| blocks > 0 && (blocks as usize).is_multiple_of(BUCKET_BLOCKS);
        if !layer_blocks[..last_layer].iter().all(is_whole_buckets) {
            return None;
        }
        let blocks = layer_blocks.iter().try_fold(0u32, |sum, &blocks| sum.checked_add(blocks))?;
        // On a 32-bit platform, the positions of the bits could overflow.
        let max_bits = (blocks as usize).checked_mul(BLOCK_SLOTS * variant.max_columns())?;
        if words == 0 || words > (max_bits / BLOCK_SLOTS) as u64 {
            return None;
        }
        let columns = (words / u64::from(blocks)) as u8;
        let wide_blocks = (words % u64::from(blocks)) as u32;
        let head_columns = match variant {
            Variant::Table => columns.min(HEAD_COLUMNS as u8),
            Variant::Standalone => 0,
        };
        let narrow_blocks = blocks - wide_blocks;
        Some(Self {
            layer_blocks,
            words,
            attempt,
            last_layer: last_layer as u8,
            columns,
            head_columns,
            blocks,
            narrow_blocks,
        })
    }

    pub(in crate::filter) fn bytes(&self) -> u64 {
        let bumping_blocks = self.blocks - self.layer_blocks[self.last_layer()];
        let code_bytes = bucket::code_bytes(bumping_blocks as usize / BUCKET_BLOCKS);
        (self.codes_offset() + code_bytes) as u64
    }

    /// The false-positive rate, taking every start to be as likely as any other.
    pub(in crate::filter) fn rate(&self) -> f64 {
        let starts = last_layer_starts(self.blocks());
        let narrow_starts = (self.narrow_blocks as usize * BLOCK_SLOTS).min(starts);
        let narrow_share = narrow_starts as f64 / starts as f64;
        let wide_rate = 1.0 / (2u128 << self.columns) as f64;
        wide_rate * (1.0 + narrow_share)
    }

    /// A table's filter without its last column, be that whole or partial.
    pub(in crate::filter) fn narrowed(&self) -> Option<Self> {
        let blocks = u64::from(self.blocks);
        let columns = (self.words - 1) / blocks;
        Self::new(Variant::Table, self.layer_blocks, self.attempt, columns * blocks)
    }

    /// Copies from a wider filter what this geometry keeps of it.
    pub(in crate::filter) fn shrink(&self, wider: &Self, source: &[u8], target: &mut [u8]) {
        debug_assert!(self.layer_blocks == wider.layer_blocks && self.words <= wider.words);
        target[self.codes_offset()..].copy_from_slice(wider.codes(source));
        let source = source.as_chunks::<WORD_BYTES>().0;
        let target = target.as_chunks_mut().0;
        for block in 0..self.blocks() {
            for column in 0..self.columns_of(block) {
                target[self.word_index(block, column)] = source[wider.word_index(block, column)];
            }
        }
    }

    /// Follows the bumps to a key's start, and to the hash of its equation there.
    #[inline(always)]
    pub(super) fn locate(&self, bytes: &[u8], mut hash: u64) -> (usize, u64) {
        let mut first_slot = 0;
        for layer in 0..self.last_layer() {
            let start = first_slot + scale(hash, self.slots_of(layer));
            if !bucket::is_bumped(self.codes(bytes), start) {
                return (start, hash);
            }
            first_slot += self.slots_of(layer);
            hash = bumped_hash(hash, layer);
        }
        let (start, hash) = last_layer_start(hash, self.attempt, self.layer_blocks[self.last_layer()] as usize);
        (first_slot + start, hash)
    }

    #[inline(always)]
    pub(super) fn last_layer(&self) -> usize {
        self.last_layer.into()
    }

    #[inline(always)]
    pub(super) fn slots_of(&self, layer: usize) -> usize {
        self.layer_blocks[layer] as usize * BLOCK_SLOTS
    }

    #[inline(always)]
    pub(super) fn blocks(&self) -> usize {
        self.blocks as usize
    }

    #[inline(always)]
    pub(super) fn codes_offset(&self) -> usize {
        self.words as usize * WORD_BYTES
    }

    #[inline(always)]
    pub(super) fn codes<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.codes_offset()..]
    }

    #[inline(always)]
    pub(super) fn head_columns(&self) -> usize {
        self.head_columns.into()
    }

    #[inline(always)]
    pub(super) fn columns_of(&self, block: usize) -> usize {
        let is_wide = block >= self.narrow_blocks as usize;
        usize::from(self.columns) + usize::from(is_wide)
    }

    /// The word that holds a block's first column after the head.
    #[inline(always)]
    pub(super) fn tail_index(&self, block: usize) -> usize {
        let head_words = self.blocks() * self.head_columns();
        let narrow_tail = usize::from(self.columns) - self.head_columns();
        let wide_blocks_before = block.saturating_sub(self.narrow_blocks as usize);
        head_words + block * narrow_tail + wide_blocks_before
    }

    #[inline(always)]
    pub(super) fn word_index(&self, block: usize, column: usize) -> usize {
        let head = self.head_columns();
        if column < head { block * head + column } else { self.tail_index(block) + column - head }
    }
}
