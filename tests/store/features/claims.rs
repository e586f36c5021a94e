//! Conditional writes.

use std::thread;

use nopedb::Db;

use crate::support::*;

const NOTHING: Option<&str> = None;

#[test]
fn a_claim_wins_only_where_nothing_lives() {
    let (_dir, db) = fresh(small());
    assert!(db.put_if_absent("k", "").unwrap());
    assert!(!db.put_if_absent("k", "second").unwrap(), "an empty value is a value");
    db.flush().unwrap();
    assert!(!db.put_if_absent("k", "third").unwrap());
    assert_eq!(get(&db, "k").unwrap(), b"");
    db.delete("k").unwrap();
    assert!(db.put_if_absent("k", "fourth").unwrap());
    db.delete_range("a".."z").unwrap();
    assert!(db.put_if_absent("k", "fifth").unwrap());
    assert_eq!(get(&db, "k").unwrap(), b"fifth");
}

#[test]
fn of_two_equal_keys_in_one_call_the_first_wins() {
    let (_dir, db) = fresh(small());
    db.put("old", "0").unwrap();
    let won = db.put_many_if_absent([("a", "1"), ("old", "2"), ("a", "3"), ("b", "4")]).unwrap();
    assert_eq!(won, [true, false, false, true]);
    assert_eq!((get(&db, "a").unwrap(), get(&db, "old").unwrap()), (b"1".to_vec(), b"0".to_vec()));
}

#[test]
fn compare_and_swap_creates_replaces_and_deletes() {
    let (_dir, db) = fresh(small());
    assert!(!db.compare_and_swap("k", Some(""), Some("1")).unwrap(), "absent is not empty");
    assert!(db.compare_and_swap("k", NOTHING, Some("1")).unwrap());
    assert!(!db.compare_and_swap("k", NOTHING, Some("2")).unwrap());
    db.flush().unwrap();
    assert!(!db.compare_and_swap("k", Some("0"), NOTHING).unwrap());
    assert!(db.compare_and_swap("k", Some("1"), Some("2")).unwrap());
    assert!(db.compare_and_swap("k", Some("2"), NOTHING).unwrap());
    assert_eq!(get(&db, "k"), None);
}

#[test]
fn claiming_new_keys_costs_filter_checks_and_hardly_a_read() {
    let (_dir, db) = fresh(logged().cache_size(0));
    db.ingest(numbered((0..20_000).step_by(2))).unwrap();
    let stats = counted(&db, || {
        (1..20_000).step_by(2).for_each(|number| assert!(db.put_if_absent(key(number), "new").unwrap()));
    });
    assert!(stats.reads_skipped > 9_700 && stats.block_reads < 300, "{stats}");
}

#[test]
fn of_many_threads_claiming_a_key_exactly_one_wins() {
    for (options, keys) in [(tiny(), 2000), (Db::options(), 200)] {
        let (_dir, db) = fresh(options);
        let wins = on_threads(6, |claimant| {
            let mine = claimant.to_be_bytes();
            let claim = |key| match claimant % 3 {
                0 => db.put_if_absent(key, mine).unwrap(),
                1 => db.put_many_if_absent([(key, mine)]).unwrap()[0],
                _ => db.compare_and_swap(key, NOTHING, Some(mine)).unwrap(),
            };
            let claim_and_look = |key: Vec<u8>| {
                let won = claim(key.clone());
                assert!(db.contains(key).unwrap(), "lost to a claim that cannot be seen");
                thread::yield_now();
                won
            };
            Vec::from_iter((0..keys).map(key).map(claim_and_look))
        });
        for contested in 0..keys {
            let winners: Vec<_> = (0..6).filter(|&claimant| wins[claimant as usize][contested as usize]).collect();
            assert_eq!(winners, [number(get(&db, key(contested)))], "key {contested}");
        }
    }
}

#[test]
fn a_claim_never_overwrites_a_plain_put() {
    let (_dir, db) = fresh(tiny());
    on_threads(2, |thread| {
        for number in 0..4000 {
            match thread {
                0 => db.put(key(number), value(number)).unwrap(),
                _ => drop(db.put_if_absent(key(number), "claimed").unwrap()),
            }
            thread::yield_now();
        }
    });
    assert_holds(&db, &numbered(0..4000));
}
