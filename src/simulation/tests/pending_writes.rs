//! Synced writes that await their sync: who may see them, and what is left when they fail.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::*;
use crate::simulation::machine::Crash;
use crate::{Durability, ErrorKind, Result};

fn text(db: &Db, key: &str) -> Option<String> {
    db.get(key).unwrap().map(|value| String::from_utf8(value.to_vec()).unwrap())
}

/// Calls that read the key `pending`, and have nothing to write if it is stored.
const READERS: [fn(&Db); 7] = [
    |db| assert!(db.transaction(|tx| tx.contains("pending")).unwrap()),
    |db| drop(db.transaction(|tx| tx.get("pending").and(Err::<(), _>(Error::invalid("aborted"))))),
    |db| {
        let panics = || db.transaction(|tx| -> Result<()> { resume_unwind(Box::new(tx.get("pending")?)) });
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    },
    |db| assert!(!db.put_if_absent("pending", "").unwrap()),
    |db| assert_eq!(db.put_many_if_absent([("pending", "")]).unwrap(), [false]),
    |db| assert!(!db.compare_and_swap("pending", Some("other"), Some("")).unwrap()),
    |db| assert_eq!(kind_of(db.increment("pending", 1)), ErrorKind::InvalidInput),
];

#[test]
fn nothing_that_an_attempt_saw_gets_out_before_it_is_durable() {
    for read in READERS {
        let machine = Machine::new();
        let db = open(&machine);
        thread::scope(|scope| {
            let gate = Gate::shut(&machine, 1, |call| call.is(Action::Sync, ".log"));
            scope.spawn(|| db.put("pending", "value").unwrap());
            gate.await_calls(1);
            assert_eq!((text(&db, "pending"), db.snapshot().iter().count()), (None, 0));

            let gets = db.stats().gets;
            let reader = scope.spawn(|| {
                read(&db);
                machine.after(Crash::LOSE_ALL)
            });
            await_that(|| db.stats().gets > gets);
            // A call that does not wait for the sync gets its chance to return.
            thread::sleep(Duration::from_millis(30));
            drop(gate);
            assert_eq!(text(&open(&reader.join().unwrap()), "pending").as_deref(), Some("value"));
        });
    }
}

#[test]
fn a_group_that_finds_no_room_changes_nothing_and_nor_does_any_that_built_on_it() {
    for fault in [Fault::NoSpace, Fault::Partial, Fault::DoneButFailed] {
        let machine = Machine::new();
        let db = open(&machine);
        db.put("a", "old").unwrap();
        thread::scope(|scope| {
            let gate = Gate::shut(&machine, 1, |call| call.is(Action::Write, ".log"));
            let leader = scope.spawn(|| db.put("a", "new"));
            gate.await_calls(1);
            let writers = [
                leader,
                scope.spawn(|| db.put("b", "new")),
                scope.spawn(|| db.delete_range("x".."y")),
                scope.spawn(|| db.compare_and_swap("a", Some("new"), Some("newer")).map(|won| assert!(won))),
                scope.spawn(|| db.transaction(|tx| tx.get("z").and_then(|_| tx.put("c", "new")))),
            ];
            await_that(|| db.stats().commits == 6);
            let gets = db.stats().gets;
            let reader = scope.spawn(|| db.transaction(|tx| tx.get("a")).unwrap());
            let claimant = scope.spawn(|| db.put_if_absent("b", "claimed").unwrap());
            await_that(|| db.stats().gets >= gets + 2);
            gate.fail(fault);

            for writer in writers {
                assert_eq!(kind_of(writer.join().unwrap()), ErrorKind::Io);
            }
            assert_eq!(reader.join().unwrap().as_deref(), Some(&b"old"[..]));
            assert!(claimant.join().unwrap(), "it lost to a write that never was");
        });

        let assert_unchanged = |db: &Db| {
            assert_eq!(["a", "b", "c"].map(|key| text(db, key)), [Some("old".into()), Some("claimed".into()), None]);
        };
        assert_unchanged(&db);
        assert_unchanged(&open(&machine.after(Crash::Kill)));
        assert_unchanged(&open(&machine.after(Crash::LOSE_ALL)));
        db.compact().unwrap();
        assert_unchanged(&db);
    }
}

#[test]
fn a_transaction_that_read_a_write_which_then_failed_starts_again() {
    let machine = Machine::new();
    let db = open(&machine);
    db.put("a", "old").unwrap();
    thread::scope(|scope| {
        let gate = Gate::shut(&machine, 1, |call| call.is(Action::Write, ".log"));
        let writer = scope.spawn(|| db.put("a", "new"));
        gate.await_calls(1);
        let mut doomed = Some((gate, writer));
        let copied = db.transaction(|tx| {
            let seen = tx.get("a")?.unwrap();
            if let Some((gate, writer)) = doomed.take() {
                gate.fail(Fault::NoSpace);
                assert!(writer.join().unwrap().is_err() && &*seen == b"new");
                // The memtable is then as long as it was with the failed write.
                db.put("b", "new")?;
            }
            tx.put("copy", seen)
        });
        copied.unwrap();
    });
    assert_eq!(text(&db, "copy").as_deref(), Some("old"));
}

#[test]
fn concurrent_increments_on_a_disk_that_keeps_failing_count_exactly_those_that_succeeded() {
    must_finish(|| {
        let machine = Machine::new();
        let db = threaded(&machine).open(DIR).unwrap();
        let rng = std::sync::Mutex::new(fastrand::Rng::with_seed(1));
        machine.intercept(move |call| {
            thread::yield_now();
            let takes_room = call.action == Action::Write && !call.is_in_place;
            let is_record = call.is(Action::Write, ".log") && call.is_in_place;
            ((takes_room || is_record) && rng.lock().unwrap().u8(..25) == 0).then_some(Fault::NoSpace)
        });
        let count = |value: Option<crate::Value>| value.map_or(0, |value| value.len());
        let increment =
            || db.transaction(|tx| tx.get("count").and_then(|old| tx.put("count", vec![1; count(old) + 1])));
        let succeeded: usize = thread::scope(|scope| {
            let writers = [(); 4].map(|()| scope.spawn(|| (0..100).filter(|_| increment().is_ok()).count()));
            writers.into_iter().map(|writer| writer.join().unwrap()).sum()
        });
        machine.stop_intercepting();
        assert!((1..400).contains(&succeeded));
        assert_eq!(count(db.get("count").unwrap()), succeeded);
        assert_eq!(count(open(&machine.after(Crash::LOSE_ALL)).get("count").unwrap()), succeeded);
    });
}

#[test]
fn a_closure_that_writes_what_it_read_through_the_database_gets_an_error() {
    for durability in [Durability::Synced, Durability::Logged] {
        let db = stepped(&Machine::new()).durability(durability).open(DIR).unwrap();
        let mut attempts = 0;
        let looping = db.transaction(|tx| {
            attempts += 1;
            assert!(attempts < 20, "it goes on and on");
            tx.get("read")?;
            db.put("read", "changed")?;
            tx.put("result", "")
        });
        assert_eq!(kind_of(looping), ErrorKind::InvalidInput);
        assert_eq!(text(&db, "result"), None);

        // A write to a key that it has not read is no conflict.
        db.transaction(|tx| tx.get("read").and(db.put("other", "")).and(tx.put("result", ""))).unwrap();
        assert!(db.contains("result").unwrap());
    }
}
