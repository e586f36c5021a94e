//! Waiting for the next change.
//!
//! On the writer's handle, the commit wakes the follower. Nothing tells a read-only handle of a commit,
//! so it is refreshed at growing intervals: by the thread that waits, or for a future by a thread of its own.

use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::history::Position;

const REFRESH_PAUSES: Range<Duration> = Duration::from_micros(250)..Duration::from_millis(3);

/// Moves a read-only handle on.
pub(crate) type Refresh = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// Ready once the handle shows a change after `position`.
pub(crate) struct NextChange {
    engine: Arc<Engine>,
    position: Position,
    /// `None` on the writer's handle.
    refresh: Option<Refresh>,
    /// Its id among the engine's followers.
    id: Option<u64>,
    /// What the refreshing thread has found. That thread ends when this is dropped.
    refreshed: Option<Arc<OnceLock<Result<()>>>>,
}

impl NextChange {
    pub(crate) fn new(engine: Arc<Engine>, position: Position, refresh: Option<Refresh>) -> Self {
        Self { engine, position, refresh, id: None, refreshed: None }
    }

    /// False if the time runs out first.
    pub(crate) fn wait(self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        self.wait_while(|| timeout.checked_sub(start.elapsed()))
    }

    fn wait_while(mut self, time_left: impl Fn() -> Option<Duration>) -> Result<bool> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut pause = REFRESH_PAUSES.start;
        loop {
            let has_come = match &self.refresh {
                Some(refresh) => self.engine.check_open().and_then(|()| refresh()).and_then(|()| self.has_come()),
                None => self.has_come_or_wakes(&waker),
            };
            if has_come? {
                return Ok(true);
            }
            let Some(left) = time_left() else { return Ok(false) };
            thread::park_timeout(if self.refresh.is_some() { left.min(pause) } else { left });
            pause = (2 * pause).min(REFRESH_PAUSES.end);
        }
    }

    fn has_come(&self) -> Result<bool> {
        self.engine.check_open()?;
        let state = self.engine.read_state();
        state.check_position(self.position, self.engine.path())?;
        Ok(state.position() > self.position)
    }

    fn has_come_or_wakes(&mut self, waker: &Waker) -> Result<bool> {
        if self.has_come()? {
            return Ok(true);
        }
        self.engine.followers().register(&mut self.id, waker);
        self.has_come()
    }

    fn poll_reader(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.engine.check_open()?;
        self.engine.followers().register(&mut self.id, waker);
        if let Some(refreshed) = &self.refreshed {
            return refreshed.get().cloned().map_or(Poll::Pending, Poll::Ready);
        }
        let outcome = Arc::downgrade(self.refreshed.insert(Arc::default()));
        let (engine, next) = (self.engine.clone(), Self::new(self.engine.clone(), self.position, self.refresh.clone()));
        let refresh_until_dropped = move || {
            let waited = next.wait_while(|| outcome.upgrade().map(|_| Duration::MAX));
            if let Some(outcome) = outcome.upgrade() {
                outcome.get_or_init(|| waited.map(drop));
                engine.followers().wake_all();
            }
        };
        let started = thread::Builder::new().name("nopedb-refresh".into()).spawn(refresh_until_dropped);
        started.map_err(|cause| Error::io("start a thread", self.engine.path(), None, cause))?;
        Poll::Pending
    }
}

impl Future for NextChange {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.refresh.is_some() {
            return self.poll_reader(context.waker());
        }
        if self.has_come_or_wakes(context.waker())? { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

impl Drop for NextChange {
    fn drop(&mut self) {
        if let Some(id) = self.id.filter(|_| !self.engine.is_inherited()) {
            self.engine.followers().remove(id);
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
