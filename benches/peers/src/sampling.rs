//! Watching work from a second thread, which goes on looking while the first is held up.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;

/// Runs `work`, and calls `sample` after each `interval` of it and once more at its end.
pub fn during<T>(
    interval: Duration,
    mut sample: impl FnMut() -> Result<()> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    std::thread::scope(|scope| {
        // Nothing is ever sent. Dropping the sender wakes the sampler, even if the work panics.
        let (working, ended) = mpsc::channel::<()>();
        let sampler = scope.spawn(move || {
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                sample()?;
            }
            sample()
        });
        let result = work();
        drop(working);
        let sampled = sampler.join().expect("the sampler panicked");
        result.and_then(|result| sampled.map(|()| result))
    })
}

/// The highest that each of `gauges` reads during `work`, and the result of the work.
pub fn peaks<const N: usize, T>(
    interval: Duration,
    gauges: impl Fn() -> Result<[u64; N]> + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<([u64; N], T)> {
    let mut peaks = [0; N];
    let sample = || {
        for (peak, reading) in peaks.iter_mut().zip(gauges()?) {
            *peak = reading.max(*peak);
        }
        Ok(())
    };
    let result = during(interval, sample, work)?;
    Ok((peaks, result))
}
