//! The write controller: every reason to slow or stop a writer.
//!
//! [`admit`] decides. A writer is made to wait only for work that is under way, so no wait is for
//! ever. It first slows down by short pauses. They come ever more often as the room shrinks that it
//! has left before that wait, so the work normally ends first.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::compaction::GarbageLevel;
use crate::metrics::{Metrics, Total};

/// At this many frozen memtables, writers wait when they would need one more.
pub(super) const MAX_FROZEN: usize = 2;
/// They slow down once this many memtables' worth awaits a flush, so that a third is seldom needed. It is
/// just under one and a half, as the pace is set anew when a memtable is about to be half full.
const SLOWDOWN_MEMTABLES: f64 = 1.45;
/// Writers slow down further with each run past this many, which leaves compaction the time it needs.
const SLOWDOWN_RUNS: usize = 24;
/// They wait at this many runs that no compaction has. Waiting for one that is under way could take hours.
const STOP_RUNS: usize = 32;

/// At level 1, a writer pauses once for each such fraction of a write buffer.
const PAUSES_PER_WRITE_BUFFER: usize = 256;
/// With a small write buffer, pauses come no closer than this, or than half of the buffer.
const MIN_BYTES_PER_PAUSE: usize = 16 << 10;
const PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSES_AT_ONCE: usize = 1000;
/// The pauses for a whole memtable come to about two seconds with this.
const MAX_LEVEL: f64 = 1024.0;
/// From this level on, even a writer of single rows is asleep most of the time.
const MOSTLY_ASLEEP_LEVEL: usize = 3;

/// How far behind the background work is, and what a writer wants.
#[derive(Clone, Copy, Default)]
pub(super) struct Pressure {
    /// How much of a whole memtable the active one holds.
    pub(super) filled_share: f64,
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Admission {
    Go,
    /// Go on after pauses whose number is in proportion to `level`.
    Slow {
        cause: Cause,
        level: f64,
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
    let (runs, garbage) = if pressure.is_compacting { (pressure.runs, pressure.garbage) } else { Default::default() };
    let is_garbage_over = garbage == GarbageLevel::OverLimit;
    if pressure.needs_memtable {
        if pressure.frozen_memtables >= MAX_FROZEN {
            return Admission::Wait(Cause::Memtables);
        } else if pressure.is_compacting && pressure.waiting_runs >= STOP_RUNS {
            return Admission::Wait(Cause::Runs);
        } else if is_garbage_over {
            return Admission::Wait(Cause::Garbage);
        }
    }
    let level_at = |share_of_room_left: f64| 1.0 / share_of_room_left.max(1.0 / MAX_LEVEL);
    let unflushed = pressure.frozen_memtables as f64 + pressure.filled_share;
    let is_flush_behind = pressure.frozen_memtables > 0 && unflushed >= SLOWDOWN_MEMTABLES;
    let most_unflushed = (MAX_FROZEN + 1) as f64;
    let flush_level = level_at((most_unflushed - unflushed) / (most_unflushed - SLOWDOWN_MEMTABLES));
    let levels = [
        (Cause::Memtables, if is_flush_behind { flush_level } else { 0.0 }),
        (Cause::Runs, runs.saturating_sub(SLOWDOWN_RUNS) as f64),
        (Cause::Garbage, if is_garbage_over { level_at(1.0 - pressure.filled_share) } else { 0.0 }),
    ];
    match levels.into_iter().find(|&(_, level)| level > 0.0) {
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
    /// 0 while writes are not being slowed down.
    bytes_per_pause: AtomicUsize,
    /// The same at level 1.
    base_bytes_per_pause: usize,
    bytes_since_pause: AtomicUsize,
    metrics: Arc<Metrics>,
    path: PathBuf,
}

impl WriteController {
    pub(super) fn new(write_buffer_bytes: usize, metrics: Arc<Metrics>, path: &Path) -> Self {
        let least = MIN_BYTES_PER_PAUSE.min(write_buffer_bytes / 2);
        let base_bytes_per_pause = (write_buffer_bytes / PAUSES_PER_WRITE_BUFFER).max(least);
        let (bytes_per_pause, bytes_since_pause) = Default::default();
        Self { bytes_per_pause, base_bytes_per_pause, bytes_since_pause, metrics, path: path.into() }
    }

    /// Call whenever the background work has moved on, and before each pause.
    pub(super) fn update(&self, pressure: Pressure) {
        let (cause, bytes_per_pause) = match admit(pressure) {
            Admission::Slow { cause, level } => (Some(cause), (self.base_bytes_per_pause as f64 / level).ceil()),
            _ => (None, 0.0),
        };
        let was_slowing = self.bytes_per_pause.swap(bytes_per_pause as usize, Ordering::Relaxed) > 0;
        match cause {
            Some(cause) if !was_slowing => log::info!("{}: slowing writes down: {cause}", self.path.display()),
            None if was_slowing => log::info!("{}: writes are back at full speed", self.path.display()),
            _ => {}
        }
    }

    pub(super) fn is_slowing_much(&self) -> bool {
        (1..=self.base_bytes_per_pause / MOSTLY_ASLEEP_LEVEL).contains(&self.bytes_per_pause.load(Ordering::Relaxed))
    }

    /// How many pauses a write of `bytes` has to make, if writes are being slowed down.
    #[inline]
    pub(super) fn pauses_for(&self, bytes: usize) -> u32 {
        let bytes_per_pause = self.bytes_per_pause.load(Ordering::Relaxed);
        if bytes_per_pause == 0 {
            return 0;
        }
        let carry = |before: usize| (before + bytes) % bytes_per_pause;
        let before = self.bytes_since_pause.update(Ordering::Relaxed, Ordering::Relaxed, carry);
        // Bytes from a time of fewer pauses make up one at most.
        ((before.min(bytes_per_pause - 1) + bytes) / bytes_per_pause).min(MAX_PAUSES_AT_ONCE) as u32
    }

    /// Has `sleep` make the pauses of one write.
    pub(super) fn pause(&self, pauses: u32, sleep: impl FnOnce(Duration)) {
        let start = Instant::now();
        sleep(PAUSE * pauses);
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
        assert!(matches!(admit(behind), Admission::Slow { cause: Cause::Memtables, level: 4.0..5.0 }));
        assert_eq!(admit(Pressure { needs_memtable: true, ..behind }), Admission::Wait(Cause::Memtables));
    }

    #[test]
    fn one_long_wait_is_spread_over_many_single_pauses() {
        let (buffer_bytes, row_bytes) = (64 << 20, 128);
        let controller = WriteController::new(buffer_bytes, Arc::default(), "db".as_ref());
        let behind = Pressure { garbage: GarbageLevel::OverLimit, is_compacting: true, ..Pressure::default() };
        controller.update(behind);
        let mut pause_count = 0;
        for used_bytes in (0..buffer_bytes).step_by(row_bytes) {
            let pauses = controller.pauses_for(row_bytes);
            assert!(pauses <= 1);
            if pauses > 0 {
                pause_count += 1;
                controller.update(Pressure { filled_share: used_bytes as f64 / buffer_bytes as f64, ..behind });
            }
        }
        assert!((1800..2200).contains(&pause_count) && controller.is_slowing_much(), "{pause_count}");
    }

    #[test]
    fn a_writer_that_outpaces_the_flush_slows_down_before_it_takes_a_third_memtable() {
        let flushing = |filled_share| admit(Pressure { frozen_memtables: 1, filled_share, ..Pressure::default() });
        assert_eq!(flushing(0.4), Admission::Go);
        assert!(matches!(flushing(0.5), Admission::Slow { cause: Cause::Memtables, .. }));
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
