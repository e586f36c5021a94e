//! Has the threads that contend for one key take turns, so that they do not spoil each other's attempts.
//!
//! A latch only saves work: each attempt is validated all the same. So a thread goes on without one
//! if another key has its slot, or if it has waited too long. Thus no latch can cause a deadlock,
//! not even one that is held across a user's closure.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::Engine;
use crate::keys::HashedKey;
use crate::threads::{CachePadded, Mutex, Signal};

const SLOT_COUNT: usize = 64;
const LONGEST_WAIT: Duration = Duration::from_millis(50);
/// A latch is normally held for a microsecond or two, which is less than it takes to sleep and wake.
const YIELDS_BEFORE_SLEEP: u32 = 4;

/// The slots are allocated at their first use.
#[derive(Default)]
pub(super) struct Latches(OnceLock<Box<[CachePadded<Slot>]>>);

#[derive(Default)]
struct Slot {
    state: Mutex<State>,
    released: Signal,
}

#[derive(Default)]
struct State {
    /// The hash of the key whose latch is held.
    held_for: Option<u64>,
    sleeper_count: usize,
    /// Whether a sleeper has been woken and has not run yet. To wake another meanwhile gains nothing.
    is_waking: bool,
}

/// Is released when it is dropped.
pub(crate) struct Latch<'a>(&'a Slot);

impl Latches {
    fn acquire(&self, hash: u64) -> Option<Latch<'_>> {
        let slots = self.0.get_or_init(|| (0..SLOT_COUNT).map(|_| CachePadded::default()).collect());
        let slot = &slots[hash as usize % SLOT_COUNT].0;
        let mut state = slot.state.lock();
        let (mut yields, mut deadline) = (0, None);
        while let Some(holder) = state.held_for {
            if holder != hash {
                return None;
            }
            if yields < YIELDS_BEFORE_SLEEP {
                yields += 1;
                drop(state);
                std::thread::yield_now();
                state = slot.state.lock();
                continue;
            }
            let now = Instant::now();
            let left = deadline.get_or_insert(now + LONGEST_WAIT).checked_duration_since(now)?;
            state.sleeper_count += 1;
            state = slot.released.wait_at_most(state, left);
            state.sleeper_count -= 1;
            state.is_waking = false;
        }
        state.held_for = Some(hash);
        Some(Latch(slot))
    }
}

impl Drop for Latch<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.held_for = None;
        if state.sleeper_count > 0 && !state.is_waking {
            state.is_waking = true;
            drop(state);
            self.0.released.notify_one();
        }
    }
}

impl Engine {
    /// The latch for a read and a write of `key`, if it can be had.
    pub(crate) fn latch(&self, key: HashedKey<'_>) -> Option<Latch<'_>> {
        self.latches.acquire(key.hash)
    }

    /// For a swap that has lost. If the winner still awaits its sync, the losers leave one for each sync.
    ///
    /// They are likely to get the key and try again. A get cannot see a write before its sync, so
    /// only one of them can win for each sync, and the rest would be woken in vain.
    pub(crate) fn back_off(&self, key: HashedKey<'_>) {
        if self.has_hidden_write(key) {
            // This is not the key's own latch, so that an update does not wait behind the losers.
            let _first_in_line = self.latches.acquire(!key.hash);
            if self.has_hidden_write(key) {
                let _ = self.pipeline.wait(self.pipeline.last_ticket());
            }
        }
    }

    fn has_hidden_write(&self, key: HashedKey<'_>) -> bool {
        self.pipeline.has_hidden_writes() && {
            let active = &self.view().active;
            active.has_changed(key, active.visible.load().end, &active.applied.load())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latch_that_is_held_is_done_without() {
        let latches = Latches::default();
        let held = latches.acquire(1);
        assert!(held.is_some() && latches.acquire(2).is_some());
        assert!(latches.acquire(1 + SLOT_COUNT as u64).is_none(), "another key has the slot");
        assert!(latches.acquire(1).is_none(), "its own thread holds it");
        drop(held);
        assert!(latches.acquire(1).is_some());
    }
}
