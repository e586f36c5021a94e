//! An append-only buffer that any number of threads read without a lock.
//!
//! Safety argument: bytes below `len` are never written again, and only those are handed out.
//! Bytes from `len` on are touched only through the one [`Appender`] that the mutex allows, which
//! raises `len` with a release store after writing them; readers load it with acquire.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{HUGE_PAGE_BYTES, Pages};

pub(crate) struct Arena {
    pages: Pages,
    len: AtomicUsize,
    /// The memory before this offset is due to be prefaulted.
    planned: AtomicUsize,
    /// The memory before this offset has been prefaulted.
    prefaulted: AtomicUsize,
    /// How much memory was in use when it was last cleared.
    touched_before: usize,
    appending: Mutex<()>,
}

impl Arena {
    /// An empty arena over `pages`.
    pub(crate) fn new(pages: Pages) -> Self {
        Self {
            pages,
            len: AtomicUsize::new(0),
            planned: HUGE_PAGE_BYTES.into(),
            prefaulted: HUGE_PAGE_BYTES.into(),
            touched_before: 0,
            appending: Mutex::new(()),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.pages.raw_parts().1
    }

    /// How much of the capacity has been touched, or will be by prefaulting.
    pub(crate) fn memory_bytes(&self) -> usize {
        let prefaulted = self.prefaulted.load(Ordering::Relaxed);
        let ahead = if prefaulted > HUGE_PAGE_BYTES { prefaulted } else { 0 };
        self.bytes().len().max(ahead).max(self.touched_before)
    }

    /// Everything appended so far.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: `len` never exceeds the capacity, and the bytes below it are immutable.
        unsafe { std::slice::from_raw_parts(self.pages.raw_parts().0, self.len.load(Ordering::Acquire)) }
    }

    pub(crate) fn remaining(&self) -> usize {
        self.capacity() - self.bytes().len()
    }

    /// Plans to prefault the memory that appends will reach soon after `more` bytes. Returns whether the
    /// plan has grown, which it never does for a small arena. Only the thread that appends calls this.
    #[inline]
    pub(crate) fn plan_prefault(&self, more: usize) -> bool {
        let end = self.bytes().len() + more;
        let soon = end + end.min(2 * HUGE_PAGE_BYTES);
        let has_new = soon.min(self.capacity()) > self.planned.load(Ordering::Relaxed);
        if has_new {
            self.planned.store(soon.next_multiple_of(2 * HUGE_PAGE_BYTES).min(self.capacity()), Ordering::Relaxed);
        }
        has_new
    }

    /// Takes the page faults that were planned, so that the thread that appends does not.
    pub(crate) fn prefault(&self) {
        let end = self.planned.load(Ordering::Relaxed);
        let start = self.prefaulted.swap(end, Ordering::Relaxed);
        self.pages.prefault(start..end);
    }

    /// Forgets the contents and keeps the memory.
    pub(crate) fn cleared(mut self) -> Self {
        self.touched_before = self.memory_bytes();
        *self.len.get_mut() = 0;
        self
    }

    pub(crate) fn appender(&self) -> Appender<'_> {
        Appender { arena: self, _exclusive: self.appending.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}

/// The right to append to an [`Arena`].
pub(crate) struct Appender<'a> {
    arena: &'a Arena,
    _exclusive: MutexGuard<'a, ()>,
}

impl Appender<'_> {
    /// Appends `head` and `body`, which must fit, and returns where `head` starts.
    #[inline]
    pub(crate) fn push<const N: usize>(&mut self, head: [u8; N], body: &[u8]) -> usize {
        let (start, capacity) = self.arena.pages.raw_parts();
        let offset = self.arena.len.load(Ordering::Relaxed);
        // SAFETY: the range is inside the buffer, no reader sees it, and no other appender exists.
        let free = unsafe { std::slice::from_raw_parts_mut(start.add(offset), capacity - offset) };
        free[..N].copy_from_slice(&head);
        free[N..N + body.len()].copy_from_slice(body);
        self.arena.len.store(offset + N + body.len(), Ordering::Release);
        offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefaulting_runs_ahead_of_appends_and_changes_nothing() {
        let (chunk, count) = (vec![7; 100_000], 200);
        let arena = Arena::new(Pages::zeroed(count * chunk.len()).unwrap());
        std::thread::scope(|scope| {
            for _ in 0..count {
                if arena.plan_prefault(chunk.len()) {
                    assert!(arena.bytes().len() >= HUGE_PAGE_BYTES / 4);
                    scope.spawn(|| arena.prefault());
                }
                arena.appender().push([], &chunk);
                let ahead = arena.planned.load(Ordering::Relaxed) - arena.bytes().len();
                assert!(ahead <= 4 * HUGE_PAGE_BYTES);
            }
        });
        assert!(arena.bytes() == chunk.repeat(count));
        assert!(!arena.cleared().plan_prefault(count * chunk.len()));
    }
}
