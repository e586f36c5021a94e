//! What databases cost a process, each test measured in a process of its own.

use crate::support::child::{self, Child};
use crate::support::linux::{resident_memory_bytes, thread_count};
use crate::support::*;

#[test]
fn two_hundred_small_databases_take_few_threads_and_little_memory() {
    let Some(root) = child::folder() else {
        // Creating them takes thousands of syncs, which cost nothing in memory.
        let root = tempfile::tempdir_in("/dev/shm").unwrap_or_else(|_| folder());
        return Child::start(root.path()).assert_passes();
    };
    let (threads_before, memory_before) = (thread_count(), resident_memory_bytes());
    let all: Vec<_> = (0..200).map(|number| logged().open(root.join(number.to_string())).unwrap()).collect();
    all.iter().for_each(|db| put_numbered(db, 0..100));
    // The tick syncs each log, so every database has then had a worker.
    eventually("all have been ticked", || all.iter().all(|db| db.stats().syncs > 0));

    let (threads, memory) = (thread_count() - threads_before, resident_memory_bytes() - memory_before);
    // A timer, and a worker for each core up to 16.
    assert!(threads <= 17, "{threads} threads");
    assert!(memory < 15 * MIB, "{memory} bytes");
    child::say("passed");
}

#[test]
fn the_reported_memory_is_close_to_what_the_process_holds() {
    let Some(dir) = child::folder() else {
        let (dir, db) = fresh(logged());
        db.ingest((0..16_000).map(|number| (key(number), noise(number, 1000)))).unwrap();
        db.close().unwrap();
        return Child::start(dir.path()).assert_passes();
    };
    let before = resident_memory_bytes();
    let db = logged().open(dir).unwrap();
    let assert_close = || {
        let (stats, held) = (db.stats(), resident_memory_bytes() - before);
        let reported = stats.memory_bytes as usize;
        // Memory may be taken in huge pages, and the allocator keeps some that was freed.
        assert!(reported > 10 * MIB && held.abs_diff(reported) < reported / 10 + 5 * MIB, "{held} bytes, but\n{stats}");
    };
    // A block may have to be read twice to be cached.
    (0..32_000).for_each(|number| assert!(db.get(key(number % 16_000)).unwrap().is_some()));
    assert_close();
    (16_000..36_000).for_each(|number| db.put(key(number), noise(number, 1000)).unwrap());
    assert_close();
    child::say("passed");
}
