//! The steps that write.

use std::ops::RangeBounds;
use std::time::{Duration, SystemTime};

use nopedb::{Batch, Durability, Error, Transaction};

use super::choices::{Choices, NAMES, Range};
use super::reads::{any_scan, check_value, walk};
use super::{History, Model, Stored};
use crate::support::{HOUR, MOMENT, Rows, block_on, outlive};

/// A put as the model sees it once a short time to live is over.
pub fn store(model: &mut Model, key: Vec<u8>, value: Vec<u8>, ttl: Option<Duration>) {
    match ttl {
        Some(MOMENT) => model.remove(&key),
        _ => model.insert(key, Stored { value, expires: ttl.is_some() }),
    };
}

fn remove_range(model: &mut Model, range: &Range) {
    model.retain(|key, _| !range.contains(key));
}

pub fn outlive_if_short(ttl: Option<Duration>) {
    if ttl == Some(MOMENT) {
        outlive(MOMENT);
    }
}

/// How a transaction's closure ends without committing.
#[derive(Debug)]
struct Aborted;

impl From<Error> for Aborted {
    fn from(error: Error) -> Self {
        panic!("{error}")
    }
}

impl History {
    pub fn put(&mut self) {
        let (name, keyspace) = self.keyspace();
        let (key, value, ttl) = (self.choose.key(), self.choose.value(), self.choose.ttl());
        match ttl {
            Some(ttl) => keyspace.put_with_ttl(&key, &value, ttl).unwrap(),
            None => keyspace.put(&key, &value).unwrap(),
        }
        store(self.model(name), key, value, ttl);
        outlive_if_short(ttl);
    }

    pub fn delete(&mut self) {
        let (name, keyspace) = self.keyspace();
        let key = self.choose.key();
        keyspace.delete(&key).unwrap();
        self.model(name).remove(&key);
    }

    pub fn delete_range(&mut self) {
        let (name, keyspace) = self.keyspace();
        let range = self.choose.narrow_range();
        keyspace.delete_range(range.clone()).unwrap();
        remove_range(self.model(name), &range);
    }

    pub fn batch(&mut self) {
        let mut batch = Batch::new();
        let ttl = self.choose.ttl();
        for _ in 0..self.choose.below(30) {
            let (name, keyspace) = self.keyspace();
            let (key, value) = (self.choose.key(), self.choose.value());
            match (self.choose.below(40), ttl) {
                (0, _) => {
                    let range = self.choose.narrow_range();
                    batch.delete_range_in(&keyspace, range.clone());
                    remove_range(self.model(name), &range);
                }
                (1..8, _) => {
                    batch.delete_in(&keyspace, &key);
                    self.model(name).remove(&key);
                }
                (8..24, Some(ttl)) => {
                    batch.put_with_ttl_in(&keyspace, &key, &value, ttl);
                    store(self.model(name), key, value, Some(ttl));
                }
                _ => {
                    batch.put_in(&keyspace, &key, &value);
                    store(self.model(name), key, value, None);
                }
            }
        }
        if self.choose.one_in(4) { block_on(self.db.write_async(batch)) } else { self.db.write(batch) }.unwrap();
        outlive_if_short(ttl);
    }

    pub fn put_if_absent(&mut self) {
        let (name, keyspace) = self.keyspace();
        let (key, value, ttl) = (self.choose.key(), self.choose.value(), self.choose.ttl());
        let won = match ttl {
            Some(ttl) => keyspace.put_if_absent_with_ttl(&key, &value, ttl).unwrap(),
            None if self.choose.one_in(3) => block_on(keyspace.put_if_absent_async(&key, &value)).unwrap(),
            None => keyspace.put_if_absent(&key, &value).unwrap(),
        };
        assert_eq!(won, !self.models[name].contains_key(&key));
        if won {
            store(self.model(name), key, value, ttl);
        }
        outlive_if_short(ttl);
    }

    pub fn put_many_if_absent(&mut self) {
        let (name, keyspace) = self.keyspace();
        let rows = self.rows(20);
        let ttl = self.choose.one_in(5).then_some(HOUR);
        let won = match ttl {
            Some(ttl) => keyspace.put_many_if_absent_with_ttl(rows.clone(), ttl).unwrap(),
            None => keyspace.put_many_if_absent(rows.clone()).unwrap(),
        };
        assert_eq!(won.len(), rows.len());
        for ((key, value), won) in rows.into_iter().zip(won) {
            assert_eq!(won, !self.models[name].contains_key(&key));
            if won {
                store(self.model(name), key, value, ttl);
            }
        }
    }

    pub fn compare_and_swap(&mut self) {
        let (name, keyspace) = self.keyspace();
        let (key, other, ttl) = (self.choose.key(), self.choose.value(), self.choose.ttl());
        let current = self.models[name].get(&key).map(|stored| stored.value.clone());
        let expected = self.choose.among([current.clone(), current.clone(), Some(other), None]);
        let new = (!self.choose.one_in(4)).then(|| self.choose.value());
        let swapped = match (&new, ttl) {
            (Some(new), Some(ttl)) => keyspace.compare_and_swap_with_ttl(&key, expected.as_ref(), new, ttl).unwrap(),
            _ => keyspace.compare_and_swap(&key, expected.as_ref(), new.as_ref()).unwrap(),
        };
        assert_eq!(swapped, expected == current);
        match new {
            Some(new) if swapped && ttl.is_none() && current.is_some() => {
                self.model(name).get_mut(&key).unwrap().value = new;
            }
            Some(new) if swapped => store(self.model(name), key, new, ttl),
            None if swapped => drop(self.model(name).remove(&key)),
            _ => {}
        }
        outlive_if_short(ttl);
    }

