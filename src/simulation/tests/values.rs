//! Separated values: written once, their garbage bounded, and safe at every step of a rewrite.

use super::gauges::*;
use super::rows::*;
use super::trials::*;
use super::*;
use crate::ErrorKind;
use crate::simulation::machine::Crash;

const VALUE_BYTES: u64 = 4 * KIB;
const BUFFER_BYTES: u64 = 64 * KIB;

fn large(number: u32, version: u32) -> Vec<u8> {
    noise(number << 8 | version, VALUE_BYTES as usize)
}

fn open_for_values(machine: &Machine) -> Db {
    bulk(machine, BUFFER_BYTES).open(DIR).unwrap()
}

fn put_large(db: &Db, numbers: impl IntoIterator<Item = u32>, version: u32) {
    numbers.into_iter().for_each(|number| db.put(key(number), large(number, version)).unwrap());
}

#[track_caller]
fn assert_versions(db: &Db, rows: u32, version_of: impl Fn(u32) -> u32) {
    let expected = (0..rows).map(|number| large(number, version_of(number)));
    assert!(db.iter().map(|row| row.unwrap().1.to_vec()).eq(expected));
}

fn value_bytes(machine: &Machine) -> u64 {
    files(machine, ".val").iter().map(|(_, bytes)| bytes.len() as u64).sum()
}

#[test]
fn a_large_value_is_written_once_whatever_happens_to_its_key() {
    let machine = Machine::new();
    let db = open_for_values(&machine);
    put_large(&db, shuffled(0..300, 1), 0);
    db.ingest((300..600).map(|number| (key(number), large(number, 0)))).unwrap();
    db.compact().unwrap();
    assert!(db.stats().bytes_written < 600 * VALUE_BYTES * 11 / 10, "{}", db.stats());
    assert_versions(&db, 600, |_| 0);
}

#[test]
fn overwriting_takes_half_as_much_again_and_the_logs() {
    let (machine, rows) = (Machine::new(), 400);
    let db = open_for_values(&machine);
    put_large(&db, 0..rows, 0);
    let overwrite = || (1..=3).for_each(|version| put_large(&db, shuffled(0..rows, version.into()), version));
    let (peak, live) = (peak_disk_bytes(&machine, overwrite), u64::from(rows) * VALUE_BYTES);
    assert!(peak < live * 3 / 2 + 3 * BUFFER_BYTES, "{peak} bytes for {live}");
    rest(&machine, &db, 20);
    assert_eq!(rest(&machine, &db, 100), 0, "it comes to rest");
    assert_versions(&db, rows, |_| 3);
    db.compact().unwrap();
    assert!(value_bytes(&machine) < live * 102 / 100);
}

#[test]
fn every_way_of_removing_large_values_gives_their_space_back() {
    type Removal = fn(&Db, &Machine);
    let removals: [Removal; 5] = [
        |db, _| (0..100).for_each(|number| db.delete(key(number)).unwrap()),
        |db, _| (0..100).for_each(|number| db.put(key(number), "word").unwrap()),
        |db, _| db.delete_range(key(0)..key(100)).unwrap(),
        |db, _| assert_eq!(db.ingest((0..100).map(|number| (key(number), "word"))).unwrap(), 100),
        |_, machine| machine.advance_clock(3_600_000),
    ];
    for (place, (remove, reopens)) in removals.iter().flat_map(|remove| [(remove, false), (remove, true)]).enumerate() {
        let machine = Machine::new();
        let mut db = open_for_values(&machine);
        load_rows(&db, 1_000..6_000);
        (0..100).for_each(|number| db.put_with_ttl(key(number), large(number, 0), Duration::from_secs(1800)).unwrap());
        rest(&machine, &db, 10);
        remove(&db, &machine);
        if reopens {
            db.close().unwrap();
            db = open_for_values(&machine);
        }
        rest(&machine, &db, 20);
        assert!(value_bytes(&machine) < 2 * VALUE_BYTES, "case {place}: {}", db.stats());
    }
}

