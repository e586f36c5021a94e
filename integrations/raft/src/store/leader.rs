//! The calls that only a leader can serve.

use std::{fmt, io};

use bytes::Bytes;
use openraft::ReadPolicy;
use openraft::errors::{ClientWriteError, RaftError};
use serde::{Deserialize, Serialize};

use super::{Command, Raft, Reply, Request, Stamp, StateMachine, Types};

/// Why a call got no answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeaderError {
    /// This node does not lead, or cannot reach a majority. Nothing changed; ask the leader.
    NotLeader,
    /// The write may or may not take effect. Repeat it only with its id.
    InDoubt,
    /// This node's storage has failed. A write is in doubt.
    Failed(String),
}

/// Commits `command` and returns its reply. See [`Request::id`] for `id`.
pub async fn write(raft: &Raft, id: Option<Bytes>, command: Command) -> Result<Reply, LeaderError> {
    if let Err(refusal) = command.check(id.as_deref()) {
        return Ok(Reply::Refused(refusal));
    }
    Ok(raft.client_write(Request { id, stamp: Stamp::now(), command }).await?.data)
}

/// The value of `key` after every write that has been answered. A majority confirms each call; no clock is trusted.
pub async fn linearizable_get(raft: &Raft, state: &StateMachine, key: &[u8]) -> Result<Option<Bytes>, LeaderError> {
    loop {
        raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(|error| match error {
            RaftError::APIError(_) => LeaderError::NotLeader,
            RaftError::Fatal(cause) => LeaderError::Failed(cause.to_string()),
        })?;
        let Some((row, clock)) = state.live_row(key).await? else { return Ok(None) };
        if row.is_live(clock.after(Stamp::now())) {
            return Ok(Some(row.value));
        }
        // Its time is up, but the log must say so first. Otherwise the next leader could bring the row back.
        write(raft, None, Command::Tick).await?;
    }
}

/// Moves log time on and removes all that has expired. It writes nothing while no row has a deadline.
pub async fn tick(raft: &Raft, state: &StateMachine) -> Result<(), LeaderError> {
    while state.applied().deadlines > 0 && write(raft, None, Command::Tick).await? == Reply::MoreExpired {}
    Ok(())
}

impl From<RaftError<Types, ClientWriteError<Types>>> for LeaderError {
    fn from(error: RaftError<Types, ClientWriteError<Types>>) -> Self {
        match error {
            RaftError::APIError(ClientWriteError::ForwardToLeader(_)) => Self::NotLeader,
            RaftError::APIError(_) => Self::InDoubt,
            RaftError::Fatal(cause) => Self::Failed(cause.to_string()),
        }
    }
}

impl From<io::Error> for LeaderError {
    fn from(cause: io::Error) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl fmt::Display for LeaderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotLeader => "this node does not lead a majority",
            Self::InDoubt => "no majority answered in time, so a write may or may not take effect",
            Self::Failed(cause) => cause,
        })
    }
}

impl std::error::Error for LeaderError {}
