//! The reads of futures that memory could not answer, done by the pool's workers.
//!
//! One worker is asked for at a time, and each that finds more reads waiting asks for the next. So a
//! burst gets many workers, whose device reads overlap, and costs the executor few system calls.

use std::collections::VecDeque;

use super::Engine;
use crate::error::Result;
use crate::threads::{MutexGuard, Priority, Replier, Reply, push_call};

/// A worker goes back to the pool after this many, so that the databases take turns.
const READS_PER_TURN: usize = 64;

/// A read and where its result goes, whatever the type of that.
trait Read: Send {
    fn is_awaited(&self) -> bool;
    fn run(self: Box<Self>, engine: &Engine);
}

impl<T: Send, F: FnOnce(&Engine) -> Result<T> + Send> Read for (F, Replier<Result<T>>) {
    fn is_awaited(&self) -> bool {
        self.1.is_awaited()
    }

    fn run(self: Box<Self>, engine: &Engine) {
        let (read, replier) = *self;
        if replier.is_awaited() {
            replier.send(engine.status.catch_panic(|| read(engine)));
        }
    }
}

#[derive(Default)]
pub(super) struct AsyncReads {
    waiting: VecDeque<Box<dyn Read>>,
    /// Whether a worker is on its way. It is whenever a read is waiting.
    is_requested: bool,
}

impl Engine {
    /// Has a worker run `read`, unless the reply is dropped first. `read` must not own a user's
    /// handle, or the database might stay open after the user has dropped it.
    pub(crate) fn read_on_pool<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Reply<Result<T>> {
        let (replier, reply) = Reply::new();
        let mut reads = self.async_reads.lock();
        push_call(&mut reads.waiting, Box::new((read, replier)), |read| read.is_awaited());
        self.request_reader(reads);
        reply
    }

    fn request_reader(&self, mut reads: MutexGuard<'_, AsyncReads>) {
        if !reads.waiting.is_empty() && !reads.is_requested {
            reads.is_requested = true;
            drop(reads);
            self.pool().request(self.client.clone(), Priority::AsyncRead);
        }
    }

    /// A worker's turn.
    pub(super) fn run_async_reads(&self) {
        self.async_reads.lock().is_requested = false;
        for _ in 0..READS_PER_TURN {
            let mut reads = self.async_reads.lock();
            let Some(read) = reads.waiting.pop_front() else { return };
            self.request_reader(reads);
            read.run(self);
        }
    }
}
