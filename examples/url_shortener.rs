//! Threads claim random short codes. A new code costs filter checks, and hardly ever a read.
//!
//! `cargo run --release --example url_shortener`

use std::thread;

use nopedb::{Db, Durability};

const THREADS: u64 = 4;
const LINKS_PER_THREAD: u64 = 100_000;
/// Short enough that some codes collide.
const CODE_LEN: usize = 5;

/// Draws codes until one is free. Of two threads that draw the same code, one wins.
fn shorten(db: &Db, random: &mut fastrand::Rng, url: &str) -> nopedb::Result<String> {
    loop {
        let code: String = (0..CODE_LEN).map(|_| random.alphanumeric()).collect();
        if db.put_if_absent(&code, url)? {
            return Ok(code);
        }
    }
}

fn shorten_many(db: &Db, thread: u64) -> nopedb::Result<Vec<(String, String)>> {
    let mut random = fastrand::Rng::with_seed(thread);
    let urls = (0..LINKS_PER_THREAD).map(|page| format!("https://example.com/{thread}/{page}"));
    urls.map(|url| Ok((shorten(db, &mut random, &url)?, url))).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    // A small write buffer sends the codes to tables early, and no cache hides the reads.
    let db = &Db::options().durability(Durability::Logged).write_buffer_size(1 << 20).cache_size(0).open(dir.path())?;

    let links = thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || shorten_many(db, thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<nopedb::Result<Vec<_>>>()
    })?
    .concat();
    let stats = db.stats();
    println!("{} codes claimed: {} disk reads made, {} skipped", links.len(), stats.block_reads, stats.reads_skipped);

    for (code, url) in &links {
        assert_eq!(db.get(code)?.as_deref(), Some(url.as_bytes()), "two links share the code {code}");
    }

    db.compact()?;
    let bytes_per_code = db.stats().filter_bytes as f64 / links.len() as f64;
    println!("The filters take {:.2} bits a code.", 8.0 * bytes_per_code);
    println!("10 billion codes would need {:.1} GB of filter memory.", 10.0 * bytes_per_code);
    Ok(())
}
