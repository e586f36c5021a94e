//! Reading a log: older entries from the keyspace, and the rest from the tail.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytes::Bytes;
use nopedb::Keyspace;
use openraft::type_config::alias::VoteOf;
use openraft::{OptionalSend, RaftLogReader, RaftTypeConfig};

use super::keys;
use super::tail::SharedTail;
use crate::codec::{decode, decode_stored};

/// Entries for one replication request end with the one that reaches this size.
const REQUEST_BYTES: usize = 1 << 20;

/// Reads a [`LogStore`](crate::LogStore), also the entries that await their sync.
#[derive(Clone, Debug)]
pub struct LogReader {
    pub(super) keyspace: Keyspace,
    pub(super) tail: Arc<SharedTail>,
}

impl LogReader {
    /// An estimate of the bytes that the entries take, for deciding when to purge. It may read files.
    pub fn size(&self) -> io::Result<u64> {
        Ok(self.keyspace.estimate(keys::entries(0..u64::MAX))?.bytes)
    }

    pub(super) fn last_entry<C: RaftTypeConfig>(&self) -> io::Result<Option<C::Entry>> {
        if let Some(entry) = self.tail.lock().last() {
            return decode(&entry).map(Some);
        }
        let last = self.keyspace.range(keys::entries(0..u64::MAX)).next_back().transpose()?;
        decode_stored(last.map(|(_, entry)| entry))
    }

    fn read<C: RaftTypeConfig>(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<C::Entry>> {
        // A scan shows the moment at which it was made, so with the tail locked both parts are of one moment.
        let tail = self.tail.lock();
        let stored = indexes.start..indexes.end.min(tail.first_index().unwrap_or(u64::MAX));
        let scan = (!stored.is_empty()).then(|| self.keyspace.range(keys::entries(stored)));
        let newest = tail.range(indexes);
        drop(tail);

        let oldest = scan.into_iter().flatten().map(|row| row.map(|(_, entry)| Bytes::from_owner(entry)));
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in oldest.chain(newest.into_iter().map(Ok)) {
            let entry = entry?;
            entries.push(decode(&entry)?);
            bytes += entry.len();
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogReader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<C::Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read::<C>(start..end, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<C::Entry>> {
        self.read::<C>(start..end, REQUEST_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<C>>> {
        decode_stored(self.keyspace.get_async(keys::VOTE).await?)
    }
}
