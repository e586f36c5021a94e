//! An append-only buffer that any number of threads read without a lock.
//!
//! Safety argument: bytes below `len` are never written again, and only those are handed out.
//! Bytes from `len` on are touched only through the one [`Appender`] that the mutex allows, which
//! raises `len` with a release store after writing them; readers load it with acquire.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Pages;
use crate::error::Result;

pub(crate) struct Arena {
    pages: Pages,
    len: AtomicUsize,
    appending: Mutex<()>,
}

impl Arena {
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        Ok(Self { pages: Pages::zeroed(capacity)?, len: AtomicUsize::new(0), appending: Mutex::new(()) })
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
