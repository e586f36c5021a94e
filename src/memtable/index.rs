//! A memtable's hash index, which finds the newest version of a key, and the links to older ones.
//!
//! The index uses open addressing with linear probing. A slot is 0 while it is free. Otherwise its low
//! bits hold the newest position of a key, and its high bits a *tag* from the key's hash, so that most
//! probes need not read the key. A slot is never freed, and never passes to another key.
//!
//! To read at an older sequence, start at the newest version and follow the links until a position
//! lies before the sequence's end.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{LINKS_BYTES, LOOKAHEAD, Memtable};
use crate::encoding::each_entry;
use crate::keys::{HashedKey, SplitKey};
use crate::memory::prefetch;

/// The arena is thought of as regions of this size, which a jump passes over whole.
const REGION_BYTES: u32 = 64 << 10;
const SAMPLE_KEYS: usize = 1024;

/// The positions of older versions of an entry's key; 0 for none.
#[derive(Clone, Copy)]
pub(super) struct Links {
    previous: u32,
    /// The newest version in an earlier region. It shortens an old snapshot's walk through a key
    /// that is written very often.
    jump: u32,
}

impl Links {
    #[inline(always)]
    pub(super) fn encode(self) -> [u8; LINKS_BYTES] {
        (u64::from(self.jump) << 32 | u64::from(self.previous)).to_le_bytes()
    }
}

impl Memtable {
    /// Starts fetching the slots that the first of `entries` will need.
    pub(crate) fn prepare_for(&self, entries: &[u8]) {
        each_entry(entries).take(LOOKAHEAD).for_each(|entry| self.prefetch(self.seed.hash(entry.key).hash));
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u64) {
        prefetch(&self.slots[self.home_slot(hash)]);
    }

    /// A key near the middle of the key order.
    /// The first slots are a random sample, as keys are placed by hash.
    pub(crate) fn middle_key(&self) -> Option<&[u8]> {
        let positions = self.slots.iter().map(|slot| slot.load(Ordering::Acquire) & self.position_mask);
        let mut sample: Vec<_> = positions
            .filter(|&position| position != 0)
            .take(SAMPLE_KEYS)
            .map(|position| self.entry(position).key)
            .collect();
        sample.sort_unstable();
        sample.get(sample.len() / 2).copied()
    }

    #[inline(always)]
    fn home_slot(&self, hash: u64) -> usize {
        (((hash >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    pub(super) fn tag(&self, hash: u64) -> u32 {
        hash as u32 & !self.position_mask
    }

    /// The slot of `key` and its newest position, or the free slot that it would take and 0.
    #[inline(always)]
    pub(super) fn find(&self, key: HashedKey<'_>) -> (&AtomicU32, u32) {
        let mut index = self.home_slot(key.hash);
        loop {
            let slot = &self.slots[index];
            let held = slot.load(Ordering::Acquire);
            let position = held & self.position_mask;
            let held_tag = held ^ position;
            if held == 0 || (held_tag == self.tag(key.hash) && SplitKey::new(self.entry(position).key) == key.split) {
                return (slot, position);
            }
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
    }

    /// The links of a new entry at `position`, whose key's last version is at `previous`.
    #[inline(always)]
    pub(super) fn links_for(&self, position: u32, previous: u32) -> Links {
        let is_in_same_region = previous != 0 && previous / REGION_BYTES == position / REGION_BYTES;
        let jump = if is_in_same_region { self.links(previous).jump } else { previous };
        Links { previous, jump }
    }

    fn links(&self, position: u32) -> Links {
        let links = self.arena.bytes()[..position as usize].last_chunk().map_or(0, |links| u64::from_le_bytes(*links));
        Links { previous: links as u32, jump: (links >> 32) as u32 }
    }

    /// The oldest version of the key at `position`.
    pub(super) fn first_version(&self, mut position: u32) -> u32 {
        loop {
            match self.links(position) {
                Links { previous: 0, .. } => return position,
                Links { previous, jump: 0 } => position = previous,
                Links { jump, .. } => position = jump,
            }
        }
    }

    /// The newest version before `end` of the key at `position`, or 0.
    #[inline(always)]
    pub(super) fn version_before(&self, mut position: u32, end: u32) -> u32 {
        while position > end {
            let Links { previous, jump } = self.links(position);
            debug_assert!(jump <= previous && previous < position);
            position = if position / REGION_BYTES > end / REGION_BYTES { jump } else { previous };
        }
        position
    }
}