#[test]
fn short_lived_writers_keep_value_files_few_and_their_garbage_bounded() {
    let (machine, rows) = (Machine::new(), 100);
    put_large(&open_for_values(&machine), 0..rows, 0);
    for number in shuffled(0..3 * rows, 1) {
        let db = bulk(&machine, 1024 * KIB).open(DIR).unwrap();
        put_large(&db, [number % rows], 0);
        db.flush().unwrap();
        db.close().unwrap();
        assert!(value_bytes(&machine) < u64::from(rows) * VALUE_BYTES * 3 / 2 && files(&machine, ".val").len() <= 40);
    }
    assert_versions(&open(&machine), rows, |_| 0);
}

#[test]
fn a_disk_four_fifths_full_of_large_values_is_overwritten_and_a_full_one_takes_deletes() {
    let (machine, rows) = (Machine::new(), 800);
    machine.set_capacity(u64::from(rows) * VALUE_BYTES * 5 / 4);
    let db = open_for_values(&machine);
    (0..=2).for_each(|version| put_large(&db, shuffled(0..rows, version.into()), version));
    db.compact().unwrap();
    assert_eq!(db.stats().background_failures, 0);
    assert_versions(&db, rows, |_| 2);

    let stored = (rows..).take_while(|&number| db.put(key(number), large(number, 0)).is_ok()).count() as u32;
    assert!(db.health().unwrap_err().is_out_of_space() && stored > rows / 10);
    (0..rows).step_by(2).for_each(|number| db.delete(key(number)).unwrap());
    rest(&machine, &db, 100);
    db.health().unwrap();
    put_large(&db, (0..rows / 2).step_by(2), 3);
}

#[test]
fn a_snapshot_keeps_the_values_that_garbage_collection_has_dropped() {
    let machine = Machine::new();
    let db = open_for_values(&machine);
    put_large(&db, 0..50, 0);
    let snapshot = db.snapshot();
    put_large(&db, (0..50).step_by(2), 1);
    db.compact().unwrap();
    assert!(db.stats().pinned_bytes >= 50 * VALUE_BYTES);
    assert!(snapshot.iter().map(|row| row.unwrap().1.to_vec()).eq((0..50).map(|number| large(number, 0))));
    assert_versions(&db, 50, |number| 1 - number % 2);
    drop(snapshot);
    rest(&machine, &db, 2);
    assert!(value_bytes(&machine) < 52 * VALUE_BYTES && db.stats().pinned_bytes == 0);
}

/// Two value files, of which every other value has been overwritten.
fn half_dead() -> Disk {
    let machine = Machine::new();
    let db = open_for_values(&machine);
    for (numbers, version) in [(vec![0, 1, 2, 3], 0), (vec![4, 5], 0), (vec![0, 2, 4], 1)] {
        put_large(&db, numbers, version);
        db.flush().unwrap();
    }
    db.sync().unwrap();
    machine.after(Crash::LOSE_ALL).disk()
}

fn assert_is_whole(machine: &Machine) {
    let db = open_for_values(machine);
    assert_versions(&db, 6, |number| 1 - number % 2);
    db.verify().unwrap();
    db.compact().unwrap();
    assert!(value_bytes(machine) < 7 * VALUE_BYTES);
}

#[test]
fn a_crash_at_any_step_of_a_rewrite_loses_no_value() {
    let machine = boot(&half_dead());
    assert!(value_bytes(&machine) > 9 * VALUE_BYTES);
    let ((), moments) = machine.record(|| open_for_values(&machine).compact().unwrap());
    crash_at_each(&moments, assert_is_whole);
}

#[test]
fn a_fault_at_any_step_of_a_rewrite_loses_no_value() {
    let compact = |machine: &Machine, _| bulk(machine, BUFFER_BYTES).open(DIR).and_then(|db| db.compact());
    fail_at_each_call(&half_dead(), compact, |machine, result| {
        assert_blames_the_device(&result);
        assert_is_whole(machine);
    });
}

