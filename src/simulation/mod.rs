//! The engine on a simulated machine that loses power, fails calls and damages files.
//!
//! `machine` is the disk and the clock. `harness` runs seeded histories on it and compares what
//! survives with a model. `tests` holds the cases; `docs/durability.md` says how to run and replay them.

mod executor;
mod harness;
pub(crate) mod machine;
mod tests;
