//! Reading a whole table afresh from its file: to verify it, or to save what is left of it.

use super::block::{self, Block};
use super::filters::{KEY_FILTER, PREFIX_FILTER};
use super::index::Index;
use super::packed::{self, MAX_FRAME_BYTES};
use super::{Table, TableMeta};
use crate::encoding::{Entry, Kind, Value};
use crate::env::Access;
use crate::error::{Error, ErrorKind, Result};
use crate::keys::{KeyRange, successor};

impl Table {
    /// Checks every byte, the key order, and that lookups would find each key. Returns the number
    /// of blocks.
    pub(crate) fn verify(&self) -> Result<u64> {
        let (file, meta) = (&**self.file(), self.meta());
        // The file is opened by name, as a descriptor that is already open would not notice a removed file.
        let named = file.context.files.folder().open_file(file.name(), Access::Read)?;
        if TableMeta::from_footer(&named)? != *meta || named.size()? != file.size {
            return Err(file.damaged(meta.footer_offset(), "this is not the table that the manifest describes"));
        }
        let index = file.read_index()?;
        let read_filter = |which| file.read_filter(which, meta.shapes[which]);
        let (keys, prefixes) = (read_filter(KEY_FILTER)?, read_filter(PREFIX_FILTER)?);
        let hash = |bytes: &[u8]| file.context.seed.hash(bytes).hash;
        let (mut stored, mut scratch) = (Vec::new(), Vec::new());
        let mut previous = Vec::new();
        let (mut key_count, mut tombstone_count) = (0, 0);
        for number in 0..index.block_count() {
            let extent = index.extent(number..number + 1);
            let damaged = |cause| file.damaged(extent.start, cause);
            file.read_extent(extent.clone(), &mut stored)?;
            let unpacked = file.unpack(&stored, extent.start, &mut scratch)?.block(&scratch);
            let block = Block::new(unpacked).map_err(damaged)?;
            for position in 0..block.count {
                let Entry { kind, key, .. } = block.entry_offsets(position).map_err(damaged)?.entry(unpacked);
                let in_order = if key_count == 0 { meta.first_key == key } else { *previous < *key };
                if !in_order || index.block_for(key) != number {
                    return Err(damaged("a key is out of order"));
                }
                let prefix = meta.prefix_rule.and_then(|rule| rule.of(key));
                if block.tag(position) != block::tag(hash(key))
                    || !keys.may_contain(hash(key))
                    || prefix.is_some_and(|prefix| !prefixes.may_contain(hash(prefix)))
                {
                    return Err(damaged("a filter or a hash tag denies a key that the table holds"));
                }
                key.clone_into(&mut previous);
                key_count += 1;
                tombstone_count += u64::from(kind == Kind::Delete);
            }
        }
        if (key_count, tombstone_count) != (meta.key_count, meta.tombstone_count) || meta.last_key != previous {
            return Err(file.damaged(meta.footer_offset(), "the blocks do not hold the keys that the footer describes"));
        }
        Ok(index.block_count() as u64)
    }

    /// Gives `save` the entries of every intact block. Returns the key ranges that could not be
    /// read, with the cause.
    pub(crate) fn salvage(&self, mut save: impl FnMut(Entry<'_>) -> Result<()>) -> Result<Vec<(KeyRange, Error)>> {
        let meta = self.meta();
        let index = self.file().read_index().ok();
        let mut losses: Vec<(KeyRange, Error)> = Vec::new();
        let (mut stored, mut scratch) = (Vec::new(), Vec::new());
        let KeyRange { start: mut unread_from, end: table_end } = self.file().range.clone();
        let (mut offset, mut number) = (0, 0);
        while offset < meta.data_bytes {
            let entries = self.read_block_at(offset, index.as_ref(), number, &mut stored).and_then(|end| {
                let unpacked = self.file().unpack(&stored, offset, &mut scratch)?.block(&scratch);
                let entries = Block::new(unpacked).and_then(|block| {
                    (0..block.count).map(|at| block.entry_offsets(at)).collect::<Result<Vec<_>, _>>()
                });
                Ok((end, unpacked, entries.map_err(|damage| self.file().damaged(offset, damage))?))
            });
            number += 1;
            match entries {
                Ok((end, unpacked, all_offsets)) => {
                    let entries = all_offsets.iter().map(|offsets| offsets.entry(unpacked));
                    entries.filter(|entry| self.range().contains(entry.key)).try_for_each(&mut save)?;
                    unread_from = all_offsets.last().map_or(unread_from, |last| successor(last.key(unpacked)));
                    offset = end;
                }
                Err(cause) if cause.kind() == ErrorKind::NewerFormat => return Err(cause),
                Err(cause) => {
                    // Without the index, nothing says where the next block starts.
                    let end =
                        index.as_ref().and_then(|index| index.separator(number)).map_or(table_end.clone(), Value::from);
                    offset = index.as_ref().map_or(meta.data_bytes, |index| index.extent(number..number).start);
                    match losses.last_mut().filter(|(last, _)| last.end == unread_from) {
                        Some((last, _)) => last.end = end.clone(),
                        None => losses.push((KeyRange { start: unread_from, end: end.clone() }, cause)),
                    }
                    unread_from = end;
                }
            }
        }
        // What lies outside the live part of the file has been copied elsewhere, or is dead.
        losses.retain_mut(|(lost, _)| {
            *lost = lost.intersection(self.range());
            !lost.is_empty()
        });
        Ok(losses)
    }

    /// Reads the block at `offset`, and returns where it ends.
    fn read_block_at(&self, offset: u64, index: Option<&Index>, number: usize, stored: &mut Vec<u8>) -> Result<u64> {
        let file = &**self.file();
        let end = match index {
            Some(index) => index.extent(number..number + 1).end,
            None => {
                let limit = file.with_descriptor(|file| file.size())?.clamp(offset, self.meta().data_bytes);
                file.read_extent(offset..limit.min(offset + MAX_FRAME_BYTES as u64), stored)?;
                let end = packed::stored_len(stored).map(|len| offset + len).filter(|&end| end <= limit);
                end.ok_or_else(|| file.damaged(offset, "a data block is cut short"))?
            }
        };
        file.read_extent(offset..end, stored).map(|()| end)
    }
}
