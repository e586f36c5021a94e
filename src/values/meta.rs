//! What the manifest knows of a sealed value file.

use std::collections::HashSet;
use std::sync::Arc;

use crate::encoding::{Reader, put_list, put_varint};

#[derive(Clone)]
pub(crate) struct ValueFileMeta {
    pub(crate) number: u64,
    /// It is random, and enters the checksum of the index.
    pub(crate) salt: u64,
    /// The length of the records, and so where the index starts.
    pub(crate) data_bytes: u64,
    pub(super) index_bytes: u64,
    pub(super) index_checksum: u32,
    pub(crate) largest_record_bytes: u64,
    /// When enough will have expired to be worth a rewrite; `u64::MAX` for never.
    pub(crate) reclaim_at_ms: u64,
    /// The files that its values were first written to, in ascending order.
    pub(crate) origins: Arc<[u64]>,
    /// An estimate of how much of it is dead, as of when this was stored.
    pub(super) dead_bytes: u64,
}

impl ValueFileMeta {
    pub(crate) fn size(&self) -> u64 {
        self.data_bytes + self.index_bytes
    }

    pub(crate) fn encode(out: &mut Vec<u8>, meta: &Self) {
        for number in [meta.number, meta.data_bytes, meta.index_bytes, meta.largest_record_bytes, meta.dead_bytes] {
            put_varint(out, number);
        }
        out.extend([meta.salt, meta.reclaim_at_ms].map(u64::to_le_bytes).as_flattened());
        out.extend(meta.index_checksum.to_le_bytes());
        put_list(out, meta.origins.iter().copied(), put_varint);
    }

    /// A list in which no number and no origin comes twice.
    pub(crate) fn decode_list(reader: &mut Reader<'_>) -> Option<Vec<Self>> {
        let metas = reader.list(Self::decode)?;
        let (mut numbers, mut origins) = (HashSet::new(), HashSet::new());
        let is_new =
            |meta: &Self| numbers.insert(meta.number) && meta.origins.iter().all(|&origin| origins.insert(origin));
        metas.iter().all(is_new).then_some(metas)
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let meta = Self {
            number: reader.count()?,
            data_bytes: reader.count()?,
            index_bytes: reader.count()?,
            largest_record_bytes: reader.count()?,
            dead_bytes: reader.count()?,
            salt: reader.u64()?,
            reclaim_at_ms: reader.u64()?,
            index_checksum: reader.u32()?,
            origins: reader.list(Reader::count)?.into(),
        };
        (meta.data_bytes > 0 && meta.dead_bytes <= meta.data_bytes).then_some(meta)
    }
}
