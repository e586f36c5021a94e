//! The files in `tests/format/v1`, which release 0.1.0 wrote.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use nopedb::filter::BloomFilter;
use nopedb::{Db, ErrorKind};

use super::{assert_holds, copy_of, fixture, open_to_read, through_colon};

/// The first second of the year 3000.
const FAR_OFF: Duration = Duration::from_secs(32_503_680_000);

/// Bytes of 0x80 and up, in every length that the hash treats differently.
fn high_key(number: usize) -> Vec<u8> {
    let padding = [17, 129, 241].get(number % 50).copied().unwrap_or(number % 12);
    [vec![0x80 | (number / 128) as u8, 0x80 | (number % 128) as u8], vec![0xfe; padding]].concat()
}

/// The default keyspace. Its oldest run has Bloom filters and the rule `Fixed(2)`.
fn default_rows() -> BTreeMap<Vec<u8>, Vec<u8>> {
    // In a newer run: 100 to 119 are range-deleted, 200 is deleted, and 201 has expired.
    // In the log: 300 to 309 are range-deleted, 400 is deleted, and 401 is overwritten.
    let is_live = |number: &usize| !matches!(number, 100..120 | 200 | 201 | 300..310 | 400);
    let mut rows: BTreeMap<_, _> =
        (0..2_000).filter(is_live).map(|n| (high_key(n), format!("value {n}").into())).collect();
    rows.insert(high_key(401), b"from the log".into());
    rows.insert(b"".into(), b"".into());
    rows.insert(b"large".into(), b"0123456789".repeat(1_000));
    rows.insert(b"expires in a table".into(), b"soon".into());
    rows.insert(b"expires in the log".into(), b"soon".into());
    rows
}

/// The keyspace `users`, in a run with a Ribbon filter and the rule `Through(b':')`.
fn user_rows() -> BTreeMap<Vec<u8>, Vec<u8>> {
    (0..600).map(|n| (format!("user{}:item{n}", n / 10 * 2).into(), vec![n as u8])).collect()
}

fn assert_is_db(db: &Db) {
    db.verify().unwrap();
    assert_eq!(db.keyspace_names().unwrap(), ["default", "empty", "users"]);
    let rows = default_rows();
    assert_holds(db, &rows, |key| key.len().min(2));
    assert!((0..2_000).map(high_key).all(|key| db.contains(&key).unwrap() == rows.contains_key(&key)));
    assert_holds(&db.keyspace("users").unwrap(), &user_rows(), through_colon);
    assert_eq!(db.keyspace("empty").unwrap().iter().count(), 0);
    for key in ["expires in a table", "expires in the log"] {
        let mut scan = db.prefix(key);
        scan.next().unwrap().unwrap();
        assert!(scan.expires_at().unwrap() >= UNIX_EPOCH + FAR_OFF);
    }
}

pub fn assert_is_db_busy(db: &Db) {
    db.verify().unwrap();
    assert_eq!(db.keyspace_names().unwrap().len(), 131);
    for name in (0..130).map(|number| format!("space {number}")) {
        assert_holds(&db.keyspace(&name).unwrap(), &[(b"name".into(), name.clone().into())].into(), |_| 1);
    }
    assert_holds(db, &(0..120).map(|number| (high_key(number), vec![number as u8; 20])).collect(), |_| 1);
}

/// Reads the database as it is, after writes that leave its rows as they were, and after a compaction.
pub fn assert_stays_whole(name: &str, assert_is_whole: fn(&Db)) {
    assert_is_whole(&open_to_read(name));

    let dir = copy_of(name);
    let db = Db::open(&dir).unwrap();
    // A dropped keyspace's id may be taken again, and its rows must not come back.
    let new = db.keyspace("new").unwrap();
    assert_eq!(new.iter().count(), 0);
    new.put("key", "value").unwrap();
    db.drop_keyspace("new").unwrap();
    let value = db.get(high_key(7)).unwrap().unwrap();
    db.delete(high_key(7)).unwrap();
    db.flush().unwrap();
    assert!(!db.contains(high_key(7)).unwrap());
    db.put(high_key(7), value).unwrap();
    db.close().unwrap();

    let db = Db::open(&dir).unwrap();
    assert_is_whole(&db);
    db.compact().unwrap();
    db.close().unwrap();
    assert_is_whole(&Db::open(&dir).unwrap());
}

#[test]
fn version_1_is_read_in_full() {
    let db = open_to_read("v1/db");
    let stats = db.stats();
    assert!(["bloom", "ribbon"].iter().all(|kind| stats.runs.iter().any(|run| run.filter == *kind)));
    assert!(stats.memtable_bytes > 0);
    assert_stays_whole("v1/db", assert_is_db);

    let skipped = db.stats().reads_skipped;
    assert_eq!(db.keyspace("users").unwrap().prefix("user11:").count(), 0);
    assert!(db.stats().reads_skipped > skipped);
}

#[test]
fn a_version_1_filter_knows_its_keys() {
    let bytes = fs::read(fixture("v1/filter.bin")).unwrap();
    let filter = BloomFilter::from_bytes(&bytes).unwrap();
    assert!(default_rows().keys().all(|key| filter.contains(key)));
    assert!(user_rows().keys().filter(|key| filter.contains(key)).count() < 20);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let dir = copy_of("v1/db");
    let path = dir.path().join("MANIFEST");
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] = 3;
    let (covered, crc) = bytes.split_last_chunk_mut().unwrap();
    *crc = crc32fast::hash(covered).to_le_bytes();
    fs::write(&path, &bytes).unwrap();

    let error = Db::open(&dir).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NewerFormat);
    assert!(error.to_string().contains("MANIFEST: format version 3 is newer"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

/// `db-busy` was copied while open in `Logged` mode. It has a sealed log and a second one, a run of
/// several tables, Bloom filters of 20 bits a key, and keyspace ids of two bytes.
#[test]
fn version_1_caught_at_work_is_read_in_full() {
    let db = open_to_read("v1/db-busy");
    assert!(db.verify().unwrap().logs >= 2 && db.stats().runs.iter().any(|run| run.tables > 1));
    assert_stays_whole("v1/db-busy", assert_is_db_busy);
}
