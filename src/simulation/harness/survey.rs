//! What the histories have met, so that a test can tell that they reach what they are meant to.

use super::history::Op;
use crate::Db;
use crate::simulation::machine::{Action, Disk, Moment};

#[derive(Default)]
pub(crate) struct Survey {
    /// The disk after each change of the manifest.
    pub(crate) versions: Vec<Disk>,
    /// Calls of `compact_range` that rewrote something.
    pub(crate) range_compactions: u32,
    /// Flushes that a caller waited for, and that made several tables.
    pub(crate) split_flushes: u32,
    /// Writes that were slowed down, and had not to wait.
    pub(crate) slowdowns: u32,
    /// The stats of the database before the operation at hand.
    before: crate::Stats,
}

impl Survey {
    pub(super) fn note(&mut self, op: &Op, moments: &[Moment], db: Option<&Db>) {
        let installs = moments.iter().filter(|moment| moment.action == Action::Rename);
        self.versions.extend(installs.map(|moment| moment.disk.clone()));

        let after = db.map(Db::stats).unwrap_or_default();
        let before = std::mem::replace(&mut self.before, after.clone());
        match op {
            Op::CompactRange(..) if after.compaction_bytes_read > before.compaction_bytes_read => {
                self.range_compactions += 1;
            }
            Op::Flush if after.flushes > before.flushes => {
                self.split_flushes += u32::from(after.runs.first().is_some_and(|run| run.tables > 1));
            }
            Op::Write(_) if after.stall_time > before.stall_time && after.stalls == before.stalls => {
                self.slowdowns += 1
            }
            _ => {}
        }
    }
}
