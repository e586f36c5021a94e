//! Faster instructions, chosen at run time. Every path gives the same answers.
//!
//! Safety argument: the only unsafe acts are calls to functions compiled for AVX2, BMI and POPCNT.
//! They are made only through a [`Cpu`] whose private flag `detect` set on finding all of those.
//! The functions themselves are safe code.
#![allow(unsafe_code)]

use super::block::{self, Block};

/// What this processor can do. Each filter keeps a copy, so that a query tests one byte at hand.
#[derive(Clone, Copy)]
pub(super) struct Cpu {
    #[cfg(target_arch = "x86_64")]
    avx2: bool,
}

impl Cpu {
    #[cfg(test)]
    pub(super) const PORTABLE: Self = Self {
        #[cfg(target_arch = "x86_64")]
        avx2: false,
    };

    pub(super) fn detect() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            avx2: is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("popcnt"),
        }
    }

    /// Whether every probe of `hash` is set in `block`.
    #[inline(always)]
    pub(super) fn block_contains(self, block: &Block, hash: u64, probes: u32) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            if self.avx2 {
                // SAFETY: the processor has the features.
                return unsafe { x86::block_contains(block, hash, probes) };
            }
            std::hint::cold_path();
        }
        block::contains(block, hash, probes)
    }

    /// Runs `work` compiled for the faster instructions, as far as it is marked `#[inline(always)]`.
    #[inline(always)]
    pub(super) fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        {
            if self.avx2 {
                // SAFETY: the processor has the features.
                return unsafe { x86::run(work) };
            }
            out_of_line(work)
        }
        #[cfg(not(target_arch = "x86_64"))]
        work()
    }
}

/// Keeps the rarely used copy of the work out of its caller.
#[cfg(target_arch = "x86_64")]
#[cold]
#[inline(never)]
fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::block::{Block, LANES, MULTIPLIERS, POSITION_SHIFT, STEP};

    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    pub(super) fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn block_contains(block: &Block, hash: u64, probes: u32) -> bool {
        let [low, high]: [__m256i; 2] = cast(*block);
        let (mut word, mut left) = (hash, probes);
        loop {
            word = word.wrapping_mul(STEP);
            // A product's top bit picks the half block, the next three a word, the next five a bit.
            let products = _mm256_mullo_epi32(_mm256_set1_epi64x(word as i64), cast(MULTIPLIERS));
            let index = _mm256_srli_epi32::<{ POSITION_SHIFT as i32 + 5 }>(products);
            let words = _mm256_blendv_ps(
                cast(_mm256_permutevar8x32_epi32(low, index)),
                cast(_mm256_permutevar8x32_epi32(high, index)),
                cast(products),
            );
            let positions = _mm256_srli_epi32::<{ POSITION_SHIFT as i32 }>(products);
            let to_sign_bit = _mm256_andnot_si256(positions, _mm256_set1_epi32(31));
            let clear = !_mm256_movemask_ps(cast(_mm256_sllv_epi32(cast(words), to_sign_bit))) as u32;
            if left <= LANES {
                return clear & ((1 << left) - 1) == 0;
            }
            if clear as u8 != 0 {
                return false;
            }
            left -= LANES;
        }
    }
}
