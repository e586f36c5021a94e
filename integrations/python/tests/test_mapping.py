"""A keyspace behaves as Python's own mappings do."""

import array
import collections
import pickle
import sys
import weakref
from collections.abc import ItemsView, KeysView, Mapping, MutableMapping, ValuesView

import numpy as np
import pytest

import nopedb


@pytest.fixture(params=["database", "keyspace"])
def rows(request, db):
    with db if request.param == "database" else db.keyspace("other") as rows:
        rows.update({"b": "2", "a": "1"}, c="3")
        yield rows


def test_it_is_a_mutable_mapping(rows):
    assert isinstance(rows, MutableMapping)
    assert dict(rows) == {**rows} == {b"a": b"1", b"b": b"2", b"c": b"3"}
    assert (len(rows), list(rows), list(reversed(rows))) == (3, [b"a", b"b", b"c"], [b"c", b"b", b"a"])
    assert (rows.get("a"), rows.get("z"), rows.get("z", 5)) == (b"1", None, 5)
    assert (rows.setdefault("a", "9"), rows.setdefault("d", "4"), rows.setdefault("e")) == (b"1", b"4", b"")
    assert (rows.pop("a"), rows.pop("a", None), rows.popitem()) == (b"1", None, (b"e", b""))
    assert weakref.ref(rows)() is rows
    match rows:
        case {"b": value}:
            assert value == b"2"
        case _:
            pytest.fail("it matches a mapping pattern")


def test_an_absent_key_raises_key_error_with_that_key(rows):
    for call in (rows.__getitem__, rows.__delitem__, rows.pop):
        with pytest.raises(KeyError) as caught:
            call("z")
        assert caught.value.args == ("z",)
    rows.clear()
    with pytest.raises(KeyError):
        rows.popitem()


def test_views_are_live_ordered_and_set_like(rows):
    keys, values, items = rows.keys(), rows.values(), rows.items()
    assert isinstance(keys, KeysView) and isinstance(values, ValuesView) and isinstance(items, ItemsView)
    del rows["b"]
    assert (list(keys), list(values), list(items)) == ([b"a", b"c"], [b"1", b"3"], [(b"a", b"1"), (b"c", b"3")])
    assert [next(reversed(view)) for view in (keys, values, items)] == [b"c", b"3", (b"c", b"3")]
    assert keys & {b"a", b"z"} == {b"a"} and keys == {b"a", b"c"} and len(values) == 2
    assert b"3" in values and b"2" not in values and (b"a", b"1") in items and (b"a", b"2") not in items


def test_equality_is_by_rows(rows, db):
    same = {b"a": b"1", b"b": b"2", b"c": b"3"}
    assert rows == same and same == rows and rows == db.snapshot().keyspace(rows)
    assert rows != {**same, b"c": b""} and rows != {**same, b"d": b""} and rows != list(same)
    counts = collections.defaultdict(bytes, {1: b"", 2: b"", 3: b""})
    assert rows != counts and len(counts) == 3
    with pytest.raises(TypeError):
        hash(rows)


def test_truth_reads_one_row(db):
    assert not db and not db.keys()
    # Rows that expire have to be walked to be counted.
    db.ingest((b"%09d" % number for number in range(20_000)), ttl=3600)
    assert db and db.keys() and db.values() and db.items()
    assert db.stats().block_reads + db.stats().cache_hits <= 8


def test_clear_spares_other_keyspaces(db):
    other = db.keyspace("other")
    db["a"] = other["a"] = "1"
    db.clear()
    assert (len(db), len(other)) == (0, 1)


def test_update_takes_what_a_dict_would(db):
    class Duck:
        def keys(self):
            return ["duck"]

        def __getitem__(self, key):
            return "4"

    db.update([("list", "1"), ["inner", "2"]])
    db.update(zip(["zip"], ["3"], strict=True))
    db.update(Duck())
    db.update()
    assert db == {b"list": b"1", b"inner": b"2", b"zip": b"3", b"duck": b"4"}
    for bad in (["ab"], [("a", "b", "c")], "ab", 5):
        with pytest.raises(TypeError):
            db.update(bad)
    with pytest.raises(TypeError):
        db.update("key", "not a function")


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("é", "é".encode()),
        (b"", b""),
        (bytearray(b"ab"), b"ab"),
        (memoryview(b"a1b2")[::2], b"ab"),
        (memoryview(b"ab")[::-1], b"ba"),
        (array.array("H", [0x6161]), b"aa"),
        (np.array([[97, 99], [98, 100]], np.uint8).T, b"abcd"),
    ],
)
def test_text_and_any_buffer_are_bytes(db, given, stored):
    db[given] = given
    assert list(db.items()) == [(stored, stored)] and given in db and db.contains_many([given]) == [True]


def test_nothing_is_pickled(db):
    for bad in (5, None, 1.5, ["a"], {"a": 1}, np.int64(5), np.array(["a"], dtype=object)):
        with pytest.raises(TypeError, match="expected str or a bytes-like object"):
            db["key"] = bad
        with pytest.raises(TypeError):
            db.contains(bad)
    with pytest.raises(UnicodeEncodeError):
        db["\ud800"] = "value"
    with pytest.raises(TypeError):
        pickle.dumps(db)
    assert not db


def test_hot_calls_run_no_python(db):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    db["a"] = "1"
    found = (db["a"], "b" in db, db.get("b"), db.put_if_absent("a", "2"))
    sys.setprofile(None)
    assert (found, calls) == ((b"1", False, None, False), [])


def test_snapshots_and_transactions_are_only_mappings(db):
    for view in (db.snapshot(), db.begin()):
        assert isinstance(view, Mapping) and not isinstance(view, MutableMapping)


def test_everything_public_has_a_docstring():
    for name in set(nopedb.__all__) - {"__version__"}:
        item = getattr(nopedb, name)
        members = [member for key, member in vars(item).items() if key[0] != "_"] if isinstance(item, type) else []
        assert item.__doc__, name
        assert all(member.__doc__ for member in members if callable(member)), name
