//! The data blocks of format version 1, which are converted as they are read.
//!
//! ```text
//! count (u16) | a hash tag (u8) for each entry | an offset (u16) for each entry | whole entries
//! ```

use super::block_builder::BlockBuilder;
use crate::encoding::{Reader, each_entry};

/// `None` if the block is malformed.
pub(super) fn convert_block(old: &[u8]) -> Option<Vec<u8>> {
    let mut reader = Reader(old);
    let count = usize::from(u16::from_le_bytes(reader.array()?));
    reader.take(3 * count)?;
    let (mut builder, mut block) = (BlockBuilder::new(), Vec::new());
    each_entry(reader.0).for_each(|entry| builder.add(entry.key, entry.kind as u8, entry.body));
    let is_whole = count > 0 && builder.count() == count;
    builder.finish(&mut block);
    is_whole.then_some(block)
}
