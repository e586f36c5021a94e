//! The false-positive rate of a blocked Bloom filter.
//!
//! The textbook formula is too hopeful here: blocks hold unequal numbers of keys, and the crowded
//! ones give most of the false positives. So the rate is worked out in two steps:
//!
//! 1. For each *load*, the number of keys in a block, find the chance that a query passes the block.
//! 2. Average those chances over the binomial distribution of the load.
//!
//! Only arithmetic that IEEE 754 fixes exactly is used, so every platform sizes a filter alike.

use std::sync::OnceLock;

use super::block::{BLOCK_BITS, MAX_PROBES};
use super::hash::collision_rate;

/// The expected rate of `blocks` blocks that hold `keys` keys.
pub(super) fn filter_rate(keys: u64, blocks: u64, probes: u32) -> f64 {
    let share = 1.0 / blocks as f64;
    (block_rate(keys, share, probes) + collision_rate(keys)).min(1.0)
}

/// The number of probes that gives the lowest rate, and that rate.
pub(super) fn best_probes(keys: u64, blocks: u64) -> (u32, f64) {
    let mut best_rate = filter_rate(keys, blocks, 1);
    for probes in 1..MAX_PROBES {
        // The rate falls with each probe down to its minimum, and rises from there on.
        let next_rate = filter_rate(keys, blocks, probes + 1);
        if next_rate >= best_rate {
            return (probes, best_rate);
        }
        best_rate = next_rate;
    }
    (MAX_PROBES, best_rate)
}

/// The expected rate of a block that each of `keys` keys falls into with probability `share`.
pub(super) fn block_rate(keys: u64, share: f64, probes: u32) -> f64 {
    let rates = rates_by_load(probes);
    let rate_at = |load: u64| usize::try_from(load).ok().and_then(|load| rates.get(load)).copied().unwrap_or(1.0);
    if share >= 1.0 {
        return rate_at(keys);
    }
    let mean = keys as f64 * share;
    // Loads further from the mean than this are too rare to count.
    let reach = 10.0 * mean.sqrt() + 30.0;
    if mean - reach >= rates.len() as f64 {
        return 1.0;
    }
    // The weights are relative to that of the lowest load, as the true probabilities would underflow.
    let odds = share / (1.0 - share);
    let mut weight = 1.0;
    let mut total = 0.0;
    let mut passing = 0.0;
    let lowest_load = (mean - reach) as u64;
    let highest_load = keys.min((mean + reach) as u64);
    for load in lowest_load..=highest_load {
        total += weight;
        passing += weight * rate_at(load);
        weight *= (keys - load) as f64 * odds / (load + 1) as f64;
        if weight > 1e100 {
            // Only the ratios matter, so all three are scaled down before they overflow.
            total /= weight;
            passing /= weight;
            weight = 1.0;
        }
    }
    passing / total
}

/// The rate of a block holding 0, 1, 2... keys, up to where it is as good as 1.
fn rates_by_load(probes: u32) -> &'static [f64] {
    static RATES: [OnceLock<Box<[f64]>>; MAX_PROBES as usize] = [const { OnceLock::new() }; MAX_PROBES as usize];
    let probes = probes as usize;
    RATES[probes - 1].get_or_init(|| compute_rates_by_load(probes))
}

fn compute_rates_by_load(probes: usize) -> Box<[f64]> {
    // The chance that one probe falls on any of so many given bits.
    let hit = |bits: usize| bits as f64 / BLOCK_BITS as f64;

    // `clear[n]` is the chance that a query's probes fall on exactly n distinct clear bits. In an
    // empty block, each probe either repeats one of the bits so far or adds one.
    let mut clear = vec![0.0; probes + 1];
    clear[0] = 1.0;
    for _ in 0..probes {
        for n in (1..=probes).rev() {
            clear[n] = clear[n] * hit(n) + clear[n - 1] * (1.0 - hit(n - 1));
        }
        clear[0] = 0.0;
    }

    // Each probe of each inserted key may set one of those bits. The query passes once none is clear.
    let mut rates = Vec::new();
    while clear[0] < 0.9999 {
        rates.push(clear[0]);
        for _ in 0..probes {
            for n in 1..=probes {
                let one_is_set = clear[n] * hit(n);
                clear[n - 1] += one_is_set;
                clear[n] -= one_is_set;
            }
        }
    }
    rates.into()
}
