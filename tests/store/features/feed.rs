//! Following a database's changes.

use std::fs;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use nopedb::{Batch, Change, Db, Durability, Error, ErrorKind, Operation, Position};

use crate::support::*;

const PLENTY: u64 = 1 << 30;

fn describe(change: &Change) -> String {
    let mut words = Vec::new();
    let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let visited = change.for_each(|operation| {
        words.push(match operation {
            Operation::Put { keyspace, key, value, .. } => format!("{keyspace}/{}={}", text(key), text(value)),
            Operation::Delete { keyspace, key } => format!("-{keyspace}/{}", text(key)),
            Operation::DeleteRange { keyspace, start, end } => {
                format!("-{keyspace}/{}..{}", text(start), text(end.unwrap_or(b"")))
            }
            Operation::CreateKeyspace { keyspace } => format!("+{keyspace}"),
            Operation::DropKeyspace { keyspace } => format!("-{keyspace}"),
        });
        Ok::<_, Error>(())
    });
    visited.map(|()| words.join(" ")).unwrap()
}

fn since(db: &Db, position: Position) -> Vec<String> {
    db.changes_since(position).unwrap().map(|change| describe(&change.unwrap())).collect()
}

fn follow(db: &Db, position: Position, replica: &Db) {
    db.changes_since(position).unwrap().for_each(|change| replica.apply(&change.unwrap()).unwrap());
}

