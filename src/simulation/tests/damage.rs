//! Every file of a small database is flipped at each byte, cut at each length, and removed.

use super::fuzz::TableLayout;
use super::*;
use crate::env::{Access, Env};
use crate::simulation::machine::Crash;
use crate::{ErrorKind, Filter, Loss, Lost, Prefix};

const ROWS: u32 = 40;
const KEYSPACES: [&str; 2] = ["default", "other"];
/// Repair is slower than a read, so it gets one damaged offset in so many.
const REPAIR_STRIDE: usize = 41;
/// The rows whose last write may be in a log, and those that a range delete hides.
const IN_LOGS: Range<u32> = 30..36;
const RANGE_DELETED: [Range<u32>; 2] = [10..13, 33..35];

/// Several runs and logs, each of which hides older values. Returns the machine with it still open.
pub(super) fn small_database(filter: Filter) -> (Machine, Db) {
    let machine = Machine::new();
    let options = stepped(&machine).filter(filter).prefix_filter(Prefix::Fixed(7));
    let db = options.clone().write_buffer_size(64 << 10).open(DIR).unwrap();
    put_rows(&db, 0..ROWS);
    db.keyspace("other").unwrap().put(key(1), [b'z'; 300]).unwrap();
    db.flush().unwrap();
    db.put(key(5), "newer").unwrap();
    db.put_with_ttl(key(6), [b'y'; 300], Duration::from_secs(60)).unwrap();
    db.delete(key(7)).unwrap();
    db.delete_range(key(10)..key(13)).unwrap();
    db.flush().unwrap();
    db.close().unwrap();

    let db = options.open(DIR).unwrap();
    db.delete(key(30)).unwrap();
    db.put(key(31), value(1031)).unwrap();
    // Too large for what is left of the memtable, so it starts the next log. Zeros are not damaged.
    db.put(key(32), [0; 4000]).unwrap();
    db.delete_range(key(33)..key(35)).unwrap();
    db.put(key(35), value(1035)).unwrap();
    // Damage to the last synced group of a killed database cannot be told from a torn write.
    db.delete("the last group").unwrap();
    (machine, db)
}

type Rows = Vec<(&'static str, u32, Option<Vec<u8>>)>;

fn get(db: &Db, keyspace: &str, number: u32) -> crate::Result<Option<Vec<u8>>> {
    let Some(keyspace) = db.existing_keyspace(keyspace)? else { return Ok(None) };
    Ok(keyspace.get(key(number))?.map(|value| value.to_vec()))
}

fn rows_of(db: &Db) -> Rows {
    let keys = (0..ROWS).map(|number| (KEYSPACES[0], number)).chain([(KEYSPACES[1], 1)]);
    keys.map(|(keyspace, number)| (keyspace, number, get(db, keyspace, number).unwrap())).collect()
}

/// One file's damage, and what the database held before it.
struct Trial<'a> {
    disk: Disk,
    name: &'a str,
    what: String,
    rows: &'a Rows,
}

impl Trial<'_> {
    /// Whether `result` is an error, having checked that an error names the damaged file.
    fn blames<T>(&self, result: &crate::Result<T>) -> bool {
        let error = result.as_ref().err();
        let names_it = |error: &Error| error.kind() == ErrorKind::Corrupt && error.path() == Some(&path(self.name));
        assert!(error.is_none_or(names_it), "{}: {error:?}", self.what);
        error.is_some()
    }

    /// Returns whether the damage was reported.
    fn read(&self) -> bool {
        let opened = try_open(self.disk.clone());
        let Ok(db) = &opened else { return self.blames(&opened) };
        let mut a_read_failed = false;
        for (keyspace, number, expected) in self.rows {
            let found = get(db, keyspace, *number);
            a_read_failed |= self.blames(&found);
            assert!(found.ok().is_none_or(|found| found == *expected), "{}: row {number} is wrong", self.what);
        }
        let live = self.rows.iter().filter(|row| row.0 == KEYSPACES[0]).filter_map(|row| row.2.as_deref());
        let scans: [(Box<dyn Iterator<Item = _>>, Vec<_>); 2] =
            [(Box::new(db.iter()), live.clone().collect()), (Box::new(db.prefix("key").rev()), live.rev().collect())];
        for (mut scan, expected) in scans {
            for expected in expected.into_iter().map(Some).chain([None]) {
                let found = scan.next().transpose();
                if self.blames(&found) {
                    a_read_failed = true;
                    break;
                }
                assert!(found.unwrap().as_ref().map(|row| &*row.1) == expected, "{}: a scan is wrong", self.what);
            }
        }
        let reported = self.blames(&db.verify());
        assert!(reported || !a_read_failed, "{}: verify missed it", self.what);
        reported
    }

    /// Every row is right unless a loss owns up to it.
    fn repair(&self) -> Vec<Loss> {
        let machine = Machine::new().with_disk(self.disk.clone());
        let (repaired, changes) = machine.record(|| repair(&machine));
        let repaired = repaired.unwrap_or_else(|error| panic!("{}: {error}", self.what));
        assert!(changes.iter().all(|change| !change.path.starts_with(DIR)), "{}: the original changed", self.what);
        assert!(repaired.losses.iter().all(|loss| self.blames(&Err::<(), _>(loss.cause.clone()))));

        let db = stepped(&machine.after(Crash::LOSE_ALL)).create_if_missing(false).open(REPAIRED).unwrap();
        db.verify().unwrap();
        let count = |name: String| db.keyspace(&name).unwrap().iter().count() as u64;
        assert_eq!(repaired.keys, db.keyspace_names().unwrap().into_iter().map(count).sum::<u64>(), "{}", self.what);
        for (keyspace, number, expected) in self.rows {
            let is_owned_up_to = repaired.losses.iter().any(|loss| explains(loss, keyspace, *number));
            let is_right = get(&db, keyspace, *number).unwrap() == *expected;
            assert!(is_right || is_owned_up_to, "{}: row {number} is not in {:?}", self.what, repaired.losses);
        }
        repaired.losses
    }
}

