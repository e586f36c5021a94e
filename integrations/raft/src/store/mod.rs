//! A replicated key-value store: the state machine to give to openraft, and the commands that it applies.
//!
//! On the leader, [`write()`] and [`linearizable_get`] serve clients, and [`tick`] is due about twice a second.
//! [`StateMachine::get`] reads from any node alone.

mod changes;
mod clock;
mod command;
mod folder;
mod layout;
mod leader;
mod machine;
mod snapshot;

pub use clock::Stamp;
pub use command::{
    Command, MAX_BATCH_WRITES, MAX_COMMAND_BYTES, MAX_ID_BYTES, MAX_KEY_BYTES, RETRY_WINDOW, Refusal, Reply, Request,
    Write,
};
pub use leader::{LeaderError, linearizable_get, tick, write};
pub use machine::StateMachine;
pub use snapshot::{Chunk, Incoming, Outgoing, Snapshot};

openraft::declare_raft_types!(
    /// The store's type configuration. A node has a number and an address.
    pub Types: D = Request, R = Reply, Responder<T> = openraft::impls::OneshotResponder<Self, T>
);

/// A Raft node of the store.
pub type Raft = openraft::Raft<Types, StateMachine>;

/// Runs `work` where it may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
