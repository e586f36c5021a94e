//! Garbage is counted, stored and bounded, and an idle database comes to rest.

use super::gauges::*;
use super::rows::*;
use super::trials::*;
use super::*;
use crate::simulation::machine::Crash;
use crate::{Batch, Resources};

/// Once what is due has been done, nothing more is read, written or even tried.
#[track_caller]
fn assert_comes_to_rest(machine: &Machine, db: &Db) {
    rest(machine, db, 200);
    let (jobs, changes) = machine.record(|| rest(machine, db, 200));
    assert_eq!((jobs, changes.len()), (0, 0), "{}", db.stats());
}

#[test]
fn overwriting_the_same_rows_takes_half_as_much_again_and_the_logs() {
    // The live rows are about one write buffer, and then fifteen.
    for (rows, rounds) in [(500, 40), (8_000, 3)] {
        let machine = Machine::new();
        let db = bulk(&machine, 64 * KIB).open(DIR).unwrap();
        load_rows(&db, 0..rows);
        let overwrite = || (0..rounds).for_each(|round| put_in_batches(&db, &shuffled(0..rows, round)));
        let (peak, live) = (peak_disk_bytes(&machine, overwrite), u64::from(rows) * ROW_BYTES);
        assert!(peak < live * 3 / 2 + 6 * 64 * KIB, "{peak} bytes for {live}");
        assert_comes_to_rest(&machine, &db);
        assert!(table_bytes(&machine) < live * 14 / 10, "{}", db.stats());
        assert_eq!(count_rows(&db), rows);
    }
}

#[test]
fn loading_the_same_rows_again_and_again_leaves_few_copies() {
    let machine = Machine::new();
    for _ in 0..19 {
        let db = bulk(&machine, 384 * KIB).open(DIR).unwrap();
        load_rows(&db, 0..1_000);
        db.close().unwrap();
        assert!(machine.disk().used_bytes() < 1_000 * ROW_BYTES * 3 / 2, "{}", db.stats());
    }
}

#[test]
fn short_lived_opens_do_work_in_step_with_what_they_write() {
    // The first only fills its log, and the second writes far more than a slice.
    for (opens, rows_each) in [(300, 40), (16, 1_500)] {
        let machine = Machine::new();
        load_rows(&bulk(&machine, 16 * KIB).open(DIR).unwrap(), 0..3_000);
        for seed in 0..opens {
            let db = bulk(&machine, 16 * KIB).open(DIR).unwrap();
            put_in_batches(&db, &shuffled(0..3_000, seed)[..rows_each]);
            db.close().unwrap();
            let stats = db.stats();
            assert!(stats.runs.len() <= 20 && stats.disk_bytes < 2 * 3_000 * ROW_BYTES, "open {seed}: {stats}");
        }
        assert_eq!(count_rows(&open(&machine)), 3_000);
    }
}

#[test]
fn short_lived_loads_of_many_slices_each_keep_garbage_bounded() {
    let machine = Machine::new();
    for load in 0..12 {
        let db = bulk(&machine, 16 * KIB).open(DIR).unwrap();
        load_rows(&db, 0..4_000);
        db.close().unwrap();
        // The copy that the last load has replaced may be left for the next open.
        assert!(table_bytes(&machine) < 4_000 * ROW_BYTES * 5 / 2, "load {load}: {}", db.stats());
    }
}

#[test]
fn short_lived_opens_that_only_add_rows_keep_the_runs_few() {
    let machine = Machine::new();
    for rows in shuffled(0..10_000, 1).chunks(100) {
        let db = bulk(&machine, 16 * KIB).open(DIR).unwrap();
        db.ingest(rows.iter().map(|&number| (key(number), value(number)))).unwrap();
        db.close().unwrap();
        assert!(db.stats().runs.len() <= 32, "{}", db.stats());
    }
    assert_eq!(count_rows(&open(&machine)), 10_000);
}

#[test]
fn a_range_delete_for_each_owner_gives_all_space_back() {
    for reopens in [false, true] {
        let machine = Machine::new();
        let mut db = bulk(&machine, 1024 * KIB).open(DIR).unwrap();
        let rows = (0..10_000).map(|number| (format!("{:04}/{:02}", number / 20, number % 20), value(number)));
        db.ingest(rows).unwrap();
        for owner in shuffled(0..500, 1) {
            db.delete_range(format!("{owner:04}/")..format!("{owner:04}0")).unwrap();
        }
        if reopens {
            db.close().unwrap();
            db = bulk(&machine, 1024 * KIB).open(DIR).unwrap();
        }
        assert_comes_to_rest(&machine, &db);
        assert!(db.stats().runs.is_empty() && machine.disk().used_bytes() < KIB, "{}", db.stats());
    }
}

