//! What the tests share: small databases, numbered rows and assertions.

#[cfg(unix)]
pub mod child;
#[cfg(target_os = "linux")]
pub mod linux;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Deref;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Wake};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nopedb::{Batch, Db, Durability, ErrorKind, Keyspace, Options, Result, Scan, Stats};
use tempfile::TempDir;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// A time to live that outlasts any test.
pub const HOUR: Duration = Duration::from_secs(3600);
/// A time to live that [`outlive`] can wait for.
pub const MOMENT: Duration = Duration::from_millis(1);
/// A time to live long enough to flush a row in, and short enough to wait for.
pub const SECOND: Duration = Duration::from_secs(1);

pub type Rows = Vec<(Vec<u8>, Vec<u8>)>;

/// Waits until every row already written with `ttl` has expired. Expiry is kept to the millisecond.
pub fn outlive(ttl: Duration) {
    thread::sleep(ttl + Duration::from_millis(2));
}

/// Runs `future` on this thread, with no runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

pub fn folder() -> TempDir {
    tempfile::tempdir().unwrap()
}

/// Default options, without a sync for every write.
pub fn logged() -> Options {
    Db::options().durability(Durability::Logged)
}

/// Options under which a few hundred rows cause a flush.
pub fn small() -> Options {
    logged().write_buffer_size(64 * KIB)
}

/// Options under which a few dozen rows cause a flush.
pub fn tiny() -> Options {
    logged().write_buffer_size(4 * KIB)
}

/// A new database, with the folder that must outlive it.
pub fn fresh(options: Options) -> (TempDir, Db) {
    let dir = folder();
    let db = options.open(dir.path()).unwrap();
    (dir, db)
}

pub fn reopen(db: Db, dir: &TempDir, options: Options) -> Db {
    db.close().unwrap();
    options.open(dir.path()).unwrap()
}

/// Keys that sort as their numbers do.
pub fn key(number: u64) -> Vec<u8> {
    format!("key{number:010}").into_bytes()
}

/// `len` bytes that do not compress, the same for the same `seed`.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn value(number: u64) -> Vec<u8> {
    noise(number, 100)
}

pub fn numbered(numbers: impl IntoIterator<Item = u64>) -> Rows {
    numbers.into_iter().map(|number| (key(number), value(number))).collect()
}

pub fn shuffled(numbers: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    numbers
}

/// Writes [`numbered`] rows through the log.
pub fn put_numbered(db: &Db, numbers: impl IntoIterator<Item = u64>) {
    for rows in numbered(numbers).chunks(20) {
        let mut batch = Batch::new();
        rows.iter().for_each(|(key, value)| batch.put(key, value));
        db.write(batch).unwrap();
    }
}

pub fn get(keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    keyspace.get(key).unwrap().map(|value| value.to_vec())
}

pub fn rows(scan: Scan) -> Rows {
    scan.map(|row| row.map(|(key, value)| (key.to_vec(), value.to_vec())).unwrap()).collect()
}

/// The keys of a scan as text, with spaces between.
pub fn words(scan: Scan) -> String {
    rows(scan).into_iter().map(|(key, _)| String::from_utf8(key).unwrap()).collect::<Vec<_>>().join(" ")
}

/// Reads a value that was stored by `u64::to_be_bytes`. An absent one counts as 0.
pub fn number(value: Option<impl Deref<Target = [u8]>>) -> u64 {
    value.map_or(0, |bytes| u64::from_be_bytes(bytes[..].try_into().unwrap()))
}

/// Compares by scan and by get, and does not print thousands of rows when they differ.
#[track_caller]
pub fn assert_holds(keyspace: &Keyspace, expected: &Rows) {
    let found = rows(keyspace.iter());
    if let Some((at, (found, expected))) = found.iter().zip(expected).enumerate().find(|(_, (a, b))| a != b) {
        panic!("row {at}, key {}, differs from the row of key {}", found.0.escape_ascii(), expected.0.escape_ascii());
    }
    assert_eq!(found.len(), expected.len(), "rows in a full scan");
    for (key, value) in expected {
        assert!(get(keyspace, key).as_ref() == Some(value), "get of {}", key.escape_ascii());
    }
}

/// Returns the error's message.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, kind: ErrorKind) -> String {
    let Err(error) = result else { panic!("succeeded, where an error of kind {kind:?} was due") };
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}

/// The stats after `work`, with the counters of lookups and writes reduced to its share.
pub fn counted(db: &Db, work: impl FnOnce()) -> Stats {
    let before = db.stats();
    work();
    let mut stats = db.stats();
    stats.filter_checks -= before.filter_checks;
    stats.reads_skipped -= before.reads_skipped;
    stats.false_positives -= before.false_positives;
    stats.out_of_range -= before.out_of_range;
    stats.block_reads -= before.block_reads;
    stats.value_reads -= before.value_reads;
    stats.cache_hits -= before.cache_hits;
    stats.bytes_written -= before.bytes_written;
    stats
}

/// Waits for background work that no call waits for. The limit only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never came true: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Every file of a folder with its bytes.
pub fn files(dir: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

/// The bytes in a folder's tables, as the file system sees them.
pub fn table_bytes(dir: &Path) -> u64 {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let tables = paths.filter(|path| path.extension().is_some_and(|extension| extension == "sst"));
    // A table may be deleted between the listing and the question.
    tables.filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
}

/// Runs `work(0)`, `work(1)` and so on, each on its own thread, all starting together.
pub fn on_threads<T: Send>(count: u64, work: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(count as usize), &work);
    thread::scope(|scope| {
        let run = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        Vec::from_iter((0..count).map(run)).into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
