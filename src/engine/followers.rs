//! Those who wait for the next change.
//!
//! A follower registers, and then looks at the position. A writer moves the position, and then looks
//! for followers. Each has a fence in between, so at least one of the two sees the other.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::task::Waker;

use crate::threads::Mutex;

#[derive(Default)]
pub(crate) struct Followers {
    /// Whether changes are kept. If not, nobody can wait, and a write is spared its fence.
    are_expected: AtomicBool,
    are_waiting: AtomicBool,
    wakers: Mutex<BTreeMap<u64, Waker>>,
    next_id: AtomicU64,
}

impl Followers {
    /// Call before the first write.
    pub(super) fn expect(&self, are_expected: bool) {
        self.are_expected.store(are_expected, Ordering::Relaxed);
    }

    /// Has `waker` woken once, at the next change or at the close. `id` is the follower's to keep.
    pub(crate) fn register(&self, id: &mut Option<u64>, waker: &Waker) {
        let id = *id.get_or_insert_with(|| self.next_id.fetch_add(1, Ordering::Relaxed));
        let mut wakers = self.wakers.lock();
        let _replaced = wakers.insert(id, waker.clone());
        self.are_waiting.store(true, Ordering::Relaxed);
        drop(wakers);
        fence(Ordering::SeqCst);
    }

    pub(crate) fn remove(&self, id: u64) {
        // Dropping a waker runs foreign code, so that is done without the lock.
        let _removed = self.wakers.lock().remove(&id);
    }

    /// Call after a change has become visible.
    #[inline]
    pub(super) fn wake(&self) {
        if self.are_expected.load(Ordering::Relaxed) {
            fence(Ordering::SeqCst);
            if self.are_waiting.load(Ordering::Relaxed) {
                self.wake_all();
            }
        }
    }

    #[inline(never)]
    pub(crate) fn wake_all(&self) {
        let mut wakers = self.wakers.lock();
        self.are_waiting.store(false, Ordering::Relaxed);
        let waiting = std::mem::take(&mut *wakers);
        drop(wakers);
        waiting.into_values().for_each(Waker::wake);
    }
}
