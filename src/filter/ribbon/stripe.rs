//! Testing a *stripe*: eight neighbouring columns of a standalone filter, in both of a key's blocks.
//!
//! A stripe may reach past its block's columns or past the filter's end. Those bits are ignored.

use crate::filter::cpu::{Kernel, STRIPE_BYTES, STRIPE_COLUMNS, Stripe};

/// Whether a stripe's parities equal the fingerprint in those of its columns that the key has.
#[inline(always)]
pub(super) fn matches(parities: u8, fingerprint: u64, first_column: usize, columns: u8) -> bool {
    let mismatches = parities ^ (fingerprint >> first_column) as u8;
    let columns_in_stripe = columns.saturating_sub(first_column as u8).min(STRIPE_COLUMNS as u8);
    let column_mask = (1u32 << columns_in_stripe) - 1;
    u32::from(mismatches) & column_mask == 0
}

/// For each column of the stripes at two offsets, the XOR of the masked slots.
///
/// The masks are borrowed so that vector code can load them straight from memory.
#[inline(always)]
pub(super) fn parities(kernel: Kernel, bytes: &[u8], offsets: [usize; 2], masks: [&u64; 2]) -> u8 {
    let stripe_at = |offset: usize| {
        let last_offset = bytes.len().checked_sub(STRIPE_BYTES)?;
        if offset <= last_offset { bytes[offset..].first_chunk() } else { None }
    };
    match (stripe_at(offsets[0]), stripe_at(offsets[1])) {
        (Some(first), Some(second)) => kernel.parities([first, second], [*masks[0], *masks[1]]),
        _ => parities_near_end(bytes, offsets[0], offsets[1], masks[0], masks[1]),
    }
}

/// The arguments are not arrays, which the usual path would have to build in memory for nothing.
#[cold]
#[inline(never)]
fn parities_near_end(bytes: &[u8], first: usize, second: usize, first_mask: &u64, second_mask: &u64) -> u8 {
    let stripes = [&padded_stripe(bytes, first), &padded_stripe(bytes, second)];
    Kernel::PORTABLE.parities(stripes, [*first_mask, *second_mask])
}

/// A stripe that reaches past the end of the filter, filled up with zeros.
fn padded_stripe(bytes: &[u8], offset: usize) -> Stripe {
    let rest = bytes.get(offset..).unwrap_or_default();
    let len = rest.len().min(STRIPE_BYTES);
    let mut stripe = [0; STRIPE_BYTES];
    stripe[..len].copy_from_slice(&rest[..len]);
    stripe
}
