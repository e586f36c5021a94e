//! The log store alone, and openraft's own suite.

use nopedb::{Db, Durability, ErrorKind};
use nopedb_raft::LogStore;
use nopedb_raft::store::{StateMachine, Types};
use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::testing::log_id;
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::EntryOf;
use openraft::{EntryPayload, RaftLogReader, StorageError, Vote};
use serde_json::json;
use tempfile::TempDir;

openraft::declare_raft_types!(
    /// As unlike the store's as can be: its data decodes only from a format that describes itself.
    Other: D = serde_json::Value, R = (), NodeId = String, Node = openraft::EmptyNode
);

struct Builder;

impl StoreBuilder<Types, LogStore<Types>, StateMachine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore<Types>, StateMachine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let log = LogStore::open(&Db::open(dir.path().join("log")).unwrap(), "raft").unwrap();
        let state = StateMachine::open(dir.path().join("state"), Db::options()).unwrap();
        Ok((dir, log, state))
    }
}

#[tokio::test]
async fn openrafts_suite_passes() {
    Suite::test_all(Builder).await.unwrap();
}

fn entry(term: u64, index: u64, len: usize) -> EntryOf<Other> {
    let data = json!({ "term": term, "text": "x".repeat(len) });
    RaftEntry::new(log_id::<Other>(term, "ada".into(), index), EntryPayload::Normal(data))
}

fn open(dir: &TempDir) -> (Db, LogStore<Other>) {
    let db = Db::options().durability(Durability::Logged).separate_values(false).open(dir).unwrap();
    let log = LogStore::open(&db, "raft").unwrap();
    (db, log)
}

async fn entries(log: &LogStore<Other>) -> Vec<EntryOf<Other>> {
    RaftLogReader::<Other>::try_get_log_entries(&mut log.reader(), ..).await.unwrap()
}

#[tokio::test]
async fn votes_truncations_and_purges_are_synced_on_return_and_outlast_a_reopen() {
    let dir = TempDir::new().unwrap();
    let (db, mut log) = open(&dir);
    let (syncs, vote) = (db.stats().syncs, Vote::new(2, "bo".to_string()));
    let assert_synced = |calls| assert!(db.stats().syncs >= syncs + calls);
    log.blocking_append((0..10).map(|index| entry(1, index, 10))).await.unwrap();
    assert_synced(1);
    log.save_vote(&vote).await.unwrap();
    assert_synced(2);
    log.truncate_after(Some(entry(1, 5, 0).log_id)).await.unwrap();
    assert_synced(3);
    log.purge(entry(1, 3, 0).log_id).await.unwrap();
    assert_synced(4);
    log.blocking_append([entry(2, 6, 10)]).await.unwrap();
    let expected = [entry(1, 4, 10), entry(1, 5, 10), entry(2, 6, 10)];
    assert_eq!(entries(&log).await, expected);

    db.close().unwrap();
    let (_db, mut log) = open(&dir);
    assert_eq!(entries(&log).await, expected);
    assert_eq!(RaftLogReader::<Other>::read_vote(&mut log.reader()).await.unwrap(), Some(vote));
    let state = log.get_log_state().await.unwrap();
    assert_eq!((state.last_purged_log_id.unwrap().index, state.last_log_id.unwrap().index), (3, 6));
}

#[tokio::test]
async fn appends_are_readable_before_their_sync_and_share_it() {
    let dir = TempDir::new().unwrap();
    let (db, mut log) = open(&dir);
    let before = db.stats();
    // Far more than the tail keeps once it is synced.
    let expected: Vec<_> = (0..100).map(|index| entry(1, index, 30_000)).collect();
    let (sender, synced) = Other::oneshot();
    for entry in &expected[..99] {
        log.append([entry.clone()], IOFlushed::noop()).await.unwrap();
    }
    log.append([expected[99].clone()], IOFlushed::signal(sender)).await.unwrap();
    assert_eq!(entries(&log).await, expected);
    synced.await.unwrap().unwrap();
    assert!((1..=5).contains(&(db.stats().syncs - before.syncs)));

    assert_eq!(entries(&log).await, expected);
    let limited = RaftLogReader::<Other>::limited_get_log_entries(&mut log.reader(), 50, 100).await.unwrap();
    assert_eq!(limited, expected[50..85]);

    let writes = db.stats().writes;
    log.purge(expected[98].log_id.clone()).await.unwrap();
    assert_eq!(db.stats().writes - writes, 2, "one range delete, and the purged id");
    assert!(log.reader().size().unwrap() < 100_000);
}

#[tokio::test]
async fn the_logs_of_one_database_share_syncs() {
    let dir = TempDir::new().unwrap();
    let (db, _) = open(&dir);
    let logs: Vec<_> = (0..32).map(|group| LogStore::<Other>::open(&db, &format!("group-{group}")).unwrap()).collect();
    let syncs = db.stats().syncs;
    let appending = logs.into_iter().zip(1..).map(|(mut log, term)| async move {
        for index in 0..20 {
            log.blocking_append([entry(term, index, 10)]).await.unwrap();
        }
        assert_eq!(entries(&log).await, Vec::from_iter((0..20).map(|index| entry(term, index, 10))));
    });
    tokio::task::JoinSet::from_iter(appending).join_all().await;
    assert!(db.stats().syncs - syncs <= 32 * 20 / 2);
}

#[tokio::test]
async fn a_failed_write_is_reported_and_followed_by_no_other() {
    let dir = TempDir::new().unwrap();
    let (db, mut log) = open(&dir);
    db.close().unwrap();
    let vote = Vote::new(1, "ada".to_string());
    let failure = log.save_vote(&vote).await.unwrap_err();
    assert_eq!(failure.downcast::<nopedb::Error>().unwrap().kind(), ErrorKind::Closed);
    assert!(log.save_vote(&vote).await.unwrap_err().to_string().contains("an earlier one failed"));
}
