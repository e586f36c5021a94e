//! The times of single calls, gathered on one thread and taken away by another.

use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use hdrhistogram::Histogram;

use crate::work::timing::timed;

/// Those of one kind of call.
pub struct Latencies(Mutex<Histogram<u64>>);

impl Latencies {
    pub fn new() -> Result<Self> {
        Ok(Self(Mutex::new(Histogram::new(2)?)))
    }

    pub fn time<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let (nanos, result) = timed(call)?;
        self.nanos().record(nanos as u64)?;
        Ok(result)
    }

    /// The median and p99.9, in microseconds, of the calls since the last time. `None` if there were none.
    pub fn take(&self) -> [Option<f64>; 2] {
        let mut nanos = self.nanos();
        let micros = [0.5, 0.999].map(|share| (!nanos.is_empty()).then(|| nanos.value_at_quantile(share) as f64 / 1e3));
        nanos.reset();
        micros
    }

    fn nanos(&self) -> MutexGuard<'_, Histogram<u64>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}
