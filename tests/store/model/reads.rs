//! The steps that read, from keyspaces, snapshots and scans left open.

use std::ops::RangeBounds;

use nopedb::{Db, Probe, Scan, Value};

use super::choices::Choices;
use super::{History, Model, Remaining, Stored};
use crate::support::assert_holds;

const MAX_HELD: usize = 5;

/// Starts a scan of any kind on a keyspace, a snapshot or a transaction, which share no trait.
macro_rules! any_scan {
    ($choose:expr, $reader:expr, $model:expr) => {
        match $choose.below(8) {
            0 => ($reader.iter(), $crate::model::reads::select($model, |_| true)),
            1 => {
                let (prefix, (after, before)) = ($choose.prefix(), ($choose.key(), $choose.key()));
                let is_wanted = |key: &Vec<u8>| key.starts_with(&prefix) && *key > after && *key < before;
                ($reader.prefix(&prefix).after(&after).before(&before), $crate::model::reads::select($model, is_wanted))
            }
            2..4 => {
                let prefix = $choose.prefix();
                ($reader.prefix(&prefix), $crate::model::reads::select($model, |key| key.starts_with(&prefix)))
            }
            kind => {
                let range = if kind < 6 { $choose.range() } else { $choose.narrow_range() };
                ($reader.range(range.clone()), $crate::model::reads::select($model, |key| range.contains(key)))
            }
        }
    };
}
pub(super) use any_scan;

/// Makes one read of any kind on a keyspace or a snapshot.
macro_rules! any_read {
    ($choose:expr, $reader:expr, $model:expr) => {{
        let keys: Vec<_> = (0..$choose.below(40)).map(|_| $choose.key()).collect();
        let present: Vec<_> = keys.iter().map(|key| $model.contains_key(key)).collect();
        match $choose.below(40) {
            0..8 => keys.iter().for_each(|key| check_value($model, key, $reader.get(key).unwrap())),
            8..12 => {
                let values = $reader.get_many(&keys).unwrap();
                assert_eq!(values.len(), keys.len());
                keys.iter().zip(values).for_each(|(key, value)| check_value($model, key, value));
            }
            12..16 => keys.iter().for_each(|key| check_probe($model, key, $reader.try_get(key).unwrap())),
            16..18 => assert_eq!(Vec::from_iter(keys.iter().map(|key| $reader.contains(key).unwrap())), present),
            18..20 => assert_eq!($reader.contains_many(&keys).unwrap(), present),
            20 => assert_eq!(Vec::from_iter(keys.iter().map(|key| $reader.explain(key).unwrap().found())), present),
            21 => {
                let filter = $reader.export_filter(0.01).unwrap();
                assert!($model.keys().all(|key| filter.contains(key)));
            }
            22..24 => {
                assert_eq!($reader.len().unwrap(), $model.len() as u64);
                assert_eq!($reader.is_empty().unwrap(), $model.is_empty());
            }
            31 => {
                let estimate = $reader.estimate($choose.range()).unwrap();
                assert_eq!(estimate.keys == 0, estimate.bytes == 0);
            }
            24 => keys.iter().for_each(|key| {
                let expires = $model.get(key).is_some_and(|stored| stored.expires);
                assert_eq!($reader.expires_at(key).unwrap().is_some(), expires);
            }),
            25..27 => {
                let (scan, rows) = any_scan!($choose, $reader, $model);
                check_keys(scan, rows, $choose.one_in(2));
            }
            27..31 => {
                let (scan, rows) = any_scan!($choose, $reader, $model);
                seek_and_count(&mut $choose, scan, rows);
            }
            _ => {
                let (mut scan, mut remaining) = any_scan!($choose, $reader, $model);
                let steps = $choose.among([3, 40, usize::MAX]);
                walk(&mut $choose, &mut scan, &mut remaining, steps);
            }
        }
    }};
}

pub fn select(model: &Model, wanted: impl Fn(&Vec<u8>) -> bool) -> Remaining {
    model.iter().filter(|(key, _)| wanted(key)).map(|(key, stored)| (key.clone(), stored.clone())).collect()
}

pub fn check_value(model: &Model, key: &[u8], found: Option<Value>) {
    assert_eq!(found.as_deref(), model.get(key).map(|stored| &stored.value[..]), "key {}", key.escape_ascii());
}

fn check_probe(model: &Model, key: &[u8], probe: Probe) {
    match probe {
        Probe::Absent => check_value(model, key, None),
        Probe::Found(value) => check_value(model, key, Some(value)),
        Probe::NeedsIo => {}
    }
}

