//! Sorting keys that lie scattered in memory, eight bytes at a time.
//!
//! 1. Skip the prefix that all keys of a group share, and copy the next eight bytes of each, its *head*.
//! 2. Sort the group by head and length, as integers, so that no comparison reads a key.
//! 3. Keys that tie and end within their heads are equal, and the newest is kept. Other ties form a
//!    new group, which is sorted by its later bytes.

use crate::keys::{common_prefix_len, head};
use crate::memory::MappedVec;

/// How many keys ahead of their use keys are fetched.
const LOOKAHEAD_KEYS: usize = 16;

/// A position, and the part of its key that it is being sorted by.
#[derive(Clone, Copy)]
struct Item {
    head: u64,
    position: u32,
    /// The key's length, capped just past the head: it orders keys that differ by trailing zeros.
    len: u32,
}

/// The positions in the order of their keys, with only the highest position of each key. `prefetch` is given a position and
/// how far into its key the sort will read next.
pub(super) fn newest_in_key_order<'a>(
    positions: impl Iterator<Item = u32>,
    key_at: impl Fn(u32) -> &'a [u8],
    prefetch: impl Fn(u32, usize),
) -> Vec<u32> {
    let mut items: MappedVec<_> = positions.map(|position| Item { head: 0, position, len: 0 }).collect();
    let mut sorted = Vec::with_capacity(items.len());
    // Groups that agree in their first `depth` bytes, innermost last, each with its part still to do.
    let mut groups = vec![(0..items.len(), sort_by_head(&mut items, 0, &key_at, &prefetch))];
    while let Some((rest, depth)) = groups.last_mut() {
        let Some(&first) = items[rest.clone()].first() else {
            groups.pop();
            continue;
        };
        let count =
            items[rest.clone()].iter().take_while(|item| (item.head, item.len) == (first.head, first.len)).count();
        let tied = rest.start..rest.start + count;
        rest.start = tied.end;
        if count == 1 || first.len as usize <= *depth {
            sorted.extend(items[tied].iter().map(|item| item.position).max());
        } else {
            let depth = sort_by_head(&mut items[tied.clone()], *depth, &key_at, &prefetch);
            groups.push((tied, depth));
        }
    }
    sorted
}

/// Sorts by the first eight bytes past `depth` and past all that the keys share. Returns where
/// those bytes end.
fn sort_by_head<'a>(
    items: &mut [Item],
    depth: usize,
    key_at: &impl Fn(u32) -> &'a [u8],
    prefetch: &impl Fn(u32, usize),
) -> usize {
    let key_of = |items: &[Item], place: usize| {
        items.get(place + LOOKAHEAD_KEYS).inspect(|ahead| prefetch(ahead.position, depth));
        key_at(items[place].position)
    };
    let mut shared = items.first().map_or(&[][..], |first| &key_at(first.position)[depth..]);
    for place in 1..items.len() {
        if shared.is_empty() {
            break;
        }
        shared = &shared[..common_prefix_len(shared, &key_of(items, place)[depth..])];
    }
    let skip = depth + shared.len();
    for place in 0..items.len() {
        let key = key_of(items, place);
        items[place].head = head(key, skip);
        items[place].len = key.len().min(skip + 9) as u32;
    }
    items.sort_unstable_by_key(|item| u128::from(item.head) << 64 | u128::from(item.len));
    skip + 8
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::keys::tests::awkward_key;

    #[test]
    fn keeps_the_last_of_each_key_in_order() {
        let mut rng = fastrand::Rng::with_seed(4);
        for count in [0, 1, 2, 50, 20_000] {
            let keys: Vec<_> = (0..count).map(|_| awkward_key(&mut rng)).collect();
            let expected: Vec<u32> = keys.iter().zip(0..).collect::<BTreeMap<_, _>>().into_values().collect();
            assert_eq!(newest_in_key_order(0..count, |position| &keys[position as usize], |_, _| {}), expected);
        }
    }
}