#[test]
fn large_values_among_small_rows_give_their_space_back() {
    type Removal = fn(&Db, String) -> crate::Result<()>;
    let removals: [Removal; 3] =
        [|db, key| db.delete(key), |db, key| db.put(key, "word"), |db, key| db.delete_range(key.clone()..=key)];
    let machine = Machine::new();
    let db = bulk(&machine, 1024 * KIB).open(DIR).unwrap();
    let large = (0..40).map(|number| (key(number * 50) + "+", noise(number, 32 << 10)));
    db.ingest((0..2_000).map(|number| (key(number), vec![])).chain(large)).unwrap();
    db.close().unwrap();

    for (number, remove) in removals.into_iter().enumerate() {
        for crash in [None, Some(Crash::Kill)] {
            let _context = Context(format!("removal {number}, and then {crash:?}"));
            let mut machine = boot(&machine.disk());
            let mut db = bulk(&machine, 1024 * KIB).open(DIR).unwrap();
            (0..40).for_each(|number| remove(&db, key(number * 50) + "+").unwrap());
            if let Some(crash) = crash {
                machine = machine.after(crash);
                db = bulk(&machine, 1024 * KIB).open(DIR).unwrap();
            }
            assert_comes_to_rest(&machine, &db);
            assert!(machine.disk().used_bytes() < 32 * KIB, "{}", db.stats());
        }
    }
}

#[test]
fn range_deletes_do_not_make_each_manifest_write_large() {
    let machine = Machine::new();
    let db = bulk(&machine, 1024 * KIB).open(DIR).unwrap();
    load_rows(&db, 0..12_000);
    let mut batch = Batch::new();
    (0..3_000).for_each(|number| batch.delete_range(key(number * 4) + "a"..key(number * 4) + "b"));
    db.write(batch).unwrap();
    db.flush().unwrap();

    let before = db.stats().bytes_written;
    for number in 0..8 {
        put_rows(&db, number..number + 1);
        db.flush().unwrap();
    }
    let range_tombstone_bytes: u64 = stored_runs(&machine.disk()).iter().map(|run| run.range_tombstone_bytes).sum();
    let written = db.stats().bytes_written - before;
    assert!(range_tombstone_bytes > 50 * KIB && written < 8 * 2 * KIB, "{written} bytes for {range_tombstone_bytes}");
}

#[test]
fn each_kind_of_garbage_is_counted_once_and_stored() {
    type Spoiler = fn(&Db, u32) -> crate::Result<()>;
    let spoilers: [Spoiler; 3] = [
        |db, number| db.put(key(number), ""),
        |db, number| db.delete(key(number)),
        |db, number| db.delete_range(key(number)..=key(number)),
    ];
    for spoil in spoilers {
        let machine = Machine::new();
        let db = bulk(&machine, 1024 * KIB).open(DIR).unwrap();
        load_rows(&db, 0..8_000);
        // They are neighbours, so that evenly spaced samples meet their exact share.
        (1_000..1_900).for_each(|number| spoil(&db, number).unwrap());
        db.flush().unwrap();
        while db.stats().garbage_bytes == 0 && db.step().unwrap() {}
        let counted = db.stats().garbage_bytes;
        assert!((700 * ROW_BYTES..1_100 * ROW_BYTES).contains(&counted), "{}", db.stats());

        db.checkpoint("/copy").unwrap();
        let stored = |path| stepped(&machine).read_only(true).open(path).unwrap().stats().garbage_bytes;
        assert_eq!((db.stats().garbage_bytes, stored("/copy")), (counted, counted));
    }
}

#[test]
fn rows_that_expire_here_and_there_are_freed_when_the_disk_needs_their_space() {
    let machine = Machine::new();
    let db = bulk(&machine, 16 * KIB).open(DIR).unwrap();
    // A fifth of each table expires soon and the rest much later, so none is rewritten for its own sake.
    for number in 0..8_000 {
        let seconds = if number % 5 == 0 { 100 } else { 1_000_000 };
        db.put_with_ttl(key(number), value(number), Duration::from_secs(seconds)).unwrap();
    }
    db.compact().unwrap();
    let before = table_bytes(&machine);
    machine.set_capacity(before * 23 / 20);
    rest(&machine, &db, 800);

    // These fit only in the space of the expired rows.
    put_in_batches(&db, &Vec::from_iter(8_000..9_400));
    assert_comes_to_rest(&machine, &db);
    assert_eq!(db.iter().count(), 7_800);
}

#[test]
fn a_deleted_range_is_freed_after_a_failure_however_small_its_share() {
    let machine = Machine::new();
    let db = bulk(&machine, 16 * KIB).open(DIR).unwrap();
    load_rows(&db, 0..10_000);
    let before = table_bytes(&machine);
    db.delete_range(key(5_000)..key(6_000)).unwrap();
    db.flush().unwrap();
    fail_all(&machine, Action::Create, ".sst", Fault::Refused);
    rest(&machine, &db, 3);
    assert!(db.stats().background_failures > 0);
    machine.stop_intercepting();
    assert_comes_to_rest(&machine, &db);
    assert!(table_bytes(&machine) < before - 700 * ROW_BYTES, "{}", db.stats());
}

