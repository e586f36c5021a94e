//! Checkpoints and read-only opens: second views of a database that leave it alone.

use super::*;
use crate::simulation::machine::Crash;

const COPY: &str = "/backups/monday";

#[test]
fn a_checkpoint_copies_when_hard_links_fail_and_each_side_is_its_own() {
    for hard_links in [true, false] {
        let machine = Machine::new();
        let db = open(&machine);
        put_rows(&db, 0..300);
        db.wait_idle().unwrap();
        put_rows(&db, 300..310);
        if !hard_links {
            fail_all(&machine, Action::Link, "", Fault::Refused);
        }
        let ((), changes) = machine.record(|| db.checkpoint(COPY).unwrap());
        let writes_a_table = |name: &String| {
            changes.iter().any(|change| change.action == Action::Write && change.path == Path::new(COPY).join(name))
        };
        assert_eq!(files(&machine, ".sst").iter().any(|(name, _)| writes_a_table(name)), !hard_links);
        assert_eq!(count_rows(&stepped(&machine.after(Crash::LOSE_ALL)).open(COPY).unwrap()), 310);

        let copy = stepped(&machine).open(COPY).unwrap();
        copy.delete_range(key(100)..).unwrap();
        copy.compact().unwrap();
        put_rows(&db, 310..400);
        db.compact().unwrap();
        let machine = machine.after(Crash::LOSE_ALL);
        assert_eq!(count_rows(&open(&machine)), 400);
        assert_eq!(count_rows(&stepped(&machine).open(COPY).unwrap()), 100);
    }
}

#[test]
fn a_failed_checkpoint_can_be_tried_again_and_stops_no_writes() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..300);
    machine.intercept(|call| (call.action == Action::Write && call.path.starts_with(COPY)).then_some(Fault::NoSpace));
    assert!(db.checkpoint(COPY).unwrap_err().path().unwrap().starts_with(COPY));
    machine.stop_intercepting();
    put_rows(&db, 300..310);
    db.checkpoint(COPY).unwrap();
    assert_eq!(count_rows(&stepped(&machine).open(COPY).unwrap()), 310);
}

#[test]
fn a_read_only_open_changes_no_byte_after_a_crash() {
    let machine = Machine::new();
    let db = open(&machine);
    put_rows(&db, 0..100);
    let ((), moments) = machine.record(|| put_rows(&db, 100..200));
    for moment in moments {
        let machine = machine.with_disk(moment.disk).after(Crash::PowerCut { bytes: 0.5, names: 0.5 });
        let (rows, changes) = machine.record_writes(|| {
            let readers = [(); 2].map(|()| stepped(&machine).read_only(true).open(DIR).unwrap());
            readers[0].verify().unwrap();
            count_rows(&readers[1])
        });
        assert!(rows >= 100 && changes.is_empty());
        assert_eq!(count_rows(&open(&machine)), rows);
    }
}
