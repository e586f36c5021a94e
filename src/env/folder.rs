//! A database's folder.
//!
//! Invariant: the path is followed once, when the folder is opened. Every later call goes through
//! the handle, so it reaches the same folder even if that is moved or another takes its path.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Access, Dir, DiskSpace, Env, FileName, FileStatus, Lock, NamedFile};
use crate::error::{Error, ErrorKind, Result};

/// Reading and writing for all, which the process's umask narrows.
const WIDEST_FILE_MODE: u32 = 0o666;
const OWNER_FILE_MODE: u32 = 0o600;

#[derive(Clone)]
pub(crate) struct Folder {
    env: Arc<dyn Env>,
    pub(super) dir: Arc<dyn Dir>,
    path: Arc<Path>,
    /// New files are no wider open than the manifest.
    file_mode: u32,
}

impl Folder {
    /// `None` if there is no such folder.
    pub(crate) fn open(env: &Arc<dyn Env>, path: &Path) -> Result<Option<Self>> {
        let path = absolute(path)?;
        let dir = unless_missing(env.open_files().with_room(|| env.open_dir(&path)))
            .map_err(|cause| Error::io("open the folder", &path, None, cause))?;
        let Some(dir) = dir else { return Ok(None) };
        let mut folder = Self { env: env.clone(), dir: dir.into(), path: path.into(), file_mode: WIDEST_FILE_MODE };
        if let Some(manifest) = folder.status(FileName::Manifest)? {
            folder.file_mode = manifest.mode & WIDEST_FILE_MODE | OWNER_FILE_MODE;
        }
        Ok(Some(folder))
    }

    /// Lets nobody into this folder who cannot enter `original`.
    pub(crate) fn copy_permissions(&self, original: &Self) -> Result<()> {
        self.dir.copy_permissions(&*original.dir).map_err(|cause| self.cannot("set the permissions", cause))
    }

    /// The same folder, making its files no wider open than those of `original`.
    pub(super) fn with_file_mode_of(self, original: &Self) -> Self {
        Self { file_mode: original.file_mode, ..self }
    }

    pub(crate) fn env(&self) -> &Arc<dyn Env> {
        &self.env
    }

    /// The path that it was opened by. For messages only.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// For messages only.
    pub(crate) fn path_of(&self, name: FileName) -> PathBuf {
        self.path.join(name.to_string())
    }

    /// Every name in the folder.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        self.env.open_files().with_room(|| self.dir.list()).map_err(|cause| self.cannot("list the folder", cause))
    }

    /// The folder's files that bear one of nopedb's names, in order.
    pub(crate) fn files(&self) -> Result<Vec<FileName>> {
        let mut files: Vec<_> = self.list()?.iter().filter_map(|name| FileName::parse(name)).collect();
        files.sort_unstable();
        Ok(files)
    }

    /// `None` if there is no such file.
    pub(crate) fn status(&self, name: FileName) -> Result<Option<FileStatus>> {
        unless_missing(self.dir.status(&name.to_string())).map_err(|cause| self.cannot_on(name, "inspect", cause))
    }

    pub(crate) fn disk_space(&self) -> Option<DiskSpace> {
        self.dir.disk_space()
    }

    #[cfg_attr(test, track_caller)]
    pub(crate) fn sync(&self) -> Result<()> {
        self.dir.sync().map_err(|cause| self.cannot("sync the folder", cause))
    }

    pub(crate) fn open_file(&self, name: FileName, access: Access) -> Result<NamedFile> {
        match self.env.open_files().with_room(|| self.dir.open(&name.to_string(), access)) {
            Ok(file) => Ok(NamedFile { file, path: self.path_of(name) }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(self.missing(name)),
            Err(cause) => Err(self.cannot_on(name, "open", cause)),
        }
    }

    /// Fails if the name is taken.
    pub(crate) fn create_file(&self, name: FileName) -> Result<NamedFile> {
        match self.env.open_files().with_room(|| self.dir.create(&name.to_string(), self.file_mode)) {
            Ok(file) => Ok(NamedFile { file, path: self.path_of(name) }),
            Err(cause) => Err(self.cannot_on(name, "create", cause)),
        }
    }

    pub(crate) fn missing(&self, name: FileName) -> Error {
        Error::about(ErrorKind::Corrupt, &self.path_of(name), "this file of the database is missing")
    }

    pub(crate) fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        self.dir.rename(&from.to_string(), &to.to_string()).map_err(|cause| self.cannot_on(from, "rename", cause))
    }

    /// Succeeds if the file is already gone.
    pub(crate) fn remove(&self, name: FileName) -> Result<()> {
        unless_missing(self.dir.remove(&name.to_string())).map_err(|cause| self.cannot_on(name, "remove", cause))?;
        Ok(())
    }

    /// Removes nopedb's own files, and leaves any others.
    pub(crate) fn remove_database(&self) -> Result<()> {
        self.files()?.into_iter().rev().try_for_each(|name| self.remove(name))
    }

    /// Gives `target` the immutable file `name`: a hard link where possible, else a synced copy.
    pub(crate) fn share(&self, name: FileName, target: &Folder) -> Result<()> {
        if self.dir.hard_link(&name.to_string(), &*target.dir).is_ok() {
            return Ok(());
        }
        self.open_file(name, Access::Read)?.copy_to(&target.create_file(name)?)
    }

    pub(crate) fn lock(&self, is_exclusive: bool) -> Result<Lock> {
        let locked = self.env.open_files().with_room(|| self.dir.lock(&FileName::Lock.to_string(), is_exclusive));
        locked.map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => Error::about(
                ErrorKind::Locked,
                &self.path,
                "the database is in use: another process or handle holds its lock",
            ),
            _ => self.cannot_on(FileName::Lock, "lock", cause),
        })
    }

    pub(super) fn cannot(&self, action: &str, cause: io::Error) -> Error {
        Error::io(action, &self.path, None, cause)
    }

    pub(super) fn cannot_on(&self, name: FileName, action: &str, cause: io::Error) -> Error {
        Error::io(action, &self.path_of(name), None, cause)
    }
}

/// Messages name a path in full, since the working directory may have changed by then.
pub(super) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|cause| Error::io("resolve the path", path, None, cause))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
