//! Decides which calls of a history fail, and keeps a list of the calls.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::survey::Survey;
use crate::simulation::machine::{Action, Call, Fault, Machine};

pub(crate) type Site = &'static Location<'static>;

/// The fault that strikes the call with this number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Injection {
    pub(crate) call: usize,
    pub(crate) fault: Fault,
}

#[derive(Default)]
pub(crate) struct Saboteur {
    pub(crate) injection: Option<Injection>,
    /// Syncs asked for from this line do nothing.
    pub(crate) skipped_sync: Option<Site>,
    /// Each with the kind of its file: the extension, or the name of one that has none.
    pub(crate) calls: Mutex<Vec<(Action, OsString)>>,
    pub(crate) sync_sites: Mutex<BTreeSet<Site>>,
    /// Filled in if there is one.
    pub(crate) survey: Option<Mutex<Survey>>,
    /// `NoSpace` lasts until this is cleared. Every other fault strikes once.
    pub(crate) disk_is_full: AtomicBool,
    pub(crate) refuse_links: AtomicBool,
    pub(crate) has_left_doubt: AtomicBool,
}

impl Saboteur {
    /// Only the history's own machine has its calls counted and failed, not those that check its crashes.
    pub(crate) fn attach(self: &Arc<Self>, machine: &Machine, counted: bool) {
        let this = self.clone();
        machine.intercept(move |call| counted.then(|| this.inject(call)).flatten().or_else(|| this.standing(call)));
    }

    pub(crate) fn has_struck(&self) -> bool {
        self.injection.is_some_and(|injection| self.calls.lock().unwrap().len() > injection.call)
    }

    /// Whether the fault was one after which the state of the files cannot be known.
    pub(crate) fn may_have_left_doubt(&self) -> bool {
        self.has_left_doubt.load(Relaxed)
    }

    fn inject(&self, call: &Call) -> Option<Fault> {
        let mut calls = self.calls.lock().unwrap();
        calls.push((call.action, call.path.extension().or(call.path.file_name()).unwrap_or_default().into()));
        if let Some(Injection { fault, .. }) = self.injection.filter(|injection| injection.call + 1 == calls.len()) {
            self.disk_is_full.store(fault == Fault::NoSpace, Relaxed);
            let is_sync_of_writes = call.is(Action::Sync, ".log") || call.is(Action::Sync, ".val");
            let is_sync_to_rely_on = call.action == Action::SyncFolder || is_sync_of_writes;
            let is_unseen_rename = call.action == Action::Rename && fault == Fault::DoneButFailed;
            self.has_left_doubt.store(is_sync_to_rely_on || is_unseen_rename, Relaxed);
            return Some(fault);
        }
        let needs_room = matches!(call.action, Action::Create | Action::Link | Action::Write) && !call.is_in_place;
        (needs_room && self.disk_is_full.load(Relaxed)).then_some(Fault::NoSpace)
    }

    fn standing(&self, call: &Call) -> Option<Fault> {
        if call.action.is_sync() {
            self.sync_sites.lock().unwrap().insert(call.site);
            return (self.skipped_sync == Some(call.site)).then_some(Fault::Skipped);
        }
        (call.action == Action::Link && self.refuse_links.load(Relaxed)).then_some(Fault::Refused)
    }
}
