//! Concurrent clients against real processes that are killed, paused and parted, judged by porcupine.
//!
//! `NOPEDB_SEED` picks the faults and the operations, and `NOPEDB_ROUNDS` how often each fault comes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use porcupine_rs::{Model, Operation, check_operations};
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::support::{Client, Cluster, eventually};

const CLIENTS: u64 = 6;
/// Short enough for a client to give up on a node, and try another, within one fault.
const PATIENCE: Duration = Duration::from_millis(250);
/// The log is tiny, so that a node that was away often needs a snapshot.
const OPTIONS: &[&str] = &["--election-timeout=500ms", "--max-log=8KiB"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Get,
    Put(i64),
    Delete,
    Claim(i64),
    Swap { old: i64, new: i64 },
    Increment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Value(Option<i64>),
    Done,
    Conflict,
    /// Of a write without an id that got no answer. It may take effect at any later time, or never.
    Unknown,
}

#[derive(Clone)]
struct Registers;

impl Model for Registers {
    type State = Option<i64>;
    type Op = (String, Call, Outcome);
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<Vec<Operation<Self>>> {
        let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        history.iter().for_each(|operation| by_key.entry(&operation.op.0).or_default().push(operation.clone()));
        by_key.into_values().collect()
    }

    fn init() -> Option<i64> {
        None
    }

    fn step(&state: &Option<i64>, &(_, call, seen): &Self::Op) -> (bool, Option<i64>) {
        let next = Some(state.unwrap_or(0) + 1);
        let (expected, state) = match call {
            Call::Get => (Outcome::Value(state), state),
            Call::Put(value) => (Outcome::Done, Some(value)),
            Call::Delete => (Outcome::Done, None),
            Call::Claim(value) if state.is_none() => (Outcome::Done, Some(value)),
            Call::Swap { old, new } if state == Some(old) => (Outcome::Done, Some(new)),
            Call::Claim(_) | Call::Swap { .. } => (Outcome::Conflict, state),
            Call::Increment => (Outcome::Value(next), next),
        };
        (seen == expected || seen == Outcome::Unknown, state)
    }
}

struct Run {
    start: Instant,
    nodes: [SocketAddr; 3],
    read_query: &'static str,
    history: Mutex<Vec<Operation<Registers>>>,
    /// Set to have the clients finish their operations and stop.
    is_over: AtomicBool,
}

impl Run {
    fn begin(cluster: &Cluster, read_query: &'static str, rng: &mut Rng) -> (Arc<Self>, JoinSet<()>) {
        let nodes = [1, 2, 3].map(|id| cluster.address(id));
        let (history, is_over) = Default::default();
        let run = Arc::new(Self { start: Instant::now(), nodes, read_query, history, is_over });
        let clients = (0..CLIENTS).map(|_| run.clone().client(rng.fork())).collect();
        (run, clients)
    }

    async fn end(&self, clients: JoinSet<()>) -> Vec<Operation<Registers>> {
        self.is_over.store(true, Ordering::Relaxed);
        timeout(Duration::from_secs(120), clients.join_all()).await.expect("every operation ends");
        self.history.lock().unwrap().clone()
    }

    fn len(&self) -> usize {
        self.history.lock().unwrap().len()
    }

    async fn await_operations(&self, count: usize) {
        let answered = || self.history.lock().unwrap().iter().filter(|each| each.op.2 != Outcome::Unknown).count();
        let goal = answered() + count;
        eventually("progress", async || (answered() >= goal).then_some(())).await;
    }

    /// A client stays with a node until that fails it, so some go on through a fault while others meet it.
    async fn client(self: Arc<Self>, mut rng: Rng) {
        let mut client = Client::new(self.nodes[rng.usize(..3)]);
        let now = || self.start.elapsed().as_nanos() as i64;
        while !self.is_over.load(Ordering::Relaxed) {
            let (key, call) = self.choose(&mut rng);
            let id = (call == Call::Get || rng.u8(..5) > 0).then(|| rng.u64(..).to_string());
            let (call_time, mut patience) = (now(), PATIENCE);
            let outcome = loop {
                let answer = timeout(patience, self.attempt(&mut client, &key, call, id.as_deref())).await;
                // Some answers are thrown away, as if lost, and some clients move on for no reason.
                let outcome = answer.ok().flatten().filter(|_| id.is_none() || rng.u8(..20) > 0);
                if outcome.is_none() || rng.u8(..30) == 0 {
                    client = Client::new(self.nodes[rng.usize(..3)]);
                }
                match outcome {
                    Some(outcome) => break outcome,
                    None if id.is_none() => break Outcome::Unknown,
                    None => sleep(Duration::from_millis(10)).await,
                }
                patience += Duration::from_millis(10);
            };
            let return_time = if outcome == Outcome::Unknown { i64::MAX } else { now() };
            let op = (key, call, outcome);
            self.history.lock().unwrap().push(Operation {
                client_id: None,
                call_time,
                return_time,
                op,
                metadata: None,
            });
        }
    }

