//! The stored form of a Bloom filter, plain or counting. Its header in the [envelope](super::envelope) is:
//!
//! ```text
//! probes: u16 | blocks: u64
//! ```

use super::block::MAX_PROBES;
use super::envelope::Format;
use crate::error::Result;

const HEADER_BYTES: usize = size_of::<u16>() + size_of::<u64>();

pub(super) fn encode(format: Format, block_bytes: usize, probes: u32, payload: &[u8]) -> Vec<u8> {
    let blocks = (payload.len() / block_bytes) as u64;
    let header = [&(probes as u16).to_le_bytes()[..], &blocks.to_le_bytes()].concat();
    format.encode(&header, payload)
}

/// Returns the probes and the payload, which is one or more whole blocks.
pub(super) fn decode(format: Format, block_bytes: usize, bytes: &[u8]) -> Result<(u32, &[u8])> {
    let (&[probes_low, probes_high, blocks @ ..], payload) = format.decode::<HEADER_BYTES>(bytes)?;
    let probes = u32::from(u16::from_le_bytes([probes_low, probes_high]));
    let blocks = u64::from_le_bytes(blocks);
    if !(1..=MAX_PROBES).contains(&probes) {
        return Err(format.corrupt(format_args!("its header says {probes} probes")));
    }
    if blocks == 0 || blocks.checked_mul(block_bytes as u64) != Some(payload.len() as u64) {
        return Err(format.corrupt(format_args!("its header says {blocks} blocks, and {} bytes follow", payload.len())));
    }
    Ok((probes, payload))
}
