//! How much garbage to allow, and how large to make things: a pure function of what is stored and
//! of the room on the disk.
//!
//! The *headroom* is what would be free if there were no garbage. On a roomy disk it plays no part.
//! As it shrinks, garbage, logs and unfinished tables are each held to a share of it, and together
//! they stay below it.

use std::sync::Arc;

use super::ValuePicker;
use crate::env::DiskSpace;
use crate::tree::Run;

/// Compaction starts at this much garbage, as a share of the live bytes.
const TRIGGER_SHARE_OF_LIVE: f64 = 0.24;
/// Writers wait for compaction at this much.
const LIMIT_SHARE_OF_LIVE: f64 = 0.33;
const TRIGGER_SHARE_OF_HEADROOM: f64 = 0.25;
const LIMIT_SHARE_OF_HEADROOM: f64 = 0.4;
/// Up to three logs exist at once, and a flush takes about as much as one of them.
const MEMTABLES_PER_HEADROOM: u64 = 16;
const TABLES_PER_HEADROOM: u64 = 16;
/// A table that was written on an empty disk must still be rewritable on a full one.
const TABLES_PER_DISK: u64 = 64;
const MEMTABLES_PER_DISK: u64 = 48;
/// However tight the disk, nothing is made smaller than this, or than the write buffer.
const MIN_UNIT_BYTES: u64 = 32 << 10;

const WRITE_BUFFERS_PER_TABLE: u64 = 3;
/// Bounds the memory that building a table's filter takes to a fraction of a write buffer. At the
/// defaults it also makes a full table's filter one huge page.
const WRITE_BUFFER_BYTES_PER_KEY: u64 = 40;
/// Under churn a run is cut into this many tables, as a compaction frees its inputs table by table.
const TABLES_PER_CHURNING_RUN: u64 = 48;
const MIN_TABLES_PER_WRITE_BUFFER: u64 = 8;
/// A table is small below this fraction of a write buffer.
const SMALL_TABLES_PER_WRITE_BUFFER: u64 = 16;

/// The size of a database's tables and sealed value files.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) live_bytes: u64,
    /// Rows that are overwritten, deleted or expired.
    pub(crate) dead_bytes: u64,
    /// The parts of table files that compaction has already taken.
    pub(crate) clipped_bytes: u64,
    pub(crate) live_value_bytes: u64,
    pub(crate) dead_value_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum GarbageLevel {
    #[default]
    Bearable,
    /// Writers have to wait for compaction.
    OverLimit,
}

/// When a table is full.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TableLimits {
    pub(crate) bytes: u64,
    pub(crate) keys: u64,
    /// A smaller table is rewritten together with its neighbours.
    pub(crate) small_bytes: u64,
}

/// How much garbage the tables may have, or the value files.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GarbageLimits {
    /// At this much, the work to free it starts.
    pub(crate) trigger: u64,
    /// At this much, writers wait for that: for the sake of the live size, and of the disk.
    roomy_limit: u64,
    disk_limit: u64,
}

impl GarbageLimits {
    fn new(write_buffer_bytes: u64, live_bytes: u64, headroom: u64) -> Self {
        // A small database would otherwise be rewritten for the sake of a few bytes.
        let roomy_trigger = share(live_bytes, TRIGGER_SHARE_OF_LIVE).max(write_buffer_bytes / 64);
        Self {
            trigger: roomy_trigger.min(share(headroom, TRIGGER_SHARE_OF_HEADROOM)).max(1),
            roomy_limit: share(live_bytes, LIMIT_SHARE_OF_LIVE).max(write_buffer_bytes / 2),
            disk_limit: share(headroom, LIMIT_SHARE_OF_HEADROOM).max(1),
        }
    }

    fn is_worth_estimating(&self, dead_bytes: u64, unmeasured_bytes: u64) -> bool {
        unmeasured_bytes > self.trigger / if dead_bytes > 0 { 12 } else { 4 }
    }

    fn is_worth_flushing(&self, dead_bytes: u64, hidden_bytes: u64) -> bool {
        hidden_bytes > self.trigger / 4 && hidden_bytes + dead_bytes >= self.trigger
    }
}

