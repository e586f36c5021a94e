//! Replacing the manifest.
//!
//! 1. If the runs take a journal, append the change to it, or start a new one. Sync it.
//! 2. Write and sync `MANIFEST.new`.
//! 3. Sync the folder, so that every file that it names has its name on the device.
//! 4. Rename it to `MANIFEST`, and sync the folder again.
//!
//! Until the rename has happened, a failure changes nothing, and the write can be tried again. A
//! sync of the folder that fails is [in doubt](Error::in_doubt): either manifest may be the one
//! that lasts, and no further one is written.

use std::sync::Arc;

use super::contents::encode_splice;
use super::{Head, JournalExtent, MAGIC, Manifest};
use crate::encoding::{FORMAT_VERSION, checksum, put_bytes, put_varint, wrap_in_envelope};
use crate::env::{Access, FileName, Folder};
use crate::error::{Error, ErrorKind, Result};
use crate::files::{Draft, Files};
use crate::tree::{Run, Splice};

/// Runs that take no more than this stand in the manifest itself, which saves a sync.
#[cfg(not(test))]
const MAX_INLINE_BYTES: u64 = 32 << 10;
/// Small enough for the simulation's databases to go back and forth between the two forms.
#[cfg(test)]
const MAX_INLINE_BYTES: u64 = 800;
/// About what a table takes apart from its keys.
const TABLE_BYTES: u64 = 130;
/// A journal starts afresh once it is this many times as long as a new one would be.
const JOURNAL_GROWTH: u64 = 3;

#[derive(Default)]
pub(crate) struct ManifestWriter {
    manifest_bytes: u64,
    /// The journal that the current manifest names.
    journal: Option<JournalExtent>,
    /// After a failure, what follows the journal's counted part is unknown, so it is not extended.
    must_restart_journal: bool,
    doubt: Option<Error>,
}

impl ManifestWriter {
    /// Goes on from the manifest that is in the folder.
    pub(crate) fn after(manifest: &Manifest) -> Self {
        Self { manifest_bytes: manifest.size, journal: manifest.journal, ..Self::default() }
    }

    /// The size of the manifest and its journal.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.manifest_bytes + self.journal.map_or(0, |journal| journal.len)
    }

    pub(crate) fn journal(&self) -> Option<FileName> {
        self.journal.map(|journal| FileName::Journal(journal.number))
    }

    /// Durably replaces the manifest by one of `head` and `runs`, which `splices` have made from the
    /// runs of the last one. Returns how many bytes that took.
    pub(crate) fn write(
        &mut self,
        files: &Arc<Files>,
        head: Head,
        runs: &[Arc<Run>],
        splices: &[Splice],
    ) -> Result<u64> {
        self.doubt.clone().map_or(Ok(()), Err)?;
        let written = self.try_write(files, head, runs, splices);
        self.must_restart_journal = written.is_err();
        match &written {
            Err(error) if error.kind() == ErrorKind::WritesStopped => self.doubt = Some(error.clone()),
            // On a full disk its space is needed. If it stays, the next write removes it.
            Err(_) => drop(files.folder().remove(FileName::NewManifest)),
            Ok(_) => {}
        }
        written
    }

    fn try_write(&mut self, files: &Arc<Files>, mut head: Head, runs: &[Arc<Run>], splices: &[Splice]) -> Result<u64> {
        let folder = files.folder();
        if self.must_restart_journal {
            folder.remove(FileName::NewManifest)?;
        }
        let whole_bytes: u64 = runs.iter().map(|run| estimated_bytes(run)).sum();
        let whole = || encode_all(runs.iter().map(|run| run.as_splice()));
        let extendable = self.journal.filter(|journal| journal.len < JOURNAL_GROWTH * whole_bytes);

        let (mut journal, mut new_journal, mut journal_bytes) = (None, None, 0);
        let mut source = Vec::new();
        if whole_bytes <= MAX_INLINE_BYTES {
            put_varint(&mut source, 0);
            put_bytes(&mut source, &whole());
        } else {
            let (extent, addition) = match extendable.filter(|_| !self.must_restart_journal) {
                Some(extent) => (extent, encode_all(splices)),
                None => {
                    let number = files.take_number();
                    new_journal = Some(Draft::new(files, FileName::Journal(number)));
                    (JournalExtent { number, len: 0, checksum: 0 }, whole())
                }
            };
            let extent = extend_journal(folder, extent, &addition)?;
            put_varint(&mut source, extent.number);
            put_varint(&mut source, extent.len);
            source.extend(extent.checksum.to_le_bytes());
            journal = Some(extent);
            journal_bytes = addition.len() as u64;
        }

        head.next_number = files.next_number();
        let mut body = Vec::new();
        head.encode(&mut body);
        body.extend(source);
        let bytes = wrap_in_envelope(MAGIC, FORMAT_VERSION, &body);
        // A new journal goes only if the manifest has certainly not landed. A panic leaves that unknown.
        let new_journal = new_journal.map(Draft::keep);
        replace_manifest(folder, &bytes).inspect_err(|error| {
            if let Some(unused) = new_journal.filter(|_| error.kind() != ErrorKind::WritesStopped) {
                files.mark_obsolete(unused);
            }
        })?;

        let old_journal = self.journal();
        self.journal = journal;
        self.manifest_bytes = bytes.len() as u64;
        if let Some(old_journal) = old_journal.filter(|&old| Some(old) != self.journal()) {
            files.mark_obsolete(old_journal);
        }
        Ok(journal_bytes + self.manifest_bytes)
    }
}

fn estimated_bytes(run: &Run) -> u64 {
    let totals = run.totals();
    let lengths = 2 * run.range_tombstones.len() as u64;
    totals.tables * TABLE_BYTES + totals.boundary_key_bytes + run.range_tombstone_bytes + lengths
}

fn encode_all(splices: impl IntoIterator<Item = impl std::borrow::Borrow<Splice>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    splices.into_iter().for_each(|splice| encode_splice(&mut bytes, splice.borrow()));
    bytes
}

/// An extent of length 0 is a journal that does not exist yet.
fn extend_journal(folder: &Folder, extent: JournalExtent, addition: &[u8]) -> Result<JournalExtent> {
    if addition.is_empty() {
        return Ok(extent);
    }
    let name = FileName::Journal(extent.number);
    let file = if extent.len == 0 { folder.create_file(name) } else { folder.open_file(name, Access::ReadWrite) }?;
    file.write_at(addition, extent.len)?;
    file.sync()?;
    let len = extent.len + addition.len() as u64;
    Ok(JournalExtent { number: extent.number, len, checksum: checksum(extent.checksum, addition) })
}

/// Steps 2 to 4.
fn replace_manifest(folder: &Folder, bytes: &[u8]) -> Result<()> {
    let file = folder.create_file(FileName::NewManifest)?;
    file.write_at(bytes, 0)?;
    file.sync()?;
    drop(file);
    folder.sync().map_err(Error::in_doubt)?;
    if let Err(failure) = folder.rename(FileName::NewManifest, FileName::Manifest) {
        // A rename is atomic, so it has not happened if the old name is still there.
        let has_not_happened = matches!(folder.status(FileName::NewManifest), Ok(Some(_)));
        return Err(if has_not_happened { failure } else { failure.in_doubt() });
    }
    folder.sync().map_err(Error::in_doubt)
}
