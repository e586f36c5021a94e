//! The filter settings are stored, and hold until others are given.

use super::*;
use crate::simulation::machine::Crash;
use crate::{Filter, Prefix};

const RIBBON: Filter = Filter::Ribbon { bits_per_key: 20.0 };

/// Rewrites all rows. Returns the kind of their filter, and whether a prefix scan asks one.
fn settings_in_use(db: &Db) -> (&'static str, bool) {
    put_rows(db, 0..50);
    db.compact().unwrap();
    let before = db.stats();
    assert_eq!(db.prefix("key0002").count(), 10);
    (before.runs[0].filter, db.stats().filter_checks > before.filter_checks)
}

fn with_settings(machine: &Machine) -> Db {
    stepped(machine).filter(RIBBON).prefix_filter(Prefix::Fixed(7)).open(DIR).unwrap()
}

#[test]
fn settings_outlast_a_crash_a_checkpoint_and_a_repair() {
    for is_new in [true, false] {
        let machine = Machine::new();
        if !is_new {
            assert_eq!(settings_in_use(&open(&machine)), ("bloom", false));
        }
        let db = with_settings(&machine);
        assert_eq!(settings_in_use(&open(&machine.after(Crash::LOSE_ALL))), ("ribbon", true));
        db.checkpoint("/copy").unwrap();
        db.close().unwrap();
        repair(&machine).unwrap();
        for dir in [DIR, "/copy", REPAIRED] {
            let db = stepped(&machine).open(dir).unwrap();
            assert_eq!(settings_in_use(&db), ("ribbon", true), "in {dir}");
            assert!(db.stats().runs[0].bits_per_key > 15.0);
        }
    }
}

#[test]
fn each_setting_is_replaced_alone_and_only_by_a_writer() {
    let machine = Machine::new();
    drop(with_settings(&machine));
    drop(stepped(&machine).read_only(true).filter(Filter::None).prefix_filter(None).open(DIR).unwrap());
    assert_eq!(settings_in_use(&open(&machine)), ("ribbon", true));
    drop(stepped(&machine).filter(Filter::default()).open(DIR).unwrap());
    assert_eq!(settings_in_use(&open(&machine)), ("bloom", true));
    drop(stepped(&machine).prefix_filter(None).open(DIR).unwrap());
    assert_eq!(settings_in_use(&open(&machine)), ("bloom", false));
}
