//! What a database should hold, and which of its past states a crash may go back to.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::follower::Follower;
use crate::{Db, Result};

pub(crate) const DEFAULT: &str = "default";

/// Keys are text so that failures are readable.
pub(crate) type Key = String;

#[derive(Clone, PartialEq)]
pub(crate) struct Bytes(pub(crate) Arc<[u8]>);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "<{} bytes {}>", self.0.len(), self.0[..self.0.len().min(6)].escape_ascii())
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Edit {
    Put { key: Key, value: Bytes, ttl_ms: Option<u64> },
    Delete(Key),
    DeleteRange((Bound<Key>, Bound<Key>)),
}

#[derive(Clone, Debug, PartialEq)]
struct Row {
    value: Bytes,
    expires_ms: Option<u64>,
}

impl Row {
    fn is_live(&self, now_ms: u64) -> bool {
        self.expires_ms.is_none_or(|expiry| now_ms < expiry)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Model(BTreeMap<String, Arc<BTreeMap<Key, Row>>>);

impl Default for Model {
    fn default() -> Self {
        Self([(DEFAULT.into(), Arc::default())].into())
    }
}

impl Model {
    /// All that scans of `db` show.
    pub(crate) fn read(db: &Db) -> Result<Self> {
        let mut keyspaces = BTreeMap::new();
        for name in db.keyspace_names()? {
            let mut scan = db.existing_keyspace(&name)?.expect("a listed keyspace exists").iter();
            let mut rows = BTreeMap::new();
            while let Some((key, value)) = scan.next_ref()? {
                let (key, value) = (String::from_utf8_lossy(key).into_owned(), Bytes(value.into()));
                assert!(rows.last_key_value().is_none_or(|(last, _)| *last < key), "{key:?} is out of order");
                let expires_ms = scan.expires_at().map(|at| at.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64);
                rows.insert(key, Row { value, expires_ms });
            }
            keyspaces.insert(name, Arc::new(rows));
        }
        Ok(Self(keyspaces))
    }

    pub(crate) fn keyspaces(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn create_keyspace(&mut self, name: &str) {
        self.0.entry(name.into()).or_default();
    }

    pub(crate) fn drop_keyspace(&mut self, name: &str) -> bool {
        self.0.remove(name).is_some()
    }

    pub(crate) fn get(&self, keyspace: &str, key: &str, now_ms: u64) -> Option<&Bytes> {
        self.0.get(keyspace)?.get(key).filter(|row| row.is_live(now_ms)).map(|row| &row.value)
    }

    /// The live keys of a keyspace, in order.
    pub(crate) fn keys(&self, keyspace: &str, now_ms: u64) -> Vec<Key> {
        self.live_rows(now_ms).filter(|(name, ..)| *name == keyspace).map(|(_, key, _)| key.clone()).collect()
    }

    /// Gives a live key another value and keeps its deadline, as a swap does.
    pub(crate) fn replace_value(&mut self, keyspace: &str, key: &str, value: Bytes, now_ms: u64) {
        let rows = Arc::make_mut(self.0.entry(keyspace.into()).or_default());
        let expires_ms = rows.get(key).filter(|row| row.is_live(now_ms)).and_then(|row| row.expires_ms);
        rows.insert(key.into(), Row { value, expires_ms });
    }

    pub(crate) fn apply(&mut self, keyspace: &str, edit: &Edit, now_ms: u64) {
        let rows = Arc::make_mut(self.0.entry(keyspace.into()).or_default());
        match edit {
            Edit::Put { key, value, ttl_ms } => {
                rows.insert(key.clone(), Row { value: value.clone(), expires_ms: ttl_ms.map(|ttl| now_ms + ttl) });
            }
            Edit::Delete(key) => drop(rows.remove(key)),
            Edit::DeleteRange(range) => rows.retain(|key, _| !range.contains(key)),
        }
    }

    fn live_rows(&self, now_ms: u64) -> impl Iterator<Item = (&String, &Key, &Row)> {
        let rows = self.0.iter().flat_map(|(name, rows)| rows.iter().map(move |(key, row)| (name, key, row)));
        rows.filter(move |(_, _, row)| row.is_live(now_ms))
    }

    pub(crate) fn same_as(&self, other: &Self, now_ms: u64) -> bool {
        self.keyspaces().eq(other.keyspaces()) && self.live_rows(now_ms).eq(other.live_rows(now_ms))
    }

    /// How this state departs from `expected`, for a failure's message.
    pub(crate) fn difference(&self, expected: &Self, now_ms: u64) -> String {
        let only_in = |one: &Self, other: &Self| {
            let rows = one.live_rows(now_ms).filter(|row| !other.live_rows(now_ms).any(|same| same == *row));
            format!("{:?} {:?}", one.0.keys(), rows.take(4).collect::<Vec<_>>())
        };
        format!("only found: {}\nonly expected: {}", only_in(self, expected), only_in(expected, self))
    }
}

/// The states in which the database may reopen, oldest first.
#[derive(Clone)]
pub(crate) struct Promise {
    states: Vec<Model>,
    /// The state that was acknowledged last. Any after it are writes that have not returned `Ok`.
    acknowledged: usize,
    /// Whatever state it reopens in, this must be able to catch up with it.
    pub(crate) follower: Option<Follower>,
}

impl Promise {
    pub(crate) fn exactly(state: Model) -> Self {
        Self { states: vec![state], acknowledged: 0, follower: None }
    }

    pub(crate) fn attempt(&mut self, state: Model) {
        self.states.push(state);
    }

    pub(crate) fn acknowledge(&mut self) {
        self.acknowledged = self.states.len() - 1;
    }

    /// The write that was attempted last has returned an error that says that it changed nothing.
    pub(crate) fn withdraw(&mut self) {
        self.states.pop();
    }

    /// What was acknowledged is now on the device.
    pub(crate) fn make_durable(&mut self) {
        self.states.drain(..std::mem::take(&mut self.acknowledged));
    }

    /// The page cache is gone, and with it the guarantee for writes that only it held.
    pub(crate) fn lose_cache(&mut self) {
        self.acknowledged = 0;
    }

    pub(crate) fn allowed(&self) -> &[Model] {
        &self.states[self.acknowledged..]
    }
}
