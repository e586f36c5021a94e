//! The `nopedb` command, tested through the built binary.

mod csv;
mod dump;
mod habits;
mod inspect;
mod ldb;
mod load;
mod rows;
mod streams;
mod support;
#[cfg(target_os = "linux")]
mod terminal;
