//! The two inner steps of a standalone Ribbon filter's queries, for each set of instructions.

use super::Cpu;

/// The columns that are tested at once.
pub(in crate::filter) const STRIPE_COLUMNS: usize = 8;
pub(in crate::filter) const STRIPE_BYTES: usize = STRIPE_COLUMNS * size_of::<u64>();
/// The keys that go through a batched query together. A `u64` has a bit for each.
pub(in crate::filter) const GROUP_KEYS: usize = u64::BITS as usize;

/// Eight columns of one block, each a little-endian word.
pub(in crate::filter) type Stripe = [u8; STRIPE_BYTES];

/// Proof that the processor has a set of instructions.
#[derive(Clone, Copy)]
pub(in crate::filter) struct Kernel(Instructions);

#[derive(Clone, Copy)]
enum Instructions {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Cpu {
    /// Like [`run`](Self::run), up to AVX-512. `work` is compiled once for each kernel, so choosing
    /// between them costs nothing inside it.
    #[inline(always)]
    pub(in crate::filter) fn run_with_kernel<T>(self, work: impl FnOnce(Kernel) -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        {
            if self.avx512 {
                // SAFETY: the processor has the features.
                return unsafe { avx512::run(work) };
            }
            if self.avx2 {
                // SAFETY: the processor has the features.
                return unsafe { avx2::run(work) };
            }
            super::run_out_of_line(move || work(Kernel::PORTABLE))
        }
        #[cfg(not(target_arch = "x86_64"))]
        work(Kernel::PORTABLE)
    }
}

impl Kernel {
    pub(in crate::filter) const PORTABLE: Self = Self(Instructions::Portable);

    /// Bit `c` is the XOR of the bits that the two masks select from column `c` of the two stripes.
    #[inline(always)]
    pub(in crate::filter) fn parities(self, stripes: [&Stripe; 2], masks: [u64; 2]) -> u8 {
        match self.0 {
            Instructions::Portable => portable::parities(stripes, masks),
            // SAFETY: this kernel is made only where the processor has the features.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { avx2::parities(stripes, masks) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => unsafe { avx512::parities(stripes, masks) },
        }
    }

    /// The flags as the bits of one word.
    #[inline(always)]
    pub(in crate::filter) fn pack(self, flags: &[bool; GROUP_KEYS]) -> u64 {
        match self.0 {
            Instructions::Portable => portable::pack(flags),
            // SAFETY: as for `parities`.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { avx2::pack(flags) },
            // SAFETY: as for `parities`.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => unsafe { avx512::pack(flags) },
        }
    }
}

mod portable {
    use super::{GROUP_KEYS, STRIPE_COLUMNS, Stripe};

    #[inline(always)]
    pub(super) fn parities(stripes: [&Stripe; 2], masks: [u64; 2]) -> u8 {
        let mut parities = 0;
        for column in 0..STRIPE_COLUMNS {
            let [first, second] = stripes.map(|stripe| u64::from_le_bytes(stripe.as_chunks().0[column]));
            let selected = (first & masks[0]) ^ (second & masks[1]);
            parities |= (selected.count_ones() as u8 & 1) << column;
        }
        parities
    }

    #[inline(always)]
    pub(super) fn pack(flags: &[bool; GROUP_KEYS]) -> u64 {
        flags.iter().rev().fold(0, |bits, &flag| (bits << 1) | u64::from(flag))
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{GROUP_KEYS, Instructions, Kernel, Stripe};

    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    pub(super) fn run<T>(work: impl FnOnce(Kernel) -> T) -> T {
        work(Kernel(Instructions::Avx2))
    }

    /// AVX2 cannot count bits, so each word is folded onto itself until one bit holds its parity.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn parities(stripes: [&Stripe; 2], masks: [u64; 2]) -> u8 {
        let first: [__m256i; 2] = cast(*stripes[0]);
        let second: [__m256i; 2] = cast(*stripes[1]);
        let selected = |half: usize| -> __m256 {
            let from_first = _mm256_and_si256(first[half], _mm256_set1_epi64x(masks[0] as i64));
            let from_second = _mm256_and_si256(second[half], _mm256_set1_epi64x(masks[1] as i64));
            cast(_mm256_xor_si256(from_first, from_second))
        };
        // Fold each column to 32 bits, and put the eight in order in one vector.
        let low_halves = _mm256_shuffle_ps::<0b10_00_10_00>(selected(0), selected(1));
        let high_halves = _mm256_shuffle_ps::<0b11_01_11_01>(selected(0), selected(1));
        let columns = _mm256_permute4x64_epi64::<0b11_01_10_00>(cast(_mm256_xor_ps(low_halves, high_halves)));
        // Fold each group of four bits into its top bit. A multiplication then adds those up in bit 31.
        let pairs = _mm256_xor_si256(columns, _mm256_slli_epi32::<1>(columns));
        let nibbles = _mm256_xor_si256(pairs, _mm256_slli_epi32::<2>(pairs));
        let top_bits = _mm256_and_si256(nibbles, _mm256_set1_epi32(0x8888_8888_u32 as i32));
        let sums = _mm256_mullo_epi32(top_bits, _mm256_set1_epi32(0x1111_1111));
        _mm256_movemask_ps(cast(sums)) as u8
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn pack(flags: &[bool; GROUP_KEYS]) -> u64 {
        let [low, high]: [__m256i; 2] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(flags));
        let pack_half = |half| u64::from(_mm256_movemask_epi8(_mm256_slli_epi16::<7>(half)) as u32);
        pack_half(low) | (pack_half(high) << 32)
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{GROUP_KEYS, Instructions, Kernel, Stripe};

    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512vpopcntdq")]
    pub(super) fn run<T>(work: impl FnOnce(Kernel) -> T) -> T {
        work(Kernel(Instructions::Avx512))
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512vpopcntdq")]
    pub(super) fn parities(stripes: [&Stripe; 2], masks: [u64; 2]) -> u8 {
        let from_first = _mm512_and_si512(cast(*stripes[0]), _mm512_set1_epi64(masks[0] as i64));
        let from_second = _mm512_and_si512(cast(*stripes[1]), _mm512_set1_epi64(masks[1] as i64));
        let counts = _mm512_popcnt_epi64(_mm512_xor_si512(from_first, from_second));
        _mm512_test_epi64_mask(counts, _mm512_set1_epi64(1))
    }

    #[inline]
    #[target_feature(enable = "avx512bw")]
    pub(super) fn pack(flags: &[bool; GROUP_KEYS]) -> u64 {
        let flags: __m512i = bytemuck::pod_read_unaligned(bytemuck::cast_slice(flags));
        _mm512_test_epi8_mask(flags, flags)
    }
}
