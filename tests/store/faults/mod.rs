//! Ways in which other stores have failed their users. Each test is named after the fault it excludes.

mod dead_data;
#[cfg(target_os = "linux")]
mod descriptors;
mod filters;
#[cfg(unix)]
mod fork;
#[cfg(target_os = "linux")]
mod full_disk;
mod life_cycle;
#[cfg(target_os = "linux")]
mod log_room;
#[cfg(target_os = "linux")]
mod many_databases;
#[cfg(unix)]
mod moved_folders;
#[cfg(unix)]
mod permissions;
mod wrong_reads;