/// Stricter than what a loss says of itself: what lies in the other files must have been saved.
fn explains(loss: &Loss, keyspace: &str, number: u32) -> bool {
    let key = key(number).into_bytes();
    match &loss.extent {
        Lost::Keys { keyspace: lost, start, end } => {
            lost.as_deref() == Some(keyspace) && *start <= key && end.as_ref().is_none_or(|end| key < *end)
        }
        Lost::KeyspaceNames => keyspace != KEYSPACES[0],
        Lost::LogRecords(_) => IN_LOGS.contains(&number),
        Lost::Manifest => RANGE_DELETED.iter().any(|range| range.contains(&number)),
        Lost::Table(_) => false,
    }
}

/// Damages each file of `disk` in every way. `harmless` says which damage may go unreported.
fn damage_every_file(disk: &Disk, rows: &Rows, harmless: impl Fn(&str) -> bool) {
    let (mut trials, mut repairs) = (0, 0);
    for (name, bytes) in disk.contents(DIR) {
        let mut check = |what: String, damaged: Option<&[u8]>, repair: bool| {
            let what = format!("{name} {what}");
            let trial = Trial { disk: disk.with_file(&path(&name), damaged), name: &name, what, rows };
            assert!(trial.read() || harmless(&name), "{}: nothing reported it", trial.what);
            trials += 1;
            if repair {
                trial.repair();
                repairs += 1;
            }
        };
        check("removed".into(), None, true);
        let is_deep_in_zeros = |offset: usize| offset > 32 && bytes[offset - 32..=offset] == [0; 33];
        for offset in (0..bytes.len()).filter(|offset| !is_deep_in_zeros(*offset) || offset % 509 == 0) {
            let repair = offset % REPAIR_STRIDE == 0;
            check(format!("cut at {offset}"), Some(&bytes[..offset]), repair);
            let mut flipped = bytes.clone();
            flipped[offset] ^= 1 << (offset % 8);
            check(format!("flipped at {offset}"), Some(&flipped), repair);
        }
    }
    println!("{trials} damaged databases were read, and {repairs} of them repaired");
}

#[test]
fn any_damage_to_a_closed_database_is_reported_and_never_gives_a_wrong_answer() {
    let (machine, db) = small_database(Filter::default());
    let rows = rows_of(&db);
    db.close().unwrap();
    damage_every_file(&machine.disk(), &rows, |name| name == "LOCK");
}

#[test]
fn any_damage_to_a_killed_database_gives_the_right_answer_or_names_the_file() {
    let (machine, db) = small_database(Filter::Ribbon { bits_per_key: 10.0 });
    assert!(files(&machine, ".log").iter().filter(|(_, bytes)| bytes.len() > 100).count() >= 2);
    // The zeros past a log's records hold nothing.
    damage_every_file(&machine.disk(), &rows_of(&db), |name| name == "LOCK" || name.ends_with(".log"));
}

#[test]
fn any_damage_to_a_database_with_value_files_is_reported_and_never_gives_a_wrong_answer() {
    let machine = Machine::new();
    let mut options = stepped(&machine);
    options.min_separated_bytes = 100;
    let db = options.open(DIR).unwrap();
    // One file is rewritten, one is as it was sealed, and one belongs to the log.
    put_rows(&db, 0..4);
    db.flush().unwrap();
    db.put(key(1), [b'z'; 300]).unwrap();
    db.compact().unwrap();
    put_rows(&db, IN_LOGS.start..IN_LOGS.start + 2);
    let rows = rows_of(&db);
    db.close().unwrap();
    assert_eq!(files(&machine, ".val").len(), 3);
    damage_every_file(&machine.disk(), &rows, |name| name == "LOCK");
}

#[test]
fn repair_loses_only_the_damaged_block() {
    let (machine, db) = small_database(Filter::default());
    let rows = rows_of(&db);
    db.close().unwrap();
    let (name, bytes) = files(&machine, ".sst").remove(0);
    let losses_after_flipping = |offset: usize| {
        let mut bytes = bytes.clone();
        bytes[offset] ^= 1;
        let disk = machine.disk().with_file(&path(&name), Some(&bytes));
        Trial { disk, name: &name, what: format!("flipped at {offset}"), rows: &rows }.repair()
    };
    let losses = losses_after_flipping(1000);
    let is_lost = |number| losses.iter().any(|loss| explains(loss, KEYSPACES[0], number));
    assert!(is_lost(0) && !is_lost(ROWS - 1), "{losses:?}");
    // The index, the filters and the footer hold no row.
    for offset in (TableLayout::of(&bytes).data_bytes..bytes.len()).step_by(7) {
        assert!(losses_after_flipping(offset).is_empty(), "flipped at {offset}");
    }
}

#[test]
fn verify_finds_damage_done_while_open_and_behind_the_cache() {
    let (machine, db) = small_database(Filter::default());
    rows_of(&db);
    for (name, bytes) in files(&machine, "").into_iter().filter(|(name, _)| name != "LOCK") {
        let file = machine.open_dir(DIR.as_ref()).unwrap().open(&name, Access::ReadWrite).unwrap();
        let offset = bytes.len().min(120) / 2;
        file.write_at(&[!bytes[offset]], offset as u64).unwrap();
        assert_eq!(db.verify().unwrap_err().path(), Some(&*path(&name)));
        file.write_at(&bytes[offset..=offset], offset as u64).unwrap();
        db.verify().unwrap();
    }
}
