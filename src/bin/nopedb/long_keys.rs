//! Remembering lines that are too long to be keys.
//!
//! Such a line is stored as a value. Its key is the line's start, its hash, and a number that tells lines with one hash
//! apart. The hash only finds the candidates: a line counts as stored if a value equals it.

use std::time::Duration;

use anyhow::Result;
use nopedb::{Keyspace, Value};
use xxhash_rust::xxh3::xxh3_128;

use crate::database::LONGEST_KEY;

/// How much of the line starts its key, so that it sorts and scans near where the line would.
const START_BYTES: usize = 64;
/// Stands before the hash. No line holds both kinds of line end, so no shorter line can equal such a key.
const HASH_MARK: &str = "\n\0";

fn key_prefix(line: &[u8]) -> Vec<u8> {
    let hash = format!("{HASH_MARK}{:032x}:", xxh3_128(line));
    [&line[..START_BYTES], hash.as_bytes()].concat()
}

/// The key under which `line` is stored, if it is.
pub fn find(keyspace: &Keyspace, line: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut candidates = keyspace.prefix(key_prefix(line));
    while let Some((key, value)) = candidates.next_ref()? {
        if value == line {
            return Ok(Some(key.to_vec()));
        }
    }
    Ok(None)
}

/// Whether a row's value is a line that [`insert`] stored.
fn is_long_line(key: &[u8], value: &[u8]) -> bool {
    value.len() > LONGEST_KEY && key.starts_with(&key_prefix(value))
}

/// The line that [`insert`] stored under `key`, if it did. Only a key that looks like one of its own costs a read.
pub fn line_at(keyspace: &Keyspace, key: &[u8]) -> Result<Option<Value>> {
    if !key.get(START_BYTES..).is_some_and(|rest| rest.starts_with(HASH_MARK.as_bytes())) {
        return Ok(None);
    }
    Ok(keyspace.get(key)?.filter(|value| is_long_line(key, value)))
}

/// Stores a line that is not stored yet.
pub fn insert(keyspace: &Keyspace, line: &[u8], ttl: Option<Duration>) -> Result<()> {
    let prefix = key_prefix(line);
    let numbered = |number: u64| [&prefix, number.to_string().as_bytes()].concat();
    let mut number = 0;
    while keyspace.contains(numbered(number))? {
        number += 1;
    }
    match ttl {
        Some(ttl) => keyspace.put_with_ttl(numbered(number), line, ttl)?,
        None => keyspace.put(numbered(number), line)?,
    }
    Ok(())
}
