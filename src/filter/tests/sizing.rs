//! Rates, sizes and their refusals.

use crate::error::{ErrorKind, Result};
use crate::filter::rate::filter_rate;
use crate::filter::*;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn the_classic_formulas_give_the_textbook_figures() {
    assert_eq!(classic_bits(1_000_000, 0.01).unwrap(), 9_585_059);
    assert_eq!(classic_bits(0, 0.01).unwrap(), 0);
    assert_eq!([0.01, 0.001, 0.99].map(|rate| classic_probes(rate).unwrap()), [7, 10, 1]);
}

#[test]
fn one_probe_has_a_closed_form() {
    for (keys, blocks) in [(0, 1), (40, 1), (1_000, 3), (1_000_000, 2_000), (10_000_000_000, 1 << 25)] {
        let expected = -(keys as f64 * (-1.0 / (blocks as f64 * 512.0)).ln_1p()).exp_m1();
        assert!((filter_rate(keys, blocks, 1) - expected).abs() < 1e-8, "{keys} keys in {blocks} blocks");
    }
}

#[test]
fn sizes_meet_the_rate_at_every_scale() {
    for items in [0, 1, 7, 1_000, 1_000_000, 10_000_000_000] {
        let mut previous = 0;
        for rate in [0.999_999, 0.5, 0.01, 1e-4, 1e-6, 1e-9] {
            let size = BloomSize::for_rate(items, rate).unwrap();
            assert!(size.rate <= rate && size.bytes >= previous, "{items} at {rate}: {size:?}");
            assert!(rate > 0.5 || size.bytes * 8 >= classic_bits(items, rate).unwrap());
            previous = size.bytes;
        }
    }
    assert!(BloomSize::for_rate(1_000, 1e-13).unwrap().rate <= 1e-13);
}

#[test]
fn sizing_holds_past_four_billion_bits() {
    let (million, huge) =
        (BloomSize::for_rate(1_000_000, 0.01).unwrap(), BloomSize::for_rate(10_000_000_000, 0.01).unwrap());
    assert!((1_200_000..1_250_000).contains(&million.bytes));
    assert!((huge.bytes as f64 / million.bytes as f64 - 10_000.0).abs() < 2.0);
    assert_eq!(huge.probes, million.probes);
}

#[test]
fn senseless_rates_are_refused_everywhere() {
    for rate in [0.0, -0.0, 1.0, -0.5, 2.0, f64::NAN, f64::INFINITY] {
        let cause = "above 0 and below 1";
        assert_refused(BloomFilter::with_rate(10, rate), cause);
        assert_refused(CountingBloomFilter::with_rate(10, rate), cause);
        assert_refused(RibbonFilter::from_keys(["key"], rate), cause);
        assert_refused(classic_bits(10, rate), cause);
        assert_refused(classic_probes(rate), cause);
        assert_refused(Filter::bloom_with_rate(rate), cause);
        assert_refused(Filter::ribbon_with_rate(rate), cause);
    }
}

#[test]
fn what_cannot_be_had_is_refused() {
    assert_refused(BloomFilter::with_rate(1_000, f64::MIN_POSITIVE), "cannot reach");
    assert_refused(BloomFilter::with_rate(10_000_000_000, 1e-10), "cannot reach");
    assert_refused(BloomFilter::with_rate(u64::MAX, 0.01), "cannot reach");
    assert_refused(BloomFilter::with_rate(1 << 60, 0.5), "cannot allocate");
    assert_refused(CountingBloomFilter::with_rate(1 << 62, 0.5), "cannot allocate");
    assert_refused(classic_bits(u64::MAX, 0.01), "2^64 bits");
    assert_refused(Filter::bloom_with_rate(1e-10), "the limit is 64");
    assert_refused(Filter::ribbon_with_rate(1e-10), "cannot reach");
}

#[test]
fn widths_are_checked_and_clamped() {
    for bits_per_key in [0.0, -1.0, 64.1, f64::NAN, f64::INFINITY] {
        assert_refused(Filter::Bloom { bits_per_key }.validate(), "bits_per_key");
        assert_refused(Filter::Ribbon { bits_per_key }.validate(), "bits_per_key");
    }
    for kind in [Filter::default(), Filter::Ribbon { bits_per_key: 0.25 }, Filter::None] {
        for bits in [-5.0, 0.0, 12.5, 1e9, f64::NAN] {
            kind.with_bits(bits).validate().unwrap();
        }
    }
    assert_eq!(Filter::default().with_bits(12.5), Filter::Bloom { bits_per_key: 12.5 });
    assert_eq!(Filter::Ribbon { bits_per_key: 0.25 }.with_bits(0.25).bits_per_key(), 0.25);
}
