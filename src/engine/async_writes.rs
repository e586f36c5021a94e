//! The writes of futures. Any step of a write can block, so the executor takes none of them.
//!
//! 1. A future puts its write in a queue.
//! 2. One worker at a time takes a round of writes and submits them in order. It is the one that
//!    compresses, stalls and waits for the turn.
//! 3. It waits on their tickets, so that the whole round shares one system call and one sync, and wakes the futures.
//!
//! Invariant: whether a write is still awaited is asked with the turn held. So a cancelled write never
//! takes place, or else it comes before every write that begins after the cancellation.

use std::collections::VecDeque;

use super::Engine;
use super::pipeline::Ticket;
use crate::encoding::Entries;
use crate::error::{Error, Result};
use crate::options::Durability;
use crate::table::Io;
use crate::threads::{Priority, Replier, Reply, push_call};

/// A round ends at this size, so that its first write is not answered much later than it could be.
const ROUND_BYTES: usize = 1 << 20;
/// A worker goes back to the pool after this many, so that the databases take turns.
const ROUNDS_PER_TURN: usize = 64;

/// Tells whether the write is to take place. It is asked twice: before the turn, where it may read
/// files, and with the turn held.
pub(crate) type Condition = Box<dyn FnMut(&Engine, Io) -> Result<bool> + Send>;

struct AsyncWrite {
    entries: Entries,
    durability: Durability,
    condition: Condition,
    replier: Replier<Result<bool>>,
}

#[derive(Default)]
pub(super) struct AsyncWrites {
    waiting: VecDeque<AsyncWrite>,
    /// Whether a worker is at work or on its way. One is whenever a write is waiting.
    has_worker: bool,
}

impl Engine {
    /// Step 1. The reply tells whether `condition` held. If not, the writes that it saw are visible
    /// by then, or have failed. `condition` must not own a user's handle.
    pub(crate) fn write_on_pool(
        &self,
        entries: Entries,
        durability: Durability,
        condition: Condition,
    ) -> Reply<Result<bool>> {
        let (replier, reply) = Reply::new();
        let write = AsyncWrite { entries, durability, condition, replier };
        let mut writes = self.async_writes.lock();
        push_call(&mut writes.waiting, write, |write| write.replier.is_awaited());
        if !std::mem::replace(&mut writes.has_worker, true) {
            drop(writes);
            self.pool().request(self.client.clone(), Priority::AsyncWrite);
        }
        reply
    }

    /// A worker's turn.
    pub(super) fn run_async_writes(&self) {
        for _ in 0..ROUNDS_PER_TURN {
            let round = self.take_round();
            if round.is_empty() {
                return;
            }
            self.write_round(round);
        }
        self.pool().request(self.client.clone(), Priority::AsyncWrite);
    }

    /// If there is no write to take, this worker is done.
    fn take_round(&self) -> Vec<AsyncWrite> {
        let mut writes = self.async_writes.lock();
        let (mut round, mut bytes) = (Vec::new(), 0);
        while let Some(write) = writes.waiting.pop_front_if(|_| bytes < ROUND_BYTES) {
            bytes += write.entries.bytes().len();
            round.push(write);
        }
        writes.has_worker = !round.is_empty();
        round
    }

    /// Steps 2 and 3.
    fn write_round(&self, mut round: Vec<AsyncWrite>) {
        let has_company = round.len() > 1;
        let submitted: Vec<_> = round.iter_mut().map(|write| self.submit_async(write, has_company)).collect();
        for (mut write, submitted) in round.into_iter().zip(submitted) {
            let result = self.status.catch_panic(|| match self.await_async(submitted) {
                Err(error) if self.has_made_room_after(&error) => {
                    self.await_async(self.submit_async(&mut write, false))
                }
                result => result,
            });
            // The condition may hold files, which must be free by the time that the caller goes on.
            drop(write.condition);
            write.replier.send(result);
        }
    }

    /// `None` if the write is not to take place.
    fn submit_async(&self, write: &mut AsyncWrite, has_company: bool) -> Result<Option<Ticket>> {
        let AsyncWrite { entries, durability, condition, replier } = write;
        let mut is_declined = false;
        let mut check = |io| {
            is_declined = !replier.is_awaited() || !condition(self, io)?;
            if is_declined { Err(Error::invalid("the write is not to take place")) } else { Ok(()) }
        };
        let submitted = self.status.catch_panic(|| {
            self.check_writable()?;
            check(Io::Wait)?;
            self.submit(entries, *durability, |turn| {
                if has_company {
                    turn.expect_company();
                }
                check(Io::Never)
            })
        });
        if is_declined { Ok(None) } else { submitted.map(Some) }
    }

    fn await_async(&self, submitted: Result<Option<Ticket>>) -> Result<bool> {
        let Some(ticket) = submitted? else {
            // A failure is for those writes' own callers to hear of.
            let _ = self.pipeline.wait(self.pipeline.last_ticket());
            return Ok(false);
        };
        // The writes that could still join would have to come through this very thread.
        self.pipeline.wait(ticket.impatient()).map(|()| true)
    }
}
