//! The history as a field of the manifest. `docs/format.md` has the bytes.

use std::sync::Arc;

use super::{DroppedKeyspace, Epoch, History, Position, Segment, Source};
use crate::encoding::{Reader, put_bytes, put_list, put_varint};
use crate::env::FileName;
use crate::keys::KeyRange;

/// Offsets are kept below this, so that adding a memtable's length cannot overflow.
const MAX_OFFSET: u64 = 1 << 62;

impl History {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend([self.keep_bytes, self.flushed, self.oldest.offset].map(u64::to_le_bytes).as_flattened());
        out.extend(self.oldest.epoch.to_le_bytes());
        put_list(out, self.epochs.iter(), |out, epoch| {
            out.extend(epoch.start.to_le_bytes());
            out.extend(epoch.id.to_le_bytes());
        });
        put_list(out, self.segments.iter(), |out, segment| segment.encode(out));
    }

    pub(crate) fn decode(reader: &mut Reader<'_>, database_id: [u8; 16]) -> Option<Self> {
        let history = Self {
            keep_bytes: reader.u64()?,
            flushed: offset(reader)?,
            oldest: Position { offset: offset(reader)?, epoch: reader.u32()?, ..Self::new(database_id).oldest },
            epochs: reader.list(|reader| Some(Epoch { start: offset(reader)?, id: reader.u32()? }))?,
            segments: reader.list(|reader| Segment::decode(reader).map(Arc::new))?,
        };
        let start = history.segments.iter().rev().try_fold(history.flushed, |end, segment| {
            (segment.end == end && segment.start < end).then_some(segment.start)
        })?;
        let are_epochs_in_order = history.epochs.is_sorted_by(|a, b| a.start < b.start);
        (start <= history.oldest.offset && are_epochs_in_order).then_some(history)
    }
}

impl Segment {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend([self.start, self.end].map(u64::to_le_bytes).as_flattened());
        match &self.source {
            Source::Log { number, dropped } => {
                put_varint(out, *number);
                put_list(out, dropped.iter(), DroppedKeyspace::encode);
            }
            Source::Load { cleared } => {
                put_varint(out, 0);
                put_list(out, cleared.iter(), KeyRange::encode);
            }
        }
        put_list(out, self.files.iter(), |out, (name, size)| {
            put_bytes(out, name.to_string().as_bytes());
            put_varint(out, *size);
        });
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let (start, end) = (offset(reader)?, offset(reader)?);
        let source = match reader.count()? {
            0 => Source::Load { cleared: reader.list(KeyRange::decode)? },
            number => Source::Log { number, dropped: reader.list(DroppedKeyspace::decode)? },
        };
        let files = reader.list(|reader| {
            let name = FileName::parse(str::from_utf8(reader.bytes()?).ok()?).filter(|name| name.number().is_some())?;
            Some((name, reader.count()?))
        })?;
        Some(Self { start, end, source, files })
    }
}

impl DroppedKeyspace {
    fn encode(out: &mut Vec<u8>, keyspace: &Self) {
        out.extend(keyspace.offset.to_le_bytes());
        put_varint(out, keyspace.id);
        put_bytes(out, keyspace.name.as_bytes());
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self { offset: offset(reader)?, id: reader.count()?, name: str::from_utf8(reader.bytes()?).ok()?.into() })
    }
}

fn offset(reader: &mut Reader<'_>) -> Option<u64> {
    reader.u64().filter(|&offset| offset < MAX_OFFSET)
}
