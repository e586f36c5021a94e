//! A database is the folder that was opened, whatever becomes of its path.

use super::*;
use crate::env::Env;
use crate::simulation::machine::Crash;
use crate::{Durability, ErrorKind};

const OLD: &str = "/data/old";
const BACKUP: &str = "/data/backup";

/// A closed database of 300 rows at [`DIR`], and one of its first 100 at [`BACKUP`].
fn with_backup() -> Machine {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..100);
    db.checkpoint(BACKUP).unwrap();
    put_rows(&db, 100..300);
    db.close().unwrap();
    machine
}

fn restore_backup(machine: &Machine) {
    machine.rename_dir(DIR.as_ref(), OLD.as_ref()).unwrap();
    machine.rename_dir(BACKUP.as_ref(), DIR.as_ref()).unwrap();
}

#[test]
fn a_writer_leaves_alone_the_database_that_takes_its_path() {
    let machine = with_backup();
    let db = open(&machine);
    restore_backup(&machine);
    let restored = machine.disk().contents(DIR);

    put_rows(&db, 300..400);
    db.ingest((400..500).map(|number| (key(number), value(number)))).unwrap();
    db.compact().unwrap();
    pass_seconds(&machine, &db, 10);
    db.verify().unwrap();
    db.checkpoint("/data/copy").unwrap();
    db.close().unwrap();

    assert!(machine.disk().contents(DIR) == restored);
    assert_eq!(count_rows(&stepped(&machine).open(OLD).unwrap()), 500);
    assert_eq!(count_rows(&stepped(&machine).open("/data/copy").unwrap()), 500);
}

#[test]
fn a_reader_opens_its_tables_in_the_folder_that_has_moved() {
    let machine = with_backup();
    let reader = stepped(&machine).read_only(true).open(DIR).unwrap();
    restore_backup(&machine);
    assert_eq!(count_rows(&reader), 300);
    reader.verify().unwrap();
}

#[test]
fn the_lock_moves_with_the_folder_and_destroy_removes_only_that_folders_files() {
    let machine = with_backup();
    let db = open(&machine);
    restore_backup(&machine);
    assert_eq!(kind_of(stepped(&machine).open(OLD)), ErrorKind::Locked);
    let restored = open(&machine);
    db.destroy().unwrap();
    assert!(machine.disk().contents(OLD).is_empty());
    assert_eq!(count_rows(&restored), 100);
    restored.verify().unwrap();
}

#[test]
fn a_removed_folder_fails_sync_close_and_after_a_tick_every_write() {
    type Notice = fn(&Db) -> crate::Result<()>;
    for durability in [Durability::Synced, Durability::Logged] {
        for notice in [Db::sync as Notice, Db::tick, Db::close] {
            let machine = Machine::new();
            let db = stepped(&machine).durability(durability).open(DIR).unwrap();
            put_rows(&db, 0..5);
            machine.remove_folder_and_files(DIR.as_ref());
            // A new database at the path has files of the same names.
            let successor = open(&machine);

            assert_eq!(kind_of(notice(&db)), ErrorKind::WritesStopped);
            assert!(db.put("late", "").is_err() && db.health().is_err());
            drop(db);
            put_rows(&successor, 0..3);
            assert_eq!(count_rows(&open(&machine.after(Crash::Kill))), 3);
        }
    }
}

#[test]
fn close_reports_any_one_file_that_was_removed() {
    let template = with_backup();
    // An open removes the files that are obsolete.
    let opened = template.with_disk(template.disk());
    let _db = open(&opened);
    for (name, _) in files(&opened, "").into_iter().filter(|(name, _)| name != "LOCK") {
        let machine = template.with_disk(template.disk());
        let db = open(&machine);
        machine.open_dir(DIR.as_ref()).unwrap().remove(&name).unwrap();
        // Its last compaction may replace a manifest or a table, and then nothing is lost.
        if db.close().is_ok() {
            assert_eq!(count_rows(&open(&machine)), 300, "without {name}");
        }
    }
}
