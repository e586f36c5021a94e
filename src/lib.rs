//! An embedded key-value store that answers "not here" from memory.

mod env;
mod error;
mod memory;

pub use error::{Error, ErrorKind, Result};
