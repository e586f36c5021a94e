//! A compaction of many slices: cut short, failed, reordered and copied at each of its steps.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Barrier, LazyLock};

use super::gauges::*;
use super::rows::*;
use super::trials::*;
use super::*;
use crate::ErrorKind;
use crate::simulation::machine::{Crash, Moment};

const ROWS: u32 = 330;

/// Several runs that each span all keys, so that their tables and range deletes straddle slices.
struct Layers {
    disk: Disk,
    rows: BTreeMap<String, Vec<u8>>,
}

static LAYERS: LazyLock<Layers> = LazyLock::new(|| {
    let machine = Machine::new();
    let db = open(&machine);
    load_rows(&db, 0..ROWS);
    db.close().unwrap();
    let mut rows: BTreeMap<_, _> = (0..ROWS).map(|number| (key(number), value(number))).collect();

    let db = bulk(&machine, 1024 * KIB).open(DIR).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for (round, deleted) in [(1, 90..125), (2, 195..215), (3, 110..130)] {
        db.delete_range(key(deleted.start)..key(deleted.end)).unwrap();
        rows.retain(|found, _| !(key(deleted.start)..key(deleted.end)).contains(found));
        for _ in 0..16 {
            let (put, gone) = (key(rng.u32(..ROWS)), key(rng.u32(..ROWS)));
            db.put(&put, value(round)).unwrap();
            rows.insert(put, value(round));
            db.delete(&gone).unwrap();
            rows.remove(&gone);
        }
        db.flush().unwrap();
    }
    // A close would start on the compaction.
    let disk = machine.disk();
    assert_eq!(stored_runs(&disk).len(), 4);
    Layers { disk, rows }
});

#[track_caller]
fn assert_scans_right(db: &Db) {
    let expected = LAYERS.rows.iter().map(|(key, value)| (key.as_bytes(), &value[..]));
    let rows: Vec<_> = db.iter().map(Result::unwrap).collect();
    assert!(rows.iter().map(|(key, value)| (&key[..], &value[..])).eq(expected), "a scan is wrong");
}

#[track_caller]
fn assert_reads_right(db: &Db) {
    assert_scans_right(db);
    assert!(db.iter().rev().map(|row| row.unwrap().0.to_vec()).eq(LAYERS.rows.keys().rev().map(|key| key.as_bytes())));
    for (key, found) in (0..ROWS).map(key).zip(db.get_many((0..ROWS).map(key)).unwrap()) {
        let expected = LAYERS.rows.get(&key).map(Vec::as_slice);
        assert_eq!((found.as_deref(), db.get(&key).unwrap().as_deref()), (expected, expected), "{key}");
    }
}

/// Compacts, and checks that only the live rows and the files that hold them are left.
#[track_caller]
fn assert_compacts_fully(machine: &Machine, db: &Db) {
    db.compact().unwrap();
    db.wait_idle().unwrap();
    assert_scans_right(db);
    let runs = db.stats().runs;
    assert_eq!((runs.len(), runs[0].keys), (1, LAYERS.rows.len() as u64));
    assert_eq!(table_bytes(machine), runs[0].disk_bytes);
    assert!(files(machine, ".journal").len() <= 1);
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Ascending,
    /// Each time that a slice starts to write, the next one runs to its end first.
    Overtaking,
}

fn compact_in(order: Order, machine: &Machine, db: &Db, injector: Injector) -> crate::Result<()> {
    let (overtaker, is_overtaking) = (db.clone(), AtomicBool::new(false));
    machine.intercept(move |call| {
        if order == Order::Overtaking && call.is(Action::Create, ".sst") && !is_overtaking.swap(true, Relaxed) {
            let read_before = overtaker.stats().compaction_bytes_read;
            while overtaker.stats().compaction_bytes_read == read_before && overtaker.step().unwrap_or(false) {}
            is_overtaking.store(false, Relaxed);
        }
        injector(call)
    });
    let compacted = db.compact();
    machine.stop_intercepting();
    compacted
}

fn moments_of_compaction(order: Order) -> Vec<Moment> {
    let machine = boot(&LAYERS.disk);
    let db = open(&machine);
    let (compacted, moments) = machine.record(|| compact_in(order, &machine, &db, Arc::new(|_| None)));
    compacted.unwrap();
    moments
}

/// The disk after each slice.
fn installs(moments: &[Moment]) -> Vec<Disk> {
    moments.iter().filter(|moment| moment.action == Action::Rename).map(|moment| moment.disk.clone()).collect()
}

