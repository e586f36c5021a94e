//! Reading a whole table afresh from its file: to verify it, or to save what is left of it.

use super::block::{Block, MALFORMED};
use super::block_cursor::BlockEntries;
use super::filters::{KEY_FILTER, PREFIX_FILTER};
use super::index::Index;
use super::packed::{self, MAX_FRAME_BYTES, Packed};
use super::{Table, TableMeta};
use crate::compression::{Dictionary, MAX_DICTIONARY_BYTES};
use crate::encoding::{Entry, Kind, Reader};
use crate::env::Access;
use crate::error::{Error, ErrorKind, Result};
use crate::keys::{KeyRange, SplitKey, successor};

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
        let mut separated_bytes = 0;
        let dictionary_len = index.extent(0..0).start;
        if dictionary_len > 0 {
            file.read_extent(0..dictionary_len, &mut stored)?;
            self.dictionary_in(&stored)?;
        }
        let (mut key_count, mut tombstone_count) = (0, 0);
        for number in 0..index.block_count() {
            let extent = index.extent(number..number + 1);
            let damaged = |cause| file.damaged(extent.start, cause);
            file.read_extent(extent.clone(), &mut stored)?;
            let unpacked = file.unpack(&stored, extent.start, &index.dictionary, &mut scratch)?.block(&scratch);
            let block = Block::new(unpacked).ok_or_else(|| damaged(MALFORMED))?;
            let mut entries = BlockEntries::new(unpacked, &index.dictionary).map_err(damaged)?;
            while let Some(entry) = entries.next().map_err(damaged)? {
                let Entry { kind, key, .. } = entry;
                let in_order = if key_count == 0 { meta.first_key == key } else { *previous < *key };
                if !in_order || index.block_for(key) != number || !matches!(block.find(SplitKey::new(key)), Ok(Some(_)))
                {
                    return Err(damaged("a key is out of order"));
                }
                let prefix = meta.prefix_rule.and_then(|rule| rule.of(key));
                if !keys.may_contain(hash(key)) || prefix.is_some_and(|prefix| !prefixes.may_contain(hash(prefix))) {
                    return Err(damaged("a filter denies a key that the table holds"));
                }
                key.clone_into(&mut previous);
                key_count += 1;
                tombstone_count += u64::from(kind == Kind::Delete);
                separated_bytes += entry.separated_bytes();
            }
            if index.entries_before(number + 1).is_some_and(|count| count != key_count)
                || index.tombstones_before(number + 1).is_some_and(|count| count != tombstone_count)
                || index.separated_bytes_before(number + 1) != separated_bytes
            {
                return Err(damaged("the block does not hold what the index describes"));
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
        let own_dictionary;
        let (dictionary, mut offset) = match &index {
            Some(index) => (&index.dictionary, index.extent(0..0).start),
            None => {
                // Failing that, the loop below starts with the first stored block, whatever it is.
                own_dictionary = self.dictionary_without_index().unwrap_or_default();
                (&own_dictionary.0, own_dictionary.1)
            }
        };
        let mut number = 0;
        while offset < meta.data_bytes {
            let read = self.read_block_at(offset, index.as_ref(), number, &mut stored).and_then(|end| {
                let unpacked = self.file().unpack(&stored, offset, dictionary, &mut scratch)?.block(&scratch);
                // Nothing is saved of a block until all of it has proved well-formed.
                let damaged = |cause| self.file().damaged(offset, cause);
                let entries = || BlockEntries::new(unpacked, dictionary).map_err(damaged);
                Ok((end, successor(entries()?.last_key().map_err(damaged)?), entries()?))
            });
            number += 1;
            match read {
                Ok((end, after_last_key, mut entries)) => {
                    while let Some(entry) = entries.next().expect("the block was just checked") {
                        if self.range().contains(entry.key) {
                            save(entry)?;
                        }
                    }
                    unread_from = after_last_key;
                    offset = end;
                }
                Err(cause) if cause.kind() == ErrorKind::NewerFormat => return Err(cause),
                Err(cause) => {
                    // Without the index, nothing says where the next block starts.
                    let end = index.as_ref().and_then(|index| index.separator(number)).unwrap_or(table_end.clone());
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

    /// The dictionary of a table whose index is damaged, and where the data blocks start.
    fn dictionary_without_index(&self) -> Option<(Dictionary, u64)> {
        let (file, index_start, mut stored) = (self.file(), self.meta().data_bytes, Vec::new());
        let first_end = self.read_block_at(0, None, 0, &mut stored).ok();
        if let (Some(end), Ok(dictionary)) = (first_end, self.dictionary_in(&stored)) {
            return Some((dictionary, end));
        }
        if self.meta().version == 1 {
            return None;
        }
        // The copy that opens the index has a checksum of its own. Its length takes less than a second frame.
        let most_bytes = (MAX_DICTIONARY_BYTES + 2 * MAX_FRAME_BYTES) as u64;
        let limit = file.with_descriptor(|file| file.size()).ok()?.clamp(index_start, index_start + most_bytes);
        file.read_extent(index_start..limit, &mut stored).ok()?;
        let copy = Reader(&stored).bytes()?;
        let end = copy.len() as u64;
        // If both copies are damaged but agree on their length, blocks that need no dictionary can still be read.
        let dictionary =
            self.dictionary_in(copy).ok().or_else(|| (first_end == Some(end)).then(Dictionary::default))?;
        Some((dictionary, end))
    }

    /// The dictionary that is `stored` at the start of the file.
    fn dictionary_in(&self, stored: &[u8]) -> Result<Dictionary> {
        let dictionary = Packed::check(stored, self.meta().salt, 0).ok().and_then(Packed::to_dictionary);
        dictionary.ok_or_else(|| self.file().damaged(0, "the spare copy of the dictionary cannot be read"))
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
