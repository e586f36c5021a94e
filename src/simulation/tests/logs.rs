//! Damage and I/O errors in the logs and the manifest.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::simulation::harness::Site;
use crate::simulation::machine::{Crash, SECTOR_BYTES};
use crate::{Batch, Durability, ErrorKind};

/// A database whose rows all stay in one log.
fn with_one_log(durability: Durability) -> (Machine, Db) {
    let machine = Machine::new();
    let db = stepped(&machine).write_buffer_size(1 << 20).durability(durability).open(DIR).unwrap();
    (machine, db)
}

/// A killed database whose rows lie in three logs, and how many rows it has.
fn killed_with_three_logs() -> (Machine, u32) {
    let machine = Machine::new();
    let db = open(&machine);
    let mut logs = std::collections::BTreeMap::new();
    for number in 0..1000 {
        put_rows(&db, number..number + 1);
        *logs.entry(find_in_logs(&machine, number).0).or_insert(0) += 1;
        if logs.values().nth(2) == Some(&5) {
            assert!(files(&machine, ".sst").is_empty(), "a memtable has been flushed");
            return (machine.after(Crash::Kill), number + 1);
        }
    }
    panic!("the rows never reached a third log");
}

#[test]
fn damage_in_mid_log_is_not_taken_for_a_torn_tail() {
    let (machine, db) = with_one_log(Durability::Synced);
    put_rows(&db, 0..100);
    let (name, bytes, ninth) = find_in_logs(&machine, 9);
    for offset in ninth.end..find_in_logs(&machine, 10).2.end {
        let mut bytes = bytes.clone();
        bytes[offset] ^= 1 << (offset % 8);
        assert_open_blames(machine.disk().with_file(&path(&name), Some(&bytes)), &name);
    }
}

#[test]
fn an_unsynced_tail_cut_at_any_byte_opens() {
    let (machine, db) = with_one_log(Durability::Logged);
    put_rows(&db, 0..3);
    db.sync().unwrap();
    put_rows(&db, 3..8);
    let (name, bytes, _) = find_in_logs(&machine, 0);
    let ends: Vec<_> = (0..8).map(|number| find_in_logs(&machine, number).2.end).collect();
    for len in ends[2]..=ends[7] {
        let db = try_open(machine.disk().with_file(&path(&name), Some(&bytes[..len]))).unwrap();
        assert_eq!(count_rows(&db) as usize, ends.partition_point(|end| *end <= len));
    }
}

/// Such a batch takes two writes: its frame, then its entries.
#[test]
fn a_large_batch_is_whole_or_absent_whichever_write_fails() {
    for (failing, fault) in (0..3).flat_map(|write| [Fault::Refused, Fault::Partial].map(|fault| (write, fault))) {
        let (machine, db) = with_one_log(Durability::Logged);
        put_rows(&db, 0..10);
        let writes = AtomicUsize::new(0);
        machine.intercept(move |call| {
            (call.is(Action::Write, ".log") && writes.fetch_add(1, Relaxed) == failing).then_some(fault)
        });
        let mut batch = Batch::new();
        (10..1000).for_each(|number| batch.put(key(number), value(number)));
        let rows = if db.write(batch).is_ok() { 1000 } else { 10 };
        assert_eq!(rows == 10, failing < 2);
        assert_eq!([count_rows(&db), count_rows(&open(&machine.after(Crash::Kill)))], [rows; 2]);
        for _ in 0..10 {
            let after_cut = count_rows(&open(&machine.after(Crash::PowerCut { bytes: 0.999, names: 1.0 })));
            assert!(after_cut <= 10 || after_cut == rows, "{after_cut}");
        }
    }
}

#[test]
fn a_zeroed_page_inside_an_unsynced_batch_drops_it_and_all_later_ones() {
    let (machine, db) = with_one_log(Durability::Logged);
    put_rows(&db, 0..10);
    db.sync().unwrap();
    let mut batch = Batch::new();
    (10..200).for_each(|number| batch.put(key(number), value(number)));
    db.write(batch).unwrap();
    put_rows(&db, 200..220);
    let (name, mut bytes, middle) = find_in_logs(&machine, 100);
    bytes[middle.start / 4096 * 4096..][..4096].fill(0);

    let machine = machine.with_disk(machine.disk().with_file(&path(&name), Some(&bytes)));
    let db = open(&machine);
    assert_eq!(count_rows(&db), 10);
    put_rows(&db, 10..12);
    assert_eq!(count_rows(&open(&machine.after(Crash::LOSE_ALL))), 12);
}

