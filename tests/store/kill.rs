//! SIGKILL, again and again, while several threads write.

use std::path::Path;
use std::thread;
use std::time::Duration;

use nopedb::{Batch, Db, Durability, Options};

use crate::support::child::{self, Child};
use crate::support::*;

const WRITERS: u64 = 4;
/// Each writer keeps this many of its newest rows.
const KEPT: u64 = 400;
const KILLS: u64 = 25;

fn last_step(db: &Db, writer: u64) -> u64 {
    number(get(db, key(writer)))
}

/// Each step adds a row, retires an old one and records its own number, all or nothing.
fn write_for_ever(db: &Db, writer: u64) {
    let rows = db.keyspace(&writer.to_string()).unwrap();
    for step in last_step(db, writer) + 1.. {
        let retired = key(step.saturating_sub(KEPT));
        if writer == 0 {
            db.transaction(|tx| {
                tx.keyspace(&rows)?.put(key(step), value(step))?;
                tx.keyspace(&rows)?.delete(&retired)?;
                tx.put(key(writer), step.to_be_bytes())
            })
            .unwrap();
        } else {
            let mut batch = Batch::new();
            batch.put_in(&rows, key(step), value(step));
            match writer {
                1 => batch.delete_range_in(&rows, ..=retired),
                _ => batch.delete_in(&rows, retired),
            }
            batch.put(key(writer), step.to_be_bytes());
            db.write(batch).unwrap();
        }
        child::say(format_args!("{writer} {step}"));
    }
}

fn check(dir: &Path, options: Options, acknowledged: &[u64]) {
    let db = options.open(dir).unwrap();
    for writer in 0..WRITERS {
        let last = last_step(&db, writer);
        assert!(last >= acknowledged[writer as usize], "writer {writer} lost the steps after {last}");
        if last > 0 {
            assert_holds(&db.keyspace(&writer.to_string()).unwrap(), &numbered(last.saturating_sub(KEPT) + 1..=last));
        }
    }
    db.verify().unwrap();
}

fn kill_in_a_loop(durability: Durability) {
    let options = Db::options().durability(durability).write_buffer_size(16 * KIB);
    if let Some(dir) = child::folder() {
        let db = options.open(dir).unwrap();
        on_threads(WRITERS, |writer| write_for_ever(&db, writer));
    }
    let dir = folder();
    let mut random = fastrand::Rng::with_seed(1);
    let mut acknowledged = [0; WRITERS as usize];
    for round in 0..KILLS {
        let mut child = Child::start(dir.path());
        // Some kills come early, to land in start-up and recovery.
        let mut lines =
            Vec::from_iter((0..if round % 3 == 1 { 0 } else { random.u32(1..800) }).map_while(|_| child.hear()));
        thread::sleep(Duration::from_micros(random.u64(..8000)));
        child.kill();
        lines.extend(std::iter::from_fn(|| child.hear()));
        for line in lines {
            let (writer, step) = line.split_once(' ').unwrap();
            acknowledged[writer.parse::<usize>().unwrap()] = step.parse().unwrap();
        }
        // A read-only check leaves the recovery to the next child.
        check(dir.path(), options.clone().read_only(round % 4 != 3), &acknowledged);
    }
    assert!(acknowledged.iter().all(|&steps| steps > 0), "{acknowledged:?}");
}

#[test]
fn no_acknowledged_synced_write_is_lost() {
    kill_in_a_loop(Durability::Synced);
}

#[test]
fn no_acknowledged_logged_write_is_lost() {
    kill_in_a_loop(Durability::Logged);
}

#[test]
fn a_load_cut_short_leaves_no_row_and_no_file() {
    if let Some(dir) = child::folder() {
        let db = small().open(dir).unwrap();
        let mut loader = db.loader().unwrap();
        numbered(shuffled(0..30_000)).into_iter().for_each(|(key, value)| loader.put(key, value).unwrap());
        child::await_kill();
    }
    let dir = folder();
    Child::ready(dir.path()).kill();
    assert!(table_bytes(dir.path()) > 0, "the load had written nothing yet");
    let db = small().open(dir.path()).unwrap();
    assert_eq!((db.iter().count(), table_bytes(dir.path())), (0, 0));
}
