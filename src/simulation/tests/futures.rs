//! The async calls: what a poll may do, shared syncs, cancelling, stalls and failures.
//!
//! The pool has no threads here, so all that happens between two of its steps is the polls' doing.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use super::*;
use crate::Durability::{Logged, Synced};
use crate::simulation::executor::{poll_once, run};
use crate::simulation::machine::Crash;
use crate::{Batch, ErrorKind, Result};

type Task<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// Polls `future` once, which must leave it pending.
#[track_caller]
fn start<'a, T>(future: impl Future<Output = Result<T>> + 'a) -> Task<'a, T> {
    let mut task = Box::pin(future);
    assert!(poll_once(task.as_mut()).is_pending());
    task
}

fn row(number: u32) -> Batch {
    let mut batch = Batch::new();
    batch.put(key(number), value(number));
    batch
}

/// Counts every file operation from now on.
fn count_calls(machine: &Machine) -> Arc<AtomicUsize> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    machine.intercept(move |_| {
        counter.fetch_add(1, Relaxed);
        None
    });
    calls
}

#[test]
fn a_poll_touches_no_file_and_answers_at_once_from_memory() {
    for durability in [Synced, Logged] {
        let (machine, large) = (Machine::new(), vec![7; 1 << 20]);
        let db = open(&machine);
        put_rows(&db, 0..20);
        db.flush().unwrap();
        db.close().unwrap();
        let db = stepped(&machine).write_buffer_size(4 << 20).durability(durability).open(DIR).unwrap();
        put_rows(&db, 20..21);

        let calls = count_calls(&machine);
        assert!(matches!(poll_once(pin!(db.get_async(key(20)))), Poll::Ready(Ok(Some(_)))));
        assert!(matches!(poll_once(pin!(db.get_async("zzz"))), Poll::Ready(Ok(None))));
        assert!(matches!(poll_once(pin!(db.put_if_absent_async(key(20), ""))), Poll::Ready(Ok(false))));
        let get = start(db.get_async(key(3)));
        let lost = start(db.put_if_absent_async(key(4), ""));
        let won = start(db.put_if_absent_async("large", &large));
        let write = start(db.write_async(row(21)));
        assert_eq!(calls.load(Relaxed), 0);

        assert_eq!(run(&machine, get).unwrap().unwrap(), value(3));
        assert_eq!([lost, won].map(|claim| run(&machine, claim).unwrap()), [false, true]);
        run(&machine, write).unwrap();
        assert_eq!(db.stats().gets, 6, "a get that goes to the pool counts once");

        let (before, mut get) = (calls.load(Relaxed), pin!(db.get_async("large")));
        let first_poll = poll_once(get.as_mut());
        assert_eq!(calls.load(Relaxed), before);
        let found = if let Poll::Ready(found) = first_poll { found } else { run(&machine, get) };
        assert_eq!(found.unwrap().unwrap(), large);
    }
}

#[test]
fn a_thousand_tasks_share_a_few_syncs_and_are_durable_when_ready() {
    let machine = Machine::new();
    let db = stepped(&machine).write_buffer_size(1 << 20).open(DIR).unwrap();
    let syncs = db.stats().syncs;
    let tasks = Vec::from_iter((0..1000).map(|number| start(db.write_async(row(number)))));
    tasks.into_iter().for_each(|task| run(&machine, task).unwrap());
    // Each time that the memtable grows, a group ends early.
    assert!(db.stats().syncs - syncs <= 4, "{} syncs", db.stats().syncs - syncs);
    assert_eq!(count_rows(&open(&machine.after(Crash::LOSE_ALL))), 1000);
}

#[test]
fn of_tasks_that_claim_one_key_the_first_wins() {
    let machine = Machine::new();
    let db = open(&machine);
    let tasks = ["first", "second", "third"].map(|value| start(db.put_if_absent_async("key", value)));
    let overtaken = start(db.put_if_absent_async("flushed", "late"));
    db.put("flushed", "early").unwrap();
    db.flush().unwrap();
    assert_eq!(tasks.map(|task| run(&machine, task).unwrap()), [true, false, false]);
    assert!(!run(&machine, overtaken).unwrap());
    assert_eq!(["key", "flushed"].map(|key| db.get(key).unwrap().unwrap()), ["first", "early"]);
}

