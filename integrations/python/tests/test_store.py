"""The store's own features."""

import errno
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

import nopedb

HOUR = timedelta(hours=1)


def fail(*_):
    raise ZeroDivisionError


def test_writes_are_synced_unless_asked_otherwise(path):
    with nopedb.open(path) as db:
        db["first"] = ""
        before = db.stats().syncs
        for key in "abc":
            db[key] = ""
        assert db.stats().syncs >= before + 3
        with db.with_durability("logged") as fast:
            fast.keyspace("other")
            before = db.stats().syncs
            for number in range(200):
                fast[str(number)] = ""
        assert db.stats().syncs < before + 100 and not db.closed
    assert db.closed


@pytest.mark.parametrize("ttl", [3600, 3600.0, HOUR])
def test_every_write_takes_a_ttl(db, ttl):
    db.put("put", "", ttl)
    db.put_if_absent("claim", "", ttl=ttl)
    db.put_many_if_absent(["many"], ttl=ttl)
    db.compare_and_swap("swap", None, "", ttl=ttl)
    db.increment("count", ttl=ttl)
    db.update("update", lambda _: "", ttl=ttl)
    db.update({"rows": ""}, ttl=ttl)
    db.ingest(["ingest"], ttl=ttl)
    list(db.unseen(["unseen"], ttl=ttl))
    with db.batch() as batch:
        batch.put("batch", "", ttl)
    with db.begin() as transaction:
        transaction.put("transaction", "", ttl)
        assert transaction.expires_at("transaction") and not transaction.expires_at("absent")
    assert len(db) == 11
    for key in db:
        assert HOUR / 2 < db.expires_at(key) - datetime.now(timezone.utc) < 2 * HOUR


def test_a_ttl_ends_and_a_senseless_one_is_refused(db):
    db.put("gone", "", ttl=0)
    assert "gone" not in db
    db.put("lasting", "", ttl=timedelta.max)
    assert db.expires_at("lasting").year == 9999
    for ttl in (-1, float("nan"), float("inf"), -HOUR):
        with pytest.raises(nopedb.InvalidInputError, match="duration"):
            db.put("key", "", ttl)
    with pytest.raises(TypeError, match="seconds or a timedelta"):
        db.put("key", "", "1h")


def test_threads_lose_no_update_and_share_no_claim(db):
    def add(transaction):
        transaction["transaction"] = str(int(transaction.get("transaction", 0)) + 1)

    def work(number):
        db.increment("count", 2)
        db.update("update", lambda old: str(int(old or 0) + 1))
        db.transaction(add)
        return db.put_if_absent(str(number // 4), "")

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(400))) == 100
    assert db.get_many(["count", "update", "transaction", "absent"]) == [b"800", b"400", b"400", None]


def test_an_exception_in_a_callback_is_raised_and_changes_nothing(db):
    db.update(a="1", b="2")
    position = db.position()
    for call in (lambda: db.update("a", fail), lambda: db.update("new", fail), lambda: db.retain(fail)):
        with pytest.raises(ZeroDivisionError):
            call()
    with pytest.raises(ZeroDivisionError):
        db.transaction(lambda transaction: fail(transaction.delete("a")))
    with pytest.raises(TypeError):
        db.update("a", lambda _: 5)
    assert db.position() == position
    assert db.retain(lambda key, value: value == b"2") == 1 and db.update("b", lambda _: None) is None and not db


def test_a_batch_is_atomic_and_spans_keyspaces(db):
    other = db.keyspace("other")
    with other.batch() as batch:
        batch["a"] = batch["b"] = batch["c"] = "1"
        del batch["a"]
        batch.delete_range("c", None)
        batch.put("d", "2", keyspace=db)
        assert len(batch) == 6 and not other
    with pytest.raises(ZeroDivisionError), db.batch() as batch:
        fail(batch.delete("d"))
    batch = nopedb.Batch()
    batch["e"] = "3"
    db.write(batch)
    batch["f"] = batch[bytes(70_000)] = ""
    with pytest.raises(nopedb.InvalidInputError):
        db.write(batch)
    with pytest.raises(nopedb.InvalidInputError, match="no database"), batch:
        pass
    assert (db, other) == ({b"d": b"2", b"e": b"3"}, {b"b": b"1"})


def test_a_transaction_conflicts_and_ends(db):
    transaction = db.begin()
    transaction["seat"] = transaction.get("seat", "ada")
    db["seat"] = "grace"
    with pytest.raises(nopedb.ConflictError):
        transaction.commit()
    with pytest.raises(ZeroDivisionError), db.begin() as aborted:
        del aborted["seat"]
        fail()
    kept = db.transaction(lambda lent: lent)
    for ended in (transaction, aborted, kept):
        with pytest.raises(nopedb.ClosedError, match="ended"):
            ended.get("seat")
    with pytest.raises(nopedb.InvalidInputError):
        db.transaction(nopedb.Transaction.commit)
    assert db["seat"] == b"grace"


def test_a_snapshot_stays_until_it_is_closed(db):
    db["a"] = "1"
    with db.snapshot() as snapshot:
        db.clear()
        db.compact()
        scan = snapshot.range()
        assert snapshot["a"] == b"1" and snapshot.position() < db.position()
    assert list(scan) == [(b"a", b"1")]
    with pytest.raises(nopedb.ClosedError):
        snapshot.get("a")


def test_scans_are_lazy_and_can_page(db):
    db.ingest((f"{number:05}", "value" * 20) for number in range(10_000))
    scan = db.range().only_keys()
    db.clear()
    assert next(scan) == b"00000" and db.stats().block_reads < 10
    scan.seek("09998")
    assert list(scan) == [b"09998", b"09999"]
    db.update(a1="", a2="", a3="", b="")
    assert list(db.prefix("a").after("a1").only_keys()) == [b"a2", b"a3"]
    assert list(db.prefix("a", reverse=True).before("a3").only_keys()) == [b"a2", b"a1"]
    assert db.count(prefix="a") == 3
    with pytest.raises(nopedb.InvalidInputError):
        scan.after("a")


