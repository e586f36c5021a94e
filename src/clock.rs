//! The time by which rows expire.
//!
//! A deadline is stored in *database time*: the system clock plus an offset, which is zero unless
//! that clock has stepped. The rules:
//!
//! 1. While the database is open, its time advances with the machine's steady clock. A step of the
//!    system clock changes only the offset, so a TTL lasts its duration.
//! 2. A system clock that stays ahead for ten minutes is believed, and database time catches up.
//!    Database time never follows it backwards.
//! 3. The manifest keeps the offset, so the next open goes on from the same time.
//! 4. If the machine restarted or its clock stepped in between, only the system clock can tell how
//!    much time has passed. Reads believe it at once, but that time is *unproven* for ten minutes:
//!    nothing is reclaimed on its word, and a step back takes it back. A system clock that is behind
//!    the manifest's time is not believed, and time goes on from there.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::env::Env;
use crate::threads::Mutex;

/// How long the system clock must go without a step to be believed.
const PROBATION_US: i64 = 10 * 60 * 1_000_000;
/// A smaller change between the two clocks is noise in reading them.
const MIN_STEP_US: i64 = 50_000;
/// Between two opens the clocks may have drifted apart by this much without a step.
const MAX_DRIFT_US: i64 = 1_000_000;

/// How the clocks stood, as the manifest stores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClockRecord {
    pub(crate) state: ClockState,
    /// A database time that has certainly been reached.
    pub(crate) proven_us: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClockState {
    /// The system clock less the steady clock. Only a step or a restart changes it.
    pub(crate) skew_us: i64,
    /// The steady time since which the skew has been as it is.
    pub(crate) steady_since_us: i64,
    /// Database time less the system clock.
    pub(crate) offset_us: i64,
    /// How much of the database time rests on the system clock's word alone.
    pub(crate) unproven_us: i64,
}

impl ClockState {
    /// Rule 1, and the step back of rule 4.
    fn step_to(&mut self, skew_us: i64, steady_us: i64) {
        let step_us = skew_us - self.skew_us;
        let taken_back_us = (-step_us).clamp(0, self.unproven_us);
        self.unproven_us -= taken_back_us;
        self.offset_us -= step_us + taken_back_us;
        self.skew_us = skew_us;
        self.steady_since_us = steady_us;
    }

    /// The steady time at which the system clock comes to be believed, if it is not yet.
    fn probation_end_us(&self) -> i64 {
        let is_on_probation = self.offset_us < 0 || self.unproven_us > 0;
        if is_on_probation { self.steady_since_us + PROBATION_US } else { i64::MAX }
    }

    /// Rule 2, and the end of rule 4.
    fn believe_system_clock(&mut self) {
        self.offset_us = self.offset_us.max(0);
        self.unproven_us = 0;
    }

    fn time_us(&self, steady_us: i64) -> i64 {
        steady_us + self.skew_us + self.offset_us
    }
}

pub(crate) struct Clock {
    env: Arc<dyn Env>,
    state: Mutex<ClockState>,
    /// Copies from `state`, so that reading the time takes no lock.
    skew_us: AtomicI64,
    offset_ms: AtomicI64,
    time_at_boot_us: AtomicI64,
    probation_end_us: AtomicI64,
}

impl Clock {
    /// For a new database, which has nothing to lose to a wrong clock.
    pub(crate) fn new(env: Arc<dyn Env>) -> Self {
        let (steady_us, skew_us) = read_clocks(&*env);
        Self::with_state(env, ClockState { skew_us, steady_since_us: steady_us, ..ClockState::default() })
    }

    /// Goes on from `record`, by rules 3 and 4.
    pub(crate) fn resume(env: Arc<dyn Env>, record: ClockRecord) -> Self {
        let (steady_us, skew_us) = read_clocks(&*env);
        let unchanged = ClockState { skew_us, ..record.state };
        let is_unchanged = (skew_us - record.state.skew_us).abs() <= MAX_DRIFT_US
            && steady_us >= record.state.steady_since_us
            && unchanged.time_us(steady_us) + MAX_DRIFT_US >= record.proven_us;
        if is_unchanged {
            // What had expired by the proven time may be gone, so not even drift may undo that.
            let behind_us = (record.proven_us - unchanged.time_us(steady_us)).max(0);
            return Self::with_state(env, ClockState { offset_us: unchanged.offset_us + behind_us, ..unchanged });
        }
        // The old offset is dropped: the restart may have corrected the very step that caused it.
        let wall_us = steady_us + skew_us;
        let time_us = wall_us.max(record.proven_us);
        let state = ClockState {
            skew_us,
            steady_since_us: steady_us,
            offset_us: time_us - wall_us,
            unproven_us: time_us - record.proven_us,
        };
        Self::with_state(env, state)
    }

    /// For a read-only handle: goes on from a `record` that the writer has stored since.
    pub(crate) fn follow(&self, record: ClockRecord) {
        let mut state = self.state.lock();
        *state = *Self::resume(self.env.clone(), record).state.lock();
        self.publish(&state);
    }

    fn with_state(env: Arc<dyn Env>, state: ClockState) -> Self {
        let (skew_us, offset_ms, time_at_boot_us, probation_end_us) = Default::default();
        let clock = Self { env, state: Mutex::new(state), skew_us, offset_ms, time_at_boot_us, probation_end_us };
        clock.publish(&state);
        clock
    }

