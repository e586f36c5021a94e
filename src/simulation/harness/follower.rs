//! A follower of the change feed on another machine, which no crash takes back.

use std::ops::Bound;
use std::time::UNIX_EPOCH;

use super::model::{Bytes, Edit, Model};
use super::process::{Failure, Outcome};
use crate::{Db, ErrorKind, Operation, Position};

#[derive(Clone)]
pub(crate) struct Follower {
    pub(crate) position: Position,
    pub(crate) holds: Model,
}

impl Follower {
    /// Catches up with `db`, which holds `expected`. `None` if its changes have rightly been let go.
    pub(crate) fn after_following(&self, db: &Db, expected: &Model, now_ms: u64) -> Outcome<Option<Self>> {
        let Some(oldest) = db.oldest_position() else { return Ok(None) };
        let changes = match db.changes_since(self.position) {
            Err(error) if error.kind() == ErrorKind::PositionLost && self.position.offset < oldest.offset => {
                return Ok(None);
            }
            changes => changes?,
        };
        let mut follower = self.clone();
        for change in changes {
            let change = change?;
            assert!(change.position() > follower.position, "{change:?} follows {}", follower.position);
            change.for_each(|operation| follower.apply(operation))?;
            follower.position = change.position();
        }
        if follower.position != db.position() || !follower.holds.same_as(expected, now_ms) {
            let difference = follower.holds.difference(expected, now_ms);
            return Err(Failure::Wrong(format!(
                "a follower ends at {} of {}:\n{difference}",
                follower.position,
                db.position()
            )));
        }
        Ok(Some(follower))
    }

    fn apply(&mut self, operation: Operation<'_>) -> Outcome {
        let text = |key: &[u8]| String::from_utf8_lossy(key).into_owned();
        let edit = match operation {
            Operation::Put { key, value, expires_at, .. } => {
                let ttl_ms = expires_at.map(|at| at.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64);
                Edit::Put { key: text(key), value: Bytes(value.into()), ttl_ms }
            }
            Operation::Delete { key, .. } => Edit::Delete(text(key)),
            Operation::DeleteRange { start, end, .. } => Edit::DeleteRange((
                Bound::Included(text(start)),
                end.map(text).map_or(Bound::Unbounded, Bound::Excluded),
            )),
            Operation::CreateKeyspace { keyspace } => {
                self.holds.create_keyspace(keyspace);
                return Ok(());
            }
            Operation::DropKeyspace { keyspace } => {
                self.holds.drop_keyspace(keyspace);
                return Ok(());
            }
        };
        // The time to live is counted from the epoch.
        self.holds.apply(operation.keyspace(), &edit, 0);
        Ok(())
    }
}
