//! Updates and counters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nopedb::{Db, ErrorKind};

use crate::support::*;

fn count(text: Option<impl AsRef<[u8]>>) -> u64 {
    text.map_or(0, |text| str::from_utf8(text.as_ref()).unwrap().parse().unwrap())
}

#[test]
fn an_update_creates_changes_and_deletes() {
    let (_dir, db) = fresh(small());
    let append = |old: Option<&[u8]>| Some([old.unwrap_or(b"new"), b"+"].concat());
    assert_eq!(db.update("k", append).unwrap().unwrap(), "new+");
    db.flush().unwrap();
    assert_eq!(db.update("k", append).unwrap().unwrap(), "new++");
    assert_eq!((db.update("k", |_| None).unwrap(), get(&db, "k")), (None, None));
    assert_eq!((db.update("k", |_| None).unwrap(), db.stats().writes), (None, 3));
}

#[test]
fn a_count_is_decimal_text_and_anything_else_is_refused() {
    let (_dir, db) = fresh(small());
    assert_eq!([5, -7, 0].map(|by| db.increment("k", by).unwrap()), [5, -2, -2]);
    assert_eq!(get(&db, "k").unwrap(), b"-2");
    assert_eq!(db.increment("least", i64::MIN).unwrap(), i64::MIN);
    assert!(assert_refused(db.increment("least", -1), ErrorKind::InvalidInput).contains("overflows"));
    assert_eq!(get(&db, "least").unwrap(), i64::MIN.to_string().as_bytes());
    for text in [&b""[..], b"1.5", b" 1", b"1\n", b"\xff", b"9223372036854775808", &[b'x'; MIB]] {
        db.put("bad", text).unwrap();
        let message = assert_refused(db.increment("bad", 1), ErrorKind::InvalidInput);
        assert!(message.contains("\"bad\"") && message.len() < 200, "{message}");
        assert_eq!(get(&db, "bad").unwrap(), text);
    }
}

#[test]
fn a_ttl_is_given_only_to_a_new_key_and_then_kept() {
    let (_dir, db) = fresh(small());
    db.increment_with_initial_ttl("k", 1, HOUR).unwrap();
    let deadline = db.expires_at("k").unwrap();
    db.flush().unwrap();
    db.increment_with_initial_ttl("k", 1, MOMENT).unwrap();
    db.update_with_initial_ttl("k", MOMENT, |_| Some(b"7".into())).unwrap();
    assert_eq!((db.increment("k", 1).unwrap(), db.expires_at("k").unwrap()), (8, deadline));

    db.put("lasting", "1").unwrap();
    db.increment_with_initial_ttl("lasting", 1, MOMENT).unwrap();
    db.increment_with_initial_ttl("brief", 1, MOMENT).unwrap();
    outlive(MOMENT);
    assert_eq!(["lasting", "brief"].map(|key| db.increment(key, 1).unwrap()), [3, 1]);
}

#[test]
fn a_new_key_costs_no_read() {
    let (_dir, db) = fresh(logged());
    db.ingest(numbered((0..4000).step_by(2))).unwrap();
    let stats = counted(&db, || (1..4000).step_by(2).for_each(|odd| assert_eq!(db.increment(key(odd), 1).unwrap(), 1)));
    assert!(stats.reads_skipped > 1900 && stats.block_reads < 100, "{stats}");
}

#[test]
fn a_closure_may_use_the_database_but_not_keep_changing_its_own_key() {
    let (_dir, db) = fresh(small());
    let count_others = |_: Option<&[u8]>| {
        let total: i64 = (0..200).map(|number| db.increment(key(number), 1).unwrap()).sum();
        Some(total.to_string().into())
    };
    assert_eq!(db.update("k", count_others).unwrap().unwrap(), "200");
    assert_refused(db.update("k", |_| db.put("k", "other").ok().map(|()| Vec::new())), ErrorKind::InvalidInput);
}

#[test]
fn racing_increments_updates_and_swaps_lose_nothing() {
    let (_dir, db) = fresh(Db::options().write_buffer_size(16 * KIB));
    let next = |old: Option<&[u8]>| (count(old) + 1).to_string().into_bytes();
    let counts = on_threads(12, |thread| {
        let db = if thread % 2 == 0 { db.clone() } else { db.with_durability(nopedb::Durability::Logged) };
        let add_one = |_| match thread % 3 {
            0 => db.increment("k", 1).unwrap() as u64,
            1 => count(db.update("k", |old| Some(next(old))).unwrap()),
            _ => loop {
                let old = db.get("k").unwrap();
                if db.compare_and_swap("k", old.as_ref(), Some(next(old.as_deref()))).unwrap() {
                    break count(old) + 1;
                }
            },
        };
        Vec::from_iter((0..100).map(add_one))
    });
    let mut counts = counts.concat();
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=1200));
}

#[test]
fn synced_threads_that_swap_one_key_do_not_all_wake_for_each_sync() {
    const THREADS: u64 = 64;
    const SWAPS: u64 = 20;
    let (_dir, db) = fresh(Db::options());
    db.put("k", "0").unwrap();
    let tries = AtomicU64::new(0);
    let swap = || {
        tries.fetch_add(1, Relaxed);
        let old = db.get("k").unwrap();
        db.compare_and_swap("k", old.clone(), Some((count(old) + 1).to_string())).unwrap()
    };
    on_threads(THREADS, |_| (0..SWAPS).for_each(|_| while !swap() {}));
    assert_eq!(count(db.get("k").unwrap()), THREADS * SWAPS);
    assert!(tries.into_inner() < THREADS * SWAPS * 12);
}
