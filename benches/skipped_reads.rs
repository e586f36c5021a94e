//! What filters save: reads made and skipped, and the time of misses, hits and a mix of both.
//!
//! ```text
//! cargo bench --bench skipped_reads
//! NOPEDB_KEY_FILE=/usr/share/dict/polish cargo bench --bench skipped_reads
//! ```
//!
//! Of the keys in sorted order, every other one is stored and the rest are the misses. So each miss
//! lies between stored keys, where only a filter can turn it away. The run fails if a lookup gives
//! a wrong answer, or if `block_reads` differs from the kernel's count of read calls.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use nopedb::{Batch, Db, Durability, Filter, Stats};
use tempfile::TempDir;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Key = Box<[u8]>;

const GENERATED_KEYS: usize = 2_000_000;
const VALUE_BYTES: usize = 100;
/// Where the load pauses to settle, in thousandths. It leaves three runs, like a database in use.
const STAGES: [usize; 4] = [0, 920, 995, 1_000];
/// Small beside the data, as in a database that outgrows memory.
const WRITE_BUFFER_BYTES: usize = 8 << 20;
const CACHE_BYTES: usize = 1 << 20;

const DEFAULT_BITS: f64 = 10.0;
const OTHER_BITS: [f64; 3] = [5.0, 7.5, 15.0];
/// With the default filter, at least 96% of misses must make no read.
const MAX_READS_PER_MISS: f64 = 0.04;
/// Enough lookups to judge by, where most of them make a read.
const SAMPLE_LOOKUPS: usize = 100_000;
/// Timed lookups in a row. When cold, they are too few to bring much of the tables back.
const STRETCH_LOOKUPS: usize = 2_000;

struct Keys<'a> {
    /// The stored keys, in order.
    sorted: Vec<&'a [u8]>,
    hits: Vec<Key>,
    misses: Vec<Key>,
    mix: Vec<Key>,
}

impl<'a> Keys<'a> {
    fn from_lines(text: &'a [u8]) -> Result<Self> {
        let lines = text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        let mut all: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        all.sort_unstable();
        all.dedup();
        if all.len() < 3 {
            return Err("the key file needs at least three distinct lines".into());
        }
        let sorted: Vec<_> = all.iter().copied().step_by(2).collect();
        // An absent key after the last stored one would be ruled out by the key range.
        let mut misses: Vec<_> = all[1..all.len() - 1].iter().copied().step_by(2).collect();
        let (mut hits, mut rng) = (sorted.clone(), fastrand::Rng::with_seed(1));
        rng.shuffle(&mut hits);
        rng.shuffle(&mut misses);
        let mut mix: Vec<_> = hits.iter().zip(&misses).flat_map(|(&hit, &miss)| [hit, miss]).collect();
        rng.shuffle(&mut mix);
        // Copied in the order of use, so that fetching the next key is not a cache miss on the clock.
        let [hits, misses, mix] = [hits, misses, mix].map(|keys| keys.into_iter().map(Key::from).collect());
        Ok(Self { sorted, hits, misses, mix })
    }

    fn workloads(&self) -> [(&'static str, &[Key]); 3] {
        [("miss", &self.misses), ("hit", &self.hits), ("mix", &self.mix)]
    }
}

/// It follows from the key, so that answers can be checked, and about half of it compresses away.
fn value_of(key: &[u8]) -> [u8; VALUE_BYTES] {
    let mut value = [0; VALUE_BYTES];
    fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64(key)).fill(&mut value[..VALUE_BYTES / 2]);
    value
}

struct Store {
    name: String,
    db: Db,
    dir: TempDir,
}

