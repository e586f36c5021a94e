//! Taking back a database that was created for a load that failed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nopedb::Db;

/// A folder that was missing or empty before the load, and must be so again if it fails.
///
/// Its methods do what they can, since the load's own error is the one to report.
pub struct Vacancy {
    /// The folder and its parents, as far as they were missing, innermost first.
    missing: Vec<PathBuf>,
}

impl Vacancy {
    pub fn note(dir: &Path) -> Option<Self> {
        let is_missing = |path: &&Path| path.symlink_metadata().is_err_and(|e| e.kind() == io::ErrorKind::NotFound);
        // `absent/../db` looks missing now, but may lead to a database once `absent` is made.
        let missing: Vec<_> = dir.ancestors().take_while(is_missing).map(Path::to_path_buf).collect();
        let detours = missing.iter().any(|path| path.ends_with(".."));
        let vacant = fs::read_dir(dir).map_or(!missing.is_empty(), |mut entries| entries.next().is_none());
        (vacant && !detours).then_some(Self { missing })
    }

    /// Removes the database and the new folders. Another process may have got the lock first, so its data is spared.
    pub fn restore(&self, db: &Db) {
        let has_one_keyspace = db.keyspace_names().is_ok_and(|names| names.len() == 1);
        if has_one_keyspace && db.iter().next().is_none() && db.destroy().is_ok() {
            self.remove_empty_folders();
        }
    }

    pub fn remove_empty_folders(&self) {
        for folder in &self.missing {
            let _ = fs::remove_dir(folder);
        }
    }
}
