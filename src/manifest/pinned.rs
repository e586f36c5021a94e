//! Reading the manifest while a writer may replace it.
//!
//! 1. Read the manifest, and pin the files that it names.
//! 2. If it is still the current one, the pins came in time: the writer looks for a file's pins only
//!    after it has put a manifest without that file in place.
//! 3. Otherwise pin all files, read again, and keep only the pins that are needed. So a busy writer
//!    cannot make a reader try for ever.

use std::sync::Arc;

use super::Manifest;
use crate::env::{Access, FileName, Folder, NamedFile, Pins};
use crate::error::Result;

/// A manifest whose files stay for as long as its pins do.
pub(crate) struct PinnedManifest {
    pub(crate) manifest: Manifest,
    pub(crate) pins: Arc<Pins>,
    pub(crate) file: ManifestFile,
}

/// The file that a manifest was read from.
pub(crate) struct ManifestFile {
    identity: u64,
    /// While it is open, no later manifest can get its identity.
    _open: NamedFile,
}

impl ManifestFile {
    pub(crate) fn is_current(&self, folder: &Folder) -> Result<bool> {
        let current = folder.status(FileName::Manifest)?.ok_or_else(|| folder.missing(FileName::Manifest))?;
        Ok(current.identity == self.identity)
    }
}

impl PinnedManifest {
    pub(crate) fn read(folder: &Folder) -> Result<Self> {
        // This can fail because the journal has just been replaced. Any other failure comes again.
        if let Ok(first) = Self::read_once(folder)
            && first.file.is_current(folder)?
        {
            return Ok(first);
        }
        let _all = Pins::on_all(folder)?;
        Self::read_once(folder)
    }

    /// The same, and checks that every file that it names exists.
    pub(crate) fn read_whole(folder: &Folder) -> Result<Self> {
        let pinned = Self::read(folder)?;
        pinned.manifest.check_files(&folder.files()?, folder)?;
        Ok(pinned)
    }

    fn read_once(folder: &Folder) -> Result<Self> {
        let file = folder.open_file(FileName::Manifest, Access::Read)?;
        let manifest = Manifest::read_from(&file, folder)?;
        let pins = Arc::new(Pins::on(folder, manifest.all_files())?);
        Ok(Self { manifest, pins, file: ManifestFile { identity: file.status()?.identity, _open: file } })
    }
}
