//! Where each key of a chunk was first written, so that a scan of an old snapshot passes newer keys quickly.
//!
//! One list serves every snapshot. Making it costs a cache miss for each key, so a chunk gets one only after scans
//! have spent that much on passing its keys one by one.

use super::Memtable;
use crate::keys::Direction;

const GROUP_KEYS: usize = 256;

pub(super) struct FirstVersions {
    /// The lowest position of each key, in the chunk's order.
    of_key: Vec<u32>,
    /// The lowest of those in each group of keys.
    of_group: Vec<u32>,
}

impl FirstVersions {
    pub(super) fn new(memtable: &Memtable, positions: &[u32]) -> Self {
        let of_key: Vec<_> = positions.iter().map(|&position| memtable.first_version(position)).collect();
        let of_group = of_key.chunks(GROUP_KEYS).filter_map(|group| group.iter().copied().min()).collect();
        Self { of_key, of_group }
    }

    /// The first place from `index` on whose key was written before `sequence_end`, or one out of bounds.
    pub(super) fn next_visible(&self, mut index: usize, sequence_end: u32, direction: Direction) -> usize {
        while self.of_key.get(index).is_some_and(|&first| first > sequence_end) {
            let group = index / GROUP_KEYS;
            if self.of_group[group] > sequence_end {
                let last_of_group = if direction == Direction::Forward { GROUP_KEYS - 1 } else { 0 };
                index = group * GROUP_KEYS + last_of_group;
            }
            index = direction.step(index);
        }
        index
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of_val(&self.of_key[..]) + size_of_val(&self.of_group[..])
    }
}
