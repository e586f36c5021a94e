//! A Raft log in one keyspace.
//!
//! 1. An append puts its entries in the tail, where readers find them at once, and queues them for the writer.
//! 2. The writer commits all that is queued as one synced batch, and then tells openraft.
//! 3. Votes, truncations and purges take the same queue, and their calls wait for the sync.
//!
//! Invariant: the keyspace holds the result of a prefix of the calls, so no crash leaves a hole.

mod keys;
mod reader;
mod tail;
mod writer;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use nopedb::{Db, Durability};
use openraft::async_runtime::MpscSender;
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{LogIdOf, MpscSenderOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, OptionalSend, RaftTypeConfig};
pub use reader::LogReader;
use writer::{Edit, Job};

use crate::codec::{decode_stored, encode};

/// Past this many calls that await their sync, an append waits too.
const QUEUED_CALLS: usize = 256;

/// openraft's log and vote, for any type configuration.
///
/// ```
/// # use openraft::type_config::TypeConfigExt;
/// openraft::declare_raft_types!(Types: D = String, R = ());
/// # Types::run(async {
/// # let dir = tempfile::tempdir()?;
/// let db = nopedb::Db::options().separate_values(false).open(&dir)?;
/// let log = nopedb_raft::LogStore::<Types>::open(&db, "group-1")?; // for `Raft::new`
/// # Ok::<(), std::io::Error>(())
/// # }).unwrap();
/// ```
///
/// It does not save the committed position. A state machine that restarts behind catches up once there is a leader.
pub struct LogStore<C: RaftTypeConfig> {
    reader: LogReader,
    jobs: MpscSenderOf<C, Job<C>>,
}

impl<C: RaftTypeConfig> LogStore<C> {
    /// The log in the keyspace called `name`, which nothing else may write to. Call it on `C`'s runtime.
    ///
    /// Its writes are synced whatever the durability of `db`, and the logs of one database share their syncs.
    /// Without [`separate_values(false)`](nopedb::Options::separate_values), a large entry costs a second sync.
    pub fn open(db: &Db, name: &str) -> io::Result<Self> {
        let db = db.with_durability(Durability::Synced);
        let keyspace = db.keyspace(name)?;
        let reader = LogReader { keyspace: keyspace.clone(), tail: Arc::default() };
        let (jobs, queue) = C::mpsc(QUEUED_CALLS);
        // The task ends when this store is dropped.
        drop(C::spawn(writer::run::<C>(db, keyspace, reader.tail.clone(), queue)));
        Ok(Self { reader, jobs })
    }

    /// A reader, which stays usable after openraft has taken the store.
    pub fn reader(&self) -> LogReader {
        self.reader.clone()
    }

    async fn submit(&self, edit: Edit, on_synced: IOFlushed<C>) -> io::Result<()> {
        self.jobs.send(Job { edit, on_synced }).await.map_err(|_| writer_stopped())
    }

    async fn commit(&self, edit: Edit) -> io::Result<()> {
        let (sender, synced) = C::oneshot();
        self.submit(edit, IOFlushed::signal(sender)).await?;
        synced.await.map_err(|_| writer_stopped())?
    }
}

fn writer_stopped() -> io::Error {
    io::Error::other("the Raft log takes no more writes, because an earlier one failed")
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<C>> {
        let last_purged_log_id: Option<LogIdOf<C>> = decode_stored(self.reader.keyspace.get(keys::PURGED)?)?;
        let last_log_id = self.reader.last_entry::<C>()?.map(|entry| entry.log_id()).or(last_purged_log_id.clone());
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader()
    }

    async fn save_vote(&mut self, vote: &VoteOf<C>) -> io::Result<()> {
        self.commit(Edit::SaveVote(encode(vote)?)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<C>) -> io::Result<()>
    where
        I: IntoIterator<Item = C::Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let encoded = entries.into_iter().map(|entry| Ok((entry.index(), Bytes::from(encode(&entry)?))));
        let encoded: Vec<_> = encoded.collect::<io::Result<_>>()?;
        self.reader.tail.lock().extend(&encoded);
        self.submit(Edit::Append(encoded), callback).await
    }

    async fn truncate_after(&mut self, last_log_id: Option<LogIdOf<C>>) -> io::Result<()> {
        let from = last_log_id.next_index();
        // The tail goes first here and last in a purge, so that a reader never meets a hole between the two.
        self.reader.tail.lock().retain(..from);
        self.commit(Edit::Truncate { from }).await
    }

    async fn purge(&mut self, log_id: LogIdOf<C>) -> io::Result<()> {
        let through = log_id.index();
        self.commit(Edit::Purge { through, log_id: encode(&log_id)? }).await?;
        self.reader.tail.lock().retain(through + 1..);
        Ok(())
    }
}
