"""Times nopedb beside its peers, each in a process of its own, and prints a table. It needs Linux."""

import argparse
import functools
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import rbloom
import xxhash
from engines import ENGINES, batches

import nopedb

ROUNDS = 5
ROUND_KEYS = 100_000
COLUMN_CHUNK_ROWS = 1 << 18


def key_of(number):
    return b"user:%011d" % number


def stored_rows(count):
    """The even keys, in order, with values of 100 bytes that compress by about half."""
    random = np.random.default_rng(0)
    for numbers in batches(range(0, 2 * count, 2), 10_000):
        noise = random.bytes(50 * len(numbers))
        yield from ((key_of(number), noise[50 * at : 50 * at + 50] * 2) for at, number in enumerate(numbers))


def url_column(rows):
    """Chunks of URLs on 5,000 sites in no order, about a quarter of them repeats; and how many are distinct."""
    pages = np.random.default_rng(0).integers(0, int(rows * 1.65), rows)
    is_used = np.zeros(int(rows * 1.65), bool)
    is_used[pages] = True

    def urls(pages):
        site, article = (pa.array(part).cast(pa.string()) for part in (pages % 5000, pages * 2654435761 % 2**40))
        joined = pc.binary_join_element_wise("https://www.site", site, ".example/articles/", article, "")
        return joined.cast(pa.binary())

    return [urls(pages[at : at + COLUMN_CHUNK_ROWS]) for at in range(0, rows, COLUMN_CHUNK_ROWS)], int(is_used.sum())


def memory_mb(field):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) * 1024 / 1e6


def reset_peak_memory():
    Path("/proc/self/clear_refs").write_text("5")
    return memory_mb("VmRSS")


def footprint(path, memory_before):
    disk = sum(file.stat().st_blocks * 512 for file in path.rglob("*"))
    return {"disk (MB)": disk / 1e6, "peak memory (MB)": memory_mb("VmHWM") - memory_before}


def time_each(call, rounds, expected=None):
    """Nanoseconds an item, for each round."""
    times = []
    for items in rounds:
        start = time.perf_counter_ns()
        result = call(items)
        times.append((time.perf_counter_ns() - start) / len(items))
        assert expected is None or expected(result), result
    return times


def load(name, path, options):
    engine = ENGINES[name](path)
    engine.load(stored_rows(options.keys))
    engine.close()
    return {}


def point(name, path, options):
    random = np.random.default_rng(1)

    def rounds(parity):
        numbers = 2 * random.integers(0, options.keys, (ROUNDS, ROUND_KEYS)) + parity
        return [[key_of(number) for number in row] for row in numbers.tolist()]

    absent, present = rounds(1), rounds(0)
    new = [[(key, random.bytes(50) * 2) for key in keys] for keys in rounds(1)]
    memory_before = reset_peak_memory()
    engine = ENGINES[name](path)
    # Reading one row in eight brings every block into the cache.
    for keys in batches(map(key_of, range(0, 2 * options.keys, 16)), ROUND_KEYS):
        engine.get(keys)
    figures = {
        "`key in db`, absent (ns)": statistics.median(time_each(engine.count_present, absent, lambda n: n == 0)),
        "`db[key]`, present (ns)": statistics.median(time_each(engine.get, present, lambda value: len(value) == 100)),
        # The mean counts the rounds that meet a flush.
        "`db[key] = value` (ns)": statistics.mean(time_each(engine.put, new)),
    }
    engine.close()
    return figures | footprint(path, memory_before)


def dedup(name, path, options):
    chunks, distinct = url_column(options.keys)
    memory_before = reset_peak_memory()
    start, rows, new = time.perf_counter(), 0, 0
    engine = ENGINES[name](path)
    for chunk in chunks:
        new += engine.claim(chunk).count(True)
        rows += len(chunk)
        if time.perf_counter() - start > options.seconds:
            break
    engine.close()
    seconds = time.perf_counter() - start
    assert rows < options.keys or new == distinct
    return {"a URL (ns)": seconds * 1e9 / rows, "URLs done (thousands)": rows / 1000} | footprint(path, memory_before)


def portable_hash(key, digest=xxhash.xxh3_128_intdigest):
    return digest(key) - 0x8000_0000_0000_0000_0000_0000_0000_0000


FILTERS = {"nopedb": nopedb.BloomFilter, "rbloom": functools.partial(rbloom.Bloom, hash_func=portable_hash)}


def bloom(name, _, options):
    filter = FILTERS[name](options.keys, 0.01)

    def add(keys):
        add_one = filter.add
        for key in keys:
            add_one(key)

    def count_present(keys):
        count = 0
        for key in keys:
            if key in filter:
                count += 1
        return count

    def rounds(parity, count):
        return batches(map(key_of, range(parity, 2 * count, 2)), ROUND_KEYS)

    asked = min(options.keys, ROUNDS * ROUND_KEYS)
    return {
        "`add` (ns)": statistics.median(time_each(add, rounds(0, options.keys))),
        "`in`, present (ns)": statistics.median(time_each(count_present, rounds(0, asked))),
        "`in`, absent (ns)": statistics.median(time_each(count_present, rounds(1, asked))),
        "false positives in a million": sum(map(count_present, rounds(1, 1_000_000))),
        "size (kB)": len(filter.to_bytes() if name == "nopedb" else filter.save_bytes()) / 1000,
    }


def in_new_process(case, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(case, *arguments).result()


def print_table(figures):
    print(f"| | {' | '.join(figures)} | Lead |\n|---|{'--:|' * (len(figures) + 1)}")
    for row in next(iter(figures.values())):
        peers = [of_engine[row] for name, of_engine in figures.items() if name != "nopedb"]
        has_lead = peers and "nopedb" in figures and row.endswith("(ns)")
        lead = f"{min(peers) / figures['nopedb'][row]:.1f}x" if has_lead else ""
        print(f"| {row} | {' | '.join(f'{of_engine[row]:,.0f}' for of_engine in figures.values())} | {lead} |")


def main():
    cases = {case.__name__: case for case in (point, dedup, bloom, load)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases, help="`load` only fills --loaded, for a later `point`")
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--engines", type=lambda names: names.split(","), help="comma-separated; by default all")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop each engine's dedup after this")
    parser.add_argument("--loaded", type=Path, help="the folder that `load` fills; it serves one `point`")
    options = parser.parse_args()
    if options.case == "load" and not options.loaded:
        parser.error("`load` needs --loaded")

    figures = {}
    for name in options.engines or (FILTERS if options.case == "bloom" else ENGINES):
        with tempfile.TemporaryDirectory() as scratch:
            path = (options.loaded or Path(scratch)) / name
            path.mkdir(parents=True, exist_ok=True)
            if options.case == "point" and not options.loaded:
                in_new_process(load, name, path, options)
            figures[name] = in_new_process(cases[options.case], name, path, options)
    if options.case != "load":
        print_table(figures)


if __name__ == "__main__":
    main()
