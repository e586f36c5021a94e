//! The engine's parts, each alone on the simulated machine.

mod optimistic;
mod pipeline;
mod versions;

use std::sync::Arc;

use super::open::create_database;
use super::recovery::{Recovered, recover};
use crate::clock::ClockRecord;
use crate::encoding::Entries;
use crate::env::{Env, Folder};
use crate::manifest::Settings;
use crate::options::Options;
use crate::simulation::machine::{Action, Crash, Fault, Machine};

const DIR: &str = "/db";

fn folder(machine: &Machine) -> Folder {
    let env: Arc<dyn Env> = Arc::new(machine.clone());
    Folder::create(&env, DIR.as_ref()).unwrap()
}

/// What the parts of a new database are made from.
fn created(machine: &Machine) -> Recovered {
    create_database(&folder(machine), Settings::default(), ClockRecord::default()).unwrap();
    recover(&Options::default(), &folder(machine)).unwrap()
}

/// What the next open would find after `crash`.
fn recovered_after(machine: &Machine, crash: Crash) -> Recovered {
    recover(&Options::default(), &folder(&machine.after(crash))).unwrap()
}

fn put(key: &str) -> Entries {
    let mut entries = Entries::default();
    entries.put(&[1], key.as_bytes(), b"value", None).unwrap();
    entries
}
