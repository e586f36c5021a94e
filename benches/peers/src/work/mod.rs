//! The work that engines are given, and the timing of it.

pub mod load;
pub mod mixes;
pub mod model;
pub mod script;
#[cfg(test)]
mod tests;
pub mod timing;
mod zipf;