#[test]
fn the_compaction_has_all_that_its_trials_are_meant_to_meet() {
    for order in [Order::Ascending, Order::Overtaking] {
        let moments = moments_of_compaction(order);
        let versions: Vec<_> = installs(&moments).iter().map(stored_runs).collect();
        assert!(versions.len() >= 4, "only {} slices", versions.len());
        assert!(versions.iter().any(|runs| has_clipped_table(runs)));
        assert!(moments.iter().any(|moment| moment.path.extension().is_some_and(|end| end == "journal")));

        let deleted = |runs: &[Arc<crate::tree::Run>]| -> Vec<_> {
            runs.iter().flat_map(|run| run.range_tombstones.ranges().cloned()).collect()
        };
        let whole = deleted(&stored_runs(&LAYERS.disk));
        let cuts_a_range_delete = versions.iter().flat_map(|runs| deleted(runs)).any(|range| !whole.contains(&range));
        assert!(cuts_a_range_delete);

        // A slice that ends early cuts a hole in the middle of the newest run's one table.
        let has_hole = versions.iter().any(|runs| runs.len() > 1 && runs[0].tables.len() > 1);
        assert_eq!(has_hole, order == Order::Overtaking);
    }
}

fn crash_at_each_step(order: Order) {
    crash_at_each(&moments_of_compaction(order), |machine| {
        let db = open(machine);
        assert_reads_right(&db);
        db.wait_idle().unwrap();
        assert_eq!(table_bytes(machine), db.stats().runs.iter().map(|run| run.disk_bytes).sum::<u64>());
        assert_scans_right(&db);
    });
}

#[test]
fn a_crash_at_each_step_loses_nothing_and_brings_nothing_back() {
    crash_at_each_step(Order::Ascending);
}

#[test]
fn a_crash_at_each_step_is_as_harmless_when_slices_end_out_of_order() {
    crash_at_each_step(Order::Overtaking);
}

fn fail_at_each_step(order: Order) {
    let work = |machine: &Machine, injector| {
        machine.stop_intercepting();
        let db = open(machine);
        (compact_in(order, machine, &db, injector), db)
    };
    fail_at_each_call(&LAYERS.disk, work, |machine, (compacted, db)| {
        assert_blames_the_device(&compacted);
        assert_scans_right(&db);
        assert_scans_right(&open(&machine.after(Crash::LOSE_ALL)));
        if db.health().is_err_and(|error| error.kind() == ErrorKind::WritesStopped) {
            drop(db);
            assert_compacts_fully(machine, &open(machine));
        } else {
            assert_compacts_fully(machine, &db);
            assert_scans_right(&open(&machine.after(Crash::LOSE_ALL)));
        }
    });
}

#[test]
fn each_fault_at_each_step_leaves_a_database_that_compacts() {
    fail_at_each_step(Order::Ascending);
}

#[test]
fn each_fault_at_each_step_is_as_harmless_when_slices_end_out_of_order() {
    fail_at_each_step(Order::Overtaking);
}

#[test]
fn verify_checkpoint_and_repair_work_between_any_two_slices() {
    for disk in
        [Order::Ascending, Order::Overtaking].into_iter().flat_map(|order| installs(&moments_of_compaction(order)))
    {
        let machine = boot(&disk);
        assert!(repair(&machine).unwrap().losses.is_empty());
        assert_reads_right(&stepped(&machine).open(REPAIRED).unwrap());

        let db = open(&machine);
        db.verify().unwrap();
        db.checkpoint("/linked").unwrap();
        fail_all(&machine, Action::Link, ".sst", Fault::Refused);
        db.checkpoint("/copied").unwrap();
        assert_compacts_fully(&machine, &db);
        for path in ["/linked", "/copied"] {
            let copy = stepped(&machine.after(Crash::LOSE_ALL)).open(path).unwrap();
            copy.verify().unwrap();
            assert_reads_right(&copy);
            copy.wait_idle().unwrap();
            assert_reads_right(&copy);
        }
    }
}

/// Deleted rows may come back then, which the repair reports.
#[test]
fn a_repair_without_the_manifest_finds_the_newest_value_of_each_row_between_any_two_slices() {
    for disk in installs(&moments_of_compaction(Order::Overtaking)) {
        let machine = boot(&disk.with_file(&path("MANIFEST"), None));
        assert!(!repair(&machine).unwrap().losses.is_empty());
        let repaired = stepped(&machine).open(REPAIRED).unwrap();
        for (key, value) in &LAYERS.rows {
            assert_eq!(repaired.get(key).unwrap().as_deref(), Some(&value[..]), "{key}");
        }
    }
}

#[test]
fn a_snapshot_between_two_slices_keeps_what_it_reads() {
    for disk in installs(&moments_of_compaction(Order::Overtaking)) {
        let machine = boot(&disk);
        let db = open(&machine);
        let snapshot = db.snapshot();
        db.delete_range(..).unwrap();
        db.compact().unwrap();
        assert!(snapshot.iter().map(|row| row.unwrap().0.to_vec()).eq(LAYERS.rows.keys().map(|key| key.as_bytes())));
        drop(snapshot);
        db.wait_idle().unwrap();
        assert_eq!(table_bytes(&machine), 0);
    }
}

#[test]
fn any_range_can_be_compacted_on_its_own() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let machine = boot(&LAYERS.disk);
        let db = open(&machine);
        for _ in 0..3 {
            let start = rng.u32(..ROWS);
            db.compact_range(key(start)..key(start + rng.u32(..100))).unwrap();
            assert_reads_right(&db);
        }
        assert_reads_right(&open(&machine.after(Crash::LOSE_ALL)));
        assert_compacts_fully(&machine, &db);
    }
}

