//! Estimating the live keys and bytes of a range, without reading a data block.
//!
//! The memtables together are one *layer*, and each run is another.
//!
//! 1. Measure each layer where no newer range tombstone hides it: a run by its tables' indexes, and the memtables by a
//!    sample of their keys.
//! 2. Ask the older runs' filters about a few of the layer's keys. That tells how many older rows it overwrites or
//!    deletes.
//! 3. Add the layers up from the oldest, taking those rows off at each step.

use std::sync::Arc;

use super::{ReadState, Run};
use crate::error::Result;
use crate::keys::{HashedKey, KeyRange, RangeTombstones, SplitKey};
use crate::memtable::Newest;
use crate::table::TableContext;

const MEMTABLE_SAMPLES: usize = 256;
const RUN_SAMPLES: usize = 32;

/// About how much a key range holds; from [`Keyspace::estimate`](crate::Keyspace::estimate).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    /// The number of keys.
    pub keys: u64,
    /// The disk space that their rows take. Rows that are not flushed yet count as they are in the log.
    pub bytes: u64,
}

#[derive(Default)]
struct Layer {
    rows: f64,
    bytes: f64,
    /// How many rows of older layers it hides.
    hides: f64,
}

struct Estimator<'a> {
    context: &'a TableContext,
    /// The parts of the range that the layers so far have not deleted, in order.
    visible: Vec<KeyRange>,
}

pub(crate) fn estimate(context: &TableContext, state: &ReadState, range: KeyRange, now_ms: u64) -> Result<Estimate> {
    if range.is_empty() {
        return Ok(Estimate::default());
    }
    let mut estimator = Estimator { context, visible: vec![range.clone()] };
    let mut layers = vec![estimator.memtables(state, &range, now_ms)?];
    let runs = &state.view.runs;
    for (place, run) in runs.iter().enumerate() {
        layers.push(estimator.run(run, &runs[place + 1..])?);
    }

    let (mut rows, mut bytes) = (0.0, 0.0);
    for layer in layers.iter().rev() {
        let left = if layer.hides < rows { 1.0 - layer.hides / rows } else { 0.0 };
        rows = rows * left + layer.rows;
        bytes = bytes * left + layer.bytes;
    }
    let keys = rows.round() as u64;
    Ok(Estimate { keys, bytes: if keys == 0 { 0 } else { bytes.round() as u64 } })
}

impl Estimator<'_> {
    fn memtables(&mut self, state: &ReadState, range: &KeyRange, now_ms: u64) -> Result<Layer> {
        let memtables = || state.borrowed().memtables();
        memtables().flat_map(|(_, sequence)| sequence.range_tombstones()).for_each(|deleted| self.hide(deleted));
        let mut layer = Layer::default();
        for (memtable, sequence) in memtables().filter(|(_, sequence)| sequence.end > 0) {
            let (samples, weight) = memtable.sample(range, sequence.end, MEMTABLE_SAMPLES);
            for entry in samples {
                let key = self.context.seed.hash(entry.key);
                let newest = memtables().filter(|(_, at)| at.end > 0).find_map(|(memtable, at)| memtable.get(key, at));
                // A key can be in several memtables, and counts only in the newest.
                if !matches!(newest, Some(Newest::Entry(newest)) if std::ptr::eq(newest.key, entry.key)) {
                    continue;
                }
                if entry.is_live(|| now_ms) {
                    layer.rows += weight;
                    layer.bytes += weight * (entry.encoded_len() as u64 + entry.separated_bytes()) as f64;
                }
                if self.is_visible(entry.key) && may_hold(&state.view.runs, key)? {
                    layer.hides += weight;
                }
            }
        }
        Ok(layer)
    }

    fn run(&mut self, run: &Run, older: &[Arc<Run>]) -> Result<Layer> {
        let parts = self.visible.clone();
        self.hide(&run.range_tombstones);
        let pieces = || parts.iter().flat_map(|part| run.tables.overlapping(part).map(move |table| (table, part)));
        let samples_each = RUN_SAMPLES.div_ceil(pieces().count().max(1));
        let mut layer = Layer::default();
        for (table, part) in pieces() {
            let measure = table.measure(part)?;
            layer.rows += measure.entries.saturating_sub(measure.tombstones) as f64;
            layer.bytes += measure.bytes as f64;
            if older.iter().all(|older| older.tables.places_in(part).is_empty()) {
                continue;
            }
            let samples = table.sample_keys(part, samples_each)?;
            let mut hiding = 0;
            for key in &samples {
                let is_deleted = run.range_tombstones.covering(SplitKey::new(key)).is_some();
                hiding += u32::from(!is_deleted && may_hold(older, self.context.seed.hash(key))?);
            }
            let hiding_share = if samples.is_empty() { 0.5 } else { f64::from(hiding) / samples.len() as f64 };
            // A tombstone is written only where an older run may hold its key.
            layer.hides += (measure.entries as f64 * hiding_share).max(measure.tombstones as f64);
        }
        Ok(layer)
    }

    fn hide(&mut self, deleted: &RangeTombstones) {
        if deleted.is_empty() {
            return;
        }
        for mut rest in std::mem::take(&mut self.visible) {
            for range in deleted.overlapping(&rest.clone()) {
                self.visible.push(KeyRange { start: rest.start, end: range.start.clone() });
                rest.start = range.end.clone();
            }
            self.visible.push(rest);
        }
        self.visible.retain(|part| !part.is_empty());
    }

    fn is_visible(&self, key: &[u8]) -> bool {
        let place = self.visible.partition_point(|part| *part.end <= *key);
        self.visible.get(place).is_some_and(|part| part.contains(key))
    }
}

/// What the filters of `runs` say.
fn may_hold(runs: &[Arc<Run>], key: HashedKey<'_>) -> Result<bool> {
    for run in runs {
        if let Some(table) = run.tables.table_for(&key.split)
            && table.key_filter()?.may_contain(key.hash)
        {
            return Ok(true);
        }
        if run.range_tombstones.covering(key.split).is_some() {
            break;
        }
    }
    Ok(false)
}
