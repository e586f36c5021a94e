//! The write controller: every reason to slow or stop a writer.
//!
//! [`admit`] decides. A writer is made to wait only for work that is under way, so no wait is for
//! ever. It first slows down, to avoid a sudden stop.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::compaction::GarbageLevel;
use crate::metrics::{Metrics, Total};

/// Writers slow down at this many frozen memtables, and wait when they would need one more.
pub(super) const MAX_FROZEN: usize = 2;
/// Writers slow down further with each run past this many, which leaves compaction the time it needs.
const SLOWDOWN_RUNS: usize = 24;
/// They wait at this many runs that no compaction has. Waiting for one that is under way could take hours.
const STOP_RUNS: usize = 32;

/// A writer that is slowed down pauses once for each such fraction of a write buffer.
const PAUSES_PER_WRITE_BUFFER: usize = 256;
/// With a small write buffer, pauses come no closer than this, or than half of the buffer.
const MIN_BYTES_PER_PAUSE: usize = 16 << 10;
const PAUSE: Duration = Duration::from_millis(1);

/// How far behind the background work is, and what a writer wants.
#[derive(Clone, Copy, Default)]
pub(super) struct Pressure {
    pub(super) frozen_memtables: usize,
    pub(super) runs: usize,
    /// The runs that wait for a compaction, and one for each that is running.
    pub(super) waiting_runs: usize,
    pub(super) garbage: GarbageLevel,
    /// Whether compaction is running or about to, so that waiting for it can help.
    pub(super) is_compacting: bool,
    /// Whether a job that can free space is running or about to. That may be so while compaction
    /// fails, as a job holds on to replaced tables until it ends.
    pub(super) is_freeing_space: bool,
    /// Whether the shared memory budget is used up, with some of it about to be freed.
    pub(super) is_over_memory: bool,
    /// Whether the write stores rows, and only the space for deleting is left.
    pub(super) is_out_of_disk: bool,
    /// Whether the write would take from the space for deleting, which the work under way needs first.
    pub(super) is_short_of_disk: bool,
    /// Whether the write does not fit in the active memtable.
    pub(super) needs_memtable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Memtables,
    Runs,
    Garbage,
    Memory,
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Go,
    /// Go on after pauses that are `level` times the shortest.
    Slow {
        cause: Cause,
        level: u32,
    },
    Wait(Cause),
    /// The disk is full, and nothing is about to free any of it.
    Refuse,
}

pub(super) fn admit(pressure: Pressure) -> Admission {
    if (pressure.is_out_of_disk && pressure.is_freeing_space) || (pressure.is_short_of_disk && pressure.is_compacting) {
        return Admission::Wait(Cause::Disk);
    }
    if pressure.is_out_of_disk {
        return Admission::Refuse;
    }
    if pressure.is_over_memory {
        return Admission::Wait(Cause::Memory);
    }
    let is_flush_behind = pressure.frozen_memtables >= MAX_FROZEN;
    let (runs, garbage) = if pressure.is_compacting { (pressure.runs, pressure.garbage) } else { Default::default() };
    if pressure.needs_memtable {
        if is_flush_behind {
            return Admission::Wait(Cause::Memtables);
        } else if pressure.is_compacting && pressure.waiting_runs >= STOP_RUNS {
            return Admission::Wait(Cause::Runs);
        } else if garbage == GarbageLevel::OverLimit {
            return Admission::Wait(Cause::Garbage);
        }
    }
    let levels = [
        (Cause::Memtables, u32::from(is_flush_behind)),
        (Cause::Runs, runs.saturating_sub(SLOWDOWN_RUNS) as u32),
        (Cause::Garbage, u32::from(garbage == GarbageLevel::OverLimit)),
    ];
    match levels.into_iter().find(|&(_, level)| level > 0) {
        Some((cause, _)) => Admission::Slow { cause, level: levels.iter().map(|(_, level)| level).sum() },
        None => Admission::Go,
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memtables => "flushing is behind",
            Self::Runs => "there are too many runs",
            Self::Garbage => "there is too much garbage",
            Self::Memory => "the shared memory budget is used up",
            Self::Disk => "the disk is full",
        })
    }
}

