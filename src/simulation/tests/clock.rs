//! Expiry under a system clock that steps. The rules are those at the top of `crate::clock`.

use std::time::UNIX_EPOCH;

use super::*;
use crate::simulation::machine::Crash;
use crate::{Batch, Result};

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const YEAR: u64 = 365 * DAY;

fn ms(time: u64) -> Duration {
    Duration::from_millis(time)
}

fn ahead(time: u64) -> i64 {
    time as i64
}

fn back(time: u64) -> i64 {
    -ahead(time)
}

/// A database that has been open for a second.
fn started() -> (Machine, Db) {
    let machine = Machine::new();
    let db = open(&machine);
    pass_seconds(&machine, &db, 1);
    (machine, db)
}

/// Checks that `key` expires in exactly `time`, and lets that pass.
#[track_caller]
fn assert_expires_in(machine: &Machine, db: &Db, key: &str, time: u64) {
    machine.advance_clock(time - 1);
    assert!(db.contains(key).unwrap(), "{key} has expired early");
    machine.advance_clock(1);
    assert!(!db.contains(key).unwrap(), "{key} has outlived its time");
}

/// Rows 0 to 99 for 30 days, some in tables and some in the memtable.
fn put_rows_for_a_month(db: &Db) {
    (0..100).for_each(|number| db.put_with_ttl(key(number), value(number), ms(30 * DAY)).unwrap());
}

type Handover = fn(&Machine, Db) -> (Machine, Db);

/// The ways in which a database's time reaches another handle. Each takes no time.
const HANDOVERS: [Handover; 5] = [
    |machine, db| (machine.clone(), db),
    |machine, db| {
        db.close().unwrap();
        (machine.clone(), open(machine))
    },
    |machine, db| {
        db.tick().unwrap();
        let next = machine.after(Crash::Kill);
        (next.clone(), open(&next))
    },
    |machine, db| {
        db.checkpoint("/copy").unwrap();
        (machine.clone(), stepped(machine).open("/copy").unwrap())
    },
    |machine, db| {
        db.close().unwrap();
        repair(machine).unwrap();
        (machine.clone(), stepped(machine).open(REPAIRED).unwrap())
    },
];

#[test]
fn a_ttl_lasts_its_duration_across_a_step_and_any_handover() {
    for step in [back(HOUR), ahead(DAY), back(200), ahead(200)] {
        for hand_over in HANDOVERS {
            let (machine, db) = started();
            db.put_with_ttl("before", "", ms(SECOND)).unwrap();
            machine.step_clock(step);
            assert!(db.put_if_absent_with_ttl("after", "", ms(2 * SECOND)).unwrap());
            let (machine, db) = hand_over(&machine, db);
            assert_expires_in(&machine, &db, "before", SECOND);
            assert_expires_in(&machine, &db, "after", SECOND);
        }
    }
}

#[test]
fn a_step_that_was_corrected_leaves_no_trace() {
    for step in [back(HOUR), ahead(DAY)] {
        for hand_over in HANDOVERS {
            let (machine, db) = started();
            machine.step_clock(step);
            pass_seconds(&machine, &db, 2);
            machine.step_clock(-step);
            db.put_with_ttl("lease", "", ms(SECOND)).unwrap();
            let (machine, db) = hand_over(&machine, db);
            assert_expires_in(&machine, &db, "lease", SECOND);
        }
    }
}

#[test]
fn deadlines_are_given_and_shown_by_the_system_clock_as_it_stands() {
    for step in [back(HOUR), ahead(DAY)] {
        let (machine, db) = started();
        machine.step_clock(step);
        let due = UNIX_EPOCH + ms(machine.now_ms() + 5 * MINUTE);
        let mut loader = db.loader().unwrap();
        loader.put_expiring("loaded", "", due).unwrap();
        loader.commit().unwrap();

        let mut scan = db.iter();
        scan.next().unwrap().unwrap();
        assert_eq!(scan.expires_at(), Some(due));
        assert_expires_in(&machine, &db, "loaded", 5 * MINUTE);
    }
}

