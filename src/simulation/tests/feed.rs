//! The change feed through power cuts, damage and a full disk. The seeded histories have a follower too.

use fastrand::Rng;

use super::rows::*;
use super::*;
use crate::env::{FileName, Folder};
use crate::simulation::harness::Model;
use crate::simulation::machine::Crash;
use crate::{Durability, ErrorKind, Position};

fn keeping(machine: &Machine, bytes: u64) -> Db {
    stepped(machine).durability(Durability::Logged).keep_changes(bytes).open(DIR).unwrap()
}

fn count_since(db: &Db, position: Position) -> crate::Result<usize> {
    db.changes_since(position)?.try_fold(0, |count, change| change?.for_each(|_| Ok(())).map(|()| count + 1))
}

fn write_something(db: &Db, rng: &mut Rng) {
    let (number, name) = (rng.u32(..200), ["default", "jobs", "seen"][rng.usize(..3)]);
    let keyspace = db.keyspace(name).unwrap();
    match rng.u8(..40) {
        0 if name != "default" => db.drop_keyspace(name).map(drop),
        1 => keyspace.ingest((number..number + 50).map(|number| (key(number), value(rng.u32(..))))).map(drop),
        2 => keyspace.delete_range(key(number)..key(number + 20)),
        3 => keyspace.put(key(number), value(rng.u32(..)).repeat(400)),
        4..10 => keyspace.delete(key(number)),
        10..14 => keyspace.put_with_ttl(key(number), "", Duration::from_secs(rng.u64(1..100))),
        _ => keyspace.put(key(number), value(rng.u32(..))),
    }
    .unwrap();
}

#[test]
fn a_replica_ends_equal_to_its_source_while_the_power_of_both_is_cut() {
    for seed in seeds(0..4) {
        let mut rng = Rng::with_seed(seed);
        let (mut machine, mut replica_machine) = (Machine::new(), Machine::new());
        let mut stored = keeping(&machine, 1 << 30).position();
        for _ in 0..12 {
            let (db, replica) = (keeping(&machine, 1 << 30), keeping(&replica_machine, 0));
            let mut at = stored;
            for _ in 0..rng.u32(1..4) {
                (0..rng.u32(..60)).for_each(|_| write_something(&db, &mut rng));
                for change in db.changes_since(at).unwrap().map(Result::unwrap) {
                    replica.apply(&change).unwrap();
                    at = change.position();
                }
                let (found, expected) = (Model::read(&replica).unwrap(), Model::read(&db).unwrap());
                assert!(
                    found.same_as(&expected, machine.now_ms()),
                    "{}",
                    found.difference(&expected, machine.now_ms())
                );
                // Otherwise the replica comes back ahead of its position, and applies some changes twice.
                if rng.bool() {
                    replica.sync().unwrap();
                    stored = at;
                }
            }
            (0..rng.u32(..20)).for_each(|_| write_something(&db, &mut rng));
            machine = machine.after(Crash::any_power_cut(&mut rng));
            replica_machine = replica_machine.after(Crash::any_power_cut(&mut rng));
        }
    }
}

#[test]
fn a_position_whose_write_a_power_cut_took_is_never_given_out_again() {
    let machine = Machine::new();
    let db = keeping(&machine, 1 << 20);
    put_rows(&db, 0..2);
    db.sync().unwrap();
    let durable = db.position();
    put_rows(&db, 2..4);
    let lost = db.position();

    let db = keeping(&machine.after(Crash::LOSE_ALL), 1 << 20);
    assert_eq!((db.position(), kind_of(db.changes_since(lost))), (durable, ErrorKind::PositionLost));
    put_rows(&db, 7..9);
    assert!(db.position().offset == lost.offset && db.position() != lost);
    assert_eq!(kind_of(db.changes_since(lost)), ErrorKind::PositionLost);
    assert_eq!(count_since(&db, durable).unwrap(), 2);
}

#[test]
fn what_the_feed_of_a_reader_has_given_out_outlasts_a_power_cut() {
    let machine = Machine::new();
    let db = keeping(&machine, 1 << 20);
    let start = db.position();
    put_rows(&db, 0..40);
    db.put("large", value(0).repeat(100)).unwrap();
    let reader = stepped(&machine).read_only(true).open(DIR).unwrap();
    assert_eq!(count_since(&reader, start).unwrap(), 41);
    assert_eq!(open(&machine.after(Crash::LOSE_ALL)).position(), reader.position());
}

#[test]
fn writes_that_share_a_sync_are_changes_of_their_own() {
    let machine = Machine::new();
    let db = threaded(&machine).keep_changes(1 << 20).open(DIR).unwrap();
    let start = db.position();
    machine.intercept(|call| {
        if call.is(Action::Sync, ".log") {
            thread::sleep(Duration::from_micros(200));
        }
        None
    });
    thread::scope(|scope| {
        (0..8)
            .map(|writer| (writer * 25, &db))
            .for_each(|(first, db)| drop(scope.spawn(move || put_rows(db, first..first + 25))))
    });
    assert!(db.stats().syncs < 200);
    let positions = Vec::from_iter(db.changes_since(start).unwrap().map(|change| change.unwrap().position()));
    assert_eq!(positions.len(), 200);
    db.close().unwrap();
    let db = open(&machine);
    for (passed, position) in positions.into_iter().enumerate().rev() {
        assert_eq!(count_since(&db, position).unwrap(), 199 - passed);
    }
}

