//! One value on its way from a worker to a future.

use std::collections::VecDeque;
use std::future::Future;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::Mutex;

/// The worker's end. It must [`send`](Self::send), unless the reply is not awaited.
pub(crate) struct Replier<T>(Arc<Mutex<State<T>>>);

/// The end that is awaited. Dropping it cancels the call.
pub(crate) struct Reply<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    value: Option<T>,
    waker: Option<Waker>,
}

/// Adds `call` to a queue, which sheds its cancelled calls before it grows. During a stall, tasks that
/// time out and try again would otherwise fill the memory.
pub(crate) fn push_call<C>(queue: &mut VecDeque<C>, call: C, is_awaited: impl FnMut(&C) -> bool) {
    if queue.len() == queue.capacity() {
        queue.retain(is_awaited);
        queue.reserve(queue.len());
    }
    queue.push_back(call);
}

impl<T> Reply<T> {
    pub(crate) fn new() -> (Replier<T>, Self) {
        let state = Arc::new(Mutex::new(State { value: None, waker: None }));
        (Replier(state.clone()), Self(state))
    }
}

impl<T> Replier<T> {
    pub(crate) fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn send(self, value: T) {
        let mut state = self.0.lock();
        state.value = Some(value);
        let waker = state.waker.take();
        drop(state);
        // A waker is foreign code, and the worker has other calls to answer.
        let _ = catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake)));
    }
}

impl<T> Future for Reply<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let mut state = self.0.lock();
        if let Some(value) = state.value.take() {
            return Poll::Ready(value);
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl<T> Drop for Reply<T> {
    // A waker can own its task, and so a handle. A worker must not be the one that closes the database.
    fn drop(&mut self) {
        let _waker = self.0.lock().waker.take();
    }
}
