//! Cache penetration: requests for ids that do not exist pass every cache and land on the store.
//!
//! An HTTP server checks ids against a million users, with filters off and then on, while half of
//! the requests name an absent id. It also serves the database's figures at `/metrics`, for Prometheus.
//!
//! `cargo run --release --example warden`

mod http;

use std::time::Duration;

use nopedb::{Db, Filter};

const USERS: u64 = 1_000_000;
const DURATION: Duration = Duration::from_secs(3);

fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let mut metrics = String::new();
    println!("filters  requests/s  found    not found  table reads  reads skipped");
    for (label, filter) in [("off", Filter::None), ("on", Filter::Bloom { bits_per_key: 10.0 })] {
        let dir = tempfile::tempdir()?;
        // The cache holds a small part of the users, as it would of a large table.
        let db = Db::options().filter(filter).cache_size(1 << 20).open(dir.path())?;
        db.ingest((0..USERS).map(|user| (http::id_of(user).to_be_bytes(), format!("user{user}@example.com"))))?;

        // The clients check every answer.
        let (users, watched) = (db.clone(), db.clone());
        let is_user = move |id: u64| users.contains(id.to_be_bytes());
        let served = http::serve_and_load(USERS, DURATION, is_user, move || watched.stats().to_prometheus())?;

        let stats = db.stats();
        println!(
            "{label:7}  {:<10.0}  {:<7}  {:<9}  {:<11}  {}",
            served.per_second(),
            served.found,
            served.not_found,
            stats.block_reads,
            stats.reads_skipped,
        );
        assert!(label == "off" || stats.reads_skipped > served.not_found * 95 / 100);
        metrics = served.metrics;
    }

    println!("\nfrom /metrics, with filters on:");
    let of_filters = ["nopedb_gets", "nopedb_filter", "nopedb_reads_skipped", "nopedb_false_positives"];
    for line in metrics.lines().filter(|line| of_filters.iter().any(|name| line.starts_with(name))) {
        println!("{line}");
    }
    Ok(())
}
