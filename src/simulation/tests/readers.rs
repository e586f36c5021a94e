//! Read-only handles beside a writer, with each let in between any two calls of the other.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use fastrand::Rng;

use super::*;
use crate::Durability;
use crate::simulation::machine::{Call, Crash};

fn open_reader(machine: &Machine) -> Db {
    stepped(machine).read_only(true).open(DIR).unwrap()
}

/// Runs `interruption` before each call on `machine`, but for those that it makes itself.
fn interrupt(machine: &Machine, interruption: impl FnMut(&Call) + Send + 'static) {
    let interruption = Mutex::new(interruption);
    machine.intercept(move |call| {
        if let Ok(mut interruption) = interruption.try_lock() {
            interruption(call);
        }
        None
    });
}

/// A writer that adds the numbered rows in order, in every way that there is.
#[derive(Clone)]
struct Writer {
    machine: Machine,
    /// How many rows have been acknowledged.
    rows: Arc<AtomicU32>,
    uses_logged: bool,
}

impl Writer {
    fn new(machine: &Machine, uses_logged: bool) -> Self {
        Self { machine: machine.clone(), rows: Arc::default(), uses_logged }
    }

    /// Whether the values are separated changes from one open to the next.
    fn open(&self, rng: &mut Rng) -> Db {
        let mut options = stepped(&self.machine);
        options.min_separated_bytes = if rng.u8(..3) == 0 { usize::MAX } else { 64 };
        options.open(DIR).unwrap()
    }

    fn step(&self, db: &mut Db, rng: &mut Rng) {
        let first = self.rows.load(Relaxed);
        let added = match rng.u8(..20) {
            0 => db.flush().map(|()| 0),
            1 => db.compact().map(|()| 0),
            2 => db.close().map(|()| *db = self.open(rng)).map(|()| 0),
            3..6 => db.ingest((first..first + 5).map(|number| (key(number), value(number)))).map(|_| 5),
            6..9 => db.step().and_then(|_| db.tick()).map(|()| 0),
            9..14 if self.uses_logged => {
                db.with_durability(Durability::Logged).put(key(first), value(first)).map(|()| 1)
            }
            _ => db.put(key(first), value(first)).map(|()| 1),
        };
        self.rows.fetch_add(added.unwrap(), Relaxed);
    }
}

#[test]
fn between_any_two_calls_of_a_writer_a_reader_sees_all_that_is_acknowledged_and_nothing_that_can_be_lost() {
    for seed in seeds(0..2) {
        let (machine, mut rng) = (Machine::new(), Rng::with_seed(seed));
        let (mut db, writer) = (open(&machine), Writer::new(&machine, seed % 2 == 1));
        let (mut reader, mut shown, seen, mut reader_rng) = (open_reader(&machine), 0, writer.clone(), rng.fork());
        interrupt(&machine, move |call| {
            let Writer { machine, rows, uses_logged } = &seen;
            if !call.action.changes_disk() {
                return;
            }
            assert_eq!(count_rows(&reader), shown, "a reader stays where it is");
            match reader_rng.u8(..8) {
                0 => reader = open_reader(machine),
                1 | 2 => return,
                _ => reader.refresh().unwrap(),
            }
            shown = count_rows(&reader);
            assert!(shown >= rows.load(Relaxed));
            if !uses_logged {
                assert!(count_rows(&open(&machine.after(Crash::LOSE_ALL))) >= shown);
                // What a reader shows of a writer that was killed here must last too.
                let killed = machine.after(Crash::Kill);
                let orphaned = count_rows(&open_reader(&killed));
                assert!(count_rows(&open(&killed.after(Crash::LOSE_ALL))) >= orphaned);
            }
        });
        (0..70).for_each(|_| writer.step(&mut db, &mut rng));
        machine.stop_intercepting();
    }
}

