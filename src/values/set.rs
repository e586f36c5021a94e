//! The value files of one view, and the way from a pointer to its value.

use std::collections::HashMap;
use std::sync::Arc;

use super::{SealedFile, ValueFile, ValueFileMeta};
use crate::encoding::{Pointer, Value};
use crate::env::FileName;
use crate::error::{Error, ErrorKind, Result};
use crate::table::{Io, TableContext};

/// Clones are cheap.
#[derive(Clone, Default)]
pub(crate) struct ValueSet {
    /// The files of the memtables' logs.
    open: Vec<Arc<ValueFile>>,
    sealed: Arc<Sealed>,
}

#[derive(Default)]
struct Sealed {
    files: Vec<Arc<SealedFile>>,
    /// The place in `files` of the file that has the values of each origin.
    by_origin: HashMap<u64, usize>,
}

enum Holder<'a> {
    Open(&'a ValueFile),
    Sealed(&'a SealedFile),
}

impl ValueSet {
    /// The files that a manifest lists. None is read.
    pub(crate) fn open(context: &Arc<TableContext>, metas: &[ValueFileMeta]) -> Self {
        Self::default().open_after(context, metas)
    }

    /// The same, taking over those that this set has, with their indexes and cached values.
    pub(crate) fn open_after(&self, context: &Arc<TableContext>, metas: &[ValueFileMeta]) -> Self {
        let known: HashMap<_, _> = self.files().iter().map(|file| ((file.meta.number, file.meta.salt), file)).collect();
        let open_file = |meta: &ValueFileMeta| match known.get(&(meta.number, meta.salt)) {
            Some(&file) => {
                file.set_dead_bytes(meta.dead_bytes);
                file.clone()
            }
            None => SealedFile::new(ValueFile::named(context, meta.number), meta.clone()),
        };
        Self::default().with_sealed(metas.iter().map(open_file).collect())
    }

    /// The same sealed files, beside those of other logs.
    pub(crate) fn with_open(&self, open: Vec<Arc<ValueFile>>) -> Self {
        Self { open, sealed: self.sealed.clone() }
    }

    /// The set after `added` has taken the place of `removed`.
    pub(crate) fn replacing(&self, removed: &[Arc<SealedFile>], added: &[Arc<SealedFile>]) -> Self {
        if removed.is_empty() && added.is_empty() {
            return self.clone();
        }
        let stays = |file: &&Arc<SealedFile>| !removed.iter().any(|gone| Arc::ptr_eq(gone, file));
        let files: Vec<_> = self.files().iter().filter(stays).chain(added).cloned().collect();
        assert_eq!(files.len() + removed.len(), self.files().len() + added.len(), "a file is removed once");
        self.with_sealed(files)
    }

    fn with_sealed(&self, files: Vec<Arc<SealedFile>>) -> Self {
        let mut by_origin = HashMap::new();
        for (place, file) in files.iter().enumerate() {
            by_origin.extend(file.meta.origins.iter().map(|&origin| (origin, place)));
        }
        Self { open: self.open.clone(), sealed: Arc::new(Sealed { files, by_origin }) }
    }

    /// The sealed files.
    pub(crate) fn files(&self) -> &[Arc<SealedFile>] {
        &self.sealed.files
    }

    /// The file of log `number`, if its memtable is in the view.
    fn open_file(&self, number: u64) -> Option<&ValueFile> {
        self.open.iter().map(|file| &**file).find(|file| file.number == number)
    }

    /// What a manifest is to say of the sealed files.
    pub(crate) fn metas(&self) -> Vec<ValueFileMeta> {
        self.files().iter().map(|file| file.current_meta()).collect()
    }

    /// The size of the sealed files.
    pub(crate) fn file_bytes(&self) -> u64 {
        self.files().iter().map(|file| file.meta.size()).sum()
    }

    pub(crate) fn largest_record_bytes(&self) -> u64 {
        self.files().iter().map(|file| file.meta.largest_record_bytes).max().unwrap_or(0)
    }

    fn holder_of(&self, pointer: Pointer) -> Result<Holder<'_>> {
        let sealed = self.sealed.by_origin.get(&pointer.origin).map(|&place| Holder::Sealed(&self.files()[place]));
        sealed.or_else(|| self.open_file(pointer.origin).map(Holder::Open)).ok_or_else(|| unlisted(pointer.origin))
    }

    /// The value of a live row of this set's view.
    #[inline(never)]
    pub(crate) fn read(&self, pointer: Pointer) -> Result<Value> {
        Ok(self.try_read(pointer, Io::Wait)?.expect("a read that may wait always finds out"))
    }

    /// The same; `None` if the value is not cached and `io` forbids a wait.
    pub(crate) fn try_read(&self, pointer: Pointer, io: Io) -> Result<Option<Value>> {
        match self.holder_of(pointer)? {
            Holder::Sealed(file) => file.read(pointer, io),
            Holder::Open(file) if io == Io::Wait => file.read_original(pointer).map(Some),
            Holder::Open(_) => Ok(None),
        }
    }

    /// Fails if the value that `pointer` names could not be read, given that the sealed files pass
    /// [`SealedFile::verify`]. Returns how many values it has read for that: 0 or 1.
    pub(crate) fn verify_pointer(&self, pointer: Pointer) -> Result<u64> {
        match self.holder_of(pointer)? {
            Holder::Sealed(file) => file.check_holds(pointer).map(|()| 0),
            Holder::Open(file) => file.verify_original(pointer).map(|()| 1),
        }
    }
}

fn unlisted(origin: u64) -> Error {
    let name = FileName::Values(origin);
    Error::new(ErrorKind::Corrupt, format!("a row has its value in {name}, which the manifest does not account for"))
}
