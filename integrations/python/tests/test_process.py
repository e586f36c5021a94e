"""Threads, signals, forks, logs and exits."""

import contextlib
import logging
import multiprocessing
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import QueueHandler

import pytest

import nopedb


def lets_others_run(call, tries):
    """Whether another thread gets the GIL during the calls, when Python itself would never hand it over."""
    go, has_run = threading.Lock(), threading.Event()
    go.acquire()
    thread = threading.Thread(target=lambda: (go.acquire(), has_run.set()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.release()
        for _ in range(tries):
            call()
            if has_run.is_set():
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_only_calls_that_can_wait_release_the_gil(path):
    with nopedb.open(path, cache_size=0) as db:
        db.ingest([("on disk", "value")])
        db.update({"in memory": "value", "large": bytes(10_000)})
        assert not lets_others_run(lambda: (db["in memory"], "absent" in db, "large" in db), 20_000)
        for call in (lambda: db["on disk"], lambda: db.put("key", ""), lambda: next(iter(db)), db.flush):
            assert lets_others_run(call, 10_000_000)


def test_a_buffer_that_changes_during_a_write_is_stored_whole(db):
    buffer, stop = bytearray(100_000), threading.Event()

    def change():
        while not stop.wait(0.0001):
            buffer[:] = bytes([buffer[0] ^ 1]) * (100_000 + buffer[0])

    with ThreadPoolExecutor(1) as pool:
        changing = pool.submit(change)
        for number in range(30):
            db[str(number)] = buffer
        stop.set()
        changing.result()
    assert all(len(set(value)) == 1 for value in db.values())


def test_close_may_race_every_other_call(db):
    db.ingest(map(str, range(5000)))
    calls = [
        lambda: db.put("key", "value"),
        lambda: db.get("17"),
        lambda: sum(1 for _ in db.items()),
        lambda: db.transaction(lambda transaction: transaction.put("key", transaction["17"])),
        lambda: list(db.unseen(["a", "b"])),
        lambda: db.ingest(["c"]),
        db.compact,
    ]
    started = threading.Barrier(len(calls) + 1)

    def repeat(call):
        call()
        started.wait()
        with contextlib.suppress(nopedb.ClosedError):
            while True:
                call()

    scan = db.range()
    next(scan)
    with ThreadPoolExecutor(len(calls)) as pool:
        results = pool.map(repeat, calls)
        started.wait(300)
        db.close()
        list(results)
    with pytest.raises(nopedb.ClosedError):
        next(scan)


def test_the_last_reference_closes_the_database(path):
    scan = nopedb.open(path).keyspace("other").range()
    with pytest.raises(nopedb.LockedError):
        nopedb.open(path)
    del scan
    nopedb.open(path).close()


def test_a_call_s_logs_reach_logging(path, caplog):
    caplog.set_level(logging.INFO, "nopedb")
    with nopedb.open(path.with_name("100%s")):
        pass
    assert ("nopedb", logging.INFO, f"{path.with_name('100%s')}: closed") in caplog.record_tuples


def test_background_logs_arrive_by_themselves_and_a_handler_may_use_the_database(path, caplog):
    records = queue.Queue()
    with nopedb.open(path, durability="logged", write_buffer_size=16 << 10) as db:
        caplog.set_level(logging.INFO, "nopedb")
        handler = QueueHandler(records)
        handler.addFilter(lambda _: db.increment("records"))
        logging.getLogger("nopedb").addHandler(handler)
        try:
            for number in range(300):
                db[str(number)] = bytes(100)
            while "flush" not in records.get(timeout=300).message:
                pass
        finally:
            logging.getLogger("nopedb").removeHandler(handler)
        assert int(db["records"]) > 0


@pytest.mark.parametrize(
    "call",
    [
        "db.contains_many(itertools.repeat('a'))",
        "db.ingest(itertools.repeat('a'))",
        "next(db.unseen(itertools.repeat('a')))",
        "db.wait_for_change(db.position())",
        "nopedb.RibbonFilter(itertools.repeat('a'), 0.1)",
    ],
)
def test_ctrl_c_stops_an_endless_call(run, call):
    program = f"""
        import itertools, signal
        db = nopedb.open(path, keep_changes=1 << 20)
        db["a"] = "kept"
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            {call}
        except KeyboardInterrupt:
            print(dict(db))
    """
    assert run(program) == "{b'a': b'kept'}\n"


def test_ctrl_c_leaves_one_long_call_of_the_engine(run):
    program = """
        import signal
        db = nopedb.open(path)
        db.ingest(map(str, range(50_000)))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            while True:
                db.compact()
        except KeyboardInterrupt:
            db.close()
        print(nopedb.open(path).verify().keys)
    """
    assert run(program) == "50000\n"


def test_an_interrupted_claim_tells_what_it_has_stored(run):
    program = """
        import signal
        db = nopedb.open(path)
        def interrupt_once_written(*_):
            if "0" in db:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt_once_written)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        try:
            db.put_many_if_absent(map(str, range(40_000)))
        except KeyboardInterrupt as interrupt:
            print(interrupt.claimed == [True] * len(db), len(db) < 40_000)
    """
    assert run(program) == "True True\n"


def test_an_inherited_handle_raises_and_harms_nothing(run):
    program = """
        import os, sys
        db = nopedb.open(path, keep_changes=1 << 20)
        start = db.position()
        db.update(a="1", b="2")
        scan, snapshot, transaction, unseen = db.range(), db.snapshot(), db.begin(), db.unseen(["c", "d", "e"])
        changes = db.changes_since(start)
        next(scan), next(unseen), next(unseen)
        if os.fork() == 0:
            for call in (
                lambda: db["a"], lambda: db.put("child", ""), lambda: len(db), lambda: snapshot["a"],
                lambda: transaction.put("child", ""), transaction.commit, scan.__next__, unseen.__next__,
                changes.__next__, db.stats, db.sync, db.close,
            ):
                try:
                    call()
                    print("no error from", call)
                except nopedb.ClosedError as error:
                    assert "fork" in str(error)
            print(list(nopedb.open(path, read_only=True)))
            sys.exit()
        assert os.wait()[1] == 0
        db["parent"] = ""
        db.close()
        print(list(nopedb.open(path)))
    """
    assert run(program) == "[b'a', b'b']\n[b'a', b'b', b'c', b'parent']\n"


def look_up(path, key):
    with nopedb.open(path, read_only=True) as reader:
        return reader[key]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_open_their_own_readers(db, path, method):
    db.update(a="1", b="2")
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.starmap(look_up, [(path, "a"), (path, "b")]) == [b"1", b"2"]
        with pytest.raises(nopedb.FormatError):
            pool.apply(look_up, (path.parent, "a"))


@pytest.mark.parametrize("ending", ["pass", "sys.exit()", "os._exit(0)"])
def test_exiting_without_close_loses_nothing(run, path, ending):
    run(f"""
        import os, sys
        db = nopedb.open(path, durability="logged")
        for number in range(1000):
            db[str(number)] = ""
        {ending}
    """)
    with nopedb.open(path) as db:
        assert len(db) == 1000


def test_exit_handlers_and_finalizers_can_still_write(run, path):
    run("""
        import atexit
        class Late:
            def __init__(self, db):
                self.db = db
            def __del__(self):
                self.db.put("finalizer", "", ttl=3600)
                assert len(self.db.items()) == 3
                self.db.close()
        late = Late(nopedb.open(path))
        atexit.register(late.db.put, "handler", "")
        unseen = late.db.unseen(["seen", "in hand"])
        next(unseen), next(unseen)
    """)
    with nopedb.open(path) as db:
        assert list(db) == [b"finalizer", b"handler", b"seen"]


def test_daemon_threads_may_be_anywhere_at_exit(run):
    run("""
        import logging, os, sys, threading, time
        logging.basicConfig(level=logging.DEBUG, stream=open(os.devnull, "w"))
        db = nopedb.open(path, durability="logged", write_buffer_size=16 << 10, keep_changes=1 << 20)
        db["key"] = "value"
        def slow(*_):
            while True:
                time.sleep(0.001)
        def slow_source():
            yield slow()
        class SlowToStart:
            __iter__ = slow
        def repeat(call):
            while True:
                call()
        for call in (
            lambda: db.put("other", bytes(1000)), lambda: list(db.items()), lambda: len(db), db.compact,
            lambda: db.wait_for_change(db.position()), lambda: db.update("key", slow), lambda: db.transaction(slow),
            lambda: db.retain(slow), lambda: list(db.unseen(slow_source())), lambda: db.ingest(slow_source()),
            lambda: db.retain(lambda *_: True), lambda: db.contains_many(SlowToStart()),
        ):
            threading.Thread(target=repeat, args=(call,), daemon=True).start()
        class Linger:
            # Gives the threads the time to ask for the GIL while the interpreter is being taken down.
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.modules["linger"] = Linger()
        time.sleep(0.1)
    """)