#[test]
fn whatever_a_writer_does_between_any_two_calls_of_a_reader_that_reader_shows_a_state_that_was() {
    for seed in seeds(0..6) {
        let (machine, mut rng) = (Machine::new(), Rng::with_seed(seed));
        let (mut db, writer) = (open(&machine), Writer::new(&machine, true));
        let (mut reader, is_reading) = (open_reader(&machine), Arc::new(AtomicBool::new(false)));
        let (rows, may_write, mut writer_rng) = (writer.rows.clone(), is_reading.clone(), rng.fork());
        interrupt(&machine, move |_| {
            while may_write.load(Relaxed) && writer_rng.u64(..10) <= seed % 3 * 2 {
                writer.step(&mut db, &mut writer_rng);
            }
        });
        while rows.load(Relaxed) < 400 {
            let acknowledged = rows.load(Relaxed);
            is_reading.store(true, Relaxed);
            match rng.u8(..8) {
                0 | 1 => reader = open_reader(&machine),
                _ => reader.refresh().unwrap(),
            }
            is_reading.store(false, Relaxed);
            assert!(count_rows(&reader) >= acknowledged);
        }
        reader.verify().unwrap();
        machine.stop_intercepting();
    }
}

#[test]
fn a_write_whose_sync_has_failed_is_not_shown() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..3);
    fail_all(&machine, Action::Sync, ".log", Fault::Refused);
    assert_eq!(kind_of(db.put(key(3), value(3))), crate::ErrorKind::WritesStopped);
    assert_eq!(count_rows(&open_reader(&machine)), 3);
}

#[test]
fn a_refresh_forgets_a_record_that_the_writer_has_taken_back() {
    let machine = Machine::new();
    let db = open(&machine).with_durability(Durability::Logged);
    put_rows(&db, 0..3);
    let reader = open_reader(&machine);
    let early = reader.clone();
    machine.intercept(move |call| {
        if call.is(Action::Resize, ".log") {
            early.refresh().unwrap();
        }
        call.is(Action::Write, ".log").then_some(Fault::DoneButFailed)
    });
    db.put("taken back", "").unwrap_err();
    machine.stop_intercepting();
    assert!(reader.contains("taken back").unwrap());
    put_rows(&db, 3..6);
    reader.refresh().unwrap();
    assert_eq!(count_rows(&reader), 6);
}

#[test]
fn a_refresh_that_fails_at_any_call_changes_nothing_and_can_be_repeated() {
    for failing in 0.. {
        let machine = Machine::new();
        let db = open(&machine);
        let _handle = db.keyspace("jobs").unwrap();
        put_rows(&db, 0..10);
        let reader = open_reader(&machine);
        let _jobs = reader.keyspace("jobs").unwrap();
        put_rows(&db, 10..50);
        db.wait_idle().unwrap();
        let calls = AtomicU32::new(0);
        machine.intercept(move |_| (calls.fetch_add(1, Relaxed) == failing).then_some(Fault::Refused));
        let refreshed = reader.refresh();
        machine.stop_intercepting();
        assert_eq!(count_rows(&reader), if refreshed.is_ok() { 50 } else { 10 });
        put_rows(&db, 50..70);
        reader.refresh().unwrap();
        assert_eq!(count_rows(&reader), 70);
        if refreshed.is_ok() && failing > 40 {
            return;
        }
    }
}

#[test]
fn a_refresh_reads_only_what_is_new() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..300);
    db.compact().unwrap();
    let reader = open_reader(&machine);
    let read_all = || (0..300).for_each(|number| assert!(reader.contains(key(number)).unwrap()));
    (0..2).for_each(|_| read_all());
    put_rows(&db, 300..310);
    db.flush().unwrap();
    fail_all(&machine, Action::Read, ".sst", Fault::Refused);
    reader.refresh().unwrap();
    read_all();
    fail_all(&machine, Action::Read, "MANIFEST", Fault::Refused);
    put_rows(&db, 310..311);
    reader.refresh().unwrap();
    assert!(reader.contains(key(310)).unwrap());
}

