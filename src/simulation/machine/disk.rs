//! The simulated disk: folders, the files they name, and what a crash leaves of both.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::sync::Arc;

use fastrand::Rng;

use super::file::Inode;

/// The ways to stop without closing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Crash {
    /// The process dies. The page cache lives on, with all that is unsynced still unsynced.
    Kill,
    /// As `Kill`, and the cache then drops its clean pages.
    KillAndEvict,
    /// Each unsynced change to a file's bytes or size, and to a folder, lands with this chance.
    PowerCut { bytes: f32, names: f32 },
}

impl Crash {
    pub(crate) const LOSE_ALL: Self = Self::PowerCut { bytes: 0.0, names: 0.0 };

    pub(crate) fn any_power_cut(rng: &mut Rng) -> Self {
        let mut chance = || [0.0, 0.5, 0.5, 0.9, 1.0][rng.usize(..5)];
        Self::PowerCut { bytes: chance(), names: chance() }
    }

    pub(crate) fn any(rng: &mut Rng) -> Self {
        match rng.u8(..6) {
            0 | 1 => Self::Kill,
            2 => Self::KillAndEvict,
            _ => Self::any_power_cut(rng),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    File(usize),
    Folder(usize),
}

type Entries = BTreeMap<String, Node>;

/// A creation, a removal or, with both names, a rename. It lands whole or not at all.
#[derive(Clone)]
struct Change {
    node: Node,
    old_name: Option<String>,
    new_name: Option<String>,
}

impl Change {
    fn apply(&self, entries: &mut Entries) {
        if let Some(name) = self.old_name.as_ref().filter(|name| entries.get(*name) == Some(&self.node)) {
            entries.remove(name);
        }
        entries.extend(self.new_name.clone().map(|name| (name, self.node)));
    }
}

#[derive(Clone, Default)]
struct Directory {
    cached: Entries,
    durable: Entries,
    unsynced: Vec<Change>,
    /// Handles to it live on, but nothing can be created in it.
    is_removed: bool,
}

impl Directory {
    fn settle(&mut self, lands: &mut dyn FnMut() -> bool) {
        self.unsynced.drain(..).filter(|_| lands()).for_each(|change| change.apply(&mut self.durable));
        self.cached = self.durable.clone();
    }
}

/// A clone shares all that neither side changes afterwards.
#[derive(Clone)]
pub(crate) struct Disk {
    files: Vec<Arc<Inode>>,
    /// The first is the root.
    folders: Vec<Arc<Directory>>,
}

impl Default for Disk {
    fn default() -> Self {
        Self { files: Vec::new(), folders: vec![Arc::default()] }
    }
}

impl Disk {
    /// The disk as the next process finds it.
    pub(crate) fn after(&self, crash: Crash, rng: &mut Rng) -> Self {
        let mut disk = self.clone();
        let unsettled = disk.files.iter_mut().filter(|file| !file.is_settled());
        match crash {
            Crash::Kill => {}
            Crash::KillAndEvict => unsettled.for_each(|file| Arc::make_mut(file).evict()),
            Crash::PowerCut { bytes, names } => {
                unsettled.for_each(|file| Arc::make_mut(file).cut_power(&mut || rng.f32() < bytes));
                for folder in disk.folders.iter_mut().filter(|folder| !folder.unsynced.is_empty()) {
                    Arc::make_mut(folder).settle(&mut || rng.f32() < names);
                }
                // A removal that did not land has not happened.
                for folder in disk.folders.iter_mut().filter(|folder| folder.is_removed) {
                    Arc::make_mut(folder).is_removed = false;
                }
            }
        }
        disk
    }

    /// The bytes of each file in a folder, by name. Empty if there is no such folder.
    pub(crate) fn contents(&self, folder: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
        let entries = self.find_folder(folder.as_ref()).into_iter().flat_map(|id| &self.folders[id].cached);
        let files = entries.filter_map(|(name, node)| match node {
            Node::File(id) => Some((name, self.file(*id))),
            Node::Folder(_) => None,
        });
        files
            .map(|(name, file)| {
                let mut bytes = vec![0; file.size()];
                file.read(&mut bytes, 0);
                (name.clone(), bytes)
            })
            .collect()
    }

    /// A copy in which an existing file holds other bytes or, given `None`, is gone.
    pub(crate) fn with_file(&self, path: &Path, bytes: Option<&[u8]>) -> Self {
        let mut disk = self.clone();
        let (folder, name) = disk.split(path).unwrap();
        disk.remove(folder, name).unwrap();
        if let Some(bytes) = bytes {
            disk.add_synced_file(folder, name, bytes);
        }
        disk.sync_folder(folder);
        disk
    }

    /// A disk on which `folder`, made with its parents, holds `files`.
    pub(crate) fn holding(folder: &Path, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let mut disk = Self::default();
        let mut paths: Vec<_> = folder.ancestors().filter(|path| path.parent().is_some()).collect();
        while let Some(path) = paths.pop() {
            disk.create_folder(path).unwrap();
        }
        let id = disk.find_folder(folder).unwrap();
        files.into_iter().for_each(|(name, bytes)| disk.add_synced_file(id, &name, &bytes));
        (0..disk.folders.len()).for_each(|folder| disk.sync_folder(folder));
        disk
    }

    fn add_synced_file(&mut self, folder: usize, name: &str, bytes: &[u8]) {
        let id = self.create_file(folder, name).unwrap();
        self.file_mut(id).write(bytes, 0);
        self.file_mut(id).sync();
    }

    /// The size of all files that have a name.
    pub(crate) fn used_bytes(&self) -> u64 {
        let nodes = self.folders.iter().flat_map(|folder| folder.cached.values());
        let ids: BTreeSet<_> =
            nodes.filter_map(|node| if let Node::File(id) = node { Some(*id) } else { None }).collect();
        ids.into_iter().map(|id| self.files[id].size() as u64).sum()
    }

    pub(super) fn file(&self, id: usize) -> &Inode {
        &self.files[id]
    }

    pub(super) fn file_mut(&mut self, id: usize) -> &mut Inode {
        Arc::make_mut(&mut self.files[id])
    }

    fn find(&self, path: &Path) -> io::Result<Node> {
        let mut names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        names.try_fold(Node::Folder(0), |node, name| {
            let Node::Folder(id) = node else { return Err(ErrorKind::NotADirectory.into()) };
            let found = self.folders[id].cached.get(&*name.as_os_str().to_string_lossy());
            found.copied().ok_or(ErrorKind::NotFound.into())
        })
    }

    pub(super) fn find_folder(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Node::Folder(id) => Ok(id),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// The folder that `path` lies in, and its name there.
    pub(super) fn split<'p>(&self, path: &'p Path) -> io::Result<(usize, &'p str)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::AlreadyExists)?;
        Ok((self.find_folder(parent)?, name.to_str().unwrap()))
    }

    fn entry(&self, folder: usize, name: &str) -> io::Result<Node> {
        self.folders[folder].cached.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }

    pub(super) fn find_file(&self, folder: usize, name: &str) -> io::Result<usize> {
        match self.entry(folder, name)? {
            Node::File(id) => Ok(id),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn change(&mut self, folder: usize, node: Node, old_name: Option<&str>, new_name: Option<&str>) {
        let change = Change { node, old_name: old_name.map(Into::into), new_name: new_name.map(Into::into) };
        let folder = Arc::make_mut(&mut self.folders[folder]);
        change.apply(&mut folder.cached);
        folder.unsynced.push(change);
    }

    fn add(&mut self, folder: usize, name: &str, node: Node) -> io::Result<()> {
        if self.folders[folder].is_removed {
            return Err(ErrorKind::NotFound.into());
        }
        if self.entry(folder, name).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change(folder, node, None, Some(name));
        Ok(())
    }

    pub(super) fn create_file(&mut self, folder: usize, name: &str) -> io::Result<usize> {
        self.add(folder, name, Node::File(self.files.len()))?;
        self.files.push(Arc::default());
        Ok(self.files.len() - 1)
    }

    pub(super) fn create_folder(&mut self, path: &Path) -> io::Result<()> {
        let (parent, name) = self.split(path)?;
        self.add(parent, name, Node::Folder(self.folders.len()))?;
        self.folders.push(Arc::default());
        Ok(())
    }

    pub(super) fn link(&mut self, folder: usize, name: &str, target: usize) -> io::Result<()> {
        self.add(target, name, Node::File(self.find_file(folder, name)?))
    }

    /// Only a rename within a folder is taken to be atomic, so there is no other.
    pub(super) fn rename(&mut self, folder: usize, from: &str, to: &str) -> io::Result<()> {
        self.change(folder, self.entry(folder, from)?, Some(from), Some(to));
        Ok(())
    }

    pub(super) fn remove(&mut self, folder: usize, name: &str) -> io::Result<()> {
        self.change(folder, Node::File(self.find_file(folder, name)?), Some(name), None);
        Ok(())
    }

    pub(super) fn remove_folder(&mut self, path: &Path) -> io::Result<()> {
        let (id, (parent, name)) = (self.find_folder(path)?, self.split(path)?);
        if !self.list(id).is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        Arc::make_mut(&mut self.folders[id]).is_removed = true;
        self.change(parent, Node::Folder(id), Some(name), None);
        Ok(())
    }

    pub(super) fn list(&self, folder: usize) -> Vec<String> {
        self.folders[folder].cached.keys().cloned().collect()
    }

    pub(super) fn sync_folder(&mut self, folder: usize) {
        Arc::make_mut(&mut self.folders[folder]).settle(&mut || true);
    }
}
