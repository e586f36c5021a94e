//! Key ranges that a scan found to hold only dead entries, remembered so that the next one jumps.
//!
//! Without this, each pop from a queue would step over the tombstones of all pops before it. A gap
//! is a statement about a memtable together with all that is older. The newest memtable keeps it,
//! since that sees every put that could fill it.
//!
//! 1. A scan that has passed many dead entries records their range. Only the parts that were not known
//!    become new gaps. The known ones stay as they are, since scans of an earlier moment can use them.
//! 2. Gaps that touch form a *chain*. A long chain is shortened by joining gaps of like age. So a scan
//!    that lags behind the others has to walk only a few times what has died since its moment.
//! 3. Before the gaps are used, each is split at the keys that have been put since they were last checked.
//! 4. A scan that meets dead entries asks for the chain around its key, and seeks past it.
//! 5. The next memtable inherits the gaps, and is passed those that slow scans record afterwards.
//!
//! Gaps never overlap. Forgetting one is always safe, and only costs time. A memtable's gaps are locked
//! before those of the previous one.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Weak};

use super::Memtable;
use crate::encoding::Value;
use crate::keys::{Direction, KeyRange, successor};
use crate::threads::MutexGuard;

const MAX_GAPS: usize = 4096;
const MAX_CHAIN_LEN: usize = 8;
/// A new gap must be checked against all writes since its scan's moment. That is worth doing for this many
/// bytes of writes, and for more of them the more entries the scan had to walk.
const MAX_LAG_BYTES: usize = 64 << 10;
const MAX_LAG_BYTES_PER_ENTRY: usize = 1 << 10;
/// Keeping gaps costs a search for each put, so they are dropped once this many memtables have not used them.
const MAX_IDLE_MEMTABLES: u32 = 16;

#[derive(Clone)]
struct Gap {
    end: Value,
    /// The gap is empty at every sequence from this one to `checked_to`.
    since: u32,
    /// It is empty only from this time on, as some of its entries may have expired.
    since_ms: u64,
    /// The numbers of the first and the last record that it was joined from.
    first_record: u64,
    last_record: u64,
}

/// Gaps by their start.
#[derive(Clone, Default)]
struct GapMap(BTreeMap<Value, Gap>);

#[derive(Clone, Default)]
pub(super) struct Gaps {
    known: GapMap,
    /// The gaps have been split at all puts before this position.
    checked_to: u32,
    record_count: u64,
    idle_memtables: u32,
    previous: Weak<Memtable>,
    is_yet_to_inherit: bool,
    next: Weak<Memtable>,
}

impl Memtable {
    /// A range around `key` that holds no live key at `sequence_end` and `now_ms`. It reaches as far in
    /// `direction` as is known.
    pub(crate) fn gap_around(
        self: &Arc<Self>,
        key: &[u8],
        direction: Direction,
        sequence_end: u32,
        now_ms: u64,
    ) -> Option<KeyRange> {
        let memtable = self.latest();
        let mut gaps = memtable.lock_gaps();
        gaps.check_to(memtable, sequence_end);
        let chain = gaps.known.chain(key, direction, |gap| gap.since <= sequence_end && gap.since_ms <= now_ms)?;
        gaps.idle_memtables = 0;
        Some(chain)
    }

    /// Notes that `range` held no live key at `sequence_end` and `now_ms`. Finding that out took `walked` steps.
    pub(crate) fn record_gap(self: &Arc<Self>, range: KeyRange, sequence_end: u32, now_ms: u64, walked: usize) {
        let gap = Gap { end: range.end, since: sequence_end, since_ms: now_ms, first_record: 0, last_record: 0 };
        let found = GapMap([(range.start, gap)].into());
        self.latest().record_gaps(found, sequence_end, MAX_LAG_BYTES + walked * MAX_LAG_BYTES_PER_ENTRY);
    }

    /// Adds `found`, which are empty at `since`, here and in the later memtables.
    fn record_gaps(&self, mut found: GapMap, since: u32, max_lag_bytes: usize) {
        let mut gaps = self.lock_gaps();
        gaps.check_to(self, since);
        let checked_to = gaps.checked_to;
        if (checked_to - since) as usize > max_lag_bytes {
            return;
        }
        found.split_at_puts(self, since, checked_to);
        found.0.iter().for_each(|(start, gap)| gaps.add(start, Gap { since, ..gap.clone() }));

        let Some(next) = gaps.next.upgrade() else { return };
        drop(gaps);
        if let Some(max_lag_bytes) = max_lag_bytes.checked_sub(self.used_bytes() - since as usize) {
            found.split_at_puts(self, checked_to, self.used_bytes() as u32);
            next.latest().record_gaps(found, 0, max_lag_bytes);
        }
    }

    /// Says that `next`, which nobody reads yet, takes all writes from here on, with nothing in between.
    pub(crate) fn precede(self: &Arc<Self>, next: &Arc<Self>) {
        *next.gaps.lock() = Gaps { previous: Arc::downgrade(self), is_yet_to_inherit: true, ..Gaps::default() };
        self.gaps.lock().next = Arc::downgrade(next);
    }

