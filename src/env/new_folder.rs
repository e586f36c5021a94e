//! Creating folders durably: for a new database, and for a copy of one.
//!
//! A copy is made in these steps, so that no crash leaves a part that passes for the whole:
//!
//! 1. Create a folder under a temporary name, with the original's permissions.
//! 2. Put the file `INCOMPLETE` in it. No database opens while that is there.
//! 3. Give the folder its real name, and fill it.
//! 4. Remove `INCOMPLETE`.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::folder::absolute;
use super::{Env, FileName, Folder};
use crate::error::{Error, ErrorKind, Result};

impl Folder {
    /// Makes the folder and its missing parents exist durably, and opens it.
    pub(crate) fn create(env: &Arc<dyn Env>, path: &Path) -> Result<Self> {
        let path = absolute(path)?;
        let folder = create_and_open(env, &path)?;
        sync_ancestors(&**env, &path)?;
        Ok(folder)
    }

    /// Makes a folder at `path`, which must not exist, and has `fill` copy this database into it.
    /// A failure removes it again.
    pub(crate) fn create_copy<T>(&self, path: &Path, fill: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let path = absolute(path)?;
        if Self::open(self.env(), &path)?.is_some() {
            return Err(Error::about(ErrorKind::InvalidInput, &path, "the target already exists"));
        }
        let (copy, temporary) = self.begin_copy(&path)?;
        let filled = sync_ancestors(&**self.env(), &path).and_then(|()| fill(&copy));
        let filled = filled.and_then(|filled| copy.mark_complete().map(|()| filled));
        filled.inspect_err(|_| drop(copy.abandon(&path, &temporary)))
    }

    /// For a copy that is kept up to date: the folder at `path`, which is made and marked if it is missing.
    /// Call [`mark_incomplete`](Self::mark_incomplete) before filling it for the first time.
    pub(crate) fn open_or_begin_copy(&self, path: &Path) -> Result<Self> {
        match Self::open(self.env(), path)? {
            Some(existing) => Ok(existing.with_file_mode_of(self)),
            None => Ok(self.begin_copy(&absolute(path)?)?.0),
        }
    }

    /// Steps 1 to 3, but for the filling. Also returns the temporary name.
    fn begin_copy(&self, path: &Path) -> Result<(Self, PathBuf)> {
        let env = self.env();
        let temporary = path.with_file_name(format!(".nopedb-{:016x}", env.random()));
        // The first failure is the one to report, here and below.
        let marked = create_and_open(env, &temporary).inspect_err(|_| drop(env.remove_dir(&temporary)))?;
        let named = marked.mark(self).and_then(|()| {
            env.rename_dir(&temporary, path).map_err(|cause| Error::io("create the folder", path, None, cause))?;
            open_created(env, path)
        });
        let copy = named.inspect_err(|_| drop(marked.abandon(path, &temporary)))?.with_file_mode_of(self);
        Ok((copy, temporary))
    }

    fn mark(&self, original: &Self) -> Result<()> {
        self.copy_permissions(original)?;
        if self.status(FileName::Incomplete)?.is_none() {
            self.create_file(FileName::Incomplete)?;
        }
        self.sync()
    }

    /// Makes this folder, whoever has created it, a durable start of a copy of `original`.
    pub(crate) fn mark_incomplete(&self, original: &Self) -> Result<()> {
        self.mark(original)?;
        sync_ancestors(&**self.env(), self.path())
    }

    /// Step 4.
    pub(crate) fn mark_complete(&self) -> Result<()> {
        self.remove(FileName::Incomplete)?;
        self.sync()
    }

    /// Removes a copy that failed. It gets its temporary name back before `INCOMPLETE` is removed, so
    /// that no crash leaves an empty folder at `path`, which would open as a new database.
    fn abandon(&self, path: &Path, temporary: &Path) -> Result<()> {
        let env = &**self.env();
        let files = self.files()?;
        if let Some((FileName::Incomplete, contents)) = files.split_first() {
            // On a full disk, even a rename may need the room.
            contents.iter().try_for_each(|&name| self.remove(name))?;
        }
        if Self::open(self.env(), temporary)?.is_none() {
            env.rename_dir(path, temporary).map_err(|cause| Error::io("rename", path, None, cause))?;
            sync_ancestors(env, path)?;
        }
        Self::open(self.env(), temporary)?.map_or(Ok(()), |renamed| renamed.remove_database())?;
        env.remove_dir(temporary).map_err(|cause| Error::io("remove", temporary, None, cause))
    }
}

fn create_and_open(env: &Arc<dyn Env>, path: &Path) -> Result<Folder> {
    create_with_parents(&**env, path).map_err(|cause| Error::io("create the folder", path, None, cause))?;
    open_created(env, path)
}

fn open_created(env: &Arc<dyn Env>, path: &Path) -> Result<Folder> {
    Folder::open(env, path)?.ok_or_else(|| Error::io("create the folder", path, None, io::ErrorKind::NotFound.into()))
}

fn create_with_parents(env: &dyn Env, path: &Path) -> io::Result<()> {
    let mut created = env.create_dir(path);
    if let (Err(cause), Some(parent)) = (&created, path.parent())
        && cause.kind() == io::ErrorKind::NotFound
    {
        create_with_parents(env, parent)?;
        created = env.create_dir(path);
    }
    match created {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// Syncs all of them, since any may come from the caller or from an attempt that died before its sync.
#[cfg_attr(test, track_caller)]
fn sync_ancestors(env: &dyn Env, path: &Path) -> Result<()> {
    for ancestor in path.ancestors().skip(1) {
        let synced = match env.open_files().with_room(|| env.open_dir(ancestor)) {
            Ok(dir) => dir.sync(),
            Err(cause) => Err(cause),
        };
        // A folder that we may not read, or that lies on read-only media, was not just changed by us.
        synced
            .map_err(|cause| Error::io("sync the folder", ancestor, None, cause))
            .or_else(Error::unless_unwritable)?;
    }
    Ok(())
}
