//! An embedded key-value store that answers "not here" from memory.

mod env;
mod error;
pub mod filter;
mod memory;

pub use error::{Error, ErrorKind, Result};
pub use filter::Filter;