#[test]
fn replaced_files_wait_for_a_reader_and_its_snapshots_through_restarts() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..300);
    db.compact().unwrap();
    let (reader, old_tables) = (open_reader(&machine), files(&machine, ".sst"));
    let old_bytes: u64 = old_tables.iter().map(|(_, bytes)| bytes.len() as u64).sum();
    db.delete_range(key(0)..).unwrap();
    db.compact().unwrap();
    db.close().unwrap();

    let db = open(&machine);
    pass_seconds(&machine, &db, 2);
    assert_eq!((count_rows(&reader), files(&machine, ".sst")), (300, old_tables));
    let stats = db.stats();
    assert!(stats.reader_pinned_bytes > old_bytes && stats.pinned_bytes == stats.reader_pinned_bytes);
    assert_eq!(open_reader(&machine).stats().reader_pinned_bytes, stats.reader_pinned_bytes);

    let snapshot = reader.snapshot();
    reader.refresh().unwrap();
    pass_seconds(&machine, &db, 1);
    assert_eq!((count_rows(&reader), snapshot.iter().count()), (0, 300));
    drop(snapshot);
    pass_seconds(&machine, &db, 1);
    assert_eq!((db.stats().pinned_bytes, files(&machine, ".sst").len(), files(&machine, ".log").len()), (0, 0, 1));
}

#[test]
fn a_refresh_brings_new_keyspaces_and_ends_dropped_ones_whose_id_is_used_again() {
    let machine = Machine::new();
    let db = open(&machine);
    db.keyspace("kept").unwrap().put("k", "kept").unwrap();
    db.keyspace("old").unwrap().put("k", "old").unwrap();
    let reader = open_reader(&machine);
    let [kept, old] = ["kept", "old"].map(|name| reader.keyspace(name).unwrap());
    db.drop_keyspace("old").unwrap();
    db.close().unwrap();
    open(&machine).keyspace("new").unwrap().put("k", "new").unwrap();
    assert!(old.contains("k").unwrap() && reader.existing_keyspace("new").unwrap().is_none());

    reader.refresh().unwrap();
    assert_eq!(reader.keyspace_names().unwrap(), ["default", "kept", "new"]);
    assert_eq!(kind_of(old.get("k")), crate::ErrorKind::InvalidInput);
    assert_eq!(&*kept.get("k").unwrap().unwrap(), b"kept");
    assert_eq!(&*reader.keyspace("new").unwrap().get("k").unwrap().unwrap(), b"new");
}

#[test]
fn a_refresh_refuses_another_database_in_the_same_folder() {
    let machine = Machine::new();
    let db = open(&machine);
    let reader = open_reader(&machine);
    db.destroy().unwrap();
    assert_eq!(kind_of(reader.refresh()), crate::ErrorKind::Corrupt);
    put_rows(&open(&machine), 0..3);
    assert_eq!(kind_of(reader.refresh()), crate::ErrorKind::NotADatabase);
}

#[test]
fn without_range_locks_readers_and_a_writer_shut_each_other_out() {
    let machine = Machine::new();
    machine.do_without_range_locks();
    let db = open(&machine);
    put_rows(&db, 0..100);
    assert_eq!(kind_of(stepped(&machine).read_only(true).open(DIR)), crate::ErrorKind::Locked);
    db.backup("/backup").and_then(|()| db.close()).unwrap();

    let readers = [open_reader(&machine), open_reader(&machine)];
    assert_eq!(kind_of(stepped(&machine).open(DIR)), crate::ErrorKind::Locked);
    readers[0].refresh().and_then(|()| readers[0].backup("/backup")).unwrap();
    assert_eq!(count_rows(&readers[0]), 100);
    drop(readers);
    assert_eq!(count_rows(&open(&machine)), 100);
}
