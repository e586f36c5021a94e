//! `BloomFilter` beside `fastbloom` and `sbbf-rs-safe`, each at 10 bits a key.
//!
//! ```text
//! cargo bench --bench filters [-- KEYS...]      default: 1000000 50000000
//! ```
//!
//! Keys are 16 bytes, and every time includes hashing them. The filters take turns, so that a
//! noisy moment hits all alike, and each query time is the median of the rounds.

use std::hint::black_box;
use std::time::Instant;

use nopedb::filter::BloomFilter;
use xxhash_rust::xxh3::xxh3_64;

const BITS_PER_KEY: usize = 10;
/// The rate for which `BloomFilter` takes just under `BITS_PER_KEY`.
const RATE: f64 = 0.01;
const QUERIES: usize = 2_000_000;
const BATCH_KEYS: usize = 1_024;
const ROUNDS: usize = 7;

type Key = [u8; 16];

/// Stored keys have even numbers, absent ones odd.
fn key(number: usize) -> Key {
    (number as u128).to_be_bytes()
}

/// Counts the keys that pass a filter.
type Count = Box<dyn Fn(&[Key]) -> usize>;

struct Contender {
    name: &'static str,
    bytes: usize,
    insert_ns: f64,
    count: Count,
}

impl Contender {
    fn new<F: 'static>(
        name: &'static str,
        keys: usize,
        mut filter: F,
        insert: impl Fn(&mut F, &Key),
        count: impl Fn(&F, &[Key]) -> usize + 'static,
        bytes: impl Fn(&F) -> usize,
    ) -> Self {
        let insert_ns = time_ns(keys, || (0..keys).for_each(|n| insert(&mut filter, black_box(&key(2 * n)))));
        Self { name, bytes: bytes(&filter), insert_ns, count: Box::new(move |keys| count(&filter, keys)) }
    }
}

fn one_by_one<F>(contains: impl Fn(&F, &Key) -> bool) -> impl Fn(&F, &[Key]) -> usize {
    move |filter, keys| keys.iter().filter(|key| contains(filter, key)).count()
}

fn contenders(keys: usize) -> nopedb::Result<Vec<Contender>> {
    let ours = || BloomFilter::with_rate(keys as u64, RATE);
    let our_bytes = |filter: &BloomFilter| filter.memory_bytes() as usize;
    let batched = |filter: &BloomFilter, keys: &[Key]| {
        keys.chunks(BATCH_KEYS).map(|batch| filter.contains_many(batch).into_iter().filter(|&yes| yes).count()).sum()
    };
    let fast = || fastbloom::BloomFilter::with_num_bits(keys * BITS_PER_KEY).expected_items(keys);
    let fast_bytes = |filter: &fastbloom::BloomFilter| filter.num_bits() / 8;
    Ok(vec![
        Contender::new(
            "nopedb contains",
            keys,
            ours()?,
            |f, k| f.insert(k),
            one_by_one(|f: &BloomFilter, k| f.contains(k)),
            our_bytes,
        ),
        Contender::new("nopedb contains_many", keys, ours()?, |f, k| f.insert(k), batched, our_bytes),
        Contender::new(
            "fastbloom, its own hash",
            keys,
            fast(),
            |f, k| _ = f.insert(k),
            one_by_one(|f: &fastbloom::BloomFilter, k| f.contains(k)),
            fast_bytes,
        ),
        Contender::new(
            "fastbloom, XXH3",
            keys,
            fast(),
            |f, k| _ = f.insert_hash(xxh3_64(k)),
            one_by_one(|f: &fastbloom::BloomFilter, k| f.contains_hash(xxh3_64(k))),
            fast_bytes,
        ),
        Contender::new(
            "sbbf-rs-safe, XXH3",
            keys,
            sbbf_rs_safe::Filter::new(BITS_PER_KEY, keys),
            |f, k| _ = f.insert_hash(xxh3_64(k)),
            one_by_one(|f: &sbbf_rs_safe::Filter, k| f.contains_hash(xxh3_64(k))),
            |f| f.as_bytes().len(),
        ),
    ])
}

fn time_ns(operations: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e9 / operations as f64
}

/// Each contender's median time for a query.
fn race(contenders: &[Contender], queries: &[Key]) -> Vec<f64> {
    let mut times = vec![[0.0; ROUNDS]; contenders.len()];
    for round in 0..ROUNDS {
        for (contender, times) in contenders.iter().zip(&mut times) {
            times[round] = time_ns(queries.len(), || _ = black_box((contender.count)(queries)));
        }
    }
    times.iter_mut().map(|times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1).collect()
}

fn compare(keys: usize) -> nopedb::Result<()> {
    let contenders = contenders(keys)?;
    let mut rng = fastrand::Rng::with_seed(1);
    let present: Vec<Key> = (0..QUERIES).map(|_| key(2 * rng.usize(..keys))).collect();
    let absent: Vec<Key> = (0..QUERIES).map(|n| key(2 * n + 1)).collect();
    let (misses, hits) = (race(&contenders, &absent), race(&contenders, &present));

    println!("\n{keys} keys");
    println!(
        "{:<24} {:>8} {:>15} {:>9} {:>8} {:>8}",
        "filter", "bits/key", "false positives", "insert ns", "miss ns", "hit ns"
    );
    for ((contender, miss), hit) in contenders.iter().zip(misses).zip(hits) {
        let Contender { name, bytes, insert_ns, count } = contender;
        assert_eq!(count(&present), QUERIES, "{name} lost a key");
        let bits = *bytes as f64 * 8.0 / keys as f64;
        let percent = 100.0 * count(&absent) as f64 / QUERIES as f64;
        println!("{name:<24} {bits:>8.2} {percent:>14.3}% {insert_ns:>9.1} {miss:>8.1} {hit:>8.1}");
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut sizes = Vec::new();
    for argument in std::env::args().skip(1).filter(|argument| !argument.starts_with('-')) {
        let keys = argument.parse().ok().filter(|&keys: &usize| keys > 0);
        sizes.push(keys.ok_or(format!("expected a number of keys above 0, not {argument:?}"))?);
    }
    if sizes.is_empty() {
        // `cargo test --all-targets` runs this too, without `--bench`.
        let timing = std::env::args().any(|argument| argument == "--bench");
        sizes = if timing { vec![1_000_000, 50_000_000] } else { vec![1_000] };
    }
    Ok(sizes.into_iter().try_for_each(compare)?)
}
