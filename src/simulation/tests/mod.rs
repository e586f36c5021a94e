//! The cases, and the numbered rows that the scripted ones write.

mod backups;
mod checkpoints;
mod clock;
mod cold_damage;
mod compaction;
mod cut_off_copies;
mod damage;
mod dictionaries;
mod feed;
mod full_disk;
mod futures;
mod fuzz;
mod gauges;
mod histories;
mod journal;
mod life_cycle;
mod logs;
mod machine;
mod mixed_durability;
mod moved_folders;
mod pending_writes;
mod readers;
mod retries;
mod rows;
mod settings;
mod sharing;
mod slice_steps;
mod slices;
mod space;
mod table_list;
mod threads;
mod trials;
mod values;
mod version_1;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::harness::{DIR, REPAIRED, repair, stepped};
use super::machine::{Action, Disk, Fault, Gate, Machine};
use crate::{Db, Error, Options};

/// `NOPEDB_SEED=7` replays one seed and `NOPEDB_SEED=0..5000` runs many.
fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("NOPEDB_SEED") else { return default };
    let number = |text: &str| text.parse().expect("NOPEDB_SEED is a number or FIRST..END");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

/// Turns a deadlock into a failure.
fn must_finish(test: impl FnOnce() + Send + 'static) {
    let (done, finished) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _done = done;
        test();
    });
    assert_ne!(finished.recv_timeout(Duration::from_secs(300)), Err(mpsc::RecvTimeoutError::Timeout), "it hangs");
    thread.join().unwrap();
}

/// Waits for another thread. The limit only turns a hang into a failure.
#[track_caller]
fn await_that(mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came true");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Lets `seconds` pass with no call made. Background jobs run, and may fail.
fn pass_seconds(machine: &Machine, db: &Db, seconds: u32) {
    for _ in 0..seconds {
        machine.advance_clock(1000);
        let _ = db.tick();
        while db.step().unwrap_or_else(|error| error.kind() == crate::ErrorKind::Io) {}
    }
}

#[track_caller]
fn kind_of<T>(result: Result<T, Error>) -> crate::ErrorKind {
    result.err().expect("the call should have failed").kind()
}

fn open(machine: &Machine) -> Db {
    stepped(machine).open(DIR).unwrap()
}

/// Options with real background threads.
fn threaded(machine: &Machine) -> Options {
    Db::options().env(Arc::new(machine.with_threads())).write_buffer_size(4 << 10)
}

fn key(number: u32) -> String {
    format!("key{number:05}")
}

/// 100 bytes that do not compress, so that they can be found in a file.
fn value(number: u32) -> Vec<u8> {
    noise(number, 100)
}

fn noise(seed: u32, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    (0..len).map(|_| rng.u8(1..)).collect()
}

fn put_rows(db: &Db, numbers: Range<u32>) {
    numbers.for_each(|number| db.put(key(number), value(number)).unwrap());
}

/// How many rows there are, having checked that they are the first ones, without a gap.
#[track_caller]
fn count_rows(db: &Db) -> u32 {
    let mut count = 0;
    for row in db.iter() {
        let (found_key, found_value) = row.unwrap();
        assert_eq!((&*found_key, &*found_value), (key(count).as_bytes(), &*value(count)));
        count += 1;
    }
    count
}

fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

/// The files of the database whose names end in `suffix`, with their bytes.
fn files(machine: &Machine, suffix: &str) -> Vec<(String, Vec<u8>)> {
    machine.disk().contents(DIR).into_iter().filter(|(name, _)| name.ends_with(suffix)).collect()
}

/// The log that holds a row: its name, its bytes, and where the row's value lies in them.
fn find_in_logs(machine: &Machine, number: u32) -> (String, Vec<u8>, Range<usize>) {
    let value = value(number);
    let found = files(machine, ".log").into_iter().find_map(|(name, bytes)| {
        let start = bytes.windows(value.len()).position(|window| window == value)?;
        Some((name, bytes, start..start + value.len()))
    });
    found.expect("the row is in a log")
}

/// From now on every `action` on a file whose name ends in `suffix` suffers `fault`.
fn fail_all(machine: &Machine, action: Action, suffix: &'static str, fault: Fault) {
    machine.intercept(move |call| call.is(action, suffix).then_some(fault));
}

/// Opens `disk`, having checked that an open which fails changes nothing.
#[track_caller]
fn try_open(disk: Disk) -> Result<Db, Error> {
    let machine = Machine::new().with_disk(disk);
    let (opened, changes) = machine.record(|| stepped(&machine).open(DIR));
    if let (Err(error), Some(change)) = (&opened, changes.first()) {
        panic!("the open failed with {error}, after {:?} {}", change.action, change.path.display());
    }
    opened
}

#[track_caller]
fn assert_open_blames(disk: Disk, name: &str) {
    let Err(error) = try_open(disk) else { panic!("the damage to {name} went unnoticed") };
    assert_eq!((error.kind(), error.path()), (crate::ErrorKind::Corrupt, Some(&*path(name))), "{error}");
}
