//! A static search tree over sorted keys that rarely touches the keys themselves.
//!
//! Nodes are 16-way and hold eight bytes of each of their keys, taken after the prefix that every
//! key reaching the node must have. Children are found by arithmetic. Whole keys are compared only
//! where those eight bytes tie.

use super::{SplitKey, common_prefix_len, head};
use crate::memory::prefetch;

pub(crate) const FAN_OUT: usize = 16;

#[repr(align(128))]
struct Node {
    /// `u64::MAX` past the last key.
    heads: [u64; FAN_OUT - 1],
    skip: usize,
}

struct Level {
    first_node: usize,
    /// The distance between the keys that this level's nodes hold.
    stride: usize,
}

pub(crate) struct KeyIndex {
    /// The keys of the inner nodes, then those of the leaves, so that the former stay in the
    /// processor's cache. The one at place `p` is `bytes[edges[p]..edges[p + 1]]`.
    bytes: Vec<u8>,
    edges: Vec<usize>,
    /// What all keys start with.
    prefix: Vec<u8>,
    nodes: Vec<Node>,
    /// From the root down.
    levels: Vec<Level>,
}

impl KeyIndex {
    /// `keys` must not descend.
    pub(crate) fn new(keys: &[&[u8]]) -> Self {
        let mut placed = keys.to_vec();
        keys.iter().enumerate().for_each(|(index, key)| placed[place(index, keys.len())] = key);
        let mut edges = Vec::with_capacity(keys.len() + 1);
        edges.push(0);
        placed.iter().for_each(|key| edges.push(edges[edges.len() - 1] + key.len()));
        let prefix = match (keys.first(), keys.last()) {
            (Some(first), Some(last)) => first[..common_prefix_len(first, last)].to_vec(),
            _ => Vec::new(),
        };
        let depth = keys.len().checked_ilog(FAN_OUT).map_or(0, |levels| levels + 1);
        let (mut nodes, mut levels) = (Vec::with_capacity(keys.len() / (FAN_OUT - 1) + depth as usize), Vec::new());
        for stride in (0..depth).rev().map(|height| FAN_OUT.pow(height)) {
            levels.push(Level { first_node: nodes.len(), stride });
            for first_rank in (0..=keys.len()).step_by(stride * FAN_OUT) {
                let key = |child: usize| keys.get((first_rank + child * stride).wrapping_sub(1));
                let skip = key(0).zip(key(FAN_OUT)).map_or(prefix.len(), |(low, high)| common_prefix_len(low, high));
                let heads = std::array::from_fn(|slot| key(slot + 1).map_or(u64::MAX, |key| head(key, skip)));
                nodes.push(Node { heads, skip });
            }
        }
        Self { bytes: placed.concat(), edges, prefix, nodes, levels }
    }

    pub(crate) fn len(&self) -> usize {
        self.edges.len() - 1
    }

    #[inline]
    pub(crate) fn key(&self, index: usize) -> Option<&[u8]> {
        let place = (index < self.len()).then(|| place(index, self.len()))?;
        Some(&self.bytes[self.edges[place]..self.edges[place + 1]])
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.edges[..]) + size_of_val(&self.nodes[..])
    }

    /// How many of the keys are at or before `key`. Before each node is read, `narrowed` hears the
    /// lowest rank and the number of ranks still possible, so that the caller can prefetch.
    #[inline(always)]
    pub(crate) fn rank(&self, key: SplitKey<'_>, narrowed: impl Fn(usize, usize)) -> usize {
        let prefix = SplitKey::new(&self.prefix);
        if prefix.first.is_some()
            && (key.first != prefix.first || !(prefix.rest.is_empty() || key.rest.starts_with(prefix.rest)))
        {
            return if key < prefix { 0 } else { self.len() };
        }
        let mut position = 0;
        for level in &self.levels {
            let node = &self.nodes[level.first_node + position];
            prefetch(&node.heads[0]);
            narrowed(position * FAN_OUT * level.stride, FAN_OUT * level.stride);
            let head = key.head(node.skip);
            // A binary search without branches: the heads of random keys are unpredictable.
            let mut child = 0;
            for half in [8, 4, 2, 1] {
                child = std::hint::select_unpredictable(node.heads[child + half - 1] < head, child + half, child);
            }
            if node.heads.get(child) == Some(&head) {
                child += self.break_tie(key, &node.heads[child..], position * FAN_OUT + child, level.stride);
            }
            position = position * FAN_OUT + child;
        }
        position
    }

    /// How many of the keys whose head is `heads[0]` are at or before `key`.
    #[inline(never)]
    fn break_tie(&self, key: SplitKey<'_>, heads: &[u64], position: usize, stride: usize) -> usize {
        let mut tied: [&[u8]; FAN_OUT - 1] = Default::default();
        let held = (1..)
            .zip(heads)
            .take_while(|(_, head)| **head == heads[0])
            .map_while(|(step, _)| self.key((position + step) * stride - 1));
        let mut count = 0;
        for (slot, held) in tied.iter_mut().zip(held) {
            held.last().into_iter().for_each(prefetch);
            (*slot, count) = (held, count + 1);
        }
        tied[..count].partition_point(|held| SplitKey::new(held) <= key)
    }
}

/// Where key `index` of `count` is kept.
#[inline(always)]
fn place(index: usize, count: usize) -> usize {
    let inner_so_far = (index + 1) / FAN_OUT;
    if (index + 1).is_multiple_of(FAN_OUT) { inner_so_far - 1 } else { count / FAN_OUT + index - inner_so_far }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::tests::awkward_key;

    #[test]
    fn rank_agrees_with_a_binary_search() {
        let mut rng = fastrand::Rng::with_seed(3);
        for count in [0, 1, 2, 15, 16, 17, 255, 256, 257, 5_000] {
            let mut keys: Vec<_> = (0..count).map(|_| awkward_key(&mut rng)).collect();
            keys.sort();
            let index = KeyIndex::new(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
            for key in (0..3_000).map(|_| awkward_key(&mut rng)).chain(keys.clone()) {
                assert_eq!(index.rank(SplitKey::new(&key), |_, _| {}), keys.partition_point(|held| *held <= key));
            }
        }
    }
}
