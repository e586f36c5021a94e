//! Writes as plain data, so that one list can be committed, compared with the feed, and turned into rows.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nopedb::{Batch, Db, Operation, Result};

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// Long enough for a row to reach its table alive.
pub const SHORT_TTL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expiry {
    Never,
    /// Before the time that the fixture's manifest has proven, so the row is gone whatever the system clock says.
    Past,
    /// A thousand years after the fixture was made.
    FarOff,
}

impl Expiry {
    /// The margins are centuries wide, since a system clock that is behind the manifest's shifts every deadline.
    pub fn of(time: Option<SystemTime>) -> Self {
        match time {
            None => Self::Never,
            Some(time) if time < UNIX_EPOCH + 100 * YEAR => Self::Past,
            Some(time) if (UNIX_EPOCH + 900 * YEAR..UNIX_EPOCH + 1_100 * YEAR).contains(&time) => Self::FarOff,
            Some(time) => panic!("no row expires at {time:?}"),
        }
    }

    fn ttl(self) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::Past => Some(SHORT_TTL),
            Self::FarOff => Some(1_000 * YEAR),
        }
    }
}

/// An owned [`Operation`].
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub keyspace: String,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Put { key: Vec<u8>, value: Vec<u8>, expiry: Expiry },
    Delete { key: Vec<u8> },
    DeleteRange { start: Vec<u8>, end: Option<Vec<u8>> },
    Create,
    Drop,
}

impl Action {
    pub fn put(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self::put_expiring(key, value, Expiry::Never)
    }

    pub fn put_expiring(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>, expiry: Expiry) -> Self {
        Self::Put { key: key.into(), value: value.into(), expiry }
    }

    pub fn delete(key: impl Into<Vec<u8>>) -> Self {
        Self::Delete { key: key.into() }
    }

    pub fn delete_range(start: impl Into<Vec<u8>>, end: impl Into<Vec<u8>>) -> Self {
        Self::DeleteRange { start: start.into(), end: Some(end.into()) }
    }
}

pub fn in_keyspace(keyspace: &str, actions: impl IntoIterator<Item = Action>) -> Vec<Write> {
    actions.into_iter().map(|action| Write { keyspace: keyspace.into(), action }).collect()
}

impl From<Operation<'_>> for Write {
    fn from(operation: Operation<'_>) -> Self {
        let action = match operation {
            Operation::Put { key, value, expires_at, .. } => Action::put_expiring(key, value, Expiry::of(expires_at)),
            Operation::Delete { key, .. } => Action::delete(key),
            Operation::DeleteRange { start, end, .. } => {
                Action::DeleteRange { start: start.into(), end: end.map(Into::into) }
            }
            Operation::CreateKeyspace { .. } => Action::Create,
            Operation::DropKeyspace { .. } => Action::Drop,
        };
        Self { keyspace: operation.keyspace().into(), action }
    }
}

/// Makes `writes` one commit.
pub fn commit(db: &Db, writes: &[Write]) -> Result<()> {
    match writes {
        [Write { keyspace, action: Action::Create }] => db.keyspace(keyspace).map(drop),
        [Write { keyspace, action: Action::Drop }] => db.drop_keyspace(keyspace).map(drop),
        _ => db.write(batch_of(db, writes)?),
    }
}

pub fn batch_of(db: &Db, writes: &[Write]) -> Result<Batch> {
    let mut batch = Batch::new();
    for Write { keyspace, action } in writes {
        let keyspace = &db.keyspace(keyspace)?;
        match action {
            Action::Put { key, value, expiry } => match expiry.ttl() {
                Some(ttl) => batch.put_with_ttl_in(keyspace, key, value, ttl),
                None => batch.put_in(keyspace, key, value),
            },
            Action::Delete { key } => batch.delete_in(keyspace, key),
            Action::DeleteRange { start, end: Some(end) } => {
                batch.delete_range_in(keyspace, start.as_slice()..end.as_slice());
            }
            Action::DeleteRange { start, end: None } => batch.delete_range_in(keyspace, start.as_slice()..),
            Action::Create | Action::Drop => panic!("{action:?} is a commit of its own"),
        }
    }
    Ok(batch)
}

/// Makes `writes` one bulk load. A range in it is a whole keyspace.
pub fn load(db: &Db, writes: &[Write]) -> Result<()> {
    let mut loader = db.loader()?;
    for Write { keyspace, action } in writes {
        loader.select(keyspace)?;
        match action {
            Action::Put { key, value, expiry } => match expiry.ttl() {
                Some(ttl) => loader.put_expiring(key, value, SystemTime::now() + ttl)?,
                None => loader.put(key, value)?,
            },
            Action::Delete { key } => loader.delete(key)?,
            Action::DeleteRange { .. } => loader.clear(),
            Action::Create => {}
            Action::Drop => panic!("a load cannot drop a keyspace"),
        }
    }
    loader.commit().map(drop)
}

/// Every key that a keyspace has ever had, with its row if that is still there.
pub type Rows = BTreeMap<Vec<u8>, Option<(Vec<u8>, Expiry)>>;

/// The keyspaces that `writes` leave in a new database.
pub fn outcome_of<'a>(writes: impl IntoIterator<Item = &'a Write>) -> BTreeMap<String, Rows> {
    let mut keyspaces = BTreeMap::from([("default".to_owned(), Rows::new())]);
    for Write { keyspace, action } in writes {
        let rows = keyspaces.entry(keyspace.clone()).or_default();
        match action {
            Action::Put { key, expiry: Expiry::Past, .. } | Action::Delete { key } => {
                rows.insert(key.clone(), None);
            }
            Action::Put { key, value, expiry } => {
                rows.insert(key.clone(), Some((value.clone(), *expiry)));
            }
            Action::DeleteRange { start, end } => {
                let is_deleted = |key: &Vec<u8>| start <= key && end.as_ref().is_none_or(|end| key < end);
                rows.iter_mut().filter(|(key, _)| is_deleted(key)).for_each(|(_, row)| *row = None);
            }
            Action::Create => {}
            Action::Drop => {
                keyspaces.remove(keyspace);
            }
        }
    }
    keyspaces
}
