//! Transactions: what they see, when they run again, and the anomalies that they exclude.

use std::error::Error;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use nopedb::{Db, Result, Transaction};

use crate::support::*;

/// How often a transaction runs if `rival` writes between its first `read` and its commit.
fn runs(read: impl Fn(&mut Transaction) -> Result<()>, rival: impl Fn(&Db) -> Result<()> + Sync) -> u32 {
    let (_dir, db) = fresh(small());
    db.ingest([("b", "1"), ("d", "1"), ("x", "1")]).unwrap();
    let mut runs = 0;
    db.transaction(|tx| {
        runs += 1;
        read(tx)?;
        if runs == 1 {
            on_threads(1, |_| rival(&db).unwrap());
        }
        tx.put("result", "")
    })
    .unwrap();
    runs
}

fn scan_a_to_e(tx: &mut Transaction) -> Result<()> {
    tx.range("a".."e").try_for_each(|row| row.map(drop))
}

#[test]
fn it_reads_its_own_writes_which_others_see_only_after_the_commit() {
    let (_dir, db) = fresh(small());
    db.ingest([("a", ""), ("b", ""), ("c", ""), ("d", "")]).unwrap();
    db.transaction(|tx| {
        tx.delete_range("b".."d")?;
        tx.put("c", "back")?;
        tx.delete("a")?;
        tx.put("e", "")?;
        assert_eq!(tx.get("c")?.as_deref(), Some(&b"back"[..]));
        assert_eq!(words(tx.iter()), "c d e");
        assert_eq!(words(db.iter()), "a b c d");
        Result::<()>::Ok(())
    })
    .unwrap();
    assert_eq!(words(db.iter()), "c d e");
}

#[test]
fn the_closure_aborts_with_its_own_error() {
    let (_dir, db) = fresh(small());
    let outcome: Result<(), Box<dyn Error>> = db.transaction(|tx| {
        tx.put("k", "v")?;
        Err("out of stock".into())
    });
    assert_eq!(outcome.unwrap_err().to_string(), "out of stock");
    assert_eq!(get(&db, "k"), None);
}

#[test]
fn any_change_to_a_key_it_read_runs_it_again() {
    let read = |tx: &mut Transaction| tx.get("b").map(drop);
    assert_eq!(runs(read, |db| db.put("b", "2")), 2);
    assert_eq!(runs(read, |db| db.delete("b")), 2);
    assert_eq!(runs(read, |db| db.delete_range("a".."c")), 2);
    assert_eq!(runs(read, |db| db.ingest([("b", "2")]).map(drop)), 2);
    assert_eq!(runs(read, |db| db.put("b", "2").and_then(|()| db.flush())), 2);
    assert_eq!(runs(read, |db| db.delete("b").and_then(|()| db.compact())), 2);
}

#[test]
fn a_phantom_runs_it_again() {
    assert_eq!(runs(|tx| tx.contains("c").map(drop), |db| db.put("c", "")), 2);
    assert_eq!(runs(|tx| tx.prefix("m").try_for_each(|row| row.map(drop)), |db| db.put("mm", "")), 2);
    assert_eq!(runs(|tx| tx.iter().next_back().unwrap().map(drop), |db| db.put("z", "")), 2);
    assert_eq!(runs(scan_a_to_e, |db| db.put("a", "")), 2);
    assert_eq!(runs(scan_a_to_e, |db| db.delete("d")), 2);
    assert_eq!(runs(scan_a_to_e, |db| db.delete_range("c".."z")), 2);
    assert_eq!(runs(scan_a_to_e, |db| db.ingest([("c", "")]).map(drop)), 2);
    assert_eq!(runs(scan_a_to_e, |db| db.put("c", "").and_then(|()| db.compact())), 2);
}

#[test]
fn a_write_to_what_it_did_not_read_does_not_run_it_again() {
    assert_eq!(runs(|tx| tx.get("b").map(drop), |db| db.put("d", "2")), 1);
    assert_eq!(runs(scan_a_to_e, |db| db.put("e", "")), 1);
    assert_eq!(runs(scan_a_to_e, |db| db.keyspace("other")?.put("b", "")), 1);
    assert_eq!(runs(|_| Ok(()), |db| db.put("result", "blind")), 1);
}

