//! Sorting a batch of keys as integers, eleven bytes at a time, so that comparisons follow no pointers.

use super::packed::Packed;

const HEAD_BYTES: usize = 11;
/// Marks, in place of a length, a key that equals the one before it.
const REPEAT: u128 = 0xff << 32;

/// From the top: eleven bytes of the key, how many remain (12 for "more"), and the key's index.
fn entry(rest: &[u8], index: u32) -> u128 {
    let mut bytes = [0; 16];
    match rest.first_chunk::<HEAD_BYTES>() {
        Some(head) => bytes[..HEAD_BYTES].copy_from_slice(head),
        None => bytes[..rest.len()].copy_from_slice(rest),
    }
    bytes[HEAD_BYTES] = rest.len().min(HEAD_BYTES + 1) as u8;
    u128::from_be_bytes(bytes) | u128::from(index)
}

fn shared_prefix_length(keys: &Packed) -> usize {
    let mut keys = (0..keys.len()).map(|index| keys.get(index));
    let first = keys.next().unwrap_or_default();
    keys.fold(first.len(), |length, key| first[..length].iter().zip(key).take_while(|(a, b)| a == b).count())
}

/// The indexes of `keys` in key order. Equal keys keep their order; if `distinct`, only the first of them is given.
pub fn order(keys: &Packed, distinct: bool) -> Vec<u32> {
    let mut entries: Vec<u128> = (0..keys.len() as u128).collect();
    let mut unsorted = vec![(&mut entries[..], shared_prefix_length(keys))];
    while let Some((group, depth)) = unsorted.pop() {
        for slot in group.iter_mut() {
            let index = *slot as u32;
            *slot = entry(&keys.get(index as usize)[depth..], index);
        }
        group.sort_unstable();
        for tie in group.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|tie| tie.len() > 1) {
            if usize::from((tie[0] >> 32) as u8) > HEAD_BYTES {
                unsorted.push((tie, depth + HEAD_BYTES));
            } else if distinct {
                tie[1..].iter_mut().for_each(|entry| *entry |= REPEAT);
            }
        }
    }
    entries.iter().filter(|&entry| entry & REPEAT != REPEAT).map(|&entry| entry as u32).collect()
}
