//! Answering other nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nopedb_raft::codec::encode;
use nopedb_raft::store::{Incoming, Types};
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::StreamAppendResult;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::message::Message;
use crate::node::Node;

/// A snapshot that has had no chunk for this long is removed. It covers the sender's checkpoint.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);
/// openraft reads all that is committed and not applied into memory at once, so appends must not run far ahead.
const MAX_BACKLOG_BYTES: usize = 4 << 20;

pub struct PeerService {
    node: Arc<Node>,
    transfer: Mutex<Option<Receiving>>,
    /// What has been appended since applying last caught up.
    backlog_bytes: AtomicUsize,
}

struct Receiving {
    id: u64,
    incoming: Incoming,
    last_heard: Instant,
}

impl PeerService {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, transfer: Mutex::default(), backlog_bytes: 0.into() }
    }

    /// `size` is that of the message as it was sent.
    pub async fn answer(&self, message: Message, size: usize) -> Result<Vec<u8>> {
        let raft = &self.node.raft;
        let encoded = match message {
            Message::Append(request) => {
                if !request.entries.is_empty() {
                    self.limit_backlog(size).await?;
                }
                let result: StreamAppendResult<Types> = raft.append_entries(request).await?.map_err(Into::into);
                encode(&result)
            }
            Message::Vote(request) => encode(&raft.vote(request).await?),
            Message::PreVote(request) => encode(&raft.pre_vote(request).await?),
            Message::TransferLeader(request) => encode(&raft.handle_transfer_leader(request).await?),
            Message::Join => encode(&!raft.is_initialized().await?),
            Message::Ping => encode(&()),
            Message::Forward(call) => encode(&self.node.lead(call).await),
            Message::BeginSnapshot { transfer: id, vote } => {
                let own_vote = raft.metrics().borrow_watched().vote;
                ensure!(vote.leader_id >= own_vote.leader_id, "the sender of the snapshot no longer leads");
                let mut slot = self.transfer.lock().await;
                let (old, state) = (slot.take(), self.node.state.clone());
                spawn_blocking(|| drop(old));
                let incoming = spawn_blocking(move || state.receive()).await??;
                *slot = Some(Receiving { id, incoming, last_heard: Instant::now() });
                encode(&())
            }
            Message::Chunk { transfer: id, chunk } => {
                let mut slot = self.transfer.lock().await;
                let mut incoming = take(&mut slot, id)?;
                let incoming = spawn_blocking(move || incoming.write(&chunk).map(|()| incoming)).await??;
                *slot = Some(Receiving { id, incoming, last_heard: Instant::now() });
                encode(&())
            }
            Message::InstallSnapshot { transfer: id, vote } => {
                let incoming = take(&mut *self.transfer.lock().await, id)?;
                let snapshot = spawn_blocking(move || incoming.finish(&vote)).await??;
                let response = raft.install_full_snapshot(vote, snapshot).await?;
                log::info!("node {}: received a snapshot", self.node.identity.node);
                encode(&response)
            }
        };
        Ok(encoded?)
    }

    async fn limit_backlog(&self, size: usize) -> Result<()> {
        if self.backlog_bytes.fetch_add(size, Ordering::Relaxed) >= MAX_BACKLOG_BYTES {
            let mut metrics = self.node.raft.data_metrics();
            let committed = metrics.borrow_watched().local_committed.index();
            metrics.wait_until(|now| now.last_applied.index() >= committed).await.ok().context("Raft has stopped")?;
            self.backlog_bytes.store(size, Ordering::Relaxed);
        }
        Ok(())
    }

    /// It never returns.
    pub async fn remove_abandoned_snapshots(&self) -> Result<()> {
        loop {
            sleep(ABANDONED_AFTER).await;
            let abandoned = self.transfer.lock().await.take_if(|old| old.last_heard.elapsed() >= ABANDONED_AFTER);
            spawn_blocking(|| drop(abandoned));
        }
    }
}

fn take(slot: &mut Option<Receiving>, id: u64) -> Result<Incoming> {
    let transfer = slot.take_if(|transfer| transfer.id == id);
    Ok(transfer.context("this snapshot's transfer was given up")?.incoming)
}
