"""An embedded key-value store that answers "not here" from memory.

with nopedb.open("seen.db") as db:
    db["user:1"] = "Ada"
    for url in db.unseen(urls):
        fetch(url)
"""

import atexit
import os
from collections.abc import Mapping, MutableMapping

from . import _logs, _native
from ._errors import (
    ClosedError,
    ConflictError,
    CorruptError,
    Error,
    FormatError,
    InvalidInputError,
    IoError,
    LockedError,
    PositionLostError,
    ReadOnlyError,
    WritesStoppedError,
)
from ._native import (
    Batch,
    BloomFilter,
    Change,
    Changes,
    Db,
    Keyspace,
    Position,
    Resources,
    RibbonFilter,
    Scan,
    Snapshot,
    Stats,
    Transaction,
    Unseen,
    View,
    __version__,
    open,
    repair,
)
from ._values import Estimate, Operation, Repaired, RunStats, Verified

__all__ = [
    "Batch",
    "BloomFilter",
    "Change",
    "Changes",
    "ClosedError",
    "ConflictError",
    "CorruptError",
    "Db",
    "Error",
    "Estimate",
    "FormatError",
    "InvalidInputError",
    "IoError",
    "Keyspace",
    "LockedError",
    "Operation",
    "Position",
    "PositionLostError",
    "ReadOnlyError",
    "Repaired",
    "Resources",
    "RibbonFilter",
    "RunStats",
    "Scan",
    "Snapshot",
    "Stats",
    "Transaction",
    "Unseen",
    "Verified",
    "View",
    "WritesStoppedError",
    "__version__",
    "open",
    "repair",
]

Mapping.register(View)
MutableMapping.register(Keyspace)

_logs.start()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_logs.start)
# These run in reverse order, so that a failure to save is still logged.
atexit.register(_logs.stop)
atexit.register(_native.save_open_databases)
