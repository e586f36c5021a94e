//! Seeded histories over every feature, with a crash or a fault at each file operation.

use std::ops::Range;
use std::sync::Arc;

use super::gauges::{has_clipped_table, stored_runs};
use super::logs::a_cancelled_record_comes_back;
use super::seeds;
use crate::simulation::harness::{DIR, History, Injection, Saboteur, Site};
use crate::simulation::machine::{Disk, Fault};

const OPS: usize = 120;
const CRASH_SEEDS: Range<u64> = 0..6;
/// A fault needs a run of its own, so these histories are short.
const OPS_WITH_FAULTS: usize = 30;

fn history(seed: u64, ops: usize, crashes_per_moment: usize, saboteur: Saboteur) -> History {
    History { seed, ops, crashes_per_moment, saboteur: Arc::new(saboteur) }
}

fn pass(history: &History) -> u64 {
    history.run().unwrap_or_else(|failure| panic!("\n{failure}"))
}

#[test]
fn a_crash_after_every_file_operation_loses_nothing_promised() {
    let crashes: u64 = seeds(CRASH_SEEDS).map(|seed| pass(&history(seed, OPS, 2, Saboteur::default()))).sum();
    println!("recovered from {crashes} crashes");
}

#[test]
fn the_histories_that_are_crashed_reach_the_rare_states() {
    let saboteur = Arc::new(Saboteur { survey: Some(Default::default()), ..Saboteur::default() });
    for seed in CRASH_SEEDS {
        pass(&History { seed, ops: OPS, crashes_per_moment: 0, saboteur: saboteur.clone() });
    }
    let survey = saboteur.survey.as_ref().unwrap().lock().unwrap();
    let has_journal = |disk: &&Disk| disk.contents(DIR).keys().any(|name| name.ends_with(".journal"));
    let counts = [
        ("clipped tables", survey.versions.iter().filter(|disk| has_clipped_table(&stored_runs(disk))).count() as u32),
        ("journals", survey.versions.iter().filter(has_journal).count() as u32),
        ("compactions of a range", survey.range_compactions),
        ("split flushes", survey.split_flushes),
        ("slowdowns", survey.slowdowns),
    ];
    println!("{counts:?}");
    assert!(counts.iter().all(|&(_, count)| count > 0), "{counts:?}");
}

/// Which calls of a history are failed.
#[derive(Clone, Copy, PartialEq)]
enum Calls {
    All,
    /// Calls are alike if they and their neighbours do the same to the same kinds of file.
    OneOfThoseAlike,
}

impl Calls {
    /// The numbers of the chosen ones among `calls`.
    fn among(self, calls: &[impl PartialEq], seed: u64) -> Vec<usize> {
        let with_neighbours = |call: usize| &calls[call.saturating_sub(1)..calls.len().min(call + 2)];
        let mut shuffled: Vec<_> = (0..calls.len()).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut shuffled);
        let mut chosen = Vec::new();
        for call in shuffled {
            if self == Self::All || chosen.iter().all(|&other| with_neighbours(other) != with_neighbours(call)) {
                chosen.push(call);
            }
        }
        chosen
    }
}

/// Runs each history once for each of the `failed` calls and every chosen fault that the call can suffer.
fn fail_each_call(seeds: Range<u64>, failed: Calls, chosen: impl Fn(Fault) -> bool) {
    let (mut faults, mut crashes) = (0, 0);
    for seed in seeds {
        let unharmed = history(seed, OPS_WITH_FAULTS, 0, Saboteur::default());
        pass(&unharmed);
        let calls = unharmed.saboteur.calls.lock().unwrap();
        for call in failed.among(&calls, seed) {
            let (action, _) = calls[call];
            for &fault in action.faults().iter().filter(|fault| chosen(**fault)) {
                let saboteur = Saboteur { injection: Some(Injection { call, fault }), ..Saboteur::default() };
                let harmed = history(seed, OPS_WITH_FAULTS, 1, saboteur);
                crashes += pass(&harmed);
                faults += 1;
                assert!(harmed.saboteur.has_struck(), "seed {seed} is not deterministic");
            }
        }
    }
    println!("recovered from {faults} faults and {crashes} crashes after them");
}

#[test]
fn a_transient_error_at_each_operation_leaves_a_consistent_database() {
    // Seeds that are asked for by name have every call failed.
    let failed = if std::env::var_os("NOPEDB_SEED").is_some() { Calls::All } else { Calls::OneOfThoseAlike };
    fail_each_call(seeds(0..2), failed, |fault| fault != Fault::NoSpace);
}

#[test]
fn a_full_disk_at_each_operation_leaves_reads_working_and_reopens_once_there_is_room() {
    fail_each_call(seeds(2..4), Calls::All, |fault| fault == Fault::NoSpace);
}

#[test]
fn a_seed_replays_the_same_history() {
    let runs = [(); 2].map(|()| {
        let history = history(1, OPS_WITH_FAULTS, 1, Saboteur::default());
        (pass(&history), history.saboteur.calls.lock().unwrap().clone())
    });
    assert_eq!(runs[0], runs[1]);
}

/// The proof of the harness, and that the engine pays for no sync it does not need.
#[test]
fn removing_any_one_sync_is_caught() {
    let survey = Arc::new(Saboteur::default());
    for seed in 0..40 {
        pass(&History { seed, ops: OPS, crashes_per_moment: 0, saboteur: survey.clone() });
    }
    let is_caught = |site: Site| {
        // Random records hardly ever line up as this case needs.
        if a_cancelled_record_comes_back(Some(site)) {
            println!("{site}: caught by a cancelled record");
            return true;
        }
        let fails =
            |seed| history(seed, OPS, 2, Saboteur { skipped_sync: Some(site), ..Saboteur::default() }).run().is_err();
        (0..60).find(|seed| fails(*seed)).inspect(|seed| println!("{site}: caught by seed {seed}")).is_some()
    };
    let sites = survey.sync_sites.lock().unwrap();
    assert!(sites.len() > 5, "the syncs are not told apart: {sites:?}");
    let uncaught: Vec<_> = sites.iter().filter(|site| !is_caught(site)).map(ToString::to_string).collect();
    assert!(uncaught.is_empty(), "no history needs the syncs at {uncaught:?}");
}
