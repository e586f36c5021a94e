//! `nopedb-raft serve`: one node.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use openraft::BasicNode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;

use crate::http::Server;
use crate::node::Node;
use crate::security::{self, Security};

#[derive(clap::Args)]
pub struct Arguments {
    /// This node's folder, created if it is missing
    dir: PathBuf,
    /// This node's number. Never give it to another folder, not even an empty one
    #[arg(long)]
    id: u64,
    /// Where to serve clients and peers. Any address but loopback takes TLS and a secret
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7001")]
    listen: SocketAddr,
    /// Found a cluster of these nodes, the same list on each. Without it, a new node waits to be added
    #[arg(long, value_name = "ID=HOST:PORT", value_delimiter = ',', value_parser = parse_member)]
    members: Vec<(u64, String)>,
    /// With --members, a name that tells this cluster from any other that has had the same list
    #[arg(long, value_name = "NAME", requires = "members")]
    cluster: Option<String>,
    /// The budget for caches and memtables
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: ByteSize,
    /// Purge half of the log at this size. A node that is further behind gets a snapshot
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    max_log: ByteSize,
    /// How long the leader may be silent before an election, from 100ms to 1m
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_election_timeout)]
    election_timeout: Duration,
    /// Stop when standard input ends, as it does when the parent process dies
    #[arg(long)]
    stop_with_stdin: bool,
    #[command(flatten)]
    security: security::Arguments,
}

fn parse_member(text: &str) -> Result<(u64, String)> {
    let (id, address) = text.split_once('=').context("a member is ID=HOST:PORT")?;
    Ok((id.parse()?, address.into()))
}

fn parse_election_timeout(text: &str) -> Result<Duration> {
    let timeout = humantime::parse_duration(text)?;
    ensure!((100..=60_000).contains(&timeout.as_millis()), "it must be from 100ms to 1m");
    Ok(timeout)
}

pub async fn run(arguments: Arguments, stop: impl Future<Output = ()>) -> Result<()> {
    let Arguments { ref dir, id, listen, .. } = arguments;
    let security = Arc::new(Security::load(&arguments.security)?);
    ensure!(
        listen.ip().is_loopback() || security.has_tls(),
        "{listen} is not on loopback, so it takes --tls-cert, --tls-key, --tls-ca and --secret-file"
    );
    let founders = founders(&arguments, &security)?;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;

    // The usual soft limit of 1,024 descriptors would leave room for few connections. It serves if this fails.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let memory = arguments.memory.as_u64().try_into()?;
    let node = Node::open(dir, id, security.clone(), memory, arguments.election_timeout).await;
    let node = Arc::new(node.with_context(|| format!("cannot open {dir:?} as node {id}"))?);
    if !founders.is_empty() {
        node.initialize(arguments.cluster.as_deref().unwrap_or_default(), founders).await?;
    }
    // A node is of use even if nobody reads its output.
    let _ = writeln!(io::stdout(), "node {id} is process {} on {}", std::process::id(), listener.local_addr()?);

    let server = Server::new(node.clone(), security);
    let result = tokio::select! {
        () = stop => Ok(()),
        () = end_of_stdin(), if arguments.stop_with_stdin => Ok(()),
        result = node.watch() => result,
        result = node.keep_time() => result,
        result = node.purge_log(arguments.max_log.as_u64()) => result,
        result = server.peer_service.remove_abandoned_snapshots() => result,
        result = server.clone().listen(listener) => result,
    };
    result.and(node.close().await).with_context(|| format!("node {id} has failed"))
}

fn founders(arguments: &Arguments, security: &Security) -> Result<BTreeMap<u64, BasicNode>> {
    let mut founders = BTreeMap::new();
    for (id, address) in &arguments.members {
        security.uri(address, "/").context("cannot use --members")?;
        let is_repeated = founders.iter().any(|(other, node): (_, &BasicNode)| other == id || node.addr == *address);
        ensure!(!is_repeated, "--members repeats the id or the address of {id}={address}");
        founders.insert(*id, BasicNode::new(address));
    }
    ensure!(founders.is_empty() || founders.contains_key(&arguments.id), "--members lacks this node's --id");
    Ok(founders)
}

async fn end_of_stdin() {
    // The runtime would wait for a thread of its own at the exit, and this read cannot be cancelled.
    let (ended, end) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| ended.send(io::copy(&mut io::stdin(), &mut io::sink())));
    let _ = end.await;
}
