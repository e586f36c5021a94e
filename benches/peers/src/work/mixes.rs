//! The workloads that run on a loaded database.

use super::script::{Mix, Script};
use crate::report::Row;
use crate::stores::{Engine, MANY};

#[derive(Clone, Copy)]
pub enum Kind {
    /// Timed in rounds on this many threads.
    Reads { threads: u64 },
    /// Timed once, over one operation for this many loaded rows, so that its flushes count.
    Writes { rows_per_operation: u64 },
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub row: Row<'static>,
    pub mix: Mix,
    pub kind: Kind,
    /// What an operation's time is divided by.
    pub keys_per_operation: usize,
    pub scans: bool,
}

impl Workload {
    pub fn suits(&self, engine: Engine) -> bool {
        engine.can_scan() || !self.scans
    }
}

const fn reads(name: &'static str, title: &'static str, mix: Mix) -> Workload {
    Workload {
        row: Row::nanos(name, title),
        mix,
        kind: Kind::Reads { threads: 1 },
        keys_per_operation: 1,
        scans: false,
    }
}

const fn writes(name: &'static str, title: &'static str, rows_per_operation: u64, mix: Mix) -> Workload {
    Workload { kind: Kind::Writes { rows_per_operation }, ..reads(name, title, mix) }
}

const fn per_key(workload: Workload) -> Workload {
    Workload { keys_per_operation: MANY, ..workload }
}

const fn scanning(workload: Workload) -> Workload {
    Workload { scans: true, ..workload }
}

fn half_absent(script: &mut Script) -> u64 {
    if script.percent(50) { script.stored() } else { script.absent() }
}

fn mostly_fresh(script: &mut Script) -> u64 {
    if script.percent(90) { script.fresh() } else { script.stored() }
}

fn gets_and_puts<'a>(script: &mut Script<'a>, percent_gets: u32, choose: fn(&mut Script<'a>) -> u64) {
    if script.percent(percent_gets) { script.get(choose) } else { script.put(choose) }
}

/// For counting reads. No key is asked for twice, as the cache would hide the read of a repeated false positive.
pub const NEW_MISS: Mix = |s| s.get(Script::fresh);

pub const MISS: Workload = reads("miss", "get, absent", |s| s.get(Script::absent));
pub const MISS_MANY: Workload =
    per_key(reads("miss-many", "get_many of 64 absent keys, per key", |s| s.get_many(Script::absent)));
pub const HIT: Workload = reads("hit", "get, present", |s| s.get(Script::stored));
pub const HIT_MANY: Workload =
    per_key(reads("hit-many", "get_many of 64 present keys, per key", |s| s.get_many(Script::stored)));
pub const HALF: Workload = reads("half", "half absent, 1 thread", |s| s.get(half_absent));
pub const HALF_2: Workload =
    Workload { kind: Kind::Reads { threads: 2 }, ..reads("half-2", "half absent, 2 threads", HALF.mix) };
pub const SEEK: Workload = scanning(reads("seek", "seek and 20 rows", |s| s.scan(Script::absent, 20)));
pub const REVERSE: Workload = scanning(reads("reverse", "seek and 20 rows backward", |s| s.scan_back(20)));
pub const PREFIX: Workload = scanning(reads("prefix", "scan of a 2-byte prefix", |s| s.scan_prefix(2)));
pub const SNAPSHOT: Workload = reads("snapshot", "take a snapshot and get 4 keys", |s| s.get_in_snapshot(4));

pub const CLAIM: Workload = writes("claim", "put if absent, 90% new", 10, |s| s.claim(mostly_fresh));
pub const CLAIM_MANY: Workload =
    per_key(writes("claim-many", "put 64 if absent, 90% new, per key", 640, |s| s.claim_many(mostly_fresh)));
pub const SWAP: Workload = writes("swap", "compare and swap", 10, |s| s.swap());
pub const UPDATE: Workload =
    writes("update", "half gets, half overwrites", 10, |s| gets_and_puts(s, 50, Script::stored));
pub const SEEK_PUT: Workload = scanning(writes("seek-put", "seek and 20 rows, with 5% puts", 50, |s| {
    if s.percent(95) { s.scan(Script::absent, 20) } else { s.put(Script::stored) }
}));
pub const TRANSACTION: Workload = writes("transaction", "transaction of 2 gets and 2 puts", 20, |s| s.transact(2));

pub const YCSB: [Workload; 6] = [
    writes("ycsb-a", "YCSB A: half updates, Zipfian", 5, |s| gets_and_puts(s, 50, Script::popular)),
    writes("ycsb-b", "YCSB B: 5% updates, Zipfian", 5, |s| gets_and_puts(s, 95, Script::popular)),
    reads("ycsb-c", "YCSB C: gets, Zipfian", |s| s.get(Script::popular)),
    writes("ycsb-d", "YCSB D: 5% inserts, gets of the latest", 5, |s| {
        if s.percent(95) { s.get(Script::recent) } else { s.put(Script::fresh) }
    }),
    scanning(writes("ycsb-e", "YCSB E: 5% inserts, scans of 1 to 100 rows", 50, |s| {
        let limit = s.rng.usize(1..=100);
        if s.percent(95) { s.scan(Script::popular, limit) } else { s.put(Script::fresh) }
    })),
    writes("ycsb-f", "YCSB F: half read-modify-writes, Zipfian", 5, |s| {
        if s.percent(50) { s.get(Script::popular) } else { s.get_then_put(Script::popular) }
    }),
];
