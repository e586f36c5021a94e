//! The operating system's folders, files and clocks.

mod lock;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
mod raw_calls;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use arc_swap::ArcSwapOption;

pub(crate) use raw_calls::fork_count;

use super::{Dir, Env, OpenFiles};
use crate::threads::Pool;

pub(crate) struct RealEnv {
    fork_count: u32,
    open_files: OpenFiles,
    pool: Arc<Pool>,
}

impl RealEnv {
    /// The one that all databases of this process share.
    ///
    /// A forked child gets a new one: it has none of the parent's threads, and any of the parent's
    /// locks may be held for good. For the same reason this function takes no lock.
    pub(crate) fn shared() -> Arc<dyn Env> {
        static SHARED: ArcSwapOption<RealEnv> = ArcSwapOption::const_empty();
        raw_calls::start_counting_forks();
        loop {
            let current = SHARED.load_full();
            if let Some(env) = current.clone().filter(|env| env.fork_count == fork_count()) {
                return env;
            }
            let fresh = Self { fork_count: fork_count(), open_files: OpenFiles::default(), pool: Pool::new() };
            SHARED.compare_and_swap(&current, Some(Arc::new(fresh)));
            // The parent's may be in the middle of a change, so it is never taken apart.
            std::mem::forget(current);
        }
    }
}

impl Env for RealEnv {
    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn Dir>> {
        Ok(Box::new(platform::RealDir::open(path)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> io::Result<()> {
        platform::rename_path(from, to)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn wall_time_us(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
    }

    fn steady_time_us(&self) -> i64 {
        platform::steady_time_us()
    }

    fn random(&self) -> u64 {
        // A forked child inherits the hasher's keys, so the process id sets its numbers apart.
        RandomState::new().hash_one(std::process::id())
    }

    fn descriptor_limit(&self) -> usize {
        platform::descriptor_limit()
    }

    fn open_files(&self) -> &OpenFiles {
        &self.open_files
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }
}
