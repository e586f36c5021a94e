//! Following a database's changes.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::Duration;

use super::Db;
use super::handle::Handle;
use crate::error::{Error, Result};
use crate::feed::{Change, Cursor, NextChange, Refresh};
use crate::history::Position;

impl Db {
    /// Where the database stands: just after the newest commit that a read would see. A checkpoint or
    /// a backup stands where its original did, until it is written to.
    pub fn position(&self) -> Position {
        self.handle.engine.read_state().position()
    }

    /// The oldest position that [`changes_since`](Self::changes_since) can go on from, if changes are kept.
    pub fn oldest_position(&self) -> Option<Position> {
        let history = &self.handle.engine.view().history;
        history.is_kept().then_some(history.oldest)
    }

    /// Each commit after `position`, whole and in order, up to the present [`position`](Self::position).
    /// It needs [`keep_changes`](crate::Options::keep_changes).
    ///
    /// Every change that it gives is durable: one that is only logged is synced first. If the changes are
    /// no longer kept, it fails with [`PositionLost`](crate::ErrorKind::PositionLost), now or on the way.
    ///
    /// ```
    /// # let (dir, replica_dir) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # use nopedb::Db;
    /// let db = Db::options().keep_changes(1 << 30).open(&dir)?;
    /// let replica = Db::open(&replica_dir)?;
    /// let mut at = db.position();
    ///
    /// db.keyspace("fruit")?.put("apple", "red")?;
    /// for change in db.changes_since(at)? {
    ///     let change = change?;
    ///     replica.apply(&change)?;
    ///     at = change.position();
    /// }
    /// assert_eq!(at, db.position());
    /// assert_eq!(replica.keyspace("fruit")?.get("apple")?.unwrap(), "red");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn changes_since(&self, position: Position) -> Result<Changes> {
        let cursor = Cursor::new(self.handle.engine.clone(), position, &self.handle.bookmarks)?;
        Ok(Changes { cursor, handle: self.handle.clone() })
    }

    /// Waits until there is a change after `position`; false if `timeout` passes first. It fails as
    /// [`changes_since`](Self::changes_since) would, and when the database is closed.
    ///
    /// A read-only handle is [refreshed](Self::refresh) meanwhile, every few milliseconds.
    pub fn wait_for_change(&self, position: Position, timeout: Duration) -> Result<bool> {
        self.next_change(position).wait(timeout)
    }

    /// [`wait_for_change`](Self::wait_for_change) as a future, which needs no particular runtime. To give
    /// up, drop it.
    pub fn wait_for_change_async(&self, position: Position) -> impl Future<Output = Result<()>> + Send + use<> {
        self.next_change(position)
    }

    fn next_change(&self, position: Position) -> NextChange {
        let engine = &self.handle.engine;
        // A future does not keep the database open.
        let handle = Arc::downgrade(&self.handle);
        let refresh =
            move || handle.upgrade().ok_or_else(Error::closed).and_then(|open| open.catalog.refresh(&open.engine));
        NextChange::new(engine.clone(), position, engine.is_read_only().then(|| Arc::new(refresh) as Refresh))
    }
}

/// The commits after a position; from [`Db::changes_since`]. It ends after an error.
#[must_use]
pub struct Changes {
    cursor: Cursor,
    handle: Arc<Handle>,
}

impl Iterator for Changes {
    type Item = Result<Change>;

    #[inline]
    fn next(&mut self) -> Option<Result<Change>> {
        self.cursor.next().transpose()
    }
}

impl FusedIterator for Changes {}

impl Drop for Changes {
    fn drop(&mut self) {
        if !self.handle.engine.is_inherited() {
            self.cursor.leave_bookmark(&self.handle.bookmarks);
        }
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}
