//! From 1 to 64 threads on one database. A figure is the wall clock's time over the calls of all threads.

use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Case, Source, Trial};
use crate::data::Data;
use crate::report::Row;
use crate::stores::{Class, Engine, Store};
use crate::work::load;
use crate::work::mixes::HIT;
use crate::work::script::{Mix, Script};
use crate::work::timing::{self, on_threads};

pub const CASE: Case = Case {
    name: "threads",
    title: "many threads",
    engines: &Engine::LSMS,
    class: Class::Tuned,
    source: Source::Shaped,
    rows: 1_000_000,
    seconds: 0.3,
    measure,
    targets: |_| Vec::new(),
};

const THREADS: [u64; 7] = [1, 2, 4, 8, 16, 32, 64];
/// At full size, this share of the rows fills half a memtable.
const ROWS_PER_REWRITE: u64 = 5;

const SCAN: Mix = |script| script.scan(Script::absent, 10);
const MIXED: Mix = |script| match script.rng.u8(..10) {
    0 => script.rewrite(),
    1 => SCAN(script),
    _ => (HIT.mix)(script),
};

fn measure(trial: &mut Trial) -> Result<()> {
    let (data, length, store) = (trial.data, trial.length, trial.open_filled(0)?);
    load::warm(&*store, data)?;
    load::write_in_batches(&*store, data, load::whole_load(data, 0).take((data.rows / ROWS_PER_REWRITE) as usize))?;

    let mut time = |name: &str, title: &str, round: &dyn Fn(u64) -> Result<f64>| {
        for threads in THREADS {
            let (name, title) = (format!("{name}-{threads}"), format!("{title}; threads: {threads}"));
            let row = Row::nanos(&name, &title);
            if trial.options.wants(row) {
                trial.record(row, round(threads)?);
            }
        }
        anyhow::Ok(())
    };
    let mixes = [
        ("get", "get, present", HIT.mix),
        ("scan", "seek and 10 rows", SCAN),
        ("mixed", "80% gets, 10% such seeks, 10% puts", MIXED),
    ];
    for (name, title, mix) in mixes {
        time(name, title, &|threads| play_together(&*store, data, mix, threads, length))?;
    }
    // These change the values, so they come last.
    time("put", "put", &|threads| timing::put_round(&*store, data, threads, threads as u8, length))
}

/// A thread's own clock would miss the time that it waits for a core, so this times all, with the drawing of the calls.
fn play_together(store: &dyn Store, data: &Data, mix: Mix, threads: u64, length: Duration) -> Result<f64> {
    let (ready, start) = (Barrier::new(threads as usize), OnceLock::new());
    let calls = on_threads(threads, |thread| {
        let mut script = Script::new(data, threads << 8 | thread);
        ready.wait();
        let left = length.saturating_sub(start.get_or_init(Instant::now).elapsed());
        Ok(timing::play_for(store, &mut script, mix, u64::MAX, left)?.0)
    })?;
    Ok(start.wait().elapsed().as_nanos() as f64 / calls.iter().sum::<u64>() as f64)
}
