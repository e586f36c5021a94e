//! What compaction may not change, checked after each of its steps and with the clock in hand.

use super::*;
use crate::simulation::harness::Model;

/// Leaves rows 0 to 1,999 in a single run, far larger than the runs that tests put above it.
fn with_bottom_run() -> (Machine, Db) {
    let machine = Machine::new();
    let db = open(&machine);
    db.ingest((0..2000).map(|number| (key(number), value(number)))).unwrap();
    db.compact().unwrap();
    (machine, db)
}

/// Lets `seconds` pass without a write, calling `check` after each background job.
fn idle(machine: &Machine, db: &Db, seconds: u32, mut check: impl FnMut()) {
    for _ in 0..seconds {
        machine.advance_clock(1000);
        db.tick().unwrap();
        while db.step().unwrap() {
            check();
        }
    }
}

/// Merges the upper runs again and again, and never the bottom one. `hidden` must stay absent throughout.
fn assert_stays_absent_under_partial_compaction(machine: &Machine, db: Db, bottom: &[(String, Vec<u8>)], hidden: u32) {
    let assert_absent = |db: &Db| {
        assert_eq!(db.get(key(hidden)).unwrap(), None);
        assert_eq!(db.range(key(hidden)..=key(hidden)).count(), 0);
    };
    let mut merges = 0;
    for _ in 0..8 {
        [hidden - 1, hidden + 1].into_iter().for_each(|number| put_rows(&db, number..number + 1));
        db.flush().unwrap();
        idle(machine, &db, 30, || {
            merges += 1;
            assert_absent(&db);
        });
    }
    assert!(merges > 0 && db.stats().runs.len() < 8, "nothing was merged");
    let tables = files(machine, ".sst");
    assert!(bottom.iter().all(|table| tables.contains(table)), "the compaction was not partial");
    db.close().unwrap();
    let db = open(machine);
    assert_absent(&db);
    db.compact().unwrap();
    assert_absent(&db);
}

#[test]
fn a_tombstone_is_not_dropped_above_an_older_value() {
    let (machine, db) = with_bottom_run();
    let bottom = files(&machine, ".sst");
    db.delete(key(500)).unwrap();
    assert_stays_absent_under_partial_compaction(&machine, db, &bottom, 500);
}

#[test]
fn a_range_delete_is_not_dropped_above_an_older_value() {
    let (machine, db) = with_bottom_run();
    let bottom = files(&machine, ".sst");
    db.delete_range(key(500)..key(501)).unwrap();
    assert_stays_absent_under_partial_compaction(&machine, db, &bottom, 500);
}

#[test]
fn an_expired_value_does_not_uncover_an_older_one() {
    for expires_in_memtable in [true, false] {
        let (machine, db) = with_bottom_run();
        let bottom = files(&machine, ".sst");
        db.put_with_ttl(key(500), "brief", Duration::from_secs(10)).unwrap();
        if !expires_in_memtable {
            db.flush().unwrap();
        }
        machine.advance_clock(9_999);
        assert_eq!(db.get(key(500)).unwrap().as_deref(), Some(&b"brief"[..]));
        machine.advance_clock(1);
        assert_stays_absent_under_partial_compaction(&machine, db, &bottom, 500);
    }
}

#[test]
fn scans_are_identical_before_and_after_every_compaction() {
    let (machine, db) = with_bottom_run();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut jobs = 0;
    for round in 0..60 {
        for _ in 0..rng.usize(1..40) {
            let number = rng.u32(..2000);
            match rng.u8(..12) {
                0 => db.delete_range(key(number)..key(number + rng.u32(..60))),
                1..3 => db.delete(key(number)),
                3..6 => db.put_with_ttl(key(number), value(round), Duration::from_secs(rng.u64(1..100))),
                _ => db.put(key(number), value(round)),
            }
            .unwrap();
        }
        let before = Model::read(&db).unwrap();
        let mut check = || {
            let (after, now_ms) = (Model::read(&db).unwrap(), machine.now_ms());
            assert!(after.same_as(&before, now_ms), "round {round}: {}", after.difference(&before, now_ms));
            let keys = |row: crate::Result<(crate::Value, _)>| row.unwrap().0;
            assert!(db.iter().rev().map(keys).eq(db.iter().map(keys).collect::<Vec<_>>().into_iter().rev()));
            jobs += 1;
        };
        db.flush().unwrap();
        check();
        idle(&machine, &db, if round % 10 == 9 { 30 } else { 1 }, check);
    }
    assert!(jobs > 70, "only {jobs} flushes and compactions ran");
}

