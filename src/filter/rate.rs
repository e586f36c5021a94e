//! The false-positive rate of a blocked Bloom filter.
//!
//! The textbook formula is too hopeful here: blocks hold unequal numbers of keys, and the crowded
//! ones give most of the false positives. This sums over the load of a block instead. It uses only
//! arithmetic that IEEE 754 fixes exactly, so every platform sizes a filter alike.

use std::sync::OnceLock;

use super::block::{BLOCK_BITS, MAX_PROBES};

/// The expected rate of `blocks` blocks that hold `keys` keys.
pub(super) fn filter_rate(keys: u64, blocks: u64, probes: u32) -> f64 {
    let same_hash = keys as f64 / u64::MAX as f64;
    (block_rate(keys, 1.0 / blocks as f64, probes) + same_hash).min(1.0)
}

/// The number of probes that gives the lowest rate, and that rate.
pub(super) fn best_probes(keys: u64, blocks: u64) -> (u32, f64) {
    let mut best = (1, filter_rate(keys, blocks, 1));
    for probes in 2..=MAX_PROBES {
        let rate = filter_rate(keys, blocks, probes);
        if rate >= best.1 {
            break;
        }
        best = (probes, rate);
    }
    best
}

/// The expected rate of a block that each of `keys` keys falls into with probability `share`.
pub(super) fn block_rate(keys: u64, share: f64, probes: u32) -> f64 {
    let rates = rates_by_load(probes);
    let rate_at = |load: u64| usize::try_from(load).ok().and_then(|load| rates.get(load)).copied().unwrap_or(1.0);
    if share >= 1.0 {
        return rate_at(keys);
    }
    let mean = keys as f64 * share;
    let reach = 10.0 * mean.sqrt() + 30.0;
    if mean - reach >= rates.len() as f64 {
        return 1.0;
    }
    // Binomial weights relative to the first, which keeps them clear of underflow.
    let odds = share / (1.0 - share);
    let (mut weight, mut total, mut passing) = (1.0, 0.0, 0.0);
    for load in (mean - reach) as u64..=keys.min((mean + reach) as u64) {
        total += weight;
        passing += weight * rate_at(load);
        weight *= (keys - load) as f64 * odds / (load + 1) as f64;
        if weight > 1e100 {
            (total, passing, weight) = (total / weight, passing / weight, 1.0);
        }
    }
    passing / total
}

/// The rate of a block holding 0, 1, 2... keys, up to where it is as good as 1.
fn rates_by_load(probes: u32) -> &'static [f64] {
    static RATES: [OnceLock<Box<[f64]>>; MAX_PROBES as usize] = [const { OnceLock::new() }; MAX_PROBES as usize];
    let probes = probes as usize;
    RATES[probes - 1].get_or_init(|| {
        let hit = |bits: usize| bits as f64 / BLOCK_BITS as f64;
        // `unset[n]` is the chance that a query's probes fall on exactly n distinct clear bits.
        let mut unset = vec![0.0; probes + 1];
        unset[0] = 1.0;
        for _ in 0..probes {
            for n in (1..=probes).rev() {
                unset[n] = unset[n] * hit(n) + unset[n - 1] * (1.0 - hit(n - 1));
            }
            unset[0] = 0.0;
        }
        let mut rates = Vec::new();
        while unset[0] < 0.9999 {
            rates.push(unset[0]);
            for _ in 0..probes {
                for n in 1..=probes {
                    let covered = unset[n] * hit(n);
                    unset[n - 1] += covered;
                    unset[n] -= covered;
                }
            }
        }
        rates.into()
    })
}
