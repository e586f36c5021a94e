//! Measuring a database from outside: what its manifest says, and what it takes of the disk.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::*;
use crate::env::Folder;
use crate::files::Files;
use crate::manifest::Manifest;
use crate::table::TableContext;
use crate::tree::Run;

/// The runs that the manifest on `disk` names, newest first. None if it cannot be read.
pub(super) fn stored_runs(disk: &Disk) -> Vec<Arc<Run>> {
    let machine = Machine::new().with_disk(disk.clone());
    let Ok(Some(folder)) = Folder::open(&(Arc::new(machine) as _), DIR.as_ref()) else { return Vec::new() };
    let Ok(manifest) = Manifest::read(&folder) else { return Vec::new() };
    manifest.open_runs(&TableContext::uncached(Files::new(folder, 0), manifest.head.seed))
}

pub(super) fn has_clipped_table(runs: &[Arc<Run>]) -> bool {
    runs.iter().any(|run| run.tables.iter().any(|table| table.clip().is_some()))
}

/// The size of the table files, whether or not the manifest names them.
pub(super) fn table_bytes(machine: &Machine) -> u64 {
    files(machine, ".sst").iter().map(|(_, bytes)| bytes.len() as u64).sum()
}

/// The most that the disk holds at any moment of `work`.
pub(super) fn peak_disk_bytes(machine: &Machine, work: impl FnOnce()) -> u64 {
    let peak = Arc::new(AtomicU64::new(0));
    let (watched, watcher) = (machine.clone(), peak.clone());
    machine.intercept(move |call| {
        if matches!(call.action, Action::Remove | Action::Resize | Action::Rename) {
            watcher.fetch_max(watched.disk().used_bytes(), Relaxed);
        }
        None
    });
    work();
    machine.stop_intercepting();
    peak.load(Relaxed).max(machine.disk().used_bytes())
}

/// Lets `seconds` pass with no call made. Returns how many background jobs ran, ticks aside.
pub(super) fn rest(machine: &Machine, db: &Db, seconds: u32) -> u32 {
    let mut jobs = 0;
    for _ in 0..seconds {
        machine.advance_clock(1000);
        // A job that fails is counted in the stats, and tried again.
        let _ = db.tick();
        while db.step().unwrap_or(true) {
            jobs += 1;
            assert!(jobs < 100_000, "the background work never ends");
        }
    }
    jobs
}

#[test]
fn a_writer_that_the_flush_keeps_up_with_holds_no_spare_memtable() {
    let machine = Machine::new();
    let db = stepped(&machine).write_buffer_size(1 << 20).open(DIR).unwrap().with_durability(crate::Durability::Logged);
    for number in 0..1100 {
        db.put(key(number), noise(number, 1000)).unwrap();
        while db.step().unwrap() {}
    }
    let stats = db.stats();
    assert!(stats.flushes == 1 && stats.memtable_bytes < 1 << 19, "{stats}");
}
