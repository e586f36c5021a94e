"""`unseen` yields each new item once, and loses none."""

import contextlib
import gc
import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import nopedb


def numbers(count):
    return map(str, range(count))


def test_it_yields_the_items_themselves_and_writes_in_batches(db):
    db["0"] = "kept"
    assert list(db.unseen(["0", "1", b"1", b"2", "1"])) == ["1", b"2"]
    assert list(db.unseen([{"id": "2"}, {"id": "3"}], key=lambda record: record["id"])) == [{"id": "3"}]
    assert sum(1 for _ in db.unseen(numbers(20_000))) == 20_000 - 4
    assert db.stats().commits < 2000 and len(db) == 20_000 and db["0"] == b"kept"


def test_it_reads_nothing_ahead_of_an_endless_source(db):
    source = map(str, itertools.count())
    assert list(itertools.islice(db.unseen(source), 3)) == ["0", "1", "2"]
    assert next(source) == "3"


def test_the_item_in_hand_comes_again_after_an_early_stop(db):
    with pytest.raises(ZeroDivisionError):
        for item in db.unseen(["2", "1", "0", "3"]):
            db[item] = str(2 // int(item))
    assert db == {b"2": b"1", b"1": b"2"}
    assert list(db.unseen(["2", "1", "0", "3"])) == ["0", "3"]


def test_a_failing_source_or_a_bad_item_loses_nothing(db):
    got = []
    with pytest.raises(ZeroDivisionError):
        got.extend(db.unseen(str(2 // number) for number in (1, 2, 0)))
    with pytest.raises(TypeError):
        got.extend(db.unseen(["3", 4]))
    with pytest.raises(nopedb.InvalidInputError):
        got.extend(db.unseen(["4", bytes(70_000)]))
    assert got == ["2", "1", "3", "4"] and len(db) == 4


def test_its_with_block_gives_up_the_item_in_hand(db):
    with db.unseen(["a", "b"]) as unseen:
        assert next(unseen) == "a" and list(db.unseen(["a"])) == []
    assert list(db.unseen(["a"])) == ["a"]


@pytest.mark.parametrize(
    "remove",
    [
        lambda db: db.delete("a"),
        lambda db: db.pop("a"),
        lambda db: db.clear(),
        lambda db: db.transaction(lambda transaction: transaction.delete("a")),
    ],
)
def test_a_removed_key_comes_again(db, remove):
    for item in db.unseen(["a", "b"]):
        if item == "b":
            remove(db)
    assert list(db) == [b"b"]


def test_backups_and_claims_know_what_counts_as_seen(db, tmp_path):
    unseen = db.unseen(["a", "b", "c"])
    next(unseen), next(unseen)
    assert not db.put_if_absent("a", "")
    next(unseen)
    db.backup(tmp_path / "backup")
    assert list(nopedb.open(tmp_path / "backup")) == [b"a", b"b"]


def test_claims_end_with_their_keyspace(db):
    old = db.keyspace("seen").unseen(["a", "b", "c"])
    next(old), next(old)
    db.drop_keyspace("seen")
    assert list(db.keyspace("seen").unseen(["a", "b", "c"])) == ["a", "b", "c"]


def test_close_does_not_miss_a_batch_that_is_being_written(path):
    handled, is_due = [], threading.Event()

    def consume(db):
        with contextlib.suppress(nopedb.ClosedError):
            for item in db.unseen(map(str, itertools.count())):
                handled.append(item)
                if len(handled) == 8000:
                    is_due.set()

    # With this interval, the main thread gets the GIL when the consumer lets go of it to write.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1)
    with ThreadPoolExecutor(1) as pool, nopedb.open(path) as db:
        pool.submit(consume, db)
        is_due.wait(300)
        count = len(handled)
        sys.setswitchinterval(interval)
    assert len(nopedb.open(path)) >= count - 1


def test_one_string_is_not_an_iterable_of_keys(db):
    with pytest.raises(TypeError, match="iterable of keys"):
        db.unseen("abc")


def test_nested_and_concurrent_loops_share_what_they_have_yielded(db):
    assert [inner for outer in db.unseen(["a", "b"]) for inner in db.unseen([outer, "b", "c"])] == ["b", "c"]
    assert list(db.keyspace("other").unseen(["a"])) == ["a"]
    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: list(db.unseen(numbers(20_000))), range(4))
        assert sorted(itertools.chain(*shares), key=int) == list(numbers(20_000))


def test_closing_the_database_stores_what_an_open_loop_has_seen(path):
    with nopedb.open(path) as db:
        unseen = db.unseen(["a", "b", "c"])
        assert (next(unseen), next(unseen)) == ("a", "b")
    with pytest.raises(nopedb.ClosedError):
        next(unseen)
    with nopedb.open(path) as db:
        assert list(db) == [b"a"]


def test_one_in_a_reference_cycle_is_collected(db):
    cycle = ["a", "b"]
    cycle.append(db.unseen(cycle))
    assert list(itertools.islice(cycle[2], 2)) == ["a", "b"]
    del cycle
    gc.collect()
    assert list(db.unseen(["a", "b"])) == ["b"]


def test_a_crash_repeats_at_most_one_batch(run, path):
    program = """
        import os, signal
        for item in nopedb.open(path).unseen(map(str, range(30_000))):
            if item == "19999":
                os.kill(os.getpid(), signal.SIGKILL)
    """
    run(program, status=-signal.SIGKILL)
    with nopedb.open(path) as db:
        again = [int(item) for item in db.unseen(numbers(30_000))]
    assert 20_000 - 8192 <= again[0] <= 19_999 and again == list(range(again[0], 30_000))
