//! Adding and removing nodes, on the leader. Repeating a call that was cut short completes it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use nopedb_raft::store::{LeaderError, Raft, Reply, Types};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ChangeMembershipError, ClientWriteError, RaftError};
use openraft::{BasicNode, ChangeMembers, LogIdOptionExt, Membership};
use tokio::time::{Instant, sleep};

use crate::message::{Answer, Message};
use crate::peers::{Peer, Peers, SHORT_TIMEOUT};

/// A new node has caught up once it is less than this far behind.
const MAX_LAG: Duration = Duration::from_millis(200);
/// The wait for a new node ends when that has not answered for this long.
const MAX_SILENCE: Duration = Duration::from_secs(20);

/// The node gets its vote only once it has caught up, so that it never holds a majority up.
pub async fn add(raft: &Raft, peers: &Peers, id: u64, address: String) -> Result<Answer, LeaderError> {
    let peer = peers.peer(id, &address);
    match membership(raft).get_node(&id) {
        Some(member) if member.addr == address => {}
        Some(member) => return Ok(Answer::Rejected(format!("node {id} is a member already, at {}", member.addr))),
        None => match peer.send(&Message::Join, SHORT_TIMEOUT).await {
            Ok(true) => {}
            Ok(false) => return Ok(Answer::Rejected(format!("node {id} has a log; start it in an empty folder"))),
            Err(error) => return Ok(Answer::Rejected(format!("cannot add {error:#}"))),
        },
    }
    if let Err(error) = raft.add_learner(id, BasicNode::new(address), false).await {
        return answer_to(error);
    }
    if !catches_up(raft, id, &peer).await? {
        return Ok(Answer::Rejected(format!("node {id} does not answer; add it again once it runs, or remove it")));
    }
    change(raft, ChangeMembers::AddVoterIds(BTreeSet::from([id]))).await
}

async fn catches_up(raft: &Raft, id: u64, peer: &Peer) -> Result<bool, LeaderError> {
    let mut last_heard = Instant::now();
    while last_heard.elapsed() < MAX_SILENCE {
        let goal = raft.metrics().borrow_watched().last_log_index;
        sleep(MAX_LAG).await;
        let progress = raft.metrics().borrow_watched().replication.clone().ok_or(LeaderError::NotLeader)?;
        // One that has been removed meanwhile is for the next step to report.
        if progress.get(&id).is_none_or(|matched| matched.index() >= goal) {
            return Ok(true);
        }
        if peer.is_up().await {
            last_heard = Instant::now();
        }
    }
    Ok(false)
}

pub async fn remove(raft: &Raft, peers: &Peers, id: u64) -> Result<Answer, LeaderError> {
    let (members, ids) = (membership(raft), BTreeSet::from([id]));
    if members.non_write_voter_ids().any(|learner| learner == id) {
        return change(raft, ChangeMembers::RemoveNodes(ids)).await;
    }
    // A change counts as soon as it is in the log, and one that cannot be committed cannot be taken back.
    let others = members.voter_ids().filter(|&voter| voter != id);
    let others = Vec::from_iter(others.filter_map(|voter| Some(peers.peer(voter, &members.get_node(&voter)?.addr))));
    let up = join_all(others.iter().map(Peer::is_up)).await.into_iter().filter(|&is_up| is_up).count();
    if up <= others.len() / 2 {
        return Ok(Answer::Rejected(format!("{up} of the {} other voters answer, which is no majority", others.len())));
    }
    change(raft, ChangeMembers::RemoveVoters(ids)).await
}

fn membership(raft: &Raft) -> Membership<u64, BasicNode> {
    raft.server_metrics().borrow_watched().membership_config.membership().clone()
}

async fn change(raft: &Raft, change: ChangeMembers<u64, BasicNode>) -> Result<Answer, LeaderError> {
    // A change has two steps. On a task of its own it takes both, even if the client goes away.
    let raft = raft.clone();
    match tokio::spawn(async move { raft.change_membership(change, false).await }).await {
        Ok(Ok(_)) => Ok(Answer::Reply(Reply::Done)),
        Ok(Err(error)) => answer_to(error),
        Err(_) => Err(LeaderError::InDoubt),
    }
}

fn answer_to(error: RaftError<Types, ClientWriteError<Types>>) -> Result<Answer, LeaderError> {
    match error {
        // Another change is not committed yet. The caller tries again, as it does while there is no leader.
        RaftError::APIError(ClientWriteError::ChangeMembershipError(ChangeMembershipError::InProgress(_))) => {
            Err(LeaderError::NotLeader)
        }
        RaftError::APIError(ClientWriteError::ChangeMembershipError(cause)) => Ok(Answer::Rejected(cause.to_string())),
        other => Err(other.into()),
    }
}
