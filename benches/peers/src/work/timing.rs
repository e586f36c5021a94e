//! Clocks around the work. Each result is in nanoseconds an operation.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::load;
use super::script::{Mix, Script};
use crate::data::Data;
use crate::stores::Store;

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

/// The nanoseconds that `work` takes, and its result.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let start = Instant::now();
    let result = work()?;
    Ok((start.elapsed().as_nanos() as f64, result))
}

/// Each subject's median of `round`. The subjects take turns, so that the machine's drift reaches all alike.
pub fn take_turns<T>(rounds: u8, subjects: &[T], round: impl Fn(&T, u8) -> Result<f64>) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); subjects.len()];
    for number in 0..rounds {
        for (subject, samples) in subjects.iter().zip(&mut samples) {
            samples.push(round(subject, number)?);
        }
    }
    Ok(samples.into_iter().map(median).collect())
}

pub fn on_threads<T: Send>(threads: u64, work: impl Fn(u64) -> Result<T> + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let work = &work;
        let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        let first = work(0);
        std::iter::once(first).chain(others.into_iter().map(|other| other.join().expect("a worker panicked"))).collect()
    })
}

/// The mean time of an operation of `play_for`.
pub fn play(store: &dyn Store, script: &mut Script, mix: Mix, limit: u64, duration: Duration) -> Result<f64> {
    let (done, spent) = play_for(store, script, mix, limit, duration)?;
    Ok(spent.as_nanos() as f64 / done as f64)
}

/// Plays `mix` until `limit` operations are done or `duration` has passed. Returns how many, and the store's time.
pub fn play_for(
    store: &dyn Store,
    script: &mut Script,
    mix: Mix,
    limit: u64,
    duration: Duration,
) -> Result<(u64, Duration)> {
    let start = Instant::now();
    let (mut done, mut spent) = (0, Duration::ZERO);
    while done == 0 || (done < limit && start.elapsed() < duration) {
        let (operations, time) = script.play(store, mix, limit - done)?;
        done += operations;
        spent += time;
    }
    Ok((done, spent))
}

/// One round of reads. An untimed half round comes first, to win the processor's caches back from the last engine.
pub fn read_round(store: &dyn Store, data: &Data, mix: Mix, threads: u64, seed: u64, round: Duration) -> Result<f64> {
    let each = on_threads(threads, |thread| {
        let mut script = Script::new(data, seed << 8 | thread);
        play(store, &mut script, mix, u64::MAX, round / 2)?;
        play(store, &mut script, mix, u64::MAX, round)
    })?;
    Ok(1.0 / each.iter().map(|nanos| 1.0 / nanos).sum::<f64>())
}

/// One round of single puts from every thread, by the wall clock. They are read back afterwards.
pub fn put_round(store: &dyn Store, data: &Data, threads: u64, version: u8, round: Duration) -> Result<f64> {
    let rows_of = |thread| (thread..data.rows).step_by(threads as usize).map(|step| data.load_order(step));
    let start = Instant::now();
    let counts = on_threads(threads, |thread| {
        let (mut session, mut count) = (store.session(), 0);
        let rows = rows_of(thread).take_while(|_| start.elapsed() < round);
        load::each_row(data, rows, version, &mut |key, value| {
            count += 1;
            session.put(key, value)
        })?;
        Ok(count)
    })?;
    let nanos = start.elapsed().as_nanos() as f64;
    for (thread, &count) in (0..).zip(&counts) {
        load::check_rows(store, data, rows_of(thread).take(count), version)?;
    }
    Ok(nanos / counts.iter().sum::<usize>() as f64)
}
