//! What released versions wrote must open, whole, for ever. The files in `tests/format` are never
//! written again: if a test here fails, the code is wrong.

mod make;
mod scripts;
mod version_1;
mod version_2;
mod writes;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use nopedb::{Db, Keyspace};
use tempfile::TempDir;

/// `name` is a path below `tests/format`.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format").join(name)
}

fn open_to_read(name: &str) -> Db {
    Db::options().read_only(true).open(fixture(name)).unwrap()
}

fn copy_of(name: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    copy_files(&fixture(name), dir.path());
    dir
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

/// Reads by scan, by key and by prefix, so that the indexes and both filters are asked.
fn assert_holds(keyspace: &Keyspace, expected: &BTreeMap<Vec<u8>, Vec<u8>>, prefix_len: impl Fn(&[u8]) -> usize) {
    let rows = keyspace.iter().map(|row| row.map(|(key, value)| (key.into(), value.into())).unwrap());
    assert_eq!(rows.collect::<BTreeMap<Vec<u8>, Vec<u8>>>(), *expected);
    for (key, value) in expected {
        assert_eq!(keyspace.get(key).unwrap().unwrap(), value);
        assert!(keyspace.prefix(&key[..prefix_len(key)]).any(|row| row.unwrap().0 == key));
    }
    assert!(keyspace.contains_many(expected.keys()).unwrap().into_iter().all(|found| found));
}

/// The length of `key` through its first colon, or all of it.
fn through_colon(key: &[u8]) -> usize {
    key.iter().position(|&byte| byte == b':').map_or(key.len(), |place| place + 1)
}
