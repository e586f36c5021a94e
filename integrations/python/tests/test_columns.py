"""Many keys at once, from lists and from Arrow."""

import tracemalloc

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nopedb

# Views keep up to 12 bytes in place, and longer strings in a buffer.
A, B, C = "a" * 20, "b" * 20, "é" * 10
KEYS = [A, B, A, C]
TEXT = [pa.string(), pa.large_string(), pa.string_view()]
BINARY = [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(20)]

COLUMNS = {
    "list": lambda keys: keys,
    "generator": iter,
    **{str(kind): lambda keys, kind=kind: pa.array(keys, kind) for kind in TEXT + BINARY},
    **{f"sliced {kind}": lambda keys, kind=kind: pa.array([None, *keys, None], kind)[1:-1] for kind in TEXT + BINARY},
    "chunked": lambda keys: pa.chunked_array([keys[:1], [], keys[1:]], pa.string()),
    "dictionary": lambda keys: pa.array(keys).dictionary_encode(),
    "table": lambda keys: pa.table({"key": keys}),
    "sliced struct": lambda keys: pa.StructArray.from_arrays([pa.array([None, *keys])], ["key"])[1:],
    "polars": pl.Series,
    "polars sliced": lambda keys: pl.Series([None, *keys])[1:],
    "polars binary": lambda keys: pl.Series(keys).cast(pl.Binary),
    "polars categorical": lambda keys: pl.Series(keys, dtype=pl.Categorical),
    "pandas": pd.Series,
    "pandas object": lambda keys: pd.Series(keys, dtype=object),
    "pandas category": lambda keys: pd.Series(keys, dtype="category"),
}


@pytest.fixture(params=COLUMNS)
def column(request):
    return COLUMNS[request.param]


def test_every_call_takes_every_column(db, column):
    db[B] = "old"
    assert db.contains_many(column(KEYS)) == [False, True, False, False]
    assert db.put_many_if_absent(column(KEYS)) == [True, False, False, True]
    assert db.get_many(column(KEYS)) == [b"", b"old", b"", b""]
    assert db.ingest(column(KEYS), column([B, C, C, A])) == 3
    assert db.get_many(KEYS) == [key.encode() for key in (C, C, C, A)]

    bloom = nopedb.BloomFilter(100, 1e-6)
    bloom.update(column([A, C]))
    for filter in (bloom, nopedb.RibbonFilter(column([A, C]), 1e-6)):
        assert filter.contains_many(column(KEYS)) == [True, False, True, True]


def test_a_null_is_refused_by_its_row_and_nothing_is_stored(db, column):
    with pytest.raises((nopedb.InvalidInputError, TypeError), match="row 2"):
        db.put_many_if_absent(column([A, B, None, C]))
    assert not db


@pytest.mark.parametrize("table", [pa.table, pa.record_batch, pl.DataFrame, pd.DataFrame])
def test_a_table_of_two_columns_is_pairs(db, table):
    rows = table({"key": ["a", "b", "a"], "value": [b"1", b"2", b"3"]})
    assert db.put_many_if_absent(rows) == [True, True, False]
    assert db == {b"a": b"1", b"b": b"2"}
    with pytest.raises(TypeError, match="one column"):
        db.contains_many(rows)


def test_a_data_frame_is_its_columns_without_its_index(db):
    frame = pd.DataFrame({"key": ["a", "b", "c", "d"], "value": ["1", "2", "3", "4"]})
    db.update(frame.iloc[[0, 1, 3]])
    assert db.put_many_if_absent(frame.set_index("value")) == [False, False, True, False]
    assert list(db.values()) == [b"1", b"2", b"", b"4"]
    with pytest.raises(TypeError, match="one column"):
        db.unseen(frame)


def test_malformed_arrow_data_is_refused(db):
    offsets = pa.array([0, 9, 1], pa.int32()).buffers()[1]
    malformed = [pa.DictionaryArray.from_arrays([7], pa.array(texts, pa.string()), safe=False) for texts in ([], ["a"])]
    for column in [*malformed, pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"a")])]:
        with pytest.raises(nopedb.InvalidInputError, match="cannot read the Arrow data"):
            db.contains_many(column)


def test_values_line_up_with_keys_across_chunks(db):
    keys = pa.chunked_array([["a"], ["b", "c"]])
    db.put_many_if_absent(keys, pa.chunked_array([["1", "2"], ["3"]]))
    db.put_many_if_absent(["d", "e"], "same")
    for values in (["1"], ["1", "2", "3"]):
        with pytest.raises(nopedb.InvalidInputError, match="there are more"):
            db.put_many_if_absent(["x", "y"], values)
    assert list(db.values()) == [b"1", b"2", b"3", b"same", b"same"]


@pytest.mark.parametrize("wrong", [pa.array([1]), pl.Series([1.5]), pd.Series([True]), pa.array([["a"]])])
def test_a_column_of_another_type_is_refused(db, wrong):
    with pytest.raises(TypeError, match="strings or bytes, not of"):
        db.contains_many(wrong)


@pytest.mark.parametrize("empty", [[], pa.array([]), pa.chunked_array([], pa.string()), pd.Series([], dtype=object)])
def test_an_empty_column_has_no_answers(db, empty):
    assert db.put_many_if_absent(empty) == db.contains_many(empty) == []


@pytest.mark.parametrize("one", ["ab", b"ab", bytearray(b"ab"), memoryview(b"ab")])
def test_one_key_is_not_a_column(db, one):
    bloom = nopedb.BloomFilter(10, 0.1)
    for call in (db.contains_many, db.get_many, db.put_many_if_absent, db.ingest, bloom.update, bloom.contains_many):
        with pytest.raises(TypeError, match="iterable of keys"):
            call(one)


def test_a_long_column_makes_no_object_for_a_row_and_is_checked_first(db):
    keys = pa.array(range(20_000)).cast(pa.string())
    with pytest.raises(nopedb.InvalidInputError, match="row 20000"):
        db.put_many_if_absent(pa.chunked_array([keys, ["x" * 70_000]]))
    tracemalloc.start()
    claimed = db.put_many_if_absent(pa.chunked_array([keys, keys[:5]]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert claimed == [True] * 20_000 + [False] * 5
    assert peak < 9 * len(claimed), "only the list's own pointers"


def test_a_stream_that_fails_keeps_its_message(db):
    def batches():
        yield pa.record_batch({"key": ["a"]})
        raise OSError("the download broke")

    with pytest.raises(nopedb.Error, match="the download broke"):
        db.put_many_if_absent(pa.RecordBatchReader.from_batches(pa.schema({"key": pa.string()}), batches()))
    assert not db


def test_no_data_frame_library_is_needed(run):
    program = """
        import sys
        assert not {"pyarrow", "polars", "pandas", "numpy"} & set(sys.modules)
        sys.modules["pyarrow"] = None
        import pandas
        print(nopedb.open(path).put_many_if_absent(pandas.Series(["a", "a"])))
    """
    assert run(program) == "[True, False]\n"
