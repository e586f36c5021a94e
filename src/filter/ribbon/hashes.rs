//! Collecting and sorting hashes in little more than their own eight bytes each.
//!
//! One growing vector would hold up to three times its content while it moves to a larger
//! allocation. So hashes are spread over many vectors by their top bits, and each grows in small
//! steps. Sorting each vector then sorts the whole.

const PARTITION_BITS: u32 = 8;
/// A full partition grows by its length divided by this.
const GROWTH_DIVISOR: usize = 8;
const MIN_GROWTH: usize = 8;

/// Hashes in any order, with repeats.
#[derive(Clone)]
pub(in crate::filter) struct HashCollector {
    partitions: Vec<Vec<u64>>,
}

impl HashCollector {
    pub(in crate::filter) fn new() -> Self {
        Self { partitions: vec![Vec::new(); 1 << PARTITION_BITS] }
    }

    #[inline]
    pub(in crate::filter) fn push(&mut self, hash: u64) {
        let top_bits = hash >> (u64::BITS - PARTITION_BITS);
        let partition = &mut self.partitions[top_bits as usize];
        if partition.len() == partition.capacity() {
            partition.reserve_exact((partition.len() / GROWTH_DIVISOR).max(MIN_GROWTH));
        }
        partition.push(hash);
    }

    pub(super) fn into_sorted(mut self) -> SortedHashes {
        for partition in &mut self.partitions {
            partition.sort_unstable();
            partition.dedup();
            partition.shrink_to_fit();
        }
        SortedHashes { partitions: self.partitions }
    }
}

/// Distinct hashes in ascending order, which is also the order of their starts in a bumping layer.
pub(super) struct SortedHashes {
    partitions: Vec<Vec<u64>>,
}

impl SortedHashes {
    pub(super) fn len(&self) -> usize {
        self.partitions.iter().map(Vec::len).sum()
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.partitions.iter().flatten().copied()
    }
}
