//! The queue between the engine's log calls and `_logs.py`.
//!
//! The engine logs from its own threads, and with its locks held. Taking the GIL there could deadlock, and would be
//! fatal at exit. So a log call only adds to the queue, and Python empties it.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, LazyLock, Mutex};

use arc_swap::ArcSwap;
use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;

use crate::interpreter::{call, lock};

/// If Python falls this far behind, the oldest records are dropped.
const MAX_RECORDS: usize = 10_000;

#[derive(Default)]
struct Queue {
    /// Each with its level in Python's numbers.
    records: Mutex<VecDeque<(u8, String)>>,
    has_grown: Condvar,
    deliver: Option<Py<PyAny>>,
}

/// A forked child swaps in a new one, as a thread of the parent may have held the lock.
static QUEUE: LazyLock<ArcSwap<Queue>> = LazyLock::new(ArcSwap::default);

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let level = match record.level() {
            Level::Error => 40,
            Level::Warn => 30,
            Level::Info => 20,
            Level::Debug | Level::Trace => 10,
        };
        let (queue, message) = (QUEUE.load(), record.args().to_string());
        let mut records = lock(&queue.records);
        if records.len() == MAX_RECORDS {
            records.pop_front();
        }
        records.push_back((level, message));
        queue.has_grown.notify_all();
    }

    fn flush(&self) {}
}

/// Starts with an empty queue, and has `deliver`, if given, called after each long call.
#[pyfunction]
pub fn forward_logs(deliver: Option<Py<PyAny>>) {
    QUEUE.store(Arc::new(Queue { deliver, ..Queue::default() }));
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

/// Takes the oldest record's level and message.
#[pyfunction]
pub fn next_log() -> Option<(u8, String)> {
    lock(&QUEUE.load().records).pop_front()
}

/// Waits until there is a record.
#[pyfunction]
pub fn wait_for_log(py: Python<'_>) {
    let queue = QUEUE.load_full();
    py.detach(|| drop(queue.has_grown.wait_while(lock(&queue.records), |records| records.is_empty())));
}

/// Hands the waiting records to `logging` now, so that a call's events come before it returns.
pub fn deliver(py: Python<'_>) -> PyResult<()> {
    let queue = QUEUE.load_full();
    let is_empty = lock(&queue.records).is_empty();
    queue.deliver.as_ref().filter(|_| !is_empty).map_or(Ok(()), |deliver| call(deliver.bind(py), ()).map(drop))
}
