//! Consumers that pop a queue, beside a steady writer in another keyspace.
//!
//! In the rows `pop`, urgent rows keep arriving in front of all others, and must be taken first. In the rows `fifo`
//! none do, so the peers never have to look before the key that they took last.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::seconds::Seconds;
use super::{Case, Source, Trial, pace};
use crate::data::{Data, Keys};
use crate::report::{Row, Target};
use crate::stores::queue::{self, Queue};
use crate::stores::{Class, Engine};
use crate::work::load;
use crate::work::timing::on_threads;
use crate::{digest, publish, system};

pub const CASE: Case = Case {
    name: "queue",
    title: "a queue, and a writer at 5 MB/s in another keyspace",
    engines: &Engine::LSMS,
    class: Class::Small,
    source: Source::Sequential,
    rows: 5_000_000,
    seconds: 3.0,
    measure,
    targets: |row| if row.starts_with("pop") { vec![Target::Best(5.0)] } else { Vec::new() },
};

/// The number of consumers, and whether urgent rows arrive.
const PHASES: [(u64, bool); 6] = [(1, true), (2, true), (4, true), (8, true), (1, false), (8, false)];
/// A consumer pops this many rows at a time, and adds one urgent row before it does.
const POPS_PER_TURN: u64 = 100;
/// Urgent rows have the numbers below this, and the loaded rows those from it on.
const FIRST_LOADED: u64 = 1 << 32;

fn measure(trial: &mut Trial) -> Result<()> {
    let (data, loaded) = (trial.data, publish::scratch(trial.options)?);
    let store = trial.engine.open(loaded.path(), &trial.settings)?;
    load::write_in_batches(&*store, data, (0..data.rows).map(|row| (FIRST_LOADED + row, 0)))?;
    store.settle()?;
    drop(store);

    for (consumers, has_urgent) in PHASES {
        let (name, arrivals) = if has_urgent { ("pop", "1% added in front") } else { ("fifo", "none added in front") };
        let (name, title) = (format!("{name}-{consumers}"), format!("pop, {consumers} consuming, {arrivals}"));
        let (worst_name, mean_row) = (format!("{name}-worst"), Row::nanos(&name, &title));
        let worst_row = Row::nanos(&worst_name, "the same, in its worst second");
        if !trial.options.wants(mean_row) && !trial.options.wants(worst_row) {
            continue;
        }
        system::copy_folder(loaded.path(), trial.folder)?;
        let queue = queue::open(trial.engine, trial.folder, &trial.settings)?;
        let (_, (mean, worst)) = pace::beside_writer(
            &Data::new(Keys::Random, data.rows),
            |key, value| queue.put_elsewhere(key, value),
            || consume(&*queue, data, consumers, has_urgent, trial.length),
        )?;
        trial.record(mean_row, mean);
        trial.record(worst_row, worst);
        drop(queue);
        fs::remove_dir_all(trial.folder)?;
    }
    Ok(())
}

/// Pops until the time is up or the queue is nearly empty. Returns a pop's mean time, and that of the worst second.
///
/// Each urgent row is followed by pops of the consumer that added it. So if every pop takes the true first row, the
/// consumers end up with all urgent rows and the first of the loaded ones, each once.
fn consume(queue: &dyn Queue, data: &Data, consumers: u64, has_urgent: bool, length: Duration) -> Result<(f64, f64)> {
    let (seconds, turns) = (Seconds::start(length), AtomicU64::new(0));
    let most_turns = data.rows / POPS_PER_TURN;
    let next_turn = || turns.fetch_update(Relaxed, Relaxed, |turn| (turn < most_turns).then_some(turn + 1)).ok();
    let sums = on_threads(consumers, |_| {
        let mut sum = 0_u64;
        while !seconds.is_over()
            && let Some(turn) = next_turn()
        {
            if has_urgent {
                load::each_row(data, turn..turn + 1, 0, &mut |key, value| queue.push(key, value))?;
            }
            for _ in 0..POPS_PER_TURN {
                sum = sum.wrapping_add(queue.pop()?.context("the queue is empty too soon")?);
            }
            seconds.add(POPS_PER_TURN);
        }
        Ok(sum)
    })?;
    let figures = seconds.mean_and_worst();

    let turns = turns.into_inner();
    let urgent = if has_urgent { turns } else { 0 };
    let mut left = sums.into_iter().fold(0, u64::wrapping_add);
    let taken = (0..urgent).chain(FIRST_LOADED..FIRST_LOADED + turns * POPS_PER_TURN - urgent);
    load::each_row(data, taken, 0, &mut |key, value| {
        left = left.wrapping_sub(digest::then_row(0, key, value));
        Ok(())
    })?;
    ensure!(left == 0, "the consumers did not take the first rows, each once");
    Ok(figures)
}
