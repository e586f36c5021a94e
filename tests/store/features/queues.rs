//! Popping from either end, and `retain`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nopedb::{Db, ErrorKind};

use crate::support::*;

#[test]
fn consumers_at_both_ends_take_each_row_once_while_a_producer_adds_more() {
    const ROWS: u64 = 3_000;
    let (_dir, db) = fresh(small());
    let (queue, taken) = (db.keyspace("queue").unwrap(), AtomicU64::new(0));
    db.put("neighbour", "").unwrap();
    let by_thread = on_threads(5, |thread| {
        let mut rows = Rows::new();
        if thread == 0 {
            numbered(0..ROWS).iter().for_each(|(key, value)| queue.put(key, value).unwrap());
        }
        while thread > 0 && taken.load(Relaxed) < ROWS {
            match if thread == 1 { queue.pop_last() } else { queue.pop_first() }.unwrap() {
                Some((key, value)) => {
                    rows.push((key.to_vec(), value.to_vec()));
                    taken.fetch_add(1, Relaxed);
                }
                None => std::thread::yield_now(),
            }
        }
        assert!(thread == 1 || rows.is_sorted());
        rows
    });
    let mut all = by_thread.concat();
    all.sort();
    assert!(all == numbered(0..ROWS));
    assert_eq!((queue.pop_first().unwrap(), queue.pop_last().unwrap(), db.len().unwrap()), (None, None, 1));
}

#[test]
fn pops_share_their_scans_and_still_meet_every_write_near_their_end() {
    for is_last in [false, true] {
        let (_dir, db) = fresh(logged());
        let (queue, mut model) = (db.keyspace("queue").unwrap(), BTreeMap::from_iter(numbered(0..9_000)));
        queue.ingest(model.clone()).unwrap();
        let pop = |model: &mut BTreeMap<_, _>| {
            let row = if is_last { queue.pop_last() } else { queue.pop_first() }.unwrap();
            let expected = if is_last { model.pop_last() } else { model.pop_first() };
            assert_eq!(row.map(|(key, value)| (key.to_vec(), value.to_vec())), expected);
        };
        let scans = counted(&db, || (0..1_000).for_each(|_| pop(&mut model))).scans;
        assert!(scans < 50, "{scans}");

        let mut rng = fastrand::Rng::with_seed(3);
        for round in 0..300 {
            (0..rng.usize(..30)).for_each(|_| pop(&mut model));
            let from_end = rng.usize(..6);
            let near =
                if is_last { model.keys().nth_back(from_end) } else { model.keys().nth(from_end) }.unwrap().clone();
            let outside = key(if is_last { 8_999 } else { 0 });
            match round % 6 {
                0 => queue.delete(&near).map(|()| model.remove(&near)),
                1 => queue.delete_range(&near[..]..=&near[..]).map(|()| model.remove(&near)),
                2 => queue.put(&near, "new").map(|()| model.insert(near, b"new".into())),
                3 => queue.put(&outside, "").map(|()| model.insert(outside, Vec::new())),
                4 => queue.put_with_ttl(&near, "", Duration::ZERO).map(|()| model.remove(&near)),
                _ => db.put(&near, "of another keyspace").map(|()| None),
            }
            .unwrap();
        }
    }
}

/// Each pop that walked the tombstones would ask for all their blocks.
#[test]
fn tombstones_at_the_head_are_walked_once_despite_flushes_and_lagging_scans() {
    let (_dir, db) = fresh(logged());
    let mut loader = db.loader().unwrap();
    // Enough live rows that compaction leaves the tombstones where they are.
    db.ingest(numbered(0..80_000)).unwrap();
    (0..3_000).for_each(|number| loader.delete(key(number)).unwrap());
    loader.commit().unwrap();
    let blocks_for = |work: &mut dyn FnMut()| {
        let stats = counted(&db, work);
        stats.block_reads + stats.cache_hits
    };
    let walk = blocks_for(&mut || assert_eq!(db.pop_first().unwrap().unwrap().0, key(3_000)));
    assert!(walk > 50, "{walk}");

    let mut head = 3_001;
    for round in 0..6 {
        let (lagging, its_head) = (db.snapshot(), head);
        let pops = blocks_for(&mut || {
            for _ in 0..20 {
                assert_eq!(db.pop_first().unwrap().unwrap().0, key(head));
                head += 1;
            }
        });
        let scan = blocks_for(&mut || assert_eq!(lagging.iter().next().unwrap().unwrap().0, key(its_head)));
        assert!(pops < 20 * 15 && scan < 15, "round {round}: {pops} blocks for the pops, {scan} for the scan");
        db.flush().unwrap();
    }
    db.put(key(1_500), "back").unwrap();
    db.flush().unwrap();
    assert_eq!(db.pop_first().unwrap().unwrap().1, "back");
}