    /// Keys are used for a while and then left, which keeps each one's history short enough to check.
    fn choose(&self, rng: &mut Rng) -> (String, Call) {
        let (name, register) = (format!("name-{}", self.len() / 10), format!("register-{}", self.len() / 100));
        match rng.u8(..12) {
            0..3 => (name, Call::Claim(rng.i64(0..1 << 60))),
            3 => (name, Call::Get),
            4..7 => (register, Call::Get),
            7 => (register, Call::Put(rng.i64(0..4))),
            8 => (register, Call::Delete),
            9 => (register, Call::Swap { old: rng.i64(0..4), new: rng.i64(0..4) }),
            _ => (register, Call::Increment),
        }
    }

    async fn attempt(&self, client: &mut Client, key: &str, call: Call, id: Option<&str>) -> Option<Outcome> {
        let (line, body) = match call {
            Call::Get => (format!("GET /keys/{key}{}", self.read_query), String::new()),
            // A reader who saw only the batch's first half would miss the key.
            Call::Put(value) => {
                ("POST /batch".into(), format!(r#"[{{"delete":"{key}"}},{{"put":"{key}","value":"{value}"}}]"#))
            }
            Call::Delete => (format!("DELETE /keys/{key}"), String::new()),
            Call::Claim(value) => (format!("POST /claim/{key}?ttl=1d"), value.to_string()),
            Call::Swap { old, new } => (format!("PUT /keys/{key}?if={old}"), new.to_string()),
            Call::Increment => (format!("POST /increment/{key}"), String::new()),
        };
        match client.send(&line, id, body).await.ok()? {
            (200, text) => Some(text.parse().map_or(Outcome::Done, |value| Outcome::Value(Some(value)))),
            (404, _) => Some(Outcome::Value(None)),
            (409, _) => Some(Outcome::Conflict),
            (503, _) => None,
            other => panic!("{line}: {other:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    KillFollower,
    KillAll,
    PauseLeader,
    IsolateLeader,
    /// The leader's messages arrive, but it hears nothing.
    DeafenLeader,
    /// The third node still reaches both.
    PartLeaderFromOne,
    AddAndRemoveNode,
}

async fn inflict(cluster: &mut Cluster, run: &Run, fault: Fault, rng: &mut Rng) {
    let leader = cluster.leader().await;
    let follower = (leader + rng.u64(0..2)) % 3 + 1;
    println!("{fault:?}, with leader {leader} and follower {follower}");
    let mut killed = Vec::new();
    match fault {
        Fault::KillLeader => killed.push(leader),
        Fault::KillFollower => killed.push(follower),
        Fault::KillAll => killed.extend(1..=3),
        Fault::AddAndRemoveNode => {
            cluster.start_node(4).await;
            cluster.ok(follower, "PUT /nodes/4", &cluster.address(4).to_string()).await;
            run.await_operations(50).await;
            cluster.ok(follower, "DELETE /nodes/4", "").await;
            cluster.kill(4).await;
            return std::fs::remove_dir_all(cluster.folder(4)).unwrap();
        }
        Fault::PauseLeader => cluster.signal(leader, Signal::STOP),
        Fault::IsolateLeader => cluster.isolate(leader),
        Fault::DeafenLeader => (1..=3).for_each(|other| cluster.cut(other, leader)),
        Fault::PartLeaderFromOne => {
            [(leader, follower), (follower, leader)].iter().for_each(|&(a, b)| cluster.cut(a, b))
        }
    }
    for &id in &killed {
        cluster.kill(id).await;
    }
    sleep(Duration::from_millis(rng.u64(500..1500))).await;
    // Service must come back while the fault lasts.
    if killed.len() < 3 {
        run.await_operations(50).await;
    }
    // This one stays away until only a snapshot can help it.
    if let Fault::KillFollower = fault {
        let missed = cluster.status(leader).await["applied"].as_u64().unwrap() + 50;
        for node in (1..=3).filter(|&node| node != follower) {
            eventually("a purge", async || (cluster.status(node).await["purged"].as_u64()? > missed).then_some(()))
                .await;
        }
    }
    for id in killed {
        cluster.start_node(id).await;
    }
    cluster.signal(leader, Signal::CONT);
    cluster.heal();
}

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().expect("a number"))
}

#[tokio::test]
async fn every_history_is_linearizable_and_no_name_is_won_twice() {
    use Fault::*;
    let mut rng = Rng::with_seed(setting("NOPEDB_SEED"));
    let mut cluster = Cluster::start(3, OPTIONS).await;
    let (run, clients) = Run::begin(&cluster, "", &mut rng);
    let mut faults = [
        KillLeader,
        KillFollower,
        KillAll,
        PauseLeader,
        IsolateLeader,
        DeafenLeader,
        PartLeaderFromOne,
        AddAndRemoveNode,
    ];
    run.await_operations(100).await;
    for _ in 0..setting("NOPEDB_ROUNDS") {
        rng.shuffle(&mut faults);
        for fault in faults {
            inflict(&mut cluster, &run, fault, &mut rng).await;
            run.await_operations(100).await;
        }
    }
    let history = run.end(clients).await;

    let mut winners = BTreeMap::new();
    for operation in &history {
        if let (name, Call::Claim(value), Outcome::Done) = &operation.op {
            assert_eq!(winners.insert(name, value), None, "{name} was won twice");
        }
    }
    for operations in Registers::partition_operations(&history) {
        let listed: Vec<_> = operations.iter().map(|each| (each.call_time, each.return_time, &each.op)).collect();
        assert!(check_operations(&operations), "not linearizable: {listed:?}");
    }
    println!("{} operations are linearizable, and {} names were won once each", history.len(), winners.len());

    // Every node ends up with every winner, whether it got there by the log or by a snapshot.
    cluster.ok(1, "PUT /keys/end", "").await;
    for node in 1..=3 {
        let has_all = async || (cluster.ask(node, "GET /keys/end?local", "").await.0 == 200).then_some(());
        eventually("the last write", has_all).await;
        let mut client = Client::new(cluster.address(node));
        for (name, value) in &winners {
            let stored = client.send(&format!("GET /keys/{name}?local"), None, "").await.unwrap();
            assert_eq!(stored, (200, value.to_string()), "{name} on node {node}");
        }
    }
    assert!((1..=3).any(|node| !cluster.folder(node).join("state/0").exists()), "a snapshot was installed");
}

#[tokio::test]
async fn the_checker_rejects_local_reads() {
    let cluster = Cluster::start(3, OPTIONS).await;
    cluster.isolate(cluster.leader().await);
    let (run, clients) = Run::begin(&cluster, "?local", &mut Rng::with_seed(setting("NOPEDB_SEED")));
    let has_missed_a_winner = || {
        let history = run.history.lock().unwrap();
        let wins = history.iter().filter(|each| matches!(each.op, (_, Call::Claim(_), Outcome::Done)));
        let mut misses = history.iter().filter(|each| matches!(each.op, (_, Call::Get, Outcome::Value(None))));
        misses.any(|miss| wins.clone().any(|win| win.op.0 == miss.op.0 && win.return_time < miss.call_time))
    };
    eventually("a stale read", async || has_missed_a_winner().then_some(())).await;
    cluster.heal();
    assert!(!check_operations(&run.end(clients).await));
}

#[tokio::test]
async fn a_leader_that_is_cut_off_serves_no_read() {
    let cluster = Cluster::start(3, &[]).await;
    cluster.ok(1, "PUT /keys/row", "old").await;
    let leader = cluster.leader().await;
    cluster.isolate(leader);
    cluster.ok(leader % 3 + 1, "PUT /keys/row", "new").await;
    let mut client = Client::new(cluster.address(leader));
    let answer = timeout(Duration::from_secs(2), client.send("GET /keys/row", None, "")).await;
    assert!(matches!(answer, Err(_) | Ok(Ok((503, _)))), "{answer:?}");
}

/// The two databases are synced apart, so a power cut can leave either one behind the other.
#[tokio::test]
async fn a_node_recovers_with_its_state_behind_its_log_or_ahead_of_it() {
    let mut cluster = Cluster::start(1, &[]).await;
    for (part, key) in [("state/0", "a"), ("log", "b")] {
        let (folder, older) = (cluster.folder(1).join(part), cluster.folder(1).join("older"));
        let increment = format!("POST /increment/{key}");
        cluster.ok(1, &increment, "").await;
        nopedb::Db::options().read_only(true).open(&folder).unwrap().checkpoint(&older).unwrap();
        cluster.ok(1, &increment, "").await;
        assert_eq!(cluster.ok(1, &format!("GET /keys/{key}"), "").await, "2");
        cluster.kill(1).await;
        std::fs::remove_dir_all(&folder).and_then(|()| std::fs::rename(older, folder)).unwrap();
        cluster.start_node(1).await;
        assert_eq!(cluster.ok(1, &increment, "").await, "3");
    }
}

#[tokio::test]
async fn a_node_whose_log_cannot_be_written_exits() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.ok(1, "PUT /keys/row?ttl=1h", "").await;
    std::fs::remove_file(cluster.folder(1).join("log/MANIFEST")).unwrap();
    eventually("the exit", async || cluster.has_failed(1).then_some(())).await;
}
