//! With real threads: whatever befalls the background work, every call returns.

use std::sync::RwLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::*;
use crate::simulation::machine::Crash;
use crate::{Durability, ErrorKind};

/// Holds up the first flush until a writer has stalled behind it, and calls `meanwhile` with the
/// number of rows acknowledged. The flush then goes on as `release` decides. Returns how the writer ended.
fn stall_a_writer(
    machine: &Machine,
    db: &Db,
    meanwhile: impl FnOnce(u32),
    release: fn() -> Option<Fault>,
) -> (u32, Error) {
    let gate = Arc::new(RwLock::new(()));
    let shut = gate.write().unwrap();
    let waiting = gate.clone();
    machine
        .intercept(move |call| call.is(Action::Create, ".sst").then(|| drop(waiting.read())).and_then(|()| release()));
    let rows = AtomicU32::new(0);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            loop {
                let number = rows.load(SeqCst);
                match db.put(key(number), value(number)) {
                    Ok(()) => rows.store(number + 1, SeqCst),
                    Err(error) => return (number, error),
                }
            }
        });
        let mut seen = 0;
        while seen == 0 || seen != rows.load(SeqCst) {
            seen = rows.load(SeqCst);
            thread::sleep(Duration::from_millis(200));
        }
        meanwhile(seen);
        drop(shut);
        writer.join().unwrap()
    })
}

#[test]
fn writes_finish_after_a_kill_with_the_flush_queue_full() {
    must_finish(|| {
        let mut machine = Machine::new();
        let mut rows = 0;
        let db = threaded(&machine).open(DIR).unwrap();
        let original = machine.clone();
        stall_a_writer(
            &original,
            &db,
            |seen| (machine, rows) = (original.after(Crash::Kill), seen),
            || Some(Fault::Refused),
        );
        let db = threaded(&machine).open(DIR).unwrap();
        assert!(count_rows(&db) >= rows);
        put_rows(&db, rows..rows + 1000);
        assert_eq!(count_rows(&db), rows + 1000);
    });
}

#[test]
fn close_wakes_a_stalled_writer() {
    must_finish(|| {
        let machine = Machine::new();
        let db = threaded(&machine).open(DIR).unwrap();
        let (closing, mut closer) = (db.clone(), None);
        let start_closing = |_| {
            closer = Some(thread::spawn(move || closing.close()));
            thread::sleep(Duration::from_millis(50));
        };
        let (rows, error) = stall_a_writer(&machine, &db, start_closing, || None);
        assert_eq!(error.kind(), ErrorKind::Closed);
        closer.unwrap().join().unwrap().unwrap();
        assert_eq!(count_rows(&open(&machine)), rows);
    });
}

/// Every call returns, reads go on, and a reopen finds all `rows`.
fn assert_stopped_but_whole(machine: &Machine, db: &Db, rows: u32, cause: &str) {
    machine.stop_intercepting();
    let refused = db.put("late", "").unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::WritesStopped);
    assert!(refused.to_string().contains(cause), "{refused}");
    for result in [db.flush(), db.compact(), db.wait_idle(), db.ingest([("late", "")]).map(drop)] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::WritesStopped);
    }
    assert_eq!(count_rows(db), rows);
    assert!(db.close().is_err(), "the failure was forgotten at close");
    assert_eq!(count_rows(&open(machine)), rows);
}

/// Once the cause is gone, the same handle works again, and has lost nothing.
fn assert_recovers(machine: &Machine, db: &Db, rows: u32) {
    machine.stop_intercepting();
    assert_eq!(count_rows(db), rows);
    put_rows(db, rows..rows + 100);
    for result in [db.flush(), db.compact(), db.wait_idle(), db.close()] {
        result.unwrap();
    }
    assert_eq!(count_rows(&open(machine)), rows + 100);
}

