//! A table's Bloom filter: bare 64-byte blocks, with no header.
//!
//! ```text
//! x     = remix(hash, seed(salt))
//! block = scale(x, blocks) * kept / 16       and its probes are those of x
//! ```
//!
//! `kept` is 16 as stored. Lowering it shrinks the filter: neighbouring blocks that come to share a
//! number are OR-ed. That is called *folding*. It only ever sets bits, so it loses no key.

use super::block::{self, BLOCK_BITS, BLOCK_BYTES, Block, MAX_PROBES};
use super::cpu::Cpu;
use super::hash::{remix, scale};
use super::rate::{best_probes, block_rate};
use crate::error::Result;
use crate::memory::{Pages, prefetch};

/// How many keys ahead of the one being inserted a block is prefetched.
const LOOKAHEAD_KEYS: usize = 16;

/// A filter shrinks in steps of its stored size divided by this.
const PARTS: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BloomGeometry {
    /// The blocks as stored.
    pub(super) blocks: u32,
    pub(super) probes: u8,
    /// How many parts are left.
    kept: u8,
}

impl BloomGeometry {
    pub(super) fn new(blocks: u32, probes: u8) -> Option<Self> {
        let is_valid = blocks > 0 && (1..=MAX_PROBES).contains(&probes.into());
        is_valid.then_some(Self { blocks, probes, kept: PARTS })
    }

    pub(super) fn bytes(self) -> u64 {
        let last_block = self.resident(u64::from(self.blocks) - 1);
        (last_block + 1) * BLOCK_BYTES as u64
    }

    pub(super) fn rate(self, keys: u64) -> f64 {
        let stored = u64::from(self.blocks);
        let resident = self.bytes() / BLOCK_BYTES as u64;
        let share = |blocks: u64| blocks as f64 / stored as f64;
        let rate = |group: u64| block_rate(keys, share(group), self.probes.into());
        // Each resident block is a group of stored ones. Large groups have one more than small ones.
        let group = stored / resident;
        let large_groups = stored % resident;
        if large_groups == 0 {
            return rate(group);
        }
        let small_share = share((resident - large_groups) * group);
        let large_share = share(large_groups * (group + 1));
        small_share * rate(group) + large_share * rate(group + 1)
    }

    /// The next smaller geometry.
    pub(super) fn folded(self) -> Option<Self> {
        (1..self.kept).rev().map(|kept| Self { kept, ..self }).find(|smaller| smaller.bytes() < self.bytes())
    }

    /// The block in memory that holds a stored one.
    #[inline(always)]
    fn resident(self, stored: u64) -> u64 {
        stored * u64::from(self.kept) / u64::from(PARTS)
    }

    #[inline(always)]
    fn index(self, mixed: u64) -> usize {
        self.resident(scale(mixed, self.blocks as usize) as u64) as usize
    }

    #[inline(always)]
    pub(super) fn block(self, bytes: &[u8], mixed: u64) -> &Block {
        &bytes.as_chunks().0[self.index(mixed)]
    }

    /// Folds the bytes of an unfolded filter into this geometry.
    pub(super) fn shrink(self, stored: &[u8], target: &mut [u8]) {
        debug_assert_eq!(stored.len(), self.blocks as usize * BLOCK_BYTES);
        for (index, source) in stored.chunks_exact(BLOCK_BYTES).enumerate() {
            let offset = self.resident(index as u64) as usize * BLOCK_BYTES;
            block::merge(&mut target[offset..], source);
        }
    }
}

pub(super) fn build(cpu: Cpu, hashes: &[u64], seed: u64, bits_per_key: f64) -> Result<(BloomGeometry, Pages)> {
    let bits = hashes.len() as f64 * bits_per_key;
    let count = ((bits / BLOCK_BITS as f64).round() as u32).max(1);
    let (probes, _) = best_probes(hashes.len() as u64, count.into());
    let geometry = BloomGeometry { blocks: count, probes: probes as u8, kept: PARTS };
    let mut bytes = Pages::zeroed(geometry.bytes() as usize)?;
    let blocks = bytes.as_chunks_mut().0;
    cpu.run(
        #[inline(always)]
        || {
            for (at, &hash) in hashes.iter().enumerate() {
                if let Some(&ahead) = hashes.get(at + LOOKAHEAD_KEYS) {
                    prefetch(&blocks[geometry.index(remix(ahead, seed))]);
                }
                let mixed = remix(hash, seed);
                block::insert(&mut blocks[geometry.index(mixed)], mixed, probes);
            }
        },
    );
    Ok((geometry, bytes))
}
