//! Where recent followers stopped. A position does not tell its place in a log, so without these a
//! follower that comes back for more would read the log from its start each time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::names::Names;
use crate::history::Position;
use crate::threads::Mutex;
use crate::wal::LogPlace;

const MAX_BOOKMARKS: usize = 64;

#[derive(Clone)]
pub(super) struct Bookmark {
    pub(super) position: Position,
    pub(super) log: u64,
    pub(super) place: LogPlace,
    pub(super) names: Option<Arc<Names>>,
}

/// The oldest first.
#[derive(Default)]
pub(crate) struct Bookmarks(Mutex<VecDeque<Bookmark>>);

impl Bookmarks {
    pub(super) fn add(&self, bookmark: Bookmark) {
        let mut bookmarks = self.0.lock();
        bookmarks.retain(|other| other.position != bookmark.position);
        if bookmarks.len() == MAX_BOOKMARKS {
            // Giving up the one that is closest behind keeps a busy follower from pushing out the others'.
            let behind = (0..MAX_BOOKMARKS).filter(|&place| bookmarks[place].position < bookmark.position);
            let closest = behind
                .filter(|&place| bookmarks[place].log == bookmark.log)
                .max_by_key(|&place| bookmarks[place].position);
            bookmarks.remove(closest.unwrap_or(0));
        }
        bookmarks.push_back(bookmark);
    }

    /// The furthest of those that are `suitable`.
    pub(super) fn furthest(&self, suitable: impl Fn(&Bookmark) -> bool) -> Option<Bookmark> {
        self.0.lock().iter().filter(|bookmark| suitable(bookmark)).max_by_key(|bookmark| bookmark.position).cloned()
    }
}
