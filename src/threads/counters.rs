//! Exact counters for hot paths.
//!
//! Each thread owns one stripe and adds to it with a plain load and store: no shared cache line
//! and no locked instruction. Threads beyond the number of stripes share the last one atomically.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

const SHARED_STRIPE: usize = 63;

/// Bit `i` is set while a thread owns stripe `i`.
static OWNED: AtomicU64 = AtomicU64::new(0);

struct Claim(usize);

impl Claim {
    fn take() -> Self {
        let first_free = |owned: u64| (owned.trailing_ones() as usize).min(SHARED_STRIPE);
        let claim = |owned| (first_free(owned) < SHARED_STRIPE).then(|| owned | 1 << first_free(owned));
        Self(OWNED.fetch_update(Ordering::Acquire, Ordering::Relaxed, claim).map_or(SHARED_STRIPE, first_free))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        OWNED.fetch_and(!(1 << self.0), Ordering::Release);
    }
}

thread_local! {
    static CLAIM: Claim = Claim::take();
}

#[repr(align(64))]
struct Stripe<const N: usize>([AtomicU64; N]);

/// `N` counters that start at zero, and take no memory until one is used.
#[derive(Default)]
pub(crate) struct Counters<const N: usize>(OnceLock<Box<[Stripe<N>; SHARED_STRIPE + 1]>>);

impl<const N: usize> Counters<N> {
    #[inline(always)]
    pub(crate) fn add(&self, counter: usize, amount: u64) {
        let stripes = self.0.get_or_init(|| Box::new([const { Stripe([const { AtomicU64::new(0) }; N]) }; _]));
        match CLAIM.try_with(|claim| claim.0) {
            Ok(stripe) if stripe < SHARED_STRIPE => {
                let cell = &stripes[stripe].0[counter];
                cell.store(cell.load(Ordering::Relaxed) + amount, Ordering::Relaxed);
            }
            _ => drop(stripes[SHARED_STRIPE].0[counter].fetch_add(amount, Ordering::Relaxed)),
        }
    }

    pub(crate) fn total(&self, counter: usize) -> u64 {
        let stripes = self.0.get().into_iter().flat_map(|stripes| stripes.iter());
        stripes.map(|stripe| stripe.0[counter].load(Ordering::Relaxed)).sum()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.0.get().map_or(0, |stripes| size_of_val(&**stripes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_exact_with_more_threads_than_stripes() {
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
        assert_eq!(counters.total(0), 1_000_000);
    }
}
