//! What the manifest of a backup says for the next backup. `docs/format.md` has the bytes.

use crate::encoding::{Reader, put_list, put_varint};

/// A writer that opens the backup leaves this as it is, and so it tells what has happened since.
pub(crate) struct BackupMark {
    /// The offset of the backup's position. Any write moves on from there.
    pub(crate) offset: u64,
    /// A hash of the list of runs and value files. Any compaction changes it.
    pub(crate) files_hash: u64,
    /// Oldest first.
    pub(crate) parts: Vec<MemtablePart>,
}

/// A stretch of a memtable of the original, which the backup holds as a run.
#[derive(Clone, Copy)]
pub(crate) struct MemtablePart {
    /// Positions in the memtable.
    pub(crate) start: u32,
    pub(crate) end: u32,
    /// Of the writes between them.
    pub(crate) hash: u64,
    pub(crate) run_id: u64,
    /// The number of the file with its separated values, or 0.
    pub(crate) value_file: u64,
}

impl BackupMark {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend([self.offset, self.files_hash].map(u64::to_le_bytes).as_flattened());
        put_list(out, self.parts.iter(), |out, part| {
            out.extend([part.start, part.end].map(u32::to_le_bytes).as_flattened());
            out.extend(part.hash.to_le_bytes());
            put_varint(out, part.run_id);
            put_varint(out, part.value_file);
        });
    }

    pub(super) fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let decode_part = |reader: &mut Reader<'_>| {
            let (start, end, hash) = (reader.u32()?, reader.u32()?, reader.u64()?);
            let part = MemtablePart { start, end, hash, run_id: reader.count()?, value_file: reader.count()? };
            (start < end).then_some(part)
        };
        Some(Self { offset: reader.u64()?, files_hash: reader.u64()?, parts: reader.list(decode_part)? })
    }
}