/// A power cut takes a record that ends with its sector and spares the next one, which recovery cancels.
/// The program writes the first again, the power fails again, and the two would now join up.
pub(super) fn a_cancelled_record_comes_back(skipped_sync: Option<Site>) -> bool {
    let with_padding = |len| {
        let (machine, db) = with_one_log(Durability::Logged);
        db.put("padding", vec![1; len]).unwrap();
        db.sync().unwrap();
        put_rows(&db, 0..2);
        machine.after(Crash::Kill)
    };
    let machine = with_padding(200 + SECTOR_BYTES - find_in_logs(&with_padding(200), 0).2.end);
    let (name, mut bytes, first) = find_in_logs(&machine, 0);
    assert_eq!(first.end, SECTOR_BYTES);
    bytes[first].fill(0);

    let machine = machine.with_disk(machine.disk().with_file(&path(&name), Some(&bytes)));
    machine.intercept(move |call| (Some(call.site) == skipped_sync).then_some(Fault::Skipped));
    let db = stepped(&machine).durability(Durability::Logged).open(DIR).unwrap();
    put_rows(&db, 0..1);
    (0..200).any(|_| open(&machine.after(Crash::PowerCut { bytes: 0.5, names: 1.0 })).contains(key(1)).unwrap())
}

#[test]
fn a_record_that_recovery_cancelled_stays_cancelled() {
    assert!(!a_cancelled_record_comes_back(None));
}

#[test]
fn a_missing_or_shortened_log_is_an_error_and_not_a_hole() {
    let (machine, rows) = killed_with_three_logs();
    for (name, _) in files(&machine, ".log") {
        assert_open_blames(machine.disk().with_file(&path(&name), None), &name);
    }
    for number in 0..rows - 1 {
        let (name, bytes, row) = find_in_logs(&machine, number);
        for len in [0, row.start, row.end - 1] {
            assert_open_blames(machine.disk().with_file(&path(&name), Some(&bytes[..len])), &name);
        }
    }
}

#[test]
fn a_read_error_is_not_taken_for_the_end_of_the_log() {
    let (killed, rows) = killed_with_three_logs();
    for failing in 0.. {
        let machine = killed.after(Crash::Kill);
        let reads = Arc::new(AtomicUsize::new(0));
        let counter = reads.clone();
        machine.intercept(move |call| {
            (call.is(Action::Read, ".log") && counter.fetch_add(1, Relaxed) == failing).then_some(Fault::Refused)
        });
        let Err(error) = stepped(&machine).open(DIR) else {
            assert!(failing >= 3 && reads.load(Relaxed) <= failing, "read {failing} failed unnoticed");
            return;
        };
        assert_eq!(error.kind(), ErrorKind::Io);
        assert_eq!(count_rows(&open(&machine)), rows);
    }
}

#[test]
fn every_log_is_replayed_and_not_only_the_newest() {
    let (machine, rows) = killed_with_three_logs();
    assert_eq!(count_rows(&open(&machine)), rows);
}

#[test]
fn no_length_field_is_too_narrow() {
    let (machine, db) = with_one_log(Durability::Synced);
    let rows = [(0, 0), (1, 65_535), (2, 65_536), (255, 127), (256, 128), (65_535, 0), (65_534, 1 << 24)];
    let rows = rows.map(|(key_len, value_len)| (vec![b'k'; key_len], vec![b'v'; value_len]));
    rows.iter().for_each(|(key, value)| db.put(key, value).unwrap());
    let db = open(&machine.after(Crash::LOSE_ALL));
    for _ in ["replayed", "flushed"] {
        rows.iter().for_each(|(key, value)| assert!(db.get(key).unwrap().as_deref() == Some(value)));
        db.flush().unwrap();
    }
}

#[test]
fn no_write_is_appended_behind_a_failed_record() {
    for durability in [Durability::Synced, Durability::Logged] {
        let (machine, db) = with_one_log(durability);
        put_rows(&db, 0..10);
        fail_all(&machine, Action::Write, ".log", Fault::Partial);
        assert!(db.put(key(10), [7; 3 * SECTOR_BYTES]).unwrap_err().io_error().is_some());
        machine.stop_intercepting();
        assert_eq!(count_rows(&db), 10);
        // Where even the log's header cannot be written, the record cannot be taken back for sure.
        let db = if durability == Durability::Synced {
            assert_eq!(db.put(key(10), value(10)).unwrap_err().kind(), ErrorKind::WritesStopped);
            drop(db);
            open(&machine)
        } else {
            db
        };
        put_rows(&db, 10..20);
        db.sync().unwrap();
        assert_eq!(count_rows(&open(&machine.after(Crash::LOSE_ALL))), 20);
    }
}

/// The sectors of the failed sync are still in the cache, where the reopen reads them.
#[test]
fn a_reopen_after_a_failed_log_sync_does_not_build_on_stranded_sectors() {
    let (machine, db) = with_one_log(Durability::Logged);
    put_rows(&db, 0..40);
    fail_all(&machine, Action::Sync, ".log", Fault::Refused);
    db.sync().unwrap_err();
    machine.stop_intercepting();
    drop(db);

    let db = stepped(&machine).write_buffer_size(1 << 20).open(DIR).unwrap();
    put_rows(&db, 40..50);
    assert_eq!(count_rows(&open(&machine.after(Crash::LOSE_ALL))), 50);
}

