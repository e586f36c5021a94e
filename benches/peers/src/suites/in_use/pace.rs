//! Calls at a steady rate, beside other work.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::data::Data;
use crate::sampling;
use crate::work::load;

const WRITER_BYTES_PER_SECOND: f64 = 5e6;
const TICK: Duration = Duration::from_millis(1);
/// A caller that has fallen behind catches up by at most this many seconds' worth at a time, so that it can be stopped.
const MAX_BURST: f64 = 0.1;

/// Runs `work`, while another thread makes `call` until what it returns adds up to `rate` a second.
pub fn beside<T>(
    rate: f64,
    mut call: impl FnMut() -> Result<f64> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (start, mut done) = (Instant::now(), 0.0);
    let catch_up = || {
        let due = f64::min(rate * start.elapsed().as_secs_f64(), done + rate * MAX_BURST);
        while done < due {
            done += call()?;
        }
        Ok(())
    };
    sampling::during(TICK, catch_up, work)
}

/// Runs `work`, while another thread puts random rows at version 0, at 5 MB/s. Also returns a put's mean time.
pub fn beside_writer<T>(
    data: &Data,
    put: impl Fn(&[u8], &[u8]) -> Result<()> + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<(f64, T)> {
    /// Enough to share the cost of reading the clock.
    const PUTS: u32 = 16;
    let (mut rng, mut puts, mut spent) = (fastrand::Rng::with_seed(u64::MAX), 0, Duration::ZERO);
    let write_some = || {
        let (start, mut bytes) = (Instant::now(), 0);
        load::each_row(data, (0..PUTS).map(|_| rng.u64(..data.rows)), 0, &mut |key, value| {
            bytes += key.len() + value.len();
            put(key, value)
        })?;
        spent += start.elapsed();
        puts += u64::from(PUTS);
        Ok(bytes as f64)
    };
    let result = beside(WRITER_BYTES_PER_SECOND, write_some, work)?;
    Ok((spent.as_nanos() as f64 / puts as f64, result))
}
