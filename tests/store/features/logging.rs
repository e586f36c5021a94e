//! What the database tells through the `log` crate.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;

use log::{LevelFilter, Log, Metadata, Record};
use nopedb::ErrorKind;
use tempfile::TempDir;

use crate::support::*;

/// The records of each watched folder. Other tests share the process, and so the logger.
struct Logger(Mutex<BTreeMap<String, Vec<String>>>);

static LOGGER: Logger = Logger(Mutex::new(BTreeMap::new()));

impl Log for Logger {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let text = record.args().to_string();
        if let Some((folder, message)) = text.split_once(": ")
            && let Some(records) = self.0.lock().unwrap().get_mut(folder)
        {
            records.push(format!("{} {message}", record.level()));
        }
    }

    fn flush(&self) {}
}

/// A folder whose database's records are kept.
struct Watched(TempDir);

impl Watched {
    fn new() -> Self {
        // Only the first call in the process succeeds.
        let _ = log::set_logger(&LOGGER);
        log::set_max_level(LevelFilter::Info);
        let watched = Self(folder());
        LOGGER.0.lock().unwrap().insert(watched.name(), Vec::new());
        watched
    }

    fn name(&self) -> String {
        self.0.path().display().to_string()
    }

    /// The records that start with `start`.
    fn records(&self, start: &str) -> Vec<String> {
        let all = LOGGER.0.lock().unwrap()[&self.name()].clone();
        all.into_iter().filter(|record| record.starts_with(start)).collect()
    }

    #[track_caller]
    fn assert_has(&self, start: &str, part: &str) {
        let is_there = self.records(start).iter().any(|record| record.contains(part));
        assert!(is_there, "no {start:?} with {part:?} in {:#?}", self.records(""));
    }
}

#[test]
fn recovery_is_logged() {
    let dir = Watched::new();
    let db = logged().open(&dir.0).unwrap();
    db.ingest(numbered(0..10)).unwrap();
    put_numbered(&db, 10..13);
    db.close().unwrap();
    logged().read_only(true).open(&dir.0).unwrap();
    dir.assert_has("INFO opened to write", "0 runs, and 0 writes recovered");
    dir.assert_has("INFO opened to read", "1 runs, and 3 writes recovered");
}

#[test]
fn each_flush_and_compaction_is_logged_with_its_reason_and_sizes() {
    let dir = Watched::new();
    let db = small().open(&dir.0).unwrap();
    put_numbered(&db, shuffled(0..5_000));
    db.compact().unwrap();
    db.close().unwrap();
    let stats = db.stats();

    let (flushes, compactions) = (dir.records("INFO flushed"), dir.records("INFO compacted"));
    assert_eq!((flushes.len() as u64, compactions.len() as u64), (stats.flushes, stats.compactions));
    dir.assert_has("INFO flushed", "(full)");
    dir.assert_has("INFO flushed", "(requested)");
    dir.assert_has("INFO compacting", "(requested)");
    dir.assert_has("INFO compacted", "(requested)");
    assert_eq!(sum_before(&flushes, " keys"), 5_000);
    assert_eq!(sum_before(&flushes, " bytes, in"), stats.flush_bytes);
    assert_eq!(sum_before(&compactions, " bytes read"), stats.compaction_bytes_read);
    assert_eq!(sum_before(&compactions, " written"), stats.compaction_bytes_written);
}

/// Adds up the numbers that come before `words`.
fn sum_before(records: &[String], words: &str) -> u64 {
    let number = |record: &String| record.split_once(words)?.0.rsplit(' ').next()?.parse::<u64>().ok();
    records.iter().map(|record| number(record).expect(record)).sum()
}

#[test]
fn each_stall_is_logged_with_its_cause() {
    let dir = Watched::new();
    let db = tiny().open(&dir.0).unwrap();
    // Each row fills a memtable, so the writers outrun the flushes.
    on_threads(8, |thread| {
        eventually("a writer has stalled", || {
            (0..5).for_each(|number| db.put(key(5 * thread + number), noise(number, 4 * KIB)).unwrap());
            db.stats().stalls > 0
        })
    });
    let stats = db.stats();
    let stalls = dir.records("WARN a write has to wait: ");
    assert_eq!(stalls.len() as u64, stats.stalls);
    assert_eq!(dir.records("INFO the write has waited").len(), stalls.len());
    let causes = ["flushing is behind", "too many runs", "too much garbage"];
    assert!(stalls.iter().all(|stall| causes.iter().any(|cause| stall.ends_with(cause))), "{stalls:?}");
    assert!(!stats.stall_time.is_zero());
}

#[test]
fn each_background_failure_and_the_retry_that_ends_it_are_logged() {
    let dir = Watched::new();
    let db = logged().open(&dir.0).unwrap();
    put_numbered(&db, 0..100);
    // No table can be created while folders have the names that it could get.
    let obstacles: Vec<_> = (1..200).map(|number| dir.0.path().join(format!("{number:06}.sst"))).collect();
    obstacles.iter().for_each(|path| fs::create_dir(path).unwrap());
    assert_refused(db.flush(), ErrorKind::Io);
    assert_refused(db.health(), ErrorKind::Io);
    dir.assert_has("WARN a flush has failed, and will be tried again in 1 s", ".sst");

    obstacles.iter().for_each(|path| fs::remove_dir(path).unwrap());
    eventually("the flush has been retried", || db.health().is_ok());
    assert_eq!(dir.records("INFO a flush has succeeded after failing").len(), 1);
    let failures = dir.records("WARN").iter().filter(|record| record.contains("has failed")).count();
    assert_eq!(db.stats().background_failures, failures as u64);
    assert_holds(&db, &numbered(0..100));
}
