//! Readers and backups beside a writer in another process, with any of them killed at random.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use nopedb::{Batch, Db, Durability, ErrorKind};

use crate::support::child::{self, Child};
use crate::support::*;

const ACCOUNTS: u64 = 40;
const OPENING_BALANCE: u64 = 1_000_000;
const STEP: &str = "step";
const KILLS: u64 = 10;

fn open_reader(dir: &Path) -> Db {
    Db::options().read_only(true).open(dir).unwrap()
}

/// A balance with padding, which is large enough for a value file in one account of eight.
fn account(number: u64, balance: u64) -> Vec<u8> {
    [&balance.to_be_bytes()[..], &noise(balance, if number.is_multiple_of(8) { 5 * KIB } else { 200 })].concat()
}

fn balance(account: &[u8]) -> u64 {
    number(Some(&account[..8]))
}

fn open_bank(dir: &Path) -> Db {
    let db = Db::options().write_buffer_size(32 * KIB).open(dir).unwrap();
    if !db.contains(key(0)).unwrap() {
        db.ingest((0..ACCOUNTS).map(|number| (key(number), account(number, OPENING_BALANCE)))).unwrap();
    }
    db
}

/// Moves money between two accounts and counts the step, by a synced write, a logged one or a bulk load.
fn transfer(db: &Db, step: u64) {
    let mut random = fastrand::Rng::with_seed(step);
    let (from, amount) = (random.u64(..ACCOUNTS), random.i64(1..100));
    let to = (from + random.u64(1..ACCOUNTS)) % ACCOUNTS;
    let changed =
        |number, by| (key(number), account(number, balance(&get(db, key(number)).unwrap()).strict_add_signed(by)));
    let rows = [changed(from, -amount), changed(to, amount), (STEP.into(), step.to_be_bytes().into())];
    if random.u8(..50) == 0 {
        db.ingest(rows).unwrap();
        return;
    }
    let mut batch = Batch::new();
    rows.iter().for_each(|(key, value)| batch.put(key, value));
    db.with_durability(if random.u8(..4) == 0 { Durability::Synced } else { Durability::Logged }).write(batch).unwrap();
}

/// Checks that no money has been made or lost, and returns the number of the last step.
#[track_caller]
fn audit(db: &Db) -> u64 {
    let accounts = rows(db.prefix("key"));
    assert_eq!(accounts.len() as u64, ACCOUNTS);
    assert_eq!(accounts.iter().map(|(_, account)| balance(account)).sum::<u64>(), ACCOUNTS * OPENING_BALANCE);
    number(get(db, STEP))
}

/// Ends the checking threads also when the test panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn readers_and_backups_balance_while_the_writer_is_killed_again_and_again() {
    if let Some(dir) = child::folder() {
        let db = open_bank(&dir);
        for step in audit(&db) + 1.. {
            transfer(&db, step);
            child::say(step);
        }
    }
    let (dir, backup_dir) = (folder(), folder());
    drop(open_bank(dir.path()));
    let (acknowledged, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let (stuck, following) = (open_reader(dir.path()), open_reader(dir.path()));
    let follow = || {
        following.refresh().unwrap();
        audit(&following)
    };
    let open_anew = || audit(&open_reader(dir.path()));
    let back_up = || {
        open_reader(dir.path()).backup(&backup_dir).unwrap();
        let backup = open_reader(backup_dir.path());
        backup.verify().unwrap();
        audit(&backup)
    };
    thread::scope(|scope| {
        let _end = SetOnDrop(&is_over);
        for look in [&follow as &(dyn Fn() -> u64 + Sync), &open_anew, &back_up] {
            let (acknowledged, is_over) = (&acknowledged, &is_over);
            scope.spawn(move || {
                let mut seen = 0;
                while !is_over.load(SeqCst) {
                    let due = acknowledged.load(SeqCst).max(seen);
                    seen = look();
                    assert!(seen >= due, "saw step {seen} after {due}");
                }
            });
        }
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..KILLS {
            let mut child = Child::start(dir.path());
            // Some kills come early, to land in start-up and recovery.
            for _ in 0..if round % 3 == 1 { 0 } else { random.u32(1..300) } {
                acknowledged.store(child.hear().unwrap().parse().unwrap(), SeqCst);
            }
            thread::sleep(Duration::from_micros(random.u64(..8000)));
            child.kill();
        }
    });
    assert_eq!(audit(&stuck), 0);
    stuck.verify().unwrap();
    let last = audit(&open_bank(dir.path()));
    assert!(last > 0 && [follow(), back_up()] == [last; 2]);
}

