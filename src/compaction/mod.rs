//! Making runs: deciding which to merge, and writing them from memtables or from other runs.

mod pick;
mod rewrite;
mod run_writer;
mod spills;
mod survey;

pub(crate) use pick::{CompactionMode, RunSummary, pick};
pub(crate) use rewrite::Rewrite;
pub(crate) use spills::{SortedBuffer, Spills};
pub(crate) use survey::{is_worth_reclaiming, survey};
