//! Table filters of both kinds.

use fastrand::Rng;

use super::{SALT, assert_rate, hashes, measured_rate, pages, reload, steps};
use crate::filter::cpu::Cpu;
use crate::filter::{Filter, Shape, TableFilter};

fn kinds(bits_per_key: f64) -> [Filter; 2] {
    [Filter::Bloom { bits_per_key }, Filter::Ribbon { bits_per_key }]
}

fn build(kind: Filter, keys: &[u64]) -> TableFilter {
    TableFilter::build(kind, keys, SALT).unwrap()
}

/// Checks all that must hold for any keys, down to the last step of shrinking.
fn check(kind: Filter, keys: &[u64]) {
    let built = build(kind, keys);
    assert_eq!(Shape::from_bytes(&built.shape().to_bytes()), Some(built.shape()));
    let mut previous: Option<Shape> = None;
    for shape in steps(built.shape()) {
        let filter = reload(&built, shape);
        assert!(keys.iter().all(|&key| filter.may_contain(key)), "{kind:?} lost a key as {shape:?}");
        assert_eq!(filter.as_bytes().len() as u64, shape.memory_bytes());
        assert_eq!(shape.kind_name(), built.shape().kind_name());
        if let Some(previous) = previous {
            assert!(shape.memory_bytes() < previous.memory_bytes());
            assert!(shape.predicted_rate() >= previous.predicted_rate(), "{previous:?} to {shape:?}");
        }
        previous = Some(shape);
    }
    assert_eq!(previous.map(|last| (last.memory_bytes(), last.predicted_rate())), Some((0, 1.0)));
}

#[test]
fn no_key_is_lost_at_any_size_width_or_step() {
    let mut rng = Rng::with_seed(1);
    for count in (0..140).chain((140..3_000).step_by(37)).chain([20_000, 60_000]) {
        let bits_per_key = [0.01 + 3.0 * rng.f64(), 3.0 + 17.0 * rng.f64(), 64.0 - 44.0 * rng.f64()][count % 3];
        kinds(bits_per_key).into_iter().for_each(|kind| check(kind, &hashes(count as u64, count)));
    }
}

#[test]
fn repeated_and_regular_hashes_build() {
    let some = hashes(1, 500);
    let sets = [
        vec![0; 10_000],
        vec![u64::MAX; 300],
        some.repeat(20),
        [hashes(2, 5_000), some[..3].repeat(3_000)].concat(),
        (0..10_000).collect(),
        (0..10_000).map(|n| n << 50).collect(),
    ];
    for keys in sets {
        kinds(10.0).into_iter().for_each(|kind| check(kind, &keys));
    }
}

#[test]
fn every_step_has_its_predicted_rate() {
    let keys = hashes(1, 100_000);
    for kind in [0.5, 3.3, 10.6].into_iter().flat_map(kinds) {
        let built = build(kind, &keys);
        for shape in steps(built.shape()) {
            let filter = reload(&built, shape);
            assert_rate(shape.predicted_rate(), 300_000, |hash| filter.may_contain(hash));
        }
    }
}

#[test]
fn all_stored_bytes_are_counted() {
    for count in [5_000, 100_000] {
        for kind in [1.0, 7.25, 10.0, 19.9, 31.0].into_iter().flat_map(kinds) {
            let bits = build(kind, &hashes(1, count)).as_bytes().len() as f64 * 8.0;
            assert!((bits - kind.bits_per_key() * count as f64).abs() <= 256.0, "{kind:?} took {bits} bits");
        }
    }
}

#[test]
fn ribbon_is_near_the_bound_at_ten_bits() {
    for (count, limit) in [(300, 0.004), (2_000, 0.0016), (20_000, 0.0011), (500_000, 0.00103)] {
        let filter = build(Filter::Ribbon { bits_per_key: 10.0 }, &hashes(1, count));
        assert!(filter.as_bytes().len() * 8 <= count * 10);
        assert!(filter.shape().predicted_rate() <= limit, "{:?}", filter.shape());
        assert_rate(filter.shape().predicted_rate(), 2_000_000, |hash| filter.may_contain(hash));
    }
}

#[test]
fn a_kind_made_from_a_rate_meets_it() {
    let keys = hashes(1, 50_000);
    for rate in [0.7, 0.1, 0.01, 1e-3, 1e-7] {
        for kind in [Filter::bloom_with_rate(rate), Filter::ribbon_with_rate(rate)] {
            let predicted = build(kind.unwrap(), &keys).shape().predicted_rate();
            assert!(predicted <= rate && predicted > 0.85 * rate, "{predicted} for {rate}");
        }
    }
}

#[test]
fn neighbouring_salts_give_independent_false_positives() {
    let keys = hashes(1, 50_000);
    for kind in kinds(5.0) {
        let [first, second] = [0, 1].map(|salt| TableFilter::build(kind, &keys, salt).unwrap());
        let both = first.shape().predicted_rate() * second.shape().predicted_rate();
        assert_rate(both, 1_000_000, |hash| first.may_contain(hash) && second.may_contain(hash));
    }
}

#[test]
fn all_paths_build_the_same_bytes_and_give_the_same_answers() {
    let keys = hashes(1, 20_000);
    for kind in [2.5, 6.0, 24.0].into_iter().flat_map(kinds) {
        let fastest = build(kind, &keys);
        for cpu in Cpu::all_paths() {
            let other = TableFilter::build_on(cpu, kind, &keys, SALT).unwrap();
            assert_eq!((other.shape(), other.as_bytes()), (fastest.shape(), fastest.as_bytes()));
            assert_eq!(measured_rate(100_000, |hash| other.may_contain(hash) != fastest.may_contain(hash)), 0.0);
        }
    }
}

#[test]
fn no_filter_always_says_maybe() {
    let filter = build(Filter::None, &[1, 2, 3]);
    assert_eq!((filter.shape(), filter.shape().kind_name()), (Shape::NONE, "none"));
    assert_eq!(measured_rate(100, |hash| filter.may_contain(hash)), 1.0);
    check(Filter::None, &[1, 2, 3]);
}

#[test]
fn loading_refuses_a_wrong_length_or_an_unrelated_shape() {
    let [bloom, ribbon] = kinds(10.0).map(|kind| build(kind, &hashes(1, 1_000)));
    assert!(TableFilter::load(bloom.shape(), pages(&bloom.as_bytes()[1..]), bloom.shape(), SALT).is_err());
    assert!(TableFilter::load(bloom.shape(), pages(bloom.as_bytes()), ribbon.shape(), SALT).is_err());
}

#[test]
fn shrinking_can_come_close_to_any_cap() {
    for kind in kinds(10.0) {
        let stored = build(kind, &hashes(1, 100_000)).shape();
        for cap in (25..100).map(|percent| stored.memory_bytes() * percent / 100) {
            let fitted = steps(stored).find(|shape| shape.memory_bytes() <= cap).unwrap();
            assert!(cap - fitted.memory_bytes() <= stored.memory_bytes() / 10, "{fitted:?} under {cap}");
        }
    }
}
