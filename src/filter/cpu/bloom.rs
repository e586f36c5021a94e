//! Testing a Bloom block, with AVX2 where the processor has it.

use super::Cpu;
use crate::filter::block::{self, Block};

/// Tests Bloom blocks with a fixed number of probes.
///
/// Every instruction counts here: the shorter a query, the more cache misses a processor overlaps.
#[derive(Clone, Copy)]
pub(in crate::filter) struct Prober {
    pub(in crate::filter) cpu: Cpu,
    pub(in crate::filter) probes: u32,
    #[cfg(target_arch = "x86_64")]
    lanes: x86::Lanes,
}

impl Prober {
    pub(in crate::filter) fn new(cpu: Cpu, probes: u32) -> Self {
        Self {
            cpu,
            probes,
            #[cfg(target_arch = "x86_64")]
            lanes: x86::lanes(probes),
        }
    }

    /// Whether every probe of `hash` is set in `block`.
    #[inline(always)]
    pub(in crate::filter) fn contains(&self, block: &Block, hash: u64) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            if self.cpu.avx2 {
                // SAFETY: the processor has the features.
                return unsafe {
                    if self.probes <= block::LANES {
                        x86::probe_lanes(block, hash, &self.lanes)
                    } else {
                        x86::probe_all(block, hash, self.probes)
                    }
                };
            }
            std::hint::cold_path();
        }
        block::contains(block, hash, self.probes)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use crate::filter::block::{Block, LANES, MULTIPLIERS, POSITION_SHIFT, STEP};

    /// 1 in each lane that holds a probe, 0 in the others.
    pub(super) type Lanes = [u32; LANES as usize];

    #[inline]
    pub(super) fn lanes(probes: u32) -> Lanes {
        std::array::from_fn(|lane| u32::from((lane as u32) < probes))
    }

    /// Tests any number of probes, eight at a time.
    #[target_feature(enable = "avx2")]
    pub(super) fn probe_all(block: &Block, mut hash: u64, mut probes: u32) -> bool {
        while probes > LANES {
            if !probe_lanes(block, hash, &[1; LANES as usize]) {
                return false;
            }
            hash = hash.wrapping_mul(STEP);
            probes -= LANES;
        }
        probe_lanes(block, hash, &lanes(probes))
    }

    /// Tests up to eight probes at once.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn probe_lanes(block: &Block, hash: u64, lanes: &Lanes) -> bool {
        let word = hash.wrapping_mul(STEP);
        let [low, high]: [__m256i; 2] = cast(*block);
        // A product's top bit picks the half block, the next three a word, the next five a bit.
        let products = _mm256_mullo_epi32(_mm256_set1_epi64x(word as i64), cast(MULTIPLIERS));
        let index = _mm256_srli_epi32::<{ POSITION_SHIFT as i32 + 5 }>(products);
        let bit = _mm256_and_si256(_mm256_srli_epi32::<{ POSITION_SHIFT as i32 }>(products), _mm256_set1_epi32(31));
        let words = _mm256_blendv_ps(
            cast(_mm256_permutevar8x32_epi32(low, index)),
            cast(_mm256_permutevar8x32_epi32(high, index)),
            cast(products),
        );
        _mm256_testc_si256(cast(words), _mm256_sllv_epi32(cast(*lanes), bit)) == 1
    }
}
