//! The `nopedb` command, tested through the built binary.

mod compressed;
mod csv;
mod dump;
mod habits;
mod inspect;
mod ldb;
mod load;
mod long_lines;
mod rows;
mod streams;
mod support;
#[cfg(target_os = "linux")]
mod terminal;
