//! The state machine, as openraft drives it.
//!
//! Applying syncs nothing: the log has done that. Building a snapshot is the one sync, and openraft purges no entry
//! that a snapshot does not cover. So the log always has all that a power cut can take from here.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use nopedb::{Db, Options};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use tokio::sync::RwLock;

use super::changes::Changes;
use super::clock::LogClock;
use super::folder::{Folder, Generation};
use super::layout::{self, Applied, Row};
use super::{Incoming, MAX_KEY_BYTES, Snapshot, Types, blocking};

/// The store's rows on one node. Give a clone to openraft, and keep one to read from.
#[derive(Clone, Debug)]
pub struct StateMachine {
    folder: Arc<Folder>,
    /// A read holds this throughout, so that an install does not close the database under it.
    current: Arc<RwLock<Generation>>,
    /// It may lag the database, and is never ahead of it.
    applied: tokio::sync::watch::Sender<Applied>,
}

impl StateMachine {
    /// Opens or creates the state in `dir`. The durability of `options` plays no part.
    pub fn open(dir: impl AsRef<Path>, options: Options) -> io::Result<Self> {
        let (folder, current) = Folder::open(dir.as_ref(), options)?;
        let applied = tokio::sync::watch::Sender::new(Applied::read(&current.db.snapshot())?);
        Ok(Self { folder: Arc::new(folder), current: Arc::new(RwLock::new(current)), applied })
    }

    /// A local read: the value of `key` as far as this node has applied the log, which may be long out of date.
    pub async fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.live_row(key).await?.map(|(row, _)| row.value))
    }

    /// The database that holds the state, for its statistics or to close it. Installing a snapshot replaces it.
    pub async fn db(&self) -> Db {
        self.current.read().await.db.clone()
    }

    /// Makes room for a snapshot from another node. It blocks.
    pub fn receive(&self) -> io::Result<Incoming> {
        Incoming::new(self.folder.clone())
    }

    pub(super) fn applied(&self) -> Applied {
        *self.applied.borrow()
    }

    /// Also returns the clock by which the row is live.
    pub(super) async fn live_row(&self, key: &[u8]) -> io::Result<Option<(Row, LogClock)>> {
        if key.len() > MAX_KEY_BYTES {
            return Ok(None);
        }
        let current = self.current.read().await;
        // The clock comes first. A later one could expire a row that had been renewed in between.
        let clock = self.applied().clock;
        let row = Row::read(&current.db, &layout::user_key(key)).await?;
        Ok(row.filter(|row| row.is_live(clock)).map(|row| (row, clock)))
    }

    async fn pin(&self) -> io::Result<SnapshotOf<Types, Snapshot>> {
        Snapshot::pin(self.db().await.snapshot(), self.folder.clone())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Snapshot;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        self.pin().await.map(|snapshot| (snapshot.meta.last_log_id, snapshot.meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut changes = Changes::new(self.db().await, self.applied());
        while let Some((entry, responder)) = entries.try_next().await? {
            let reply = changes.apply(entry).await?;
            // The reply follows from the committed log, so it need not wait for the rows. A linearizable read does.
            if let Some(responder) = responder {
                responder.send(reply);
            }
        }
        self.applied.send_replace(changes.commit().await?);
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: Snapshot) -> io::Result<()> {
        if snapshot.last_log_id != meta.last_log_id {
            return Err(io::Error::other("the snapshot was given with another's position"));
        }
        let old = self.current.read().await.clone();
        let (folder, replaced) = (self.folder.clone(), old.clone());
        let new = blocking(move || folder.install(&snapshot.into_files()?, &replaced)).await?;
        let applied = Applied::read(&new.db.snapshot())?;

        let mut current = self.current.write().await;
        *current = new;
        self.applied.send_replace(applied);
        drop(current);
        let folder = self.folder.clone();
        blocking(move || folder.remove(old)).await
    }

    /// The present state, which covers every snapshot that was built.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Snapshot>>> {
        Ok(Some(self.pin().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Snapshot;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Snapshot>> {
        let current = self.current.clone().read_owned().await;
        let snapshot = Snapshot::pin(current.db.snapshot(), self.folder.clone())?;
        blocking(move || Ok(current.db.sync()?)).await?;
        Ok(snapshot)
    }
}