#[test]
fn a_reader_sees_a_load_into_a_range_that_it_had_found_dead() {
    for is_followed_by_a_put in [false, true] {
        let (dir, db) = fresh(logged());
        let mut loader = db.loader().unwrap();
        (0..100).for_each(|number| loader.delete(key(number)).unwrap());
        loader.commit().unwrap();
        let reader = Db::options().read_only(true).open(&dir).unwrap();
        let before = reader.snapshot();
        assert!(before.is_empty().unwrap());
        db.ingest(numbered([50])).unwrap();
        if is_followed_by_a_put {
            db.delete("elsewhere").unwrap();
        }
        reader.refresh().unwrap();
        assert!(before.is_empty().unwrap());
        assert_holds(&reader, &numbered([50]));
    }
}

#[test]
fn scans_of_many_snapshots_of_one_memtable_each_see_their_own_keys() {
    let (_dir, db) = fresh(logged());
    let parts = [shuffled(0..20), shuffled(2_000..2_600), shuffled(20..2_000), shuffled(2_600..5_000)];
    let (mut written, mut snapshots) = (Vec::new(), Vec::new());
    for numbers in parts.iter().flat_map(|part| part.chunks(500)) {
        put_numbered(&db, numbers.iter().copied());
        written.extend(numbers.iter().map(|&number| key(number)));
        written.sort();
        snapshots.push((db.snapshot(), written.clone()));
    }
    put_numbered(&db, 0..100);
    for (snapshot, keys) in snapshots.iter().rev().chain(&snapshots) {
        assert!(snapshot.iter().keys().map(Result::unwrap).eq(keys));
        assert!(snapshot.iter().keys().rev().map(Result::unwrap).eq(keys.iter().rev()));
    }
}

#[test]
fn retain_spares_the_rows_that_change_while_it_runs() {
    const ROWS: u64 = 10_000;
    for flushes in [0, 3] {
        let (_dir, db) = fresh(logged());
        db.ingest(numbered(0..ROWS)).unwrap();
        let mut seen = 0;
        let keep = |found: &[u8], found_value: &[u8]| {
            assert_eq!((found, found_value), (&key(seen + 10)[..], &value(seen + 10)[..]));
            seen += 1;
            if seen == 100 {
                // One that it has seen, one that it will see, the same value, a new deadline, a delete and a new key.
                db.put(key(50), "new").unwrap();
                db.put(key(9_000), "new").unwrap();
                db.put_with_ttl(key(9_001), value(9_001), HOUR).unwrap();
                db.delete(key(9_002)).unwrap();
                db.put("late", "").unwrap();
                (0..flushes).for_each(|_| db.put("a", "").and_then(|()| db.flush()).unwrap());
                db.put(key(9_003), value(9_003)).unwrap();
            }
            if seen == 5_000 {
                db.ingest(numbered([9_004])).and_then(|_| db.compact()).unwrap();
            }
            found == key(7_000)
        };
        assert_eq!(db.retain(key(10).., keep).unwrap(), ROWS - 10 - 7);
        let left: Vec<_> = db.range(key(9)..).keys().map(Result::unwrap).collect();
        let expected = [9, 50, 7_000, 9_000, 9_001, 9_003, 9_004].map(key).into_iter().chain([b"late".into()]);
        assert_eq!(left, expected.collect::<Vec<_>>());
    }
}

#[test]
fn they_are_refused_where_any_write_is() {
    let (dir, db) = fresh(small());
    let gone = db.keyspace("gone").unwrap();
    db.drop_keyspace("gone").unwrap();
    assert_refused(gone.pop_first(), ErrorKind::InvalidInput);
    assert_refused(gone.retain(.., |_, _| false), ErrorKind::InvalidInput);
    let db = reopen(db, &dir, Db::options().read_only(true));
    assert_refused(db.pop_last(), ErrorKind::ReadOnly);
    assert_refused(db.retain(.., |_, _| true), ErrorKind::ReadOnly);
}
