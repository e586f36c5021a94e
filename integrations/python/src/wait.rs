//! Calls into the engine that take long, and that Ctrl-C must be able to leave.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::Result;
use crate::logs;

/// How long a wait goes without looking for a signal.
pub const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work` on a thread of its own, since the engine cannot be asked to give a call up. If a signal's handler
/// raises, this returns at once, and `work` goes on unobserved.
pub fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> nopedb::Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, mut receiver) = mpsc::channel();
    let worker = thread::Builder::new().name("nopedb-call".into()).spawn(move || drop(sender.send(work())));
    let worker = worker.map_err(PyErr::from)?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(result) => {
                logs::deliver(py)?;
                return Ok(result?);
            }
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                std::panic::resume_unwind(worker.join().expect_err("only a panic keeps it from sending"))
            }
        }
    }
}
