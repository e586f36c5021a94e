//! The filters on their own.

use fastrand::Rng;

use super::{assert_rate, hashes};
use crate::error::ErrorKind;
use crate::filter::block::{self, BLOCK_BYTES, MAX_PROBES};
use crate::filter::cpu::{Cpu, Prober};
use crate::filter::{BloomFilter, BloomSize, CountingBloomFilter};

fn filled(items: u64, rate: f64, keys: impl IntoIterator<Item = u64>) -> BloomFilter {
    let mut filter = BloomFilter::with_rate(items, rate).unwrap();
    keys.into_iter().for_each(|key| filter.insert(key.to_be_bytes()));
    filter
}

#[test]
fn vector_and_portable_probes_agree() {
    let mut rng = Rng::with_seed(1);
    for probes in 1..=MAX_PROBES {
        for _ in 0..2_000 {
            // One clear bit tells whether all paths probe exactly the same positions.
            let (hash, mut bits) = (rng.u64(..), [0; BLOCK_BYTES]);
            block::insert(&mut bits, hash, MAX_PROBES);
            let mut positions = Vec::new();
            block::for_each_probe(hash, MAX_PROBES, |position| positions.push(position));
            let cleared = rng.choice(&positions).unwrap();
            bits[cleared / 8] ^= 1 << (cleared % 8);
            for cpu in Cpu::all_paths() {
                assert_eq!(
                    Prober::new(cpu, probes).contains(&bits, hash),
                    !positions[..probes as usize].contains(cleared)
                );
            }
        }
    }
}

#[test]
fn it_keeps_every_key_and_meets_its_rate() {
    const ITEMS: u64 = 200_000;
    for rate in [0.9, 0.5, 0.1, 0.01, 1e-3, 1e-4] {
        let filter = filled(ITEMS, rate, 0..ITEMS);
        assert!((0..ITEMS).all(|key| filter.contains(key.to_be_bytes())));
        let predicted = BloomSize::for_rate(ITEMS, rate).unwrap().rate;
        assert!(predicted <= rate && predicted > 0.95 * rate, "{predicted} for {rate}");
        assert_rate(predicted, 2_000_000, |key| filter.contains(key.to_be_bytes()));
        assert!((filter.current_rate() / predicted - 1.0).abs() < 0.08, "{} for {rate}", filter.current_rate());
    }
}

#[test]
fn twenty_million_keys_stay_at_the_predicted_rate() {
    const ITEMS: u64 = 20_000_000;
    let filter = filled(ITEMS, 0.001, 0..ITEMS);
    assert_rate(BloomSize::for_rate(ITEMS, 0.001).unwrap().rate, 2_000_000, |key| filter.contains(key.to_be_bytes()));
}

/// In a huge filter the keys of one block share their hashes' high bits; the probes must not suffer.
#[test]
fn blocks_of_a_ten_billion_key_filter_keep_their_rate() {
    const ITEMS: u64 = 10_000_000_000;
    let size = BloomSize::for_rate(ITEMS, 0.001).unwrap();
    let blocks = size.bytes / BLOCK_BYTES as u64;
    let hash_in = |block: usize, random: u64| u64::MAX / blocks * block as u64 + random % (u64::MAX / blocks);
    let mut sample = vec![[0; BLOCK_BYTES]; 20_000];
    let block_of = |random: u64| (random >> 40) as usize % 20_000;
    for random in hashes(2, (ITEMS * 20_000 / blocks) as usize) {
        block::insert(&mut sample[block_of(random)], hash_in(block_of(random), random), size.probes);
    }
    let prober = Prober::new(Cpu::detect(), size.probes);
    assert_rate(size.rate, 4_000_000, |random| {
        prober.contains(&sample[block_of(random)], hash_in(block_of(random), random))
    });
}

#[test]
fn batches_of_any_length_answer_like_single_queries() {
    let filter = filled(100, 0.2, (0..200).step_by(2));
    for count in 0..200u64 {
        let keys = (0..count).map(u64::to_be_bytes);
        assert_eq!(filter.contains_many(keys.clone()), keys.map(|key| filter.contains(key)).collect::<Vec<_>>());
    }
}

#[test]
fn a_union_equals_one_filter_given_all_the_keys() {
    let mut united = filled(1_000, 0.01, 0..600);
    united.union(&filled(1_000, 0.01, 400..1_000)).unwrap();
    assert_eq!(united, filled(1_000, 0.01, 0..1_000));

    let before = united.clone();
    assert_eq!(united.union(&filled(2_000, 0.01, 0..9)).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(united, before);
}

#[test]
fn it_estimates_its_distinct_items() {
    let empty = filled(0, 0.01, []);
    assert_eq!((empty.estimated_items(), empty.current_rate()), (0, 0.0));
    assert_eq!(filled(1_000, 0.01, [5, 5, 5]).estimated_items(), 1);
    for items in [10_000, 100_000, 300_000] {
        let estimate = filled(100_000, 0.01, (0..items).chain(0..items)).estimated_items();
        assert!(estimate.abs_diff(items) < items / 100, "{estimate} for {items}");
    }
    let full = filled(1, 0.5, 0..100_000);
    assert_eq!(full.current_rate(), 1.0);
    assert!((1_000..100_000).contains(&full.estimated_items()));
}

#[test]
fn a_counting_filter_forgets_what_is_removed() {
    let mut filter = CountingBloomFilter::with_rate(50_000, 0.01).unwrap();
    (0..100_000u64).for_each(|key| filter.insert(key.to_be_bytes()));
    assert!((50_000..100_000u64).all(|key| filter.remove(key.to_be_bytes())));
    assert!((0..50_000u64).all(|key| filter.contains(key.to_be_bytes())));
    assert_rate(BloomSize::for_rate(50_000, 0.01).unwrap().rate, 200_000, |key| filter.contains(key.to_be_bytes()));

    let absent = (100_000..).map(u64::to_be_bytes).find(|key| !filter.contains(key)).unwrap();
    assert!(!filter.remove(absent));
    assert!((0..50_000u64).all(|key| filter.contains(key.to_be_bytes())));
}

#[test]
fn a_loaded_counting_filter_remembers_its_counts() {
    let mut saved = CountingBloomFilter::with_rate(1_000, 1e-6).unwrap();
    ["once", "twice", "twice"].iter().for_each(|key| saved.insert(key));
    let mut loaded = CountingBloomFilter::from_bytes(&saved.to_bytes()).unwrap();
    assert_eq!(loaded, saved);
    assert_eq!(
        ["once", "once", "twice", "twice", "twice"].map(|key| loaded.remove(key)),
        [true, false, true, true, false]
    );
}

#[test]
fn saturated_counters_never_hide_a_key() {
    let mut rng = Rng::with_seed(3);
    for capacity in [1, 50, 500] {
        let mut filter = CountingBloomFilter::with_rate(capacity, 0.01).unwrap();
        // Few distinct keys, so that some are inserted far more than 15 times.
        let mut held: Vec<[u8; 1]> = (0..3_000).map(|_| [rng.u8(..) / rng.u8(1..20)]).collect();
        held.iter().for_each(|key| filter.insert(key));
        while let Some(key) = held.pop() {
            assert!(filter.remove(key));
        }
    }
}
