//! Turning one 64-bit hash into others, and into an index. All of it is part of the file format.
//!
//! ```text
//! remix(x, seed) = high ^ low halves of the 128-bit product (x ^ seed) * GOLDEN
//! seed(n)        = remix(remix(n, GOLDEN), GOLDEN)
//! scale(x, n)    = the high half of the 128-bit product x * n
//! ```

/// 2^64 divided by the golden ratio.
pub(super) const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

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