#[test]
fn a_damaged_or_missing_manifest_is_an_error_and_no_table_is_deleted() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..200);
    db.close().unwrap();
    let (name, bytes) = files(&machine, "MANIFEST").remove(0);
    let check = |bytes: Option<&[u8]>| assert_open_blames(machine.disk().with_file(&path(&name), bytes), &name);
    check(None);
    for offset in 0..bytes.len() {
        check(Some(&bytes[..offset]));
        let mut bytes = bytes.clone();
        bytes[offset] ^= 1 << (offset % 8);
        check(Some(&bytes));
    }
}

#[test]
fn no_table_or_folder_entry_is_published_unsynced() {
    let check = |disk: &Disk, rows: u32| {
        for (bytes, names) in [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (0.5, 0.5), (0.0, 0.5), (1.0, 0.5)] {
            let machine = Machine::new().with_disk(disk.clone()).after(Crash::PowerCut { bytes, names });
            assert_eq!(count_rows(&open(&machine)), rows);
        }
    };
    let machine = Machine::new();
    let (db, creation) = machine.record(|| open(&machine));
    creation.iter().for_each(|moment| check(&moment.disk, 0));
    put_rows(&db, 0..150);
    let killed = machine.after(Crash::Kill);
    let recovery = killed.record(|| open(&killed)).1;
    let flush = machine.record(|| db.flush().unwrap()).1;
    put_rows(&db, 0..10);
    let compaction = machine.record(|| db.compact().unwrap()).1;
    for moments in [recovery, flush, compaction] {
        assert!(!moments.is_empty());
        moments.iter().for_each(|moment| check(&moment.disk, 150));
    }
}

#[test]
fn a_failed_manifest_sync_reopens_whole_whether_or_not_it_lands() {
    for (action, suffix) in [(Action::Sync, "MANIFEST.new"), (Action::Rename, "MANIFEST"), (Action::SyncFolder, "db")] {
        for fault in [Fault::Refused, Fault::DoneButFailed] {
            let machine = Machine::new();
            let db = open(&machine);
            put_rows(&db, 0..150);
            db.flush().unwrap();
            put_rows(&db, 0..10);
            fail_all(&machine, action, suffix, fault);
            db.compact().unwrap_err();
            machine.stop_intercepting();
            let is_in_doubt = action == Action::SyncFolder || (action, fault) == (Action::Rename, Fault::DoneButFailed);
            assert_eq!([db.compact().is_err(), db.close().is_err()], [is_in_doubt; 2]);
            for crash in [Crash::Kill, Crash::LOSE_ALL, Crash::PowerCut { bytes: 0.0, names: 1.0 }] {
                assert_eq!(count_rows(&open(&machine.after(crash))), 150);
            }
        }
    }
}

#[test]
fn damage_to_the_last_synced_group_is_noticed_after_a_second() {
    let (machine, db) = with_one_log(Durability::Synced);
    put_rows(&db, 0..10);
    db.tick().unwrap();
    let (name, mut bytes, last) = find_in_logs(&machine, 9);
    bytes[last.start] ^= 1;
    assert_open_blames(machine.disk().with_file(&path(&name), Some(&bytes)), &name);
}

#[test]
fn logged_writes_are_still_synced_after_a_background_error() {
    for sync in [Db::tick, Db::sync, Db::close] {
        let (machine, db) = with_one_log(Durability::Logged);
        put_rows(&db, 0..10);
        fail_all(&machine, Action::SyncFolder, "db", Fault::Refused);
        db.flush().unwrap_err();
        assert_eq!(sync(&db).unwrap_err().kind(), ErrorKind::WritesStopped);
        assert_eq!(count_rows(&open(&machine.after(Crash::LOSE_ALL))), 10);
    }
}

#[test]
fn a_keyspace_whose_drop_failed_can_still_be_read() {
    let (machine, db) = with_one_log(Durability::Synced);
    let keyspace = db.keyspace("kept").unwrap();
    keyspace.put("key", "value").unwrap();
    fail_all(&machine, Action::Write, ".log", Fault::Refused);
    db.drop_keyspace("kept").unwrap_err();
    assert!(keyspace.contains("key").unwrap());
}

#[test]
fn a_parent_folder_left_unsynced_by_a_killed_open_is_synced_by_the_next() {
    let machine = Machine::new();
    for moment in machine.record(|| open(&machine)).1 {
        let machine = machine.with_disk(moment.disk);
        put_rows(&open(&machine), 0..1);
        assert_eq!(count_rows(&open(&machine.after(Crash::LOSE_ALL))), 1);
    }
}
