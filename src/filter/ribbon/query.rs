//! Asking a Ribbon filter.

use super::layout::{
    BLOCK_SLOTS, BUCKET_SLOTS, CODE_BITS, CODES_PER_BYTE, HEAD_COLUMNS, Layout, THRESHOLDS, WORD_BYTES, bump,
    coefficients, fingerprint, last_layer_start,
};
use crate::filter::cpu::Cpu;
use crate::filter::hash::scale;
use crate::memory::prefetch;

type Word = [u8; WORD_BYTES];

/// A key's coefficients, cut at the border between the two blocks that they span.
struct Window {
    masks: [u64; 2],
}

impl Window {
    #[inline(always)]
    fn new(start: usize, mixed: u64) -> Self {
        let spread = u128::from(coefficients(mixed)) << (start % BLOCK_SLOTS);
        Self { masks: [spread as u64, (spread >> 64) as u64] }
    }

    /// Whether the selected slots XOR to `expected` in each of the columns given for the two blocks.
    /// Stopping at the first mismatch would cost a mispredicted branch, more than the rest do.
    #[inline(always)]
    fn matches(&self, first: &[Word], second: &[Word], expected: u32) -> bool {
        let mut mismatch = 0;
        for (column, (first, second)) in first.iter().zip(second).enumerate() {
            let selected = u64::from_le_bytes(*first) & self.masks[0] ^ u64::from_le_bytes(*second) & self.masks[1];
            mismatch |= selected.count_ones() ^ expected >> column;
        }
        mismatch & 1 == 0
    }
}

impl Layout {
    #[inline(always)]
    pub(in crate::filter) fn contains(&self, cpu: Cpu, bytes: &[u8], mixed: u64) -> bool {
        // Two functions, so that the one which turns nearly all absent keys away stays short.
        let rejected = cpu.run(
            #[inline(always)]
            move || self.rejects_quickly(bytes, mixed),
        );
        !rejected
            && cpu.run(
                #[inline(always)]
                move || self.satisfies(bytes, mixed),
            )
    }

    /// Prefetches the head words of a key that is not bumped.
    #[inline]
    pub(in crate::filter) fn prefetch(&self, bytes: &[u8], mixed: u64) {
        let block = self.start(0, 0, mixed) / BLOCK_SLOTS;
        let heads = [block, block + 1].map(|block| bytes.get(block * self.head_columns() * WORD_BYTES));
        heads.into_iter().flatten().for_each(prefetch);
    }

    /// Covers only the usual case: a full head, and a key that stays in the first layer.
    #[inline(always)]
    fn rejects_quickly(&self, bytes: &[u8], mixed: u64) -> bool {
        let start = self.start(0, 0, mixed);
        if self.last_layer == 0 || self.head_columns() < HEAD_COLUMNS || self.is_bumped(bytes, start) {
            return false;
        }
        let heads = bytes.as_chunks().0.as_chunks::<HEAD_COLUMNS>().0;
        let block = start / BLOCK_SLOTS;
        let Some([first, second]) = heads.get(block..block + 2) else { return false };
        !Window::new(start, mixed).matches(first, second, fingerprint(mixed))
    }

    #[inline(always)]
    fn satisfies(&self, bytes: &[u8], mixed: u64) -> bool {
        let (start, mixed) = self.locate(bytes, mixed);
        let (window, expected) = (Window::new(start, mixed), fingerprint(mixed));
        let words = bytes.as_chunks().0;
        let blocks = [start / BLOCK_SLOTS, start.div_ceil(BLOCK_SLOTS)];
        let head = self.head_columns();
        let tail = self.columns_of(blocks[0]) - head;
        let heads = blocks.map(|block| &words[block * head..][..head]);
        let tails = blocks.map(|block| &words[self.tail_index(block)..][..tail]);
        window.matches(heads[0], heads[1], expected) && window.matches(tails[0], tails[1], expected >> head)
    }

    /// Follows the bumps to a key's start slot and the hash of its equation.
    #[inline(always)]
    fn locate(&self, bytes: &[u8], mut mixed: u64) -> (usize, u64) {
        let (mut first, last_layer) = (0, usize::from(self.last_layer));
        for layer in 0..last_layer {
            let start = self.start(layer, first, mixed);
            if !self.is_bumped(bytes, start) {
                return (start, mixed);
            }
            first += self.layer_blocks[layer] as usize * BLOCK_SLOTS;
            mixed = bump(mixed, layer);
        }
        let (start, mixed) = last_layer_start(mixed, self.attempt, self.layer_blocks[last_layer] as usize);
        (first + start, mixed)
    }

    /// A key's start in a bumping layer that begins at slot `first`.
    #[inline(always)]
    fn start(&self, layer: usize, first: usize, mixed: u64) -> usize {
        first + scale(mixed, self.layer_blocks[layer] as usize * BLOCK_SLOTS)
    }

    #[inline(always)]
    fn is_bumped(&self, bytes: &[u8], start: usize) -> bool {
        let bucket = start / BUCKET_SLOTS;
        let codes = bytes[self.codes_offset() + bucket / CODES_PER_BYTE];
        let code = usize::from(codes >> (bucket % CODES_PER_BYTE * CODE_BITS)) % THRESHOLDS.len();
        start % BUCKET_SLOTS < usize::from(THRESHOLDS[code])
    }
}
