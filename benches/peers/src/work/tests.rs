use std::time::Duration;

use super::mixes::{CLAIM, HIT, HIT_MANY, MISS, MISS_MANY, PREFIX, REVERSE, SEEK, Workload};
use super::script::Script;
use super::{load, timing};
use crate::data::{Data, Keys, absent_id, stored_id};
use crate::stores::{Class, Engine, Session, Settings};

/// Asserts that each workload passes on a loaded database and fails after `spoil`.
fn assert_noticed(workloads: &[Workload], spoil: impl Fn(&mut dyn Session, &Data)) {
    let data = Data::new(Keys::Random, 50);
    for workload in workloads {
        for spoiled in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let store = Engine::Nopedb.open(folder.path(), &Settings::new(Class::Small)).unwrap();
            load::by_batches(&*store, &data, 0).unwrap();
            if spoiled {
                spoil(&mut *store.session(), &data);
            }
            let outcome = timing::play(&*store, &mut Script::new(&data, 1), workload.mix, 1000, Duration::MAX);
            let wrong = outcome.map_err(|error| error.to_string().starts_with("wrong answer")).err();
            assert_eq!(wrong, spoiled.then_some(true), "{}", workload.row.name);
        }
    }
}

#[test]
fn one_wrong_bit_in_a_value_is_noticed() {
    assert_noticed(&[HIT, HIT_MANY, SEEK, REVERSE, PREFIX], |session, data| {
        let mut value = Vec::new();
        data.push_value(stored_id(25), 0, &mut value);
        value[70] ^= 1;
        session.put(&data.key(stored_id(25)), &value).unwrap();
    });
}

#[test]
fn a_key_that_should_be_absent_is_noticed() {
    assert_noticed(&[MISS, MISS_MANY, SEEK], |session, data| session.put(&data.key(absent_id(25)), b"").unwrap());
    assert_noticed(&[CLAIM], |session, data| session.put(&data.key(absent_id(25) + 1), b"").unwrap());
}
