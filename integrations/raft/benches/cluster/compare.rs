//! Beside etcd: the same closed-loop clients, on one thread, talk to each system's leader.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, System};
use crate::{client, etcd};

const VALUE: &str = "user:0123456789a";

#[derive(clap::Args)]
pub struct Arguments {
    /// For each row, in each round
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// The systems take turns this often, and the median counts
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// How often each system's leader is killed
    #[arg(long, default_value_t = 5)]
    failovers: usize,
    /// How many connections etcd's clients share. Ours have one each
    #[arg(long, default_value_t = 1)]
    etcd_connections: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Claims,
    /// etcd has no such thing, and makes plain claims.
    ClaimsWithIds,
    Misses,
}

enum Client {
    Nopedb(client::Client),
    Etcd(etcd::Client),
}

impl Client {
    async fn connect(cluster: &Cluster, node: u16) -> Result<Self> {
        Ok(match cluster.system {
            System::Nopedb => Self::Nopedb(client::Client::new(cluster.address(node))),
            System::Etcd => Self::Etcd(etcd::Client::connect(cluster.address(node)).await?),
        })
    }

    /// On a new random key, so a claim must win and a read must miss.
    async fn perform(&mut self, work: Work) -> Result<()> {
        let key = format!("{:016x}", fastrand::u64(..));
        let is_right = match (self, work) {
            (Self::Etcd(client), Work::Misses) => client.is_absent(&key).await?,
            (Self::Etcd(client), _) => client.claim(&key, VALUE).await?,
            (Self::Nopedb(client), Work::Misses) => client.send(&format!("GET /keys/{key}"), None, "").await?.0 == 404,
            (Self::Nopedb(client), _) => {
                let id = (work == Work::ClaimsWithIds).then_some(key.as_str());
                client.send(&format!("POST /claim/{key}"), id, VALUE).await?.0 == 200
            }
        };
        ensure!(is_right, "a wrong answer among {work:?}");
        Ok(())
    }

    async fn leads(&mut self) -> Result<bool> {
        match self {
            Self::Nopedb(client) => client.status().await.map(|status| status["leader"] == status["id"]),
            Self::Etcd(client) => client.leads().await,
        }
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut clusters = [Cluster::start(System::Nopedb, 3)?, Cluster::start(System::Etcd, 3)?];
    // Every node is given time to start and to learn who leads.
    sleep(Duration::from_secs(2)).await;
    println!("| A second | Clients | nopedb-raft | etcd | Lead | p99, nopedb-raft | p99, etcd |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let mut claims = [0.0; 2];
    for work in [Work::Claims, Work::Misses, Work::ClaimsWithIds] {
        for clients in [1, 64] {
            let mut results = [Vec::new(), Vec::new()];
            for _ in 0..arguments.rounds {
                for (cluster, results) in clusters.iter().zip(&mut results) {
                    results.push(measure(cluster, work, clients, &arguments).await?);
                }
            }
            for (claims, results) in claims.iter_mut().zip(&results).filter(|_| work != Work::Misses) {
                *claims += results.iter().map(|&(rate, _)| rate as f64 * arguments.seconds).sum::<f64>();
            }
            let [(ours, our_p99), (theirs, their_p99)] = results.map(|results| sorted(results)[arguments.rounds / 2]);
            let lead = ours as f64 / theirs as f64;
            println!("| {work:?} | {clients} | {ours} | {theirs} | {lead:.1}x | {our_p99:.1?} | {their_p99:.1?} |");
        }
    }
    for (cluster, claims) in clusters.iter_mut().zip(claims) {
        let node = leader(cluster).await?;
        let (system, memory, disk) = (cluster.system, cluster.peak_memory(node)?, cluster.disk(node));
        println!("{system:?}: after {claims:.0} claims the leader has peaked at {memory} MiB, with {disk} MiB on disk");
        let mut times = Vec::new();
        for _ in 0..arguments.failovers {
            times.push(fail_over(cluster).await?);
        }
        println!("{system:?}: from kill -9 of the leader to the next claim: {:.2?}", sorted(times));
    }
    Ok(())
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

async fn leader(cluster: &Cluster) -> Result<u16> {
    for node in (0..3).cycle().take(1000) {
        let leads = timeout(Duration::from_secs(1), async { Client::connect(cluster, node).await?.leads().await });
        if let Ok(Ok(true)) = leads.await {
            return Ok(node);
        }
        sleep(Duration::from_millis(10)).await;
    }
    bail!("{:?} has elected no leader", cluster.system)
}

/// Operations a second, and the 99th percentile of their times.
async fn measure(cluster: &Cluster, work: Work, count: usize, arguments: &Arguments) -> Result<(u64, Duration)> {
    let (node, mut clients) = (leader(cluster).await?, Vec::new());
    for index in 0..count {
        let mut client = match index.checked_sub(arguments.etcd_connections).and_then(|index| clients.get(index)) {
            Some(Client::Etcd(shared)) => Client::Etcd(shared.clone()),
            _ => Client::connect(cluster, node).await?,
        };
        client.perform(work).await?;
        clients.push(client);
    }
    let (start, duration) = (Instant::now(), Duration::from_secs_f64(arguments.seconds));
    let tasks = clients.into_iter().map(|mut client| {
        tokio::spawn(async move {
            let mut times = Vec::new();
            while start.elapsed() < duration {
                let begun = Instant::now();
                client.perform(work).await?;
                times.push(begun.elapsed());
            }
            anyhow::Ok(times)
        })
    });
    let times = try_join_all(tasks).await?.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let rate = times.len() as f64 / start.elapsed().as_secs_f64();
    let p99 = times.len() * 99 / 100;
    // Background work is given time to end, so that the other system does not pay for it.
    sleep(Duration::from_millis(200)).await;
    Ok((rate as u64, sorted(times)[p99]))
}

async fn fail_over(cluster: &mut Cluster) -> Result<Duration> {
    let old = leader(cluster).await?;
    let start = Instant::now();
    cluster.kill(old).await?;
    // A request that went to the dead leader may never be answered, so each gets only a moment.
    let claim = async || Client::connect(cluster, (old + 1) % 3).await?.perform(Work::Claims).await;
    while !matches!(timeout(Duration::from_millis(50), claim()).await, Ok(Ok(()))) {
        ensure!(start.elapsed() < Duration::from_secs(60), "{:?} has not failed over", cluster.system);
        sleep(Duration::from_millis(1)).await;
    }
    let time = start.elapsed();
    cluster.start_node(old)?;
    // A read through the restarted node shows that it is back.
    while async { Client::connect(cluster, old).await?.perform(Work::Misses).await }.await.is_err() {
        ensure!(start.elapsed() < Duration::from_secs(60), "{:?} has not restarted", cluster.system);
        sleep(Duration::from_millis(50)).await;
    }
    sleep(Duration::from_millis(500)).await;
    Ok(time)
}