#[test]
fn a_jump_that_is_corrected_within_ten_minutes_destroys_nothing() {
    for hand_over in HANDOVERS {
        let (machine, db) = started();
        put_rows_for_a_month(&db);
        machine.step_clock(ahead(YEAR));
        let (machine, db) = hand_over(&machine, db);
        pass_seconds(&machine, &db, 590);
        db.compact().unwrap();
        assert_eq!(count_rows(&db), 100);

        machine.step_clock(back(YEAR));
        pass_seconds(&machine, &db, 700);
        db.compact().unwrap();
        assert_eq!(count_rows(&db), 100);
    }
}

#[test]
fn a_clock_that_stays_ahead_for_ten_minutes_is_believed() {
    for hand_over in HANDOVERS {
        let (machine, db) = started();
        put_rows_for_a_month(&db);
        machine.step_clock(ahead(YEAR));
        assert_eq!(count_rows(&db), 100);
        let (machine, db) = hand_over(&machine, db);
        assert_expires_in(&machine, &db, &key(0), 10 * MINUTE);
        db.compact().unwrap();
        assert_eq!(db.stats().runs, []);
    }
}

#[test]
fn a_clock_that_stays_behind_brings_no_expired_row_back() {
    let (machine, db) = started();
    db.put_with_ttl("expired", "", ms(SECOND)).unwrap();
    machine.advance_clock(SECOND);
    machine.step_clock(back(DAY));
    db.put_with_ttl("lease", "", ms(HOUR)).unwrap();
    assert_expires_in(&machine, &db, "lease", HOUR);
    assert!(!db.contains("expired").unwrap());
}

#[test]
fn time_passes_while_the_database_is_closed_or_the_machine_is_off() {
    for restarts in [false, true] {
        let (machine, db) = started();
        db.put_with_ttl("short", "", ms(HOUR)).unwrap();
        db.put_with_ttl("long", "", ms(3 * HOUR)).unwrap();
        db.close().unwrap();
        machine.advance_clock(2 * HOUR);
        if restarts {
            machine.reset_uptime();
        }
        let db = open(&machine);
        assert!(!db.contains("short").unwrap());
        assert_expires_in(&machine, &db, "long", HOUR);
    }
}

#[test]
fn a_restart_with_the_clock_still_behind_goes_on_from_the_close() {
    let (machine, db) = started();
    machine.step_clock(back(DAY));
    pass_seconds(&machine, &db, 300);
    db.put_with_ttl("lease", "", ms(SECOND)).unwrap();
    db.close().unwrap();
    machine.reset_uptime();
    assert_expires_in(&machine, &open(&machine), "lease", SECOND);
}

#[test]
fn a_clock_that_steps_back_while_the_database_is_closed_prolongs_no_lease() {
    let (machine, db) = started();
    machine.advance_clock(DAY);
    db.put_with_ttl("lease", "", ms(SECOND)).unwrap();
    db.close().unwrap();
    machine.step_clock(back(HOUR));
    assert_expires_in(&machine, &open(&machine), "lease", SECOND);
}

/// A machine that comes up a year ahead, with rows on it that were to last a month.
fn restarted_a_year_ahead() -> Machine {
    let (machine, db) = started();
    put_rows_for_a_month(&db);
    db.close().unwrap();
    machine.reset_uptime();
    machine.step_clock(ahead(YEAR));
    machine
}

#[test]
fn after_a_restart_reads_believe_the_clock_but_a_step_back_brings_the_rows_back() {
    for hand_over in HANDOVERS {
        let machine = restarted_a_year_ahead();
        let db = open(&machine);
        assert_eq!(count_rows(&db), 0);
        let (machine, db) = hand_over(&machine, db);
        pass_seconds(&machine, &db, 590);
        db.compact().unwrap();
        assert_eq!(count_rows(&db), 0);

        machine.step_clock(back(YEAR));
        assert_eq!(count_rows(&db), 100);
    }
}

