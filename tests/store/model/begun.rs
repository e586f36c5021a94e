//! A transaction that stays open while other steps are taken.

use std::ops::RangeBounds;

use nopedb::{ErrorKind, Transaction};

use super::choices::Range;
use super::reads::{select, walk};
use super::{History, Model, Stored};

/// It is in the default keyspace, which cannot be dropped under it.
pub struct Begun {
    tx: Transaction<'static>,
    /// The keyspace as it was at the beginning.
    seen: Model,
    range_read: Range,
}

impl History {
    pub fn begin(&mut self) {
        self.begun.get_or_insert_with(|| Begun {
            tx: self.db.begin().unwrap(),
            seen: self.models["default"].clone(),
            range_read: self.choose.narrow_range(),
        });
    }

    pub fn commit(&mut self) {
        let Some(Begun { tx, seen, range_read }) = self.begun.take() else { return };
        let rows_read = |model| select(model, |key| range_read.contains(key));
        walk(&mut self.choose, &mut tx.range(range_read.clone()), &mut rows_read(&seen), usize::MAX);
        let (key, value) = (self.choose.key(), self.choose.value());
        tx.put(&key, &value).unwrap();
        match tx.commit() {
            Ok(()) => {
                assert_eq!(rows_read(&seen), rows_read(&self.models["default"]), "a conflict went unnoticed");
                self.model("default").insert(key, Stored { value, expires: false });
            }
            // A write that leaves the rows as they were may conflict too.
            Err(error) => assert_eq!(error.kind(), ErrorKind::Conflict),
        }
    }
}
