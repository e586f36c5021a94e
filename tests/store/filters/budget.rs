//! How many bits the filters get, and what they buy.

use nopedb::{Db, ErrorKind, Filter, Stats};

use super::{assert_finds_even, load_even, miss_odd};
use crate::support::*;

const KINDS: [fn(f64) -> Filter; 2] =
    [|bits_per_key| Filter::Bloom { bits_per_key }, |bits_per_key| Filter::Ribbon { bits_per_key }];

fn mean_bits(stats: &Stats) -> f64 {
    8.0 * stats.filter_bytes as f64 / stats.runs.iter().map(|run| run.keys).sum::<u64>() as f64
}

fn kinds(db: &Db) -> Vec<&'static str> {
    db.stats().runs.iter().map(|run| run.filter).collect()
}

#[test]
fn bits_per_key_is_a_mean_over_the_settled_database() {
    for kind in KINDS {
        let (_dir, db) = fresh(logged().write_buffer_size(256 * KIB).filter(kind(10.0)));
        for stage in shuffled(0..120_000).chunks(30_000) {
            put_numbered(&db, stage.iter().copied());
            db.wait_idle().unwrap();
            assert!((9.5..=10.5).contains(&mean_bits(&db.stats())), "{}", db.stats());
        }
    }
}

#[test]
fn a_small_run_gets_more_bits_than_a_large_one() {
    for kind in KINDS {
        let (_dir, db) = fresh(logged().filter(kind(10.0)));
        load_even(&db, 200_000);
        (0..4000).for_each(|number| db.put(key(100 * number), "").unwrap());
        db.flush().unwrap();
        db.wait_idle().unwrap();
        let stats = miss_odd(&db, 200_000);
        let [small, large] = &stats.runs[..] else { panic!("{stats}") };
        assert!(small.bits_per_key > large.bits_per_key + 3.0, "{stats}");
        assert!(small.false_positives < large.false_positives / 3, "{stats}");
        assert!((9.5..=10.5).contains(&mean_bits(&stats)), "{stats}");
    }
}

#[test]
fn a_filter_made_from_a_rate_meets_it() {
    for rate in [0.1, 0.01, 0.002] {
        for filter in [Filter::bloom_with_rate(rate), Filter::ribbon_with_rate(rate)] {
            let (_dir, db) = fresh(logged().filter(filter.unwrap()));
            load_even(&db, 200_000);
            let stats = miss_odd(&db, 200_000);
            assert!((0.5 * rate..1.25 * rate).contains(&stats.observed_rate().unwrap()), "{rate}: {stats}");
        }
    }
    for rate in [0.0, 1.0, -0.5, f64::NAN] {
        assert_refused(Filter::bloom_with_rate(rate), ErrorKind::InvalidInput);
        assert_refused(Filter::ribbon_with_rate(rate), ErrorKind::InvalidInput);
    }
}

#[test]
fn ribbon_at_ten_stored_bits_errs_once_in_800_at_most() {
    let (_dir, db) = fresh(logged().filter(Filter::Ribbon { bits_per_key: 10.0 }));
    load_even(&db, 2_000_000);
    let stats = miss_odd(&db, 2_000_000);
    assert!(mean_bits(&stats) <= 10.02 && stats.observed_rate().unwrap() <= 0.00125, "{stats}");
}

#[test]
fn ribbon_takes_any_fractional_width() {
    let mut previous_rate = 1.0;
    for bits_per_key in [1.5, 4.0, 4.3, 4.7, 7.25] {
        let (_dir, db) = fresh(logged().filter(Filter::Ribbon { bits_per_key }));
        load_even(&db, 100_000);
        assert_finds_even(&db, 100_000);
        let stats = miss_odd(&db, 100_000);
        assert!((mean_bits(&stats) / bits_per_key - 1.0).abs() < 0.03, "{stats}");
        assert!(stats.observed_rate().unwrap() < previous_rate, "{stats}");
        previous_rate = stats.observed_rate().unwrap();
    }
}

#[test]
fn a_new_kind_applies_to_new_tables_and_after_compact_to_all() {
    let (dir, db) = fresh(logged());
    load_even(&db, 50_000);
    let db = reopen(db, &dir, logged().filter(Filter::Ribbon { bits_per_key: 10.0 }));
    put_numbered(&db, [0, 50_000]);
    db.flush().unwrap();
    assert_eq!(kinds(&db), ["ribbon", "bloom"]);
    assert_finds_even(&db, 50_000);
    db.compact().unwrap();
    assert_eq!(kinds(&db), ["ribbon"]);

    // One run already, so only the new setting calls for a rewrite.
    let db = reopen(db, &dir, logged().filter(Filter::None));
    db.compact().unwrap();
    assert_eq!((kinds(&db), db.stats().filter_bytes, miss_odd(&db, 100).filter_checks), (vec!["none"], 0, 0));
    assert_finds_even(&db, 50_000);
}

#[test]
fn filter_memory_on_an_existing_database_costs_accuracy_and_nothing_else() {
    for kind in KINDS {
        let options = logged().filter(kind(10.0)).write_buffer_size(MIB).cache_size(0);
        let (dir, mut db) = fresh(options.clone());
        load_even(&db, 40_000);
        let mut previous_rate = miss_odd(&db, 40_000).observed_rate().unwrap();
        for cap in [30_000, 12_000] {
            db = reopen(db, &dir, options.clone().filter_memory(cap).read_only(cap == 12_000));
            assert_finds_even(&db, 40_000);
            #[cfg(target_os = "linux")]
            {
                let mut block_reads = 0;
                let read_calls = linux::read_calls(|| block_reads = miss_odd(&db, 5000).block_reads);
                assert_eq!(read_calls, block_reads, "filters are not resident");
            }
            let stats = miss_odd(&db, 40_000);
            assert!((cap as u64 / 3..=cap as u64).contains(&stats.filter_bytes), "{stats}");
            assert!((previous_rate..0.8).contains(&stats.observed_rate().unwrap()), "{stats}");
            previous_rate = stats.observed_rate().unwrap();
        }
        let db = reopen(db, &dir, options);
        assert!(miss_odd(&db, 40_000).observed_rate().unwrap() < 0.013, "the cap outlived its option");
    }
}

#[test]
fn filter_memory_holds_while_the_database_grows() {
    for kind in KINDS {
        let (_dir, db) = fresh(small().filter(kind(10.0)).filter_memory(20_000));
        for stage in shuffled((0..80_000).step_by(2)).chunks(2000) {
            put_numbered(&db, stage.iter().copied());
            assert!(db.stats().filter_bytes <= 20_000, "{}", db.stats());
        }
        db.wait_idle().unwrap();
        assert_finds_even(&db, 40_000);
        let stats = miss_odd(&db, 40_000);
        assert!(stats.filter_bytes <= 20_000 && stats.reads_skipped > stats.false_positives, "{stats}");
    }
}
