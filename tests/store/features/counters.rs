//! What `Stats` counts. `logging` checks the counters of stalls and failures against the log.

use nopedb::{Batch, Db};

use crate::support::*;

#[test]
fn calls_are_counted() {
    let (_dir, db) = fresh(Db::options());
    db.put("a", "1").unwrap();
    let mut batch = Batch::new();
    batch.put("b", "2");
    batch.delete("c");
    db.write(batch).unwrap();
    db.delete_range("x".."y").unwrap();
    assert!(db.contains("a").unwrap() && get(&db, "c").is_none());
    assert_eq!(db.contains_many(["a", "b", "c"]).unwrap(), [true, true, false]);
    assert_eq!(db.iter().count() + db.prefix("a").count(), 3);

    let stats = db.stats();
    assert_eq!((stats.writes, stats.commits, stats.syncs), (4, 3, 3), "{stats}");
    assert_eq!((stats.gets, stats.scans, stats.conflicts), (5, 2, 0), "{stats}");
}

#[test]
fn a_transaction_that_starts_again_is_a_conflict() {
    let (_dir, db) = fresh(logged());
    let mut attempts = 0;
    db.transaction(|tx| {
        tx.get("contested")?;
        attempts += 1;
        if attempts == 1 {
            on_threads(1, |_| db.put("contested", "theirs").unwrap());
        }
        tx.put("contested", "ours")
    })
    .unwrap();
    assert_eq!((attempts, db.stats().conflicts), (2, 1));
}

#[test]
fn background_work_is_counted() {
    let (dir, db) = fresh(logged());
    put_numbered(&db, 0..1_000);
    db.flush().unwrap();
    let flushed = db.stats();
    assert_eq!((flushed.flushes, flushed.flush_bytes, flushed.compactions), (1, table_bytes(dir.path()), 0));

    put_numbered(&db, 0..1_000);
    db.compact().unwrap();
    let stats = db.stats();
    assert!(stats.flushes == 2 && stats.compactions >= 1, "{stats}");
    assert!(stats.compaction_bytes_read > stats.compaction_bytes_written, "{stats:?}");
    assert!(stats.compaction_bytes_written >= 100 * 1_000, "{stats:?}");
    assert_eq!((stats.backlog_bytes, stats.garbage_bytes, stats.background_failures), (0, 0, 0));
}

#[test]
fn the_memory_figures_add_up() {
    let (_dir, db) = fresh(logged());
    db.ingest(numbered(0..5_000)).unwrap();
    put_numbered(&db, 5_000..5_100);
    assert_holds(&db, &numbered(0..5_100));
    let stats = db.stats();
    let parts =
        [stats.loaded_filter_bytes, stats.index_bytes, stats.cache_bytes, stats.memtable_bytes, stats.metadata_bytes];
    assert!(!parts.contains(&0), "{parts:?}");
    assert_eq!(stats.memory_bytes, parts.iter().sum());
}
