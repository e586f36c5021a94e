//! A disk that is nearly full keeps working, and on a full one deleting frees space.

use super::gauges::*;
use super::rows::*;
use super::trials::*;
use super::*;
use crate::env::{FileName, Folder};
use crate::simulation::machine::Crash;

const CAPACITY: u64 = 2048 * KIB;
/// As 64 MiB is to 1,000 MB.
const BUFFER_BYTES: u64 = 128 * KIB;

fn small_disk() -> (Machine, Db) {
    let machine = Machine::new();
    machine.set_capacity(CAPACITY);
    let db = reopen(&machine);
    (machine, db)
}

fn reopen(machine: &Machine) -> Db {
    bulk(machine, BUFFER_BYTES).open(DIR).unwrap()
}

fn rows_for(percent_of_disk: u64) -> u32 {
    (CAPACITY * percent_of_disk / 100 / ROW_BYTES) as u32
}

/// Someone else adds a file, after which the disk holds `bytes`.
fn fill_up_to(machine: &Machine, bytes: u64) {
    let folder = Folder::open(&(Arc::new(machine.clone()) as _), Path::new("/")).unwrap().unwrap();
    folder.create_file(FileName::Table(0)).unwrap().allocate(bytes - machine.disk().used_bytes()).unwrap();
}

#[test]
fn a_disk_four_fifths_full_is_overwritten_three_times_and_compacted() {
    let machine = Machine::new();
    machine.set_capacity(CAPACITY);
    // On a larger disk the engine would make its memtables as small by itself.
    let db = bulk(&machine, 8 * KIB).open(DIR).unwrap();
    let rows = rows_for(80);
    load_rows(&db, 0..rows);
    assert!(table_bytes(&machine) > CAPACITY * 80 / 100);
    for round in 0..3 {
        put_in_batches(&db, &shuffled(0..rows, round));
    }
    db.compact().unwrap();
    assert_eq!((db.stats().background_failures, count_rows(&db)), (0, rows));
}

#[test]
fn optional_work_never_fills_the_disk() {
    for percent in [60, 80, 90] {
        let _context = Context(format!("{percent}% full"));
        let (machine, mut db) = small_disk();
        let rows = rows_for(percent);
        // Runs that overlap, and have no garbage.
        for run in 0..4 {
            db.ingest((run..rows).step_by(4).map(|number| (key(number), value(number)))).unwrap();
        }
        for number in rows..rows + 2 {
            put_rows(&db, number..number + 1);
            let peak = peak_disk_bytes(&machine, || assert!(rest(&machine, &db, 100) < 1_000));
            assert!(peak < CAPACITY && db.stats().background_failures == 0, "{peak} bytes: {}", db.stats());
            db.close().unwrap();
            db = reopen(&machine);
        }
        assert!(percent > 60 || db.stats().runs.len() < 4, "there was room to merge: {}", db.stats());
        assert_eq!(count_rows(&db), rows + 2);
    }
}

#[test]
fn optional_work_is_not_resumed_once_others_have_taken_its_room() {
    let (machine, db) = small_disk();
    let rows = rows_for(30);
    for run in 0..8 {
        db.ingest((run..rows).step_by(8).map(|number| (key(number), value(number)))).unwrap();
    }
    (0..5).for_each(|_| db.tick().unwrap());
    while db.stats().compaction_bytes_written == 0 {
        assert!(db.step().unwrap());
    }
    let machine = machine.after(Crash::Kill);
    let capacity = machine.disk().used_bytes() + 80 * KIB;
    machine.set_capacity(capacity);
    let db = reopen(&machine);
    rest(&machine, &db, 200);
    assert_eq!(db.stats().background_failures, 0, "{}", db.stats());
    put_rows(&db, rows..rows + 10);
}

#[derive(Clone, Copy, Debug)]
enum Deletion {
    Keys,
    Range,
    Keyspace,
}

const DELETIONS: [Deletion; 3] = [Deletion::Keys, Deletion::Range, Deletion::Keyspace];

