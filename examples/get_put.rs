//! Stores keys, reopens the database, and counts the disk reads that hits and misses make.
//!
//! `cargo run --release --example get_put`

use nopedb::{Batch, Db};

const USERS: u32 = 100_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;

    let db = Db::open(dir.path())?;
    db.put("greeting", "hello")?;
    // A batch is atomic, and shares one sync between its rows.
    let mut batch = Batch::new();
    for user in 0..USERS {
        batch.put(format!("user:{:06}", 2 * user), format!("profile of user {}", 2 * user));
    }
    db.write(batch)?;
    db.flush()?;
    db.close()?;

    // Without a cache, each block that a lookup needs is a read.
    let db = Db::options().cache_size(0).open(dir.path())?;
    assert_eq!(db.get("greeting")?.as_deref(), Some(&b"hello"[..]));

    // Odd ids lie between the stored even ones, so only a filter can turn them away.
    for (label, odd) in [("present", 0), ("absent", 1)] {
        let before = db.stats();
        for user in 0..USERS {
            let profile = db.get(format!("user:{:06}", 2 * user + odd))?;
            assert_eq!(profile.is_some(), odd == 0);
        }
        let after = db.stats();
        let (made, skipped) = (after.block_reads - before.block_reads, after.reads_skipped - before.reads_skipped);
        println!("{USERS} {label:7} keys: {made:6} disk reads made, {skipped:6} skipped");
    }

    println!("\nThe path of one miss:\n{}", db.explain("user:000007")?);
    Ok(())
}
