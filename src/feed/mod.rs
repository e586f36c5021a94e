//! The change feed: reading commits back from the logs and bulk loads that the [history](crate::history) keeps.
//!
//! All of the work falls to the follower. It holds no view and pins no file of its own, so one that
//! is stuck costs the writer nothing, and learns by an error that its changes are gone.

mod bookmarks;
mod change;
mod cursor;
mod load;
mod names;
mod originals;
mod verify;
mod wait;

pub(crate) use bookmarks::Bookmarks;
pub use change::{Change, Operation};
pub(crate) use cursor::Cursor;
pub(crate) use verify::verify_kept;
pub(crate) use wait::{NextChange, Refresh};