#[test]
fn damage_to_a_kept_file_ends_the_feed_with_an_error_and_harms_no_row() {
    let machine = Machine::new();
    let db = keeping(&machine, 1 << 20);
    let start = db.position();
    put_rows(&db, 0..100);
    db.flush().unwrap();
    db.close().unwrap();
    let (name, _, place) = find_in_logs(&machine, 10);
    let folder = Folder::open(&(Arc::new(machine.clone()) as _), Path::new(DIR)).unwrap().unwrap();
    let log = FileName::parse(&name).unwrap();
    folder.open_file(log, crate::env::Access::ReadWrite).unwrap().write_at(&[0], place.start as u64).unwrap();

    let db = open(&machine);
    let mut changes = Vec::from_iter(db.changes_since(start).unwrap());
    let error = changes.pop().unwrap().unwrap_err();
    assert_eq!((changes.len(), error.kind(), error.path()), (10, ErrorKind::Corrupt, Some(&*path(&name))));
    assert_eq!(db.verify().unwrap_err().path(), error.path());

    db.close().unwrap();
    folder.remove(log).unwrap();
    let db = open(&machine);
    assert_eq!((kind_of(count_since(&db, start)), count_rows(&db)), (ErrorKind::Corrupt, 100));
}

#[test]
fn history_gives_way_on_a_disk_that_fills() {
    const CAPACITY: u64 = 2048 * KIB;
    let machine = Machine::new();
    machine.set_capacity(CAPACITY);
    let db = bulk(&machine, 32 * KIB).keep_changes(u64::MAX).open(DIR).unwrap();
    let start = db.position();
    let rows = (CAPACITY / 2 / ROW_BYTES) as u32;
    for round in 0..3 {
        put_in_batches(&db, &shuffled(0..rows, round));
    }
    assert_eq!(kind_of(db.changes_since(start)), ErrorKind::PositionLost);
    assert!(db.stats().kept_change_bytes > CAPACITY / 16 && db.stats().background_failures == 0, "{}", db.stats());
    assert!(count_since(&db, db.oldest_position().unwrap()).unwrap() > 100);

    // Somebody else takes all that is left.
    pass_seconds(&machine, &db, 10);
    let root = Folder::open(&(Arc::new(machine.clone()) as _), Path::new("/")).unwrap().unwrap();
    root.create_file(FileName::Table(0)).unwrap().allocate(CAPACITY - machine.disk().used_bytes()).unwrap();
    let kept = db.stats().kept_change_bytes;
    pass_seconds(&machine, &db, 1);
    assert!(db.stats().kept_change_bytes < kept * 3 / 4, "{}", db.stats());
    let at = db.position();
    put_in_batches(&db, &shuffled(0..80, 0));
    assert_eq!((count_since(&db, at).unwrap(), count_rows(&db)), (10, rows));
}

#[test]
fn a_repair_keeps_the_setting_and_begins_another_history() {
    let machine = Machine::new();
    let db = keeping(&machine, 1 << 20);
    put_rows(&db, 0..100);
    let position = db.position();
    db.close().unwrap();
    repair(&machine).unwrap();
    let copy = stepped(&machine).open(REPAIRED).unwrap();
    assert_eq!(copy.oldest_position(), Some(copy.position()));
    assert_eq!(kind_of(copy.changes_since(position)), ErrorKind::InvalidInput);
}

#[test]
fn a_position_survives_a_kill_although_its_writer_opened_on_a_full_disk() {
    let machine = Machine::new();
    keeping(&machine, 1 << 20).put("first", "").unwrap();
    fail_all(&machine, Action::Create, "MANIFEST.new", Fault::NoSpace);
    let db = keeping(&machine, 1 << 20);
    assert!(db.put("refused", "").unwrap_err().is_out_of_space());
    machine.stop_intercepting();
    db.put("second", "").unwrap();
    assert_eq!(count_since(&keeping(&machine.after(Crash::Kill), 1 << 20), db.position()).unwrap(), 0);
}

#[test]
fn a_position_from_after_a_restart_of_the_writer_is_ahead_of_a_reader_and_not_lost() {
    let machine = Machine::new();
    keeping(&machine, 1 << 20).put("first", "").unwrap();
    let reader = stepped(&machine).read_only(true).open(DIR).unwrap();
    let db = keeping(&machine, 1 << 20);
    db.put("second", "").unwrap();
    assert_eq!(kind_of(count_since(&reader, db.position())), ErrorKind::InvalidInput);
    reader.refresh().unwrap();
    assert_eq!(count_since(&reader, db.position()).unwrap(), 0);
}
