//! Half-open key ranges, and sets of deleted ones.

use std::cmp::Ordering;
use std::ops::Range;

use super::{SplitKey, compare};
use crate::encoding::{Entries, Entry, Kind, Reader, Value, put_bytes};
use crate::error::Result;

/// The first key after `key`.
pub(crate) fn successor(key: &[u8]) -> Value {
    [key, &[0]].concat()[..].into()
}

/// The way that a cursor walks. A forward seek finds the first key at or after its target, and a
/// backward seek the last key before it, so both suit half-open ranges.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

impl Direction {
    #[inline(always)]
    pub(crate) fn opposite(self) -> Self {
        if self == Self::Forward { Self::Backward } else { Self::Forward }
    }

    /// Turns key order into walking order.
    #[inline(always)]
    pub(crate) fn orient(self, order: Ordering) -> Ordering {
        if self == Self::Forward { order } else { order.reverse() }
    }

    /// Makes a key's [`head`](super::head) sort in walking order.
    #[inline(always)]
    pub(crate) fn orient_head(self, head: u64) -> u64 {
        if self == Self::Forward { head } else { !head }
    }

    /// The index after `index`. Past the front it wraps, and so is out of bounds as past the back.
    #[inline(always)]
    pub(crate) fn step(self, index: usize) -> usize {
        if self == Self::Forward { index + 1 } else { index.wrapping_sub(1) }
    }

    /// Where a seek lands among items of which `before_target` come before its target.
    pub(crate) fn landing(self, before_target: usize) -> usize {
        if self == Self::Forward { before_target } else { before_target.wrapping_sub(1) }
    }
}

/// The keys from `start` up to, and without, `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyRange {
    pub(crate) start: Value,
    pub(crate) end: Value,
}

impl KeyRange {
    /// The keys from `first` to `last`, both included.
    pub(crate) fn spanning(first: &[u8], last: &[u8]) -> Self {
        Self { start: first.into(), end: successor(last) }
    }

    /// The range that a range delete covers.
    pub(crate) fn deleted_by(entry: Entry<'_>) -> Self {
        Self { start: entry.key.into(), end: entry.body.into() }
    }

    /// Adds the range's deletion to `entries`, unless it is empty.
    pub(crate) fn delete(&self, entries: &mut Entries) -> Result<()> {
        if self.is_empty() { Ok(()) } else { entries.push(Kind::DeleteRange, [&self.start, &[]], [&self.end, &[]]) }
    }

    /// Every stored key. A key starts with a varint, and no varint has as many `0xff` bytes as this end.
    pub(crate) fn everything() -> Self {
        Self { start: Value::default(), end: [0xff; 11][..].into() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && *key < *self.end
    }

    /// Whether every key of `other` lies in this range.
    pub(crate) fn encloses(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// The keys that lie in both.
    pub(crate) fn intersection(&self, other: &Self) -> Self {
        Self { start: (&self.start).max(&other.start).clone(), end: (&self.end).min(&other.end).clone() }
    }

    /// The keys of this range that come before `other`, and those that come after it.
    pub(crate) fn around(&self, other: &Self) -> [Option<Self>; 2] {
        let before = Self { start: self.start.clone(), end: (&self.end).min(&other.start).clone() };
        let after = Self { start: (&self.start).max(&other.end).clone(), end: self.end.clone() };
        [before, after].map(|part| (!part.is_empty()).then_some(part))
    }

    pub(crate) fn encode(out: &mut Vec<u8>, range: &Self) {
        put_bytes(out, &range.start);
        put_bytes(out, &range.end);
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self { start: reader.bytes()?.into(), end: reader.bytes()?.into() })
    }

    /// The seek target that enters the range.
    pub(crate) fn near_edge(&self, direction: Direction) -> &Value {
        if direction == Direction::Forward { &self.start } else { &self.end }
    }

    /// The seek target that passes over the range.
    pub(crate) fn far_edge(&self, direction: Direction) -> &Value {
        if direction == Direction::Forward { &self.end } else { &self.start }
    }

    /// Whether a walk that has reached `key` has left the range behind.
    #[inline(always)]
    pub(crate) fn is_behind(&self, key: &[u8], direction: Direction) -> bool {
        match direction {
            Direction::Forward => compare(key, &self.end).is_ge(),
            Direction::Backward => compare(key, &self.start).is_lt(),
        }
    }
}

/// A deleted range. In a memtable it hides the entries before `position`. In a run the position is 0,
/// as it hides only older runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RangeTombstone {
    pub(crate) range: KeyRange,
    pub(crate) position: u32,
}

/// Deleted ranges. They are in key order, none is empty, and no two overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RangeTombstones(Vec<RangeTombstone>);

