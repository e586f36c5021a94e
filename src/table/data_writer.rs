//! Makes a table's data blocks and its index, as bytes for the file.
//!
//! 1. Add entries to a block until it is full, or the keyspace changes.
//! 2. Pack the block, append it to the pending bytes, and add it to the index.
//! 3. Keep the first blocks as samples. Once there are enough, or the table ends, try to train a
//!    dictionary on them. If that succeeds, start again with the dictionary, and pack them anew.
//!
//! Invariant: no byte leaves for the file until step 3 is over.

use super::block::{BLOCK_BYTES, LARGE_BLOCK_BYTES};
use super::block_builder::{BlockBuilder, RESTART_SPACING};
use super::index::{BLOCKS_PER_SAMPLE, BlockSummary, IndexBuilder, MAX_SAMPLE_EXTRA_BYTES};
use super::packed::{Form, Packed};
use super::packer::Packer;
use crate::compression::{Compression, DictionaryCompressor, have_much_in_common, train_dictionary};
use crate::encoding::{Entry, Kind};
use crate::keys::{KeyspaceId, common_prefix_len};

const MAX_SAMPLE_BYTES: u64 = 2 << 20;
/// After this much, sampling ends early if the blocks have little in common.
const PROBED_SAMPLE_BYTES: u64 = 256 << 10;

/// Holds a usual block whole.
const PIECE_BYTES: usize = BLOCK_BYTES + 256;

struct BlockLimits {
    bytes: usize,
    /// Decompressing takes time by the entry more than by the byte, so blocks of short rows are smaller.
    entries: usize,
    /// As in [`BlockBuilder::with_restart_spacing`].
    restart_spacing: usize,
}

const USUAL_LIMITS: BlockLimits = BlockLimits { bytes: BLOCK_BYTES, entries: 192, restart_spacing: RESTART_SPACING };
/// zstd is chosen for size more than for speed.
const ZSTD_LIMITS: BlockLimits =
    BlockLimits { bytes: 4 * BLOCK_BYTES, entries: 512, restart_spacing: 4 * RESTART_SPACING };

pub(super) struct DataWriter {
    compression: Compression,
    limits: BlockLimits,
    salt: u64,
    builder: BlockBuilder,
    /// Of the block being built.
    summary: BlockSummary,
    block_number: usize,
    /// The length of its keyspace's id.
    id_len: usize,
    block: Vec<u8>,
    packer: Packer,
    /// `None` once step 3 is over.
    samples: Option<Vec<(Vec<u8>, BlockSummary)>>,
    sample_bytes: u64,
    max_sample_bytes: u64,
    pub(super) index: IndexBuilder,
    /// The bytes that have not left for the file.
    pub(super) pending: Vec<u8>,
    /// The size of the finished blocks.
    pub(super) len: u64,
    /// The stored size of the largest block that has one entry only.
    pub(super) largest_lone_block_bytes: u64,
}

impl DataWriter {
    pub(super) fn new(compression: Compression, max_sample_bytes: u64, salt: u64) -> Self {
        let limits = if compression == Compression::Zstd { ZSTD_LIMITS } else { USUAL_LIMITS };
        Self {
            compression,
            salt,
            builder: BlockBuilder::with_restart_spacing(limits.restart_spacing),
            limits,
            summary: BlockSummary::default(),
            block_number: 0,
            id_len: 0,
            block: Vec::new(),
            packer: Packer::new(compression, None),
            samples: (compression != Compression::None).then(Vec::new),
            sample_bytes: 0,
            max_sample_bytes: max_sample_bytes.min(MAX_SAMPLE_BYTES),
            index: IndexBuilder::new(&[]),
            pending: Vec::new(),
            len: 0,
            largest_lone_block_bytes: 0,
        }
    }

    pub(super) fn last_key(&self) -> &[u8] {
        self.builder.last_key()
    }

    /// How many of the pending bytes may leave for the file.
    pub(super) fn final_len(&self) -> usize {
        if self.samples.is_some() { 0 } else { self.pending.len() }
    }