#[test]
fn each_commit_appears_once_and_whole_from_every_position() {
    let (dir, mut db) = fresh(small().keep_changes(PLENTY));
    let mut positions = vec![db.position()];
    type Step = (fn(&Db), &'static str);
    let steps: [Step; 9] = [
        (|db| db.put("a", "1").unwrap(), "default/a=1"),
        (|db| drop(db.keyspace("jobs").unwrap()), "+jobs"),
        (
            |db| {
                let (mut batch, jobs) = (Batch::new(), db.keyspace("jobs").unwrap());
                batch.put_in(&jobs, "b", "2");
                batch.delete("a");
                batch.delete_range("c"..="d");
                batch.delete_range_in(&jobs, "e"..);
                db.write(batch).unwrap();
            },
            r"jobs/b=2 -default/a -default/c..d\x00 -jobs/e..",
        ),
        (|db| assert!(db.drop_keyspace("jobs").unwrap()), "-jobs"),
        // After the reopen, this gets the id that the dropped one had.
        (|db| drop(db.keyspace("seen").unwrap()), "+seen"),
        (|db| assert!(db.keyspace("seen").unwrap().put_if_absent("f", "3").unwrap()), "seen/f=3"),
        (
            |db| {
                let mut loader = db.loader().unwrap();
                loader.clear();
                loader.select("seen").unwrap();
                loader.clear();
                loader.put("h", "5").unwrap();
                loader.put("g", "4").unwrap();
                loader.select("new").unwrap();
                loader.commit().unwrap();
            },
            "+new -default/.. -seen/.. seen/g=4 seen/h=5",
        ),
        (|db| db.keyspace("new").unwrap().put("i", "6").unwrap(), "new/i=6"),
        (|db| assert!(db.drop_keyspace("seen").unwrap()), "-seen"),
    ];
    let expected = steps.map(|(_, change)| change);
    for (count, (step, _)) in steps.into_iter().enumerate() {
        step(&db);
        positions.push(db.position());
        for _ in 0..2 {
            assert_eq!(db.position(), positions[count + 1]);
            for (passed, &position) in positions.iter().enumerate() {
                assert_eq!(since(&db, position), expected[passed..=count]);
            }
            if count % 3 == 0 {
                db.compact().unwrap();
            }
            db = reopen(db, &dir, small());
        }
    }
    assert!(positions.is_sorted_by(|a, b| a < b));
    let given = db.changes_since(positions[0]).unwrap().map(|change| change.unwrap().position());
    assert!(given.eq(positions[1..].iter().copied()));
}

#[test]
fn a_replica_starts_from_a_checkpoint_or_a_backup_and_keeps_deadlines() {
    let ((_dir, db), parent) = (fresh(small().keep_changes(PLENTY)), folder());
    put_numbered(&db, 0..1_000);
    let snapshot = db.snapshot();
    db.checkpoint(parent.path().join("copy")).unwrap();
    db.backup(parent.path().join("backup")).unwrap();
    put_numbered(&db, 1_000..1_500);
    db.backup(parent.path().join("backup")).unwrap();
    put_numbered(&db, 1_500..2_000);
    db.put_with_ttl(key(0), value(0), HOUR).unwrap();

    let restored = small().open(parent.path().join("backup")).unwrap();
    assert_eq!(since(&db, restored.position()).len(), 26);
    follow(&db, restored.position(), &restored);
    assert_holds(&restored, &numbered(0..2_000));

    let replica = small().open(parent.path().join("copy")).unwrap();
    assert_eq!(replica.position(), snapshot.position());
    follow(&db, replica.position(), &replica);
    assert_holds(&replica, &numbered(0..2_000));
    assert_eq!(replica.expires_at(key(0)).unwrap(), db.expires_at(key(0)).unwrap());

    // The two have the same id and have been given the same writes, yet neither takes the other's positions.
    assert_refused(db.changes_since(replica.position()), ErrorKind::PositionLost);
    assert_refused(replica.changes_since(db.position()), ErrorKind::PositionLost);
    assert_eq!(since(&replica, snapshot.position()), since(&db, snapshot.position()));
}

#[test]
fn large_values_are_followed_after_they_were_overwritten_and_collected() {
    let ((dir, db), (_replica_dir, replica)) = (fresh(small().keep_changes(PLENTY)), fresh(small()));
    let large = |round: u64| Vec::from_iter((0..20).map(|row| (key(row), noise(round * 100 + row, 20 * KIB))));
    let start = db.position();
    for round in 0..4 {
        if round % 2 == 0 {
            db.ingest(large(round)).unwrap();
        } else {
            let mut batch = Batch::new();
            large(round).into_iter().for_each(|(key, value)| batch.put_with_ttl(key, value, HOUR));
            db.write(batch).unwrap();
        }
    }
    db.delete_range(key(5)..).unwrap();
    db.compact().unwrap();
    let db = reopen(db, &dir, small());
    assert!(db.stats().kept_change_bytes > 1_600 * KIB as u64, "{}", db.stats());
    for (round, change) in (0..4).zip(db.changes_since(start).unwrap()) {
        replica.apply(&change.unwrap()).unwrap();
        assert_holds(&replica, &large(round));
        assert_eq!(replica.expires_at(key(0)).unwrap().is_some(), round % 2 == 1);
    }
    let db = reopen(db, &dir, small().keep_changes(0));
    db.wait_idle().unwrap();
    assert!(files(dir.path()).values().map(Vec::len).sum::<usize>() < 150 * KIB);
}

#[test]
fn old_changes_go_and_a_follower_that_has_lost_them_is_told() {
    const KEPT: u64 = 200 * KIB as u64;
    let (dir, db) = fresh(small().keep_changes(KEPT));
    let start = db.position();
    db.ingest(numbered(0..100)).unwrap();
    put_numbered(&db, 0..1_000);
    let mut slow = db.changes_since(start).unwrap();
    let load = slow.next().unwrap().unwrap();
    put_numbered(&db, 1_000..10_000);
    let recent = db.position();
    put_numbered(&db, 0..1_600);
    db.compact().unwrap();
    db.wait_idle().unwrap();

    assert_eq!(since(&db, recent).len(), 80);
    assert!((KEPT..KEPT + 64 * KIB as u64).contains(&db.stats().kept_change_bytes));
    assert_eq!(db.stats().disk_bytes, files(dir.path()).values().map(|bytes| bytes.len() as u64).sum());
    #[cfg(target_os = "linux")]
    assert_eq!(
        small().read_only(true).open(dir.path()).unwrap().stats().kept_change_bytes,
        db.stats().kept_change_bytes
    );
    let message = assert_refused(db.changes_since(start), ErrorKind::PositionLost);
    assert!(message.contains(&db.oldest_position().unwrap().to_string()), "{message}");
    assert_refused(slow.next().unwrap(), ErrorKind::PositionLost);
    assert!(slow.next().is_none());
    let (_replica_dir, replica) = fresh(small());
    assert_refused(replica.apply(&load), ErrorKind::PositionLost);

    let db = reopen(db, &dir, small().keep_changes(0));
    db.wait_idle().unwrap();
    assert_refused(db.changes_since(db.position()), ErrorKind::InvalidInput);
    assert!(
        fs::read_dir(dir.path())
            .unwrap()
            .filter(|file| file.as_ref().unwrap().path().extension().is_some_and(|end| end == "log"))
            .count()
            <= 2
    );
}

#[test]
fn a_position_that_is_not_one_of_this_history_is_refused() {
    let ((dir, db), (_other_dir, other)) = (fresh(small()), fresh(small()));
    let early = db.position();
    db.put("a", "1").unwrap();
    let start = db.position();
    assert!(assert_refused(db.changes_since(start), ErrorKind::InvalidInput).contains("keep_changes"));

    let db = reopen(db, &dir, small().keep_changes(PLENTY));
    db.put("b", "2").unwrap();
    assert_eq!(since(&db, start), ["default/b=2"]);
    assert_refused(db.changes_since(early), ErrorKind::PositionLost);
    assert!(assert_refused(db.changes_since(other.position()), ErrorKind::InvalidInput).contains("another database"));

    let text = db.position().to_string();
    let [id, offset, epoch] = text.split('-').collect::<Vec<_>>()[..] else { panic!("{text}") };
    for offset in [offset.parse::<u64>().unwrap() - 1, u64::MAX] {
        assert_refused(db.changes_since(format!("{id}-{offset}-{epoch}").parse().unwrap()), ErrorKind::InvalidInput);
    }
    for text in ["", "12", &text[..text.len() - 1], &format!("{text}-0")] {
        assert_refused(text.parse::<Position>(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_load_larger_than_the_history_is_followed_in_little_memory() {
    let ((_dir, db), (_replica_dir, replica)) = (fresh(small().keep_changes(KIB as u64)), fresh(small()));
    let start = db.position();
    db.put(key(0), value(0)).unwrap();
    db.ingest(numbered(shuffled(1..40_000))).unwrap();
    let memory = allocation_counter::measure(|| follow(&db, start, &replica));
    assert!(memory.bytes_max < MIB as u64, "{memory:?}");
    assert_holds(&replica, &numbered(0..40_000));
}

#[test]
fn a_waiting_follower_misses_no_change_and_learns_of_the_close() {
    for durability in [Durability::Logged, Durability::Synced] {
        let (_dir, db) = fresh(tiny().durability(durability).keep_changes(PLENTY));
        let mut at = db.position();
        assert!(!db.wait_for_change(at, MOMENT).unwrap());
        let (seen, has_seen) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                while let Ok(has_come) = db.wait_for_change(at, Duration::from_secs(60)) {
                    assert!(has_come);
                    at = db.changes_since(at).unwrap().last().unwrap().unwrap().position();
                    seen.send(at).unwrap();
                }
                assert_refused(db.wait_for_change(at, HOUR), ErrorKind::Closed);
            });
            for number in 0..100 {
                if number % 25 == 0 {
                    db.ingest(numbered([number])).map(drop)
                } else {
                    db.put(key(number), value(number))
                }
                .unwrap();
                assert_eq!(has_seen.recv_timeout(Duration::from_secs(60)), Ok(db.position()));
            }
            db.close().unwrap();
        });
    }
}

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_reader_follows_up_to_its_moment_and_waiting_moves_it_on() {
    let (dir, db) = fresh(small().keep_changes(PLENTY));
    let reader = small().read_only(true).open(dir.path()).unwrap();
    let start = reader.position();
    db.keyspace("jobs").unwrap().put("a", "1").unwrap();
    assert!(since(&reader, start).is_empty());
    assert!(reader.wait_for_change(start, HOUR).unwrap());
    assert_eq!(since(&reader, start), ["+jobs", "jobs/a=1"]);
    assert!(!reader.wait_for_change(db.position(), MOMENT).unwrap());

    let (bell, rung) = mpsc::channel();
    let waker = Waker::from(Arc::new(Bell(bell)));
    let (at, context) = (db.position(), &mut Context::from_waker(&waker));
    let mut next = pin!(reader.wait_for_change_async(at));
    assert!(next.as_mut().poll(context).is_pending());
    let db = reopen(db, &dir, small());
    db.put("b", "2").unwrap();
    rung.recv_timeout(Duration::from_secs(60)).unwrap();
    assert!(matches!(next.poll(context), Poll::Ready(Ok(()))));
    assert_eq!((since(&reader, at), reader.position()), (vec!["default/b=2".into()], db.position()));
}

#[test]
fn a_future_is_woken_by_the_next_change_and_leaves_nothing_when_dropped() {
    let (_dir, db) = fresh(small().keep_changes(PLENTY));
    let (bell, rung) = mpsc::channel();
    let bell = Arc::new(Bell(bell));
    let waker = Waker::from(bell.clone());
    let context = &mut Context::from_waker(&waker);
    assert!(pin!(db.wait_for_change_async(db.position())).poll(context).is_pending());
    assert_eq!(Arc::strong_count(&bell), 2);

    let mut next = pin!(db.wait_for_change_async(db.position()));
    assert!(next.as_mut().poll(context).is_pending() && rung.try_recv().is_err());
    db.put("a", "1").unwrap();
    assert!(rung.try_recv().is_ok() && matches!(next.poll(context), Poll::Ready(Ok(()))));
}
