"""Seeded histories, against a dict."""

import shutil
import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import nopedb

keys = st.lists(st.sampled_from(b"\x00ab\xff"), max_size=2).map(bytes)
values = st.binary(max_size=3) | st.just(b"large" * 1000)
pairs = st.lists(st.tuples(keys, values), max_size=5)
limits = st.none() | keys


def within(key, start, end):
    return (start is None or start <= key) and (end is None or key < end)


class Model(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.model = {}
        self.open()

    def open(self):
        self.db = nopedb.open(self.folder, durability="logged")
        self.rows = self.db.keyspace("rows")
        self.take_snapshot()

    def teardown(self):
        self.db.close()
        shutil.rmtree(self.folder)

    @rule(key=keys, value=values)
    def set(self, key, value):
        self.rows[key] = self.model[key] = value

    @rule(key=keys)
    def get(self, key):
        assert (self.rows.get(key), key in self.rows) == (self.model.get(key), key in self.model)

    @rule(key=keys)
    def delete(self, key):
        if self.model.pop(key, None) is None:
            with pytest.raises(KeyError):
                del self.rows[key]
        else:
            del self.rows[key]

    @rule(key=keys)
    def pop(self, key):
        assert self.rows.pop(key, None) == self.model.pop(key, None)

    @rule()
    def pop_first(self):
        first = min(self.model, default=None)
        assert self.rows.pop_first() == (None if first is None else (first, self.model.pop(first)))

    @rule(key=keys, value=values)
    def setdefault(self, key, value):
        assert self.rows.setdefault(key, value) == self.model.setdefault(key, value)

    @rule(pairs=pairs, method=st.sampled_from(["update", "ingest"]))
    def store_many(self, pairs, method):
        getattr(self.rows, method)(pairs)
        self.model.update(pairs)

    @rule(pairs=pairs)
    def claim_many(self, pairs):
        expected = []
        for key, value in pairs:
            expected.append(key not in self.model)
            self.model.setdefault(key, value)
        assert self.rows.put_many_if_absent(pairs) == expected

    @rule(items=st.lists(keys, max_size=6))
    def unseen(self, items):
        new = [key for key in dict.fromkeys(items) if key not in self.model]
        assert list(self.rows.unseen(items)) == new
        self.model.update(dict.fromkeys(new, b""))

    @rule(key=keys, expected=st.none() | values, new=values)
    def compare_and_swap(self, key, expected, new):
        matches = self.model.get(key) == expected
        assert self.rows.compare_and_swap(key, expected, new) == matches
        if matches:
            self.model[key] = new

    @rule(start=limits, end=limits)
    def delete_range(self, start, end):
        self.rows.delete_range(start, end)
        self.model = {key: value for key, value in self.model.items() if not within(key, start, end)}

    @rule(pairs=pairs, gone=keys, commits=st.booleans())
    def transaction(self, pairs, gone, commits):
        changed = {**self.model, **dict(pairs)}
        changed.pop(gone, None)
        with self.db.begin() as transaction:
            rows = transaction.keyspace(self.rows)
            for key, value in pairs:
                rows[key] = value
            rows.delete(gone)
            assert rows == changed
            if commits:
                self.model = changed
            else:
                transaction.abort()

    @rule(start=limits, end=limits, reverse=st.booleans())
    def scan(self, start, end, reverse):
        expected = sorted((row for row in self.model.items() if within(row[0], start, end)), reverse=reverse)
        assert list(self.rows.range(start, end, reverse=reverse)) == expected
        assert self.rows.count(start, end) == len(expected)

    @rule(prefix=keys)
    def scan_prefix(self, prefix):
        assert dict(self.rows.prefix(prefix)) == {k: v for k, v in self.model.items() if k.startswith(prefix)}

    @rule()
    def take_snapshot(self):
        self.snapshot, self.snapshot_model = self.db.snapshot().keyspace(self.rows), dict(self.model)

    @rule(method=st.sampled_from(["flush", "compact"]))
    def maintain(self, method):
        getattr(self.db, method)()

    @rule()
    def reopen(self):
        self.db.close()
        self.open()

    @invariant()
    def agrees(self):
        assert list(self.rows.items()) == sorted(self.model.items())
        assert bool(self.rows) == bool(self.model)
        assert dict(self.snapshot) == self.snapshot_model


TestModel = Model.TestCase
TestModel.settings = settings(max_examples=30, stateful_step_count=30)
