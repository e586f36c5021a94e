//! The state machine, given entries directly.

use std::fs;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::stream;
use nopedb::{Db, Value};
use nopedb_raft::store::{Chunk, Command, MAX_KEY_BYTES, RETRY_WINDOW, Request, Stamp, StateMachine, Types, Write};
use openraft::entry::RaftEntry;
use openraft::storage::RaftStateMachine;
use openraft::testing::log_id;
use openraft::{EntryPayload, RaftSnapshotBuilder, Vote};
use tempfile::TempDir;

struct Machine {
    state: StateMachine,
    dir: TempDir,
}

impl Machine {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { state: open(dir.path()), dir }
    }

    async fn reopen(&mut self) {
        self.state.db().await.close().unwrap();
        self.state = open(self.dir.path());
    }

    async fn next_index(&mut self) -> u64 {
        self.state.applied_state().await.unwrap().0.map_or(0, |last| last.index + 1)
    }

    async fn apply(&mut self, requests: impl IntoIterator<Item = Request>) {
        let entries = requests.into_iter().zip(self.next_index().await..).map(|(request, index)| {
            Ok((RaftEntry::new(log_id::<Types>(1, 1, index), EntryPayload::Normal(request)), None))
        });
        self.state.apply(stream::iter(Vec::from_iter(entries))).await.unwrap();
    }

    async fn get(&self, key: &str) -> Option<String> {
        self.state.get(key.as_bytes()).await.unwrap().map(|value| String::from_utf8(value.into()).unwrap())
    }

    async fn rows(&self) -> Vec<(Value, Value)> {
        self.state.db().await.range(..).map(Result::unwrap).collect()
    }

    async fn chunks(&mut self) -> Vec<Chunk> {
        let snapshot = self.state.get_current_snapshot().await.unwrap().unwrap();
        let mut outgoing = snapshot.snapshot.into_chunks().unwrap();
        std::iter::from_fn(|| outgoing.next_chunk().unwrap()).collect()
    }

    async fn install(&mut self, chunks: &[Chunk]) -> std::io::Result<()> {
        let mut incoming = self.state.receive()?;
        chunks.iter().try_for_each(|chunk| incoming.write(chunk))?;
        let snapshot = incoming.finish(&Vote::new_committed(1, 1))?;
        self.state.install_snapshot(&snapshot.meta, snapshot.snapshot).await
    }

    fn folders(&self) -> Vec<String> {
        fs::read_dir(&self.dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

fn open(dir: &Path) -> StateMachine {
    StateMachine::open(dir, Db::options()).unwrap()
}

fn at(source: u64, seconds: u64, command: Command) -> Request {
    Request { id: None, stamp: Stamp { source, micros: seconds * 1_000_000 }, command }
}

fn with_id(id: &str, request: Request) -> Request {
    Request { id: Some(id.to_string().into()), ..request }
}

fn put(key: &str, value: impl Into<Bytes>, ttl: Option<u64>) -> Command {
    let ttl = ttl.map(Duration::from_secs);
    Command::Batch(vec![Write { key: key.to_string().into(), value: Some(value.into()), ttl }])
}

fn increment(key: &str, by: i64) -> Command {
    Command::Increment { key: key.to_string().into(), by }
}

#[tokio::test]
async fn a_ttl_lasts_its_duration_whatever_the_leaders_clocks_say() {
    let mut machine = Machine::new();
    let year = 365 * 86_400;
    machine.apply([at(1, 1000, put("lease", "1", Some(10))), at(1, 1004, increment("lease", 1))]).await;
    // A leader far ahead, a stamp out of order, and a leader far behind: nine seconds in all.
    machine.apply([year, year + 3, year + 1].map(|seconds| at(2, seconds, Command::Tick))).await;
    machine.reopen().await;
    machine.apply([at(3, 0, Command::Tick), at(3, 2, Command::Tick)]).await;
    assert_eq!(machine.get("lease").await.as_deref(), Some("2"));
    machine.apply([at(3, 3, put("other", "", None))]).await;
    assert_eq!(machine.get("lease").await, None);
    machine.apply([at(1, 0, increment("lease", 5))]).await;
    assert_eq!(machine.get("lease").await.as_deref(), Some("5"));
}

#[tokio::test]
async fn expired_rows_and_request_ids_are_removed() {
    let mut machine = Machine::new();
    let rows = (0..1000).map(|row| with_id(&format!("id-{row}"), at(1, 0, put(&format!("{row:04000}"), "", Some(5)))));
    machine.apply(rows).await;
    machine.apply((0..100).map(|round| at(1, 1, put("renewed", "", Some(9000 + round))))).await;
    machine.apply([at(1, 1, put("kept", "", Some(1))), at(1, 1, put("kept", "for ever", None))]).await;

    let tick = at(1, RETRY_WINDOW.as_secs(), Command::Tick);
    machine.apply([tick.clone()]).await;
    assert!(machine.rows().await.len() > 1000, "one tick does a bounded amount");
    machine.apply([tick]).await;
    assert_eq!(machine.rows().await.len(), 4, "the position, two rows and one deadline");
    assert_eq!(machine.get("kept").await.as_deref(), Some("for ever"));
}

#[tokio::test]
async fn nodes_agree_however_entries_are_batched_replayed_or_sent_as_snapshots() {
    let mut rng = Rng::with_seed(1);
    let requests = Vec::from_iter((0..2000).map(|index| {
        let (key, ttl) = (format!("key-{}", rng.u8(..8)), rng.bool().then(|| rng.u64(0..60)));
        let mut value = || rng.choice([None, Some("1"), Some("2"), Some("text")]).unwrap().map(Bytes::from);
        let (expected, new) = (value(), value());
        let command = match rng.u8(..8) {
            0 => Command::Tick,
            1 => put(&key, new.unwrap_or_default(), ttl),
            2 => put(&"k".repeat(MAX_KEY_BYTES * 20), "too long", None),
            3 | 4 => increment(&key, rng.choice([1, i64::MAX, i64::MIN]).unwrap()),
            _ => Command::CompareAndSwap { key: key.into(), expected, new, ttl: ttl.map(Duration::from_secs) },
        };
        let request = at(index / 300, index + rng.u64(..5), command);
        if rng.bool() { with_id(&rng.u8(..).to_string(), request) } else { request }
    }));

    let (mut at_once, mut in_parts) = (Machine::new(), Machine::new());
    at_once.apply(requests.clone()).await;
    for part in requests.chunks(7) {
        in_parts.apply(part.to_vec()).await;
        match rng.u8(..60) {
            0 => in_parts.reopen().await,
            1 => {
                let chunks = in_parts.chunks().await;
                in_parts = Machine::new();
                in_parts.install(&chunks).await.unwrap();
            }
            _ => {}
        }
    }
    assert_eq!(in_parts.next_index().await, 2000);
    assert_eq!(at_once.rows().await, in_parts.rows().await);
}

#[tokio::test]
async fn the_position_is_committed_with_the_rows_and_synced_before_a_purge() {
    let mut machine = Machine::new();
    let db = machine.state.db().await;
    let before = db.stats();
    machine.apply([at(1, 0, increment("count", 1)), at(1, 0, increment("count", 1))]).await;
    assert_eq!(db.stats().commits, before.commits + 1);
    machine.state.build_snapshot().await.unwrap();
    assert!(db.stats().syncs > before.syncs);
}

/// A machine with a few megabytes, and another that is behind it.
async fn ahead_and_behind() -> (Machine, Machine) {
    let (mut ahead, mut behind, mut rng) = (Machine::new(), Machine::new(), Rng::with_seed(1));
    let mut noise = || Vec::from_iter((0..125_000).flat_map(|_| rng.u64(..).to_le_bytes()));
    ahead.apply(Vec::from_iter((0..5).map(|row| at(1, 0, put(&format!("large-{row}"), noise(), None))))).await;
    behind.apply([at(1, 0, put("old", "row", None))]).await;
    (ahead, behind)
}

#[tokio::test]
async fn a_damaged_or_hostile_snapshot_is_refused_and_leaves_no_trace() {
    let (mut ahead, mut behind) = ahead_and_behind().await;
    let (chunks, old) = (ahead.chunks().await, behind.rows().await);
    assert!(chunks.iter().all(|chunk| chunk.data.len() <= 2 << 20));
    let large = chunks.iter().position(|chunk| chunk.offset > 0).unwrap();

    let outside = behind.dir.path().join("outside").display().to_string();
    for name in ["../../outside", &outside, "..", ".", "", "a/b", "a\\b", "a\0", &"a".repeat(33)] {
        let chunk = Chunk { name: name.into(), offset: 0, data: "x".into() };
        assert!(behind.install(&[chunk]).await.unwrap_err().to_string().contains("file name"), "{name}");
    }
    let mut flipped = chunks.clone();
    flipped[large].data = Bytes::from_iter(chunks[large].data.iter().map(|byte| byte ^ 1));
    let mut repeated = chunks.clone();
    repeated.insert(large, chunks[large].clone());
    let without_file = Vec::from_iter(chunks.iter().filter(|chunk| chunk.name != chunks[large].name).cloned());
    for damaged in [flipped, repeated, without_file, Vec::new()] {
        behind.install(&damaged).await.unwrap_err();
    }
    let mut from_deposed = behind.state.receive().unwrap();
    chunks.iter().for_each(|chunk| from_deposed.write(chunk).unwrap());
    from_deposed.finish(&Vote::new_committed(0, 1)).unwrap_err();
    assert_eq!((behind.rows().await, behind.folders()), (old, vec!["0".into()]));

    behind.install(&chunks).await.unwrap();
    assert_eq!((behind.rows().await, behind.folders()), (ahead.rows().await, vec!["1".into()]));
    assert_eq!(ahead.folders(), ["0"]);
}

#[tokio::test]
async fn a_crash_at_any_step_of_an_install_leaves_the_old_state_or_the_new() {
    let (mut ahead, mut behind) = ahead_and_behind().await;
    let (chunks, old) = (ahead.chunks().await, behind.rows().await);
    // Forgetting the transfer leaves its files as a crash would.
    for received in 0..=chunks.len() {
        let mut incoming = behind.state.receive().unwrap();
        chunks[..received].iter().for_each(|chunk| incoming.write(chunk).unwrap());
        std::mem::forget(incoming);
        behind.reopen().await;
        assert_eq!((behind.rows().await, behind.folders()), (old.clone(), vec!["0".into()]));
    }
    // After the rename, the old database is there whole or in part.
    let saved = TempDir::new().unwrap();
    let old_db = behind.state.db().await;
    ["whole", "part"].iter().for_each(|name| old_db.checkpoint(saved.path().join(name)).unwrap());
    fs::remove_file(saved.path().join("part/MANIFEST")).unwrap();
    behind.install(&chunks).await.unwrap();
    for name in ["whole", "part"] {
        fs::rename(saved.path().join(name), behind.dir.path().join("0")).unwrap();
        behind.reopen().await;
        assert_eq!((behind.rows().await, behind.folders()), (ahead.rows().await, vec!["1".into()]));
    }
}

/// Logs hold these bytes, and a retry is known by their hash. A change to them needs a new format number.
#[test]
fn commands_keep_their_encoding() {
    let swap = Command::CompareAndSwap { key: "k".into(), expected: None, new: None, ttl: None };
    let expected: [&[u8]; 3] = [
        b"\x81\xa5Batch\x91\x83\xa3key\xc4\x01k\xa5value\xc4\x01v\xa3ttl\x82\xa4secs\x01\xa5nanos\x00",
        b"\x81\xaeCompareAndSwap\x84\xa3key\xc4\x01k\xa8expected\xc0\xa3new\xc0\xa3ttl\xc0",
        b"\x81\xa9Increment\x82\xa3key\xc4\x01k\xa2by\x01",
    ];
    for (command, bytes) in [put("k", "v", Some(1)), swap, increment("k", 1)].iter().zip(expected) {
        assert_eq!(nopedb_raft::codec::encode(command).unwrap(), bytes);
    }
}
