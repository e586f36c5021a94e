//! What is known of a table without reading it. The manifest holds it, and the table's footer
//! repeats it so that a repair can do without the manifest.

use super::block::BLOCK_BYTES;
use super::packed::MAX_FRAME_BYTES;
use crate::encoding::{
    Fields, FieldsBuilder, Magic, Reader, Value, put_bytes, put_varint, unwrap_envelope, wrap_in_envelope,
};
use crate::env::NamedFile;
use crate::error::{Error, Result};
use crate::filter::Shape;
use crate::keys::{KeyRange, Prefix, common_prefix_len};

const MAGIC: &Magic = b"nopedb:T";
const FOOTER_LENGTH_BYTES: u64 = 4;
const LARGEST_BLOCK_TAG: u64 = 2;
const FIRST_DEADLINE_TAG: u64 = 8;
const SEPARATED_BYTES_TAG: u64 = 9;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableMeta {
    /// The format version that the table was written in.
    pub(crate) version: u32,
    pub(crate) number: u64,
    /// The salt is random, and enters the filters' hashing and every checksum.
    pub(super) salt: u64,
    /// Of two tables that hold a key, the one with the higher number here has the newer version.
    pub(crate) recency: u64,
    pub(crate) key_count: u64,
    pub(crate) tombstone_count: u64,
    /// When enough will have expired to be worth a rewrite; `u64::MAX` for never.
    pub(crate) reclaim_at_ms: u64,
    /// No entry expires before this; `u64::MAX` if none does. Version 1 does not tell, and has 0.
    pub(crate) first_deadline_ms: u64,
    /// The size of the separated values that its entries point to.
    pub(super) separated_bytes: u64,
    pub(crate) first_key: Value,
    pub(crate) last_key: Value,
    pub(crate) data_bytes: u64,
    pub(super) index_bytes: u64,
    /// The checksums of the index, the key filter and the prefix filter.
    pub(super) checksums: [u32; 3],
    /// The key filter and the prefix filter, as stored.
    pub(crate) shapes: [Shape; 2],
    pub(crate) prefix_rule: Option<Prefix>,
    /// The stored size of the largest block that has one entry only. Version 1 does not tell.
    pub(super) largest_block_bytes: Option<u64>,
}

/// A checksummed part of the file that is read whole.
pub(super) struct Section {
    pub(super) name: &'static str,
    pub(super) offset: u64,
    pub(super) len: u64,
    pub(super) checksum: u32,
}

impl TableMeta {
    pub(crate) fn range(&self) -> KeyRange {
        KeyRange::spanning(&self.first_key, &self.last_key)
    }

    /// About the most disk space that deleting one of its keys can free: the largest value that has
    /// a block to itself, or else the mean.
    pub(crate) fn largest_entry_bytes(&self) -> u64 {
        let lone_value = self.largest_block_bytes.filter(|&bytes| bytes > (BLOCK_BYTES + MAX_FRAME_BYTES) as u64);
        lone_value.unwrap_or(self.data_bytes.div_ceil(self.key_count))
    }

    /// The index, the key filter and the prefix filter.
    pub(super) fn sections(&self) -> [Section; 3] {
        let lens = [self.index_bytes, self.shapes[0].memory_bytes(), self.shapes[1].memory_bytes()];
        std::array::from_fn(|part| Section {
            name: ["index", "key filter", "prefix filter"][part],
            offset: self.data_bytes + lens[..part].iter().sum::<u64>(),
            len: lens[part],
            checksum: self.checksums[part],
        })
    }

    pub(super) fn footer_offset(&self) -> u64 {
        let [.., last] = self.sections();
        last.offset + last.len
    }

    pub(super) fn footer(&self) -> Vec<u8> {
        let mut body = Vec::new();
        self.encode(&mut body);
        let mut footer = wrap_in_envelope(MAGIC, self.version, &body);
        footer.extend((footer.len() as u32).to_le_bytes());
        footer
    }

    pub(crate) fn from_footer(file: &NamedFile) -> Result<Self> {
        let length_offset = file.size()?.saturating_sub(FOOTER_LENGTH_BYTES);
        let len = Reader(&file.read_vec(length_offset, FOOTER_LENGTH_BYTES)?).u32().map_or(0, u64::from);
        let offset = length_offset
            .checked_sub(len)
            .ok_or_else(|| Error::corrupt(&file.path, length_offset, "the footer is missing"))?;
        unwrap_envelope(MAGIC, &file.read_vec(offset, len)?, &file.path, offset, Self::decode)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        for number in
            [self.number, self.recency, self.key_count, self.tombstone_count, self.data_bytes, self.index_bytes]
        {
            put_varint(out, number);
        }
        out.extend([self.salt, self.reclaim_at_ms].map(u64::to_le_bytes).as_flattened());
        out.extend(self.checksums.map(u32::to_le_bytes).as_flattened());
        out.extend(self.shapes.map(Shape::to_bytes).as_flattened());
        Prefix::encode(self.prefix_rule, out);
        put_bytes(out, &self.first_key);
        let shared = if self.version > 1 { common_prefix_len(&self.first_key, &self.last_key) } else { 0 };
        put_bytes(out, &self.last_key[shared..]);
        if self.version > 1 {
            put_varint(out, shared as u64);
            let mut fields = FieldsBuilder::default();
            fields.add_number(LARGEST_BLOCK_TAG, self.largest_block_bytes);
            fields.add_number(SEPARATED_BYTES_TAG, Some(self.separated_bytes).filter(|&bytes| bytes > 0));
            if self.first_deadline_ms != u64::MAX {
                fields.add(FIRST_DEADLINE_TAG, |out| out.extend(self.first_deadline_ms.to_le_bytes()));
            }
            fields.finish(out);
        }
    }

    pub(crate) fn decode(reader: &mut Reader<'_>, version: u32) -> Option<Self> {
        let mut meta = Self {
            version,
            number: reader.count()?,
            recency: reader.count()?,
            key_count: reader.count()?,
            tombstone_count: reader.count()?,
            data_bytes: reader.count()?,
            index_bytes: reader.count()?,
            salt: reader.u64()?,
            reclaim_at_ms: reader.u64()?,
            checksums: [reader.u32()?, reader.u32()?, reader.u32()?],
            shapes: [Shape::from_bytes(&reader.array()?)?, Shape::from_bytes(&reader.array()?)?],
            prefix_rule: Prefix::decode(reader)?,
            first_key: reader.bytes()?.into(),
            last_key: reader.bytes()?.into(),
            largest_block_bytes: None,
            first_deadline_ms: 0,
            separated_bytes: 0,
        };
        if version > 1 {
            meta.last_key = [meta.first_key.get(..reader.length()?)?, &meta.last_key].concat()[..].into();
            let fields = Fields::decode(reader)?;
            meta.largest_block_bytes = fields.number(LARGEST_BLOCK_TAG)?;
            meta.separated_bytes = fields.number(SEPARATED_BYTES_TAG)?.unwrap_or(0);
            meta.first_deadline_ms = fields.get(FIRST_DEADLINE_TAG, Reader::u64)?.unwrap_or(u64::MAX);
        }
        (meta.first_key <= meta.last_key && meta.key_count > 0).then_some(meta)
    }
}
