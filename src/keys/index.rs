//! A static index over sorted keys that rarely touches the keys themselves.
//!
//! It compares *heads*: eight bytes of a key, taken after a prefix that is known to match. Keys that
//! fall into a few large groups by head, as URLs do by site, are first told apart by a *fork* with
//! one branch for each head. All other keys go in a *tree* of 16-way nodes, whose children are found
//! by arithmetic, and where whole keys are compared only if heads tie.
//!
//! A key's *rank* is its place in the sorted keys. A search takes these steps:
//!
//! 1. Check that the key has the group's prefix. If not, it lies before or after the whole group.
//! 2. If the group is a fork, pick the branch by the key's head, and go on there with step 1.
//! 3. Otherwise descend the group's tree, one node for each level.

use std::ops::Range;

use super::{SortedKeys, SplitKey};
use crate::encoding::Value;
use crate::memory::prefetch;

pub(crate) const FAN_OUT: usize = 16;
const FAN_OUT_BITS: u32 = FAN_OUT.ilog2();
/// Keys fork if there are this many for each head, which keeps forks a small part of the memory.
const MIN_KEYS_PER_BRANCH: usize = 32;
const MAX_FORK_DEPTH: usize = 6;

#[repr(align(128))]
struct Node {
    /// `u64::MAX` past the last key.
    heads: [u64; FAN_OUT - 1],
    /// The length of the prefix that every key reaching this node has.
    skip: usize,
}

/// Neighbouring keys with a common prefix.
#[derive(Default)]
struct Group {
    ranks: Range<usize>,
    prefix_len: usize,
    /// The part of the prefix that no group above has checked, as a range of `prefixes`.
    unchecked: Range<usize>,
    /// A fork's branches. If there are none, the keys are in the tree at `root`.
    branches: Range<usize>,
    root: usize,
}

#[derive(Default)]
pub(crate) struct KeyIndex {
    all: Group,
    branches: Vec<Group>,
    /// The head that leads to each of `branches`.
    branch_heads: Vec<u64>,
    prefixes: Vec<u8>,
    /// The nodes of all trees. Each tree is stored level by level, from its root.
    nodes: Vec<Node>,
    keys: SortedKeys,
}

impl From<SortedKeys> for KeyIndex {
    fn from(mut keys: SortedKeys) -> Self {
        keys.shrink_to_fit();
        let mut index = Self { keys, ..Self::default() };
        index.all = index.add_group(0..index.keys.len(), 0, MAX_FORK_DEPTH);
        index.nodes.shrink_to_fit();
        index
    }
}

impl KeyIndex {
    /// `keys` must not descend.
    pub(crate) fn new(keys: &[&[u8]]) -> Self {
        let mut sorted = SortedKeys::default();
        keys.iter().try_for_each(|key| sorted.push(key)).expect("the keys take under 4 GiB");
        sorted.into()
    }

    fn add_group(&mut self, ranks: Range<usize>, checked_len: usize, forks_left: usize) -> Group {
        let prefix_len = ranks.clone().last().map_or(0, |last| self.keys.common_prefix_len(ranks.start, last));
        let start = self.prefixes.len();
        let first_key = self.keys.get(ranks.start).unwrap_or_default();
        self.prefixes.extend_from_slice(first_key.get(checked_len..prefix_len).unwrap_or_default());
        let unchecked = start..self.prefixes.len();
        let mut group = Group { ranks: ranks.clone(), prefix_len, unchecked, branches: 0..0, root: self.nodes.len() };

        let most_branches = if forks_left > 0 { ranks.len() / MIN_KEYS_PER_BRANCH } else { 0 };
        let head = |rank: usize| self.keys.head(rank, prefix_len);
        let starts = ranks.clone().filter(|&rank| rank == ranks.start || head(rank - 1) != head(rank));
        let starts: Vec<_> = starts.take(most_branches + 1).collect();
        if !(2..=most_branches).contains(&starts.len()) {
            self.add_tree(ranks, prefix_len);
            return group;
        }
        group.branches = self.branches.len()..self.branches.len() + starts.len();
        self.branches.resize_with(group.branches.end, Group::default);
        self.branch_heads.extend(starts.iter().map(|&rank| self.keys.head(rank, prefix_len)));
        for (place, branch) in group.branches.clone().enumerate() {
            let end = starts.get(place + 1).copied().unwrap_or(ranks.end);
            self.branches[branch] = self.add_group(starts[place]..end, prefix_len, forks_left - 1);
        }
        group
    }

    fn add_tree(&mut self, ranks: Range<usize>, prefix_len: usize) {
        for stride in strides(ranks.len()).map(|bits| 1 << bits) {
            for first_rank in (ranks.start..=ranks.end).step_by(stride * FAN_OUT) {
                let rank =
                    |child: usize| (first_rank + child * stride).checked_sub(1).filter(|rank| ranks.contains(rank));
                let bounds = rank(0).zip(rank(FAN_OUT));
                let skip = bounds.map_or(prefix_len, |(low, high)| self.keys.common_prefix_len(low, high));
                let heads =
                    std::array::from_fn(|slot| rank(slot + 1).map_or(u64::MAX, |rank| self.keys.head(rank, skip)));
                self.nodes.push(Node { heads, skip });
            }
        }
    }

    pub(crate) fn key(&self, rank: usize) -> Option<Value> {
        self.keys.get(rank)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let forks = size_of_val(&self.branches[..]) + size_of_val(&self.branch_heads[..]) + self.prefixes.len();
        forks + size_of_val(&self.nodes[..]) + self.keys.memory_bytes()
    }

