//! The `nopedb` command, tested through the built binary.

mod compressed;
mod csv;
mod delete;
mod dump;
mod feeds;
mod filter;
mod habits;
mod inspect;
mod json;
mod ldb;
#[cfg(target_os = "linux")]
mod limits;
mod load;
mod long_lines;
mod rows;
mod streams;
mod support;
#[cfg(target_os = "linux")]
mod terminal;
