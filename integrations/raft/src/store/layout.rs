//! What the state machine's database holds.
//!
//! | Key | Value |
//! |---|---|
//! | `a` | [`Applied`] |
//! | `d`, a deadline, the key of a [`Row`] | nothing; there is exactly one for each row that expires |
//! | `k`, a user's key | a [`Row`] with its value |
//! | `m` | the membership |
//! | `r`, a request id | a [`Row`] with the command's hash and its reply |

use std::io;

use bytes::Bytes;
use nopedb::{Keyspace, Value};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf};
use serde::{Deserialize, Serialize};

use super::Types;
use super::clock::LogClock;
use crate::codec::decode_stored;

pub(super) const APPLIED: &str = "a";
pub(super) const MEMBERSHIP: &str = "m";
/// The deadline of a row that does not expire.
pub(super) const NEVER: u64 = u64::MAX;

/// How far the log has been applied. Every batch writes it with its rows.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Applied {
    pub(super) log_id: Option<LogIdOf<Types>>,
    pub(super) clock: LogClock,
    /// How many rows have a deadline.
    pub(super) deadlines: u64,
    /// No row has an earlier one. Ticks start here, and so pass the tombstones of those before.
    pub(super) earliest_deadline: u64,
}

impl Applied {
    pub(super) fn read(moment: &nopedb::Snapshot) -> io::Result<Self> {
        Ok(decode_stored(moment.get(APPLIED)?)?.unwrap_or_default())
    }
}

pub(super) fn read_meta(moment: &nopedb::Snapshot) -> io::Result<SnapshotMetaOf<Types>> {
    let last_membership = decode_stored(moment.get(MEMBERSHIP)?)?.unwrap_or_default();
    Ok(openraft::SnapshotMeta { last_log_id: Applied::read(moment)?.log_id, last_membership })
}

/// Stored as the deadline in eight bytes, and then the value.
#[derive(Clone, Debug)]
pub(super) struct Row {
    /// In log time. nopedb's own TTLs follow each machine's clock, so they cannot be used.
    pub(super) deadline: u64,
    pub(super) value: Bytes,
}

impl Row {
    /// Also a row that has expired.
    pub(super) async fn read(keyspace: &Keyspace, key: &[u8]) -> io::Result<Option<Self>> {
        keyspace.get_async(key).await?.map(Self::decode).transpose()
    }

    fn decode(stored: Value) -> io::Result<Self> {
        let deadline = stored.first_chunk().ok_or_else(|| io::Error::other("a stored row lacks its deadline"))?;
        Ok(Self { deadline: u64::from_be_bytes(*deadline), value: Bytes::from_owner(stored).slice(8..) })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [&self.deadline.to_be_bytes(), &self.value[..]].concat()
    }

    pub(super) fn is_live(&self, clock: LogClock) -> bool {
        clock.now < self.deadline
    }
}

pub(super) fn user_key(key: &[u8]) -> Vec<u8> {
    [b"k", key].concat()
}

pub(super) fn request_key(id: &[u8]) -> Vec<u8> {
    [b"r", id].concat()
}

pub(super) fn deadline_key(deadline: u64, row_key: &[u8]) -> Vec<u8> {
    [b"d", &deadline.to_be_bytes()[..], row_key].concat()
}

/// The row that a [`deadline_key`] is for.
pub(super) fn row_key_in(deadline_key: &[u8]) -> &[u8] {
    &deadline_key[9..]
}
