//! The tree as readers see it: memtables over sorted runs.

mod budget;
mod catalog;
mod compare;
mod count;
mod estimate;
mod get;
mod get_many;
mod live;
mod lookup;
mod merging_iterator;
mod recent_hits;
mod run;
mod run_cursor;
mod source;
mod table_list;
mod verdict;
mod view;

pub(crate) use budget::{bits_for_new_run, fit_filters};
pub(crate) use catalog::read_catalog;
pub(crate) use compare::Comparison;
pub(crate) use count::Counter;
pub use estimate::Estimate;
pub(crate) use estimate::estimate;
pub(crate) use live::LiveCursor;
pub(crate) use lookup::{Answer, Lookup, Place, Tracer};
pub(crate) use merging_iterator::MergingIterator;
pub(crate) use run::{Run, RunNotes, Splice};
#[cfg(test)]
pub(crate) use table_list::TableList;
pub use verdict::Verdict;
pub(crate) use view::{ReadState, ReadStateRef, View};
