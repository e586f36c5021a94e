//! Hashing a key, and turning one hash into others or into an index. All of it is part of the file formats.
//!
//! ```text
//! remix(x, seed) = high ^ low halves of the 128-bit product (x ^ seed) * GOLDEN
//! seed(n)        = remix(remix(n, GOLDEN), GOLDEN)
//! scale(x, n)    = the high half of the 128-bit product x * n
//! ```

use xxhash_rust::xxh3::xxh3_64;

/// 2^64 divided by the golden ratio.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// The hash of a key in a standalone filter. It has no seed, so that filters can be exchanged.
#[inline(always)]
pub(super) fn key_hash(key: &[u8]) -> u64 {
    xxh3_64(key)
}

/// The chance that an absent key has the same hash as one of `keys` keys. No filter's rate is lower.
pub(super) fn collision_rate(keys: u64) -> f64 {
    keys as f64 / u64::MAX as f64
}

/// A new hash that is as good as independent of the old one, and of those for other seeds.
#[inline(always)]
pub(super) const fn remix(hash: u64, seed: u64) -> u64 {
    let product = (hash ^ seed) as u128 * GOLDEN as u128;
    (product >> 64) as u64 ^ product as u64
}

/// Spreads a salt over all 64 bits, since salts may be consecutive numbers.
pub(super) const fn seed(salt: u64) -> u64 {
    remix(remix(salt, GOLDEN), GOLDEN)
}

/// Maps a hash evenly onto `0..range`, by its high bits.
#[inline(always)]
pub(super) fn scale(hash: u64, range: usize) -> usize {
    ((u128::from(hash) * range as u128) >> 64) as usize
}