fn share(bytes: u64, share: f64) -> u64 {
    (bytes as f64 * share) as u64
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SpacePlan {
    usage: Usage,
    pub(crate) tables: GarbageLimits,
    values: GarbageLimits,
    /// The size at which a memtable is full.
    pub(crate) memtable_bytes: u64,
    /// The most that a compaction may add to the disk unless it is there to free space.
    spare_bytes: u64,
    /// The most that one may add which is.
    available_bytes: u64,
    write_buffer_bytes: u64,
    max_table_bytes: u64,
}

impl SpacePlan {
    /// `disk` is `None` where its size is not known.
    pub(crate) fn new(write_buffer_bytes: u64, usage: Usage, disk: Option<DiskSpace>) -> Self {
        let disk = disk.unwrap_or(DiskSpace { capacity: u64::MAX, available: u64::MAX });
        let headroom = disk.available.saturating_add(usage.dead_bytes + usage.clipped_bytes + usage.dead_value_bytes);
        let least_bytes = MIN_UNIT_BYTES.min(write_buffer_bytes);

        // Tables and value files divide the headroom by their sizes.
        let value_bytes = usage.live_value_bytes + usage.dead_value_bytes;
        let all_bytes = value_bytes + usage.live_bytes + usage.dead_bytes;
        let value_headroom = share(headroom, value_bytes as f64 / all_bytes.max(1) as f64);
        let memtable_room = (headroom / MEMTABLES_PER_HEADROOM).min(disk.capacity / MEMTABLES_PER_DISK);
        let memtable_bytes = memtable_room.clamp(least_bytes, write_buffer_bytes);
        let table_room = (headroom / TABLES_PER_HEADROOM).min(disk.capacity / TABLES_PER_DISK);
        Self {
            usage,
            tables: GarbageLimits::new(write_buffer_bytes, usage.live_bytes, headroom.saturating_sub(value_headroom)),
            values: GarbageLimits::new(write_buffer_bytes, usage.live_value_bytes, value_headroom),
            memtable_bytes,
            spare_bytes: disk.available.saturating_sub(4 * memtable_bytes) / 2,
            available_bytes: disk.available,
            write_buffer_bytes,
            max_table_bytes: table_room.clamp(least_bytes, WRITE_BUFFERS_PER_TABLE * write_buffer_bytes),
        }
    }

    /// Whether the disk is so tight that tables are made smaller for its sake.
    pub(crate) fn is_tight(&self) -> bool {
        self.max_table_bytes < WRITE_BUFFERS_PER_TABLE * self.write_buffer_bytes
    }

    /// Whether there is enough garbage that a compaction to free it is on its way.
    pub(crate) fn is_churning(&self) -> bool {
        self.usage.dead_bytes > self.tables.trigger / 8
    }

    pub(crate) fn garbage_level(&self) -> GarbageLevel {
        let garbage_bytes = self.usage.dead_bytes + self.usage.clipped_bytes;
        // Clipped tables alone hold no writer back on a roomy disk. There are only a few of them.
        let are_tables_over =
            garbage_bytes >= self.tables.disk_limit || (garbage_bytes >= self.tables.roomy_limit && self.is_churning());
        let are_values_over = self.usage.dead_value_bytes >= self.values.disk_limit.min(self.values.roomy_limit);
        if are_tables_over || are_values_over { GarbageLevel::OverLimit } else { GarbageLevel::Bearable }
    }

    /// Whether to estimate garbage, if it can have grown by `unmeasured_bytes` since the last time.
    pub(crate) fn is_worth_estimating(&self, unmeasured_bytes: u64) -> bool {
        self.tables.is_worth_estimating(self.usage.dead_bytes, unmeasured_bytes)
    }

    /// The same for value files.
    pub(crate) fn are_values_worth_estimating(&self, unmeasured_bytes: u64) -> bool {
        self.values.is_worth_estimating(self.usage.dead_value_bytes, unmeasured_bytes)
    }

    /// Whether to flush a memtable early, because it hides `hidden_bytes` of the tables.
    pub(crate) fn is_worth_flushing(&self, hidden_bytes: u64) -> bool {
        self.tables.is_worth_flushing(self.usage.dead_bytes, hidden_bytes)
    }

    /// The same for value files.
    pub(crate) fn are_values_worth_flushing(&self, hidden_bytes: u64) -> bool {
        self.values.is_worth_flushing(self.usage.dead_value_bytes, hidden_bytes)
    }

    /// A rewrite of value files may take all that is left of the disk, and the reserve.
    pub(crate) fn value_picker(&self, reserve_bytes: u64, now_ms: u64) -> ValuePicker {
        let Usage { live_value_bytes, dead_value_bytes, .. } = self.usage;
        let dead_share = dead_value_bytes as f64 / (live_value_bytes + dead_value_bytes) as f64;
        ValuePicker {
            excessive_dead_share: (dead_value_bytes >= self.values.trigger).then_some(dead_share),
            small_file_bytes: self.memtable_bytes / SMALL_TABLES_PER_WRITE_BUFFER,
            room_bytes: self.available_bytes.saturating_add(reserve_bytes),
            now_ms,
        }
    }

    /// The newest of `runs` that the disk has room to merge for no gain in space.
    pub(crate) fn affordable<'r>(&self, runs: &'r [Arc<Run>]) -> &'r [Arc<Run>] {
        let fits = |runs: &&[Arc<Run>]| self.temporary_bytes(runs) <= self.spare_bytes;
        (1..=runs.len()).rev().map(|count| &runs[..count]).find(fits).unwrap_or_default()
    }

    /// Whether the disk has room to merge `runs`, if that may take all that is left and the reserve.
    pub(crate) fn has_room_to_merge(&self, runs: &[Arc<Run>], reserve_bytes: u64) -> bool {
        self.temporary_bytes(runs) <= self.available_bytes.saturating_add(reserve_bytes)
    }

    /// How many slices of a merge of `runs` the disk has room for at once; at least one.
    pub(crate) fn parallel_slices(&self, runs: &[Arc<Run>]) -> usize {
        let room = self.available_bytes.saturating_sub(most_clipped_bytes(runs));
        usize::try_from(room / self.bytes_per_running_slice()).unwrap_or(usize::MAX).max(1)
    }

    /// The most that merging `runs` adds to the disk, one slice at a time.
    fn temporary_bytes(&self, runs: &[Arc<Run>]) -> u64 {
        (most_clipped_bytes(runs) + self.bytes_per_running_slice()).min(Run::totals_of(runs).file_bytes)
    }

    /// A slice writes a table, and meanwhile holds on to those that another slice has replaced.
    fn bytes_per_running_slice(&self) -> u64 {
        2 * self.max_table_bytes
    }

    /// The limits for the tables of a run whose size is not known beforehand.
    pub(crate) fn load_table_limits(&self) -> TableLimits {
        self.table_limits(u64::MAX)
    }

    /// The limits for the tables of a run of about `run_bytes`.
    pub(crate) fn table_limits(&self, run_bytes: u64) -> TableLimits {
        let mut bytes = self.max_table_bytes;
        if self.is_churning() {
            let least = self.memtable_bytes / MIN_TABLES_PER_WRITE_BUFFER;
            bytes = bytes.min(least.max(run_bytes / TABLES_PER_CHURNING_RUN));
        }
        let small_bytes = self.memtable_bytes.min(bytes) / SMALL_TABLES_PER_WRITE_BUFFER;
        TableLimits { bytes, keys: self.write_buffer_bytes / WRITE_BUFFER_BYTES_PER_KEY, small_bytes }
    }

    /// The most that one slice reads.
    pub(crate) fn max_slice_bytes(&self) -> u64 {
        self.max_table_bytes
    }

    /// The size of a slice, and the limits for its tables, in a compaction of `bytes` and `keys` in
    /// all. Each slice makes about one table, and the slices divide evenly among `workers`.
    pub(crate) fn slices(&self, bytes: u64, keys: u64, workers: u64) -> (u64, TableLimits) {
        let limits = self.table_limits(bytes);
        let mut count = bytes.div_ceil(limits.bytes).max(keys.div_ceil(limits.keys)).max(1);
        if bytes >= self.write_buffer_bytes {
            count = count.next_multiple_of(workers);
        }
        // A slice that comes out a little over must not leave a tiny second table.
        let lenient = TableLimits { bytes: limits.bytes / 4 * 5, keys: limits.keys / 4 * 5, ..limits };
        (bytes.div_ceil(count), lenient)
    }
}