#[test]
fn an_idle_database_comes_to_rest_after_any_writes() {
    for seed in seeds(0..12) {
        let _context = Context(format!("NOPEDB_SEED={seed}"));
        let mut rng = fastrand::Rng::with_seed(seed);
        let machine = Machine::new();
        let db = bulk(&machine, (4 * KIB) << rng.u8(..4)).open(DIR).unwrap();
        load_rows(&db, 0..2_000);
        if rng.bool() {
            machine.set_capacity(machine.disk().used_bytes() * rng.u64(15..30) / 10);
        }
        let kinds = [(); 3].map(|()| rng.u8(..5));
        for _ in 0..rng.u32(..1_000) {
            let number = rng.u32(..2_000);
            match kinds[rng.usize(..3)] {
                0 => db.delete_range(key(number)..key(number + rng.u32(..10))),
                1 => db.delete(key(number)),
                2 => db.put_with_ttl(key(number), value(number), Duration::from_secs(rng.u64(1..100))),
                3 => db.put_with_ttl(key(number), value(number), Duration::from_secs(1_000_000)),
                _ => db.put(key(number), value(number)),
            }
            .unwrap();
        }
        rest(&machine, &db, 700);
        assert_comes_to_rest(&machine, &db);
    }
}

#[test]
fn garbage_in_a_damaged_table_causes_no_endless_rewriting() {
    let machine = Machine::new();
    let db = bulk(&machine, 64 * KIB).open(DIR).unwrap();
    load_rows(&db, 0..1_000);
    db.close().unwrap();
    let (name, mut bytes) = files(&machine, ".sst").swap_remove(0);
    bytes[60_000] ^= 1;

    let machine = boot(&machine.disk().with_file(&path(&name), Some(&bytes)));
    let db = bulk(&machine, 64 * KIB).open(DIR).unwrap();
    db.ingest((0..1_000).step_by(2).map(|number| (key(number), "word"))).unwrap();
    rest(&machine, &db, 200);
    assert!(db.health().is_err());
    let (_, changes) = machine.record(|| rest(&machine, &db, 200));
    assert_eq!(changes.len(), 0, "{}", db.stats());
}

#[test]
fn a_slow_writer_rewrites_each_byte_a_bounded_number_of_times() {
    let rewrites = [50, 200].map(|flushes| {
        let db = bulk(&Machine::new(), 8 * KIB).open(DIR).unwrap();
        for rows in shuffled(0..flushes * 40, 1).chunks(40) {
            put_in_batches(&db, rows);
            db.flush().unwrap();
            db.wait_idle().unwrap();
        }
        let stats = db.stats();
        stats.compaction_bytes_written as f64 / stats.flush_bytes as f64
    });
    assert!(rewrites[1] < 5.0 && rewrites[1] < rewrites[0] + 2.0, "{rewrites:?}");
}

#[test]
fn an_install_writes_no_more_for_a_database_of_many_tables() {
    let [few, many] = [1_000, 30_000].map(|rows| {
        let db = bulk(&Machine::new(), 4 * KIB).open(DIR).unwrap();
        load_rows(&db, 0..rows);
        let before = db.stats().bytes_written;
        put_rows(&db, 500..501);
        db.compact_range(key(500)..key(501)).unwrap();
        db.stats().bytes_written - before
    });
    assert!(many < few * 3 / 2, "{few} bytes, and then {many}");
}

#[test]
fn idle_indexes_leave_memory_under_a_budget_and_filters_stay() {
    const ROWS: u32 = 400;
    // Pairs of keys that differ only at their ends make a large index.
    let long_key = |number| [noise(ROWS + number / 2, 2_000), key(number).into()].concat();
    let machine = Machine::new();
    let db = bulk(&machine, 64 * KIB).resources(&Resources::with_memory(1 << 20)).open(DIR).unwrap();
    db.ingest((0..ROWS).map(|number| (long_key(number), noise(number, 2_000)))).unwrap();
    let read_all =
        || (0..ROWS).for_each(|number| assert_eq!(db.get(long_key(number)).unwrap().unwrap(), noise(number, 2_000)));
    read_all();
    let before = db.stats();
    assert!(before.index_bytes > 256 * KIB && before.loaded_filter_bytes > 0, "{before}");

    for _ in 0..30 {
        assert!(db.contains(long_key(0)).unwrap());
        rest(&machine, &db, 1);
    }
    let after = db.stats();
    assert!((1..before.index_bytes / 4).contains(&after.index_bytes), "{after}");
    assert_eq!(after.loaded_filter_bytes, before.loaded_filter_bytes);
    read_all();
}
