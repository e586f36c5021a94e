//! A running node: its storage, its way to the leader, and its upkeep.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nopedb::{Compression, Db, Filter, Resources};
use nopedb_raft::store::{self, LeaderError, Raft, StateMachine};
use nopedb_raft::{LogReader, LogStore};
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Config, LogIdOptionExt, SnapshotPolicy};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::identity::Identity;
use crate::members;
use crate::message::{Answer, Call};
use crate::peers::Peers;
use crate::security::Security;

/// How long a call may wait for a leader and a majority.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(50);
const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);

pub struct Node {
    pub identity: Arc<Identity>,
    pub raft: Raft,
    pub state: StateMachine,
    peers: Peers,
    log_db: Db,
    log: LogReader,
}

impl Node {
    pub async fn open(
        dir: &Path,
        id: u64,
        security: Arc<Security>,
        memory: usize,
        election_timeout: Duration,
    ) -> Result<Self> {
        let options = Db::options().resources(&Resources::with_memory(memory));
        // The log is read in order and soon purged, so nothing is gained by work on its tables.
        let log_options = options.clone().separate_values(false).filter(Filter::None).compression(Compression::None);
        let log_db = log_options.open(dir.join("log"))?;
        let identity = Arc::new(Identity::load(&log_db, id, &dir.join("state"))?);
        let peers = Peers::new(identity.clone(), security);
        let log_store = LogStore::open(&log_db, "raft")?;
        let (log, state) = (log_store.reader(), StateMachine::open(dir.join("state"), options)?);
        let config = Arc::new(config(election_timeout).validate()?);
        let raft = Raft::new(id, config, peers.clone(), log_store, state.clone()).await?;
        Ok(Self { identity, raft, state, peers, log_db, log })
    }

    /// Founds a cluster, unless this node belongs to one.
    pub async fn initialize(&self, name: &str, members: BTreeMap<u64, BasicNode>) -> Result<()> {
        if !self.raft.is_initialized().await? {
            self.identity.found(name, &members)?;
            // If every founder stood for election, the first leader would often be deposed at once.
            if members.keys().next() == Some(&self.identity.node) {
                self.raft.initialize(members).await?;
            }
        }
        Ok(())
    }

    pub async fn close(&self) -> Result<()> {
        self.raft.shutdown().await?;
        self.state.db().await.close()?;
        Ok(self.log_db.close()?)
    }

    /// Has the leader answer `call`, whichever node that is or becomes.
    pub async fn call(&self, call: Call) -> Result<Answer, LeaderError> {
        let (mut metrics, deadline) = (self.raft.server_metrics(), Instant::now() + CALL_TIMEOUT);
        while Instant::now() < deadline {
            let leader = metrics.borrow_watched().current_leader;
            let result = tokio::select! {
                biased;
                result = self.call_at(leader, call.clone()) => result,
                // A leader that is cut off or paused would never answer.
                _ = metrics.wait_until(|now| now.current_leader != leader) => Err(LeaderError::InDoubt),
                () = sleep_until(deadline), if !call.is_slow() => break,
            };
            match result {
                Err(LeaderError::NotLeader) => {}
                Err(LeaderError::InDoubt) if call.is_repeatable() => {}
                result => return result,
            }
            let _ = timeout(RETRY_DELAY, metrics.wait_until(|now| now.current_leader != leader)).await;
        }
        Err(LeaderError::InDoubt)
    }

    async fn call_at(&self, leader: Option<u64>, call: Call) -> Result<Answer, LeaderError> {
        let leader = leader.ok_or(LeaderError::NotLeader)?;
        if leader == self.identity.node {
            return self.lead(call).await;
        }
        let members = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let address = &members.get_node(&leader).ok_or(LeaderError::NotLeader)?.addr;
        self.peers.peer(leader, address).forward(call).await
    }

