//! Seeded histories of every feature, each call made on the store and on a `BTreeMap`.
//!
//! A failure prints its seed. `NOPEDB_SEEDS=17..18` replays one history and `NOPEDB_SEEDS=0..5000`
//! runs many. A seed fixes the calls, but not the timing of background work.

mod begun;
mod choices;
mod reads;
mod replica;
mod updates;
mod upkeep;
mod writes;

use std::collections::{BTreeMap, VecDeque};
use std::{env, thread};

use nopedb::{Db, Keyspace, Scan, Snapshot};
use tempfile::TempDir;

use crate::support::folder;
use choices::Choices;
use replica::Replica;

const STEPS: usize = 1500;

#[derive(Clone, Debug, PartialEq)]
struct Stored {
    value: Vec<u8>,
    expires: bool,
}

/// What one keyspace should hold.
type Model = BTreeMap<Vec<u8>, Stored>;
/// What a scan has yet to return.
type Remaining = VecDeque<(Vec<u8>, Stored)>;

struct History {
    choose: Choices,
    db: Db,
    models: BTreeMap<&'static str, Model>,
    snapshots: Vec<(Snapshot, Model)>,
    scans: Vec<(Scan, Remaining)>,
    /// A read-only handle, which outlives the writer's reopens, with what it should show.
    reader: Option<(Db, BTreeMap<&'static str, Model>)>,
    begun: Option<begun::Begun>,
    replica: Option<Replica>,
    backup_dir: TempDir,
    dir: TempDir,
}

/// How often a step is taken, its name, and the step.
type Step = (u32, &'static str, fn(&mut History));

const MENU: &[Step] = &[
    (250, "put", History::put),
    (60, "delete", History::delete),
    (20, "delete_range", History::delete_range),
    (80, "batch", History::batch),
    (30, "put_if_absent", History::put_if_absent),
    (20, "put_many_if_absent", History::put_many_if_absent),
    (30, "compare_and_swap", History::compare_and_swap),
    (20, "update", History::update),
    (40, "increment", History::increment),
    (40, "get_async", History::get_async),
    (30, "transaction", History::transaction),
    (15, "begin a transaction", History::begin),
    (10, "commit a transaction", History::commit),
    (30, "pop", History::pop),
    (4, "retain", History::retain),
    (5, "ingest", History::ingest),
    (4, "load", History::load),
    (4, "create or drop a keyspace", History::create_or_drop_keyspace),
    (10, "switch durability", History::switch_durability),
    (200, "read", History::read),
    (15, "take a snapshot", History::take_snapshot),
    (60, "read a snapshot", History::read_snapshot),
    (15, "start a scan", History::start_scan),
    (40, "continue a scan", History::continue_scan),
    (12, "follow", History::follow),
    (8, "flush", History::flush),
    (3, "wait_idle", History::wait_idle),
    (1, "compact", History::compact),
    (4, "compact_range", History::compact_range),
    (1, "checkpoint", History::checkpoint),
    (if cfg!(target_os = "linux") { 6 } else { 0 }, "refresh a reader", History::refresh_reader),
    (4, "backup", History::backup),
    (4, "reopen", History::reopen),
];

impl History {
    fn new(seed: u64) -> Self {
        let mut choose = Choices::new(seed);
        let dir = folder();
        let db = choose.options().keep_changes(choose.among([0, u64::MAX])).open(dir.path()).unwrap();
        let models = BTreeMap::from([("default", Model::new())]);
        Self {
            replica: Replica::of(&db),
            choose,
            db,
            models,
            snapshots: Vec::new(),
            scans: Vec::new(),
            reader: None,
            begun: None,
            backup_dir: folder(),
            dir,
        }
    }

    /// A live keyspace, more often the default one than not.
    fn keyspace(&mut self) -> (&'static str, Keyspace) {
        let name = if self.choose.one_in(2) { "default" } else { self.choose.among(self.models.keys().copied()) };
        (name, self.db.existing_keyspace(name).unwrap().unwrap())
    }

    fn model(&mut self, name: &str) -> &mut Model {
        self.models.get_mut(name).unwrap()
    }
}

/// Names the place of a failure as its panic passes.
struct Place {
    seed: u64,
    step: usize,
    name: &'static str,
}

impl Drop for Place {
    fn drop(&mut self) {
        if thread::panicking() {
            let Self { seed, step, name } = self;
            eprintln!("failed at step {step} ({name}); replay with NOPEDB_SEEDS={seed}..{}", *seed + 1);
        }
    }
}

fn run(seed: u64) {
    let mut place = Place { seed, step: 0, name: "open" };
    let mut history = History::new(seed);
    // Each history does without some steps, so that no step always tidies up after another.
    let menu: Vec<_> = MENU.iter().filter(|_| !history.choose.one_in(6)).collect();
    let tickets: Vec<_> = menu.iter().flat_map(|step| (0..step.0).map(move |_| step)).collect();
    for number in 0..STEPS {
        let (_, name, step) = history.choose.among(&tickets);
        (place.step, place.name) = (number, name);
        step(&mut history);
    }
    place.name = "the last reopen";
    history.reopen();
}

#[test]
fn the_store_agrees_with_a_btree_map() {
    let seeds = env::var("NOPEDB_SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").expect("NOPEDB_SEEDS is FIRST..END");
    (first.parse().unwrap()..end.parse().unwrap()).for_each(run);
}