#[test]
fn a_claim_that_flushes_pass_in_the_queue_keeps_its_place() {
    let machine = Machine::new();
    let db = open(&machine);
    let _writes = Vec::from_iter((0..200).map(|number| start(db.write_async(row(number)))));
    let [mut won, lost] = ["new".into(), key(0)].map(|key| start(db.put_if_absent_async(key, "")));
    assert!(!run(&machine, lost).unwrap() && db.stats().flushes >= 2);
    assert!(matches!(poll_once(won.as_mut()), Poll::Ready(Ok(true))));
    assert_eq!(db.stats().gets, 3, "only the loser looks twice");
}

#[test]
fn a_cancelled_write_never_lands_on_a_later_one_and_holds_nothing_open() {
    let machine = Machine::new();
    let db = open(&machine);
    drop(start(db.write_async(row(0))));
    drop(start(db.put_if_absent_async("claim", "")));
    db.put(key(0), "later").unwrap();
    run(&machine, db.write_async(row(1))).unwrap();
    assert_eq!((db.get(key(0)).unwrap().unwrap(), db.contains("claim").unwrap()), (b"later"[..].into(), false));

    drop(start(db.write_async(row(2))));
    drop(db);
    assert!(!open(&machine).contains(key(2)).unwrap());
}

#[test]
fn a_write_that_is_cancelled_during_its_sync_is_seen_through() {
    let machine = Machine::new();
    let db = threaded(&machine).open(DIR).unwrap();
    let gate = Gate::shut(&machine, 1, |call| call.is(Action::Sync, ".log"));
    let task = start(db.write_async(row(0)));
    gate.await_calls(1);
    drop((task, gate));
    await_that(|| count_rows(&db) == 1);
}

#[test]
fn a_stall_holds_up_the_writing_tasks_and_not_their_thread() {
    must_finish(|| {
        let machine = Machine::new();
        let db = threaded(&machine).open(DIR).unwrap();
        db.ingest([("loaded", "row")]).unwrap();
        let gate = Gate::shut(&machine, usize::MAX, |call| call.is(Action::Write, ".sst"));
        let mut tasks = Vec::new();
        let mut add_task = || {
            let mut task = Box::pin(db.write_async(row(tasks.len() as u32)));
            let is_pending = poll_once(task.as_mut()).is_pending();
            tasks.push(is_pending.then_some(task));
        };
        (0..200).for_each(|_| add_task());
        await_that(|| db.stats().stalls > 0);
        add_task();
        let mut get = pin!(db.get_async("loaded"));
        await_that(|| poll_once(get.as_mut()).map(|found| assert_eq!(found.unwrap().unwrap(), "row")).is_ready());

        drop(gate);
        for mut task in tasks.into_iter().flatten() {
            await_that(|| poll_once(task.as_mut()).map(Result::unwrap).is_ready());
        }
        assert_eq!(db.prefix("key").count(), 201);
    });
}

#[test]
fn each_task_hears_of_its_failure() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..1);
    fail_all(&machine, Action::Write, ".log", Fault::NoSpace);
    let tasks = [1, 2].map(|number| start(db.write_async(row(number))));
    assert_eq!(tasks.map(|task| kind_of(run(&machine, task))), [ErrorKind::Io; 2]);
    machine.stop_intercepting();
    assert_eq!(count_rows(&db), 1);

    let keyspace = db.keyspace("dropped").unwrap();
    let claim = start(keyspace.put_if_absent_async("key", ""));
    db.drop_keyspace("dropped").unwrap();
    assert_eq!(kind_of(run(&machine, claim)), ErrorKind::InvalidInput);

    let write = start(db.write_async(row(1)));
    db.close().unwrap();
    assert_eq!(kind_of(run(&machine, write)), ErrorKind::Closed);
}
