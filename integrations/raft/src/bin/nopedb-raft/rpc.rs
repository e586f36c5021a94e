//! Answering other nodes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nopedb_raft::codec::encode;
use nopedb_raft::store::{Incoming, Types};
use openraft::raft::StreamAppendResult;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::message::Message;
use crate::node::Node;

/// A snapshot that has had no chunk for this long is removed. It covers the sender's checkpoint.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);

pub struct Responder {
    node: Arc<Node>,
    transfer: Mutex<Option<Transfer>>,
}

struct Transfer {
    id: u64,
    incoming: Incoming,
    last_heard: Instant,
}

impl Responder {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, transfer: Mutex::default() }
    }

    pub async fn answer(&self, message: Message) -> Result<Vec<u8>> {
        let raft = &self.node.raft;
        let encoded = match message {
            Message::Append(request) => {
                let result: StreamAppendResult<Types> = raft.append_entries(request).await?.map_err(Into::into);
                encode(&result)
            }
            Message::Vote(request) => encode(&raft.vote(request).await?),
            Message::PreVote(request) => encode(&raft.pre_vote(request).await?),
            Message::TransferLeader(request) => encode(&raft.handle_transfer_leader(request).await?),
            Message::IsInitialized => encode(&raft.is_initialized().await?),
            Message::Forward(call) => encode(&self.node.lead(call).await),
            Message::BeginSnapshot { transfer: id } => {
                let mut slot = self.transfer.lock().await;
                let (old, state) = (slot.take(), self.node.state.clone());
                spawn_blocking(|| drop(old));
                let incoming = spawn_blocking(move || state.receive()).await??;
                *slot = Some(Transfer { id, incoming, last_heard: Instant::now() });
                encode(&())
            }
            Message::Chunk { transfer: id, chunk } => {
                let mut slot = self.transfer.lock().await;
                let mut incoming = take(&mut slot, id)?;
                let incoming = spawn_blocking(move || incoming.write(&chunk).map(|()| incoming)).await??;
                *slot = Some(Transfer { id, incoming, last_heard: Instant::now() });
                encode(&())
            }
            Message::InstallSnapshot { transfer: id, vote } => {
                let incoming = take(&mut *self.transfer.lock().await, id)?;
                let snapshot = spawn_blocking(|| incoming.finish()).await??;
                // A sender that was deposed may have applied its successor's entries, at which openraft would panic.
                let is_senders = snapshot.meta.last_log_id.is_some_and(|last| last.leader_id <= vote.leader_id);
                ensure!(vote.committed && is_senders, "the snapshot is not from the leader that sent it");
                let response = raft.install_full_snapshot(vote, snapshot).await?;
                log::info!("node {}: received a snapshot", self.node.id);
                encode(&response)
            }
        };
        Ok(encoded?)
    }

    /// It never returns.
    pub async fn remove_abandoned_snapshots(&self) -> anyhow::Error {
        loop {
            sleep(ABANDONED_AFTER).await;
            let abandoned = self.transfer.lock().await.take_if(|old| old.last_heard.elapsed() >= ABANDONED_AFTER);
            spawn_blocking(|| drop(abandoned));
        }
    }
}

fn take(slot: &mut Option<Transfer>, id: u64) -> Result<Incoming> {
    let transfer = slot.take_if(|transfer| transfer.id == id);
    Ok(transfer.context("this snapshot's transfer was given up")?.incoming)
}
