//! The real picking function and space plan, driven by a model of sizes, to sizes that no test can
//! write. `cargo test --lib compaction::model -- --nocapture` prints it.
//!
//! A writer loads new rows in random order as fast as it is let, and then overwrites them at random.
//! A run is two numbers: the loaded bytes that it holds, and the share of all rows that it overwrites.

use std::ops::Range;

use super::{CompactionMode, GarbageLevel, RunSummary, Situation, SpacePlan, Usage, candidates};

const WRITE_BUFFER_BYTES: u64 = 64 << 20;
/// These four are as measured for rows of 16 + 100 bytes: what a row and a flush take on disk, and
/// what a row takes in filters and indexes.
const ROW_BYTES: f64 = 77.0;
const FLUSH_BYTES: f64 = 40e6;
const FILTER_BYTES_PER_ROW: f64 = 1.25;
const INDEX_BYTES_PER_ROW: f64 = 1.1;
/// How many bytes compaction reads in the time that the writer takes to fill one.
const COMPACTION_SPEED: f64 = 2.0;
/// As in the engine: how many compactions run at once, and at how many runs writers wait.
const MAX_COMPACTIONS: usize = 4;
const STOP_RUNS: usize = 32;
/// Past this many runs in all, each further one slows the writer by about its own time again.
const SLOWDOWN_RUNS: usize = 24;

#[derive(Clone, Copy)]
struct ModelRun {
    loaded_bytes: f64,
    overwritten_share: f64,
    /// That of its compaction, or 0.
    mark: u64,
}

struct ModelCompaction {
    mark: u64,
    input_bytes: f64,
    output_bytes: f64,
    read_bytes: f64,
}

#[derive(Default)]
struct Model {
    runs: Vec<ModelRun>,
    compactions: Vec<ModelCompaction>,
    live_bytes: f64,
    last_mark: u64,
    figures: Figures,
}

#[derive(Clone, Copy, Debug, Default)]
struct Figures {
    flushed_bytes: f64,
    rewritten_bytes: f64,
    most_runs: usize,
    peak_bytes: f64,
}

impl Model {
    fn bytes_of(&self, run: ModelRun) -> f64 {
        run.loaded_bytes + run.overwritten_share * (self.live_bytes - run.loaded_bytes)
    }

    fn summaries(&self) -> Vec<RunSummary> {
        let mut surviving_share = 1.0;
        let mut summaries = Vec::new();
        for &run in &self.runs {
            let bytes = self.bytes_of(run);
            summaries.push(RunSummary {
                bytes: bytes as u64,
                entries: (bytes / ROW_BYTES) as u64,
                dead_bytes: (bytes * (1.0 - surviving_share)) as u64,
                has_dead_table: false,
                compaction_mark: run.mark,
                is_busy: run.mark != 0,
            });
            surviving_share *= 1.0 - run.overwritten_share;
        }
        summaries
    }

    /// A compaction frees its garbage slice by slice.
    fn disk_bytes(&self) -> f64 {
        let freed = |running: &ModelCompaction| {
            (running.input_bytes - running.output_bytes) * running.read_bytes / running.input_bytes
        };
        let whole: f64 = self.runs.iter().map(|&run| self.bytes_of(run)).sum();
        whole - self.compactions.iter().map(freed).sum::<f64>()
    }

    fn plan(&self) -> SpacePlan {
        let dead_bytes = (self.disk_bytes() - self.live_bytes).max(0.0) as u64;
        SpacePlan::new(
            WRITE_BUFFER_BYTES,
            Usage { live_bytes: self.live_bytes as u64, dead_bytes, ..Usage::default() },
            None,
        )
    }

    fn merged(&self, places: Range<usize>) -> ModelRun {
        let inputs = &self.runs[places];
        let untouched_share: f64 = inputs.iter().map(|run| 1.0 - run.overwritten_share).product();
        let loaded_bytes = inputs.iter().map(|run| run.loaded_bytes).sum();
        ModelRun { loaded_bytes, overwritten_share: 1.0 - untouched_share, mark: 0 }
    }

