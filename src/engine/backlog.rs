//! How new runs and reads add to the work that compaction has ahead of it.

use crate::compaction::SETTLE_CREDIT_PER_BYTE;
use crate::manifest::Backlog;

/// What compaction has to know of a run that goes on top of the others.
#[derive(Clone, Copy)]
pub(super) struct NewRun {
    pub(super) bytes: u64,
    /// The size of all tables with it.
    pub(super) total_bytes: u64,
    /// The most that it can hide in tables, and in value files.
    pub(super) most_garbage: u64,
    pub(super) most_value_garbage: u64,
}

/// `backlog` once `run` has been added.
pub(super) fn with_new_run(mut backlog: Backlog, run: NewRun) -> Backlog {
    backlog.unmeasured_bytes = backlog.unmeasured_bytes.saturating_add(run.most_garbage);
    backlog.unmeasured_value_bytes = backlog.unmeasured_value_bytes.saturating_add(run.most_value_garbage);
    with_credit(backlog, (run.bytes as f64 * SETTLE_CREDIT_PER_BYTE).ceil() as u64, run.total_bytes)
}

/// More than it takes to settle everything twice is never saved up.
pub(super) fn with_credit(backlog: Backlog, credit: u64, total_bytes: u64) -> Backlog {
    Backlog { settle_credit: (backlog.settle_credit + credit).min(2 * total_bytes), ..backlog }
}
