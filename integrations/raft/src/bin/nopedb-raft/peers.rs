//! Sending to other nodes: openraft's network, over a pool of HTTP connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::header::AUTHORIZATION;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use nopedb_raft::codec::{decode, encode};
use nopedb_raft::store::{Chunk, LeaderError, Outgoing, Snapshot, Types};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::identity::{FORMAT, Identity};
use crate::message::{Answer, Call, MAX_MESSAGE_BYTES, Message};
use crate::security::Security;

/// For a message without data.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(2);
/// For one whose data must be synced.
const DATA_TIMEOUT: Duration = Duration::from_secs(10);
/// A snapshot's install gets this much more for each chunk, which the receiver reads back.
const VERIFY_TIMEOUT: Duration = Duration::from_millis(200);
/// Less than a server keeps an idle connection, so that none is closed under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long news of a commit waits for entries to travel with.
const COMMIT_DELAY: Duration = Duration::from_millis(2);
/// While entries keep coming, a follower hears of commits only this often, and so applies them in batches.
const COMMIT_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Peers {
    identity: Arc<Identity>,
    security: Arc<Security>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// Read-locked by each snapshot that is being sent.
    transfers: Arc<tokio::sync::RwLock<()>>,
}

pub struct Peer {
    peers: Peers,
    id: u64,
    address: String,
    /// So that a failure is logged once, and not at each retry.
    is_failing: AtomicBool,
    commit_sent_at: Instant,
}

impl Peers {
    pub fn new(identity: Arc<Identity>, security: Arc<Security>) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(SHORT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new().with_tls_config(security.client_config.clone());
        let connector = connector.https_or_http().enable_http1().wrap_connector(tcp);
        let mut client = Client::builder(TokioExecutor::new());
        let client = client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(connector);
        Self { identity, security, client, transfers: Arc::default() }
    }

    pub fn peer(&self, id: u64, address: &str) -> Peer {
        Peer {
            peers: self.clone(),
            id,
            address: address.into(),
            is_failing: false.into(),
            commit_sent_at: Instant::now(),
        }
    }

    pub fn is_sending_snapshot(&self) -> bool {
        self.transfers.try_write().is_err()
    }
}

impl Peer {
    pub async fn send<T: DeserializeOwned>(&self, message: &Message, limit: Duration) -> Result<T> {
        let answer = timeout(limit, self.exchange(message)).await.context("no answer in time").flatten();
        answer.and_then(|bytes| Ok(decode(&bytes)?)).with_context(|| format!("node {} at {}", self.id, self.address))
    }

    pub async fn is_up(&self) -> bool {
        self.send::<()>(&Message::Ping, SHORT_TIMEOUT).await.is_ok()
    }

    /// It has no time limit of its own.
    pub async fn forward(&self, call: Call) -> Result<Answer, LeaderError> {
        match self.send(&Message::Forward(call), Duration::MAX).await {
            Ok(answer) => answer,
            Err(error) if error.downcast_ref().is_some_and(legacy::Error::is_connect) => Err(LeaderError::NotLeader),
            Err(_) => Err(LeaderError::InDoubt),
        }
    }

    async fn exchange(&self, message: &Message) -> Result<Bytes> {
        let Peers { identity, security, client, .. } = &self.peers;
        let cluster = identity.cluster().context("this node belongs to no cluster")?;
        let path = format!("/raft/{FORMAT}/{cluster}/{}?from={}", self.id, identity.node);
        let mut request = Request::post(security.uri(&self.address, &path)?);
        if let Some(secret) = &security.authorization {
            request = request.header(AUTHORIZATION, secret);
        }
        let response = client.request(request.body(encode(message)?.into())?).await?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_MESSAGE_BYTES).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
        ensure!(status.is_success(), "{status}: {:?}", String::from_utf8_lossy(&body[..body.len().min(500)]).trim());
        Ok(body)
    }

    /// Has openraft back off after any failure.
    fn report<T>(&self, result: Result<T>) -> Result<T, RPCError<Types>> {
        let was_failing = self.is_failing.swap(result.is_err(), Ordering::Relaxed);
        result.map_err(|error| {
            if !was_failing {
                log::warn!("node {}: {error:#}", self.peers.identity.node);
            }
            Unreachable::from_string(error).into()
        })
    }

    async fn send_snapshot(&self, vote: VoteOf<Types>, snapshot: Snapshot) -> Result<SnapshotResponse<Types>> {
        // A node that is down fails here, before it has cost a checkpoint.
        let transfer = fastrand::u64(..);
        self.send::<()>(&Message::BeginSnapshot { transfer, vote }, DATA_TIMEOUT).await?;
        let _transfer = self.peers.transfers.read().await;
        log::info!("node {}: sending a snapshot to node {}", self.peers.identity.node, self.id);
        let mut outgoing = spawn_blocking(|| snapshot.into_chunks()).await??;
        let mut install_timeout = 6 * DATA_TIMEOUT;
        while let Some((chunk, rest)) = next_chunk(outgoing).await? {
            self.send::<()>(&Message::Chunk { transfer, chunk }, DATA_TIMEOUT).await?;
            outgoing = rest;
            install_timeout += VERIFY_TIMEOUT;
        }
        self.send(&Message::InstallSnapshot { transfer, vote }, install_timeout).await
    }
}

/// Reads on another thread, where it also removes the checkpoint after its last chunk.
async fn next_chunk(mut outgoing: Outgoing) -> Result<Option<(Chunk, Outgoing)>> {
    spawn_blocking(move || Ok(outgoing.next_chunk()?.map(|chunk| (chunk, outgoing)))).await?
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, target: u64, node: &BasicNode) -> Peer {
        self.peer(target, &node.addr)
    }
}

type RpcResult<T> = Result<T, RPCError<Types>>;

// openraft's time limits are a heartbeat long, which one slow sync would pass, so these calls have their own.
impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Snapshot;

    async fn append_entries(
        &mut self,
        mut request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        if request.entries.is_empty() || self.commit_sent_at.elapsed() >= COMMIT_INTERVAL {
            self.commit_sent_at = Instant::now();
        } else {
            request.leader_commit = None;
        }
        let limit = if request.entries.is_empty() { SHORT_TIMEOUT } else { DATA_TIMEOUT };
        let result: StreamAppendResult<Types> = self.report(self.send(&Message::Append(request), limit).await)?;
        Ok(result.map_err(Into::into))
    }

    /// Each commit makes a request without entries, which would hold up the next write for a round trip. The request
    /// after it says all that it does. A heartbeat is the only request of its stream, and so does not wait.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let merged = stream::unfold(requests.fuse(), async |mut requests| {
            let mut request = requests.next().await?;
            if request.entries.is_empty()
                && let Ok(Some(next)) = timeout(COMMIT_DELAY, requests.next()).await
            {
                request = next;
            }
            Some((request, requests))
        });
        stream_append_sequential(self, Box::pin(merged), option)
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.report(self.send(&Message::Vote(request), SHORT_TIMEOUT).await)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.report(self.send(&Message::PreVote(request), SHORT_TIMEOUT).await)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        self.report(self.send(&Message::TransferLeader(request), SHORT_TIMEOUT).await)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Snapshot>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot.snapshot) => Ok(self.report(sent)?),
        }
    }
}
