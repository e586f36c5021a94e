//! Ways in which other stores have failed their users. Each test is named after the fault it excludes.

mod dead_data;
mod filters;
mod life_cycle;
mod wrong_reads;
