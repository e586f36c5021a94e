"""Each store, set up for the benchmark: writes survive a killed process, none is synced, and all data fits the cache.

The loops are written out for each store, so that no wrapper is timed.
"""

import itertools
import sqlite3

import diskcache
import lmdb
import rocksdict

import nopedb

CACHE_BYTES = 4 << 30


def batches(items, size):
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch


class Mapping:
    """The loops of a store that is a mapping."""

    def count_present(self, keys):
        db, count = self.db, 0
        for key in keys:
            if key in db:
                count += 1
        return count

    def get(self, keys):
        db = self.db
        for key in keys:
            value = db[key]
        return value

    def put(self, pairs):
        db = self.db
        for key, value in pairs:
            db[key] = value

    def close(self):
        self.db.close()


class Nopedb(Mapping):
    def __init__(self, path):
        self.db = nopedb.open(path, durability="logged", cache_size=CACHE_BYTES)

    def load(self, pairs):
        self.db.ingest(pairs)
        self.db.wait_idle()

    def claim(self, column):
        return self.db.put_many_if_absent(column)


class Rocksdict(Mapping):
    def __init__(self, path):
        table = rocksdict.BlockBasedOptions()
        table.set_bloom_filter(10, False)
        table.set_block_cache(rocksdict.Cache.new_hyper_clock_cache(CACHE_BYTES, 0))
        table.set_data_block_index_type(rocksdict.DataBlockIndexType.binary_and_hash())
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(table)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_memtable_prefix_bloom_ratio(0.02)
        options.set_memtable_whole_key_filtering(True)
        options.increase_parallelism(2)
        # Unless the column family is named, a reopen takes its options from a file, without the cache and filter.
        self.db = rocksdict.Rdict(str(path), options, column_families={"default": options})

    def write(self, pairs):
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in pairs:
            batch.put(key, value)
        self.db.write(batch)

    def load(self, pairs):
        for batch in batches(pairs, 100_000):
            self.write(batch)
        self.db.compact_range(None, None)

    def claim(self, column):
        keys = column.to_pylist()
        distinct = list(dict.fromkeys(keys))
        new = {key: True for key, old in zip(distinct, self.db.get(distinct), strict=True) if old is None}
        self.write((key, b"") for key in sorted(new))
        return [new.pop(key, False) for key in keys]


class Lmdb:
    """All reads of a round share a transaction, which is LMDB's fastest way. Its cache is the system's."""

    def __init__(self, path):
        self.db = lmdb.open(str(path), map_size=1 << 36, sync=False, metasync=False, writemap=True)

    def load(self, pairs):
        with self.db.begin(write=True) as transaction:
            transaction.cursor().putmulti(pairs, append=True)

    def count_present(self, keys):
        with self.db.begin() as transaction:
            get, count = transaction.get, 0
            for key in keys:
                if get(key) is not None:
                    count += 1
        return count

    def get(self, keys):
        with self.db.begin() as transaction:
            get = transaction.get
            for key in keys:
                value = get(key)
        return value

    def put(self, pairs):
        begin = self.db.begin
        for key, value in pairs:
            with begin(write=True) as transaction:
                transaction.put(key, value)

    def claim(self, column):
        with self.db.begin(write=True) as transaction:
            put = transaction.put
            return [put(key, b"", overwrite=False) for key in column.to_pylist()]

    def close(self):
        self.db.close()


class Sqlite3:
    def __init__(self, path):
        path.mkdir(exist_ok=True)
        self.db = sqlite3.connect(path / "rows.db", isolation_level=None)
        self.db.executescript(f"""
            pragma journal_mode = wal;
            pragma synchronous = off;
            pragma cache_size = -{CACHE_BYTES >> 10};
            create table if not exists rows (key blob primary key, value blob) without rowid;
        """)

    def load(self, pairs):
        with self.db:
            self.db.execute("begin")
            self.db.executemany("insert into rows values (?, ?)", pairs)

    def count_present(self, keys):
        with self.db:
            execute, count = self.db.execute("begin").execute, 0
            for key in keys:
                if execute("select 1 from rows where key = ?", (key,)).fetchone():
                    count += 1
        return count

    def get(self, keys):
        with self.db:
            execute = self.db.execute("begin").execute
            for key in keys:
                row = execute("select value from rows where key = ?", (key,)).fetchone()
        return row[0]

    def put(self, pairs):
        # Outside a transaction, each row is a commit.
        self.db.executemany("insert or replace into rows values (?, ?)", pairs)

    def claim(self, column):
        with self.db:
            execute, insert = self.db.execute("begin").execute, "insert or ignore into rows values (?, x'')"
            return [execute(insert, (key,)).rowcount == 1 for key in column.to_pylist()]

    def close(self):
        self.db.close()


class Diskcache(Mapping):
    def __init__(self, path):
        pages = CACHE_BYTES // 4096
        self.db = diskcache.Cache(path, eviction_policy="none", sqlite_synchronous=0, sqlite_cache_size=pages)

    def load(self, pairs):
        with self.db.transact():
            self.put(pairs)

    def claim(self, column):
        with self.db.transact():
            return [self.db.add(key, b"") for key in column.to_pylist()]


ENGINES = {engine.__name__.lower(): engine for engine in (Nopedb, Rocksdict, Lmdb, Sqlite3, Diskcache)}
