//! The simulated disk does all the harm that it is meant to do.

use std::collections::BTreeSet;
use std::path::Path;

use super::fail_all;
use crate::env::{Dir, Env, File};
use crate::simulation::machine::{Action, Crash, Fault, Machine, SECTOR_BYTES};

const TOSS: Crash = Crash::PowerCut { bytes: 0.5, names: 0.5 };

fn root(machine: &Machine) -> Box<dyn Dir> {
    machine.open_dir(Path::new("/")).unwrap()
}

fn with_synced_file(bytes: &[u8]) -> (Machine, Box<dyn File>) {
    let machine = Machine::new();
    let file = root(&machine).create("a", 0).unwrap();
    file.write_at(bytes, 0).unwrap();
    file.sync().unwrap();
    root(&machine).sync().unwrap();
    (machine, file)
}

/// Every form that the root folder takes in many crashes, with a file shown as the first byte of each sector.
fn outcomes(machine: &Machine, crash: Crash) -> Vec<String> {
    let show = |(name, bytes): (String, Vec<u8>)| {
        assert!(bytes.chunks(SECTOR_BYTES).all(|sector| sector.iter().all(|byte| *byte == sector[0])));
        format!("{name}={}", bytes.iter().step_by(SECTOR_BYTES).map(u8::to_string).collect::<String>())
    };
    let outcome = |_| machine.after(crash).disk().contents("/").into_iter().map(show).collect::<Vec<_>>().join(" ");
    (0..200).map(outcome).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn unsynced_sectors_land_whole_and_in_any_order() {
    let (machine, file) = with_synced_file(&[1; 2 * SECTOR_BYTES]);
    file.write_at(&[2; 2 * SECTOR_BYTES], 0).unwrap();
    assert_eq!(outcomes(&machine, TOSS), ["a=11", "a=12", "a=21", "a=22"]);
    assert_eq!(outcomes(&machine, Crash::Kill), ["a=22"]);
    assert_eq!(outcomes(&machine.after(Crash::Kill), Crash::LOSE_ALL), ["a=11"]);
    file.sync().unwrap();
    assert_eq!(outcomes(&machine, TOSS), ["a=22"]);
}

#[test]
fn a_size_lands_with_or_without_its_bytes() {
    let (machine, file) = with_synced_file(&[1; SECTOR_BYTES]);
    file.write_at(&[2; SECTOR_BYTES], SECTOR_BYTES as u64).unwrap();
    assert_eq!(outcomes(&machine, TOSS), ["a=1", "a=10", "a=12"]);
    file.sync().unwrap();
    file.set_size(0).unwrap();
    assert_eq!(outcomes(&machine, TOSS), ["a=", "a=12"]);
}

#[test]
fn folder_changes_land_one_by_one_and_a_rename_is_atomic() {
    let (machine, _) = with_synced_file(&[1]);
    root(&machine).rename("a", "b").unwrap();
    root(&machine).create("c", 0).unwrap().sync().unwrap();
    assert_eq!(outcomes(&machine, TOSS), ["a=1", "a=1 c=", "b=1", "b=1 c="]);
}

#[test]
fn a_failed_sync_cannot_be_retried() {
    let (machine, file) = with_synced_file(&[1]);
    file.write_at(&[2], 0).unwrap();
    fail_all(&machine, Action::Sync, "a", Fault::Refused);
    file.sync().unwrap_err();
    machine.stop_intercepting();
    file.sync().unwrap();
    assert_eq!(outcomes(&machine, Crash::Kill), ["a=2"]);
    assert_eq!(outcomes(&machine, Crash::KillAndEvict), ["a=1"]);
    assert_eq!(outcomes(&machine, TOSS), ["a=1"]);
    file.write_at(&[2], 0).unwrap();
    file.sync().unwrap();
    assert_eq!(outcomes(&machine, TOSS), ["a=2"]);
}
