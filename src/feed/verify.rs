//! Checking the files that only the feed needs.

use std::sync::Arc;

use super::{Bookmarks, Cursor};
use crate::engine::Engine;
use crate::error::{ErrorKind, Result};

/// Reads every change of the flushed logs and the loads. Those that are let go meanwhile no longer matter.
pub(crate) fn verify_kept(engine: &Arc<Engine>) -> Result<()> {
    let history = engine.view().history.clone();
    for segment in &history.segments {
        let start = history.position_at(segment.start.max(history.oldest.offset));
        let read = Cursor::new(engine.clone(), start, &Bookmarks::default()).and_then(|mut cursor| {
            cursor.end_at(segment.end);
            while let Some(change) = cursor.next()? {
                change.for_each(|_| Ok(()))?;
            }
            Ok(())
        });
        read.or_else(|error| if error.kind() == ErrorKind::PositionLost { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
