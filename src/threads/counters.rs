//! Exact counters for hot paths.
//!
//! Each thread owns one stripe and adds to it with a plain load and store: no shared cache line
//! and no locked instruction. Stripes are allocated a block at a time, as threads come. Past a
//! thousand threads, the further ones share the last stripe atomically.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

const STRIPES_PER_BLOCK: usize = 32;
const BLOCKS: usize = 32;
const SHARED_STRIPE: usize = BLOCKS * STRIPES_PER_BLOCK - 1;

static IS_OWNED: [AtomicBool; SHARED_STRIPE] = [const { AtomicBool::new(false) }; _];

/// The number of a thread's stripe.
struct Claim(usize);

impl Claim {
    fn take() -> Self {
        Self(IS_OWNED.iter().position(|is_owned| !is_owned.swap(true, Ordering::Acquire)).unwrap_or(SHARED_STRIPE))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(is_owned) = IS_OWNED.get(self.0) {
            is_owned.store(false, Ordering::Release);
        }
    }
}

thread_local! {
    static CLAIM: Claim = Claim::take();
}

#[repr(align(64))]
struct Stripe<const N: usize>([AtomicU64; N]);

/// `N` counters that start at zero, and take little memory until one is used.
#[derive(Default)]
pub(crate) struct Counters<const N: usize>([OnceLock<Box<[Stripe<N>; STRIPES_PER_BLOCK]>>; BLOCKS]);

impl<const N: usize> Counters<N> {
    #[inline(always)]
    pub(crate) fn add(&self, counter: usize, amount: u64) {
        match CLAIM.try_with(|claim| claim.0) {
            Ok(stripe) if stripe < SHARED_STRIPE => {
                let cell = &self.stripe(stripe).0[counter];
                cell.store(cell.load(Ordering::Relaxed) + amount, Ordering::Relaxed);
            }
            _ => self.add_to_shared(counter, amount),
        }
    }

    #[cold]
    fn add_to_shared(&self, counter: usize, amount: u64) {
        self.stripe(SHARED_STRIPE).0[counter].fetch_add(amount, Ordering::Relaxed);
    }

    #[inline(always)]
    fn stripe(&self, number: usize) -> &Stripe<N> {
        let zeroed = || Box::new([const { Stripe([const { AtomicU64::new(0) }; N]) }; _]);
        &self.0[number / STRIPES_PER_BLOCK].get_or_init(zeroed)[number % STRIPES_PER_BLOCK]
    }

    fn stripes(&self) -> impl Iterator<Item = &Stripe<N>> {
        self.0.iter().filter_map(OnceLock::get).flat_map(|block| block.iter())
    }

    pub(crate) fn total(&self, counter: usize) -> u64 {
        self.stripes().map(|stripe| stripe.0[counter].load(Ordering::Relaxed)).sum()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.stripes().map(size_of_val).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_many_threads_counts_on_a_stripe_of_its_own() {
        let counters = Counters::<1>::default();
        let all_started = std::sync::Barrier::new(100);
        std::thread::scope(|scope| {
            for _ in 0..100 {
                scope.spawn(|| {
                    counters.add(0, 1);
                    all_started.wait();
                    (0..9_999).for_each(|_| counters.add(0, 1));
                });
            }
        });
        let counts = counters.stripes().map(|stripe| stripe.0[0].load(Ordering::Relaxed));
        assert_eq!(Vec::from_iter(counts.filter(|&count| count > 0)), [10_000; 100]);
        counters.add_to_shared(0, 1);
        assert_eq!(counters.total(0), 1_000_001);
    }
}