#[test]
fn a_damaged_value_file_is_left_alone_and_the_others_are_still_rewritten() {
    let disk = half_dead();
    let (name, mut bytes) = files(&boot(&disk), ".val").remove(0);
    *bytes.last_mut().unwrap() ^= 1;
    let machine = boot(&disk.with_file(&path(&name), Some(&bytes)));
    let db = open_for_values(&machine);
    assert_eq!(db.compact().unwrap_err().path(), Some(&*path(&name)));
    assert!(value_bytes(&machine) < 9 * VALUE_BYTES);
    assert_eq!(kind_of(db.get(key(1))), ErrorKind::Corrupt);
    assert!(db.contains(key(1)).unwrap() && db.get(key(5)).unwrap().unwrap() == large(5, 0));
    db.close().unwrap();
    // The values themselves are intact, and a repair finds them without the index.
    assert!(repair(&machine).unwrap().losses.is_empty());
    assert_versions(&stepped(&machine).open(REPAIRED).unwrap(), 6, |number| 1 - number % 2);
}

#[test]
fn a_logged_write_whose_value_a_power_cut_took_is_gone_with_all_after_it() {
    let machine = Machine::new();
    let db = open_for_values(&machine);
    put_large(&db, 0..2, 0);
    db.sync().unwrap();
    put_large(&db, 1..4, 1);
    db.put("later", "small").unwrap();
    let disk = machine.after(Crash::Kill).disk();
    let (name, bytes) = files(&machine, ".val").remove(0);
    let with_values = |count: usize| disk.with_file(&path(&name), Some(&bytes[..bytes.len() / 5 * count]));

    assert_versions(&open(&boot(&with_values(2))), 2, |_| 0);
    assert_versions(&open(&boot(&with_values(4))), 3, |number| number.min(1));
    assert_open_blames(with_values(1), &name);
}

#[test]
fn a_damaged_value_or_index_goes_with_its_rows() {
    let disk = half_dead();
    let (name, bytes) = files(&boot(&disk), ".val").remove(0);
    for offset in [bytes.len() / 4 + 20, bytes.len() - 1] {
        let mut bytes = bytes.clone();
        bytes[offset] ^= 1;
        let machine = boot(&disk.with_file(&path(&name), Some(&bytes)));
        let db = open_for_values(&machine);
        let _ = db.compact();
        assert_eq!(kind_of(db.verify()), ErrorKind::Corrupt);
        put_large(&db, [1, 3], 0);
        db.compact().unwrap();
        db.verify().and(db.health()).unwrap();
        assert_versions(&db, 6, |number| 1 - number % 2);
    }
}

#[test]
fn a_file_that_the_device_cannot_read_does_not_keep_the_others_from_being_rewritten() {
    let machine = Machine::new();
    let db = open_for_values(&machine);
    put_large(&db, 0..150, 0);
    db.flush().unwrap();
    let (unreadable, _) = files(&machine, ".val").remove(0);
    machine.intercept(move |call| call.is(Action::Read, &unreadable).then_some(Fault::Refused));
    (1..150).filter(|number| number % 8 != 0).for_each(|number| db.delete(key(number)).unwrap());
    pass_seconds(&machine, &db, 20);
    assert!(value_bytes(&machine) < 45 * VALUE_BYTES, "{}", db.stats());
    machine.stop_intercepting();
    rest(&machine, &db, 700);
    db.compact().and(db.health()).unwrap();
    assert!(value_bytes(&machine) < 20 * VALUE_BYTES);
}

#[test]
fn an_expired_value_that_is_larger_than_the_free_space_is_removed() {
    let machine = Machine::new();
    machine.set_capacity(1024 * KIB);
    let db = open_for_values(&machine);
    db.put_with_ttl("large", noise(1, 700 << 10), Duration::from_secs(100)).unwrap();
    db.flush().unwrap();
    rest(&machine, &db, 800);
    assert_eq!(value_bytes(&machine), 0);
}

#[test]
fn a_flush_frees_the_values_of_a_write_that_failed() {
    let machine = Machine::new();
    let db = bulk(&machine, BUFFER_BYTES).keep_changes(1 << 10).open(DIR).unwrap();
    let start = db.position();
    fail_all(&machine, Action::Write, ".log", Fault::Refused);
    assert_eq!(kind_of(db.put("key", large(0, 0))), ErrorKind::Io);
    machine.stop_intercepting();
    db.compact().unwrap();
    assert_eq!((value_bytes(&machine), db.changes_since(start).unwrap().count()), (0, 0));
}