fn bytes_on_disk(machine: &Machine) -> usize {
    files(machine, "").iter().map(|(_, bytes)| bytes.iter().filter(|byte| **byte != 0).count()).sum()
}

#[test]
fn expired_space_comes_back_with_no_more_writes() {
    for (write_buffer_bytes, reopen) in [(4 << 10, false), (4 << 10, true), (64 << 20, false)] {
        let machine = Machine::new();
        let options = stepped(&machine).write_buffer_size(write_buffer_bytes);
        let mut db = options.open(DIR).unwrap();
        put_rows(&db, 0..20);
        (20..2000).for_each(|number| db.put_with_ttl(key(number), value(number), Duration::from_secs(3600)).unwrap());
        idle(&machine, &db, 60, || {});
        if reopen {
            db.close().unwrap();
            db = options.open(DIR).unwrap();
        }
        assert_eq!(count_rows(&db), 2000);
        let before = bytes_on_disk(&machine);
        idle(&machine, &db, 3700, || {});
        assert_eq!(count_rows(&db), 20);
        let after = bytes_on_disk(&machine);
        assert!(after < before / 20, "{after} of {before} bytes are left with a buffer of {write_buffer_bytes}");
    }
}

#[test]
fn a_range_delete_frees_whole_tables_without_rewriting_them() {
    let (machine, db) = with_bottom_run();
    let (before, written) = (bytes_on_disk(&machine), db.stats().bytes_written);
    db.delete_range(key(20)..).unwrap();
    idle(&machine, &db, 120, || {});
    assert_eq!(count_rows(&db), 20);
    assert!(bytes_on_disk(&machine) < before / 10);
    assert!(db.stats().bytes_written - written < before as u64 / 10);
}

#[test]
fn a_flood_of_short_lived_rows_is_never_rewritten() {
    let machine = Machine::new();
    let db =
        stepped(&machine).write_buffer_size(32 << 10).open(DIR).unwrap().with_durability(crate::Durability::Logged);
    let mut rng = fastrand::Rng::with_seed(1);
    // About two memtables a second, in no order, so that all runs overlap.
    for number in 0..20_000 {
        db.put_with_ttl(rng.u64(..).to_be_bytes(), value(number), Duration::from_secs(4)).unwrap();
        machine.advance_clock(2);
        if number % 500 == 0 {
            db.tick().unwrap();
        }
        if number % 50 == 0 {
            while db.step().unwrap() {}
            assert!(db.stats().runs.len() <= 12);
        }
    }
    let stats = db.stats();
    assert!(stats.flushes > 70 && stats.compaction_bytes_written * 20 < stats.flush_bytes, "{stats}");
}

/// The most runs that there are while a slow writer flushes every second, beside `scans_a_second` short scans.
fn most_runs_beside(scans_a_second: u32) -> usize {
    let (machine, db) = with_bottom_run();
    let runs_after_second = |second: u32| {
        [second, 1999 - second].into_iter().for_each(|number| put_rows(&db, number..number + 1));
        db.flush().unwrap();
        (0..scans_a_second).for_each(|_| assert!(db.range(key(1000)..).next().unwrap().is_ok()));
        idle(&machine, &db, 1, || {});
        db.stats().runs.len()
    };
    (0..12).map(runs_after_second).skip(4).max().unwrap()
}

#[test]
fn a_database_that_is_mostly_scanned_stays_settled_while_writes_go_on() {
    assert!(most_runs_beside(0) >= 10);
    assert!(most_runs_beside(100) <= 3);
}
