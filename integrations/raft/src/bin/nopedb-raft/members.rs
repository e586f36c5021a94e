//! Adding and removing nodes, on the leader. Repeating a call that was cut short completes it.

use std::collections::BTreeSet;

use nopedb_raft::store::{LeaderError, Raft, Reply, Types};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::{BasicNode, ChangeMembers, Membership};

use crate::message::{Answer, Message};
use crate::peers::{Peers, SHORT_TIMEOUT};

/// The node gets its vote only once it has caught up, so that it never holds a majority up.
pub async fn add(raft: &Raft, peers: &Peers, id: u64, address: String) -> Result<Answer, LeaderError> {
    match membership(raft).get_node(&id) {
        Some(member) if member.addr == address => {}
        Some(member) => return Ok(Answer::Rejected(format!("node {id} is a member already, at {}", member.addr))),
        // The log of another cluster could pass for a part of ours.
        None => match peers.peer(id, &address).send(&Message::IsInitialized, SHORT_TIMEOUT).await {
            Ok(false) => {}
            Ok(true) => return Ok(Answer::Rejected(format!("start node {id} in an empty folder, without --members"))),
            Err(error) => return Ok(Answer::Rejected(format!("cannot add {error:#}"))),
        },
    }
    if let Err(error) = raft.add_learner(id, BasicNode::new(address), true).await {
        return answer_to(error);
    }
    change(raft, ChangeMembers::AddVoterIds(BTreeSet::from([id]))).await
}

pub async fn remove(raft: &Raft, id: u64) -> Result<Answer, LeaderError> {
    let is_learner = membership(raft).non_write_voter_ids().any(|learner| learner == id);
    let ids = BTreeSet::from([id]);
    change(raft, if is_learner { ChangeMembers::RemoveNodes(ids) } else { ChangeMembers::RemoveVoters(ids) }).await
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
        RaftError::APIError(ClientWriteError::ChangeMembershipError(cause)) => Ok(Answer::Rejected(cause.to_string())),
        other => Err(other.into()),
    }
}
