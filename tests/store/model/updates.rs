//! The steps that make a key's value from its old one.

use std::time::Duration;

use nopedb::ErrorKind;

use super::History;
use super::writes::{outlive_if_short, store};
use crate::support::assert_refused;

impl History {
    pub fn update(&mut self) {
        let (name, keyspace) = self.keyspace();
        let (key, ttl) = (self.choose.key(), self.choose.ttl());
        let new = (!self.choose.one_in(4)).then(|| self.choose.value());
        let change = |old: Option<&[u8]>| {
            assert_eq!(old, self.models[name].get(&key).map(|stored| &stored.value[..]));
            new.clone()
        };
        let returned = match ttl {
            Some(ttl) => keyspace.update_with_initial_ttl(&key, ttl, change),
            None => keyspace.update(&key, change),
        };
        assert_eq!(returned.unwrap().as_deref(), new.as_deref());
        match new {
            Some(new) => self.store_keeping_deadline(name, key, new, ttl),
            None => drop(self.model(name).remove(&key)),
        }
    }

    pub fn increment(&mut self) {
        let (name, keyspace) = self.keyspace();
        let key = if self.choose.one_in(2) { self.choose.key() } else { b"count".to_vec() };
        let (by, ttl) = (self.choose.among([1, 1, -3, 0, 1 << 40, i64::MAX, i64::MIN]), self.choose.ttl());
        let returned = match ttl {
            Some(ttl) => keyspace.increment_with_initial_ttl(&key, by, ttl),
            None => keyspace.increment(&key, by),
        };
        let text = self.models[name].get(&key).map_or("0".into(), |stored| String::from_utf8_lossy(&stored.value));
        match text.parse().ok().and_then(|count: i64| count.checked_add(by)) {
            Some(sum) => {
                assert_eq!(returned.unwrap(), sum);
                self.store_keeping_deadline(name, key, sum.to_string().into(), ttl);
            }
            None => drop(assert_refused(returned, ErrorKind::InvalidInput)),
        }
    }

    fn store_keeping_deadline(&mut self, name: &str, key: Vec<u8>, value: Vec<u8>, initial_ttl: Option<Duration>) {
        match self.model(name).get_mut(&key) {
            Some(stored) => stored.value = value,
            None => store(self.model(name), key, value, initial_ttl),
        }
        outlive_if_short(initial_ttl);
    }
}
