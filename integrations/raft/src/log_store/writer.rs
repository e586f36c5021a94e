//! The task that writes a log. It has one batch in flight, so a write that fails is followed by no other.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use nopedb::{Batch, Db, Keyspace};
use openraft::RaftTypeConfig;
use openraft::async_runtime::MpscReceiver;
use openraft::storage::IOFlushed;
use openraft::type_config::alias::MpscReceiverOf;

use super::keys;
use super::tail::{SharedTail, size_of};

/// A batch takes no further call once it has this size.
const BATCH_BYTES: usize = 8 << 20;

pub(super) struct Job<C: RaftTypeConfig> {
    pub(super) edit: Edit,
    pub(super) on_synced: IOFlushed<C>,
}

pub(super) enum Edit {
    Append(Vec<(u64, Bytes)>),
    SaveVote(Vec<u8>),
    Truncate { from: u64 },
    Purge { through: u64, log_id: Vec<u8> },
}

impl Edit {
    /// Returns the size of the entries that it appends.
    fn add_to(self, batch: &mut Batch, keyspace: &Keyspace) -> usize {
        match self {
            Self::Append(entries) => {
                entries.iter().for_each(|(index, entry)| batch.put_in(keyspace, keys::entry(*index), entry));
                return size_of(&entries);
            }
            Self::SaveVote(vote) => batch.put_in(keyspace, keys::VOTE, vote),
            Self::Truncate { from } => batch.delete_range_in(keyspace, keys::entries(from..u64::MAX)),
            Self::Purge { through, log_id } => {
                batch.put_in(keyspace, keys::PURGED, log_id);
                batch.delete_range_in(keyspace, keys::entries(0..through + 1));
            }
        }
        0
    }
}

pub(super) async fn run<C: RaftTypeConfig>(
    db: Db,
    keyspace: Keyspace,
    tail: Arc<SharedTail>,
    mut queue: MpscReceiverOf<C, Job<C>>,
) {
    while let Some(first) = queue.recv().await {
        let mut batch = Batch::new();
        let mut bytes = first.edit.add_to(&mut batch, &keyspace);
        let mut callbacks = vec![first.on_synced];
        while bytes < BATCH_BYTES
            && let Ok(job) = queue.try_recv()
        {
            bytes += job.edit.add_to(&mut batch, &keyspace);
            callbacks.push(job.on_synced);
        }
        // This waits on nopedb's commit ticket, with every other write to the database.
        let result = db.write_async(batch).await;
        for callback in callbacks {
            callback.io_completed(result.clone().map_err(io::Error::from));
        }
        if result.is_err() {
            return;
        }
        tail.lock().note_synced(bytes);
    }
}
