//! The journal of a long manifest: damaged, cut, extended and forged.

use super::fuzz::{exercise, mutate, reseal_envelope};
use super::gauges::{has_clipped_table, stored_runs};
use super::rows::*;
use super::trials::*;
use super::*;
use crate::encoding::checksum;
use crate::env::{Access, FileName, Folder};
use crate::{ErrorKind, Lost};

/// A database in the middle of a compaction, whose journal has been appended to. Returns its disk,
/// and the journal's name and bytes.
fn with_journal() -> (Disk, String, Vec<u8>) {
    let machine = Machine::new();
    let db = open(&machine);
    load_rows(&db, 0..500);
    db.close().unwrap();
    let db = bulk(&machine, 64 * KIB).open(DIR).unwrap();
    db.delete_range(key(20)..key(30)).unwrap();
    db.delete_range(key(420)..key(430)).unwrap();
    put_rows(&db, 20..28);
    put_rows(&db, 420..430);
    put_rows(&db, 28..30);
    db.compact_range(key(0)..key(50)).unwrap();
    assert!(has_clipped_table(&stored_runs(&machine.disk())));
    let [(name, bytes)] = files(&machine, ".journal").try_into().unwrap();
    (machine.disk(), name, bytes)
}

#[test]
fn damage_to_any_byte_is_reported_and_changes_nothing() {
    let (disk, name, bytes) = with_journal();
    for offset in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[offset] ^= 1 << (offset % 8);
        assert_open_blames(disk.with_file(&path(&name), Some(&flipped)), &name);
        assert_open_blames(disk.with_file(&path(&name), Some(&bytes[..offset])), &name);
    }
    assert_open_blames(disk.with_file(&path(&name), None), &name);
}

#[test]
fn verify_finds_damage_that_came_after_the_open() {
    let (disk, name, bytes) = with_journal();
    let machine = boot(&disk);
    let db = open(&machine);
    let folder = Folder::open(&(Arc::new(machine.clone()) as _), DIR.as_ref()).unwrap().unwrap();
    let journal = folder.open_file(FileName::parse(&name).unwrap(), Access::ReadWrite).unwrap();
    journal.write_at(&[!bytes[9]], 9).unwrap();
    let error = db.verify().unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Corrupt, Some(&*path(&name))));
}

#[test]
fn a_repair_does_without_a_damaged_journal() {
    let (disk, name, bytes) = with_journal();
    let machine = boot(&disk.with_file(&path(&name), Some(&bytes[1..])));
    let losses = repair(&machine).unwrap().losses;
    assert!(losses.len() == 1 && matches!(losses[0].extent, Lost::Manifest), "{losses:?}");
    assert_eq!(count_rows(&stepped(&machine).open(REPAIRED).unwrap()), 500);
}

#[test]
fn what_follows_the_counted_part_is_ignored() {
    let (disk, name, bytes) = with_journal();
    let machine = boot(&disk.with_file(&path(&name), Some(&bytes.repeat(2))));
    for rows in [501, 502] {
        let db = open(&machine);
        put_rows(&db, rows - 1..rows);
        db.flush().unwrap();
        db.verify().unwrap();
        assert_eq!(count_rows(&db), rows);
    }
}

#[test]
fn it_starts_afresh_before_it_grows_long() {
    let (disk, _, bytes) = with_journal();
    let machine = boot(&disk);
    let db = open(&machine);
    for _ in 0..20 {
        db.compact().unwrap();
        let length: usize = files(&machine, ".journal").iter().map(|(_, bytes)| bytes.len()).sum();
        assert!(length < 8 * bytes.len(), "{} bytes have become {length}", bytes.len());
    }
}

/// Answers may be wrong, but nothing may panic, hang, or allocate as much as a length says.
#[test]
fn a_forged_journal_is_survived() {
    must_finish(|| {
        let (disk, name, original) = with_journal();
        let mut opened = 0;
        for seed in seeds(0..600) {
            let _context = Context(format!("NOPEDB_SEED={seed}"));
            let (mut journal, mut rng) = (original.clone(), fastrand::Rng::with_seed(seed));
            let start = rng.usize(..journal.len());
            mutate(&mut journal[start..], &mut rng);
            // The manifest's body ends in the journal's checksum.
            let mut manifest = disk.contents(DIR).remove("MANIFEST").unwrap();
            let end = manifest.len() - 4;
            manifest[end - 4..end].copy_from_slice(&checksum(0, &journal).to_le_bytes());
            reseal_envelope(&mut manifest);

            let forged = disk.with_file(&path(&name), Some(&journal)).with_file(&path("MANIFEST"), Some(&manifest));
            opened += u32::from(stepped(&boot(&forged)).read_only(true).open(DIR).is_ok());
            let mut errors = Vec::new();
            let heap = allocation_counter::measure(|| errors = exercise(&boot(&forged), seed % 8 == 0));
            assert!(heap.bytes_max < 8 << 20, "it took {} bytes", heap.bytes_max);
            for error in errors {
                let is_about_damage = matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::WritesStopped);
                assert!(is_about_damage && !error.to_string().contains("panic"), "{error:?}");
            }
        }
        assert!(opened > 0 || seeds(0..600).count() < 100, "no forgery got past the open");
    });
}
