//! Sorted keys in memory that store once what they share, and are still reached in one step.
//!
//! Each key is a prefix of a *base*, then a suffix of its own. A base is an earlier key that is stored
//! whole. A suffix may repeat bytes of the suffix before it. A key becomes the next base once such
//! repeats have cost more than storing it whole does.

use super::{SplitKey, common_prefix_len, head};
use crate::encoding::Value;

/// Repeats of so many bytes are never worth a new base.
const TOLERATED_REPEATED_BYTES: usize = 24;

#[derive(Clone, Copy, Default)]
struct Place {
    base_start: u32,
    shared: u32,
    /// Where the suffix ends, and the next key's starts.
    end: u32,
}

#[derive(Default)]
pub(crate) struct SortedKeys {
    bytes: Vec<u8>,
    places: Vec<Place>,
    base_rank: usize,
    /// What the keys since the base have repeated.
    repeated_bytes: usize,
}

impl SortedKeys {
    /// `None` if the keys would take over 4 GiB.
    pub(crate) fn push(&mut self, key: &[u8]) -> Option<()> {
        let mut place = Place { base_start: self.bytes.len() as u32, ..Place::default() };
        if let Some(last_rank) = self.len().checked_sub(1) {
            let shared = common_prefix_len(self.parts(self.base_rank)[1], key);
            let [last_prefix, last_suffix] = self.parts(last_rank);
            let repeated = if shared == last_prefix.len() { common_prefix_len(last_suffix, &key[shared..]) } else { 0 };
            self.repeated_bytes += repeated;
            if self.repeated_bytes > TOLERATED_REPEATED_BYTES.max(shared) {
                self.repeated_bytes = 0;
                self.base_rank = self.len();
            } else {
                place.base_start = self.places[self.base_rank].base_start;
                place.shared = shared as u32;
            }
        }
        self.bytes.extend_from_slice(&key[place.shared as usize..]);
        place.end = self.bytes.len().try_into().ok()?;
        self.places.push(place);
        Some(())
    }

    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    /// The key's prefix and its suffix.
    #[inline(always)]
    fn parts(&self, rank: usize) -> [&[u8]; 2] {
        let Place { base_start, shared, end } = self.places[rank];
        let start = rank.checked_sub(1).map_or(0, |before| self.places[before].end);
        [&self.bytes[base_start as usize..][..shared as usize], &self.bytes[start as usize..end as usize]]
    }

    pub(super) fn get(&self, rank: usize) -> Option<Value> {
        (rank < self.len()).then(|| self.parts(rank).concat()[..].into())
    }

    /// As [`head`].
    pub(super) fn head(&self, rank: usize, skip: usize) -> u64 {
        let [prefix, suffix] = self.parts(rank);
        match skip.checked_sub(prefix.len()) {
            Some(skip) => head(suffix, skip),
            None => head(prefix, skip) | head(suffix, 0).unbounded_shr(8 * (prefix.len() - skip) as u32),
        }
    }

    pub(super) fn common_prefix_len(&self, a: usize, b: usize) -> usize {
        common_prefix_len(&self.parts(a).concat(), &self.parts(b).concat())
    }

    /// Whether the key at `rank` exists and sorts no later than `key`.
    #[inline]
    pub(super) fn is_at_or_before(&self, rank: usize, key: SplitKey<'_>) -> bool {
        rank < self.len() && {
            let [prefix, suffix] = self.parts(rank);
            let (common, order) = key.compare_from(0, prefix);
            if common < prefix.len() { order.is_gt() } else { key.compare_from(common, suffix).1.is_ge() }
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.places.shrink_to_fit();
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.places[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_repeats_do_not_store_a_long_prefix_again() {
        let key = |rank: usize| [&[7; 60_000][..], &[(rank / 2) as u8], &[b'x'; 30], &[(rank % 2) as u8]].concat();
        let mut keys = SortedKeys::default();
        (0..200).for_each(|rank| keys.push(&key(rank)).unwrap());
        assert!(keys.memory_bytes() < 80_000, "{}", keys.memory_bytes());
        assert!((0..200).all(|rank| keys.parts(rank).concat() == key(rank)));
    }
}
