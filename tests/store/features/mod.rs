//! Each feature on its own, and its misuse.

mod checkpoint;
mod claims;
mod delete_range;
mod expiry;
mod ingest;
mod keyspaces;
mod read_only;
mod transactions;
