//! How much of an attempt's validation keeps the other writers waiting.

use super::*;
use crate::engine::{Changes, Engine};
use crate::keys::{KeyRange, RangeTombstones};
use crate::options::Durability::Logged;

/// Has an attempt that read `watched` meet 20,000 writes, and one of "late" while it goes through those.
/// Returns whether it commits, and the size of each part of the writes that it was asked about.
fn commit_after_many_writes(watched: &str) -> (bool, Vec<usize>) {
    let engine = Engine::open(&Options::default().env(Arc::new(Machine::new())), DIR.as_ref()).unwrap();
    let write = |key: &str| engine.write(&put(key), Logged, || Ok(())).unwrap();
    let stored_key = [&[1], watched.as_bytes()].concat();
    let read = RangeTombstones::single(KeyRange::spanning(&stored_key, &stored_key), 0);
    let mut parts = Vec::new();
    let has_committed = engine.write_optimistically(Logged, |attempt, state| {
        (0..20_000).for_each(|number| write(&number.to_string()));
        let conflicts = |changes: &Changes| {
            if parts.is_empty() {
                // With the turn held, this would never return.
                write("late");
            }
            parts.push(changes.bytes());
            changes.concern_any_in(&read)
        };
        attempt.note_range_read();
        attempt.commit(&state, &put("own"), || Ok(()), conflicts).map(Some)
    });
    (has_committed.unwrap(), parts)
}

#[test]
fn only_the_last_few_writes_are_checked_with_the_turn_held() {
    let (has_committed, parts) = commit_after_many_writes("untouched");
    assert!(has_committed && matches!(parts[..], [(200_000..), 1..100]), "{parts:?}");
    assert!(!commit_after_many_writes("123").0 && !commit_after_many_writes("late").0);
}