fn check_keys(scan: Scan, rows: Remaining, backward: bool) {
    let mut keys: Vec<_> = if backward { scan.keys().rev().collect() } else { scan.keys().collect() };
    if backward {
        keys.reverse();
    }
    assert!(keys.into_iter().map(Result::unwrap).eq(rows.into_iter().map(|(key, _)| key)));
}

/// Seeks and walks in turn, and then counts what is left.
pub fn seek_and_count(choose: &mut Choices, mut scan: Scan, rows: Remaining) {
    let mut remaining = rows.clone();
    for _ in 0..choose.below(8) {
        if !choose.one_in(3) {
            let target = choose.key();
            scan.seek(&target);
            remaining = rows.iter().filter(|(key, _)| *key >= target).cloned().collect();
        }
        let steps = choose.among([0, 1, 3, 40]);
        walk(choose, &mut scan, &mut remaining, steps);
    }
    assert_eq!(scan.len().unwrap(), remaining.len() as u64);
}

/// Takes up to `steps` rows from the front, the back or both. Returns whether the scan ended.
pub fn walk(choose: &mut Choices, scan: &mut Scan, remaining: &mut Remaining, steps: usize) -> bool {
    let backward_in_four = choose.among([0, 0, 1, 2, 4]);
    for _ in 0..steps {
        let backward = choose.below(4) < backward_in_four;
        let owned = |(key, value): (Value, Value)| (key.to_vec(), value.to_vec());
        let borrowed = |(key, value): (&[u8], &[u8])| (key.to_vec(), value.to_vec());
        let row = match (backward, choose.one_in(2)) {
            (false, false) => scan.next().transpose().unwrap().map(owned),
            (true, false) => scan.next_back().transpose().unwrap().map(owned),
            (false, true) => scan.next_ref().unwrap().map(borrowed),
            (true, true) => scan.next_back_ref().unwrap().map(borrowed),
        };
        let found = row.map(|(key, value)| (key, Stored { value, expires: scan.expires_at().is_some() }));
        let expected = if backward { remaining.pop_back() } else { remaining.pop_front() };
        assert_eq!(found, expected, "backward: {backward}");
        if expected.is_none() {
            assert!(scan.next().is_none() && scan.next_back().is_none(), "a finished scan went on");
            return true;
        }
    }
    false
}

impl History {
    pub fn get_async(&mut self) {
        let ((name, keyspace), key) = (self.keyspace(), self.choose.key());
        check_value(&self.models[name], &key, crate::support::block_on(keyspace.get_async(&key)).unwrap());
    }

    pub fn read(&mut self) {
        let (name, keyspace) = self.keyspace();
        any_read!(self.choose, keyspace, &self.models[name]);
    }

    pub fn take_snapshot(&mut self) {
        let (name, keyspace) = self.keyspace();
        self.snapshots.push((self.db.snapshot().keyspace(&keyspace).unwrap(), self.models[name].clone()));
        if self.snapshots.len() > MAX_HELD {
            self.snapshots.swap_remove(self.choose.below(MAX_HELD));
        }
    }

    pub fn read_snapshot(&mut self) {
        if !self.snapshots.is_empty() {
            let (snapshot, model) = self.choose.among(&self.snapshots);
            any_read!(self.choose, snapshot, model);
        }
    }

    pub fn start_scan(&mut self) {
        let (name, keyspace) = self.keyspace();
        self.scans.push(any_scan!(self.choose, keyspace, &self.models[name]));
        if self.scans.len() > MAX_HELD {
            drop(self.scans.swap_remove(self.choose.below(MAX_HELD)));
        }
    }

    pub fn continue_scan(&mut self) {
        if !self.scans.is_empty() {
            let chosen = self.choose.below(self.scans.len());
            let (scan, remaining) = &mut self.scans[chosen];
            if walk(&mut self.choose, scan, remaining, 10) {
                drop(self.scans.swap_remove(chosen));
            }
        }
    }

    /// Compares all of `db` with the models.
    pub fn check_all(&self, db: &Db) {
        assert_eq!(db.keyspace_names().unwrap(), Vec::from_iter(self.models.keys().copied()));
        for (name, model) in &self.models {
            let rows = model.iter().map(|(key, stored)| (key.clone(), stored.value.clone())).collect();
            assert_holds(&db.keyspace(name).unwrap(), &rows);
        }
    }
}
