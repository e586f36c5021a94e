//! One node is filled. Then a second and a third join, each while eight clients claim names.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::{try_join, try_join_all};
use serde_json::json;
use tokio::time::sleep;

use crate::client::Client;
use crate::cluster::{Cluster, MEMORY, System};

const BATCH_ROWS: u64 = 4000;
const VALUE_BYTES: usize = 200;

#[derive(clap::Args)]
pub struct Arguments {
    /// The size of the database on disk
    #[arg(long, default_value = "2GB")]
    size: bytesize::ByteSize,
}

fn key(row: u64) -> String {
    format!("row-{row:012}")
}

/// Random text, which does not compress.
fn value(row: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(row);
    std::iter::repeat_with(|| rng.alphanumeric()).take(VALUE_BYTES).collect()
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut cluster = Cluster::start(System::Nopedb, 1)?;
    let mut first = connect(&cluster, 0).await?;
    let rows = arguments.size.as_u64() / VALUE_BYTES as u64;
    for start in (0..rows).step_by(BATCH_ROWS as usize) {
        let batch =
            Vec::from_iter((start..start + BATCH_ROWS).map(|row| json!({"put": key(row), "value": value(row)})));
        expect(first.send("POST /batch", None, serde_json::to_vec(&batch)?).await?, "ok")?;
    }
    println!("{rows} rows take {} bytes, and each node has a budget of {MEMORY}", first.status().await?["state_bytes"]);
    println!("| Node | Caught up in | Its peak memory | The leader's | Claims a second meanwhile | The slowest |");
    println!("|---|--:|--:|--:|--:|--:|");

    for node in [1, 2] {
        cluster.start_node(node)?;
        let mut new = connect(&cluster, node).await?;
        let (start, is_done) = (Instant::now(), Cell::new(false));
        let joining = async {
            let answer = first.send(&format!("PUT /nodes/{node}"), None, cluster.address(node)).await;
            is_done.set(true);
            expect(answer?, "ok")
        };
        let claiming = try_join_all((0..8).map(|_| claim_until(&cluster, &is_done)));
        let claims = try_join(joining, claiming).await?.1.concat();
        let (time, slowest) = (start.elapsed(), claims.iter().map(|claim| claim.1).max().unwrap_or_default());
        // The last claims have yet to be applied there.
        sleep(Duration::from_millis(500)).await;
        for (name, _) in claims.iter().step_by(101) {
            expect(new.send(&format!("GET /keys/{name}?local"), None, "").await?, "user")?;
        }
        for row in (0..rows).step_by(10_007) {
            expect(new.send(&format!("GET /keys/{}?local", key(row)), None, "").await?, &value(row))?;
        }
        let (memory, leaders) = (cluster.peak_memory(node)?, cluster.peak_memory(0)?);
        let rate = claims.len() as f64 / time.as_secs_f64();
        println!("| {} | {time:.1?} | {memory} MiB | {leaders} MiB | {rate:.0} | {slowest:.0?} |", node + 1);
    }
    Ok(())
}

async fn connect(cluster: &Cluster, node: u16) -> Result<Client> {
    let mut client = Client::new(cluster.address(node));
    sleep(Duration::from_secs(1)).await;
    client.status().await.map(|_| client)
}

/// Each name that was claimed, and how long that took.
async fn claim_until(cluster: &Cluster, is_done: &Cell<bool>) -> Result<Vec<(u64, Duration)>> {
    let (mut client, mut claims) = (Client::new(cluster.address(0)), Vec::new());
    while !is_done.get() {
        let (name, begun) = (fastrand::u64(..), Instant::now());
        expect(client.send(&format!("POST /claim/{name}"), None, "user").await?, "won")?;
        claims.push((name, begun.elapsed()));
    }
    Ok(claims)
}

fn expect((status, answer): (u16, String), expected: &str) -> Result<()> {
    ensure!(status == 200 && answer == expected, "an unexpected answer: {status} {answer}");
    Ok(())
}
