//! Stored keys: their keyspace prefix, hash, order, ranges and search index.

mod bounds;
mod index;
mod keyspace_id;
mod range;
mod sorted;

use std::cmp::Ordering;

pub use bounds::KeyBounds;
pub(crate) use index::{FAN_OUT, KeyIndex};
pub(crate) use keyspace_id::KeyspaceId;
pub use keyspace_id::Prefix;
pub(crate) use range::{Direction, KeyRange, RangeTombstones, successor};
pub(crate) use sorted::SortedKeys;

/// A stored key with its hash, which serves every memtable and filter of one lookup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct HashedKey<'a> {
    pub(crate) hash: u64,
    pub(crate) split: SplitKey<'a>,
}

/// A stored key in two parts: its first byte, which is usually the keyspace's id, and the rest.
///
/// In a lookup, `rest` is the user's own bytes, so nothing is copied. The fewer instructions lie
/// between the cache misses of two lookups, the more those overlap. For the same reason, the way to a filter passes it by
/// reference: a copy would be loaded in wider pieces than it was just stored in, which stalls the processor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SplitKey<'a> {
    first: Option<u8>,
    rest: &'a [u8],
}

impl<'a> SplitKey<'a> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { first: bytes.first().copied(), rest: bytes.get(1..).unwrap_or_default() }
    }

    /// Whether `other` sorts no later than this key.
    #[inline(always)]
    fn is_at_or_after(self, other: &[u8]) -> bool {
        self.compare_from(0, other).1.is_ge()
    }

    /// How much this key's bytes from `start` on have in common with `other`, and how they compare with it.
    #[inline(always)]
    pub(crate) fn compare_from(self, start: usize, other: &[u8]) -> (usize, Ordering) {
        let (skipped, own, other) = match (start.checked_sub(1), other.split_first()) {
            (Some(start), _) => (0, self.rest.get(start..).unwrap_or_default(), other),
            (None, Some((&first, other))) if self.first == Some(first) => (1, self.rest, other),
            (None, _) => return (0, self.first.cmp(&other.first().copied())),
        };
        // In a block, most comparisons end at their first byte.
        let common = if own.first() == other.first() { common_prefix_len(own, other) } else { 0 };
        (skipped + common, own.get(common).cmp(&other.get(common)))
    }

    /// Whether the bytes from `start` on begin with `part`.
    #[inline(always)]
    fn has_at(self, start: usize, part: &[u8]) -> bool {
        let (start, part) = match (start.checked_sub(1), part.split_first()) {
            (_, None) => return true,
            (Some(start), _) => (start, part),
            (None, Some((&first, part))) if self.first == Some(first) => (0, part),
            (None, _) => return false,
        };
        part.is_empty() || self.rest.get(start..).is_some_and(|rest| rest.starts_with(part))
    }

    /// As [`head`].
    #[inline(always)]
    pub(crate) fn head(self, skip: usize) -> u64 {
        match skip.checked_sub(1) {
            Some(skip) => head(self.rest, skip),
            None => u64::from(self.first.unwrap_or(0)) << 56 | head(self.rest, 0) >> 8,
        }
    }
}

impl std::hash::Hash for HashedKey<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// A set that uses its keys' hashes as they are, since those are seeded already.
pub(crate) type HashedKeySet<'a> = std::collections::HashSet<HashedKey<'a>, std::hash::BuildHasherDefault<KnownHash>>;

#[derive(Default)]
pub(crate) struct KnownHash(u64);

impl std::hash::Hasher for KnownHash {
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("a hashed key writes only its hash");
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// The database's random hash seed, which keeps false positives from being worked out in advance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Seed(pub(crate) u64);

impl Seed {
    #[inline(always)]
    pub(crate) fn hash(self, bytes: &[u8]) -> HashedKey<'_> {
        self.hash_split(SplitKey::new(bytes))
    }

    #[inline(always)]
    fn hash_split(self, split: SplitKey<'_>) -> HashedKey<'_> {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let seed = self.0 ^ GOLDEN_RATIO.wrapping_mul(split.first.unwrap_or(0).into());
        HashedKey { hash: xxhash_rust::xxh3::xxh3_64_with_seed(split.rest, seed), split }
    }
}

/// The eight bytes of `key` from `skip` on, zero-padded, as a number that sorts as they do.
#[inline(always)]
pub(crate) fn head(key: &[u8], skip: usize) -> u64 {
    let rest = key.get(skip..).unwrap_or_default();
    match (rest.first_chunk(), key.last_chunk()) {
        (Some(word), _) => u64::from_be_bytes(*word),
        (None, Some(word)) => u64::from_be_bytes(*word).unbounded_shl(8 * (8 - rest.len() as u32)),
        (None, None) => {
            rest.iter().zip((0..8).rev()).fold(0, |word, (&byte, place)| word | u64::from(byte) << (8 * place))
        }
    }
}

#[inline]
pub(crate) fn common_prefix_len(a: &[u8], b: &[u8]) -> usize {
    let whole_words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).take_while(|(a, b)| a == b).count() * 8;
    let differing = head(a, whole_words) ^ head(b, whole_words);
    (whole_words + differing.leading_zeros() as usize / 8).min(a.len()).min(b.len())
}

/// Bytewise order. Most keys differ in their first word, which avoids the call to `memcmp`.
#[inline(always)]
pub(crate) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    head(a, 0).cmp(&head(b, 0)).then_with(|| a.cmp(b))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Keys that often share long prefixes, end in zeros, or are prefixes of one another.
    pub(crate) fn awkward_key(rng: &mut fastrand::Rng) -> Vec<u8> {
        let mut key = b"shared/prefix/of/some/length/"[..[0, 7, 16, 29][rng.usize(..4)]].to_vec();
        key.extend((0..rng.usize(..12)).map(|_| [0, 0, 1, 0xff][rng.usize(..4)]));
        key
    }

    #[test]
    fn word_wise_comparisons_agree_with_byte_wise_ones() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let (a, b) = (awkward_key(&mut rng), awkward_key(&mut rng));
            assert_eq!(compare(&a, &b), a.cmp(&b));
            assert_eq!(common_prefix_len(&a, &b), a.iter().zip(&b).take_while(|(a, b)| a == b).count());
            let start = rng.usize(..=a.len());
            let expected = (common_prefix_len(&a[start..], &b), a[start..].cmp(&b));
            assert_eq!(SplitKey::new(&a).compare_from(start, &b), expected);
        }
    }
}