/// Deletes at least half of the keyspace `rows`, and checks that its space can be used again.
fn assert_deleting_frees_space(machine: &Machine, db: &Db, deletion: Deletion, rows: u32) {
    let keyspace = db.existing_keyspace("rows").unwrap().unwrap();
    let before = table_bytes(machine);
    match deletion {
        Deletion::Keys => {
            shuffled(0..rows / 2, 1).into_iter().for_each(|number| keyspace.delete(key(number * 2)).unwrap())
        }
        Deletion::Range => keyspace.delete_range(key(rows / 4)..key(rows / 4 + rows / 2)).unwrap(),
        Deletion::Keyspace => assert!(db.drop_keyspace("rows").unwrap()),
    }
    rest(machine, db, 100);
    assert!(
        table_bytes(machine) < before * 3 / 4,
        "{} of {before} bytes are left: {}",
        table_bytes(machine),
        db.stats()
    );
    db.health().unwrap();
    put_rows(db, 0..rows / 4);
    if !matches!(deletion, Deletion::Keyspace) {
        assert_eq!(keyspace.iter().count() as u32, rows - rows / 2);
    }
}

#[test]
fn deleting_frees_space_on_a_disk_that_someone_else_has_filled() {
    for (deletion, runs) in DELETIONS.into_iter().flat_map(|deletion| [(deletion, 1), (deletion, 8)]) {
        let (machine, db) = small_disk();
        let (keyspace, rows) = (db.keyspace("rows").unwrap(), rows_for(30));
        for run in 0..runs {
            keyspace.ingest((run..rows).step_by(runs as usize).map(|number| (key(number), value(number)))).unwrap();
        }
        db.tick().unwrap();
        fill_up_to(&machine, CAPACITY);

        for crash in [Crash::Kill, Crash::LOSE_ALL] {
            let _context = Context(format!("{deletion:?} in {runs} runs, after {crash:?}"));
            let machine = machine.after(crash);
            let db = reopen(&machine);
            db.close().unwrap();
            assert_deleting_frees_space(&machine, &reopen(&machine), deletion, rows);
        }
        let _context = Context(format!("{deletion:?} in {runs} runs"));
        assert_deleting_frees_space(&machine, &db, deletion, rows);
    }
}

#[test]
fn deleting_frees_space_once_puts_have_taken_all_that_they_may() {
    for (deletion, is_shuffled) in DELETIONS.into_iter().flat_map(|deletion| [(deletion, false), (deletion, true)]) {
        let _context = Context(format!("{deletion:?}, shuffled: {is_shuffled}"));
        let (machine, db) = small_disk();
        let (keyspace, rows) = (db.keyspace("rows").unwrap(), rows_for(25));
        let numbers = if is_shuffled { shuffled(0..rows, 1) } else { (0..rows).collect() };
        numbers.into_iter().for_each(|number| keyspace.put(key(number), value(number)).unwrap());
        // No second passes from here on, so the engine has to notice by itself.
        fill_up_to(&machine, CAPACITY);

        let more = db.keyspace("more");
        let refusal = more.and_then(|more| (0..rows).try_for_each(|number| more.put(key(number), value(number))));
        assert!(refusal.unwrap_err().is_out_of_space());
        assert_deleting_frees_space(&machine, &db, deletion, rows);
    }
}

#[test]
fn a_database_that_fills_its_own_disk_refuses_puts_and_takes_deletes() {
    for deletion in DELETIONS {
        let _context = Context(format!("{deletion:?}"));
        let (machine, db) = small_disk();
        let keyspace = db.keyspace("rows").unwrap();
        fill_up_to(&machine, CAPACITY * 6 / 10);
        let rows = (0..).take_while(|&number| keyspace.put(key(number), value(number)).is_ok()).count() as u32;
        assert!(db.health().unwrap_err().is_out_of_space());
        assert!(machine.disk().used_bytes() > CAPACITY * 9 / 10, "{}", db.stats());
        assert_deleting_frees_space(&machine, &db, deletion, rows);
    }
}