impl Store {
    /// Stores the keys in shuffled order, lets the tree settle, and reopens it.
    fn load(filter: Filter, keys: &Keys) -> Result<Self> {
        // The system's temporary folder may be in memory, where nothing is ever cold.
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let options = Db::options().filter(filter).write_buffer_size(WRITE_BUFFER_BYTES).cache_size(CACHE_BYTES);
        let db = options.clone().durability(Durability::Logged).open(dir.path())?;
        // In another order than the hits, or the first of those would all be in the oldest run.
        let mut shuffled = keys.sorted.clone();
        fastrand::Rng::with_seed(2).shuffle(&mut shuffled);
        for stage in STAGES.map(|part| shuffled.len() * part / 1_000).windows(2) {
            for keys in shuffled[stage[0]..stage[1]].chunks(1_000) {
                let mut batch = Batch::new();
                keys.iter().for_each(|key| batch.put(key, value_of(key)));
                db.write(batch)?;
            }
            db.flush()?;
            db.wait_idle()?;
        }
        db.close()?;

        // This pass also loads every filter and index, so that all later reads are of data blocks.
        let db = options.read_only(true).open(dir.path())?;
        for key in &keys.sorted {
            assert_eq!(db.get(key)?.as_deref(), Some(&value_of(key)[..]), "{}", key.escape_ascii());
        }
        let name = match filter {
            Filter::Bloom { bits_per_key } => format!("bloom-{bits_per_key}"),
            Filter::Ribbon { bits_per_key } => format!("ribbon-{bits_per_key}"),
            Filter::None => "none".into(),
        };
        Ok(Self { name, db, dir })
    }

    /// Returns how many were found.
    fn look_up<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> usize {
        keys.filter(|key| black_box(self.db.get(key).expect("a lookup")).is_some()).count()
    }

    fn count(&self, keys: &[Key]) -> Counts {
        let before = self.db.stats();
        let (found, read_calls) = with_read_calls(|| self.look_up(keys.iter()));
        let counts = Counts::between(&before, &self.db.stats(), keys.len(), found, read_calls);
        assert!(
            read_calls.is_none_or(|calls| calls == counts.reads),
            "{} block reads, {read_calls:?} calls",
            counts.reads
        );
        counts
    }
}

/// The read calls that the kernel saw this process make during `work`, where it tells.
fn with_read_calls<T>(work: impl FnOnce() -> T) -> (T, Option<u64>) {
    let so_far = || {
        let text = std::fs::read_to_string("/proc/self/io").ok()?;
        text.lines().find_map(|line| line.strip_prefix("syscr: "))?.parse::<u64>().ok()
    };
    // Asking takes read calls too; two readings in a row show how many.
    let (first, second, result, third) = (so_far(), so_far(), work(), so_far());
    (result, first.zip(second).zip(third).map(|((first, second), third)| third - second - (second - first)))
}