    #[inline]
    pub(super) fn add(&mut self, entry: Entry<'_>) {
        let common = common_prefix_len(self.builder.last_key(), entry.key);
        // With blocks of its own, even the smallest keyspace can be measured from the index.
        if self.builder.count() == 0 || common < self.id_len || !self.fits(entry.encoded_len() - common) {
            self.start_block(entry.key, common);
        }
        self.builder.add_sharing(common, entry.key, entry.kind as u8, entry.body);
        self.summary.entry_count += 1;
        self.summary.tombstone_count += u64::from(entry.kind == Kind::Delete);
        self.summary.separated_bytes += entry.separated_bytes();
    }

    fn fits(&self, entry_len: usize) -> bool {
        // Each block stores its first key whole, so a long one needs more rows to share the cost.
        let limit = self.limits.bytes.max(self.builder.first_key_len() * 3 / 2);
        self.builder.count() < self.limits.entries && self.builder.len() + entry_len <= limit
    }

    #[inline(never)]
    fn start_block(&mut self, key: &[u8], common: usize) {
        self.id_len = KeyspaceId::split(key).map_or(0, |(_, user_key)| key.len() - user_key.len());
        if self.builder.count() > 0 {
            self.finish_block();
            // The separator is the shortest prefix of this key that sorts after the last one, with its keyspace.
            let shortest = self.id_len.max(common + 1);
            self.block_number += 1;
            let is_due = self.block_number.is_multiple_of(BLOCKS_PER_SAMPLE) || common < self.id_len;
            let is_sample = is_due && key.len() <= shortest + MAX_SAMPLE_EXTRA_BYTES;
            self.summary.separator.extend(key.iter().take(if is_sample { key.len() } else { shortest }));
        }
    }

    fn finish_block(&mut self) {
        let (mut block, summary) = (std::mem::take(&mut self.block), std::mem::take(&mut self.summary));
        self.builder.finish(&mut block);
        if block.len() > LARGE_BLOCK_BYTES {
            // It is kept neither as a sample nor as a buffer.
            self.end_sampling();
            return self.append_block(&block, &summary);
        }
        self.append_block(&block, &summary);
        let Some(samples) = &mut self.samples else {
            self.block = block;
            return;
        };
        let was_probed = self.sample_bytes >= PROBED_SAMPLE_BYTES;
        self.sample_bytes += block.len() as u64;
        samples.push((block, summary));
        if self.sample_bytes >= self.max_sample_bytes {
            self.end_sampling();
        } else if !was_probed && self.sample_bytes >= PROBED_SAMPLE_BYTES && !have_much_in_common(&pieces_of(samples)) {
            self.samples = None;
        }
    }

    fn append_block(&mut self, block: &[u8], summary: &BlockSummary) {
        let stored_len = self.packer.pack(block, summary.entry_count).store(&mut self.pending, self.salt, self.len);
        self.len += stored_len;
        self.index.add(stored_len, summary);
        if summary.entry_count == 1 {
            self.largest_lone_block_bytes = self.largest_lone_block_bytes.max(stored_len);
        }
    }

    /// Step 3.
    fn end_sampling(&mut self) {
        let Some(samples) = self.samples.take() else { return };
        let Some(dictionary) = train_dictionary(&pieces_of(&samples)) else { return };
        let Some(compressor) = DictionaryCompressor::new(self.compression, &dictionary) else { return };
        self.packer = Packer::new(self.compression, Some(compressor));
        self.pending.clear();
        let mut scratch = Vec::new();
        let packed = Packed::new(Form::Dictionary, &dictionary, Compression::Lz4.compress(&dictionary, &mut scratch));
        self.len = packed.store(&mut self.pending, self.salt, 0);
        self.index = IndexBuilder::new(&self.pending);
        self.largest_lone_block_bytes = 0;
        samples.iter().for_each(|(block, summary)| self.append_block(block, summary));
    }

    /// Call once, after the last entry.
    pub(super) fn finish(&mut self) {
        self.finish_block();
        self.end_sampling();
    }
}

/// Pieces of one size, so that training meets many places whatever the blocks are. Of a very large
/// row it gets the start only.
fn pieces_of(samples: &[(Vec<u8>, BlockSummary)]) -> Vec<&[u8]> {
    samples.iter().flat_map(|(block, _)| block.chunks(PIECE_BYTES).take(4)).collect()
}
