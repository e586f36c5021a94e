//! A replica that follows the change feed, in the histories that keep one.

use nopedb::{Db, Position};
use tempfile::TempDir;

use super::History;
use crate::support::{fresh, small};

pub struct Replica {
    db: Db,
    position: Position,
    _dir: TempDir,
}

impl Replica {
    /// Of a database that is still empty, if that keeps changes.
    pub fn of(source: &Db) -> Option<Self> {
        let position = source.oldest_position()?;
        let (_dir, db) = fresh(small());
        Some(Self { db, position, _dir })
    }
}

impl History {
    pub fn follow(&mut self) {
        let Some(mut replica) = self.replica.take() else { return };
        let limit = self.choose.among([1, 7, usize::MAX]);
        for change in self.db.changes_since(replica.position).unwrap().take(limit).map(Result::unwrap) {
            replica.db.apply(&change).unwrap();
            replica.position = change.position().to_string().parse().unwrap();
        }
        if limit == usize::MAX {
            assert_eq!(replica.position, self.db.position());
            self.check_all(&replica.db);
        }
        self.replica = Some(replica);
    }
}
