//! Real nodes on loopback.

mod client;
mod cluster;
mod ports;
mod proxy;

use std::time::Duration;

pub use client::Client;
pub use cluster::Cluster;
pub use ports::free_ports;
use tokio::process::Command;

pub fn nopedb_raft() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nopedb-raft"));
    command.kill_on_drop(true);
    command
}

/// Polls until `probe` has a result. The limit only turns a hang into a failure.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            if let Some(result) = probe().await {
                return result;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), polling).await.unwrap_or_else(|_| panic!("never came: {what}"))
}
