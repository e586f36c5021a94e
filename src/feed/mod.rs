//! The change feed: reading commits back from the logs and bulk loads that the history keeps.

mod names;

pub(crate) use names::dropped_in;
