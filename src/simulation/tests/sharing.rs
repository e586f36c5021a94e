//! Several databases on one pool of workers and one memory budget.

use super::*;
use crate::env::Env;
use crate::threads::Priority;
use crate::{Durability, Resources};

const BUDGET_BYTES: u64 = 1 << 20;

fn open_many(machine: &Machine, count: usize) -> Vec<Db> {
    let resources = Resources::with_memory(BUDGET_BYTES as usize);
    let options = stepped(machine).write_buffer_size(64 << 20).durability(Durability::Logged).resources(&resources);
    (0..count).map(|number| options.open(format!("/tenants/{number}")).unwrap()).collect()
}

#[test]
fn many_databases_stay_within_one_budget_and_the_largest_are_flushed() {
    let all = open_many(&Machine::new(), 14);
    let (small, busy) = all.split_at(2);
    small.iter().for_each(|db| put_rows(db, 0..3));
    for first in (0..1500).step_by(50) {
        for db in busy {
            put_rows(db, first..first + 50);
            let memtable_bytes: u64 = all.iter().map(|db| db.stats().memtable_bytes).sum();
            assert!(memtable_bytes <= BUDGET_BYTES / 2 * 5 / 4, "memtables take {memtable_bytes} bytes");
        }
    }
    for db in busy {
        assert!((0..1500).all(|number| db.contains(key(number)).unwrap()));
        assert!(db.stats().flushes > 0 && db.stats().cache_bytes <= BUDGET_BYTES / 2);
    }
    assert!(small.iter().all(|db| db.stats().flushes == 0));
}

#[test]
fn an_idle_database_is_flushed_to_make_room_for_others() {
    let machine = Machine::new();
    let all = open_many(&machine, 16);
    put_rows(&all[0], 0..600);
    assert_eq!(all[0].stats().flushes, 0);
    all[1..].iter().for_each(|db| put_rows(db, 0..150));
    while machine.pool().step() {}
    assert_eq!(all[0].stats().flushes, 1);
    assert!(all[0].stats().memtable_bytes < 1000);
}

#[test]
fn databases_whose_flushes_fail_do_not_stop_the_others() {
    must_finish(|| {
        let machine = Machine::new().with_threads();
        let all = open_many(&machine, 4);
        machine.intercept(|call| {
            (call.is(Action::Create, ".sst") && !call.path.starts_with("/tenants/0")).then_some(Fault::Refused)
        });
        for failing in &all[1..] {
            assert!((0..10_000).any(|number| failing.put(key(number), value(number)).is_err()));
        }
        put_rows(&all[0], 0..1000);
        assert_eq!(count_rows(&all[0]), 1000);
        assert!(all[0].stats().flushes < 50, "{}", all[0].stats());
    });
}

#[test]
fn a_database_that_holds_every_compaction_worker_does_not_keep_another_from_flushing() {
    must_finish(|| {
        let machine = Machine::new().with_threads();
        let (stuck, other) = (open(&machine), stepped(&machine).open("/other").unwrap());
        stuck.ingest((0..4000).map(|number| (key(number), value(number)))).unwrap();
        stuck.wait_idle().unwrap();
        thread::scope(|scope| {
            let gate =
                Gate::shut(&machine, usize::MAX, |call| call.is(Action::Sync, ".sst") && call.path.starts_with(DIR));
            scope.spawn(|| stuck.compact().unwrap());
            gate.await_calls(machine.pool().limit(Priority::Compaction));
            put_rows(&other, 0..200);
            other.flush().unwrap();
            assert!(other.stats().flushes > 5);
        });
    });
}
