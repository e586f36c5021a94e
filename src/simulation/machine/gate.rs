//! Holds chosen calls in mid-air, so that a test can act while they are under way.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::{Call, Fault, Machine};

/// Dropping it lets the held calls go on unharmed.
pub(crate) struct Gate(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    held_count: usize,
    is_open: bool,
    fault: Option<Fault>,
}

impl Gate {
    /// Holds the first `most` calls that are `chosen`. It takes the place of any other interceptor.
    pub(crate) fn shut(machine: &Machine, most: usize, chosen: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Self {
        let shared = Arc::<Shared>::default();
        let gate = Self(shared.clone());
        machine.intercept(move |call| {
            let mut state = shared.state.lock().unwrap();
            if state.is_open || state.held_count == most || !chosen(call) {
                return None;
            }
            state.held_count += 1;
            shared.changed.notify_all();
            shared.changed.wait_while(state, |state| !state.is_open).unwrap().fault
        });
        gate
    }

    /// Waits until `count` calls are held. The limit only turns a hang into a failure.
    #[track_caller]
    pub(crate) fn await_calls(&self, count: usize) {
        let (state, limit) = (self.0.state.lock().unwrap(), Duration::from_secs(60));
        let waited = self.0.changed.wait_timeout_while(state, limit, |state| state.held_count < count).unwrap().1;
        assert!(!waited.timed_out(), "the calls never came");
    }

    /// Lets the held calls go on, and has them suffer `fault`.
    pub(crate) fn fail(self, fault: Fault) {
        self.0.state.lock().unwrap().fault = Some(fault);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().is_open = true;
        self.0.changed.notify_all();
    }
}
