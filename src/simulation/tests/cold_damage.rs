//! A damaged table is left where it is, and only the calls that need the damaged part fail.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::*;
use crate::{Durability, ErrorKind};

const COLD_ROWS: u32 = 600;
const DAMAGED_ROW: u32 = 300;
const HOT_ROWS: u32 = 200;

fn with_bit_flipped(machine: &Machine, name: &str, bytes: &[u8], offset: usize) -> Machine {
    let mut bytes = bytes.to_vec();
    bytes[offset] ^= 1;
    machine.with_disk(machine.disk().with_file(&path(name), Some(&bytes)))
}

/// The keyspace `cold` has a flipped bit in the block of [`DAMAGED_ROW`]. Also returns its table's name.
fn with_damaged_block() -> (Machine, Db, String) {
    let machine = Machine::new();
    let db = open(&machine);
    db.keyspace("cold").unwrap().ingest((0..COLD_ROWS).map(|number| (key(number), value(number)))).unwrap();
    db.compact().unwrap();
    db.close().unwrap();
    let value = value(DAMAGED_ROW);
    let find = |(name, bytes): (String, Vec<u8>)| {
        let offset = bytes.windows(value.len()).position(|window| window == value)?;
        Some((with_bit_flipped(&machine, &name, &bytes, offset), name))
    };
    let (machine, name) = files(&machine, ".sst").into_iter().find_map(find).unwrap();
    let db = stepped(&machine).durability(Durability::Logged).open(DIR).unwrap();
    (machine, db, name)
}

#[test]
fn writes_and_compaction_go_on_around_a_damaged_table() {
    let (machine, db, name) = with_damaged_block();
    let cold = db.keyspace("cold").unwrap();
    let error = db.compact().unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Corrupt, Some(&*path(&name))));

    for round in 0..40 {
        put_rows(&db, 0..HOT_ROWS);
        // New keys in the damaged table's own range lie above it for good.
        cold.put(format!("{}+{round}", key(DAMAGED_ROW)), "").unwrap();
        let (seconds, most_runs) = if round % 10 == 9 { (100, 6) } else { (1, 20) };
        pass_seconds(&machine, &db, seconds);
        let stats = db.stats();
        assert!(stats.runs.len() <= most_runs && stats.disk_bytes < 250 << 10, "in round {round}:\n{stats}");
    }
    db.wait_idle().unwrap();
    assert_eq!(db.health().unwrap_err().path(), Some(&*path(&name)));
    assert!(db.stats().background_failures < 5, "it is read again and again");

    assert_eq!(count_rows(&db), HOT_ROWS);
    assert_eq!(kind_of(cold.get(key(DAMAGED_ROW))), ErrorKind::Corrupt);
    let is_readable = |number: &u32| cold.get(key(*number)).is_ok_and(|found| *found.unwrap() == *value(*number));
    assert!((0..COLD_ROWS).filter(is_readable).count() > 550);
    assert!((0..40).all(|round| cold.contains(format!("{}+{round}", key(DAMAGED_ROW))).unwrap()));
    db.compact_range(key(0)..key(HOT_ROWS)).unwrap();
    assert_eq!(kind_of(db.health()), ErrorKind::Corrupt, "a compaction elsewhere has not mended it");
    db.close().unwrap();
}

#[test]
fn a_delete_above_a_damaged_table_holds() {
    let (machine, db, _) = with_damaged_block();
    let cold = db.keyspace("cold").unwrap();
    let deleted = DAMAGED_ROW - 60..DAMAGED_ROW + 60;
    deleted.clone().step_by(2).for_each(|number| cold.delete(key(number)).unwrap());
    for _ in 0..5 {
        put_rows(&db, 0..HOT_ROWS);
        assert_eq!(kind_of(db.compact()), ErrorKind::Corrupt);
        pass_seconds(&machine, &db, 10);
    }
    assert!(deleted.step_by(2).all(|number| !cold.contains(key(number)).unwrap()));
}

#[test]
fn deleting_the_range_of_a_damaged_table_heals_the_database() {
    let deletes: [fn(&Db); 2] = [
        |db| db.keyspace("cold").unwrap().delete_range(key(150)..key(450)).unwrap(),
        |db| assert!(db.drop_keyspace("cold").unwrap()),
    ];
    for delete in deletes {
        let (machine, db, name) = with_damaged_block();
        assert_eq!((kind_of(db.compact()), kind_of(db.health())), (ErrorKind::Corrupt, ErrorKind::Corrupt));
        delete(&db);
        pass_seconds(&machine, &db, 10);
        db.health().unwrap();
        assert_eq!(files(&machine, &name), []);
        db.verify().unwrap();
        db.compact().unwrap();
    }
}

#[test]
fn a_damaged_filter_is_read_once() {
    let options = |machine: &Machine| stepped(machine).write_buffer_size(1 << 20).durability(Durability::Logged);
    let machine = Machine::new();
    options(&machine).open(DIR).unwrap().ingest((0..2000).map(|number| (key(number), value(number)))).unwrap();
    let (name, bytes) = files(&machine, ".sst").remove(0);
    // The filter takes 2,500 bytes, just before the footer.
    let machine = with_bit_flipped(&machine, &name, &bytes, bytes.len() - 1000);
    let db = options(&machine).open(DIR).unwrap();

    let reads = Arc::new(AtomicU32::new(0));
    let counter = reads.clone();
    machine.intercept(move |call| {
        counter.fetch_add(call.is(Action::Read, &name).into(), Relaxed);
        None
    });
    (0..100).for_each(|number| assert!(db.get(key(number)).unwrap_err().to_string().contains("filter")));
    (0..1000).for_each(|number| db.delete(key(number)).unwrap());
    db.flush().unwrap();
    assert_eq!(reads.load(Relaxed), 1);
    assert_eq!(db.iter().map(Result::unwrap).count(), 1000);
}
