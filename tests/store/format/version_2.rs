//! The files in `tests/format/v2`. The [scripts] that made them say what they hold.

use std::fs;

use nopedb::filter::RibbonFilter;
use nopedb::{Db, ErrorKind, Position, Result};

use super::scripts::{self, Step, key};
use super::writes::{Action, Expiry, Write, commit, in_keyspace, outcome_of};
use super::{assert_holds, copy_of, fixture, open_to_read, through_colon, version_1};

fn assert_rows_follow(db: &Db, steps: &[Step]) {
    db.verify().unwrap();
    let keyspaces = outcome_of(steps.iter().flat_map(Step::commits).flatten());
    assert_eq!(db.keyspace_names().unwrap(), keyspaces.keys().cloned().collect::<Vec<_>>());
    for (name, rows) in keyspaces {
        let keyspace = db.keyspace(&name).unwrap();
        let live = rows.iter().filter_map(|(key, row)| Some((key.clone(), row.clone()?.0)));
        assert_holds(&keyspace, &live.collect(), through_colon);
        for (key, row) in rows {
            match row {
                Some((_, expiry)) => assert_eq!(Expiry::of(keyspace.expires_at(&key).unwrap()), expiry),
                None => assert!(!keyspace.contains(&key).unwrap()),
            }
        }
    }
}

/// The commits that `steps` leave in the feed.
fn kept_commits(steps: &[Step]) -> Vec<&[Write]> {
    steps.iter().skip_while(|step| !matches!(step, Step::KeepChanges)).flat_map(Step::commits).collect()
}

fn feed_since(db: &Db, position: Position) -> Result<Vec<Vec<Write>>> {
    let mut commits = Vec::new();
    for change in db.changes_since(position)? {
        let mut writes = Vec::new();
        change?.for_each(|operation| -> Result<()> {
            writes.push(Write::from(operation));
            Ok(())
        })?;
        commits.push(writes);
    }
    Ok(commits)
}

fn assert_follows(db: &Db, steps: &[Step]) {
    assert_rows_follow(db, steps);
    let feed = db.oldest_position().map_or(Vec::new(), |oldest| feed_since(db, oldest).unwrap());
    assert_eq!(feed, kept_commits(steps));
}

/// Reads the database as it is, after writes, and after a compaction.
fn assert_stays_whole(name: &str, mut steps: Vec<Step>) {
    assert_follows(&open_to_read(name), &steps);

    let dir = copy_of(name);
    let db = Db::open(&dir).unwrap();
    let actions = [Action::put(key(0), "newer"), Action::delete(key(5)), Action::delete_range(key(90), key(105))];
    let writes = in_keyspace("default", actions);
    commit(&db, &writes).unwrap();
    steps.push(Step::Commit(writes));
    assert_follows(&db, &steps);

    db.compact().unwrap();
    db.close().unwrap();
    assert_follows(&Db::open(&dir).unwrap(), &steps);
}

#[test]
fn runs_values_history_and_a_log_are_read_in_full() {
    let filters: Vec<_> = open_to_read("v2/db").stats().runs.iter().map(|run| run.filter).collect();
    assert_eq!(filters, ["none", "ribbon", "ribbon", "bloom", "bloom"]);
    assert_stays_whole("v2/db", scripts::db());
}

#[test]
fn a_follower_goes_on_from_any_stored_position() {
    let text = fs::read_to_string(fixture("v2/positions.txt")).unwrap();
    let positions: Vec<Position> = text.lines().map(|line| line.parse().unwrap()).collect();
    let (db, steps) = (open_to_read("v2/db"), scripts::db());
    let commits = kept_commits(&steps);
    assert_eq!(positions.len(), commits.len() + 1);
    assert_eq!((db.oldest_position(), db.position()), (Some(positions[0]), positions[commits.len()]));
    for (passed, position) in positions.into_iter().enumerate() {
        assert_eq!(feed_since(&db, position).unwrap(), commits[passed..]);
    }
}

#[test]
fn the_stored_filter_settings_hold() {
    let dir = copy_of("v2/db");
    let db = Db::open(&dir).unwrap();
    db.compact().unwrap();
    let stats = db.stats();
    assert_eq!(stats.runs[0].filter, "ribbon");
    assert!((6.5..8.5).contains(&stats.runs[0].bits_per_key), "{stats}");

    let loaded = db.keyspace("loaded").unwrap();
    assert!((0..10).all(|number| loaded.prefix(format!("1{number}:")).count() == 0));
    assert!(db.stats().reads_skipped > stats.reads_skipped);
}

#[test]
fn an_unfinished_compaction_is_read_in_full_and_resumed() {
    assert_eq!(open_to_read("v2/db-compacting").stats().runs.len(), 2);
    assert_stays_whole("v2/db-compacting", scripts::db_compacting());

    let dir = copy_of("v2/db-compacting");
    // The close does its share of the compaction, which with the default write buffer is all of it.
    Db::open(&dir).unwrap().close().unwrap();
    let db = Db::open(&dir).unwrap();
    assert_eq!(db.stats().runs.len(), 1);
    assert_rows_follow(&db, &scripts::db_compacting());
}

#[test]
fn a_table_in_two_parts_is_read_in_full() {
    let db = open_to_read("v2/checkpoint");
    let parts: u64 = db.stats().runs.iter().map(|run| run.tables).sum();
    assert_eq!(parts, db.verify().unwrap().tables + 1);
    assert_stays_whole("v2/checkpoint", scripts::checkpoint());
}

#[test]
fn zstd_is_read_in_full_or_refused_by_name() {
    if cfg!(feature = "zstd") {
        assert_stays_whole("v2/db-zstd", scripts::db_zstd());
    } else {
        let error = Db::options().read_only(true).open(fixture("v2/db-zstd")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NewerFormat);
        assert!(error.to_string().contains("cargo feature `zstd`"), "{error}");
    }
}

#[test]
fn a_backup_is_read_in_full_and_brought_up_to_date() {
    assert_stays_whole("v2/backup", scripts::backup());

    let (restored_dir, backup_dir) = (copy_of("v2/backup"), copy_of("v2/backup"));
    let restored = Db::open(&restored_dir).unwrap();
    let writes = in_keyspace("default", [Action::put("after", "the restore")]);
    commit(&restored, &writes).unwrap();
    restored.backup(&backup_dir).unwrap();

    let mut steps = scripts::backup();
    steps.push(Step::Commit(writes));
    assert_rows_follow(&Db::open(&backup_dir).unwrap(), &steps);
}

/// `db-upgraded` is `v1/db-busy` after one write. Its manifest lists tables of both versions.
#[test]
fn an_upgraded_database_is_read_in_full() {
    version_1::assert_stays_whole("v2/db-upgraded", version_1::assert_is_db_busy);
}

#[test]
fn a_ribbon_filter_knows_its_keys() {
    let filter = RibbonFilter::from_bytes(&fs::read(fixture("v2/ribbon.bin")).unwrap()).unwrap();
    assert!(scripts::filter_keys().all(|key| filter.contains(key)));
    assert!(filter.contains_many(scripts::filter_keys()).into_iter().all(|found| found));
    assert!((5_000..15_000).filter(|&number| filter.contains(key(number))).count() < 60);
}
