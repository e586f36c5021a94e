//! What threads share: locks that outlive a panic, and counters that nobody contends for.

mod counters;

use std::sync::{self, PoisonError};
use std::time::Duration;

pub(crate) use counters::Counters;
pub(crate) use std::sync::MutexGuard;

/// Runs both at once and returns both results. Where no thread can be had, they run in turn.
pub(crate) fn join<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    std::thread::scope(|scope| {
        let helper = std::thread::Builder::new().name("nopedb-helper".into()).spawn_scoped(scope, &second);
        let first = first();
        (
            first,
            helper.map_or_else(
                |_| second(),
                |helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            ),
        )
    })
}

/// A mutex without poisoning. The engine turns a panic into an error that stops all writing, so
/// the other threads must still be able to take its locks and leave.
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
    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn wait_at_most<'a, T>(&self, guard: MutexGuard<'a, T>, time: Duration) -> MutexGuard<'a, T> {
        self.0.wait_timeout(guard, time).unwrap_or_else(PoisonError::into_inner).0
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}
