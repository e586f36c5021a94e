//! Chooses how each block of a table is compressed.
//!
//! Without a dictionary, blocks are compressed whole. With one, there are three [`Method`]s. The rows
//! of a table may change in kind as it goes on, so every so often all are tried on one block, and the
//! winner serves until the next trial.

use super::block::{COMPRESSED_BODY, LARGE_BLOCK_BYTES};
use super::block_builder::BlockBuilder;
use super::block_cursor::BlockEntries;
use super::packed::{Form, Packed};
use crate::compression::{Codec, Compression, Dictionary, DictionaryCompressor};
use crate::encoding::put_varint;

const BLOCKS_PER_TRIAL: usize = 32;
/// Shorter rows lose too much by being compressed alone, and a scan of them would be slow.
const MIN_LONE_ROW_BYTES: usize = 256;

#[derive(Clone, Copy)]
enum Method {
    Plain,
    /// The whole block, with the dictionary.
    Dictionary,
    /// Each body alone, with the dictionary. A get then decompresses one value, and the cache holds more.
    EachBody,
}

pub(super) struct Packer {
    compression: Compression,
    dictionary: Option<DictionaryCompressor>,
    method: Method,
    block_count: usize,
    scratch: Vec<u8>,
    /// For [`Method::EachBody`].
    builder: BlockBuilder,
    body: Vec<u8>,
}

impl Packer {
    pub(super) fn new(compression: Compression, dictionary: Option<DictionaryCompressor>) -> Self {
        Self {
            compression,
            dictionary,
            method: Method::Plain,
            block_count: 0,
            scratch: Vec::new(),
            builder: BlockBuilder::new(),
            body: Vec::new(),
        }
    }

    pub(super) fn pack<'a>(&'a mut self, block: &'a [u8], entry_count: usize) -> Packed<'a> {
        // A dictionary does little for so much, and the other methods take more copies.
        if block.len() > LARGE_BLOCK_BYTES {
            return self.pack_by(Method::Plain, block);
        }
        if self.dictionary.is_some() && self.block_count.is_multiple_of(BLOCKS_PER_TRIAL) {
            self.method = self.best_method(block, entry_count);
        }
        self.block_count += 1;
        self.pack_by(self.method, block)
    }

    fn best_method(&mut self, block: &[u8], entry_count: usize) -> Method {
        // zstd is chosen for size, and a dictionary costs it no time.
        if self.compression == Compression::Zstd {
            return Method::Dictionary;
        }
        let mut len_by = |method| self.pack_by(method, block).payload.len();
        let plain_len = len_by(Method::Plain);
        // LZ4 reads more slowly with a dictionary, so that must save something. Compressing each body
        // reads faster, so it may cost a little.
        if block.len() >= MIN_LONE_ROW_BYTES * entry_count && len_by(Method::EachBody) <= plain_len + plain_len / 16 {
            Method::EachBody
        } else if len_by(Method::Dictionary) <= plain_len - plain_len / 16 {
            Method::Dictionary
        } else {
            Method::Plain
        }
    }

    fn pack_by<'a>(&'a mut self, method: Method, block: &'a [u8]) -> Packed<'a> {
        match (method, &mut self.dictionary) {
            (Method::Plain, _) | (_, None) => {
                Packed::new(Form::Plain, block, self.compression.compress(block, &mut self.scratch))
            }
            (Method::Dictionary, Some(dictionary)) => {
                Packed::new(Form::WithDictionary, block, dictionary.compress(block, &mut self.scratch))
            }
            (Method::EachBody, Some(dictionary)) => {
                let no_dictionary = Dictionary::default();
                let mut entries = BlockEntries::new(block, &no_dictionary).expect("the block was just built");
                while let Some(entry) = entries.next().expect("the block was just built") {
                    match dictionary.compress(entry.body, &mut self.scratch) {
                        (Codec::Lz4, payload) => {
                            self.body.clear();
                            put_varint(&mut self.body, entry.body.len() as u64);
                            self.body.extend_from_slice(payload);
                            self.builder.add(entry.key, entry.kind as u8 | COMPRESSED_BODY, &self.body);
                        }
                        _ => self.builder.add(entry.key, entry.kind as u8, entry.body),
                    }
                }
                self.builder.finish(&mut self.scratch);
                Packed::new(Form::CompressedBodies, &self.scratch, (Codec::Raw, &self.scratch))
            }
        }
    }
}
