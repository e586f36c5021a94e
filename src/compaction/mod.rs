//! Making runs: deciding which to merge, and writing them from memtables or from other runs.
//!
//! Nothing here starts work or changes the database. The engine does that with the results.

mod compactor;
mod garbage;
#[cfg(test)]
mod model;
mod pick;
mod retention;
mod run_writer;
mod slices;
mod space;
mod spills;
mod value_garbage;
mod value_pick;

pub(crate) use compactor::{Compactor, Output, OutputSettings, Rewrite};
pub(crate) use garbage::{estimate_garbage, is_hidden_by, note_hidden_tables};
pub(crate) use pick::{CompactionMode, Reason, RunSummary, SETTLE_CREDIT_PER_BYTE, Situation, candidates};
pub(crate) use slices::Compaction;
pub(crate) use space::{GarbageLevel, SpacePlan, TableLimits, Usage};
pub(crate) use spills::{SortedBuffer, Spills};
pub(crate) use value_garbage::{estimate_value_garbage, live_in_memtable, live_records};
pub(crate) use value_pick::ValuePicker;
