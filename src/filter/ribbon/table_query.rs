//! Asking a table's Ribbon filter about one key.
//!
//! 1. If the key stays in the first layer, test the four head columns. Most absent keys end here.
//! 2. Otherwise follow the bumps to the key's start, and test every column.

use super::bucket::{code_index, is_bumped_by};
use super::equation::{BLOCK_SLOTS, block_masks, fingerprint};
use super::geometry::{HEAD_COLUMNS, RibbonGeometry, WORD_BYTES};
use crate::filter::cpu::Cpu;
use crate::filter::hash::scale;
use crate::memory;

type Word = [u8; WORD_BYTES];

#[inline(always)]
pub(in crate::filter) fn contains(cpu: Cpu, geometry: &RibbonGeometry, bytes: &[u8], hash: u64) -> bool {
    // The steps are compiled as two functions, so that the one that nearly always decides stays short.
    let is_rejected = cpu.run(
        #[inline(always)]
        move || head_rejects(geometry, bytes, hash),
    );
    !is_rejected
        && cpu.run(
            #[inline(always)]
            move || all_columns_match(geometry, bytes, hash),
        )
}

/// Prefetches the head words of a key that is not bumped.
#[inline]
pub(in crate::filter) fn prefetch(geometry: &RibbonGeometry, bytes: &[u8], hash: u64) {
    let block = scale(hash, geometry.slots_of(0)) / BLOCK_SLOTS;
    let head_bytes = geometry.head_columns() * WORD_BYTES;
    let heads = [block, block + 1].map(|block| bytes.get(block * head_bytes));
    heads.into_iter().flatten().for_each(memory::prefetch);
}

/// Covers only the usual case: a full head, and a key that stays in the first layer.
#[inline(always)]
fn head_rejects(geometry: &RibbonGeometry, bytes: &[u8], hash: u64) -> bool {
    if geometry.last_layer() == 0 || geometry.head_columns() < HEAD_COLUMNS {
        return false;
    }
    let start = scale(hash, geometry.slots_of(0));
    if is_bumped_by(bytes[geometry.codes_offset() + code_index(start)], start) {
        return false;
    }
    let heads = bytes.as_chunks().0.as_chunks::<HEAD_COLUMNS>().0;
    let block = start / BLOCK_SLOTS;
    let Some([first, second]) = heads.get(block..block + 2) else { return false };
    !columns_match([first, second], block_masks(start, hash), fingerprint(hash))
}

#[inline(always)]
fn all_columns_match(geometry: &RibbonGeometry, bytes: &[u8], hash: u64) -> bool {
    let (start, hash) = geometry.locate(bytes, hash);
    let masks = block_masks(start, hash);
    let expected = fingerprint(hash);
    // An equation that starts a block lies within it, and there may be no block after it.
    let blocks = [start / BLOCK_SLOTS, start.div_ceil(BLOCK_SLOTS)];
    let head_columns = geometry.head_columns();
    let tail_columns = geometry.columns_of(blocks[0]) - head_columns;
    let words = bytes.as_chunks().0;
    let heads = blocks.map(|block| &words[block * head_columns..][..head_columns]);
    let tails = blocks.map(|block| &words[geometry.tail_index(block)..][..tail_columns]);
    columns_match(heads, masks, expected) && columns_match(tails, masks, expected >> head_columns)
}

/// Whether the masked slots of two blocks XOR to `expected` in each of the given columns.
#[inline(always)]
fn columns_match([first, second]: [&[Word]; 2], masks: [u64; 2], expected: u64) -> bool {
    // Stopping at the first mismatch would cost a mispredicted branch, which is slower than going on.
    let mut mismatch = 0;
    for (column, (first, second)) in first.iter().zip(second).enumerate() {
        let selected = (u64::from_le_bytes(*first) & masks[0]) ^ (u64::from_le_bytes(*second) & masks[1]);
        mismatch |= selected.count_ones() ^ (expected as u32 >> column);
    }
    mismatch & 1 == 0
}