#[test]
fn a_backup_that_is_killed_leaves_one_that_balances() {
    if let Some(root) = child::folder() {
        let reader = open_reader(&root.join("db"));
        loop {
            child::say("starting");
            reader.refresh().and_then(|()| reader.backup(root.join("backup"))).unwrap();
        }
    }
    let root = folder();
    let (db, backup_dir) = (open_bank(&root.path().join("db")), root.path().join("backup"));
    db.backup(&backup_dir).unwrap();
    let (mut random, mut steps, mut saved) = (fastrand::Rng::with_seed(1), 1.., 0);
    for _ in 0..KILLS {
        let mut child = Child::start(root.path());
        child.hear().unwrap();
        steps.by_ref().take(random.usize(1..60)).for_each(|step| transfer(&db, step));
        child.kill();
        let backup = open_reader(&backup_dir);
        backup.verify().unwrap();
        let before = std::mem::replace(&mut saved, audit(&backup));
        assert!(saved >= before);
    }
    db.backup(&backup_dir).unwrap();
    assert_eq!(audit(&Db::open(&backup_dir).unwrap()), audit(&db));
}

#[test]
fn a_reader_in_another_process_pins_files_until_it_is_killed() {
    if let Some(dir) = child::folder() {
        let _reader = open_reader(&dir);
        child::await_kill();
    }
    let (dir, db) = fresh(small());
    put_numbered(&db, 0..3000);
    db.compact().unwrap();
    let (mut reader, bytes) = (Child::ready(dir.path()), table_bytes(dir.path()));
    db.delete_range(key(0)..).unwrap();
    db.compact().and_then(|()| db.wait_idle()).unwrap();
    assert!(table_bytes(dir.path()) == bytes && db.stats().reader_pinned_bytes >= bytes);
    reader.kill();
    db.wait_idle().unwrap();
    assert_eq!((table_bytes(dir.path()), db.stats().pinned_bytes), (0, 0));
}

#[test]
fn a_closed_reader_pins_nothing_and_refuses_calls() {
    let (dir, db) = fresh(small());
    put_numbered(&db, 0..3000);
    db.compact().unwrap();
    let reader = open_reader(dir.path());
    let snapshot = reader.snapshot();
    db.delete_range(key(0)..).unwrap();
    db.compact().unwrap();
    reader.refresh().and_then(|()| reader.close()).unwrap();
    db.wait_idle().unwrap();
    assert_eq!(table_bytes(dir.path()), 0);
    assert_refused(reader.refresh(), ErrorKind::Closed);
    assert_refused(snapshot.get(key(1)), ErrorKind::Closed);
}

#[test]
fn a_backup_shares_no_file_and_copies_blocks_of_any_size() {
    use std::os::unix::fs::MetadataExt;
    let ((_dir, db), backup_dir) = (fresh(logged()), folder());
    let mut expected = numbered(0..20_000);
    expected.push((vec![b'z'; 65_535], noise(1, 3 * MIB)));
    db.ingest(expected.clone()).unwrap();
    db.backup(&backup_dir).unwrap();
    let mut entries = std::fs::read_dir(&backup_dir).unwrap();
    assert!(entries.all(|entry| entry.unwrap().metadata().unwrap().nlink() == 1));
    db.destroy().unwrap();
    let backup = Db::open(&backup_dir).unwrap();
    backup.verify().unwrap();
    assert_holds(&backup, &expected);
}