impl RangeTombstones {
    pub(crate) fn single(range: KeyRange, position: u32) -> Self {
        let mut set = Self::default();
        set.push(range, position);
        set
    }

    /// All keys in any of `ranges`, with position 0.
    pub(crate) fn union<'a>(ranges: impl IntoIterator<Item = &'a KeyRange>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_by(|a, b| a.start.cmp(&b.start));
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.push(range.clone(), 0));
        set
    }

    /// Adds the part of `range` that lies past the end of the set.
    fn push(&mut self, mut range: KeyRange, position: u32) {
        if let Some(last) = self.0.last_mut().filter(|last| range.start <= last.range.end) {
            if last.position == position && last.range.end < range.end {
                last.range.end = range.end;
                return;
            }
            range.start = last.range.end.clone();
        }
        if !range.is_empty() {
            debug_assert!(self.0.last().is_none_or(|last| last.range.end <= range.start));
            self.0.push(RangeTombstone { range, position });
        }
    }

    /// Both sets in one; where they overlap, this one's position wins.
    pub(crate) fn over(&self, older: &Self) -> Self {
        let mut set = Self::default();
        let mut newer = self.0.iter().peekable();
        for old in &older.0 {
            while let Some(new) = newer.next_if(|new| new.range.start < old.range.end) {
                set.push(KeyRange { start: old.range.start.clone(), end: new.range.start.clone() }, old.position);
                set.push(new.range.clone(), new.position);
            }
            set.push(old.range.clone(), old.position);
        }
        newer.for_each(|new| set.push(new.range.clone(), new.position));
        set
    }

    /// A run's set from its ranges as they are. `None` unless they are in order and apart.
    pub(crate) fn from_sorted(ranges: Vec<KeyRange>) -> Option<Self> {
        let is_valid = ranges.is_sorted_by(|a, b| a.end <= b.start) && !ranges.iter().any(KeyRange::is_empty);
        is_valid.then(|| Self(ranges.into_iter().map(|range| RangeTombstone { range, position: 0 }).collect()))
    }

    /// The places in the set of the ranges that overlap `range` or touch it.
    pub(crate) fn touching(&self, range: &KeyRange) -> Range<usize> {
        let first = self.0.partition_point(|tombstone| tombstone.range.end < range.start);
        first..self.0.partition_point(|tombstone| tombstone.range.start <= range.end)
    }

    /// The parts of its ranges that lie in `range`.
    pub(crate) fn within<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = KeyRange> {
        self.overlapping(range).map(|deleted| deleted.intersection(range))
    }

    pub(crate) fn range(&self, place: usize) -> &KeyRange {
        &self.0[place].range
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn ranges(&self) -> impl ExactSizeIterator<Item = &KeyRange> {
        self.0.iter().map(|tombstone| &tombstone.range)
    }

    fn ending_after(&self, key: SplitKey<'_>) -> &[RangeTombstone] {
        &self.0[self.0.partition_point(|tombstone| key.is_at_or_after(&tombstone.range.end))..]
    }

    pub(crate) fn covering(&self, key: SplitKey<'_>) -> Option<&RangeTombstone> {
        self.ending_after(key).first().filter(|tombstone| key.is_at_or_after(&tombstone.range.start))
    }

    /// Whether one tombstone covers all of `range`.
    pub(crate) fn covers(&self, range: &KeyRange) -> bool {
        self.covering(SplitKey::new(&range.start)).is_some_and(|tombstone| range.end <= tombstone.range.end)
    }

    pub(crate) fn overlapping<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = &'a KeyRange> {
        self.ending_after(SplitKey::new(&range.start))
            .iter()
            .map(|tombstone| &tombstone.range)
            .take_while(|found| found.overlaps(range))
    }

    pub(crate) fn overlaps(&self, range: &KeyRange) -> bool {
        self.overlapping(range).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_tombstones_keep_the_newest_position_of_each_key() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2_000 {
            let mut expected = [None; 24];
            let mut halves = [RangeTombstones::default(), RangeTombstones::default()];
            for position in 0..8 {
                let (start, end) = (rng.u8(..24), rng.u8(..24));
                (start..end).for_each(|key| expected[usize::from(key)] = Some(position));
                let range = KeyRange { start: [start][..].into(), end: [end][..].into() };
                let half = &mut halves[position as usize / 4];
                *half = RangeTombstones::single(range, position).over(half);
            }
            let layered = halves[1].over(&halves[0]);
            let united = RangeTombstones::union(halves.iter().flat_map(RangeTombstones::ranges));
            for (key, position) in (0..).zip(expected) {
                assert_eq!(layered.covering(SplitKey::new(&[key])).map(|tombstone| tombstone.position), position);
                assert_eq!(united.covering(SplitKey::new(&[key])).is_some(), position.is_some());
            }
        }
    }
}