/// A merge frees nothing of a run until it has passed a whole table of it.
fn most_clipped_bytes(runs: &[Arc<Run>]) -> u64 {
    runs.iter().map(|run| run.totals().largest_file_bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn a_roomy_disk_leaves_the_write_buffer_and_the_live_size_to_decide() {
        let disk = DiskSpace { capacity: 500_000 * MIB, available: 100_000 * MIB };
        let plan = SpacePlan::new(64 * MIB, Usage { live_bytes: 1000 * MIB, ..Usage::default() }, Some(disk));
        assert_eq!((plan.memtable_bytes, plan.table_limits(0).bytes), (64 * MIB, 192 * MIB));
        assert!(plan.tables.trigger < plan.tables.roomy_limit && plan.tables.roomy_limit < 400 * MIB);
    }

    #[test]
    fn no_more_slices_run_at_once_than_the_disk_has_room_for() {
        let slices = |available| {
            let disk = DiskSpace { capacity: 1000 * MIB, available };
            SpacePlan::new(64 * MIB, Usage { dead_bytes: 160 * MIB - available, ..Usage::default() }, Some(disk))
                .parallel_slices(&[])
        };
        assert_eq!([slices(0), slices(40 * MIB), slices(160 * MIB)], [1, 2, 8]);
    }

    #[test]
    fn on_a_tight_disk_all_that_is_allowed_fits_together() {
        for live_mib in [500, 800, 950, 990] {
            let usage = Usage { live_bytes: live_mib * MIB, ..Usage::default() };
            let disk = DiskSpace { capacity: 1000 * MIB, available: (1000 - live_mib) * MIB };
            let plan = SpacePlan::new(64 * MIB, usage, Some(disk));
            let logs_and_flush = 4 * plan.memtable_bytes;
            assert!(plan.tables.disk_limit + logs_and_flush + 4 * plan.max_slice_bytes() < disk.available, "{plan:?}");
        }
    }
}
