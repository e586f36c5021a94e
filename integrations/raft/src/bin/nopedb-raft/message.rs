//! What nodes send each other, as the body of `POST /raft/FORMAT/CLUSTER/TO?from=FROM`.
//!
//! The sender is named for the sake of whatever stands between nodes, such as a proxy or a packet trace.

use bytes::Bytes;
use nopedb_raft::store::{Chunk, Command, Reply, Types};
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use openraft::type_config::alias::VoteOf;
use serde::{Deserialize, Serialize};

/// More than the largest chunk of a snapshot, or the entries of one append.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// A node receives one snapshot at a time, so this ends any other transfer.
    BeginSnapshot {
        transfer: u64,
        vote: VoteOf<Types>,
    },
    Chunk {
        transfer: u64,
        chunk: Chunk,
    },
    InstallSnapshot {
        transfer: u64,
        vote: VoteOf<Types>,
    },
    /// Has a new node adopt the sender's cluster. The answer is whether its log is empty.
    Join,
    Ping,
    /// A client's call, for the leader.
    Forward(Call),
}

/// What a client can ask of the leader.
#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    Get { key: Bytes },
    Write { id: Option<Bytes>, command: Command },
    AddNode { id: u64, address: String },
    RemoveNode { id: u64 },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Value(Option<Bytes>),
    Reply(Reply),
    /// Why the members were not changed.
    Rejected(String),
}

impl Call {
    /// Whether making it twice is as good as once.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Self::Write { id: None, .. })
    }

    /// Whether it may take as long as copying the database.
    pub fn is_slow(&self) -> bool {
        matches!(self, Self::AddNode { .. })
    }
}
