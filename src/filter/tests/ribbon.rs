//! The Ribbon filter on its own.

use fastrand::Rng;

use super::assert_rate;
use crate::error::ErrorKind;
use crate::filter::cpu::Cpu;
use crate::filter::{BloomSize, RibbonBuilder, RibbonFilter, RibbonView};

fn keys(numbers: impl IntoIterator<Item = u64>) -> impl Iterator<Item = [u8; 8]> {
    numbers.into_iter().map(u64::to_be_bytes)
}

fn filter_of(count: u64, rate: f64) -> RibbonFilter {
    RibbonFilter::from_keys(keys(0..count), rate).unwrap()
}

/// The stored size over the information bound.
fn overhead(count: u64, rate: f64) -> f64 {
    let bits = filter_of(count, rate).to_bytes().len() as f64 * 8.0;
    bits / (count as f64 * -rate.log2())
}

#[test]
fn every_path_finds_every_key_and_answers_alike() {
    let mut rng = Rng::with_seed(1);
    for count in (0..70).chain((70..1_500).step_by(53)).chain([4_160, 9_000, 40_000]) {
        let bits = [0.01 + 2.0 * rng.f64(), 2.0 + 16.0 * rng.f64(), 48.0 - 30.0 * rng.f64()][count as usize % 3];
        let filter = filter_of(count, (-bits).exp2());
        let asked = || keys(0..2 * count + 100);
        let expected = Vec::from_iter(asked().map(|key| filter.contains(key)));
        assert!(expected[..count as usize].iter().all(|&found| found), "{count} keys at {bits} bits");
        assert_eq!(filter.contains_many(asked()), expected);

        let bytes = filter.to_bytes();
        assert_eq!(RibbonFilter::from_bytes(&bytes).unwrap(), filter);
        let mut view = RibbonView::from_bytes(&bytes).unwrap();
        for cpu in Cpu::all_paths() {
            view.cpu = cpu;
            assert!(asked().map(|key| view.contains(key)).eq(expected.iter().copied()));
            assert_eq!(view.contains_many(asked()), expected, "{count} keys at {bits} bits");
        }
    }
}

/// It is large enough for batches to prefetch.
#[test]
fn a_million_keys_are_all_found() {
    let answers = filter_of(1_000_000, 1e-12).contains_many(keys(0..1_100_000));
    let (present, absent) = answers.split_at(1_000_000);
    assert!(!present.contains(&false) && !absent.contains(&true));
}

#[test]
fn batches_of_any_length_answer_like_single_queries() {
    let filter = RibbonFilter::from_keys(keys((0..2_000).step_by(2)), 1e-4).unwrap();
    for count in 0..200 {
        let expected = Vec::from_iter(keys(0..count).map(|key| filter.contains(key)));
        assert_eq!(filter.contains_many(keys(0..count)), expected);
    }
}

#[test]
fn a_view_works_at_any_alignment_and_allocates_nothing() {
    let bytes = filter_of(1_000, 1e-3).to_bytes();
    for padding in 0..64 {
        let shifted = [&vec![0; padding], &bytes[..]].concat();
        let heap = allocation_counter::measure(|| {
            let view = RibbonView::from_bytes(&shifted[padding..]).unwrap();
            assert!(keys(0..1_000).all(|key| view.contains(key)));
        });
        assert_eq!(heap.count_total, 0);
        let view = RibbonView::from_bytes(&shifted[padding..]).unwrap();
        assert_eq!(view.contains_many(keys(0..1_000)), [true; 1_000]);
    }
}

#[test]
fn repeats_order_and_processor_do_not_change_the_filter() {
    let expected = filter_of(10_000, 0.003);
    let mut numbers = Vec::from_iter((0..10_000).chain(0..5_000).chain([7; 5_000]));
    Rng::with_seed(2).shuffle(&mut numbers);
    for cpu in Cpu::all_paths() {
        let mut builder = RibbonBuilder::new(0.003).unwrap();
        builder.cpu = cpu;
        keys(numbers.iter().copied()).for_each(|key| builder.insert(key));
        assert_eq!(builder.build().unwrap(), expected);
    }
}

