//! A table's Bloom filter: bare 64-byte blocks, with no header.
//!
//! ```text
//! x     = remix(hash, seed(salt))
//! block = scale(x, blocks) >> folds       and its probes are those of x
//! ```
//!
//! A fold halves the filter by OR-ing each pair of neighbouring blocks. Stored filters have none.

use super::block::{self, BLOCK_BITS, BLOCK_BYTES, Block, MAX_PROBES};
use super::cpu::Cpu;
use super::hash::{remix, scale};
use super::rate::{best_probes, block_rate};
use crate::error::Result;
use crate::memory::{Pages, prefetch};

/// How many keys ahead of the one being inserted a block is prefetched.
const LOOKAHEAD_KEYS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Layout {
    /// The blocks before any fold.
    pub(super) blocks: u32,
    pub(super) probes: u8,
    folds: u8,
}

impl Layout {
    pub(super) fn new(blocks: u32, probes: u8) -> Option<Self> {
        (blocks > 0 && (1..=MAX_PROBES).contains(&probes.into())).then_some(Self { blocks, probes, folds: 0 })
    }

    pub(super) fn bytes(self) -> u64 {
        u64::from(self.blocks).div_ceil(1 << self.folds) * BLOCK_BYTES as u64
    }

    pub(super) fn rate(self, keys: u64) -> f64 {
        let blocks = u64::from(self.blocks);
        // The last block is made of fewer than the others, unless the count divides evenly.
        let (group, rest) = (1 << self.folds, blocks % (1 << self.folds));
        let share = |count: u64| count as f64 / blocks as f64;
        let rate = |count: u64| block_rate(keys, share(count), self.probes.into());
        share(blocks - rest) * rate(group) + share(rest) * rate(rest)
    }

    pub(super) fn folded(self) -> Option<Self> {
        (self.bytes() > BLOCK_BYTES as u64).then_some(Self { folds: self.folds + 1, ..self })
    }

    #[inline(always)]
    fn index(self, mixed: u64) -> usize {
        (scale(mixed, self.blocks as usize) as u64 >> self.folds) as usize
    }

    #[inline(always)]
    pub(super) fn block(self, bytes: &[u8], mixed: u64) -> &Block {
        &bytes.as_chunks().0[self.index(mixed)]
    }

    /// Folds the bytes of an unfolded filter into this layout.
    pub(super) fn shrink(self, stored: &[u8], target: &mut [u8]) {
        for (index, source) in stored.chunks_exact(BLOCK_BYTES).enumerate() {
            block::merge(&mut target[(index >> self.folds) * BLOCK_BYTES..], source);
        }
    }
}

pub(super) fn build(cpu: Cpu, hashes: &[u64], seed: u64, bits_per_key: f64) -> Result<(Layout, Pages)> {
    let count = ((hashes.len() as f64 * bits_per_key / BLOCK_BITS as f64).round() as u32).max(1);
    let (probes, _) = best_probes(hashes.len() as u64, count.into());
    let layout = Layout { blocks: count, probes: probes as u8, folds: 0 };
    let mut bytes = Pages::zeroed(layout.bytes() as usize)?;
    let blocks = bytes.as_chunks_mut().0;
    cpu.run(
        #[inline(always)]
        || {
            for (at, &hash) in hashes.iter().enumerate() {
                if let Some(&ahead) = hashes.get(at + LOOKAHEAD_KEYS) {
                    prefetch(&blocks[layout.index(remix(ahead, seed))]);
                }
                let mixed = remix(hash, seed);
                block::insert(&mut blocks[layout.index(mixed)], mixed, probes);
            }
        },
    );
    Ok((layout, bytes))
}
