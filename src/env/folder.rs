//! A database's folder and files, with every I/O error given its path and offset.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use super::{Access, Env, File, Lock};
use crate::error::{Error, ErrorKind, Result};

const MAX_FILE_NUMBER: u64 = 1 << 43;
const COPY_BUFFER_BYTES: u64 = 1 << 20;

/// The files that a database consists of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileName {
    Lock,
    Manifest,
    NewManifest,
    Log(u64),
    Table(u64),
}

impl FileName {
    pub(crate) fn number(self) -> Option<u64> {
        match self {
            Self::Log(number) | Self::Table(number) => Some(number),
            _ => None,
        }
    }

    /// `None` for a name that nopedb never gives a file.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let number = name.split('.').next()?.parse().ok().filter(|&number| number < MAX_FILE_NUMBER).unwrap_or(0);
        [Self::Lock, Self::Manifest, Self::NewManifest, Self::Log(number), Self::Table(number)]
            .into_iter()
            .find(|known| known.to_string() == name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lock => f.write_str("LOCK"),
            Self::Manifest => f.write_str("MANIFEST"),
            Self::NewManifest => f.write_str("MANIFEST.new"),
            Self::Log(number) => write!(f, "{number:06}.log"),
            Self::Table(number) => write!(f, "{number:06}.sst"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Folder {
    pub(crate) env: Arc<dyn Env>,
    pub(crate) path: PathBuf,
}

impl Folder {
    /// The path is made absolute: files are opened long after the working directory may change.
    pub(crate) fn new(env: Arc<dyn Env>, path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(|cause| Error::io("resolve the path", path, None, cause))?;
        Ok(Self { env, path })
    }

    pub(crate) fn path_of(&self, name: FileName) -> PathBuf {
        self.path.join(name.to_string())
    }

    /// The names in the folder, or `None` if it does not exist.
    pub(crate) fn list(&self) -> Result<Option<Vec<String>>> {
        unless_missing(self.env.list(&self.path)).map_err(|cause| Error::io("list the folder", &self.path, None, cause))
    }

    /// The folder's files that bear one of nopedb's names, in order.
    pub(crate) fn files(&self) -> Result<Vec<FileName>> {
        let mut files: Vec<_> = self.list()?.iter().flatten().filter_map(|name| FileName::parse(name)).collect();
        files.sort_unstable();
        Ok(files)
    }

    /// Makes the folder and its missing parents exist durably.
    pub(crate) fn create(&self) -> Result<()> {
        match self.create_with_parents(&self.path) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(self.cannot_create(cause)),
            _ => self.sync_ancestors(),
        }
    }

    fn create_with_parents(&self, path: &Path) -> io::Result<()> {
        match (self.env.create_dir(path), path.parent()) {
            (Err(cause), Some(parent)) if cause.kind() == io::ErrorKind::NotFound => {
                match self.create_with_parents(parent) {
                    Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
                    _ => self.env.create_dir(path),
                }
            }
            (created, _) => created,
        }
    }

    fn cannot_create(&self, cause: io::Error) -> Error {
        Error::io("create the folder", &self.path, None, cause)
    }

    /// All of them, since any may come from an attempt that died before its sync, or from the caller.
    /// One that we may not read, or that lies on read-only media, was not just changed by us.
    #[cfg_attr(test, track_caller)]
    fn sync_ancestors(&self) -> Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        for ancestor in self.path.ancestors().skip(1) {
            match self.env.sync_dir(ancestor) {
                Err(cause) if !matches!(cause.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput) => {
                    return Err(Error::io("sync the folder", ancestor, None, cause));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes a folder that must not exist yet and has `fill` fill it. A failure removes it again.
    pub(crate) fn create_new<T>(&self, fill: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.list()?.is_some() {
            return Err(Error::about(ErrorKind::InvalidInput, &self.path, "the target already exists"));
        }
        self.create_with_parents(&self.path).map_err(|cause| self.cannot_create(cause))?;
        self.sync_ancestors().and_then(|()| fill()).inspect_err(|_| {
            // The first error is the one to report.
            self.files().unwrap_or_default().into_iter().for_each(|name| drop(self.remove(name)));
            let _ = self.env.remove_dir(&self.path);
        })
    }

    #[cfg_attr(test, track_caller)]
    pub(crate) fn sync(&self) -> Result<()> {
        self.env.sync_dir(&self.path).map_err(|cause| Error::io("sync the folder", &self.path, None, cause))
    }

    pub(crate) fn open(&self, name: FileName, access: Access) -> Result<NamedFile> {
        let path = self.path_of(name);
        match self.env.open(&path, access) {
            Ok(file) => Ok(NamedFile { file, path }),
            Err(cause) if access == Access::Create => Err(Error::io("create", &path, None, cause)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(self.missing(name)),
            Err(cause) => Err(Error::io("open", &path, None, cause)),
        }
    }

    pub(crate) fn missing(&self, name: FileName) -> Error {
        Error::about(ErrorKind::Corrupt, &self.path_of(name), "this file of the database is missing")
    }

    pub(crate) fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        let from = self.path_of(from);
        self.env.rename(&from, &self.path_of(to)).map_err(|cause| Error::io("rename", &from, None, cause))
    }

    /// Succeeds if the file is already gone.
    pub(crate) fn remove(&self, name: FileName) -> Result<()> {
        let path = self.path_of(name);
        unless_missing(self.env.remove(&path)).map(drop).map_err(|cause| Error::io("remove", &path, None, cause))
    }

    /// Gives `target` the immutable file `name`: a hard link where possible, else a synced copy.
    pub(crate) fn share(&self, name: FileName, target: &Folder) -> Result<()> {
        if self.env.hard_link(&self.path_of(name), &target.path_of(name)).is_ok() {
            return Ok(());
        }
        let (original, copy) = (self.open(name, Access::Read)?, target.open(name, Access::Create)?);
        let size = original.size()?;
        for offset in (0..size).step_by(COPY_BUFFER_BYTES as usize) {
            copy.write_at(&original.read_vec(offset, COPY_BUFFER_BYTES.min(size - offset))?, offset)?;
        }
        copy.sync()
    }

    /// A reader gets `None` where there is no lock file, since it may not create one.
    pub(crate) fn lock(&self, exclusive: bool) -> Result<Option<Lock>> {
        let path = self.path_of(FileName::Lock);
        match self.env.lock(&path, exclusive) {
            Ok(lock) => Ok(Some(lock)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !exclusive => Ok(None),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Err(Error::about(
                ErrorKind::Locked,
                &self.path,
                "the database is in use: another process or handle holds its lock",
            )),
            Err(cause) => Err(Error::io("lock", &path, None, cause)),
        }
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// An open file that knows its path.
pub(crate) struct NamedFile {
    pub(crate) file: Box<dyn File>,
    pub(crate) path: PathBuf,
}

impl NamedFile {
    pub(crate) fn size(&self) -> Result<u64> {
        self.file.size().map_err(|cause| Error::io("read the size", &self.path, None, cause))
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_at(buffer, offset).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => Error::corrupt(&self.path, offset, "the file is cut short"),
            _ => Error::io("read", &self.path, Some(offset), cause),
        })
    }

    /// The caller has checked `len` against the file's size.
    pub(crate) fn read_vec(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.read_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub(crate) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_at(bytes, offset).map_err(|cause| Error::io("write", &self.path, Some(offset), cause))
    }

    pub(crate) fn set_size(&self, size: u64) -> Result<()> {
        self.file.set_size(size).map_err(|cause| Error::io("resize", &self.path, Some(size), cause))
    }

    #[cfg_attr(test, track_caller)]
    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|cause| Error::io("sync", &self.path, None, cause))
    }
}
