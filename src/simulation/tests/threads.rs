//! Crashes among concurrent writers and real background threads, whose races a stepped history cannot have.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use fastrand::Rng;

use super::*;
use crate::Batch;
use crate::Durability::{self, Logged, Synced};
use crate::simulation::machine::Crash;

const WRITERS: usize = 4;
const ROUNDS: u64 = 150;

/// One batch sets a writer's counter and adds a row, so the two must agree in any state.
fn write_round(db: &Db, writer: usize, round: u64) {
    let mut batch = Batch::new();
    batch.put(format!("count{writer}"), round.to_le_bytes());
    batch.put(format!("row{writer}:{round:04}"), value(round as u32));
    db.write(batch).unwrap();
}

fn assert_rounds_at_least(db: &Db, promised: [u64; WRITERS]) {
    for (writer, promised) in promised.into_iter().enumerate() {
        let count = db.get(format!("count{writer}")).unwrap();
        let count = count.map_or(0, |count| u64::from_le_bytes((*count).try_into().unwrap()));
        assert!(count >= promised, "writer {writer} has {count} of {promised} rounds");
        assert_eq!(db.prefix(format!("row{writer}:")).map(Result::unwrap).count() as u64, count);
    }
}

/// Runs the writers, each of which stores in `durable` how many of its rounds are on the device.
fn run_writers(db: &Db, durabilities: [Durability; WRITERS], durable: &[AtomicU64; WRITERS]) {
    thread::scope(|scope| {
        for (writer, durable) in durable.iter().enumerate() {
            let durability = durabilities[writer];
            let db = db.with_durability(durability);
            scope.spawn(move || {
                for round in 1..=ROUNDS {
                    write_round(&db, writer, round);
                    match round % 50 {
                        _ if durability == Synced => {}
                        0 => db.flush().unwrap(),
                        7 | 14 | 21 | 28 => db.sync().unwrap(),
                        _ => continue,
                    }
                    durable.store(round, SeqCst);
                }
            });
        }
    });
}

#[test]
fn a_crash_among_concurrent_writers_loses_nothing_promised() {
    for durabilities in [[Synced; WRITERS], [Logged; WRITERS], [Synced, Logged, Synced, Logged]] {
        let machine = Machine::new();
        let db = threaded(&machine).open(DIR).unwrap();
        let durable: Arc<[AtomicU64; WRITERS]> = Arc::default();
        let moments = Arc::new(Mutex::new(Vec::new()));
        let (watched, counters, recorded) = (machine.clone(), durable.clone(), moments.clone());
        machine.intercept(move |call| {
            if call.action.changes_disk() {
                let promised = counters.each_ref().map(|counter| counter.load(SeqCst));
                recorded.lock().unwrap().push((promised, watched.disk()));
            }
            if call.action.is_sync() {
                thread::yield_now();
            }
            None
        });
        run_writers(&db, durabilities, &durable);
        machine.stop_intercepting();
        let mut rng = Rng::with_seed(0);
        for (promised, disk) in moments.lock().unwrap().iter() {
            let crash = Crash::any_power_cut(&mut rng);
            assert_rounds_at_least(&try_open(disk.after(crash, &mut rng)).unwrap(), *promised);
        }
    }
}

#[test]
fn a_checkpoint_never_copies_a_log_in_mid_write() {
    let machine = Machine::new();
    let db = threaded(&machine).open(DIR).unwrap();
    let (durable, done) = (<[AtomicU64; WRITERS]>::default(), AtomicBool::new(false));
    // Lets the writers in between any two steps of a checkpoint.
    machine.intercept(|_| {
        thread::yield_now();
        None
    });
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0.. {
                let (was_done, promised) = (done.load(SeqCst), durable.each_ref().map(|counter| counter.load(SeqCst)));
                let target = format!("/backups/{number}");
                db.checkpoint(&target).unwrap();
                assert_rounds_at_least(&stepped(&machine.after(Crash::LOSE_ALL)).open(&target).unwrap(), promised);
                if was_done {
                    break;
                }
            }
        });
        let writers = scope.spawn(|| run_writers(&db, [Synced; WRITERS], &durable)).join();
        done.store(true, SeqCst);
        writers.unwrap();
    });
}
