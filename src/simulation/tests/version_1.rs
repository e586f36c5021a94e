//! A database of format version 1 is opened, written to and compacted, with a crash or a fault at each step.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;

use super::gauges::stored_runs;
use super::trials::*;
use super::*;
use crate::simulation::machine::Crash;

const SAMPLES: [&str; 2] = ["db", "db-busy"];
const NEW_KEY: &str = "written by version 2";

fn sample(name: &str) -> Disk {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format/v1").join(name);
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let files = entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()));
    Disk::holding(DIR.as_ref(), files)
}

/// The rows of each keyspace but the new one. `tests/store/format/` checks what a read-only open shows.
type Rows = BTreeMap<String, Vec<(crate::Value, crate::Value, Option<std::time::SystemTime>)>>;

fn old_rows(db: &Db) -> Rows {
    let mut keyspaces = Rows::new();
    for name in db.keyspace_names().unwrap() {
        let mut scan = db.existing_keyspace(&name).unwrap().unwrap().iter();
        let rows = keyspaces.entry(name).or_default();
        while let Some((key, value)) = scan.next().transpose().unwrap() {
            if key != NEW_KEY.as_bytes() {
                rows.push((key, value, scan.expires_at()));
            }
        }
    }
    keyspaces
}

fn open_to_read(machine: &Machine) -> Db {
    stepped(machine).read_only(true).open(DIR).unwrap()
}

/// Tables of a few hundred rows, so that the larger sample takes several slices.
fn open_to_write(machine: &Machine) -> crate::Result<Db> {
    stepped(machine).write_buffer_size(32 << 10).open(DIR)
}

fn upgrade(machine: &Machine, is_written: &Cell<bool>) -> crate::Result<()> {
    let db = open_to_write(machine)?;
    db.put(NEW_KEY, "")?;
    is_written.set(true);
    db.compact()?;
    db.close()
}

#[test]
fn a_read_only_open_leaves_it_as_it_is() {
    for name in SAMPLES {
        let machine = boot(&sample(name));
        let ((), changes) = machine.record_writes(|| {
            let db = open_to_read(&machine);
            assert!(old_rows(&db)["default"].len() >= 120);
            db.verify().unwrap();
            db.wait_idle().unwrap();
            assert!(db.compact().is_err());
            db.close().unwrap();
        });
        assert_eq!((changes.len(), machine.disk().contents(DIR)), (0, sample(name).contents(DIR)));
    }
}

#[test]
fn a_crash_at_each_step_of_an_upgrade_loses_nothing() {
    for name in SAMPLES {
        let machine = boot(&sample(name));
        let expected = old_rows(&open_to_read(&machine));
        let (upgraded, moments) = machine.record(|| upgrade(&machine, &Cell::default()));
        upgraded.unwrap();
        let runs = stored_runs(&machine.disk());
        assert!(runs.len() == 1 && runs[0].tables.iter().all(|table| table.meta().version == 2));

        crash_at_each(&moments, |machine| {
            let db = open_to_write(machine).unwrap();
            assert!(old_rows(&db) == expected);
        });
    }
}

fn fail_at_each_step(name: &str) {
    let start = sample(name);
    let expected = old_rows(&open_to_read(&boot(&start)));
    let work = |machine: &Machine, _| {
        let is_written = Cell::new(false);
        (upgrade(machine, &is_written), is_written.get())
    };
    fail_at_each_call(&start, work, |machine, (upgraded, is_written)| {
        assert_blames_the_device(&upgraded);
        let db = open_to_write(&machine.after(Crash::LOSE_ALL)).unwrap();
        assert!(old_rows(&db) == expected);
        assert!(db.contains(NEW_KEY).unwrap() || !is_written);
    });
}

#[test]
fn each_fault_at_each_step_of_an_upgrade_loses_nothing() {
    fail_at_each_step(SAMPLES[0]);
}

#[test]
fn each_fault_at_each_step_of_an_upgrade_loses_nothing_of_a_database_caught_at_work() {
    fail_at_each_step(SAMPLES[1]);
}