#[test]
fn compacting_a_range_or_a_keyspace_leaves_the_other_tables_alone() {
    let machine = Machine::new();
    let db = bulk(&machine, 16 * KIB).open(DIR).unwrap();
    load_rows(&db, 0..10_000);
    let small = db.keyspace("small").unwrap();
    small.ingest((0..500).map(|number| (key(number), value(number)))).unwrap();
    db.compact().unwrap();

    let written_by = |compact: &dyn Fn() -> crate::Result<()>| {
        let before = db.stats().compaction_bytes_written;
        compact().unwrap();
        db.stats().compaction_bytes_written - before
    };
    for written in [written_by(&|| small.compact()), written_by(&|| db.compact_range(key(4000)..key(4500)))] {
        assert!((500 * 100..1500 * ROW_BYTES).contains(&written), "{written} bytes were written");
    }
    assert_eq!((count_rows(&db), small.iter().count()), (10_000, 500));
}

/// Loads all rows as one run, and half of them again as another. That is enough garbage to compact.
fn with_garbage(rows: u32, buffer_bytes: u64) -> Disk {
    let machine = Machine::new();
    let db = bulk(&machine, buffer_bytes).open(DIR).unwrap();
    load_rows(&db, 0..rows);
    db.ingest((0..rows).step_by(2).map(|number| (key(number), value(number)))).unwrap();
    machine.disk()
}

#[test]
fn temporary_space_is_a_few_tables_whatever_the_size() {
    const TABLE_BYTES: u64 = 3 * 8 * KIB;
    for rows in [2_000, 8_000, 32_000] {
        let machine = boot(&with_garbage(rows, 8 * KIB));
        let db = bulk(&machine, 8 * KIB).open(DIR).unwrap();
        // The second time there is no garbage whose space could be taken.
        for _ in 0..2 {
            let before = machine.disk().used_bytes();
            let peak = peak_disk_bytes(&machine, || db.compact().unwrap());
            // The journal grows with the tables, which are far smaller here than in real use.
            let journal_bytes = 4 * 160 * db.stats().runs[0].tables;
            assert!(peak - before < 4 * TABLE_BYTES + journal_bytes, "{rows} rows: {before} bytes rose to {peak}");
        }
        assert_eq!(count_rows(&db), rows);
    }
}

#[test]
fn close_does_about_one_slice_and_the_next_open_goes_on_from_there() {
    const MAX_SLICE_BYTES: u64 = 3 * 16 * KIB;
    let disk = with_garbage(6_000, 16 * KIB);
    let at_once = bulk(&boot(&disk), 16 * KIB).open(DIR).unwrap();
    at_once.wait_idle().unwrap();
    let written_at_once = at_once.stats().compaction_bytes_written;

    let machine = boot(&disk);
    let (mut opens, mut written) = (0, 0);
    while stored_runs(&machine.disk()).len() > 1 {
        let db = bulk(&machine, 16 * KIB).open(DIR).unwrap();
        db.close().unwrap();
        let stats = db.stats();
        assert!((1..=MAX_SLICE_BYTES * 3 / 2).contains(&stats.compaction_bytes_read), "open {opens}: {stats}");
        written += stats.compaction_bytes_written;
        opens += 1;
    }
    assert!(opens > 10, "it took only {opens} opens");
    assert!(written < written_at_once * 11 / 10, "{written} bytes in {opens} opens, and {written_at_once} in one");
    assert_eq!(count_rows(&open(&machine)), 6_000);
}

#[test]
fn the_backlog_falls_with_each_slice() {
    let db = bulk(&boot(&with_garbage(6_000, 16 * KIB)), 16 * KIB).open(DIR).unwrap();
    let mut backlogs = Vec::new();
    while db.step().unwrap() {
        backlogs.push(db.stats().backlog_bytes);
    }
    backlogs.dedup();
    let falling: Vec<_> = backlogs.into_iter().skip_while(|&bytes| bytes == 0).collect();
    assert!(falling.len() > 10 && falling.is_sorted_by(|a, b| a > b), "{falling:?}");
    assert!(falling[0] > 6_000 * ROW_BYTES * 3 / 5 && falling[falling.len() - 2] < falling[0] / 10, "{falling:?}");
}

#[test]
fn slices_run_side_by_side_on_real_threads() {
    must_finish(|| {
        let machine = boot(&with_garbage(6_000, 16 * KIB));
        // The first slice to write waits for a second one, so this ends only if two run at once.
        let (tables, both) = (AtomicU32::new(0), Barrier::new(2));
        let db = threaded(&machine).open(DIR).unwrap();
        db.wait_idle().unwrap();
        machine.intercept(move |call| {
            if call.is(Action::Create, ".sst") && tables.fetch_add(1, Relaxed) < 2 {
                both.wait();
            }
            None
        });
        db.compact().unwrap();
        assert_eq!((db.stats().runs.len(), count_rows(&db)), (1, 6_000));
    });
}
