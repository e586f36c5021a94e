//! The standalone filters beside their peers: `BloomFilter` beside `fastbloom` and `sbbf-rs-safe` at
//! 10 bits a key, and `RibbonFilter` beside `xorf`'s binary fuse filters at each of their rates.
//!
//! ```text
//! cargo bench --bench filters [-- [bloom | ribbon] KEYS...]      default: both, 100000 1000000 10000000 50000000
//! ```
//!
//! Keys are 16 bytes, and every time includes hashing them. The filters take turns, so that a
//! noisy moment hits all alike, and each query time is the median of the rounds.

use std::hint::black_box;
use std::time::Instant;

use nopedb::filter::{BloomFilter, RibbonFilter};
use xorf::{BinaryFuse8, BinaryFuse16, BinaryFuse32};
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
    name: String,
    bytes: usize,
    build_ns: f64,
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
        let build_ns = time_ns(keys, || (0..keys).for_each(|n| insert(&mut filter, black_box(&key(2 * n)))));
        Self { name: name.into(), bytes: bytes(&filter), build_ns, count: Box::new(move |keys| count(&filter, keys)) }
    }
}

fn one_by_one<F>(contains: impl Fn(&F, &Key) -> bool) -> impl Fn(&F, &[Key]) -> usize {
    move |filter, keys| keys.iter().filter(|key| contains(filter, key)).count()
}

fn in_batches<F>(contains_many: impl Fn(&F, &[Key]) -> Vec<bool>) -> impl Fn(&F, &[Key]) -> usize {
    move |filter, keys| {
        let count_batch = |batch| contains_many(filter, batch).into_iter().filter(|&passes| passes).count();
        keys.chunks(BATCH_KEYS).map(count_batch).sum()
    }
}

fn bloom_contenders(keys: usize) -> nopedb::Result<Vec<Contender>> {
    let ours = || BloomFilter::with_rate(keys as u64, RATE);
    let our_bytes = |filter: &BloomFilter| filter.memory_bytes() as usize;
    let batched = in_batches(|filter: &BloomFilter, batch| filter.contains_many(batch));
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

/// A Ribbon filter and a binary fuse filter with the rate of `bits`-bit fingerprints.
fn ribbon_contenders<Fuse>(keys: usize, bits: usize) -> Result<Vec<Contender>, Box<dyn std::error::Error>>
where
    Fuse: xorf::Filter<u64> + for<'a> TryFrom<&'a [u64], Error = &'static str> + 'static,
{
    let stored_keys = || (0..keys).map(|n| black_box(key(2 * n)));

    let started = Instant::now();
    let ribbon = RibbonFilter::from_keys(stored_keys(), 0.5_f64.powi(bits as i32))?;
    let ribbon_ns = ns_each(started, keys);
    let ribbon_bytes = ribbon.to_bytes().len();

    // `xorf` takes distinct 64-bit keys. These hashes are distinct, so it is spared a sort.
    let started = Instant::now();
    let hashes: Vec<u64> = stored_keys().map(|key| xxh3_64(&key)).collect();
    let fuse = Fuse::try_from(&hashes)?;
    let fuse_ns = ns_each(started, keys);
    let fuse_bytes = fuse.len() * bits / 8;

    // `xorf` has no call for batches. Its queries have no branch, so a plain loop overlaps their cache misses.
    let fuse_loop = one_by_one(|filter: &Fuse, key| filter.contains(&xxh3_64(key)));
    let ribbon_loop = one_by_one(|filter: &RibbonFilter, key| filter.contains(key));
    let ribbon_batches = in_batches(|filter: &RibbonFilter, batch| filter.contains_many(batch));
    let copy = ribbon.clone();
    let contender = |name, bytes, build_ns, count| Contender { name, bytes, build_ns, count };
    Ok(vec![
        contender(format!("Ribbon {bits} contains"), ribbon_bytes, ribbon_ns, Box::new(move |k| ribbon_loop(&copy, k))),
        contender(
            format!("Ribbon {bits} contains_many"),
            ribbon_bytes,
            ribbon_ns,
            Box::new(move |k| ribbon_batches(&ribbon, k)),
        ),
        contender(format!("xorf BinaryFuse{bits}, XXH3"), fuse_bytes, fuse_ns, Box::new(move |k| fuse_loop(&fuse, k))),
    ])
}

fn ns_each(started: Instant, operations: usize) -> f64 {
    started.elapsed().as_secs_f64() * 1e9 / operations as f64
}

fn time_ns(operations: usize, work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    ns_each(started, operations)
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

fn compare(keys: usize, contenders: &[Contender]) {
    let mut rng = fastrand::Rng::with_seed(1);
    let present: Vec<Key> = (0..QUERIES).map(|_| key(2 * rng.usize(..keys))).collect();
    let absent: Vec<Key> = (0..QUERIES).map(|n| key(2 * n + 1)).collect();
    let (misses, hits) = (race(contenders, &absent), race(contenders, &present));

    println!("\n{keys} keys");
    println!(
        "{:<24} {:>8} {:>15} {:>9} {:>8} {:>8}",
        "filter", "bits/key", "false positives", "build ns", "miss ns", "hit ns"
    );
    for ((contender, miss), hit) in contenders.iter().zip(misses).zip(hits) {
        let Contender { name, bytes, build_ns, count } = contender;
        assert_eq!(count(&present), QUERIES, "{name} lost a key");
        let bits = *bytes as f64 * 8.0 / keys as f64;
        let percent = 100.0 * count(&absent) as f64 / QUERIES as f64;
        println!("{name:<24} {bits:>8.2} {percent:>14.4}% {build_ns:>9.1} {miss:>8.1} {hit:>8.1}");
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut sizes = Vec::new();
    let mut family = None;
    for argument in std::env::args().skip(1).filter(|argument| !argument.starts_with('-')) {
        if argument == "bloom" || argument == "ribbon" {
            family = Some(argument);
            continue;
        }
        let keys = argument.parse().ok().filter(|&keys: &usize| keys > 0);
        sizes.push(keys.ok_or(format!("expected bloom, ribbon or a number of keys above 0, not {argument:?}"))?);
    }
    if sizes.is_empty() {
        // `cargo test --all-targets` runs this too, without `--bench`.
        let timing = std::env::args().any(|argument| argument == "--bench");
        sizes = if timing { vec![100_000, 1_000_000, 10_000_000, 50_000_000] } else { vec![1_000] };
    }
    let is_wanted = |name| family.as_deref().is_none_or(|family| family == name);
    for keys in sizes {
        if is_wanted("bloom") {
            compare(keys, &bloom_contenders(keys)?);
        }
        if is_wanted("ribbon") {
            compare(keys, &ribbon_contenders::<BinaryFuse8>(keys, 8)?);
            compare(keys, &ribbon_contenders::<BinaryFuse16>(keys, 16)?);
            compare(keys, &ribbon_contenders::<BinaryFuse32>(keys, 32)?);
        }
    }
    Ok(())
}
