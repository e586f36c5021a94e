//! Synced and logged handles of one database, and callers of `sync` that share one.

use super::trials::crash_at_each;
use super::*;
use crate::Durability::Logged;
use crate::simulation::machine::Crash;

#[test]
fn a_synced_write_makes_the_logged_ones_before_it_durable_in_every_log() {
    // A memtable holds about 30 rows, and nothing is flushed meanwhile.
    for logged_rows in [5, 45, 75] {
        let machine = Machine::new();
        let db = open(&machine);
        put_rows(&db.with_durability(Logged), 0..logged_rows);
        assert!(count_rows(&open(&machine.after(Crash::LOSE_ALL))) < logged_rows);

        let ((), moments) = machine.record(|| put_rows(&db, logged_rows..logged_rows + 1));
        crash_at_each(&moments, |crashed| assert!(count_rows(&open(crashed)) <= logged_rows + 1));
        assert_eq!(count_rows(&open(&machine.after(Crash::LOSE_ALL))), logged_rows + 1);
    }
}

#[test]
fn keyspaces_batches_and_transactions_have_the_durability_of_their_handle() {
    let db = open(&Machine::new());
    let (fast, precious) = (db.with_durability(Logged), db.keyspace("precious").unwrap());
    let syncs = db.stats().syncs;
    let cheap = fast.keyspace("cheap").unwrap();
    cheap.put("a", "").unwrap();
    assert!(fast.existing_keyspace("precious").unwrap().unwrap().put_if_absent("a", "").unwrap());
    fast.transaction(|tx| tx.keyspace(&precious)?.put("b", "")).unwrap();
    let mut batch = crate::Batch::new();
    batch.put_in(&precious, "c", "");
    fast.write(batch.clone()).unwrap();
    assert_eq!(db.stats().syncs, syncs);

    db.write(batch).unwrap();
    db.keyspace("cheap").unwrap().put("b", "").unwrap();
    assert_eq!(db.stats().syncs, syncs + 2);
}

#[test]
fn a_logged_write_does_not_show_the_synced_write_ahead_of_it_and_needs_no_sync_of_its_own() {
    let machine = Machine::new();
    let db = open(&machine);
    let (fast, syncs) = (db.with_durability(Logged), db.stats().syncs);
    thread::scope(|scope| {
        let gate = Gate::shut(&machine, 1, |call| call.is(Action::Sync, ".log"));
        scope.spawn(|| put_rows(&db, 0..1));
        gate.await_calls(1);
        scope.spawn(|| put_rows(&fast, 1..2));
        await_that(|| db.stats().commits == 2);
        assert_eq!(count_rows(&fast), 0);
    });
    assert_eq!((count_rows(&db), db.stats().syncs), (2, syncs + 1));
    assert_eq!(count_rows(&open(&machine.after(Crash::Kill))), 2);
}

#[test]
fn callers_of_sync_share_one_and_hold_no_writer_up() {
    const THREADS: u32 = 16;
    const ROUNDS: u32 = 20;
    let machine = Machine::new();
    let db = threaded(&machine).write_buffer_size(1 << 20).durability(Logged).open(DIR).unwrap();
    put_rows(&db, 0..1);
    thread::scope(|scope| {
        let gate = Gate::shut(&machine, 1, |call| call.is(Action::Sync, ".log"));
        scope.spawn(|| db.sync().unwrap());
        gate.await_calls(1);
        put_rows(&db, 1..2);
    });

    machine.intercept(|call| {
        call.action.is_sync().then(|| thread::sleep(Duration::from_millis(1)));
        None
    });
    let syncs = db.stats().syncs;
    thread::scope(|scope| {
        for first in (0..THREADS).map(|thread| thread * ROUNDS) {
            let db = &db;
            scope.spawn(move || {
                for number in first..first + ROUNDS {
                    put_rows(db, number..number + 1);
                    db.sync().unwrap();
                }
            });
        }
    });
    assert!(db.stats().syncs - syncs < u64::from(THREADS * ROUNDS / 3), "{} syncs", db.stats().syncs - syncs);
    assert_eq!(count_rows(&open(&machine.after(Crash::LOSE_ALL))), THREADS * ROUNDS);
}
