//! Backups: what they copy, what they refuse, and what a crash or a failure leaves of them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::*;
use crate::env::Env;
use crate::simulation::machine::{Crash, Moment};
use crate::{Durability, ErrorKind};

const BACKUP: &str = "/backups/latest";

/// Values of at least `min_separated_bytes` go to value files.
fn open_separating(machine: &Machine, min_separated_bytes: usize, write_buffer_bytes: usize) -> Db {
    let mut options = stepped(machine).write_buffer_size(write_buffer_bytes);
    options.min_separated_bytes = min_separated_bytes;
    options.open(DIR).unwrap()
}

fn read_backup(machine: &Machine) -> crate::Result<Db> {
    stepped(machine).read_only(true).open(BACKUP)
}

#[track_caller]
fn rows_in_backup(machine: &Machine) -> u32 {
    let backup = read_backup(machine).unwrap();
    backup.verify().unwrap();
    count_rows(&backup)
}

fn names_in_backup(machine: &Machine) -> BTreeSet<String> {
    machine.disk().contents(BACKUP).into_keys().collect()
}

/// Backs up, and returns the size of the tables and value files that were written for that.
fn bytes_copied(machine: &Machine, db: &Db) -> usize {
    let ((), changes) = machine.record(|| db.backup(BACKUP).unwrap());
    let is_written = |name: &str| {
        changes.iter().any(|change| change.action == Action::Write && change.path == Path::new(BACKUP).join(name))
    };
    let contents = machine.disk().contents(BACKUP).into_iter();
    contents
        .filter(|(name, _)| (name.ends_with(".sst") || name.ends_with(".val")) && is_written(name))
        .map(|(_, bytes)| bytes.len())
        .sum()
}

#[test]
fn a_later_backup_copies_only_what_is_new_of_tables_values_and_memtables() {
    for (min_separated_bytes, is_flushed) in [(usize::MAX, true), (usize::MAX, false), (64, true), (64, false)] {
        let machine = Machine::new();
        let db = open_separating(&machine, min_separated_bytes, 1 << 20).with_durability(Durability::Logged);
        let add = |numbers| {
            put_rows(&db, numbers);
            if is_flushed {
                db.flush().unwrap();
            }
        };
        add(0..1000);
        let whole = bytes_copied(&machine, &db);
        assert_eq!(bytes_copied(&machine, &db), 0);
        add(1000..1010);
        assert!(bytes_copied(&machine, &db) < whole / 40);
        assert_eq!(rows_in_backup(&machine), 1010);
        assert_eq!(read_backup(&machine).unwrap().position(), db.position());
    }
}

#[test]
fn many_small_backups_of_one_memtable_leave_few_runs_and_keep_its_deletes() {
    let machine = Machine::new();
    let db = open_separating(&machine, 64, 1 << 20);
    put_rows(&db, 0..50);
    db.flush().unwrap();
    for number in 50..150 {
        put_rows(&db, number..number + 3);
        db.backup(BACKUP).unwrap();
        db.delete(key(number + 1)).unwrap();
        db.delete_range(key(number + 2)..).unwrap();
        db.backup(BACKUP).unwrap();
        assert!(read_backup(&machine).unwrap().stats().runs.len() <= 12);
    }
    assert_eq!(rows_in_backup(&machine), 150);
    db.compact().unwrap();
    db.backup(BACKUP).unwrap();
    let data_files =
        |names: BTreeSet<String>| names.iter().filter(|name| name.ends_with(".sst") || name.ends_with(".val")).count();
    assert_eq!(data_files(names_in_backup(&machine)), data_files(machine.disk().contents(DIR).into_keys().collect()));
}

/// Calls `check` before each of three backups, with the rows of the previous one and of the new one.
fn before_each_backup(mut check: impl FnMut(&Machine, Option<u32>, u32)) {
    let machine = Machine::new();
    let mut previous = None;
    for (rows, min_separated_bytes) in [(45, usize::MAX), (50, 64), (120, 64)] {
        let db = open_separating(&machine, min_separated_bytes, 4 << 10);
        put_rows(&db, previous.unwrap_or(0)..rows);
        check(&machine, previous, rows);
        db.backup(BACKUP).unwrap();
        previous = Some(rows);
    }
}

