//! Answers reduced to one number, so that checking them in a timed loop costs a few nanoseconds and no cache miss.

/// The digest of a key that is not stored.
pub const ABSENT: u64 = 0;

/// Depends on the length and on every byte.
#[inline]
pub fn of(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<8>();
    let tail = match bytes.last_chunk::<8>() {
        Some(last) => u64::from_be_bytes(*last),
        None => rest.iter().fold(0, |tail, &byte| tail << 8 | u64::from(byte)),
    };
    let start = tail.wrapping_add(bytes.len() as u64 + 1);
    words.iter().fold(start, |sum, word| sum.wrapping_add(u64::from_le_bytes(*word)))
}

/// The digest of a get's answer.
#[inline]
pub fn found(value: Option<&[u8]>) -> u64 {
    value.map_or(ABSENT, of)
}

/// Adds one answer to a sequence. The order matters.
#[inline]
pub fn then(so_far: u64, next: u64) -> u64 {
    (so_far.rotate_left(7) ^ next).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

/// Adds one row to a scan.
#[inline]
pub fn then_row(so_far: u64, key: &[u8], value: &[u8]) -> u64 {
    then(so_far, of(key).rotate_left(29) ^ of(value))
}
