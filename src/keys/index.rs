//! A static search tree over sorted keys that rarely touches the keys themselves.
//!
//! Nodes are 16-way and hold eight bytes of each of their keys, taken after the prefix that every
//! key reaching the node must have. Children are found by arithmetic. Whole keys are compared only
//! where those eight bytes tie.

use super::{common_prefix_len, head};

const FAN_OUT: usize = 16;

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
    bytes: Vec<u8>,
    /// Key `i` is `bytes[edges[i]..edges[i + 1]]`.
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
        let mut edges = Vec::with_capacity(keys.len() + 1);
        edges.push(0);
        keys.iter().for_each(|key| edges.push(edges[edges.len() - 1] + key.len()));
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
        Self { bytes: keys.concat(), edges, prefix, nodes, levels }
    }

    pub(crate) fn len(&self) -> usize {
        self.edges.len() - 1
    }

    pub(crate) fn key(&self, index: usize) -> Option<&[u8]> {
        Some(&self.bytes[*self.edges.get(index)?..*self.edges.get(index + 1)?])
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.edges[..]) + size_of_val(&self.nodes[..])
    }

    /// How many of the keys are at or before `key`.
    #[inline(always)]
    pub(crate) fn rank(&self, key: &[u8]) -> usize {
        let has_prefix = match *self.prefix {
            [space] => key.first() == Some(&space),
            _ => key.starts_with(&self.prefix),
        };
        if !has_prefix {
            return if *key < *self.prefix { 0 } else { self.len() };
        }
        let mut position = 0;
        for level in &self.levels {
            let node = &self.nodes[level.first_node + position];
            let head = head(key, node.skip);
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
    fn break_tie(&self, key: &[u8], heads: &[u64], position: usize, stride: usize) -> usize {
        const STEPS: [usize; FAN_OUT - 1] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        let tied = heads.iter().take_while(|&&head| head == heads[0]).count();
        STEPS[..tied].partition_point(|step| self.key((position + step) * stride - 1).is_some_and(|held| held <= key))
    }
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
                assert_eq!(index.rank(&key), keys.partition_point(|held| *held <= key));
            }
        }
    }
}
