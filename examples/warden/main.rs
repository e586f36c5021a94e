//! Cache penetration: requests for ids that do not exist pass every cache and land on the store.
//!
//! An HTTP server checks ids against a million users, with filters off and then on, while half of
//! the requests name an absent id. Then visitors sign up and leave, with synced writes. The server uses
//! only async calls, and also serves the database's figures at `/metrics`, for Prometheus.
//!
//! `cargo run --release --example warden`

mod http;
mod store;

use std::time::Duration;

use nopedb::{Db, Filter};

const USERS: u64 = 1_000_000;
const LOAD: http::Load = http::Load { users: USERS, duration: Duration::from_secs(3), visitors: 5_000 };

fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let mut metrics = String::new();
    println!("filters  requests/s  found    not found  table reads  reads skipped  writes/s  writes a sync");
    for (label, filter) in [("off", Filter::None), ("on", Filter::Bloom { bits_per_key: 10.0 })] {
        let dir = tempfile::tempdir()?;
        // The cache holds a small part of the users, as it would of a large table.
        let db = Db::options().filter(filter).cache_size(1 << 20).open(dir.path())?;
        db.ingest((0..USERS).map(|user| (http::id_of(user).to_be_bytes(), format!("user{user}@example.com"))))?;

        // The clients check every answer.
        let (users, watched) = (db.clone(), db.clone());
        let store = move |action, id| store::answer(users.clone(), action, id);
        let served = http::serve_and_load(LOAD, store, move || watched.stats().to_prometheus())?;

        let stats = db.stats();
        println!(
            "{label:7}  {:<10.0}  {:<7}  {:<9}  {:<11}  {:<13}  {:<8.0}  {:.1}",
            served.per_second(),
            served.found,
            served.not_found,
            stats.block_reads,
            stats.reads_skipped,
            stats.commits as f64 / served.visits.as_secs_f64(),
            stats.commits as f64 / stats.syncs as f64,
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
