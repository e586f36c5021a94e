//! Recommends only what a user has not read, and forgets a reading after a while.
//!
//! Keys are `user:article`. A prefix filter lets the scan of one user's history skip the tables
//! that hold nothing of that user.
//!
//! `cargo run --release --example seen_articles`

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use nopedb::{Db, Durability, Prefix};

const USERS: u32 = 50_000;
const FRONT_PAGE: [&str; 5] = ["bloom", "caches", "logs", "ribbon", "trees"];
const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

fn mark_read(db: &Db, user: u32, article: &str, remember_for: Duration) -> nopedb::Result<()> {
    db.put_with_ttl(format!("{user}:{article}"), "", remember_for)
}

fn recommend(db: &Db, user: u32) -> nopedb::Result<Vec<&'static str>> {
    let prefix = format!("{user}:");
    let seen = db.prefix(&prefix).map(|row| Ok(row?.0[prefix.len()..].to_vec()));
    let seen = seen.collect::<nopedb::Result<HashSet<_>>>()?;
    Ok(FRONT_PAGE.into_iter().filter(|article| !seen.contains(article.as_bytes())).collect())
}

/// One user in ten has read the top of the front page.
fn articles_read(user: u32) -> usize {
    if user.is_multiple_of(10) { 3 } else { 0 }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    // No cache hides the reads.
    let options = Db::options().durability(Durability::Logged).cache_size(0);
    let db = options.prefix_filter(Prefix::Through(b':')).open(dir.path())?;
    for user in 0..USERS {
        for article in &FRONT_PAGE[..articles_read(user)] {
            mark_read(&db, user, article, MONTH)?;
        }
    }
    db.flush()?;

    for user in 0..USERS {
        assert_eq!(recommend(&db, user)?, FRONT_PAGE[articles_read(user)..]);
    }
    let stats = db.stats();
    println!("{USERS} histories scanned: {} disk reads made, {} skipped", stats.block_reads, stats.reads_skipped);

    let second = Duration::from_secs(1);
    mark_read(&db, 7, "ribbon", second)?;
    println!("Just after reading \"ribbon\": {:?}", recommend(&db, 7)?);
    thread::sleep(second + second / 10);
    println!("Once that has expired:       {:?}", recommend(&db, 7)?);
    assert_eq!(recommend(&db, 7)?, FRONT_PAGE);
    Ok(())
}
