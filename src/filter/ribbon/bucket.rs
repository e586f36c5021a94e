//! Buckets of 128 slots, and the two-bit codes that say which of their keys are bumped.
//!
//! A code picks a threshold. Keys that start in the bucket below that threshold are bumped. The
//! thresholds cut a bucket into three *zones*, so code `n` means that the first `n` zones are bumped.

use super::equation::BLOCK_SLOTS;

pub(super) const BUCKET_SLOTS: usize = 128;
pub(super) const BUCKET_BLOCKS: usize = BUCKET_SLOTS / BLOCK_SLOTS;
pub(super) const CODE_BITS: usize = 2;
pub(super) const ZONES: usize = 3;

const CODES_PER_BYTE: usize = 8 / CODE_BITS;
const THRESHOLDS: [u8; ZONES + 1] = [0, 18, 40, BUCKET_SLOTS as u8];

/// The bytes that the codes of this many buckets take.
pub(super) fn code_bytes(buckets: usize) -> usize {
    buckets.div_ceil(CODES_PER_BYTE)
}

/// The zone of its bucket that a slot lies in.
#[inline(always)]
pub(super) fn zone_of(slot: usize) -> usize {
    let offset = slot % BUCKET_SLOTS;
    THRESHOLDS[1..ZONES].iter().filter(|&&threshold| offset >= threshold.into()).count()
}

/// Which byte of the codes covers a slot.
#[inline(always)]
pub(super) fn code_index(slot: usize) -> usize {
    slot / BUCKET_SLOTS / CODES_PER_BYTE
}

/// How many leading slots of `slot`'s bucket have their keys bumped, given the byte at [`code_index`].
#[inline(always)]
pub(super) fn threshold(code_byte: u8, slot: usize) -> usize {
    let position = slot / BUCKET_SLOTS % CODES_PER_BYTE;
    let code = (usize::from(code_byte) >> (position * CODE_BITS)) % THRESHOLDS.len();
    // A shift vectorizes where indexing the array would not.
    (u32::from_le_bytes(THRESHOLDS) as usize >> (code * 8)) & 0xFF
}

/// Whether the keys that start at `slot` are bumped, given the byte at [`code_index`].
#[inline(always)]
pub(super) fn is_bumped_by(code_byte: u8, slot: usize) -> bool {
    slot % BUCKET_SLOTS < threshold(code_byte, slot)
}

/// Whether the keys that start at `slot` are bumped.
#[inline(always)]
pub(super) fn is_bumped(codes: &[u8], slot: usize) -> bool {
    is_bumped_by(codes[code_index(slot)], slot)
}

/// The codes of a filter that is being built, in the order of their buckets.
#[derive(Default)]
pub(super) struct Codes {
    bytes: Vec<u8>,
    buckets: usize,
}

impl Codes {
    #[inline]
    pub(super) fn push(&mut self, bumped_zones: usize) {
        debug_assert!(bumped_zones <= ZONES);
        let position = self.buckets % CODES_PER_BYTE;
        if position == 0 {
            self.bytes.push(0);
        }
        self.bytes[self.buckets / CODES_PER_BYTE] |= (bumped_zones as u8) << (position * CODE_BITS);
        self.buckets += 1;
    }

    /// The slots of all the buckets so far, which is where the next bucket or layer begins.
    pub(super) fn slots(&self) -> usize {
        self.buckets * BUCKET_SLOTS
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}
