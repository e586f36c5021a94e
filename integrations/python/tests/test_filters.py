"""The filters on their own."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nopedb

RUST_FILTERS = Path(__file__).parents[3] / "src/filter/tests/version_1"


def rust_keys(count):
    """The keys of the filters that the Rust tests have committed."""
    patterns = ([0x80 | number % 128, 0x80 | number // 128, 0xFF] for number in range(count))
    return [bytes(itertools.islice(itertools.cycle(pattern), at % 300)) for at, pattern in enumerate(patterns)]


@pytest.mark.skipif(not RUST_FILTERS.exists(), reason="needs the Rust crate's test files")
def test_the_bytes_are_those_of_rust():
    bloom = nopedb.BloomFilter(300, 1e-4)
    bloom.update(rust_keys(300))
    assert bloom.to_bytes() == (RUST_FILTERS / "bloom_filter.bin").read_bytes()
    ribbon = nopedb.RibbonFilter.from_keys(rust_keys(2000), 1e-10)
    assert ribbon.to_bytes() == (RUST_FILTERS / "ribbon_filter.bin").read_bytes()


def test_they_keep_their_keys_and_their_rate():
    keys, others = [f"in {n}" for n in range(5000)], [f"out {n}" for n in range(20_000)]
    bloom = nopedb.BloomFilter(len(keys), 0.01)
    for key in keys:
        bloom.add(key)
    assert 4500 < bloom.estimated_items() < 5500 and bloom.current_rate() < 0.015
    ribbon = nopedb.RibbonFilter(keys, 0.01)
    assert ribbon.memory_bytes() < bloom.memory_bytes()
    for filter in (bloom, ribbon):
        copy = type(filter).from_bytes(memoryview(filter.to_bytes()))
        assert copy == filter == pickle.loads(pickle.dumps(filter)) and all(key in copy for key in keys)
        assert 100 < sum(copy.contains_many(others)) < 300
        with pytest.raises(nopedb.CorruptError):
            type(filter).from_bytes(filter.to_bytes()[:-1])


def test_only_like_filters_unite():
    one, other = nopedb.BloomFilter(100, 1e-6), nopedb.BloomFilter.with_rate(100, 1e-6)
    other.insert("a")
    one.union(other)
    one.union(one)
    assert one.contains("a")
    with pytest.raises(nopedb.InvalidInputError):
        one.union(nopedb.BloomFilter(100_000, 0.1))
    with pytest.raises(nopedb.InvalidInputError):
        nopedb.BloomFilter(100, 1.5)


def test_threads_and_its_own_input_can_use_a_bloom_filter_during_an_update():
    bloom = nopedb.BloomFilter(40_000, 0.01)
    shares = [[f"{share} {number}" for number in range(10_000)] for share in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda keys: bloom.update(key for key in keys if key not in bloom), shares))
    assert all(bloom.contains_many(itertools.chain(*shares)))
