//! Makes a data block from entries in ascending order.
//!
//! Invariant: an entry shares with its base all that their keys have in common, which the search relies on.

use super::block::{Base, LARGE_BLOCK_BYTES, restart_head};
use crate::encoding::put_varint;
use crate::keys::{common_prefix_len, head};

/// With this, a group has two rows of 100 bytes, or about thirty words.
pub(super) const RESTART_SPACING: usize = 12;
/// Restarts are taken to cost no less, since a very short group is about as quick to walk as to skip.
const MIN_RESTART_COST: usize = 12;
/// A head and an offset.
const RESTART_BYTES: usize = 6;

struct Restart {
    shared: usize,
    next_bytes: u64,
    offset: u16,
}

pub(super) struct BlockBuilder {
    restart_spacing: usize,
    entries: Vec<u8>,
    count: usize,
    restarts: Vec<Restart>,
    first: Base,
    /// Where the first entry ends.
    first_end: usize,
    last: Base,
    /// It stays when the block is finished.
    last_key: Vec<u8>,
    /// What all keys so far have in common.
    shared_by_all: usize,
    group_start: usize,
}

impl BlockBuilder {
    pub(super) fn new() -> Self {
        Self::with_restart_spacing(RESTART_SPACING)
    }

    /// Each group is at least `restart_spacing` times as long as what the next restart adds to the block.
    pub(super) fn with_restart_spacing(restart_spacing: usize) -> Self {
        Self {
            restart_spacing,
            entries: Vec::new(),
            count: 0,
            restarts: Vec::new(),
            first: Base::NONE,
            first_end: 0,
            last: Base::NONE,
            last_key: Vec::new(),
            shared_by_all: 0,
            group_start: 0,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// About the size of the block so far.
    pub(super) fn len(&self) -> usize {
        self.entries.len() + RESTART_BYTES * self.restarts.len()
    }

    pub(super) fn first_key_len(&self) -> usize {
        self.first.key_len
    }

    pub(super) fn last_key(&self) -> &[u8] {
        &self.last_key
    }

    pub(super) fn add(&mut self, key: &[u8], tag: u8, body: &[u8]) {
        self.add_sharing(common_prefix_len(&self.last_key, key), key, tag, body);
    }

    /// For a caller that knows how much `key` has in `common` with the last key.
    #[inline]
    pub(super) fn add_sharing(&mut self, common: usize, key: &[u8], tag: u8, body: &[u8]) {
        self.last_key.truncate(common);
        self.last_key.extend_from_slice(&key[common..]);
        let entry = Base { key_len: key.len(), tag, body_len: body.len() };
        if self.count == 0 {
            self.put_entry(Base::NONE, key, 0, tag, body);
            self.first = entry;
            self.first_end = self.entries.len();
            self.shared_by_all = key.len();
        } else {
            self.shared_by_all = self.shared_by_all.min(common);
            let (base, shared) =
                if self.restart(common, key) { (self.first, self.shared_by_all) } else { (self.last, common) };
            self.put_entry(base, key, shared, tag, body);
        }
        self.last = entry;
        self.count += 1;
    }

    /// Begins a new group if one is due, and returns whether it has.
    #[inline]
    fn restart(&mut self, common: usize, key: &[u8]) -> bool {
        let shared = self.shared_by_all;
        let cost = RESTART_BYTES + common - shared;
        let least_len = self.restart_spacing * cost.max(MIN_RESTART_COST);
        let is_due = self.entries.len() - self.group_start >= least_len && self.restarts.len() < u8::MAX.into();
        let Some(offset) = u16::try_from(self.entries.len() - self.first_end).ok().filter(|_| is_due) else {
            return false;
        };
        self.restarts.push(Restart { shared, next_bytes: head(key, shared), offset });
        self.group_start = self.entries.len();
        true
    }

    #[inline]
    fn put_entry(&mut self, base: Base, key: &[u8], shared: usize, tag: u8, body: &[u8]) {
        let (has_tag, has_body_len) = (tag != base.tag, body.len() != base.body_len);
        put_varint(&mut self.entries, (base.key_len - shared) as u64 * 2 + u64::from(has_tag));
        put_varint(&mut self.entries, (key.len() - shared) as u64 * 2 + u64::from(has_body_len));
        if has_tag {
            self.entries.push(tag);
        }
        if has_body_len {
            put_varint(&mut self.entries, body.len() as u64);
        }
        self.entries.extend_from_slice(&key[shared..]);
        self.entries.extend_from_slice(body);
    }

    /// Puts the block in `out`, and starts an empty one.
    pub(super) fn finish(&mut self, out: &mut Vec<u8>) {
        let prefix_len = self.restarts.last().map_or(0, |last| last.shared.min(u16::MAX.into()));
        out.clear();
        let is_large = self.len() > LARGE_BLOCK_BYTES;
        if !is_large {
            out.reserve_exact(3 + self.len());
        }
        out.push(self.restarts.len() as u8);
        out.extend((prefix_len as u16).to_le_bytes());
        for restart in &self.restarts {
            out.extend(restart_head(prefix_len, restart.shared, restart.next_bytes).to_le_bytes());
        }
        for restart in self.restarts.drain(..) {
            out.extend(restart.offset.to_le_bytes());
        }
        if is_large {
            self.entries.reserve_exact(out.len());
            self.entries.splice(..0, out.drain(..));
            *out = std::mem::take(&mut self.entries);
        } else {
            out.append(&mut self.entries);
        }
        self.count = 0;
        self.group_start = 0;
    }
}
