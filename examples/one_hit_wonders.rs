//! A disk cache that stores an object only on its second request.
//!
//! Most objects are asked for once, so storing them wastes writes. A Bloom filter remembers the
//! first requests in about ten bits each.
//!
//! `cargo run --release --example one_hit_wonders`

use nopedb::filter::BloomFilter;
use nopedb::{Db, Durability};

const REQUESTS: u64 = 300_000;

fn fetch_from_origin(url: &str) -> Vec<u8> {
    url.repeat(10).into_bytes()
}

/// Serves the same requests each time, storing what `admit` lets in. Returns the writes made.
fn serve(label: &str, mut admit: impl FnMut(&str) -> bool) -> Result<u64, Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let cache = Db::options().durability(Durability::Logged).write_buffer_size(1 << 20).open(dir.path())?;
    let mut random = fastrand::Rng::with_seed(1);
    let (mut hits, mut writes) = (0, 0);
    for _ in 0..REQUESTS {
        // Zipf's law over ten million objects: a few are hot, and the tail is long.
        let url = format!("/objects/{}", 1e7_f64.powf(random.f64()) as u64);
        if let Some(object) = cache.get(&url)? {
            assert_eq!(*object, *fetch_from_origin(&url));
            hits += 1;
        } else if admit(&url) {
            cache.put(&url, fetch_from_origin(&url))?;
            writes += 1;
        }
    }
    let skipped = cache.stats().reads_skipped;
    println!("{label}: {}% hits, {writes:6} writes, {skipped:6} disk reads skipped", 100 * hits / REQUESTS);
    Ok(writes)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let eager = serve("Stored on the first request ", |_| true)?;

    let mut requested = BloomFilter::with_rate(REQUESTS, 0.01)?;
    let patient = serve("Stored on the second request", |url| {
        let seen_before = requested.contains(url);
        requested.insert(url);
        seen_before
    })?;

    assert!(patient < eager / 4);
    println!("{} writes saved, for a filter of {} kB", eager - patient, requested.memory_bytes() / 1000);
    Ok(())
}
