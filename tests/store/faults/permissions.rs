//! No copy of a database, and no new file in one, is open to more users than the original.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nopedb::Db;

use crate::support::*;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The files that hold data, which the lock file does not.
fn data_files(dir: &Path) -> Vec<PathBuf> {
    files(dir).into_keys().filter(|name| name != "LOCK").map(|name| dir.join(name)).collect()
}

#[test]
fn copies_and_new_files_are_no_wider_open_than_the_original() {
    for (folder_mode, file_mode) in [(0o700, 0o600), (0o750, 0o640), (0o700, 0o644)] {
        let root = folder();
        let [original, checkpoint, repaired] = ["db", "checkpoint", "repaired"].map(|name| root.path().join(name));
        put_numbered(&tiny().open(&original).unwrap(), 0..100);
        set_mode(&original, folder_mode);
        data_files(&original).iter().for_each(|file| set_mode(file, file_mode));

        let db = tiny().open(&original).unwrap();
        put_numbered(&db, 100..200);
        db.checkpoint(&checkpoint).unwrap();
        db.close().unwrap();
        Db::repair(&original, &repaired).unwrap();

        for dir in [original, checkpoint, repaired] {
            assert_eq!(mode(&dir) & !folder_mode, 0, "{}", dir.display());
            for file in data_files(&dir) {
                assert_eq!(mode(&file) & !file_mode, 0, "{}", file.display());
            }
        }
    }
}

#[test]
fn a_backup_follows_its_original_into_privacy_and_leaves_a_folder_of_other_files_alone() {
    let root = folder();
    let [original, backup, other] = ["db", "backup", "other"].map(|name| root.path().join(name));
    let db = tiny().open(&original).unwrap();
    set_mode(&original, 0o755);
    db.backup(&backup).unwrap();
    set_mode(&original, 0o700);
    db.backup(&backup).unwrap();
    assert_eq!(mode(&backup), 0o700);

    fs::create_dir(&other).unwrap();
    ["INCOMPLETE", "notes.txt", "000012.log"].iter().for_each(|name| fs::write(other.join(name), "mine").unwrap());
    assert_refused(db.backup(&other), nopedb::ErrorKind::NotADatabase);
    assert_eq!(files(&other).len(), 3);
}