    fn start_due_compaction(&mut self) {
        let garbage_trigger = self.plan().tables.trigger;
        let situation = Situation { mode: CompactionMode::MostlyWriting, garbage_trigger, settle_credit: 0 };
        let pick = candidates(&self.summaries(), situation).into_iter().next();
        let Some(pick) = pick.filter(|_| self.compactions.len() < MAX_COMPACTIONS) else { return };
        self.last_mark += 1;
        self.compactions.push(ModelCompaction {
            mark: self.last_mark,
            input_bytes: self.runs[pick.inputs.clone()].iter().map(|&run| self.bytes_of(run)).sum(),
            output_bytes: self.bytes_of(self.merged(pick.inputs.clone())),
            read_bytes: 0.0,
        });
        self.runs[pick.inputs].iter_mut().for_each(|run| run.mark = self.last_mark);
    }

    /// The running compactions take turns at reading `bytes`.
    fn compact(&mut self, bytes: f64) {
        let share = bytes / self.compactions.len().max(1) as f64;
        for running in &mut self.compactions {
            let read = share.min(running.input_bytes - running.read_bytes);
            running.read_bytes += read;
            self.figures.rewritten_bytes += read * running.output_bytes / running.input_bytes;
        }
        let is_done = |running: &mut ModelCompaction| running.read_bytes + 1.0 >= running.input_bytes;
        for ended in Vec::from_iter(self.compactions.extract_if(.., is_done)) {
            let first = self.runs.iter().position(|run| run.mark == ended.mark).unwrap();
            let places = first..first + self.runs.iter().filter(|run| run.mark == ended.mark).count();
            let merged = self.merged(places.clone());
            self.runs.splice(places, [merged]);
        }
        self.start_due_compaction();
    }

    fn is_writer_stopped(&self) -> bool {
        let waiting_runs = self.runs.iter().filter(|run| run.mark == 0).count() + self.compactions.len();
        let is_behind = waiting_runs >= STOP_RUNS || self.plan().garbage_level() == GarbageLevel::OverLimit;
        is_behind && !self.compactions.is_empty()
    }

    /// Flushes `bytes` in all, of new rows or of overwrites.
    fn write(&mut self, bytes: f64, are_new: bool) -> Figures {
        self.figures = Figures::default();
        while self.figures.flushed_bytes < bytes {
            while self.is_writer_stopped() {
                self.compact(FLUSH_BYTES * COMPACTION_SPEED);
            }
            let loaded_bytes = if are_new { FLUSH_BYTES } else { 0.0 };
            self.live_bytes += loaded_bytes;
            let overwritten_share = (FLUSH_BYTES - loaded_bytes) / self.live_bytes;
            self.runs.insert(0, ModelRun { loaded_bytes, overwritten_share, mark: 0 });
            self.figures.flushed_bytes += FLUSH_BYTES;
            self.figures.most_runs = self.figures.most_runs.max(self.runs.len());
            self.figures.peak_bytes = self.figures.peak_bytes.max(self.disk_bytes());
            for _ in 0..=self.runs.len().saturating_sub(SLOWDOWN_RUNS) {
                self.compact(FLUSH_BYTES * COMPACTION_SPEED);
            }
        }
        self.figures
    }
}

/// Loads `live_bytes`, overwrites `overwritten` times that, and checks the bounds that the manual states.
fn check(live_bytes: f64, overwritten: f64) {
    let mut model = Model::default();
    let load = model.write(live_bytes, true);
    let overwrites = model.write(overwritten * live_bytes, false);
    let rewrites = |figures: Figures| figures.rewritten_bytes / figures.flushed_bytes;
    let peak_share = overwrites.peak_bytes / model.live_bytes;
    let memory_bytes = overwrites.peak_bytes / ROW_BYTES * (FILTER_BYTES_PER_ROW + INDEX_BYTES_PER_ROW);
    println!(
        "{:.0} GB: the load rewrites {:.1} times with at most {} runs; overwriting {overwritten} of it rewrites {:.1} \
         times with at most {} runs, {peak_share:.2} times the live size, and {:.1} GB of filters and indexes",
        live_bytes / 1e9,
        rewrites(load),
        load.most_runs,
        rewrites(overwrites),
        overwrites.most_runs,
        memory_bytes / 1e9,
    );
    assert!(rewrites(load) < 8.0 && rewrites(overwrites) < 12.0 && peak_share < 1.4);
    assert!(load.most_runs.max(overwrites.most_runs) < 70);
}

#[test]
fn work_and_space_are_bounded_at_200_million_rows() {
    check(200e6 * ROW_BYTES, 0.5);
    check(200e6 * ROW_BYTES, 2.0);
}

#[test]
fn work_and_space_are_bounded_at_a_terabyte() {
    check(1e12, 2.0);
}

#[test]
fn work_and_space_are_bounded_at_ten_terabytes() {
    check(10e12, 2.0);
}
