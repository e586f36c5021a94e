//! Finding the garbage in value files.
//!
//! A record is live if the newest entry of its key in the runs points to it and has not expired.
//! Runs are durable, and what they hide stays hidden, so a record that is dead stays dead. Memtables
//! have no say, since a power cut may take their writes back.
//!
//! An estimate looks up a sample of each file's records, and serves to pick files. What a rewrite
//! keeps is decided by looking up all of them.

use std::sync::Arc;

use crate::encoding::{Entry, Pointer, Value};
use crate::error::Result;
use crate::keys::{Direction, KeyRange};
use crate::memtable::{MemtableSnapshot, Newest};
use crate::table::{Purpose, TableContext};
use crate::tree::{MergingIterator, ReadState, Run};
use crate::values::{Extent, LiveRecord, SealedFile};

/// The samples of an estimate are shared among the files by size, but each gets a few.
const SAMPLES: u64 = 1024;
const MIN_SAMPLES_PER_FILE: u64 = 4;

enum Finding {
    Live { deadline_ms: Option<u64> },
    Dead,
}

/// Stores what it finds in the files. Returns what would be dead besides once the memtables
/// were flushed.
pub(crate) fn estimate_value_garbage(context: &TableContext, state: &ReadState, now_ms: u64) -> u64 {
    let values = &state.view.values;
    let total_bytes = values.file_bytes();
    let mut hidden_by_memtables = 0;
    for file in values.files() {
        // A file that cannot be read keeps its last estimate, and the collector reports it.
        let Ok(extents) = file.extents() else { continue };
        let listed_bytes: u64 = extents.iter().map(|extent| u64::from(extent.len)).sum();
        let sample_count = (SAMPLES * file.meta.size() / total_bytes).max(MIN_SAMPLES_PER_FILE);
        let stride = listed_bytes.div_ceil(sample_count).max(1);
        let mut next_sample = context.files.folder().env().random() % stride;
        let (mut end, mut samples, mut live_samples, mut hidden_samples) = (0, 0, 0, 0);
        for &extent in extents {
            end += u64::from(extent.len);
            // A record counts once for each sample that falls in it.
            let weight = end.saturating_sub(next_sample).div_ceil(stride);
            if weight == 0 {
                continue;
            }
            next_sample += weight * stride;
            samples += weight;
            let key = file.key_at(extent).ok();
            if matches!(judge(context, &state.view.runs, key.as_ref(), extent, now_ms), Finding::Live { .. }) {
                live_samples += weight;
                hidden_samples += if key.is_some_and(|key| is_in_memtables(context, state, &key)) { weight } else { 0 };
            }
        }
        let bytes_of = |count: u64| (listed_bytes as f64 * count as f64 / samples.max(1) as f64) as u64;
        file.set_dead_bytes(file.meta.data_bytes.saturating_sub(bytes_of(live_samples)));
        hidden_by_memtables += bytes_of(hidden_samples);
    }
    hidden_by_memtables
}

fn is_in_memtables(context: &TableContext, state: &ReadState, key: &[u8]) -> bool {
    let key = context.seed.hash(key);
    state.borrowed().memtables().any(|(memtable, sequence)| sequence.end > 0 && memtable.get(key, sequence).is_some())
}

/// The records that the newest, unexpired entries of a memtable point to.
pub(crate) fn live_in_memtable(context: &TableContext, snapshot: &MemtableSnapshot, now_ms: u64) -> Vec<LiveRecord> {
    let MemtableSnapshot { memtable, sequence } = snapshot;
    let is_newest = |entry: &Entry<'_>| match memtable.get(context.seed.hash(entry.key), sequence) {
        Some(Newest::Entry(newest)) => newest.pointer() == entry.pointer(),
        _ => false,
    };
    let entries = memtable.entries_between(0, sequence.end).map(|(_, entry)| entry);
    let separated = entries.filter(|entry| entry.kind.is_separated() && entry.is_live(|| now_ms));
    separated.filter(is_newest).filter_map(LiveRecord::original).collect()
}

/// `runs` are those of a view that has `file`. It also corrects the file's estimate.
pub(crate) fn live_records(
    context: &TableContext,
    runs: &[Arc<Run>],
    file: &SealedFile,
    now_ms: u64,
) -> Result<Vec<LiveRecord>> {
    let extents = match file.extents() {
        // A file that no row needs can go without its index.
        Err(error) if file.is_blamed_by(&error) && pointers_into(runs, file, now_ms)?.is_empty() => &[],
        extents => extents?,
    };
    let (mut live, mut keyless) = (Vec::new(), Vec::new());
    for &extent in extents {
        let Ok(key) = file.key_at(extent) else {
            keyless.push(extent);
            continue;
        };
        if let Finding::Live { deadline_ms } = judge(context, runs, Some(&key), extent, now_ms) {
            live.push(LiveRecord { extent, deadline_ms });
        }
    }
    if !keyless.is_empty() {
        let pointers = pointers_into(runs, file, now_ms)?;
        keyless.retain(|extent| pointers.iter().any(|&pointer| extent.is_named_by(pointer)));
        live.extend(keyless.into_iter().map(|extent| LiveRecord { extent, deadline_ms: None }));
    }
    let live_bytes: u64 = live.iter().map(|record| u64::from(record.extent.len)).sum();
    file.set_dead_bytes(file.meta.data_bytes - live_bytes);
    Ok(live)
}

/// The pointers of live rows into `file`. This reads all tables, and so is only for a damaged file.
fn pointers_into(runs: &[Arc<Run>], file: &SealedFile, now_ms: u64) -> Result<Vec<Pointer>> {
    let mut entries = MergingIterator::new(KeyRange::everything(), Direction::Forward);
    runs.iter().for_each(|run| entries.add_run(run, 0..run.tables.len(), Purpose::Background));
    entries.start(drop)?;
    let mut pointers = Vec::new();
    while let Some(entry) = entries.entry() {
        let is_wanted = |pointer: &Pointer| file.meta.origins.contains(&pointer.origin) && entry.is_live(|| now_ms);
        pointers.extend(entry.pointer().filter(is_wanted));
        entries.step()?;
    }
    Ok(pointers)
}

/// Keeping a record is always safe, so it counts as live if its `key` or a table cannot be read.
fn judge(context: &TableContext, runs: &[Arc<Run>], key: Option<&Value>, extent: Extent, now_ms: u64) -> Finding {
    let found = key.and_then(|key| look_up(context, runs, key, extent, now_ms).ok());
    found.unwrap_or(Finding::Live { deadline_ms: None })
}

fn look_up(context: &TableContext, runs: &[Arc<Run>], key: &[u8], extent: Extent, now_ms: u64) -> Result<Finding> {
    let hashed = context.seed.hash(key);
    for run in runs {
        if let Some(table) = run.tables.table_for(&hashed.split) {
            let finding = table.with_entry(key, hashed, |entry| {
                let is_live = entry.is_live(|| now_ms) && entry.pointer().is_some_and(|to| extent.is_named_by(to));
                if is_live { Finding::Live { deadline_ms: entry.deadline_ms() } } else { Finding::Dead }
            })?;
            if let Some(finding) = finding {
                return Ok(finding);
            }
        }
        if run.range_tombstones.covering(hashed.split).is_some() {
            break;
        }
    }
    Ok(Finding::Dead)
}
