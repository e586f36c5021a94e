//! Waiting for compaction, with a progress bar.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nopedb::Db;

use crate::output::{Progress, say};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Closes `db` after a delete that may have made much garbage.
///
/// `Db::close` does about one slice of compaction, and no process stays behind to do the rest. A load needs none of
/// this, since its commit waits for compaction by itself.
pub fn reclaim_and_close(db: &Db) -> Result<()> {
    let reclaimed = with_progress(db, || db.flush().and_then(|()| db.wait_idle()));
    // The change itself is durable, so only what `close` reports is the command's failure.
    db.close()?;
    if let Err(error) = reclaimed {
        say(format_args!("note: the change is made, but compaction is left for the next writer: {error}"));
    }
    Ok(())
}

/// Runs `work`, and meanwhile shows how the backlog of `db` shrinks.
pub fn with_progress<T>(db: &Db, work: impl FnOnce() -> T) -> T {
    let progress = Progress::bytes("compacting", Some(db.stats().disk_bytes));
    if progress.is_hidden() {
        return work();
    }
    thread::scope(|scope| {
        // Dropping the sender ends the other thread.
        let (_sender, finished) = mpsc::channel();
        scope.spawn(move || follow_backlog(db, &progress, &finished));
        work()
    })
}

/// The backlog also grows, whenever a flush or a compaction starts. That lengthens the bar, and never sets it back.
fn follow_backlog(db: &Db, progress: &Progress, finished: &Receiver<()>) {
    let mut done = 0;
    let mut previous_backlog = 0_u64;
    loop {
        let backlog = db.stats().backlog_bytes;
        done += previous_backlog.saturating_sub(backlog);
        previous_backlog = backlog;
        if backlog > 0 {
            progress.set_total(done + backlog);
        }
        progress.set(done);
        if finished.recv_timeout(POLL_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
