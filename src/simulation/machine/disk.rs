//! The simulated disk: folders, the files they name, and what a crash leaves of both.

use std::collections::BTreeMap;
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
        disk.remove(path).unwrap();
        if let Some(bytes) = bytes {
            let id = disk.create_file(path).unwrap();
            disk.file_mut(id).write(bytes, 0);
            disk.file_mut(id).sync();
        }
        disk.sync_folder(path.parent().unwrap()).unwrap();
        disk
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

    pub(super) fn find_file(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Node::File(id) => Ok(id),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn find_folder(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Node::Folder(id) => Ok(id),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn change(&mut self, node: Node, old_path: Option<&Path>, new_path: Option<&Path>) -> io::Result<()> {
        let parent = old_path.or(new_path).and_then(Path::parent).ok_or(ErrorKind::InvalidInput)?;
        let name = |path: &Path| path.file_name().unwrap().to_string_lossy().into_owned();
        let change = Change { node, old_name: old_path.map(name), new_name: new_path.map(name) };
        let id = self.find_folder(parent)?;
        let folder = Arc::make_mut(&mut self.folders[id]);
        change.apply(&mut folder.cached);
        folder.unsynced.push(change);
        Ok(())
    }

    fn add(&mut self, path: &Path, node: Node) -> io::Result<()> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change(node, None, Some(path))
    }

    pub(super) fn create_file(&mut self, path: &Path) -> io::Result<usize> {
        self.add(path, Node::File(self.files.len()))?;
        self.files.push(Arc::default());
        Ok(self.files.len() - 1)
    }

    pub(super) fn create_folder(&mut self, path: &Path) -> io::Result<()> {
        self.add(path, Node::Folder(self.folders.len()))?;
        self.folders.push(Arc::default());
        Ok(())
    }

    pub(super) fn link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.add(to, Node::File(self.find_file(from)?))
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "only a rename within a folder is taken to be atomic");
        self.change(self.find(from)?, Some(from), Some(to))
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.change(Node::File(self.find_file(path)?), Some(path), None)
    }

    pub(super) fn remove_folder(&mut self, path: &Path) -> io::Result<()> {
        if !self.list(path)?.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.change(self.find(path)?, Some(path), None)
    }

    pub(crate) fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.folders[self.find_folder(path)?].cached.keys().cloned().collect())
    }

    pub(super) fn sync_folder(&mut self, path: &Path) -> io::Result<()> {
        let id = self.find_folder(path)?;
        Arc::make_mut(&mut self.folders[id]).settle(&mut || true);
        Ok(())
    }
}
