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

/// Tests Bloom blocks with a fixed number of probes.
///
/// Every instruction counts here: the shorter a query, the more cache misses a processor overlaps.
#[derive(Clone, Copy)]
pub(super) struct Prober {
    pub(super) cpu: Cpu,
    pub(super) probes: u32,
    #[cfg(target_arch = "x86_64")]
    lanes: x86::Lanes,
}

impl Prober {
    pub(super) fn new(cpu: Cpu, probes: u32) -> Self {
        Self {
            cpu,
            probes,
            #[cfg(target_arch = "x86_64")]
            lanes: x86::lanes(probes),
        }
    }

    /// Whether every probe of `hash` is set in `block`.
    #[inline(always)]
    pub(super) fn contains(&self, block: &Block, hash: u64) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            if self.cpu.avx2 {
                // SAFETY: the processor has the features.
                return unsafe {
                    if self.probes <= block::LANES {
                        x86::step(block, hash, &self.lanes)
                    } else {
                        x86::steps(block, hash, self.probes)
                    }
                };
            }
            std::hint::cold_path();
        }
        block::contains(block, hash, self.probes)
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

    /// 1 in each lane that holds a probe, 0 in the others.
    pub(super) type Lanes = [u32; LANES as usize];

    #[inline]
    pub(super) fn lanes(probes: u32) -> Lanes {
        std::array::from_fn(|lane| u32::from((lane as u32) < probes))
    }

    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    pub(super) fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    /// More probes than one step tests.
    #[target_feature(enable = "avx2")]
    pub(super) fn steps(block: &Block, mut hash: u64, mut probes: u32) -> bool {
        while probes > LANES {
            if !step(block, hash, &[1; LANES as usize]) {
                return false;
            }
            (hash, probes) = (hash.wrapping_mul(STEP), probes - LANES);
        }
        step(block, hash, &lanes(probes))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn step(block: &Block, hash: u64, lanes: &Lanes) -> bool {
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
