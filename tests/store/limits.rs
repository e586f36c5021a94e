//! The limits on keys, values, batches and options, and what the types promise.

use std::fmt::Debug;
use std::iter;
use std::ops::Deref;

use nopedb::ErrorKind::InvalidInput;
use nopedb::{Batch, Db, Error, Filter, Keyspace, Scan, Snapshot, Value};

use crate::support::*;

const MAX_KEY: usize = 65_535;
const MAX_VALUE: usize = 256 * MIB;

// The compiler checks these.
const _: () = {
    const fn shared<T: Send + Sync + Clone + 'static>() {}
    const fn scan<T: Send + 'static + DoubleEndedIterator<Item = Result<(Value, Value), Error>>>() {}
    const fn bytes<T: Deref<Target = [u8]> + Debug + PartialEq>() {}
    const fn error<T: std::error::Error>() {}
    shared::<(Db, Keyspace, Snapshot, Value, Error)>();
    scan::<Scan>();
    bytes::<Value>();
    error::<Error>();
};

#[test]
fn keys_and_values_of_boundary_sizes_survive_the_log_and_tables() {
    let (dir, db) = fresh(logged());
    let sizes =
        [(0, 65_536), (1, 0), (127, 65_535), (128, 4096), (255, 1), (256, 3 * MIB), (MAX_KEY - 1, 0), (MAX_KEY, 9)];
    let rows = Rows::from(sizes.map(|(key_len, value_len)| (vec![0xff; key_len], noise(1, value_len))));
    let keyspace = db.keyspace("named").unwrap();
    rows.iter().for_each(|(key, value)| keyspace.put(key, value).unwrap());
    assert_holds(&keyspace, &rows);

    let db = reopen(db, &dir, tiny());
    let keyspace = db.keyspace("named").unwrap();
    assert_holds(&keyspace, &rows);
    db.compact().unwrap();
    assert_holds(&keyspace, &rows);
    let longest = &rows[7].0;
    assert_eq!(keyspace.prefix(longest).count(), 1);
    keyspace.delete_range(longest.clone()..=longest.clone()).unwrap();
    assert_holds(&reopen(db, &dir, tiny()).keyspace("named").unwrap(), &rows[..7].to_vec());
}

#[test]
fn the_largest_value_is_stored() {
    let (dir, db) = fresh(logged());
    let largest = noise(1, KIB).repeat(MAX_VALUE / KIB);
    db.put("k", &largest).unwrap();
    db.flush().unwrap();
    assert!(*reopen(db, &dir, logged()).get("k").unwrap().unwrap() == *largest);
}

#[test]
fn a_key_or_value_past_its_limit_is_refused_by_every_writer() {
    let (dir, db) = fresh(small());
    let (long_key, long_value) = (vec![0; MAX_KEY + 1], vec![0; MAX_VALUE + 1]);
    for (key, value) in [(&long_key[..], &b""[..]), (b"k", &long_value)] {
        let pairs = [(&b"innocent"[..], &b""[..]), (key, value)];
        let mut batch = Batch::new();
        pairs.iter().for_each(|(key, value)| batch.put(key, value));
        assert_refused(db.write(batch), InvalidInput);
        assert_refused(db.put(key, value), InvalidInput);
        assert_refused(db.put_with_ttl(key, value, HOUR), InvalidInput);
        assert_refused(db.put_if_absent(key, value), InvalidInput);
        assert_refused(db.put_many_if_absent(pairs), InvalidInput);
        assert_refused(db.compare_and_swap(key, None::<&str>, Some(value)), InvalidInput);
        assert_refused(db.transaction(|tx| pairs.iter().try_for_each(|(key, value)| tx.put(key, value))), InvalidInput);
        assert_refused(db.ingest(pairs), InvalidInput);
    }
    assert_refused(db.delete(&long_key), InvalidInput);
    db.put("after", "").unwrap();
    assert_eq!(words(reopen(db, &dir, small()).iter()), "after");
}

#[test]
fn a_key_past_the_limit_is_never_found() {
    let (_dir, db) = fresh(small());
    db.ingest([(vec![7; MAX_KEY], ""), (Vec::new(), "")]).unwrap();
    let too_long = vec![7; MAX_KEY + 1];
    assert!(!db.contains(&too_long).unwrap_or(false));
    assert!(!db.get_many([&too_long]).is_ok_and(|values| values[0].is_some()));
    assert!(!db.prefix(&too_long).any(|row| row.is_ok()));
}

#[test]
fn a_batch_past_a_gibibyte_is_refused() {
    let (_dir, db) = fresh(small());
    let mut batch = Batch::new();
    let value = vec![0; MAX_VALUE];
    iter::zip(0..5, iter::repeat(&value)).for_each(|(number, value)| batch.put(key(number), value));
    assert_refused(db.write(batch), InvalidInput);
    assert_eq!(db.iter().count(), 0);
}

#[test]
fn empty_input_is_no_error() {
    let (_dir, db) = fresh(small());
    db.write(Batch::new()).unwrap();
    assert_eq!(db.ingest(Rows::new()).unwrap(), 0);
    assert!(db.put_many_if_absent(Rows::new()).unwrap().is_empty());
    assert!(db.get_many([""; 0]).unwrap().is_empty());
    assert!(!db.export_filter(0.01).unwrap().contains("k"));
    db.compact().unwrap();
    assert_eq!(db.verify().unwrap().keys, 0);
    db.put("k", "").unwrap();
    assert_eq!(db.range("z".."a").count() + db.range("z"..="a").rev().count(), 0);
}

#[test]
fn senseless_options_are_refused_before_anything_is_created() {
    let dir = folder();
    let mut senseless = vec![logged().write_buffer_size(0), logged().write_buffer_size(usize::MAX)];
    for bits_per_key in [-1.0, f64::NAN, f64::INFINITY] {
        senseless.push(logged().filter(Filter::Bloom { bits_per_key }));
        senseless.push(logged().filter(Filter::Ribbon { bits_per_key }));
    }
    for options in senseless {
        assert_refused(options.open(dir.path().join("db")), InvalidInput);
    }
    assert!(files(dir.path()).is_empty());
}

#[test]
fn a_cache_larger_than_memory_is_taken_only_as_it_fills() {
    let (_dir, db) = fresh(small().cache_size(usize::MAX).filter_memory(usize::MAX));
    db.ingest(numbered(0..1000)).unwrap();
    assert_holds(&db, &numbered(0..1000));
    assert!(db.stats().cache_bytes < 8 * MIB as u64);
}
