//! Starting, killing, pausing and parting nodes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::proxy::{Cuts, Proxy};
use super::{Client, eventually, nopedb_raft};

struct Process {
    child: Child,
    address: SocketAddr,
    relay: JoinHandle<()>,
}

pub struct Cluster {
    processes: BTreeMap<u64, Process>,
    proxies: BTreeMap<u64, Proxy>,
    cuts: watch::Sender<Cuts>,
    founders: u64,
    pub options: Vec<String>,
    dir: TempDir,
}

impl Cluster {
    /// Starts nodes 1 to `founders`. There are addresses for nodes up to 5.
    pub async fn start(founders: u64, options: &[&str]) -> Self {
        let (cuts, proxies) = (watch::Sender::default(), (1..=5).map(|id| (id, Proxy::new())).collect());
        let (options, dir) = (options.iter().map(ToString::to_string).collect(), TempDir::new().unwrap());
        let mut cluster = Self { processes: BTreeMap::new(), proxies, cuts, founders, options, dir };
        for id in 1..=founders {
            cluster.start_node(id).await;
        }
        cluster
    }

    pub async fn start_node(&mut self, id: u64) {
        let mut command = nopedb_raft();
        command.arg("serve").arg(self.folder(id)).args(&self.options);
        command.args(["--stop-with-stdin", "--listen=127.0.0.1:0", &format!("--id={id}")]);
        if id <= self.founders {
            command.args((1..=self.founders).map(|id| format!("--members={id}={}", self.address(id))));
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // Printed from the test's thread, the log shows only if the test fails.
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                println!("{line}");
            }
        });
        let greeting = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
        let address = greeting.expect("the node starts").rsplit(' ').next().unwrap().parse().unwrap();
        let relay = self.proxies[&id].serve(id, address, self.cuts.subscribe());
        self.processes.insert(id, Process { child, address, relay });
    }

    /// Whether a node has stopped by itself, with a failure.
    pub fn has_failed(&mut self, id: u64) -> bool {
        self.processes.get_mut(&id).unwrap().child.try_wait().unwrap().is_some_and(|status| status.code() == Some(1))
    }

    /// `kill -9`, of a node that must not have stopped by itself.
    pub async fn kill(&mut self, id: u64) {
        let Process { mut child, relay, .. } = self.processes.remove(&id).unwrap();
        relay.abort();
        relay.await.unwrap_err();
        assert_eq!(child.try_wait().unwrap(), None, "node {id} has stopped by itself");
        child.kill().await.unwrap();
    }

    pub fn signal(&self, id: u64, signal: Signal) {
        kill_process(Pid::from_raw(self.processes[&id].child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    /// Lets nothing pass from one node to the other.
    pub fn cut(&self, from: u64, to: u64) {
        self.cuts.send_modify(|cuts| _ = cuts.insert((from, to)));
    }

    pub fn isolate(&self, id: u64) {
        for &other in self.proxies.keys() {
            self.cut(id, other);
            self.cut(other, id);
        }
    }

    pub fn heal(&self) {
        self.cuts.send_modify(Cuts::clear);
    }

    pub fn address(&self, id: u64) -> SocketAddr {
        self.proxies[&id].address()
    }

    /// Where the node itself listens.
    pub fn direct_address(&self, id: u64) -> SocketAddr {
        self.processes[&id].address
    }

    pub fn folder(&self, id: u64) -> PathBuf {
        self.dir.path().join(id.to_string())
    }

    pub async fn status(&self, id: u64) -> serde_json::Value {
        Client::new(self.address(id)).status().await.unwrap()
    }

    /// The node that leads in the highest term.
    pub async fn leader(&self) -> u64 {
        eventually("a leader", async || {
            let mut statuses = Vec::new();
            for &id in self.processes.keys() {
                statuses.push(self.status(id).await);
            }
            let newest =
                statuses.iter().max_by_key(|status| (status["term"].as_u64(), status["leader"] == status["id"]));
            newest.filter(|status| status["leader"] == status["id"])?["id"].as_u64()
        })
        .await
    }

    /// Repeats a request until it is answered, as a client should. So an election on a slow machine fails no test.
    pub async fn ask_with_id(&self, node: u64, line: &str, id: &str, body: &str) -> (u16, String) {
        let mut client = Client::new(self.address(node));
        let attempt =
            async || client.send(line, Some(id), body.to_string()).await.ok().filter(|answer| answer.0 != 503);
        eventually(line, attempt).await
    }

    pub async fn ask(&self, node: u64, line: &str, body: &str) -> (u16, String) {
        self.ask_with_id(node, line, &fastrand::u64(..).to_string(), body).await
    }

    /// The body of an answer that must be a success.
    pub async fn ok(&self, node: u64, line: &str, body: &str) -> String {
        let (status, answer) = self.ask(node, line, body).await;
        assert_eq!(status, 200, "{line}: {answer}");
        answer
    }
}
