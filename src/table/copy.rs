//! Copying a table into another database, with every checksum checked on the way.

use std::sync::Arc;

use super::packed::{MAX_FRAME_BYTES, Packed, stored_len};
use super::{Table, TableContext, TableFile, TableMeta};
use crate::env::{FileName, NamedFile};
use crate::error::Result;

/// Small enough to stay in the processor's cache between the read, the check and the write.
const CHUNK_BYTES: u64 = 256 << 10;
/// The device is handed this much at a time, so that the sync has little left to do.
const WRITEBACK_BYTES: u64 = 256 << 10;

impl TableFile {
    /// A durable copy of the whole file, as table `number` of `target`. Only the footer differs.
    pub(crate) fn copy_to(&self, target: &Arc<TableContext>, number: u64) -> Result<Table> {
        let copy = target.files.folder().create_file(FileName::Table(number))?;
        self.copy_blocks(&copy)?;
        for section in self.meta.sections().iter().filter(|section| section.len > 0) {
            copy.write_at(&self.read_section(section)?, section.offset)?;
        }
        let meta = TableMeta { number, ..self.meta.clone() };
        copy.write_at(&meta.footer(), meta.footer_offset())?;
        copy.sync()?;
        Ok(Table::new(target, meta))
    }

    /// The blocks lie back to back, and each tells its length.
    fn copy_blocks(&self, copy: &NamedFile) -> Result<()> {
        let end = self.meta.data_bytes;
        let mut chunk = Vec::new();
        let (mut offset, mut wanted) = (0, CHUNK_BYTES);
        while offset < end {
            self.read_extent(offset..end.min(offset + wanted), &mut chunk)?;
            let mut checked = 0;
            wanted = CHUNK_BYTES;
            while checked < chunk.len() {
                let (rest, start) = (&chunk[checked..], offset + checked as u64);
                if rest.len() < MAX_FRAME_BYTES && start + (rest.len() as u64) < end {
                    break;
                }
                let len = stored_len(rest).filter(|&len| len <= end - start);
                let len = len.ok_or_else(|| self.damaged(start, "a data block has an impossible length"))?;
                let Some(stored) = rest.get(..len as usize) else {
                    wanted = wanted.max(len);
                    break;
                };
                Packed::check(stored, self.meta.salt, start).map_err(|damage| self.damaged(start, damage))?;
                checked += stored.len();
            }
            copy.write_at(&chunk[..checked], offset)?;
            let [from, to] = [offset, offset + checked as u64].map(|at| at - at % WRITEBACK_BYTES);
            if from < to {
                copy.file.start_writeback(from..to);
            }
            offset += checked as u64;
        }
        Ok(())
    }
}

impl TableMeta {
    /// Is the same for a table and its copies, and random otherwise.
    pub(crate) fn origin(&self) -> (u64, [u32; 3]) {
        (self.salt, self.checksums)
    }
}
