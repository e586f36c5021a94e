//! The tree as readers see it: memtables over sorted runs, and the manifest that records the runs.

mod budget;
mod live;
mod lookup;
mod manifest;
mod merging_iterator;
mod recent_hits;
mod run;
mod source;
mod verdict;
mod view;

pub(crate) use budget::{bits_for_new_run, fit_filters};
pub(crate) use live::LiveCursor;
pub(crate) use lookup::{Answer, Lookup, Place};
pub(crate) use manifest::Manifest;
pub(crate) use merging_iterator::MergingIterator;
pub(crate) use run::Run;
pub use verdict::Verdict;
pub(crate) use view::{ReadState, View};
