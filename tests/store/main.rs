//! The store as a program sees it: the public API on the real file system.

mod concurrency;
mod faults;
mod features;
mod filters;
mod folders;
mod format;
#[cfg(target_os = "linux")]
mod full_disk;
#[cfg(unix)]
mod kill;
mod large;
mod limits;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod live;
mod model;
#[cfg(target_os = "linux")]
mod replica;
mod support;