/// A first backup that was cut off may refuse to open, even to write.
#[track_caller]
fn assert_previous_or_new(machine: &Machine, previous: Option<u32>, new: u32) {
    if previous.is_some() || read_backup(machine).is_ok() {
        let rows = rows_in_backup(machine);
        assert!(rows == new || Some(rows) == previous, "{rows} rows");
    } else if machine.open_dir(BACKUP.as_ref()).is_ok() {
        assert_eq!(kind_of(stepped(machine).open(BACKUP)), ErrorKind::NotADatabase);
    }
}

fn back_up_from_reader(machine: &Machine) -> crate::Result<()> {
    stepped(machine).read_only(true).open(DIR)?.backup(BACKUP)
}

#[test]
fn a_crash_at_any_step_leaves_the_previous_backup_or_the_new_one_and_the_next_backup_mends_it() {
    let mut rng = fastrand::Rng::with_seed(seeds(0..1).start);
    before_each_backup(|machine, previous, new| {
        let machine = machine.after(Crash::Kill);
        let ((), moments) = machine.record(|| back_up_from_reader(&machine).unwrap());
        assert_eq!(rows_in_backup(&machine.after(Crash::LOSE_ALL)), new);
        let file_count = names_in_backup(&machine).len();
        for Moment { disk, .. } in moments {
            for crash in [Crash::Kill, Crash::any_power_cut(&mut rng)] {
                let crashed = machine.with_disk(disk.clone()).after(crash);
                assert_previous_or_new(&crashed, previous, new);
                let ((), mending) = crashed.record(|| back_up_from_reader(&crashed).unwrap());
                assert_eq!((rows_in_backup(&crashed), names_in_backup(&crashed).len()), (new, file_count));
                assert_eq!(rows_in_backup(&crashed.after(Crash::LOSE_ALL)), new);
                for Moment { disk, .. } in mending.into_iter().filter(|moment| moment.action == Action::Remove).take(2)
                {
                    assert_previous_or_new(
                        &crashed.with_disk(disk).after(Crash::any_power_cut(&mut rng)),
                        previous,
                        new,
                    );
                }
            }
        }
    });
}

#[test]
fn a_failure_at_any_step_does_the_same_and_stops_no_writes() {
    before_each_backup(|machine, previous, new| {
        for failing in 0.. {
            let machine = machine.after(Crash::Kill);
            let (db, calls) = (open(&machine), AtomicU32::new(0));
            let fault = [Fault::Refused, Fault::DoneButFailed, Fault::NoSpace][failing as usize % 3];
            machine.intercept(move |call| {
                (call.action.changes_disk() && calls.fetch_add(1, Relaxed) == failing).then_some(fault)
            });
            let outcome = db.backup(BACKUP);
            machine.stop_intercepting();
            let Err(error) = outcome else { return assert!(failing > 4) };
            assert_eq!(error.kind(), ErrorKind::Io, "{error}");
            assert_previous_or_new(&machine, previous, new);
            assert_previous_or_new(&machine.after(Crash::LOSE_ALL), previous, new);
            put_rows(&db, new..new + 1);
            db.backup(BACKUP).unwrap();
            assert_eq!(rows_in_backup(&machine.after(Crash::LOSE_ALL)), new + 1);
        }
    });
}

#[test]
fn the_previous_backup_stays_until_the_manifest_of_one_that_was_killed_is_durable() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..50);
    db.backup(BACKUP).unwrap();
    put_rows(&db, 50..100);
    db.compact().and_then(|()| db.close()).unwrap();
    let ((), moments) = machine.record(|| back_up_from_reader(&machine).unwrap());
    let killed = machine.with_disk(moments.into_iter().find(|moment| moment.action == Action::Rename).unwrap().disk);
    let names = names_in_backup(&killed);
    fail_all(&killed, Action::SyncFolder, "", Fault::Refused);
    back_up_from_reader(&killed).unwrap_err();
    assert_eq!(names_in_backup(&killed), names);
}