    /// How many of the keys are at or before `key`. Before the last node is read, `narrowed` is given
    /// the lowest of the [`FAN_OUT`] ranks still possible, so that the caller can prefetch.
    #[inline(always)]
    pub(crate) fn rank(&self, key: &SplitKey<'_>, narrowed: impl Fn(usize)) -> usize {
        let mut group = &self.all;
        loop {
            let unchecked = &self.prefixes[group.unchecked.clone()];
            if !key.has_at(group.prefix_len - unchecked.len(), unchecked) {
                return self.rank_outside(group, key);
            }
            if group.branches.is_empty() {
                return group.ranks.start + self.rank_in_tree(group, key, narrowed);
            }
            let heads = &self.branch_heads[group.branches.clone()];
            let head = key.head(group.prefix_len);
            let branch = heads.partition_point(|&held| held < head);
            if branch == heads.len() {
                return group.ranks.end;
            }
            group = &self.branches[group.branches.start + branch];
            if heads[branch] != head {
                return group.ranks.start;
            }
        }
    }

    /// A key without the group's prefix lies before or after all of the group.
    #[inline(never)]
    fn rank_outside(&self, group: &Group, key: &SplitKey<'_>) -> usize {
        if self.keys.is_at_or_before(group.ranks.start, *key) { group.ranks.end } else { group.ranks.start }
    }

    #[inline(always)]
    fn rank_in_tree(&self, group: &Group, key: &SplitKey<'_>, narrowed: impl Fn(usize)) -> usize {
        let count = group.ranks.end - group.ranks.start;
        // `level_start` is the first node of the current level, and `position` counts from there.
        let mut level_start = group.root;
        let mut position = 0;
        for bits in strides(count) {
            let node = &self.nodes[level_start + position];
            prefetch(&node.heads[0]);
            position *= FAN_OUT;
            if bits == 0 {
                narrowed(group.ranks.start + position);
            }
            let head = key.head(node.skip);
            // A binary search without branches: the heads of random keys are unpredictable.
            let mut child = 0;
            for half in [8, 4, 2, 1] {
                child = std::hint::select_unpredictable(node.heads[child + half - 1] < head, child + half, child);
            }
            position += child;
            if node.heads.get(child) == Some(&head) {
                position += self.break_tie(group, key, &node.heads[child..], position, bits);
            }
            level_start += (count >> bits >> FAN_OUT_BITS) + 1;
        }
        position
    }

    /// How many of the node's keys whose head is `heads[0]` are at or before `key`.
    #[inline(never)]
    fn break_tie(&self, group: &Group, key: &SplitKey<'_>, heads: &[u64], position: usize, bits: u32) -> usize {
        let tied = heads.iter().take_while(|&&head| head == heads[0]).count();
        let (mut low, mut high) = (0, tied.min((group.ranks.len() >> bits) - position));
        while low < high {
            let middle = (low + high) / 2;
            let rank = group.ranks.start + ((position + middle + 1) << bits) - 1;
            if self.keys.is_at_or_before(rank, *key) { low = middle + 1 } else { high = middle }
        }
        low
    }
}

/// For each level of a tree of `count` keys, from the root down, the log of the distance in rank
/// between the keys that its nodes hold.
#[inline(always)]
fn strides(count: usize) -> impl Iterator<Item = u32> {
    (0..(usize::BITS - count.leading_zeros()).div_ceil(FAN_OUT_BITS)).rev().map(|height| height * FAN_OUT_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::tests::awkward_key;

    /// Few choices at each of several places, with long or no fixed text between.
    fn path(rng: &mut fastrand::Rng) -> Vec<u8> {
        let parts: [&[u8]; 5] =
            [b"", b"\0\0\0\0\0\0\0\0\0", b"\xff\xff\xff\xff\xff\xff\xff\xff/", b"customers/", b"customers/old/"];
        let mut key: Vec<u8> = (0..3).flat_map(|_| parts[rng.usize(..parts.len())]).copied().collect();
        key.extend((0..rng.usize(..4)).map(|_| [0, 1, 0xff][rng.usize(..3)]));
        key
    }

    /// Returns how many branches the indexes had.
    fn check_ranks(draw: fn(&mut fastrand::Rng) -> Vec<u8>) -> usize {
        let mut rng = fastrand::Rng::with_seed(3);
        let branch_counts = [0, 1, 2, 15, 16, 17, 255, 256, 257, 5_000].map(|count| {
            let mut keys: Vec<_> = (0..count).map(|_| draw(&mut rng)).collect();
            keys.sort();
            let index = KeyIndex::new(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
            let nearby = |_| {
                let mut key = draw(&mut rng);
                key.truncate(rng.usize(..2 * key.len() + 1));
                if let Some(byte) = key.get_mut(rng.usize(..64)) {
                    *byte = rng.u8(..);
                }
                key
            };
            for key in (0..5_000).map(nearby).chain(keys.clone()) {
                assert_eq!(index.rank(&SplitKey::new(&key), |_| {}), keys.partition_point(|held| *held <= key));
            }
            assert!(keys.iter().enumerate().all(|(rank, key)| index.key(rank).unwrap() == key));
            index.branches.len()
        });
        branch_counts.iter().sum()
    }

    #[test]
    fn rank_agrees_with_a_binary_search() {
        check_ranks(awkward_key);
        assert!(check_ranks(path) > 20, "keys with few heads fork");
    }
}
