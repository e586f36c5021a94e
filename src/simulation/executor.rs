//! Drives futures with no runtime, and without threads if the machine has none.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use super::machine::Machine;
use crate::env::Env;

pub(crate) fn poll_once<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Does the pool's work in this thread until `future` is ready.
pub(crate) fn run<T>(machine: &Machine, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = poll_once(future.as_mut()) {
            return output;
        }
        assert!(machine.pool().step(), "a future waits for work that nobody has asked for");
    }
}
