//! What threads share: a pool of workers, their replies to futures, locks that outlive a panic, and
//! counters that nobody contends for.

mod counters;
mod pool;
mod reply;

use std::sync::{self, PoisonError};
use std::time::Duration;

pub(crate) use counters::Counters;
pub(crate) use pool::{Client, Helper, Pool, Priority};
pub(crate) use reply::{Replier, Reply, push_call};
pub(crate) use std::sync::MutexGuard;

/// Keeps what one group of threads changes often off the cache lines that others need.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CachePadded<T>(pub(crate) T);

impl<T> std::ops::Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A mutex without poisoning. The engine turns a panic into an error, so the other threads must
/// still be able to take its locks.
#[derive(Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(sync::TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(sync::TryLockError::WouldBlock) => None,
        }
    }
}

/// The condition variable that goes with [`Mutex`].
#[derive(Default)]
pub(crate) struct Signal(sync::Condvar);

impl Signal {
    pub(crate) fn wait_at_most<'a, T>(&self, guard: MutexGuard<'a, T>, time: Duration) -> MutexGuard<'a, T> {
        self.0.wait_timeout(guard, time).unwrap_or_else(PoisonError::into_inner).0
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}
