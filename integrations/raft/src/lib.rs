//! [nopedb] under [openraft], for data that must survive the loss of a machine.
//!
//! | For | See | Cargo feature |
//! |---|---|---|
//! | the log of any openraft application | [`LogStore`] | none |
//! | a replicated key-value store over your own network | `store` | `store` |
//! | a node to run, with HTTP and TLS | the `nopedb-raft` command | `node`, the default |

pub mod codec;
mod log_store;
#[cfg(feature = "store")]
pub mod store;

pub use log_store::{LogReader, LogStore};
