//! A checkpoint or a repair that is cut off is whole, refuses to open, or is not there.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::ErrorKind;
use crate::env::Env;
use crate::simulation::machine::Crash;

const ROWS: u32 = 120;

/// The ways to copy the closed database at [`DIR`] to [`REPAIRED`].
const COPIERS: [fn(&Machine) -> crate::Result<()>; 2] =
    [|machine| stepped(machine).read_only(true).open(DIR)?.checkpoint(REPAIRED), |machine| repair(machine).map(drop)];

/// Some of its rows are in tables, and some in a log.
fn with_original() -> Machine {
    let machine = Machine::new();
    put_rows(&open(&machine), 0..ROWS);
    machine
}

/// Whether the copy opens. If it does it must be whole, also for a program that creates what is missing.
#[track_caller]
fn opens_whole(machine: &Machine) -> bool {
    if machine.open_dir(REPAIRED.as_ref()).is_err() {
        return false;
    }
    match stepped(machine).open(REPAIRED) {
        Ok(copy) => assert_eq!(count_rows(&copy), ROWS),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::NotADatabase, "{error}");
            assert!(stepped(machine).read_only(true).open(REPAIRED).is_err());
            assert!(Db::repair_with(stepped(machine), REPAIRED.as_ref(), "/second".as_ref()).is_err());
            return false;
        }
    }
    true
}

#[test]
fn a_copy_that_a_crash_cuts_off_at_any_step_never_opens_as_a_part_or_as_empty() {
    let half = Crash::PowerCut { bytes: 0.5, names: 0.5 };
    let only_names = Crash::PowerCut { bytes: 0.0, names: 1.0 };
    for copy in COPIERS {
        let machine = with_original();
        let (copied, moments) = machine.record(|| copy(&machine));
        copied.unwrap();
        for moment in moments {
            for crash in [Crash::Kill, Crash::LOSE_ALL, only_names, half, half] {
                opens_whole(&machine.with_disk(moment.disk.clone()).after(crash));
            }
        }
        assert!(opens_whole(&machine.after(Crash::LOSE_ALL)));
    }
}

#[test]
fn a_copy_that_fails_at_any_step_can_be_made_again_at_the_same_path() {
    let template = with_original();
    for copy in COPIERS {
        for failing in 0.. {
            let machine = template.with_disk(template.disk());
            let calls = Arc::new(AtomicUsize::new(0));
            let counter = calls.clone();
            // What a repair cannot read it reports as lost, so only the copy's side fails here.
            machine.intercept(move |call| {
                (!call.path.starts_with(DIR) && counter.fetch_add(1, Relaxed) == failing).then_some(Fault::Refused)
            });
            let copied = copy(&machine);
            machine.stop_intercepting();
            if copied.is_err() {
                assert!(!opens_whole(&machine.after(Crash::Kill)), "it failed at call {failing}, yet is there");
                copy(&machine).unwrap_or_else(|error| panic!("after a failure at call {failing}: {error}"));
            }
            assert!(opens_whole(&machine.after(Crash::LOSE_ALL)), "after a failure at call {failing}");
            let names = machine.open_dir("/".as_ref()).unwrap().list().unwrap();
            assert_eq!(names, ["data", "repaired"], "after a failure at call {failing}");
            if calls.load(Relaxed) <= failing {
                break;
            }
        }
    }
}
