//! A replica follows a writer in another process, which is killed again and again.

use std::thread;
use std::time::Duration;

use nopedb::{Batch, Db, Durability};

use crate::support::child::{self, Child};
use crate::support::*;

const WRITERS: u64 = 3;
const KILLS: u64 = 10;

/// Each step is one commit that counts itself, after some other change now and then.
fn write_for_ever(db: &Db, writer: u64) {
    let db = db.with_durability(if writer == 0 { Durability::Logged } else { Durability::Synced });
    let name = writer.to_string();
    for step in number(get(&db, key(writer))) + 1.. {
        let mut random = fastrand::Rng::with_seed(step * WRITERS + writer);
        let (rows, row) = (db.keyspace(&name).unwrap(), random.u64(..200));
        match random.u8(..100) {
            0 => db.drop_keyspace(&name).map(drop),
            1 => rows.ingest((row..row + 20).map(|row| (key(row), noise(step, 400 * (row as usize % 20))))).map(drop),
            2..5 => rows.delete_range(key(row)..key(row + 9)),
            5..10 => rows.put_with_ttl(key(row), noise(step, 6 * KIB), HOUR),
            _ => Ok(()),
        }
        .unwrap();
        let mut batch = Batch::new();
        batch.put_in(&db.keyspace(&name).unwrap(), key(row + 1), value(step));
        batch.put(key(writer), step.to_be_bytes());
        db.write(batch).unwrap();
        child::say(step);
    }
}

/// Applies the changes since `at`, none of which may skip or repeat a step.
fn catch_up(source: &Db, at: &mut nopedb::Position, replica: &Db) {
    let steps = || (0..WRITERS).map(|writer| number(get(replica, key(writer)))).sum::<u64>();
    for change in source.changes_since(*at).unwrap().map(Result::unwrap) {
        let before = steps();
        replica.apply(&change).unwrap();
        assert!(change.position() > *at && steps() - before <= 1);
        *at = change.position();
    }
    assert_eq!((*at, source.keyspace_names().unwrap()), (source.position(), replica.keyspace_names().unwrap()));
    for name in source.keyspace_names().unwrap() {
        assert_holds(&replica.keyspace(&name).unwrap(), &rows(source.keyspace(&name).unwrap().iter()));
    }
}

#[test]
fn it_ends_equal_to_its_source() {
    let options = Db::options().write_buffer_size(16 * KIB);
    if let Some(dir) = child::folder() {
        let db = options.clone().open(dir).unwrap();
        on_threads(WRITERS, |writer| write_for_ever(&db, writer));
    }
    let (dir, db) = fresh(options.clone().keep_changes(1 << 30));
    let (mut at, (_replica_dir, replica)) = (db.position(), fresh(logged()));
    db.close().unwrap();
    let reader = options.clone().read_only(true).open(dir.path()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..KILLS {
        let mut child = Child::start(dir.path());
        for _ in 0..random.u32(..4) {
            (0..random.u32(1..60)).for_each(|_| drop(child.hear().unwrap()));
            reader.wait_for_change(at, Duration::ZERO).unwrap();
            catch_up(&reader, &mut at, &replica);
        }
        thread::sleep(Duration::from_micros(random.u64(..8000)));
        child.kill();
    }
    let db = options.open(dir.path()).unwrap();
    catch_up(&db, &mut at, &replica);
    assert!(number(get(&replica, key(0))) > 0);
    db.verify().unwrap();
}
