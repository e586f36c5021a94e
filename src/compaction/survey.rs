//! Finding the tables whose space is worth taking back without waiting for a merge.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::keys::RangeTombstones;
use crate::table::Table;
use crate::tree::Run;

/// Notes in each table how much of it the range deletes of newer runs hide.
pub(crate) fn survey(runs: &[Arc<Run>]) {
    for (index, run) in runs.iter().enumerate() {
        let newer = deletions_of(&runs[..index]);
        for table in &run.tables {
            let range = table.meta().range();
            let hidden = if newer.covers(&range) {
                table.meta().data_bytes
            } else {
                // An index that cannot be read need not stop all writing.
                newer.overlapping(&range).map_while(|deleted| table.bytes_within(deleted).ok()).sum()
            };
            table.file.hidden_bytes.store(hidden, Ordering::Relaxed);
        }
    }
}

pub(super) fn deletions_of(runs: &[Arc<Run>]) -> RangeTombstones {
    RangeTombstones::union(runs.iter().flat_map(|run| run.range_tombstones.ranges()))
}

pub(crate) fn is_worth_reclaiming(table: &Table, now_ms: u64) -> bool {
    table.meta().reclaim_at_ms <= now_ms
        || table.file.hidden_bytes.load(Ordering::Relaxed) * 4 > table.meta().data_bytes
}
