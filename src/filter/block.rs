//! One 512-bit Bloom block, and which of its bits belong to a hash.
//!
//! ```text
//! word      = hash * STEP^(1 + i / 8)                       modulo 2^64
//! half      = the low 32 bits of word if i is even, else the high 32
//! probe i   = (half * MULTIPLIERS[i % 8] modulo 2^32) >> 23
//! bit p     = bit p % 8 of the block's byte p / 8
//! ```
//!
//! Both halves are used so that two keys in a block rarely share all their probes, however low the
//! rate and however many blocks there are.

pub(super) const BLOCK_BYTES: usize = 64;
pub(super) const BLOCK_BITS: usize = BLOCK_BYTES * 8;
pub(super) const MAX_PROBES: u32 = 32;

/// Probes made from one word, and tested in one vector step.
pub(super) const LANES: u32 = 8;
pub(super) const STEP: u64 = 0xD6E8_FEB8_6659_FD93;
/// The fractional parts of the square roots of the first eight primes, made odd.
pub(super) const MULTIPLIERS: [u32; LANES as usize] =
    [0x6A09_E667, 0xBB67_AE85, 0x3C6E_F373, 0xA54F_F53B, 0x510E_527F, 0x9B05_688D, 0x1F83_D9AB, 0x5BE0_CD19];
pub(super) const POSITION_SHIFT: u32 = 32 - BLOCK_BITS.ilog2();

pub(super) type Block = [u8; BLOCK_BYTES];

/// Calls `visit` with the position of each probe.
#[inline(always)]
pub(super) fn for_each_probe(hash: u64, probes: u32, mut visit: impl FnMut(usize)) {
    debug_assert!(probes <= MAX_PROBES);
    let mut word = hash;
    let mut left = probes;
    loop {
        word = word.wrapping_mul(STEP);
        for (lane, multiplier) in MULTIPLIERS.into_iter().enumerate() {
            if left == 0 {
                return;
            }
            left -= 1;
            let half = (word >> (lane % 2 * 32)) as u32;
            visit((half.wrapping_mul(multiplier) >> POSITION_SHIFT) as usize);
        }
    }
}

#[inline(always)]
pub(super) fn insert(block: &mut Block, hash: u64, probes: u32) {
    let words = block.as_chunks_mut::<8>().0;
    for_each_probe(hash, probes, |bit| {
        let word = &mut words[bit / 64];
        *word = (u64::from_le_bytes(*word) | (1 << (bit % 64))).to_le_bytes();
    });
}

/// Whether every probe is set, on any processor. It does not stop at the first clear bit, because
/// that branch would be mispredicted half the time.
pub(super) fn contains(block: &Block, hash: u64, probes: u32) -> bool {
    let words = block.as_chunks::<8>().0;
    let mut all = 1;
    for_each_probe(hash, probes, |bit| all &= u64::from_le_bytes(words[bit / 64]) >> (bit % 64));
    all == 1
}

/// Sets in `target` every bit that is set in `source`.
pub(super) fn merge(target: &mut [u8], source: &[u8]) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target |= source);
}

pub(super) fn count_ones(block: &Block) -> u32 {
    block.as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word).count_ones()).sum()
}
