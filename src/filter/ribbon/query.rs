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
    blocks: [usize; 2],
    masks: [u64; 2],
}

impl Window {
    #[inline(always)]
    fn new(start: usize, mixed: u64) -> Self {
        let spread = u128::from(coefficients(mixed)) << (start % BLOCK_SLOTS);
        Self {
            blocks: [start / BLOCK_SLOTS, start.div_ceil(BLOCK_SLOTS)],
            masks: [spread as u64, (spread >> 64) as u64],
        }
    }

    /// The XOR of the selected slots, for `count` columns whose words begin at `first` and `second`.
    #[inline(always)]
    fn sums(&self, words: &[Word], [first, second]: [usize; 2], count: usize) -> u64 {
        let columns = words[first..][..count].iter().zip(&words[second..][..count]);
        columns.rev().fold(0, |sums, (first, second)| {
            let selected = u64::from_le_bytes(*first) & self.masks[0] ^ u64::from_le_bytes(*second) & self.masks[1];
            sums << 1 | u64::from(selected.count_ones() & 1)
        })
    }
}

impl Layout {
    #[inline(always)]
    pub(in crate::filter) fn contains(&self, cpu: Cpu, bytes: &[u8], mixed: u64) -> bool {
        cpu.run(
            #[inline(always)]
            move || self.satisfies(bytes, mixed),
        )
    }

    /// Prefetches the head words. It reads the codes, which are few enough to stay cached.
    #[inline]
    pub(in crate::filter) fn prefetch(&self, bytes: &[u8], mixed: u64) {
        let (start, _) = self.locate(bytes, mixed);
        let block_bytes = self.head_columns() * WORD_BYTES;
        prefetch(&bytes[start / BLOCK_SLOTS * block_bytes]);
        prefetch(&bytes[start.div_ceil(BLOCK_SLOTS) * block_bytes]);
    }

    #[inline(always)]
    fn satisfies(&self, bytes: &[u8], mixed: u64) -> bool {
        let (start, mixed) = self.locate(bytes, mixed);
        let (window, expected) = (Window::new(start, mixed), u64::from(fingerprint(mixed)));
        let words = bytes.as_chunks().0;
        let head = self.head_columns();
        // Stopping after each column would cost a mispredicted branch, more than the whole head does.
        let sums = if head == HEAD_COLUMNS {
            window.sums(words, window.blocks.map(|block| block * HEAD_COLUMNS), HEAD_COLUMNS)
        } else {
            window.sums(words, window.blocks.map(|block| block * head), head)
        };
        if sums != expected & ((1 << head) - 1) {
            return false;
        }
        let tail = self.columns_of(window.blocks[0]) - head;
        window.sums(words, window.blocks.map(|block| self.tail_index(block)), tail)
            == expected >> head & ((1 << tail) - 1)
    }

    /// Follows the bumps to a key's start slot and the hash of its equation.
    #[inline(always)]
    fn locate(&self, bytes: &[u8], mut mixed: u64) -> (usize, u64) {
        let (mut first, last_layer) = (0, usize::from(self.last_layer));
        for layer in 0..last_layer {
            let slots = self.layer_blocks[layer] as usize * BLOCK_SLOTS;
            let start = first + scale(mixed, slots);
            let bucket = start / BUCKET_SLOTS;
            let codes = bytes[self.codes_offset() + bucket / CODES_PER_BYTE];
            let code = usize::from(codes >> (bucket % CODES_PER_BYTE * CODE_BITS)) % THRESHOLDS.len();
            if start % BUCKET_SLOTS >= usize::from(THRESHOLDS[code]) {
                return (start, mixed);
            }
            (first, mixed) = (first + slots, bump(mixed, layer));
        }
        let (start, mixed) = last_layer_start(mixed, self.attempt, self.layer_blocks[last_layer] as usize);
        (first + start, mixed)
    }
}
