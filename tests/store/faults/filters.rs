//! Faults of filters. A hash that differs by platform is caught in `format`.

use nopedb::Prefix;
use nopedb::filter::BloomSize;

use crate::support::*;

#[test]
fn short_hash_saturates_in_a_huge_filter() {
    // At this rate, the collisions of a 32-bit hash alone would be 4.6 times too many.
    let mut filter = nopedb::filter::BloomFilter::with_rate(20_000_000, 0.001).unwrap();
    (0..20_000_000_u64).for_each(|number| filter.insert(number.to_le_bytes()));
    let false_positives = (20_000_000..21_000_000_u64).filter(|number| filter.contains(number.to_le_bytes())).count();
    assert!((700..1150).contains(&false_positives), "{false_positives}");

    let (modest, huge) =
        (BloomSize::for_rate(1_000_000, 0.01).unwrap(), BloomSize::for_rate(10_000_000_000, 0.01).unwrap());
    assert!((huge.bytes as f64 / modest.bytes as f64 / 10_000.0 - 1.0).abs() < 0.001);
}

const RULES: [Prefix; 5] =
    [Prefix::Through(b':'), Prefix::Through(b'/'), Prefix::Fixed(1), Prefix::Fixed(3), Prefix::Fixed(6)];

/// Scans every prefix of every key.
fn assert_prefix_scans(db: &nopedb::Db, sorted_keys: &[String]) {
    for prefix in sorted_keys.iter().flat_map(|key| (0..=key.len()).map(|len| &key[..len])) {
        let expected = Vec::from_iter(sorted_keys.iter().map(String::as_str).filter(|key| key.starts_with(prefix)));
        assert_eq!(words(db.prefix(prefix)), expected.join(" "), "prefix {prefix:?}");
    }
}

#[test]
fn prefix_rule_changes_between_opens() {
    let (dir, mut db) = fresh(logged());
    let mut keys = Vec::new();
    for (round, rule) in RULES.into_iter().chain(RULES).enumerate() {
        // Ever smaller loads, so that their tables are not merged at once.
        let new = Vec::from_iter((0..40 >> (round / 2)).map(|user| format!("u{user}/{round}:x/y:z")));
        db.ingest(new.iter().map(|key| (key, ""))).unwrap();
        keys.extend(new);
        keys.sort();
        db = reopen(db, &dir, logged().prefix_filter(rule));
        assert_prefix_scans(&db, &keys);
    }
}

#[test]
fn key_or_scan_prefix_outside_the_rule() {
    let keys = ["", ":", "::", "a", "a:", "a:b", "a:b:c", "ab", "abc", "abcdefg", "abcdefg:h", "b/"].map(String::from);
    for rule in RULES {
        let (_dir, db) = fresh(logged().prefix_filter(rule));
        db.ingest(keys.iter().map(|key| (key, ""))).unwrap();
        assert!(keys.iter().all(|key| db.contains(key).unwrap()));
        assert_prefix_scans(&db, &keys);
    }
}

#[test]
fn filter_miss_bypasses_a_range_delete() {
    let (dir, db) = fresh(logged());
    put_numbered(&db, 0..2000);
    db.flush().unwrap();
    let assert_absent = |db: &nopedb::Db| {
        assert!((500..510).all(|number| !db.contains(key(number)).unwrap()));
        assert_eq!(db.contains_many((500..510).map(key)).unwrap(), [false; 10]);
        assert!(!matches!(db.try_get(key(505)).unwrap(), nopedb::Probe::Found(_)));
    };
    // The newer table spans the range, and its filter knows none of the keys in it.
    put_numbered(&db, [0, 1999]);
    db.delete_range(key(500)..key(510)).unwrap();
    assert_absent(&db);
    db.flush().unwrap();
    assert_absent(&db);
    let db = reopen(db, &dir, logged());
    assert_absent(&db);
    db.compact().unwrap();
    assert_absent(&db);
}
