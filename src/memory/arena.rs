//! An append-only buffer that any number of threads read without a lock.
//!
//! Safety argument: bytes below `len` are never written again, and only those are handed out.
//! Bytes from `len` on are touched only through the one [`Appender`] that the mutex allows, which
//! raises `len` with a release store after writing them; readers load it with acquire.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{HUGE_PAGE_BYTES, Pages};
use crate::error::Result;

pub(crate) struct Arena {
    pages: Pages,
    len: AtomicUsize,
    /// Where the memory ends that [`next_to_prefault`](Self::next_to_prefault) has dealt with.
    prefaulted: AtomicUsize,
    appending: Mutex<()>,
}

impl Arena {
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            pages: Pages::zeroed(capacity)?,
            len: AtomicUsize::new(0),
            prefaulted: HUGE_PAGE_BYTES.into(),
            appending: Mutex::new(()),
        })
    }

    /// Everything appended so far.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: `len` never exceeds the capacity, and the bytes below it are immutable.
        unsafe { std::slice::from_raw_parts(self.pages.raw_parts().0, self.len.load(Ordering::Acquire)) }
    }

    pub(crate) fn room(&self) -> usize {
        self.pages.raw_parts().1 - self.bytes().len()
    }

    /// The fresh memory that appends will reach soon after `more` bytes, each part once. An arena
    /// that stays small never has any. For the thread that appends.
    #[inline]
    pub(crate) fn next_to_prefault(&self, more: usize) -> Option<Range<usize>> {
        let (start, end) = (self.prefaulted.load(Ordering::Relaxed), self.bytes().len() + more);
        let (soon, capacity) = (end + end.min(2 * HUGE_PAGE_BYTES), self.pages.raw_parts().1);
        if soon.min(capacity) <= start {
            return None;
        }
        let end = soon.next_multiple_of(2 * HUGE_PAGE_BYTES).min(capacity);
        self.prefaulted.store(end, Ordering::Relaxed);
        Some(start..end)
    }

    /// Takes the page faults in `range`, so that the thread that appends does not.
    pub(crate) fn prefault(&self, range: Range<usize>) {
        self.pages.prefault(range);
    }

    /// Forgets the contents and keeps the memory.
    pub(crate) fn cleared(mut self) -> Self {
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
        let arena = Arena::new(count * chunk.len()).unwrap();
        let mut covered = HUGE_PAGE_BYTES;
        std::thread::scope(|scope| {
            for _ in 0..count {
                if let Some(range) = arena.next_to_prefault(chunk.len()) {
                    assert!(range.start == covered && arena.bytes().len() >= HUGE_PAGE_BYTES / 4);
                    covered = range.end;
                    scope.spawn(|| arena.prefault(range));
                }
                arena.appender().push([], &chunk);
                assert!((0..=4 * HUGE_PAGE_BYTES).contains(&(covered - arena.bytes().len())));
            }
        });
        assert!(arena.bytes() == chunk.repeat(count));
        assert_eq!(arena.cleared().next_to_prefault(count * chunk.len()), None);
    }
}