    /// Answers `call` if this node is the leader.
    pub async fn lead(&self, call: Call) -> Result<Answer, LeaderError> {
        match call {
            Call::Get { key } => store::linearizable_get(&self.raft, &self.state, &key).await.map(Answer::Value),
            Call::Write { id, command } => store::write(&self.raft, id, command).await.map(Answer::Reply),
            // Boxed, so that their large futures do not weigh on every other call.
            Call::AddNode { id, address } => Box::pin(members::add(&self.raft, &self.peers, id, address)).await,
            Call::RemoveNode { id } => Box::pin(members::remove(&self.raft, &self.peers, id)).await,
        }
    }

    /// Logs each new leader. Returns only when Raft has stopped, with the cause.
    pub async fn watch(&self) -> Result<()> {
        let (mut metrics, mut leader) = (self.raft.server_metrics(), None);
        while let Ok(now) = metrics.wait_until(|now| now.current_leader.is_some_and(|id| Some(id) != leader)).await {
            leader = now.current_leader;
            log::info!("node {}: node {} leads", self.identity.node, leader.unwrap_or_default());
        }
        let cause = self.raft.metrics().borrow_watched().running_state.clone().err();
        Err(cause.map_or_else(|| anyhow::anyhow!("Raft has stopped"), Into::into))
    }

    /// Has the leader move time on. It never returns.
    pub async fn keep_time(&self) -> Result<()> {
        loop {
            sleep(UPKEEP_INTERVAL).await;
            if self.raft.is_leader() {
                // After a failure the next round, or the next leader, does it.
                let _ = timeout(CALL_TIMEOUT, store::tick(&self.raft, &self.state)).await;
            }
        }
    }

    /// Purges the older half of the log whenever it is over `max_bytes`. Returns only on a failure.
    pub async fn purge_log(&self, max_bytes: u64) -> Result<()> {
        loop {
            sleep(UPKEEP_INTERVAL).await;
            let log = self.log.clone();
            // Whoever gets a snapshot needs the entries behind it, or would have to start again.
            if tokio::task::spawn_blocking(move || log.size()).await?? <= max_bytes || self.peers.is_sending_snapshot()
            {
                continue;
            }
            let metrics = self.raft.metrics().borrow_watched().clone();
            let middle = metrics.purged.next_index().midpoint(metrics.last_applied.next_index());
            // openraft purges no further than the last snapshot, so this round's is for the next.
            self.raft.trigger().purge_log(middle).await?;
            self.raft.trigger().snapshot().await?;
        }
    }

    pub async fn status(&self) -> serde_json::Value {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let members = metrics.membership_config.membership();
        let addresses = |ids: Vec<u64>| -> BTreeMap<u64, &str> {
            ids.into_iter().filter_map(|id| Some((id, members.get_node(&id)?.addr.as_str()))).collect()
        };
        let state_db = self.state.db().await;
        let (log, state) = (self.log_db.stats(), state_db.stats());
        serde_json::json!({
            "id": self.identity.node,
            "cluster": self.identity.cluster(),
            "pid": std::process::id(),
            "leader": metrics.current_leader,
            "term": metrics.current_term,
            "voters": addresses(members.voter_ids().collect()),
            "learners": addresses(members.non_write_voter_ids().collect()),
            "applied": metrics.last_applied.index(),
            "purged": metrics.purged.index(),
            "syncs": log.syncs + state.syncs,
            "log_bytes": log.disk_bytes,
            "state_bytes": state.disk_bytes,
            "problem": self.log_db.health().and(state_db.health()).err().map(|error| error.to_string()),
        })
    }
}

fn config(election_timeout: Duration) -> Config {
    // A follower waits out the leader's lease, which is the maximum below, and then a time between the two.
    let millis = election_timeout.as_millis() as u64;
    Config {
        heartbeat_interval: millis / 10,
        election_timeout_min: millis / 3,
        election_timeout_max: millis * 2 / 3,
        enable_pre_vote: Some(true),
        // The log store bounds a request by its bytes.
        max_payload_entries: 4096,
        backoff: Some("50ms ...500ms".into()),
        // `purge_log` goes by bytes, which these policies cannot.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}
