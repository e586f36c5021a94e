//! Faster instructions, chosen at run time. Every path gives the same answers.
//!
//! Safety argument: the only unsafe acts in this module and its children are calls to functions
//! that are compiled for AVX2 or AVX-512. The functions themselves are safe code. Each call depends
//! on a private flag of a [`Cpu`], or on a [`Kernel`] made from one. Only [`Cpu::detect`] sets a
//! flag, and only if it finds every feature that those functions enable.
#![allow(unsafe_code)]

mod bloom;
mod ribbon;

pub(super) use bloom::Prober;
pub(super) use ribbon::{GROUP_KEYS, Kernel, STRIPE_BYTES, STRIPE_COLUMNS, Stripe};

/// What this processor can do. Each filter keeps a copy, so that a query need not load a global.
#[derive(Clone, Copy)]
pub(super) struct Cpu {
    #[cfg(target_arch = "x86_64")]
    avx2: bool,
    #[cfg(target_arch = "x86_64")]
    avx512: bool,
}

impl Cpu {
    #[cfg(target_arch = "x86_64")]
    pub(super) fn detect() -> Self {
        let avx2 = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        let avx512 = avx2
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vpopcntdq");
        Self { avx2, avx512 }
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub(super) fn detect() -> Self {
        Self {}
    }

    /// Every path that this processor can take, from the portable one to the fastest.
    #[cfg(test)]
    pub(super) fn all_paths() -> Vec<Self> {
        let fastest = Self::detect();
        vec![
            #[cfg(target_arch = "x86_64")]
            Self { avx2: false, avx512: false },
            #[cfg(target_arch = "x86_64")]
            Self { avx512: false, ..fastest },
            fastest,
        ]
    }

    /// Runs `work` compiled for AVX2. That covers only code that is marked `#[inline(always)]`.
    #[inline(always)]
    pub(super) fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        {
            if self.avx2 {
                // SAFETY: the processor has the features.
                return unsafe { run_with_avx2(work) };
            }
            run_out_of_line(work)
        }
        #[cfg(not(target_arch = "x86_64"))]
        work()
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn run_with_avx2<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Keeps the rarely used portable copy of the work out of its caller.
#[cfg(target_arch = "x86_64")]
#[cold]
#[inline(never)]
fn run_out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}