#[test]
fn a_destination_that_is_not_an_untouched_backup_of_this_database_is_refused_and_left_alone() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..100);
    let refusal = |path: &str| {
        let (outcome, changes) = machine.record_writes(|| db.backup(path));
        assert!(changes.is_empty());
        outcome.unwrap_err()
    };
    drop(stepped(&machine).open("/other").unwrap());
    assert!(refusal("/other").to_string().contains("another database"));
    db.checkpoint("/checkpoint").unwrap();
    assert!(refusal("/checkpoint").to_string().contains("not made by a backup"));
    assert_eq!((refusal(DIR).kind(), refusal("/data").kind()), (ErrorKind::Locked, ErrorKind::NotADatabase));

    // Opening it to write, and even compacting it, is no write.
    db.backup(BACKUP).unwrap();
    let opened = stepped(&machine).open(BACKUP).unwrap();
    assert_eq!(refusal(BACKUP).kind(), ErrorKind::Locked);
    opened.compact().and_then(|()| opened.close()).unwrap();
    put_rows(&db, 100..105);
    db.backup(BACKUP).unwrap();
    assert_eq!(rows_in_backup(&machine), 105);

    stepped(&machine).open(BACKUP).unwrap().delete("absent").unwrap();
    assert!(refusal(BACKUP).to_string().contains("has been written to"));
    stepped(&machine).open(BACKUP).unwrap().flush().unwrap();
    assert!(refusal(BACKUP).to_string().contains("has been written to"));
}

#[test]
fn other_writes_at_the_same_positions_and_other_files_of_the_same_numbers_are_told_apart() {
    for is_flushed in [false, true] {
        let machine = Machine::new();
        let db = open(&machine);
        put_rows(&db, 0..10);
        db.checkpoint("/twin").unwrap();
        db.checkpoint("/other twin").unwrap();
        for (path, shift) in [("/other twin", 1), ("/twin", 0)] {
            let twin = stepped(&machine).open(path).unwrap();
            (10..20).for_each(|number| twin.put(key(number), value(number + shift)).unwrap());
            if is_flushed {
                twin.flush().unwrap();
            }
            twin.backup(BACKUP).unwrap();
        }
        assert_eq!(rows_in_backup(&machine), 20);
    }
}

#[test]
fn damage_in_what_is_copied_is_reported_and_spares_the_previous_backup() {
    for (min_separated_bytes, suffix, is_flushed) in
        [(usize::MAX, ".sst", true), (64, ".val", true), (64, ".val", false)]
    {
        let machine = Machine::new();
        let db = open_separating(&machine, min_separated_bytes, 1 << 20);
        db.backup(BACKUP).unwrap();
        put_rows(&db, 0..20);
        if is_flushed {
            db.flush().unwrap();
        }
        let (name, bytes) = files(&machine, suffix).remove(0);
        let file = machine.open_dir(DIR.as_ref()).unwrap().open(&name, crate::env::Access::ReadWrite).unwrap();
        let names = names_in_backup(&machine);
        // A table's footer is not copied, but written from the manifest.
        for offset in (0..bytes.len() - 200).step_by(37) {
            file.write_at(&[bytes[offset] ^ 4], offset as u64).unwrap();
            let error = db.backup(BACKUP).unwrap_err();
            assert_eq!((error.kind(), error.path()), (ErrorKind::Corrupt, Some(&*path(&name))), "{error}");
            assert_eq!((rows_in_backup(&machine), &names_in_backup(&machine)), (0, &names));
            file.write_at(&bytes[offset..=offset], offset as u64).unwrap();
        }
    }
}

#[test]
fn a_file_that_the_backup_has_lost_is_copied_again() {
    let machine = Machine::new();
    let db = open_separating(&machine, 64, 4 << 10);
    put_rows(&db, 0..100);
    db.backup(BACKUP).unwrap();
    for name in names_in_backup(&machine).into_iter().filter(|name| name.ends_with(".sst") || name.ends_with(".val")) {
        let _ = machine.open_dir(BACKUP.as_ref()).unwrap().remove(&name);
        db.backup(BACKUP).unwrap();
        assert_eq!(rows_in_backup(&machine), 100);
    }
}

#[test]
fn a_reader_of_a_backup_keeps_its_moment_until_it_refreshes() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..100);
    db.backup(BACKUP).unwrap();
    let reader = read_backup(&machine).unwrap();
    for rows in [150, 200] {
        put_rows(&db, rows - 50..rows);
        db.compact().unwrap();
        db.backup(BACKUP).unwrap();
    }
    assert_eq!(count_rows(&reader), 100);
    reader.refresh().unwrap();
    assert_eq!(count_rows(&reader), 200);
    let pinned_count = names_in_backup(&machine).len();
    db.backup(BACKUP).unwrap();
    assert!(names_in_backup(&machine).len() < pinned_count);
}
