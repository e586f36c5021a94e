//! Each feature on its own, and its misuse.

mod begin;
mod blocks;
mod checkpoint;
mod claims;
mod counters;
mod counts;
mod delete_range;
mod expiry;
mod feed;
mod futures;
mod ingest;
mod keyspaces;
mod logging;
mod queues;
mod read_only;
mod transactions;
mod updates;
