//! `nopedb-raft local`: a cluster of processes on this machine.
//!
//! Each node stops when its standard input ends. So none outlives this process, however it dies.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;
use tokio::task::JoinSet;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for the nodes' folders. Give the same one again to go on with its data
    dir: PathBuf,
    /// The port of node 1. Nodes 2 and 3 take the next two
    #[arg(long, default_value_t = 7001, value_parser = clap::value_parser!(u16).range(1..=65533))]
    port: u16,
}

pub async fn run(Arguments { dir, port }: Arguments, stop: impl Future<Output = ()>) -> Result<()> {
    let nodes = [1, 2, 3].map(|id| (id, format!("127.0.0.1:{}", port + (id - 1))));
    let members = nodes.each_ref().map(|(id, address)| format!("{id}={address}")).join(",");
    let name = cluster_name(&dir).with_context(|| format!("cannot use {dir:?}"))?;
    let (mut inputs, mut exits) = (Vec::new(), JoinSet::new());
    for (id, address) in nodes {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--stop-with-stdin", "--id", &id.to_string(), "--listen", &address]);
        command.args(["--members", &members, "--cluster", &name, "--"]).arg(dir.join(id.to_string()));
        let mut child = command.stdin(Stdio::piped()).spawn().context("cannot start a node")?;
        inputs.push(child.stdin.take());
        exits.spawn(async move { (id, child.wait().await) });
    }
    let result = tokio::select! {
        biased;
        () = stop => Ok(()),
        result = supervise(&mut exits) => result,
    };
    drop(inputs);
    exits.join_all().await;
    result
}

/// Every local cluster has the same members, so each gets a random name, which is kept in its folder.
fn cluster_name(dir: &Path) -> std::io::Result<String> {
    let path = dir.join("cluster");
    if !path.exists() {
        std::fs::create_dir_all(dir)?;
        std::fs::write(&path, fastrand::u64(..).to_string())?;
    }
    std::fs::read_to_string(path)
}

/// Killing a node is what this cluster is for, so only one that fails by itself stops the others.
async fn supervise(exits: &mut JoinSet<(u16, std::io::Result<std::process::ExitStatus>)>) -> Result<()> {
    while let Some(exit) = exits.join_next().await {
        let (id, status) = exit?;
        let status = status?;
        ensure!(status.code().is_none_or(|code| code == 0), "node {id} has failed, so all are stopped");
        log::info!("node {id} has stopped ({status})");
    }
    bail!("every node has stopped")
}