pub(super) struct WriteController {
    /// Whether writes are being slowed down. Without that, an ordinary write need not ask.
    is_slowing: AtomicBool,
    bytes_per_pause: usize,
    bytes_since_pause: AtomicUsize,
    metrics: Arc<Metrics>,
    path: PathBuf,
}

impl WriteController {
    pub(super) fn new(write_buffer_bytes: usize, metrics: Arc<Metrics>, path: &Path) -> Self {
        let least = MIN_BYTES_PER_PAUSE.min(write_buffer_bytes / 2);
        let bytes_per_pause = (write_buffer_bytes / PAUSES_PER_WRITE_BUFFER).max(least);
        Self { is_slowing: false.into(), bytes_per_pause, bytes_since_pause: 0.into(), metrics, path: path.into() }
    }

    /// Call whenever the background work has moved on.
    pub(super) fn update(&self, pressure: Pressure) {
        let cause = if let Admission::Slow { cause, .. } = admit(pressure) { Some(cause) } else { None };
        let was_slowing = self.is_slowing.swap(cause.is_some(), Ordering::Relaxed);
        match cause {
            Some(cause) if !was_slowing => log::info!("{}: slowing writes down: {cause}", self.path.display()),
            None if was_slowing => log::info!("{}: writes are back at full speed", self.path.display()),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn is_slowing(&self) -> bool {
        self.is_slowing.load(Ordering::Relaxed)
    }

    /// How many pauses a write of `bytes` has to make, if writes are being slowed down.
    pub(super) fn pauses_for(&self, bytes: usize) -> u32 {
        if !self.is_slowing() {
            return 0;
        }
        let before = self.bytes_since_pause.fetch_add(bytes, Ordering::Relaxed) % self.bytes_per_pause;
        ((before + bytes) / self.bytes_per_pause) as u32
    }

    /// Has `sleep` make the pauses of one write.
    pub(super) fn pause(&self, pauses: u32, level: u32, sleep: impl FnOnce(Duration)) {
        let start = Instant::now();
        sleep(PAUSE * pauses * level);
        self.metrics.add(Total::StallMicros, start.elapsed().as_micros() as u64);
    }

    /// A writer has to wait. The stall is logged and counted, and lasts until the result is dropped.
    pub(super) fn stall(&self, cause: Cause) -> Stall<'_> {
        log::warn!("{}: a write has to wait: {cause}", self.path.display());
        self.metrics.add(Total::Stalls, 1);
        Stall { controller: self, start: Instant::now() }
    }
}

pub(super) struct Stall<'a> {
    controller: &'a WriteController,
    start: Instant,
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        let waited = self.start.elapsed();
        log::info!("{}: the write has waited {waited:.1?}", self.controller.path.display());
        self.controller.metrics.add(Total::StallMicros, waited.as_micros() as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_slows_down_before_it_has_to_wait() {
        let behind = Pressure { frozen_memtables: 2, runs: 27, is_compacting: true, ..Pressure::default() };
        assert_eq!(admit(Pressure::default()), Admission::Go);
        assert_eq!(admit(behind), Admission::Slow { cause: Cause::Memtables, level: 4 });
        assert_eq!(admit(Pressure { needs_memtable: true, ..behind }), Admission::Wait(Cause::Memtables));
    }

    #[test]
    fn nobody_waits_for_a_compaction_that_is_not_coming() {
        let piled_up = Pressure {
            runs: 40,
            waiting_runs: 40,
            garbage: GarbageLevel::OverLimit,
            needs_memtable: true,
            ..Pressure::default()
        };
        assert_eq!(admit(piled_up), Admission::Go);
        assert_eq!(admit(Pressure { is_compacting: true, ..piled_up }), Admission::Wait(Cause::Runs));

        let full = Pressure { is_out_of_disk: true, ..Pressure::default() };
        assert_eq!(admit(full), Admission::Refuse);
        assert_eq!(admit(Pressure { is_freeing_space: true, ..full }), Admission::Wait(Cause::Disk));

        let short = Pressure { is_short_of_disk: true, ..Pressure::default() };
        assert_eq!(admit(short), Admission::Go);
        assert_eq!(admit(Pressure { is_compacting: true, ..short }), Admission::Wait(Cause::Disk));
    }
}