    /// The database time, in milliseconds since the Unix epoch.
    pub(crate) fn now_ms(&self) -> u64 {
        let steady_us = self.env.steady_time_us();
        let skew_us = self.env.wall_time_us() - steady_us;
        let is_as_known = (skew_us - self.skew_us.load(Ordering::Acquire)).abs() < MIN_STEP_US
            && steady_us < self.probation_end_us.load(Ordering::Acquire);
        if is_as_known {
            return to_ms(steady_us + self.time_at_boot_us.load(Ordering::Relaxed));
        }
        let (state, steady_us) = self.observe();
        to_ms(state.time_us(steady_us))
    }

    /// The time up to which expired rows may be removed for good.
    pub(crate) fn proven_ms(&self) -> u64 {
        to_ms(self.record().proven_us)
    }

    pub(crate) fn record(&self) -> ClockRecord {
        let (state, steady_us) = self.observe();
        ClockRecord { state, proven_us: (state.time_us(steady_us) - state.unproven_us).max(0) }
    }

    /// Whether `stored` is out of date, so that an open which went on from it would have the wrong time.
    pub(crate) fn has_moved_from(&self, stored: &ClockRecord) -> bool {
        let now = self.record();
        let has_stepped = now.state.steady_since_us != stored.state.steady_since_us;
        // While the database is ahead of the system clock, a restart falls back to the stored time.
        let is_outdated = now.state.offset_us > MAX_DRIFT_US && now.proven_us - stored.proven_us > PROBATION_US;
        has_stepped || is_outdated
    }

    /// Whether a close should store the time. If the next open finds the system clock behind, it goes
    /// on from `stored`. That is likely if the clock is behind already, and prolongs any new deadline.
    pub(crate) fn has_outrun(&self, stored: &ClockRecord, has_new_deadlines: bool) -> bool {
        let now = self.record();
        let is_system_clock_behind = now.state.offset_us > MAX_DRIFT_US;
        (is_system_clock_behind || has_new_deadlines) && now.proven_us - stored.proven_us > MAX_DRIFT_US
    }

    /// Turns times by the system clock, as it stands now, into deadlines and back.
    pub(crate) fn converter(&self) -> Converter {
        // Reading the time takes note of any step.
        self.now_ms();
        Converter { offset_ms: self.offset_ms.load(Ordering::Relaxed) }
    }

    /// Brings the state up to date. Also returns the steady time.
    fn observe(&self) -> (ClockState, i64) {
        let mut state = self.state.lock();
        let before = *state;
        let (steady_us, skew_us) = read_clocks(&*self.env);
        if (skew_us - state.skew_us).abs() >= MIN_STEP_US {
            log::warn!("the system clock has stepped by {} ms", (skew_us - state.skew_us) / 1_000);
            state.step_to(skew_us, steady_us);
        }
        if steady_us >= state.probation_end_us() {
            state.believe_system_clock();
        }
        if *state != before {
            self.publish(&state);
        }
        (*state, steady_us)
    }

    fn publish(&self, state: &ClockState) {
        self.time_at_boot_us.store(state.time_us(0), Ordering::Relaxed);
        self.offset_ms.store(state.offset_us / 1_000, Ordering::Relaxed);
        // These two come last: a reader that finds them right relies on the others.
        self.probation_end_us.store(state.probation_end_us(), Ordering::Release);
        self.skew_us.store(state.skew_us, Ordering::Release);
    }
}

/// The steady time and the skew. A thread that is held up between the two clocks reads them again.
fn read_clocks(env: &dyn Env) -> (i64, i64) {
    loop {
        let before_us = env.steady_time_us();
        let wall_us = env.wall_time_us();
        let steady_us = env.steady_time_us();
        if steady_us - before_us <= 100 {
            return (steady_us, wall_us - steady_us);
        }
    }
}

fn to_ms(time_us: i64) -> u64 {
    time_us.max(0) as u64 / 1_000
}

/// Rounded up, so that a key that was given any time at all is stored alive.
pub(crate) fn milliseconds(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// From [`Clock::converter`].
#[derive(Clone, Copy)]
pub(crate) struct Converter {
    offset_ms: i64,
}

impl Converter {
    pub(crate) fn deadline_ms(self, time: SystemTime) -> u64 {
        time.duration_since(UNIX_EPOCH).map_or(0, milliseconds).saturating_add_signed(self.offset_ms)
    }

    /// `None` for a time that the system cannot express.
    pub(crate) fn system_time(self, deadline_ms: u64) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_millis(deadline_ms.saturating_add_signed(-self.offset_ms)))
    }
}

/// The one time that a call sees. The clock is read only if the call meets a row that can expire.
///
/// It must not be read before the call has taken its view. Otherwise a compaction could come
/// between, and remove some of the rows that this time says are alive.
pub(crate) struct CallTime<'a> {
    clock: &'a Clock,
    ms: Cell<Option<u64>>,
}

impl<'a> CallTime<'a> {
    #[inline(always)]
    pub(crate) fn new(clock: &'a Clock, fixed_ms: Option<u64>) -> Self {
        Self { clock, ms: Cell::new(fixed_ms) }
    }

    #[inline(never)]
    pub(crate) fn ms(&self) -> u64 {
        let ms = self.ms.get().unwrap_or_else(|| self.clock.now_ms());
        self.ms.set(Some(ms));
        ms
    }

    pub(crate) fn converter(&self) -> Converter {
        self.clock.converter()
    }
}