    pub fn transaction(&mut self) {
        let keyspaces = [self.keyspace(), self.keyspace()];
        let abort = self.choose.one_in(5);
        let outcome = self.db.transaction(|tx| {
            let mut models = self.models.clone();
            for _ in 0..self.choose.below(16) {
                let (name, keyspace) = self.choose.among(&keyspaces);
                step_in_transaction(&mut self.choose, &tx.keyspace(keyspace)?, models.get_mut(name).unwrap());
            }
            if abort { Err(Aborted) } else { Ok(models) }
        });
        assert_eq!(outcome.is_err(), abort);
        if let Ok(models) = outcome {
            self.models = models;
        }
    }

    pub fn pop(&mut self) {
        let (name, keyspace) = self.keyspace();
        let is_last = self.choose.one_in(3);
        for _ in 0..self.choose.among([1, 1, 1, 2, 20]) {
            let row = if is_last { keyspace.pop_last() } else { keyspace.pop_first() }.unwrap();
            let expected = if is_last { self.model(name).pop_last() } else { self.model(name).pop_first() };
            let row = row.map(|(key, value)| (key.to_vec(), value.to_vec()));
            assert_eq!(row, expected.map(|(key, stored)| (key, stored.value)));
        }
    }

    pub fn retain(&mut self) {
        let (name, keyspace) = self.keyspace();
        let (range, divisor) = (self.choose.range(), self.choose.among([2, 3, 1_000]));
        let keep = |key: &[u8], value: &[u8]| (key.len() + value.len()).is_multiple_of(divisor);
        let model = self.model(name);
        let before = model.len();
        model.retain(|key, stored| !range.contains(key) || keep(key, &stored.value));
        assert_eq!(keyspace.retain(range, keep).unwrap(), (before - model.len()) as u64);
    }

    pub fn ingest(&mut self) {
        let (name, keyspace) = self.keyspace();
        let mut rows = self.rows(300);
        if self.choose.one_in(2) {
            rows.sort();
        }
        let distinct = keyspace.ingest(rows.clone()).unwrap();
        let mut loaded = Model::new();
        rows.into_iter().for_each(|(key, value)| store(&mut loaded, key, value, None));
        assert_eq!(distinct, loaded.len() as u64);
        self.model(name).append(&mut loaded);
    }

    /// A bulk load across keyspaces, old and new, that is committed or dropped.
    pub fn load(&mut self) {
        let db = self.db.clone();
        let mut loader = db.loader().unwrap();
        let mut models = self.models.clone();
        for _ in 0..self.choose.below(4) {
            let name = if self.choose.one_in(2) { "default" } else { self.choose.among(NAMES) };
            loader.select(name).unwrap();
            let model = models.entry(name).or_default();
            for (key, value) in self.rows(100) {
                if self.choose.one_in(5) {
                    loader.delete(&key).unwrap();
                    model.remove(&key);
                    continue;
                }
                let ttl = self.choose.ttl();
                match ttl {
                    Some(MOMENT) => loader.put_expiring(&key, &value, SystemTime::now() - HOUR).unwrap(),
                    Some(ttl) => loader.put_expiring(&key, &value, SystemTime::now() + ttl).unwrap(),
                    None => loader.put(&key, &value).unwrap(),
                }
                store(model, key, value, ttl);
            }
        }
        if !self.choose.one_in(4) {
            loader.commit().unwrap();
            self.models = models;
        }
    }

    pub fn create_or_drop_keyspace(&mut self) {
        let name = self.choose.among(NAMES);
        if self.choose.one_in(3) {
            assert_eq!(self.db.drop_keyspace(name).unwrap(), self.models.remove(name).is_some());
        } else {
            assert_eq!(self.db.keyspace(name).unwrap().name(), name);
            self.models.entry(name).or_default();
        }
    }

    pub fn switch_durability(&mut self) {
        let durability = if self.choose.one_in(4) { Durability::Synced } else { Durability::Logged };
        self.db = self.db.with_durability(durability);
    }

    fn rows(&mut self, most: usize) -> Rows {
        (0..self.choose.below(most)).map(|_| (self.choose.key(), self.choose.value())).collect()
    }
}

fn step_in_transaction(choose: &mut Choices, tx: &Transaction, model: &mut Model) {
    let (key, value) = (choose.key(), choose.value());
    match choose.below(12) {
        0..4 => {
            tx.put(&key, &value).unwrap();
            store(model, key.clone(), value, None);
        }
        4 => {
            tx.put_with_ttl(&key, &value, HOUR).unwrap();
            store(model, key.clone(), value, Some(HOUR));
        }
        5 | 6 => {
            tx.delete(&key).unwrap();
            model.remove(&key);
        }
        7 => {
            let range = choose.narrow_range();
            tx.delete_range(range.clone()).unwrap();
            remove_range(model, &range);
        }
        8 if choose.one_in(2) => {
            for _ in 0..choose.below(40) {
                let first = tx.iter().keys().next().transpose().unwrap();
                assert_eq!(first.as_deref(), model.pop_first().map(|(key, _)| key).as_deref());
                first.into_iter().for_each(|key| tx.delete(key).unwrap());
            }
        }
        8 | 9 => {
            let (mut scan, mut remaining) = any_scan!(choose, tx, model);
            walk(choose, &mut scan, &mut remaining, 100);
        }
        _ => assert_eq!(tx.contains(&key).unwrap(), model.contains_key(&key)),
    }
    if choose.one_in(2) {
        check_value(model, &key, tx.get(&key).unwrap());
    }
}
