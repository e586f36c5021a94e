//! Faster instructions, chosen at run time. Every path gives the same answers.
//!
//! Safety argument: the only unsafe acts are calls to functions compiled for AVX2, BMI and POPCNT,
//! each made after `x86::available` has found all of those. The functions themselves are safe code.
#![allow(unsafe_code)]

use super::block::{self, Block};

/// Whether every probe of `hash` is set in `block`.
#[inline(always)]
pub(super) fn block_contains(block: &Block, hash: u64, probes: u32) -> bool {
    #[cfg(target_arch = "x86_64")]
    if x86::available() {
        // SAFETY: the processor has the features.
        return unsafe { x86::block_contains(block, hash, probes) };
    }
    block::contains(block, hash, probes)
}

/// Runs `work` compiled for the faster instructions, as far as it is marked `#[inline(always)]`.
#[inline(always)]
pub(super) fn accelerated<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if x86::available() {
        // SAFETY: the processor has the features.
        return unsafe { x86::run(work) };
    }
    work()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::block::{Block, LANES, MULTIPLIERS, POSITION_SHIFT, STEP};

    #[inline(always)]
    pub(super) fn available() -> bool {
        is_x86_feature_detected!("avx2")
            & is_x86_feature_detected!("bmi1")
            & is_x86_feature_detected!("bmi2")
            & is_x86_feature_detected!("popcnt")
    }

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
            let bit = _mm256_srli_epi32::<27>(_mm256_slli_epi32::<4>(products));
            let clear =
                !_mm256_movemask_ps(cast(_mm256_sllv_epi32(cast(words), _mm256_xor_si256(bit, _mm256_set1_epi32(31)))))
                    as u32;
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