#[test]
fn an_empty_filter_turns_every_key_away() {
    for rate in [0.99, 0.01, f64::MIN_POSITIVE] {
        assert_eq!(filter_of(0, rate).contains_many(keys(0..1_000)), [false; 1_000]);
    }
}

#[test]
fn it_meets_its_rate() {
    for rate in [0.99, 0.7, 0.5, 0.3, 0.1, 0.01, 1.0 / 256.0, 1e-3, 1e-4] {
        let filter = filter_of(50_000, rate);
        assert_rate(rate, 1_000_000, |key| filter.contains(key.to_be_bytes()));
    }
}

#[test]
fn a_small_filter_does_not_exceed_its_rate() {
    const QUERIES: u64 = 200_000;
    for count in [1, 10, 64, 100, 400, 401, 1_000] {
        for rate in [0.8, 0.3, 0.02] {
            let answers = filter_of(count, rate).contains_many(keys(count..count + QUERIES));
            let measured = answers.iter().filter(|&&passes| passes).count() as f64 / QUERIES as f64;
            assert!(measured <= rate + 4.0 * (rate / QUERIES as f64).sqrt(), "{measured} for {count} keys at {rate}");
        }
    }
}

/// Rates this low cannot be measured, so the columns that give them are checked one by one.
#[test]
fn every_column_of_a_wide_filter_is_tested() {
    const HEADER_BYTES: usize = 32;
    let filter = filter_of(1, 1e-19);
    let columns = filter.memory_bytes() as usize / 8;
    assert_eq!(columns, 64);
    for column in 0..columns {
        let mut bytes = filter.to_bytes();
        // The key starts at slot 0 of the only block.
        bytes[HEADER_BYTES + 8 * column] ^= 1;
        let bytes = super::resealed(bytes);
        let mut view = RibbonView::from_bytes(&bytes).unwrap();
        for cpu in Cpu::all_paths() {
            view.cpu = cpu;
            assert!(!view.contains([0; 8]), "column {column}");
            assert_eq!(view.contains_many([[0; 8]]), [false], "column {column}");
        }
    }
}

#[test]
fn it_is_within_three_percent_of_the_bound() {
    // A width about halfway between two whole ones costs most, such as that for 0.045.
    for rate in [0.5, 0.25, 0.125, 0.08, 0.045, 0.022, 0.01, 1e-3, 1e-6, 1e-9, 1e-13] {
        let overhead = overhead(100_000, rate);
        assert!((1.0..1.03).contains(&overhead), "{overhead} at {rate}");
    }
}

#[test]
fn at_high_rates_it_is_within_an_eighth_of_a_bit_of_the_bound() {
    for rate in [0.999_f64, 0.9, 0.72, 0.36, 0.18, 0.1, 0.09] {
        let extra_bits = (overhead(100_000, rate) - 1.0) * -rate.log2();
        assert!((0.0..0.125).contains(&extra_bits), "{extra_bits} at {rate}");
    }
}

#[test]
fn it_takes_the_lowest_rate_that_a_bloom_filter_takes() {
    for count in [1, 2, 100, 20_000] {
        let mut rate = 1e-10;
        while BloomSize::for_rate(count, rate * 0.9).is_ok() {
            rate *= 0.9;
        }
        assert!(filter_of(count, rate).contains_many(keys(0..count)).iter().all(|&found| found));
    }
    let error = RibbonFilter::from_keys(keys(0..20_000), 1e-15).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("the lowest is about 1.1e-15"), "{error}");
}

#[test]
fn building_takes_at_most_twelve_bytes_a_key_beside_the_result() {
    // These results are small enough to be on the heap, where the counter sees them.
    for (count, rate) in [(100_000, 0.5), (100_000, 1e-13), (131_073, 1e-6), (600_000, 0.01)] {
        let mut filter = None;
        // The filter hides the number of keys, as a stream would.
        let stream = keys(0..count).filter(|_| true);
        let heap = allocation_counter::measure(|| filter = RibbonFilter::from_keys(stream, rate).ok());
        let result_bytes = filter.unwrap().memory_bytes();
        assert!(heap.bytes_current as u64 >= result_bytes);
        let beside_result = heap.bytes_max - result_bytes;
        assert!(beside_result <= 12 * count, "{beside_result} bytes for {count} keys at {rate}");
    }
}
