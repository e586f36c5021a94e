//! The `nopedb` command, tested through the built binary.

mod compact;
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
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod live;
mod load;
mod long_lines;
mod metrics;
mod rows;
mod settings;
mod space;
mod streams;
mod support;
#[cfg(target_os = "linux")]
mod terminal;
mod verbose;
mod watch;
