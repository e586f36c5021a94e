//! The three things that can be read as a mapping: a keyspace as it is, a snapshot, and a transaction.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use nopedb::{Probe, Value};
use pyo3::prelude::*;

use crate::arguments::Range;
use crate::error::{Result, closed};
use crate::handle::Handle;
use crate::interpreter::lock;
use crate::rows::{Pair, keys_of};

pub struct Source {
    pub moment: Moment,
    /// Dropping this may close the database, so it is declared last, after the field that holds tables.
    pub handle: Handle,
}

/// A snapshot or transaction is `None` once it has ended.
pub enum Moment {
    Now,
    Snapshot(Mutex<Option<Arc<nopedb::Snapshot>>>),
    /// Shared by all keyspaces of the transaction, and locked only without the GIL.
    Transaction(Arc<TransactionSlot>),
}

pub type TransactionSlot = Mutex<Option<nopedb::Transaction<'static>>>;

/// Evaluates `$read` without the GIL, with `$it` as the keyspace, snapshot or transaction. The three have methods of
/// the same names, but no trait.
macro_rules! read {
    ($source:ident, $py:ident, |$it:ident| $read:expr) => {
        read!($source, $py, |$it| $read, |$it| $read)
    };
    ($source:ident, $py:ident, |$it:ident| $read:expr, |$transaction:ident| $in_transaction:expr) => {
        match &$source.moment {
            Moment::Now => {
                let $it = &$source.handle.keyspace;
                Ok($py.detach(|| $read)?)
            }
            Moment::Snapshot(_) => {
                let $it = $source.snapshot()?;
                Ok($py.detach(move || $read)?)
            }
            Moment::Transaction(_) => $source.in_transaction($py, |$transaction| $in_transaction),
        }
    };
}

impl Source {
    /// It keeps the GIL if memory has the answer.
    #[inline(always)]
    pub fn get(&self, py: Python<'_>, key: &[u8]) -> Result<Option<Value>> {
        let probe = match &self.moment {
            Moment::Now => self.handle.keyspace.try_get(key)?,
            Moment::Snapshot(_) => self.snapshot()?.try_get(key)?,
            Moment::Transaction(_) => Probe::NeedsIo,
        };
        match probe {
            Probe::Absent => Ok(None),
            Probe::Found(value) => Ok(Some(value)),
            Probe::NeedsIo => read!(self, py, |it| it.get(key)),
        }
    }

    /// It keeps the GIL if memory has the answer.
    #[inline(always)]
    pub fn contains(&self, py: Python<'_>, key: &[u8]) -> Result<bool> {
        let answer = match &self.moment {
            Moment::Now => self.handle.keyspace.try_contains(key)?,
            Moment::Snapshot(_) => self.snapshot()?.try_contains(key)?,
            Moment::Transaction(_) => None,
        };
        match answer {
            Some(answer) => Ok(answer),
            None => read!(self, py, |it| it.contains(key)),
        }
    }

    pub fn get_many(&self, py: Python<'_>, group: &[Pair<'_>]) -> Result<Vec<Option<Value>>> {
        read!(self, py, |it| it.get_many(keys_of(group)), |it| keys_of(group).map(|key| it.get(key)).collect())
    }

    pub fn contains_many(&self, py: Python<'_>, group: &[Pair<'_>]) -> Result<Vec<bool>> {
        let keys = keys_of(group);
        read!(self, py, |it| it.contains_many(keys), |it| keys.map(|key| it.contains(key)).collect())
    }

    pub fn expires_at(&self, py: Python<'_>, key: &[u8]) -> Result<Option<SystemTime>> {
        read!(self, py, |it| it.expires_at(key), |it| {
            let mut row = it.range(key..=key).keys();
            Ok(row.next().transpose()?.and_then(|_| row.expires_at()))
        })
    }

    pub fn estimate(&self, py: Python<'_>, range: Range<'_>) -> Result<nopedb::Estimate> {
        read!(self, py, |it| it.estimate::<&[u8]>(range), |_it| self.handle.keyspace.estimate::<&[u8]>(range))
    }

    pub fn range(&self, py: Python<'_>, range: Range<'_>) -> Result<nopedb::Scan> {
        self.handle.db.check_open()?;
        read!(self, py, |it| nopedb::Result::<_>::Ok(it.range::<&[u8]>(range)))
    }

    pub fn prefix(&self, py: Python<'_>, prefix: &[u8]) -> Result<nopedb::Scan> {
        self.handle.db.check_open()?;
        read!(self, py, |it| nopedb::Result::<_>::Ok(it.prefix(prefix)))
    }

    /// The snapshot that this source is.
    pub fn snapshot(&self) -> Result<Arc<nopedb::Snapshot>> {
        let Moment::Snapshot(slot) = &self.moment else { unreachable!("only a snapshot asks") };
        lock(slot).clone().ok_or_else(|| closed("the snapshot is closed"))
    }

    pub fn transaction(&self) -> &Arc<TransactionSlot> {
        let Moment::Transaction(slot) = &self.moment else { unreachable!("only a transaction asks") };
        slot
    }

    /// Runs `work` without the GIL, on the transaction that this source is.
    pub fn in_transaction<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&nopedb::Transaction<'_>) -> nopedb::Result<T> + Send,
    ) -> Result<T> {
        self.handle.db.check_open()?;
        py.detach(|| {
            let slot = lock(self.transaction());
            let transaction = slot.as_ref().ok_or_else(|| closed("the transaction has ended"))?;
            Ok(work(&transaction.keyspace(&self.handle.keyspace)?)?)
        })
    }
}