#[test]
fn every_call_returns_after_a_background_error() {
    must_finish(|| {
        let machine = Machine::new();
        let db = threaded(&machine).open(DIR).unwrap();
        let (rows, error) = stall_a_writer(&machine, &db, drop, || Some(Fault::Refused));
        assert!(error.kind() == ErrorKind::Io && error.to_string().contains("simulated I/O error"), "{error}");
        assert_recovers(&machine, &db, rows);
    });
}

#[test]
fn every_call_returns_after_a_background_panic() {
    must_finish(|| {
        let machine = Machine::new();
        let db = threaded(&machine).open(DIR).unwrap();
        let (rows, error) = stall_a_writer(&machine, &db, drop, || panic!("simulated panic"));
        assert!(error.kind() == ErrorKind::Io && error.to_string().contains("panic"), "{error}");
        assert_recovers(&machine, &db, rows);
    });
}

/// Some of these calls are made with a lock held, which the panic then poisons.
#[test]
fn a_panic_at_any_call_of_a_background_thread_hangs_nobody() {
    must_finish(|| {
        for fatal in 0..150 {
            let machine = Machine::new();
            let db = threaded(&machine).open(DIR).unwrap();
            let (caller, calls) = (thread::current().id(), Arc::new(AtomicU32::new(0)));
            let counter = calls.clone();
            machine.intercept(move |_| {
                let panics = thread::current().id() != caller && counter.fetch_add(1, SeqCst) == fatal;
                assert!(!panics, "simulated panic");
                None
            });
            let goes_on = |number: &u32| calls.load(SeqCst) <= fatal && db.put(key(*number), value(*number)).is_ok();
            let rows = (0..).take_while(goes_on).count() as u32;
            let _ = db.wait_idle();
            // A panic in the middle of a log or a manifest leaves their state in doubt.
            if db.health().is_err_and(|error| error.kind() == ErrorKind::WritesStopped) {
                assert_stopped_but_whole(&machine, &db, rows, "panic");
            } else {
                assert_recovers(&machine, &db, rows);
            }
        }
    });
}

#[test]
fn a_panic_just_after_the_manifest_is_replaced_removes_no_file_that_it_names() {
    // Some of these manifests are the first to name a journal.
    for fatal in 0..20 {
        let machine = Machine::new();
        let db = open(&machine);
        let renames = AtomicU32::new(0);
        machine.intercept(move |call| {
            let so_far = renames.fetch_add((call.action == Action::Rename).into(), SeqCst);
            assert!(call.action != Action::SyncFolder || so_far <= fatal, "simulated panic");
            None
        });
        let rows = (0..).take_while(|&number| db.put(key(number), value(number)).is_ok()).count() as u32;
        assert_stopped_but_whole(&machine, &db, rows, "panic");
    }
}

#[test]
fn a_flush_on_two_threads_fails_whole_if_either_does() {
    for (action, failing) in [Action::Create, Action::Write, Action::Sync].into_iter().flat_map(|at| [(at, 0), (at, 1)])
    {
        must_finish(move || {
            let machine = Machine::new();
            let db = threaded(&machine).write_buffer_size(4 << 20).durability(Durability::Logged).open(DIR).unwrap();
            put_rows(&db, 0..12_000);
            let calls = AtomicU32::new(0);
            machine.intercept(move |call| {
                (call.is(action, ".sst") && calls.fetch_add(1, SeqCst) == failing).then_some(Fault::NoSpace)
            });
            // The caller may learn of the failure, or come late enough to get a second attempt.
            db.flush().or_else(|_| db.flush()).unwrap();
            db.wait_idle().unwrap();
            let stats = db.stats();
            assert_eq!((stats.background_failures, stats.runs[0].keys), (1, 12_000));
            assert_eq!(files(&machine, ".sst").len() as u64, stats.runs[0].tables);
            assert_eq!(count_rows(&open(&machine.after(Crash::LOSE_ALL))), 12_000);
        });
    }
}
