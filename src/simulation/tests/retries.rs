//! Failures that pass: the same handle works again once the cause is gone, and `health` tells of it.

use std::sync::Mutex;

use super::*;
use crate::simulation::machine::Crash;
use crate::{Durability, ErrorKind};

const DURABILITIES: [Durability; 2] = [Durability::Synced, Durability::Logged];

/// Writes rows from `first` on until one is refused, and returns its number.
fn put_until_refused(db: &Db, first: u32) -> u32 {
    let refusal = |number| Some((number, db.put(key(number), value(number)).err()?));
    let (number, error) = (first..100_000).find_map(refusal).expect("a write is refused");
    assert_eq!(error.kind(), ErrorKind::Io, "{error}");
    number
}

/// Loads `rows` as four runs that overlap, and leaves them uncompacted.
fn load_four_runs(db: &Db, rows: u32) {
    for run in 0..4 {
        db.ingest((run..rows).step_by(4).map(|number| (key(number), value(number)))).unwrap();
    }
}

#[track_caller]
fn assert_no_drafts(machine: &Machine, db: &Db) {
    assert_eq!(files(machine, ".sst").len() as u64, db.stats().runs.iter().map(|run| run.tables).sum::<u64>());
}

#[test]
fn a_failing_flush_backs_off_and_resumes_with_no_call_made() {
    let machine = Machine::new();
    let db = open(&machine);
    let (attempts, start_ms) = (Arc::new(Mutex::new(Vec::new())), machine.now_ms());
    let (watched, noted) = (machine.clone(), attempts.clone());
    machine.intercept(move |call| {
        call.is(Action::Create, ".sst").then(|| noted.lock().unwrap().push((watched.now_ms() - start_ms) / 1000))?;
        Some(Fault::Refused)
    });
    put_rows(&db, 0..5);
    assert_eq!(kind_of(db.flush()), ErrorKind::Io);
    pass_seconds(&machine, &db, 200);
    assert_eq!(*attempts.lock().unwrap(), [0, 1, 3, 7, 15, 31, 63, 123, 183]);
    assert!(db.health().unwrap_err().to_string().contains("simulated I/O error"));
    put_rows(&db, 5..15);

    machine.stop_intercepting();
    pass_seconds(&machine, &db, 60);
    db.health().unwrap();
    assert_eq!((db.stats().flushes, db.stats().background_failures, count_rows(&db)), (1, 9, 15));
}

#[test]
fn a_compaction_that_runs_out_of_room_leaves_no_drafts_and_stops_no_write() {
    for suffix in [".sst", "MANIFEST.new"] {
        let machine = Machine::new();
        let db = open(&machine);
        load_four_runs(&db, 1000);
        fail_all(&machine, Action::Write, suffix, Fault::NoSpace);
        pass_seconds(&machine, &db, 30);
        assert_eq!(kind_of(db.health()), ErrorKind::Io);
        assert_no_drafts(&machine, &db);
        put_rows(&db, 1000..1005);

        machine.stop_intercepting();
        pass_seconds(&machine, &db, 60);
        db.health().unwrap();
        assert!(db.stats().runs.len() < 4);
        assert_eq!(count_rows(&db), 1005);
    }
}

#[test]
fn a_disk_that_is_more_than_half_full_takes_writes_after_every_reopen() {
    let machine = Machine::new();
    let options = stepped(&machine).write_buffer_size(64 << 20);
    load_four_runs(&options.open(DIR).unwrap(), 5000);
    machine.set_capacity(machine.disk().used_bytes() * 10 / 6);
    for number in 5000..5003 {
        let db = options.open(DIR).unwrap();
        pass_seconds(&machine, &db, 30);
        put_rows(&db, number..number + 1);
        db.health().unwrap();
        assert_no_drafts(&machine, &db);
        db.close().unwrap();
    }
    assert_eq!(count_rows(&open(&machine)), 5003);
}