#[test]
fn a_scan_under_a_wrong_clock_hides_nothing_from_later_scans() {
    let machine = Machine::new();
    let options = stepped(&machine).write_buffer_size(4 << 20).durability(crate::Durability::Logged);
    let db = options.open(DIR).unwrap();
    (0..3000).for_each(|number| db.put_with_ttl(key(number), value(number), ms(DAY)).unwrap());
    db.close().unwrap();
    machine.step_clock(ahead(YEAR));
    let db = options.open(DIR).unwrap();
    db.put("last", "").unwrap();
    assert_eq!([db.iter().count(), db.iter().count()], [1, 1]);
    machine.step_clock(back(YEAR));
    assert_eq!(db.iter().count(), 3001);
}

#[test]
fn a_second_restart_that_corrects_the_clock_brings_the_rows_back() {
    let machine = restarted_a_year_ahead();
    let db = open(&machine);
    pass_seconds(&machine, &db, 60);
    db.compact().unwrap();
    db.close().unwrap();
    machine.reset_uptime();
    machine.step_clock(back(YEAR));
    assert_eq!(count_rows(&open(&machine)), 100);
}

#[test]
fn ten_minutes_after_a_restart_expired_space_comes_back_even_over_short_opens() {
    let machine = restarted_a_year_ahead();
    for minute in 0..=10 {
        let db = open(&machine);
        db.compact().unwrap();
        assert_eq!(db.stats().runs.is_empty(), minute == 10, "in minute {minute}");
        machine.advance_clock(MINUTE);
    }
}

/// Rows 0 to 199, which all expire in a second.
fn with_one_deadline() -> (Machine, Db) {
    let (machine, db) = started();
    let mut batch = Batch::new();
    (0..200).for_each(|number| batch.put_with_ttl(key(number), value(number), ms(SECOND)));
    db.write(batch).unwrap();
    (machine, db)
}

#[test]
fn one_call_sees_one_time() {
    let (machine, db) = with_one_deadline();
    let slow_keys = (0..200).map(key).inspect(|_| machine.advance_clock(10));
    assert_eq!(db.get_many(slow_keys).unwrap().iter().flatten().count(), 200);

    let (machine, db) = with_one_deadline();
    assert_eq!(db.iter().inspect(|_| machine.advance_clock(10)).count(), 200);
    assert_eq!(count_rows(&db), 0);
}

#[test]
fn one_attempt_sees_one_time_and_its_ttls_count_from_the_commit() {
    let (machine, db) = with_one_deadline();
    let seen = db.transaction(|tx| -> Result<_> {
        let first = tx.contains(key(0))?;
        tx.put_with_ttl("own", "", ms(SECOND))?;
        machine.advance_clock(MINUTE);
        db.compact()?;
        Ok((first, tx.contains(key(1))?, tx.prefix("key").count(), tx.contains("own")?))
    });
    assert_eq!(seen.unwrap(), (true, true, 200, true));
    assert_expires_in(&machine, &db, "own", SECOND);
}

#[test]
fn a_swap_keeps_the_deadline_and_other_writes_set_it() {
    for is_flushed in [false, true] {
        let (machine, db) = started();
        for key in ["swapped", "renewed", "put"] {
            db.put_with_ttl(key, "old", ms(2 * SECOND)).unwrap();
        }
        if is_flushed {
            db.flush().unwrap();
        }
        machine.advance_clock(SECOND);
        assert!(db.compare_and_swap("swapped", Some("old"), Some("new")).unwrap());
        assert!(db.compare_and_swap_with_ttl("renewed", Some("old"), "new", ms(2 * SECOND)).unwrap());
        db.put("put", "new").unwrap();
        assert_expires_in(&machine, &db, "swapped", SECOND);
        assert_expires_in(&machine, &db, "renewed", SECOND);

        // An expired key is absent, and has no deadline to pass on.
        assert!(db.compare_and_swap("swapped", None::<&[u8]>, Some("again")).unwrap());
        machine.advance_clock(YEAR);
        assert!(db.contains("put").unwrap() && db.contains("swapped").unwrap());
    }
}

#[test]
fn a_row_that_a_pop_has_read_ahead_still_expires() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..20);
    db.put_with_ttl(key(10), "", std::time::Duration::from_secs(1)).unwrap();
    (0..10).for_each(|number| assert_eq!(db.pop_first().unwrap().unwrap().0, key(number)));
    machine.advance_clock(1000);
    assert_eq!(db.pop_first().unwrap().unwrap().0, key(11));
}
