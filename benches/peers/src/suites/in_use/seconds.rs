//! How much was done in each second, by any number of threads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub struct Seconds {
    start: Instant,
    length: Duration,
    counts: Vec<AtomicU64>,
}

impl Seconds {
    pub fn start(length: Duration) -> Self {
        let counts = (0..=length.as_secs()).map(|_| AtomicU64::new(0)).collect();
        Self { start: Instant::now(), length, counts }
    }

    pub fn is_over(&self) -> bool {
        self.start.elapsed() >= self.length
    }

    /// Notes operations that have just ended.
    pub fn add(&self, operations: u64) {
        let second = self.start.elapsed().as_secs().min(self.length.as_secs());
        self.counts[second as usize].fetch_add(operations, Relaxed);
    }

    /// The operations of each whole second so far.
    pub fn counts(&self) -> Vec<u64> {
        let whole = self.start.elapsed().min(self.length).as_secs();
        self.counts[..whole as usize].iter().map(|count| count.load(Relaxed)).collect()
    }

    /// Nanoseconds an operation so far: on the whole, and in the worst second. An idle second counts as one operation.
    pub fn mean_and_worst(&self) -> (f64, f64) {
        let operations: u64 = self.counts.iter().map(|count| count.load(Relaxed)).sum();
        let mean = self.start.elapsed().as_nanos() as f64 / operations as f64;
        (mean, self.counts().into_iter().map(|count| 1e9 / count.max(1) as f64).fold(mean, f64::max))
    }
}
