//! The steps that made each database in `tests/format/v2`. They also say what it holds, so they never change.

use std::ops::Range;

use nopedb::{Compression, Db, Filter, Options, Prefix, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::writes::{Action, Expiry, Write, in_keyspace};

pub enum Step {
    /// Closes the database and opens it again.
    Reopen(Options),
    /// The same, and from here on the feed has every commit.
    KeepChanges,
    /// The same, after the rows with [`Expiry::Past`] have expired.
    Outlive,
    Commit(Vec<Write>),
    /// One commit for each write, started at once so that they share a log record.
    Together(Vec<Write>),
    /// In the order that the feed gives: new keyspaces, cleared ones, and then rows by keyspace id and key.
    Load(Vec<Write>),
    /// A call that changes no row.
    Upkeep(fn(&Db) -> Result<()>),
    Backup,
}

impl Step {
    pub fn commits(&self) -> Vec<&[Write]> {
        match self {
            Self::Commit(writes) | Self::Load(writes) => vec![writes.as_slice()],
            Self::Together(writes) => writes.chunks(1).collect(),
            _ => Vec::new(),
        }
    }
}

const FLUSH: Step = Step::Upkeep(Db::flush);

fn commit(keyspace: &str, actions: impl IntoIterator<Item = Action>) -> Step {
    Step::Commit(in_keyspace(keyspace, actions))
}

/// Ten keys share each prefix, by the rule `Fixed(4)` and by `Through(b':')`.
pub fn key(number: u64) -> String {
    format!("{:03}:{}", number / 10, number % 10)
}

fn puts(numbers: Range<u64>, value: fn(u64) -> Vec<u8>) -> impl Iterator<Item = Action> {
    numbers.map(move |number| Action::put(key(number), value(number)))
}

/// Bytes that do not compress. They come from a hash, since a random generator may change between releases.
fn noise(seed: u64, len: u64) -> Vec<u8> {
    (0..len).map(|place| xxh3_64_with_seed(&place.to_le_bytes(), seed) as u8).collect()
}

fn small(number: u64) -> Vec<u8> {
    format!("value {number}").into()
}

/// Large enough to be separated. It compresses to little, and to more for a higher number.
fn large(number: u64) -> Vec<u8> {
    noise(number, 20 + 4 * number).into_iter().cycle().take(16 << 10).collect()
}

/// Phrases from one small stock, which is what a dictionary is for.
fn phrases(seed: u64, count: u64) -> Vec<u8> {
    noise(seed, count).into_iter().flat_map(|choice| noise(u64::from(choice % 64), 48)).collect()
}

/// Enough for a table to get a dictionary. Long rows are compressed one by one, and short ones by the block.
fn rows_with_dictionary() -> impl Iterator<Item = Action> {
    let odd_ones = [
        Action::put_expiring("000:expires", phrases(1_000, 10), Expiry::FarOff),
        Action::put("000:noise", noise(1_000, 300)),
    ];
    puts(0..230, |number| phrases(number, 10)).chain(puts(230..730, |number| phrases(number, 2))).chain(odd_ones)
}

/// `db`, which was copied while open. It has five runs, kept history and a log.
pub fn db() -> Vec<Step> {
    [bloom_runs(), ribbon_runs(), run_without_filter(), log()].into_iter().flatten().collect()
}

/// Two runs with Bloom filters, from before the history. The older points into a value file that has been merged
/// from several and then collected. The newer has a dictionary.
fn bloom_runs() -> Vec<Step> {
    let mut steps = vec![Step::Reopen(Db::options().prefix_filter(Prefix::Fixed(4))), commit("text", [Action::Create])];
    // With 32 small value files, the smallest eight become one.
    for number in 0..32 {
        steps.extend([commit("default", [Action::put(key(number), large(number))]), FLUSH]);
    }
    let edges = [Action::put("", ""), Action::put([0xff_u8; 300], "a long key of high bytes")];
    steps.extend([
        Step::Upkeep(Db::wait_idle),
        commit("default", [Action::delete(key(3)), Action::delete_range(key(8), key(32))]),
        commit("default", puts(100..600, small).chain(edges)),
        Step::Upkeep(Db::compact),
        commit("text", rows_with_dictionary()),
        FLUSH,
    ]);
    steps
}

/// A flush and a bulk load, with Ribbon filters.
fn ribbon_runs() -> Vec<Step> {
    let loaded_rows = [
        Action::put_expiring(key(100), "expired in a table", Expiry::Past),
        Action::delete(key(101)),
        Action::put_expiring(key(102), large(40), Expiry::FarOff),
    ];
    let load = [
        in_keyspace("loaded", [Action::Create]),
        in_keyspace("replaced", [Action::DeleteRange { start: Vec::new(), end: None }]),
        in_keyspace("default", loaded_rows),
        in_keyspace("replaced", puts(40..60, |_| b"new".into())),
        in_keyspace("loaded", puts(0..3_000, |number| vec![number as u8])),
    ];
    vec![
        Step::Reopen(ribbon_filters()),
        Step::KeepChanges,
        commit("replaced", [Action::Create]),
        commit("replaced", puts(0..50, small)),
        // The first value stays in its file for the feed, and is left out of the index.
        commit("default", [Action::put("large", large(41))]),
        commit("default", [Action::put("large", large(42)), Action::put_expiring(key(110), "later", Expiry::FarOff)]),
        FLUSH,
        Step::Load(load.concat()),
    ]
}

fn ribbon_filters() -> Options {
    Db::options().filter(Filter::Ribbon { bits_per_key: 7.5 }).prefix_filter(Prefix::Through(b':'))
}

/// A run with tombstones of both kinds, no filter and no compression. Its log drops a keyspace.
fn run_without_filter() -> Vec<Step> {
    vec![
        Step::Reopen(Db::options().filter(Filter::None).compression(Compression::None)),
        commit("dropped", [Action::Create]),
        commit("dropped", puts(0..10, small)),
        commit("default", [Action::delete(key(120)), Action::delete_range(key(130), key(145))]),
        commit("default", [Action::put(key(135), "over a deleted range"), Action::put("raw", noise(43, 16 << 10))]),
        commit("loaded", [Action::DeleteRange { start: key(2_990).into(), end: None }]),
        commit("dropped", [Action::Drop]),
        FLUSH,
    ]
}

/// Every kind of entry, in a log that two opens have written to.
fn log() -> Vec<Step> {
    vec![
        Step::Reopen(ribbon_filters().compression(Compression::Lz4)),
        // It gets the id of the dropped keyspace.
        commit("reborn", [Action::Create]),
        commit("reborn", puts(5..8, small)),
        commit("default", [Action::put_expiring(key(200), "expired in the log", Expiry::Past)]),
        Step::Outlive,
        commit("default", [Action::put(key(201), large(44)), Action::put_expiring(key(202), "later", Expiry::FarOff)]),
        commit("default", [Action::put_expiring(key(203), large(45), Expiry::FarOff), Action::delete(key(204))]),
        commit("default", [Action::delete_range(key(210), key(220))]),
        commit("brief", [Action::Create]),
        commit("brief", puts(0..3, small)),
        commit("brief", [Action::Drop]),
        Step::Together(in_keyspace("default", puts(700..710, small))),
    ]
}

/// `db-compacting`, which was closed during a compaction. A table is clipped, and a deleted range is so long
/// that the manifest needs a journal.
pub fn db_compacting() -> Vec<Step> {
    let long_key = |number| key(number) + &".".repeat(17 << 10);
    vec![
        small_tables(),
        Step::Load(in_keyspace("default", puts(0..1_000, |number| noise(number, 20)))),
        Step::Reopen(Db::options()),
        commit("default", puts(0..1_000, |number| noise(number + 1_000, 20))),
        commit("default", [Action::delete_range(long_key(950), long_key(960))]),
        FLUSH,
        // With this write buffer the garbage is worth freeing, and the close does the first slices.
        small_tables(),
    ]
}

fn small_tables() -> Step {
    Step::Reopen(Db::options().write_buffer_size(4 << 10))
}

/// The original of `checkpoint`, which lists one table in two parts. The background rewrites them a moment later.
pub fn checkpoint() -> Vec<Step> {
    vec![
        small_tables(),
        Step::Load(in_keyspace("default", puts(0..300, small))),
        Step::Reopen(Db::options()),
        commit("default", puts(0..300, |number| small(number + 1_000))),
        Step::Upkeep(|db| db.compact_range(key(150)..key(160))),
    ]
}

/// `db-zstd`, with zstd blocks with and without a dictionary, and a zstd value.
pub fn db_zstd() -> Vec<Step> {
    vec![
        Step::Reopen(Db::options().compression(Compression::Zstd)),
        commit("default", rows_with_dictionary()),
        FLUSH,
        commit("default", puts(700..900, small).chain([Action::put("large", large(0))])),
        FLUSH,
    ]
}

/// The original of `backup`, whose mark lists two parts of one memtable.
pub fn backup() -> Vec<Step> {
    vec![
        commit("default", puts(0..100, small)),
        FLUSH,
        commit("default", [Action::put(key(1), large(1)), Action::delete(key(2))]),
        Step::Backup,
        commit("default", [Action::put(key(3), large(3)), Action::delete_range(key(10), key(20))]),
        Step::Backup,
    ]
}

/// The keys of `ribbon.bin`.
pub fn filter_keys() -> impl Iterator<Item = String> {
    (0..5_000).map(key)
}
