//! Keyspaces are an id in front of the key; a prefix rule applies to what follows the id.

use std::ops::{Bound, RangeBounds};

use super::{HashedKey, KeyRange, Seed, SplitKey, successor};
use crate::encoding::{Entries, Reader, Value, check_key, put_varint};
use crate::error::Result;

const STACK_KEY_BYTES: usize = 128;

/// Which part of a key the prefix filters remember.
///
/// A [`prefix`](crate::Keyspace::prefix) scan whose prefix holds that whole part skips the tables
/// that lack it. The rule affects speed only, never a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    /// The first `n` bytes.
    Fixed(usize),
    /// Everything up to and including the first occurrence of this byte.
    Through(u8),
}

impl Prefix {
    pub(crate) fn encode(rule: Option<Self>, out: &mut Vec<u8>) {
        let (kind, argument) = match rule {
            None => (0, 0),
            Some(Self::Fixed(len)) => (1, len as u64),
            Some(Self::Through(delimiter)) => (2, delimiter.into()),
        };
        out.push(kind);
        put_varint(out, argument);
    }

    /// The outer `None` is for malformed bytes, and the inner one for no rule.
    pub(crate) fn decode(reader: &mut Reader<'_>) -> Option<Option<Self>> {
        match (reader.u8()?, reader.length()?) {
            (0, 0) => Some(None),
            (1, len) => Some(Some(Self::Fixed(len))),
            (2, delimiter) => Some(Some(Self::Through(delimiter.try_into().ok()?))),
            _ => None,
        }
    }

    /// The part of a stored key under this rule, with its keyspace; `None` if it has no such part.
    pub(crate) fn of(self, stored_key: &[u8]) -> Option<&[u8]> {
        let (_, key) = KeyspaceId::split(stored_key)?;
        let len = match self {
            Self::Fixed(len) => key.get(..len)?.len(),
            Self::Through(delimiter) => key.iter().position(|&byte| byte == delimiter)? + 1,
        };
        Some(&stored_key[..stored_key.len() - key.len() + len])
    }
}

/// A keyspace's id as it stands in front of each of its keys. Being a varint, no id is a prefix
/// of another.
#[derive(Clone)]
pub(crate) struct KeyspaceId {
    prefix: Value,
    /// The prefix, if it is one byte.
    short_id: Option<u8>,
}

impl KeyspaceId {
    /// Maps the names of the other keyspaces to their ids.
    pub(crate) const CATALOG_ID: u64 = 0;
    pub(crate) const DEFAULT_ID: u64 = 1;
    pub(crate) const DEFAULT_NAME: &str = "default";

    pub(crate) fn new(id: u64) -> Self {
        let mut bytes = Vec::new();
        put_varint(&mut bytes, id);
        Self { prefix: bytes[..].into(), short_id: (bytes.len() == 1).then_some(bytes[0]) }
    }

    /// The keyspace id and the user's key in a stored key.
    pub(crate) fn split(stored_key: &[u8]) -> Option<(u64, &[u8])> {
        let mut reader = Reader(stored_key);
        Some((reader.count()?, reader.0))
    }

    #[inline(always)]
    pub(crate) fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// Adds to `entries` the deletion of the user's keys in `bounds`, unless there are none.
    pub(crate) fn delete_range<K: AsRef<[u8]>>(
        &self,
        bounds: &impl RangeBounds<K>,
        entries: &mut Entries,
    ) -> Result<()> {
        for bound in [bounds.start_bound(), bounds.end_bound()] {
            if let Bound::Included(key) | Bound::Excluded(key) = bound {
                check_key(key.as_ref())?;
            }
        }
        self.range(bounds).delete(entries)
    }

    /// The stored form of `key`, ready to be looked up. Only an id of several bytes uses `buffer`.
    #[inline(always)]
    pub(crate) fn hashed<'a>(&self, seed: Seed, key: &'a [u8], buffer: &'a mut Vec<u8>) -> HashedKey<'a> {
        seed.hash_split(match self.short_id {
            Some(id) => SplitKey { first: Some(id), rest: key },
            None => {
                std::hint::cold_path();
                *buffer = [self.prefix(), key].concat();
                SplitKey::new(buffer)
            }
        })
    }

    /// The stored form of `key`, to keep.
    pub(crate) fn owned(&self, key: &[u8]) -> Value {
        joined(self.prefix(), key)
    }

    /// The stored keys for the user's keys in `bounds`.
    pub(crate) fn range<K: AsRef<[u8]>>(&self, bounds: &impl RangeBounds<K>) -> KeyRange {
        let at = |key: &K| self.owned(key.as_ref());
        let after = |key: &K| successor(&self.owned(key.as_ref()));
        KeyRange {
            start: match bounds.start_bound() {
                Bound::Included(key) => at(key),
                Bound::Excluded(key) => after(key),
                Bound::Unbounded => self.prefix.clone(),
            },
            end: match bounds.end_bound() {
                Bound::Included(key) => after(key),
                Bound::Excluded(key) => at(key),
                Bound::Unbounded => self.starting_with(&[]).end,
            },
        }
    }

    /// The stored keys for the user's keys that start with `prefix`.
    pub(crate) fn starting_with(&self, prefix: &[u8]) -> KeyRange {
        let start = self.owned(prefix);
        // The last byte of a varint is below 0x80, so there is always a byte to raise.
        let last = start.iter().rposition(|&byte| byte != 0xff).unwrap_or(0);
        let end = joined(&start[..last], &[start[last] + 1]);
        KeyRange { start, end }
    }
}

fn joined(front: &[u8], back: &[u8]) -> Value {
    let mut buffer = [0; STACK_KEY_BYTES];
    let Some(short) = buffer.get_mut(..front.len() + back.len()) else { return [front, back].concat()[..].into() };
    short[..front.len()].copy_from_slice(front);
    short[front.len()..].copy_from_slice(back);
    short[..].into()
}