#[cfg(target_os = "linux")]
fn drop_from_page_cache(dir: &Path) -> Result<()> {
    for entry in dir.read_dir()? {
        rustix::fs::fadvise(std::fs::File::open(entry?.path())?, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn drop_from_page_cache(_: &Path) -> Result<()> {
    Err("only Linux can drop files from the page cache".into())
}

struct Counts {
    lookups: usize,
    found: usize,
    reads: u64,
    read_calls: Option<u64>,
    skipped: u64,
    /// The observed and the predicted false-positive rate, if a filter was asked about an absent key.
    rates: Option<(f64, f64)>,
}

impl Counts {
    const HEADING: &str =
        "  lookups     found  reads made  read calls  reads skipped  reads/lookup   observed  predicted";

    fn between(before: &Stats, after: &Stats, lookups: usize, found: usize, read_calls: Option<u64>) -> Self {
        let skipped = after.reads_skipped - before.reads_skipped;
        let false_positives = after.false_positives - before.false_positives;
        let expected = |stats: &Stats| -> f64 {
            stats.runs.iter().map(|run| run.predicted_rate * (run.reads_skipped + run.false_positives) as f64).sum()
        };
        let checks = (skipped + false_positives) as f64;
        let rates =
            (checks > 0.0).then(|| (false_positives as f64 / checks, (expected(after) - expected(before)) / checks));
        Self { lookups, found, reads: after.block_reads - before.block_reads, read_calls, skipped, rates }
    }

    fn reads_per_lookup(&self) -> f64 {
        self.reads as f64 / self.lookups as f64
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { lookups, found, reads, skipped, .. } = self;
        let calls = self.read_calls.map_or("-".into(), |calls| calls.to_string());
        let [observed, predicted] = [self.rates.map(|rates| rates.0), self.rates.map(|rates| rates.1)]
            .map(|rate| rate.map_or("-".into(), |rate| format!("{:.4}%", rate * 100.0)));
        let each = self.reads_per_lookup();
        write!(f, "{lookups:>9}{found:>10}{reads:>12}{calls:>12}{skipped:>15}{each:>14.5}{observed:>11}{predicted:>11}")
    }
}

fn sample(keys: &[Key]) -> &[Key] {
    &keys[..keys.len().min(SAMPLE_LOOKUPS)]
}

/// Asks for every absent key at each width. Returns the stores with no filter and at the default width.
fn sweep_widths(keys: &Keys) -> Result<Vec<Store>> {
    let mut widths = [&OTHER_BITS[..], &[DEFAULT_BITS]].concat();
    widths.sort_by(f64::total_cmp);
    let blooms = widths.iter().map(|&bits_per_key| (Filter::Bloom { bits_per_key }, bits_per_key));
    let ribbons = widths.iter().map(|&bits_per_key| (Filter::Ribbon { bits_per_key }, bits_per_key));

    println!("\nMisses, by bits a key\nfilter      runs  bits/key{}", Counts::HEADING);
    let mut kept = Vec::new();
    for (filter, bits) in [(Filter::None, DEFAULT_BITS)].into_iter().chain(blooms).chain(ribbons) {
        let store = Store::load(filter, keys)?;
        let asked = if filter == Filter::None { sample(&keys.misses) } else { &keys.misses };
        let (counts, stats) = (store.count(asked), store.db.stats());
        let stored_bits = stats.filter_bytes as f64 * 8.0 / keys.sorted.len() as f64;
        println!("{:<12}{:>4}{stored_bits:>10.2}{counts}", store.name, stats.runs.len());
        assert_eq!(counts.found, 0, "an absent key was found");
        if filter == Filter::default() && counts.lookups >= SAMPLE_LOOKUPS {
            assert!(counts.reads_per_lookup() <= MAX_READS_PER_MISS, "too many misses made a read");
        }
        if bits == DEFAULT_BITS {
            kept.push(store);
        }
    }
    Ok(kept)
}

fn count_workloads(stores: &[Store], keys: &Keys) {
    println!("\nMisses, hits and a 50/50 mix\nfilter      workload      {}", Counts::HEADING);
    for (workload, keys) in keys.workloads() {
        for store in stores {
            println!("{:<12}{workload:<14}{}", store.name, store.count(sample(keys)));
        }
    }
    println!();
}

/// Times one lookup. `before_each_stretch` runs off the clock, every `STRETCH_LOOKUPS` lookups.
fn time_workloads(
    criterion: &mut Criterion,
    state: &str,
    stores: &[Store],
    keys: &Keys,
    before_each_stretch: fn(&Store),
) {
    for (workload, keys) in keys.workloads() {
        let mut group = criterion.benchmark_group(format!("{state}/{workload}"));
        group.sampling_mode(SamplingMode::Flat);
        for store in stores {
            let mut keys = keys.iter().cycle();
            group.bench_function(&store.name, |bencher| {
                bencher.iter_custom(|lookups| {
                    let stretch = |done: u64| {
                        before_each_stretch(store);
                        let start = Instant::now();
                        store.look_up(keys.by_ref().take(STRETCH_LOOKUPS.min((lookups - done) as usize)));
                        start.elapsed()
                    };
                    (0..lookups).step_by(STRETCH_LOOKUPS).map(stretch).sum()
                })
            });
        }
    }
}

fn key_text() -> Result<Vec<u8>> {
    if let Some(path) = std::env::var_os("NOPEDB_KEY_FILE") {
        return Ok(std::fs::read(&path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?);
    }
    // `cargo test --all-targets` runs this too, without `--bench`.
    let count = if std::env::args().any(|argument| argument == "--bench") { GENERATED_KEYS } else { 10_000 };
    Ok((0..count).flat_map(|number| format!("user{number:012}\n").into_bytes()).collect())
}

fn main() -> Result<()> {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800))
        .sample_size(20)
        .nresamples(5_000)
        .configure_from_args();
    let text = key_text()?;
    let keys = Keys::from_lines(&text)?;
    println!(
        "{} keys stored with {VALUE_BYTES}-byte values, {} absent between them",
        keys.hits.len(),
        keys.misses.len()
    );

    let stores = sweep_widths(&keys)?;
    count_workloads(&stores, &keys);
    time_workloads(&mut criterion, "page-cached", &stores, &keys, |_| {});
    match drop_from_page_cache(stores[0].dir.path()) {
        Ok(()) => time_workloads(&mut criterion, "cold", &stores, &keys, |store| {
            drop_from_page_cache(store.dir.path()).expect("dropping the tables from the page cache");
        }),
        Err(cause) => println!("The cold cases are left out: {cause}"),
    }
    criterion.final_summary();
    Ok(())
}
