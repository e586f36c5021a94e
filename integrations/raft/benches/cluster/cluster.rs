//! Three processes of either system, with its default settings. Both sync every write.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::ports::free_ports;

/// The default, given so that it can be printed.
pub const MEMORY: &str = "256MiB";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum System {
    Nopedb,
    Etcd,
}

/// Its nodes are numbered from 0.
pub struct Cluster {
    pub system: System,
    founders: u16,
    first_port: u16,
    processes: [Option<Child>; 3],
    dir: TempDir,
}

impl Cluster {
    pub fn start(system: System, founders: u16) -> Result<Self> {
        // The system's temporary folder may be in memory, where a sync is free.
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let mut cluster = Self { system, founders, first_port: free_ports(6), processes: Default::default(), dir };
        (0..founders).try_for_each(|node| cluster.start_node(node))?;
        Ok(cluster)
    }

    pub fn start_node(&mut self, node: u16) -> Result<()> {
        let mut command = match self.system {
            System::Nopedb => self.nopedb(node),
            System::Etcd => self.etcd(node),
        };
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn();
        self.processes[node as usize] = Some(child.with_context(|| format!("cannot start {:?}", self.system))?);
        Ok(())
    }

    fn nopedb(&self, node: u16) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nopedb-raft"));
        command.arg("serve").arg(self.folder(node)).args(["--id", &node.to_string(), "--listen", &self.address(node)]);
        command.args(["--memory", MEMORY]);
        if node < self.founders {
            command.args((0..self.founders).map(|node| format!("--members={node}={}", self.address(node))));
        }
        command
    }

    fn etcd(&self, node: u16) -> Command {
        let (client_url, peer_url) = (format!("http://{}", self.address(node)), |node| self.address(node + 3));
        let members = Vec::from_iter((0..self.founders).map(|node| format!("{node}=http://{}", peer_url(node))));
        let peer_url = format!("http://{}", peer_url(node));
        let mut command = Command::new("etcd");
        command.args(["--name", &node.to_string(), "--data-dir"]).arg(self.folder(node));
        command.args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url]);
        command.args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url]);
        command.args(["--initial-cluster", &members.join(","), "--logger=zap", "--log-level=error"]);
        command
    }

    pub async fn kill(&mut self, node: u16) -> Result<()> {
        Ok(self.processes[node as usize].take().context("the node is not running")?.kill().await?)
    }

    pub fn address(&self, node: u16) -> String {
        format!("127.0.0.1:{}", self.first_port + node)
    }

    fn folder(&self, node: u16) -> PathBuf {
        self.dir.path().join(node.to_string())
    }

    /// The most that the process has had resident, in MiB. It takes Linux.
    pub fn peak_memory(&self, node: u16) -> Result<u64> {
        let pid = self.processes[node as usize].as_ref().and_then(Child::id).context("the node is not running")?;
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the node has exited")?;
        Ok(kib.trim_end_matches("kB").trim().parse::<u64>()? >> 10)
    }

    /// In MiB.
    pub fn disk(&self, node: u16) -> u64 {
        disk_bytes(&self.folder(node)) >> 20
    }
}

fn disk_bytes(path: &Path) -> u64 {
    let inside: u64 = path.read_dir().into_iter().flatten().flatten().map(|entry| disk_bytes(&entry.path())).sum();
    inside + path.metadata().map_or(0, |metadata| metadata.blocks() * 512)
}
