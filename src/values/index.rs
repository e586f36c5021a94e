//! The index of a sealed value file: which records it has, and where.
//!
//! ```text
//! for each record: origin, less the one before (varint) | offset (varint) | position (varint) | length (varint)
//! ```
//!
//! Records are listed in the order of their origins and offsets, which is also that of their positions.

use crate::encoding::{Entry, Pointer, Reader, put_varint};
use crate::table::{Expiries, Slot};

/// Where a record was first written, and where it is now.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub(super) origin: u64,
    pub(super) offset: u32,
    pub(super) position: u64,
    pub(crate) len: u32,
}

impl Extent {
    pub(super) fn id(&self) -> (u64, u32) {
        (self.origin, self.offset)
    }

    pub(super) fn end(&self) -> u64 {
        self.position + u64::from(self.len)
    }

    pub(crate) fn is_named_by(&self, pointer: Pointer) -> bool {
        self.id() == (pointer.origin, pointer.offset)
    }
}

/// A record that some row still points to.
#[derive(Clone, Copy)]
pub(crate) struct LiveRecord {
    pub(crate) extent: Extent,
    pub(crate) deadline_ms: Option<u64>,
}

impl LiveRecord {
    /// The record of `entry` in the file that it was first written to; `None` if it has none.
    pub(crate) fn original(entry: Entry<'_>) -> Option<Self> {
        let Pointer { origin, offset, len, .. } = entry.pointer()?;
        Some(Self { extent: Extent { origin, offset, position: offset.into(), len }, deadline_ms: entry.deadline_ms() })
    }
}

#[derive(Default)]
pub(super) struct IndexBuilder {
    pub(super) bytes: Vec<u8>,
    pub(super) origins: Vec<u64>,
    pub(super) record_bytes: u64,
    pub(super) largest_record_bytes: u64,
    pub(super) expiries: Expiries,
    last_id: Option<(u64, u32)>,
}

impl IndexBuilder {
    pub(super) fn add(&mut self, extent: Extent, deadline_ms: Option<u64>) {
        assert!(self.last_id < Some(extent.id()), "records are added in order");
        let last_origin = self.last_id.map_or(0, |(origin, _)| origin);
        let len = u64::from(extent.len);
        for number in [extent.origin - last_origin, extent.offset.into(), extent.position, len] {
            put_varint(&mut self.bytes, number);
        }
        if self.origins.last() != Some(&extent.origin) {
            self.origins.push(extent.origin);
        }
        self.last_id = Some(extent.id());
        self.record_bytes += len;
        self.largest_record_bytes = self.largest_record_bytes.max(len);
        self.expiries.add(deadline_ms, len);
    }
}

pub(super) struct Index {
    pub(super) extents: Vec<Extent>,
    /// Where each record's value is cached.
    pub(super) slots: Box<[Slot]>,
}

impl Index {
    pub(super) fn decode(bytes: &[u8], data_bytes: u64) -> Option<Self> {
        let mut reader = Reader(bytes);
        let mut extents: Vec<Extent> = Vec::new();
        while !reader.is_empty() {
            let last = extents.last();
            let extent = Extent {
                origin: last.map_or(0, |last| last.origin).checked_add(reader.count()?)?,
                offset: reader.count()?.try_into().ok()?,
                position: reader.count()?,
                len: reader.count()?.try_into().ok()?,
            };
            let follows = last.is_none_or(|last| last.id() < extent.id() && last.end() <= extent.position);
            if !follows || extent.len == 0 || extent.end() > data_bytes {
                return None;
            }
            extents.push(extent);
        }
        extents.shrink_to_fit();
        Some(Self { slots: extents.iter().map(|_| Slot::default()).collect(), extents })
    }

    /// The place in the index of the record that `pointer` names.
    pub(super) fn find(&self, pointer: Pointer) -> Option<usize> {
        self.extents.binary_search_by_key(&(pointer.origin, pointer.offset), Extent::id).ok()
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        (size_of_val(&self.extents[..]) + size_of_val(&*self.slots)) as u64
    }
}