#[test]
fn write_skew_across_keyspaces_is_excluded() {
    let (_dir, db) = fresh(tiny());
    let doctors = ["a", "b", "c"].map(|name| db.keyspace(name).unwrap());
    // Each doctor takes a night off unless another already has.
    on_threads(3, |me| {
        for night in (0..300).map(key) {
            db.transaction(|tx| {
                for doctor in &doctors {
                    if tx.keyspace(doctor)?.contains(&night)? {
                        return Ok(());
                    }
                }
                thread::yield_now();
                tx.keyspace(&doctors[me as usize])?.put(&night, "off")
            })
            .unwrap();
        }
    });
    for night in (0..300).map(key) {
        assert_eq!(doctors.iter().filter(|doctor| doctor.contains(&night).unwrap()).count(), 1);
    }
}

#[test]
fn racing_phantoms_never_overbook_a_room() {
    let (_dir, db) = fresh(tiny());
    on_threads(6, |guest| {
        for room in 0..200 {
            db.transaction(|tx| {
                let booked = rows(tx.prefix(format!("{room}:"))).len();
                thread::yield_now();
                if booked < 2 { tx.put(format!("{room}:{guest}"), value(guest)) } else { Ok(()) }
            })
            .unwrap();
        }
    });
    (0..200).for_each(|room| assert_eq!(db.prefix(format!("{room}:")).count(), 2, "room {room}"));
}

#[test]
fn a_slow_transaction_is_not_starved_by_fast_writers() {
    let (_dir, db) = fresh(small());
    let done = AtomicBool::new(false);
    let runs = on_threads(3, |thread| {
        let mut turns = 0_u64;
        if thread == 0 {
            let outcome: Result<(), Box<dyn Error>> = db.transaction(|tx| {
                turns += 1;
                tx.get("hot")?;
                thread::sleep(5 * MOMENT);
                if turns > 100 { Err("starved".into()) } else { Ok(tx.put("slow", "")?) }
            });
            done.store(true, Relaxed);
            outcome.unwrap();
        }
        while !done.load(Relaxed) {
            turns += 1;
            match thread {
                1 => db.put("hot", turns.to_be_bytes()).unwrap(),
                _ => db.transaction(|tx| tx.put("hot", turns.to_be_bytes())).unwrap(),
            }
        }
        turns
    });
    assert!(db.contains("slow").unwrap(), "after {} runs", runs[0]);
}

/// Later runs matter too, as that is where a store may hold other writers off.
#[test]
fn a_panic_in_any_run_of_the_closure_writes_nothing_and_hangs_nobody() {
    let (_dir, db) = fresh(small());
    for fatal_run in 1..12_u64 {
        let done = AtomicBool::new(false);
        on_threads(2, |thread| {
            if thread == 0 {
                let mut run = 0;
                // A run that meets no conflict commits, so it also gives up by a panic.
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                    db.transaction(|tx| {
                        run += 1;
                        let seen = tx.get("hot")?;
                        thread::sleep(5 * MOMENT);
                        tx.put("poison", "")?;
                        // What the closure has seen may still be hidden from a get, but not after a later write.
                        db.put("later", "")?;
                        assert!(run < fatal_run && db.get("hot")? != seen, "the closure gives up");
                        Result::<()>::Ok(())
                    })
                }));
                done.store(true, Relaxed);
                assert!(outcome.is_err());
            }
            while !done.load(Relaxed) {
                db.put("hot", fastrand::u64(..).to_be_bytes()).unwrap();
            }
        });
        db.transaction(|tx| tx.put("alive", fatal_run.to_be_bytes())).unwrap();
        assert_eq!((get(&db, "poison"), number(get(&db, "alive"))), (None, fatal_run));
    }
    db.close().unwrap();
}
