//! Crashing or failing one scripted piece of work at each of its steps.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;

use super::*;
use crate::ErrorKind;
use crate::simulation::machine::{Call, Crash, Moment};

/// Decides whether a call fails. Work that sets an interceptor of its own has to ask it there.
pub(super) type Injector = Arc<dyn Fn(&Call) -> Option<Fault> + Send + Sync>;

pub(super) fn boot(disk: &Disk) -> Machine {
    Machine::new().with_disk(disk.clone())
}

/// Has `check` look at what a kill, the worst power cut and a random one leave of each moment.
pub(super) fn crash_at_each(moments: &[Moment], check: impl Fn(&Machine)) {
    let mut rng = Rng::with_seed(1);
    for (number, Moment { disk, action, path }) in moments.iter().enumerate() {
        for crash in [Crash::Kill, Crash::LOSE_ALL, Crash::any_power_cut(&mut rng)] {
            let _context = Context(format!("{crash:?} after change {number}, {action:?} {}", path.display()));
            check(&boot(&disk.after(crash, &mut rng)));
        }
    }
}

/// Runs `work` from `start`, once for each of its calls and each fault that the call can suffer.
/// `check` gets the machine, on which nothing fails any more, and what `work` has returned.
pub(super) fn fail_at_each_call<T>(start: &Disk, work: impl Fn(&Machine, Injector) -> T, check: impl Fn(&Machine, T)) {
    let run = |injector: Injector| {
        let (machine, installed) = (boot(start), injector.clone());
        machine.intercept(move |call| installed(call));
        let outcome = work(&machine, injector);
        machine.stop_intercepting();
        check(&machine, outcome);
    };
    let actions = Arc::new(std::sync::Mutex::new(Vec::new()));
    let listed = actions.clone();
    run(Arc::new(move |call| {
        listed.lock().unwrap().push(call.action);
        None
    }));
    for (number, action) in actions.lock().unwrap().iter().enumerate() {
        for &fault in action.faults() {
            let _context = Context(format!("{fault:?} at call {number}, {action:?}"));
            let calls = Arc::new(AtomicUsize::new(0));
            let counter = calls.clone();
            run(Arc::new(move |_| (counter.fetch_add(1, Relaxed) == number).then_some(fault)));
            assert!(calls.load(Relaxed) > number, "the work is not deterministic");
        }
    }
}

/// A fault may fail a call, but must not be taken for damage or cause a panic.
#[track_caller]
pub(super) fn assert_blames_the_device<T>(result: &crate::Result<T>) {
    if let Err(error) = result {
        let is_of_the_device = matches!(error.kind(), ErrorKind::Io | ErrorKind::WritesStopped);
        assert!(is_of_the_device && !error.to_string().contains("panic"), "{error:?}");
    }
}

/// Says which trial it was as a panic passes.
pub(super) struct Context(pub(super) String);

impl Drop for Context {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("in the trial: {}", self.0);
        }
    }
}
