//! Each suite's `run` prints its tables and returns how many rows they have.

pub mod calls;
pub mod churn;
pub mod counters;
pub mod feed;
pub mod filters;
pub mod growth;
pub mod in_use;
pub mod junk;
pub mod live;
pub mod main_table;
pub mod many;
mod one_off;
pub mod real;
pub mod syncs;
pub mod tasks;
pub mod values;
pub mod wide;