    /// Has the next memtable inherit the gaps now, because this one is about to go.
    pub(crate) fn hand_on_gaps(&self) {
        let next = self.gaps.lock().next.upgrade();
        if let Some(next) = next {
            drop(next.latest().lock_gaps());
        }
    }

    /// Gives this memtable's gaps, and its place after the previous one, to a larger copy of it.
    pub(super) fn copy_gaps_into(&self, larger: &Arc<Self>) {
        let gaps = self.gaps.lock().clone();
        let previous = gaps.previous.upgrade();
        *larger.gaps.lock() = gaps;
        if let Some(previous) = previous {
            previous.gaps.lock().next = Arc::downgrade(larger);
        }
    }

    /// Inheriting walks the previous memtable's puts, so it is left to a scan or the flush, and spares the writer.
    fn lock_gaps(&self) -> MutexGuard<'_, Gaps> {
        let mut gaps = self.gaps.lock();
        if std::mem::take(&mut gaps.is_yet_to_inherit)
            && let Some(previous) = gaps.previous.upgrade()
        {
            assert_eq!(gaps.checked_to, 0, "inherited gaps are checked against every put");
            let mut older = previous.lock_gaps();
            if older.idle_memtables < MAX_IDLE_MEMTABLES {
                older.check_to(&previous, previous.used_bytes() as u32);
                gaps.known = older.known.clone();
                gaps.known.0.values_mut().for_each(|gap| gap.since = 0);
                gaps.record_count = older.record_count;
                gaps.idle_memtables = older.idle_memtables + 1;
            }
        }
        gaps
    }
}

impl Gaps {
    fn check_to(&mut self, memtable: &Memtable, end: u32) {
        if self.checked_to < end {
            self.known.split_at_puts(memtable, self.checked_to, end);
            self.checked_to = end;
        }
    }

    /// Steps 1 and 2.
    fn add(&mut self, start: &Value, new: Gap) {
        self.record_count += 1;
        self.idle_memtables = 0;
        let new = Gap { first_record: self.record_count, last_record: self.record_count, ..new };

        // The chain is built from its end. What lies before `unknown_end` has not been looked at yet.
        let mut chain = Vec::new();
        let mut unknown_end = new.end.clone();
        while let Some((known_start, known)) = self.known.take_last_touching(start, &new.end) {
            if known.end < unknown_end {
                chain.push((known.end.clone(), Gap { end: unknown_end, ..new.clone() }));
            }
            unknown_end = known_start.clone();
            chain.push((known_start, known));
        }
        if *start < unknown_end {
            chain.push((start.clone(), Gap { end: unknown_end, ..new }));
        }
        chain.reverse();
        shorten(&mut chain, self.record_count);

        // Where queues are served in turn, the gap before this one is the last to be needed again.
        while self.known.0.len() + chain.len() > MAX_GAPS {
            let before = self.known.starting_by(start).next().or(self.known.0.last_key_value());
            let Some(forgotten) = before.map(|(start, _)| start.clone()) else { break };
            self.known.0.remove(&forgotten);
        }
        self.known.0.extend(chain);
    }
}

/// Joins the neighbours whose oldest and newest part are closest in age, until the chain is short enough.
fn shorten(chain: &mut Vec<(Value, Gap)>, record_count: u64) {
    let age = |record: u64| (record_count - record + 1) as f64;
    let spread = |a: &Gap, b: &Gap| age(a.first_record.min(b.first_record)) / age(a.last_record.max(b.last_record));
    while chain.len() > MAX_CHAIN_LEN {
        let spreads = chain.windows(2).map(|pair| spread(&pair[0].1, &pair[1].1));
        let Some((place, _)) = spreads.enumerate().min_by(|(_, a), (_, b)| a.total_cmp(b)) else { return };
        let (_, upper) = chain.remove(place + 1);
        let (_, lower) = &mut chain[place];
        *lower = Gap {
            end: upper.end,
            since: lower.since.max(upper.since),
            since_ms: lower.since_ms.max(upper.since_ms),
            first_record: lower.first_record.min(upper.first_record),
            last_record: lower.last_record.max(upper.last_record),
        };
    }
}