def test_a_load_is_all_or_nothing(db):
    db["old"] = ""
    with pytest.raises(ZeroDivisionError):
        db.ingest((str(1 // number), "") for number in (1, 0))
    assert list(db) == [b"old"]
    assert db.ingest({"b": "1", "a": "2"}, replace=True) == 2 and list(db) == [b"a", b"b"]
    dropped = db.keyspace("dropped")
    assert db.drop_keyspace("dropped")
    with pytest.raises(nopedb.Error, match="dropped"):
        dropped.ingest(["key"])
    assert db.keyspace_names() == ["default"] and db.existing_keyspace("dropped") is None


def test_a_reader_follows_the_writer(db, path):
    with nopedb.open(path, read_only=True) as reader:
        db["a"] = "1"
        assert "a" not in reader
        reader.refresh()
        assert reader["a"] == b"1"
        for write in (lambda: reader.put("b", ""), lambda: reader.unseen([]), lambda: reader.ingest([])):
            with pytest.raises(nopedb.ReadOnlyError):
                write()


def test_the_change_feed_makes_a_replica(path, tmp_path):
    with nopedb.open(path, keep_changes=1 << 20) as db, nopedb.open(tmp_path / "replica") as replica:
        start = nopedb.Position(str(db.position()))
        assert start == pickle.loads(pickle.dumps(start)) >= db.oldest_position()
        assert not db.wait_for_change(start, 0.06)
        db.keyspace("fruit").put("apple", "red", ttl=HOUR)
        db.ingest([("a", "1"), ("b", "2")])
        db.delete_range("b", None)
        assert db.wait_for_change(start)
        changes = list(db.changes_since(start))
        assert [operation[:5] for change in changes for operation in change] == [
            ("create_keyspace", "fruit", None, None, None),
            ("put", "fruit", b"apple", b"red", None),
            ("put", "default", b"a", b"1", None),
            ("put", "default", b"b", b"2", None),
            ("delete_range", "default", b"b", None, None),
        ]
        assert [change.is_load() for change in changes] == [False, False, True, False]
        for change in changes:
            replica.apply(change)
        assert replica == db and replica.keyspace("fruit").expires_at("apple")
        assert changes[-1].position() == db.position()
    with nopedb.open(path, keep_changes=0):
        pass
    with nopedb.open(path, keep_changes=1 << 20) as db, pytest.raises(nopedb.PositionLostError):
        db.changes_since(start)


def test_copies_open_as_databases(db, tmp_path):
    db["a"] = "1"
    db.backup(tmp_path / "backup")
    db["b"] = "2"
    db.backup(str(tmp_path / "backup"))
    db.checkpoint(tmp_path / "checkpoint")
    assert nopedb.repair(tmp_path / "backup", tmp_path / "repaired") == (2, [])
    for name in ("backup", "checkpoint", "repaired"):
        with nopedb.open(tmp_path / name, create_if_missing=False) as copy:
            assert copy == db and copy.verify().keys == 2


def test_options_and_stats(path):
    options = {"filter": "ribbon", "bits_per_key": 20, "compression": "zstd", "prefix_filter": ":"}
    with nopedb.open(path, resources=nopedb.Resources(64 << 20), **options) as db:
        db.ingest(f"user:{2 * number}" for number in range(5000))
        db.wait_idle()
        assert not any(db.contains_many(f"user:{2 * number + 1}" for number in range(1000)))
        stats = db.stats()
        assert stats.reads_skipped > 990 and stats.observed_rate() < 0.01 and stats.stall_time < HOUR
        assert (stats.runs[0].filter, stats.runs[0].keys) == ("ribbon", 5000) and stats.runs[0].bits_per_key > 15
        assert "nopedb_gets_total" in stats.to_prometheus() and "ribbon" in str(stats)
        assert 4000 < db.estimate().keys < 6000 and db.explain("user:1") and db.health() is None
        assert "user:2" in db.export_filter(0.01)


@pytest.mark.parametrize(
    "options",
    [{"durability": "fast"}, {"filter": "cuckoo"}, {"prefix_filter": "::"}, {"write_buffer_size": 1}],
)
def test_a_bad_option_is_refused_before_anything_is_made(path, options):
    with pytest.raises(nopedb.InvalidInputError):
        nopedb.open(path, **options)
    assert not path.exists()


def test_errors_are_one_family_and_keep_the_message(db, path, tmp_path):
    with pytest.raises(nopedb.LockedError, match=path.name):
        nopedb.open(path)
    with pytest.raises(nopedb.FormatError):
        nopedb.open(tmp_path)
    with pytest.raises(ValueError, match=r"65,?535"):
        db[bytes(65_536)] = ""
    with pytest.raises(OSError) as caught:
        nopedb.open(path / "LOCK" / "db")
    assert isinstance(caught.value, nopedb.Error)
    assert pickle.loads(pickle.dumps(caught.value)).errno == errno.ENOTDIR

    db.ingest([("key", "value")])
    db.close()
    for call in (lambda: db["key"], lambda: len(db), lambda: iter(db), db.stats, db.snapshot, db.sync, db.__enter__):
        with pytest.raises(nopedb.ClosedError):
            call()
    (table,) = path.glob("*.sst")
    table.write_bytes(bytes(8) + table.read_bytes()[8:])
    with pytest.raises(nopedb.CorruptError, match=table.name), nopedb.open(path) as damaged:
        damaged.verify()
