//! Keyspaces.

use nopedb::{Batch, ErrorKind};

use crate::support::*;

#[test]
fn they_are_created_listed_and_dropped_by_name() {
    let (dir, db) = fresh(small());
    assert!(db.existing_keyspace("users").unwrap().is_none());
    db.keyspace("users").unwrap().put("k", "user").unwrap();
    db.keyspace("carts").unwrap();
    db.keyspace("default").unwrap().put("k", "plain").unwrap();

    let db = reopen(db, &dir, small());
    assert_eq!(db.keyspace_names().unwrap(), ["carts", "default", "users"]);
    assert_eq!(get(&db.keyspace("users").unwrap(), "k").unwrap(), b"user");
    assert_eq!(get(&db.keyspace("carts").unwrap(), "k"), None);
    assert!(db.drop_keyspace("users").unwrap());
    assert!(!db.drop_keyspace("users").unwrap());
    assert_eq!(db.keyspace_names().unwrap(), ["carts", "default"]);
    assert_eq!(get(&db, "k").unwrap(), b"plain");
}

#[test]
fn a_thousand_stay_apart_and_share_their_files() {
    let (dir, db) = fresh(logged());
    let edges = |number| vec![(Vec::new(), value(number)), (vec![0xff; 9], value(number))];
    for number in 0..1000 {
        let keyspace = db.keyspace(&format!("space{number}")).unwrap();
        edges(number).into_iter().for_each(|(key, value)| keyspace.put(key, value).unwrap());
    }
    (0..1000).step_by(3).for_each(|number| assert!(db.drop_keyspace(&format!("space{number}")).unwrap()));
    db.compact().unwrap();
    assert!(files(dir.path()).len() < 8 && table_bytes(dir.path()) < 300 * KIB as u64);

    let db = reopen(db, &dir, logged());
    for number in 0..1000 {
        let expected = if number % 3 == 0 { Vec::new() } else { edges(number) };
        assert_holds(&db.keyspace(&format!("space{number}")).unwrap(), &expected);
    }
}

#[test]
fn threads_that_create_one_name_get_one_keyspace() {
    let (_dir, db) = fresh(small());
    on_threads(4, |thread| {
        (0..50).for_each(|name| db.keyspace(&name.to_string()).unwrap().put(key(thread), "").unwrap())
    });
    (0..50).for_each(|name| assert_eq!(db.keyspace(&name.to_string()).unwrap().iter().count(), 4));
}

#[test]
fn a_dropped_keyspace_is_refused_even_when_its_name_returns() {
    let (_dir, db) = fresh(small());
    let old = db.keyspace("k").unwrap();
    old.put("a", "old").unwrap();
    let mut batch = Batch::new();
    batch.put("innocent", "");
    batch.put_in(&old, "b", "");
    db.drop_keyspace("k").unwrap();
    let new = db.keyspace("k").unwrap();

    let outcomes = [
        db.write(batch),
        old.put("a", ""),
        old.delete("a"),
        old.delete_range("a".."z"),
        old.put_if_absent("c", "").map(drop),
        old.ingest([("d", "")]).map(drop),
        old.get("a").map(drop),
        old.get_many(["a"]).map(drop),
        old.try_get("a").map(drop),
        old.iter().next_ref().map(drop),
        db.transaction(|tx| tx.put("innocent", "").and_then(|()| tx.keyspace(&old)?.put("e", ""))),
    ];
    for outcome in outcomes {
        assert!(assert_refused(outcome, ErrorKind::InvalidInput).contains("dropped"));
    }
    assert_eq!(db.iter().count() + new.iter().count(), 0);
}

#[test]
fn a_keyspace_dropped_during_a_transaction_fails_its_commit() {
    let (_dir, db) = fresh(small());
    let doomed = db.keyspace("doomed").unwrap();
    let outcome = db.transaction(|tx| {
        tx.put("innocent", "")?;
        tx.keyspace(&doomed)?.put("k", "")?;
        db.drop_keyspace("doomed")
    });
    assert_refused(outcome, ErrorKind::InvalidInput);
    assert_eq!(get(&db, "innocent"), None);
}

#[test]
fn a_handle_from_another_database_is_refused() {
    let ((_dir, db), (_other_dir, other)) = (fresh(small()), fresh(small()));
    let (ours, theirs) = (db.keyspace("k").unwrap(), other.keyspace("k").unwrap());
    let mut batch = Batch::new();
    batch.put_in(&ours, "a", "");
    batch.put_in(&theirs, "b", "");
    assert_refused(db.write(batch), ErrorKind::InvalidInput);
    assert_refused(db.snapshot().keyspace(&theirs), ErrorKind::InvalidInput);
    assert_refused(db.transaction(|tx| tx.keyspace(&theirs)?.put("c", "")), ErrorKind::InvalidInput);
    assert_eq!(ours.iter().count() + theirs.iter().count(), 0);
}

#[test]
fn bad_names_and_dropping_the_default_are_refused() {
    let (_dir, db) = fresh(small());
    assert_refused(db.keyspace(""), ErrorKind::InvalidInput);
    assert_refused(db.keyspace(&"n".repeat(256)), ErrorKind::InvalidInput);
    assert_refused(db.drop_keyspace("default"), ErrorKind::InvalidInput);
    assert_eq!(db.keyspace_names().unwrap(), ["default"]);
    assert_eq!(db.keyspace(&"n".repeat(255)).unwrap().name().len(), 255);
}

#[test]
fn dropping_one_gives_its_space_back() {
    let (dir, db) = fresh(small());
    db.keyspace("big").unwrap().ingest(numbered(0..20_000)).unwrap();
    let full = table_bytes(dir.path());
    db.drop_keyspace("big").unwrap();
    eventually("the tables are gone", || table_bytes(dir.path()) < full / 10);
}
