//! `close` and `compact` wait for a slice of a compaction, never for the whole.

use super::*;

const WRITE_BUFFER_BYTES: u64 = 32 << 10;
/// A slice makes about one table, of three write buffers.
const SLICE_BYTES: u64 = 3 * WRITE_BUFFER_BYTES;
const ROWS: u32 = 10_000;

/// Twenty runs that overlap, of about a dozen slices in all, whose compaction has yet to be done.
fn with_twenty_runs() -> (Machine, Db) {
    let machine = Machine::new();
    let db = stepped(&machine).write_buffer_size(WRITE_BUFFER_BYTES as usize).open(DIR).unwrap();
    for run in 0..20 {
        db.ingest((run..ROWS).step_by(20).map(|number| (key(number), value(number)))).unwrap();
    }
    let stats = db.stats();
    assert!(stats.runs.len() == 20 && stats.backlog_bytes > 4 * SLICE_BYTES, "{stats}");
    (machine, db)
}

fn bytes_compacted_by(db: &Db, call: fn(&Db) -> crate::Result<()>) -> u64 {
    let before = db.stats().compaction_bytes_read;
    call(db).unwrap();
    db.stats().compaction_bytes_read - before
}

#[test]
fn close_compacts_about_one_slice_and_the_next_open_goes_on() {
    let (machine, db) = with_twenty_runs();
    let compacted = bytes_compacted_by(&db, Db::close);
    assert!((1..2 * SLICE_BYTES).contains(&compacted), "{compacted} bytes");

    let db = open(&machine);
    db.wait_idle().unwrap();
    assert!(db.stats().runs.len() < 5);
    assert_eq!(count_rows(&db), ROWS);
}

#[test]
fn compact_takes_over_from_a_compaction_that_is_under_way() {
    let (_machine, db) = with_twenty_runs();
    while db.stats().compaction_bytes_read == 0 {
        assert!(db.step().unwrap());
    }
    let stored = db.stats().disk_bytes;
    let compacted = bytes_compacted_by(&db, Db::compact);
    assert!(compacted < stored + 2 * SLICE_BYTES, "{compacted} bytes were read for {stored}");
    assert_eq!((db.stats().runs.len(), count_rows(&db)), (1, ROWS));
}

#[test]
fn writes_go_on_and_their_runs_are_merged_while_compact_is_held_up() {
    must_finish(|| {
        let machine = Machine::new();
        let db = threaded(&machine).open(DIR).unwrap();
        db.ingest((0..1000).map(|number| (key(number), value(number)))).unwrap();
        db.wait_idle().unwrap();
        thread::scope(|scope| {
            let gate = Gate::shut(&machine, 1, |call| call.is(Action::Sync, ".sst"));
            scope.spawn(|| db.compact().unwrap());
            gate.await_calls(1);
            put_rows(&db, 1000..2500);
            let stats = db.stats();
            assert!(stats.flushes > 40 && stats.runs.len() < 40, "{stats}");
        });
        assert_eq!(count_rows(&db), 2500);
    });
}