impl GapMap {
    /// The gaps that start at or before `key`, the last one first.
    fn starting_by(&self, key: &[u8]) -> impl Iterator<Item = (&Value, &Gap)> + use<'_> {
        self.0.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).rev()
    }

    fn around(&self, key: &[u8]) -> Option<(&Value, &Gap)> {
        self.starting_by(key).next().filter(|(_, gap)| *key < *gap.end)
    }

    /// The usable gap around `key`, together with the usable ones that follow it without a break.
    fn chain(&self, key: &[u8], direction: Direction, is_usable: impl Fn(&Gap) -> bool) -> Option<KeyRange> {
        let (mut start, gap) = self.around(key).filter(|(_, gap)| is_usable(gap))?;
        let mut end = &gap.end;
        if direction == Direction::Forward {
            for (next_start, next) in self.0.range::<Value, _>(end..) {
                if next_start != end || !is_usable(next) {
                    break;
                }
                end = &next.end;
            }
        } else {
            for (next_start, next) in self.starting_by(key).skip(1) {
                if next.end != *start || !is_usable(next) {
                    break;
                }
                start = next_start;
            }
        }
        Some(KeyRange { start: start.clone(), end: end.clone() })
    }

    /// Removes the last gap that overlaps or touches the keys from `start` to `end`.
    fn take_last_touching(&mut self, start: &Value, end: &Value) -> Option<(Value, Gap)> {
        let (found, _) = self.starting_by(end).next().filter(|(_, gap)| gap.end >= *start)?;
        self.0.remove_entry(&found.clone())
    }

    /// Step 3, for the puts between two sequences.
    fn split_at_puts(&mut self, memtable: &Memtable, start: u32, end: u32) {
        for (_, entry) in memtable.entries_between(start, end) {
            if self.0.is_empty() {
                break;
            }
            if entry.kind.is_put()
                && let Some((start, gap)) = self.around(entry.key)
            {
                let (start, gap) = (start.clone(), gap.clone());
                self.0.remove(&start);
                // At the limit only the lower half stays, which for a queue has all that was popped.
                for (start, end) in [(start, entry.key.into()), (successor(entry.key), gap.end.clone())] {
                    if start < end && self.0.len() < MAX_GAPS {
                        self.0.insert(start, Gap { end, ..gap.clone() });
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::Entries;
    use crate::keys::Seed;
    use crate::memtable::BatchSize;

    fn memtable() -> Arc<Memtable> {
        Memtable::new(1 << 20, BatchSize::default(), Seed(0), 0).unwrap()
    }

    fn range(start: u32, end: u32) -> KeyRange {
        KeyRange { start: start.to_be_bytes()[..].into(), end: end.to_be_bytes()[..].into() }
    }

    /// Returns the sequence's end.
    fn put(memtable: &Memtable, key: u32) -> u32 {
        let mut entries = Entries::default();
        entries.put(&[], &key.to_be_bytes(), &[], None).unwrap();
        let sequence = memtable.apply(entries.bytes());
        memtable.visible.store(&sequence);
        sequence.end
    }

    fn gap_from(memtable: &Arc<Memtable>, key: u32, sequence_end: u32, now_ms: u64) -> Option<KeyRange> {
        memtable.gap_around(&key.to_be_bytes(), Direction::Forward, sequence_end, now_ms)
    }

    #[test]
    fn a_scan_that_lags_loses_only_what_was_recorded_near_its_moment() {
        let memtable = memtable();
        let ends: Vec<_> = (0..5_000).map(|_| put(&memtable, u32::MAX)).collect();
        for (popped, &end) in (1..).zip(&ends) {
            memtable.record_gap(range(0, popped), end, popped.into(), 0);
        }
        assert_eq!(memtable.gaps.lock().known.0.len(), MAX_CHAIN_LEN);
        for lag in [0, 1, 10, 100, 400] {
            let popped = 5_000 - lag;
            let gap = gap_from(&memtable, 0, ends[popped as usize - 1], popped.into()).unwrap();
            assert!(range(0, popped).encloses(&gap) && gap.encloses(&range(0, popped - 10 * lag)), "{lag}: {gap:?}");
        }
    }

    #[test]
    fn past_their_limit_gaps_are_forgotten_one_by_one() {
        let (memtable, queues) = (memtable(), 0..MAX_GAPS as u32 * 5 / 4);
        let is_known = |queue: u32| gap_from(&memtable, 10 * queue, 0, 0).is_some();
        for _ in 0..2 {
            for queue in queues.clone().filter(|&queue| !is_known(queue)) {
                memtable.record_gap(range(10 * queue, 10 * queue + 5), 0, 0, 0);
            }
            assert_eq!(queues.clone().filter(|&queue| is_known(queue)).count(), MAX_GAPS);
        }
    }

    #[test]
    fn gaps_outlive_their_memtable_and_are_split_at_each_put_on_the_way() {
        let (first, second, larger) = (memtable(), memtable(), memtable());
        first.record_gap(range(0, 100), 0, 0, 0);
        put(&first, 90);
        put(&first, 290);
        first.precede(&second);
        put(&second, 80);
        second.grow_into(&larger);
        drop(second);
        let end = put(&larger, 280);
        assert_eq!(gap_from(&larger, 0, end, 0), Some(range(0, 80)));

        // A slow scan of the first memtable ends only now.
        first.record_gap(range(200, 300), 0, 0, 0);
        let third = memtable();
        larger.precede(&third);
        larger.hand_on_gaps();
        drop((first, larger));
        let known: Vec<_> = [0, 85, 95, 200, 285, 295].map(|key| gap_from(&third, key, 0, 0).unwrap().end).into();
        assert_eq!(known, [80, 90, 100, 280, 290, 300].map(u32::to_be_bytes));
    }
}