#[test]
fn a_full_disk_takes_writes_again_once_it_has_grown_or_rows_are_deleted() {
    for durability in DURABILITIES {
        let machine = Machine::new();
        machine.set_capacity(3 << 20);
        let db = stepped(&machine).write_buffer_size(1 << 20).durability(durability).open(DIR).unwrap();
        db.ingest((0..20_000).map(|number| (key(number), value(number)))).unwrap();
        let first_rows = put_until_refused(&db, 20_000);
        assert!(db.health().unwrap_err().is_out_of_space());
        assert_eq!(count_rows(&db), first_rows);

        machine.set_capacity(7 << 19);
        let rows = put_until_refused(&db, first_rows);
        assert!(rows > first_rows + 2000, "{first_rows} rows fitted, and then {rows}");

        db.delete_range(key(100)..).unwrap();
        pass_seconds(&machine, &db, 70);
        db.health().unwrap();
        put_rows(&db, 100..1000);
        assert_eq!(count_rows(&open(&machine.after(Crash::Kill))), 1000);
    }
}

#[test]
fn a_write_that_is_larger_than_the_free_space_fails_and_leaves_that_space_free() {
    type Write = fn(&Db, &[u8]) -> crate::Result<()>;
    let writes: [Write; 3] = [
        |db, value| db.put("large", value),
        |db, value| db.put_if_absent("large", value).map(drop),
        |db, value| db.transaction(|tx| tx.put("large", value)),
    ];
    for (durability, write) in DURABILITIES.into_iter().flat_map(|durability| writes.map(|write| (durability, write))) {
        let machine = Machine::new();
        machine.set_capacity(512 << 10);
        let db = stepped(&machine).write_buffer_size(1 << 20).durability(durability).open(DIR).unwrap();
        let calls = Mutex::new(0..5000);
        machine.intercept(move |_| {
            assert!(calls.lock().unwrap().next().is_some(), "it goes on and on");
            None
        });
        for _ in 0..2 {
            assert_eq!(kind_of(write(&db, &noise(0, 600 << 10))), ErrorKind::Io);
            assert!(machine.disk().used_bytes() < 100 << 10);
        }
        machine.stop_intercepting();
        pass_seconds(&machine, &db, 1);
        db.health().unwrap();
        put_rows(&db, 0..100);
        assert_eq!(count_rows(&open(&machine.after(Crash::Kill))), 100);
    }
}

#[test]
fn writes_resume_by_themselves_once_there_are_descriptors() {
    for durability in DURABILITIES {
        let machine = Machine::new();
        let db = stepped(&machine).durability(durability).open(DIR).unwrap();
        put_rows(&db, 0..200);
        machine.set_descriptor_limit(0);
        let rows = put_until_refused(&db, 200);
        pass_seconds(&machine, &db, 3);
        assert_eq!(kind_of(db.health()), ErrorKind::Io);
        db.sync().unwrap();

        machine.set_descriptor_limit(100);
        pass_seconds(&machine, &db, 10);
        db.health().unwrap();
        assert_eq!(count_rows(&db), rows);
        put_rows(&db, rows..rows + 100);
    }
}

#[test]
fn tables_are_closed_to_make_room_for_others() {
    let machine = Machine::new();
    let db = open(&machine);
    load_four_runs(&db, 4000);
    assert!(files(&machine, ".sst").len() > 30);
    machine.set_descriptor_limit(10);
    for number in (0..4000).map(|step| step * 1237 % 4000) {
        assert_eq!(db.get(key(number)).unwrap().as_deref(), Some(&*value(number)));
    }
    put_rows(&db, 4000..4200);
    db.compact().unwrap();
    db.checkpoint("/copy").unwrap();
    db.verify().unwrap();
    assert_eq!(count_rows(&db), 4200);
}

#[test]
fn health_tells_of_a_full_disk_a_stop_and_a_close() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..100);
    db.wait_idle().unwrap();
    db.health().unwrap();

    machine.set_capacity(machine.disk().used_bytes());
    pass_seconds(&machine, &db, 1);
    assert!(db.health().unwrap_err().is_out_of_space());
    machine.set_capacity(1 << 40);
    pass_seconds(&machine, &db, 2);
    db.health().unwrap();

    fail_all(&machine, Action::Sync, ".log", Fault::Refused);
    assert_eq!(kind_of(db.put("in doubt", "")), ErrorKind::WritesStopped);
    machine.stop_intercepting();
    pass_seconds(&machine, &db, 100);
    assert_eq!(kind_of(db.health()), ErrorKind::WritesStopped);

    assert_eq!(kind_of(db.close()), ErrorKind::WritesStopped);
    assert_eq!(kind_of(db.health()), ErrorKind::Closed);
    stepped(&machine).read_only(true).open(DIR).unwrap().health().unwrap();
}
