//! Log time, by which rows expire. It is a function of the log, and no wall clock plays a part.
//!
//! 1. A leader stamps each request with its process's steady clock.
//! 2. Applying a stamp moves log time on by what that clock has gained since the stamp before.
//! 3. The first stamp of another clock moves nothing, as two clocks cannot be compared.
//!
//! Invariant: log time never goes back and never runs ahead of a leader's clock, so no TTL ends early.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// A reading of one process's steady clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Tells the process's clock from all others.
    pub source: u64,
    /// Microseconds since that clock started.
    pub micros: u64,
}

impl Stamp {
    /// This process's clock.
    pub fn now() -> Self {
        static CLOCK: LazyLock<(u64, Instant)> = LazyLock::new(|| (fastrand::Rng::new().u64(..), Instant::now()));
        let (source, start) = *CLOCK;
        Self { source, micros: micros(start.elapsed()) }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct LogClock {
    /// Log time, in microseconds.
    pub(super) now: u64,
    last_stamp: Stamp,
}

impl LogClock {
    /// The clock once `stamp` has been applied.
    pub(super) fn after(self, stamp: Stamp) -> Self {
        if stamp.source != self.last_stamp.source {
            return Self { last_stamp: stamp, ..self };
        }
        // Requests can reach the log in another order than they were stamped in.
        match stamp.micros.checked_sub(self.last_stamp.micros) {
            Some(elapsed) => Self { now: self.now.saturating_add(elapsed), last_stamp: stamp },
            None => self,
        }
    }

    pub(super) fn deadline_after(self, ttl: Duration) -> u64 {
        self.now.saturating_add(micros(ttl))
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
