"""The records and mapping views that the compiled module returns, and its glue to Python's protocols."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, MappingView, ValuesView
from datetime import datetime
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from ._native import View


class Estimate(NamedTuple):
    """About how much a range holds."""

    keys: int
    bytes: int


class Verified(NamedTuple):
    """What `Db.verify` has read and found whole."""

    tables: int
    blocks: int
    keys: int
    logs: int
    values: int


class Repaired(NamedTuple):
    """The keys that `repair` has saved, and a line for each thing that it could not."""

    keys: int
    losses: list[str]


class RunStats(NamedTuple):
    """One sorted run. `keys` counts tombstones too, and the rates are those of its filters' false positives."""

    tables: int
    keys: int
    disk_bytes: int
    filter: str
    filter_bytes: int
    bits_per_key: float
    predicted_rate: float
    observed_rate: float | None


class Operation(NamedTuple):
    """One step of a `Change`. A range delete goes from `key` up to `end`. What does not apply is `None`."""

    kind: Literal["put", "delete", "delete_range", "create_keyspace", "drop_keyspace"]
    keyspace: str
    key: bytes | None
    value: bytes | None
    end: bytes | None
    expires_at: datetime | None


class _LazyView(MappingView):
    """The standard views would look each key up, and count all rows to tell whether there is one."""

    _mapping: View

    def __bool__(self) -> bool:
        return bool(self._mapping)


class Keys(_LazyView, KeysView[bytes]):
    """What `keys()` returns."""

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._mapping)

    def __reversed__(self) -> Iterator[bytes]:
        return reversed(self._mapping)


class Items(_LazyView, ItemsView[bytes, bytes]):
    """What `items()` returns."""

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._mapping.range()

    def __reversed__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._mapping.range(reverse=True)


class Values(_LazyView, ValuesView[bytes]):
    """What `values()` returns."""

    def __iter__(self) -> Iterator[bytes]:
        return map(itemgetter(1), self._mapping.range())

    def __reversed__(self) -> Iterator[bytes]:
        return map(itemgetter(1), self._mapping.range(reverse=True))

    def __contains__(self, value: object) -> bool:
        return any(stored == value for stored in self)


def have_same_rows(view: View, other: Mapping[Any, Any]) -> bool:
    """`view == other`, without loading either into memory."""
    if len(view) != len(other):
        return False
    # Asking `other` by subscript would add keys to a defaultdict.
    return all(other.get(key) == value for key, value in view.range())


def pairs_for_update(rows: Any) -> Any:
    """As for `dict.update`, whatever has `keys` is a mapping, unless it is a table."""
    if isinstance(rows, Mapping) or _is_table(rows) or not hasattr(rows, "keys"):
        return rows
    return ((key, rows[key]) for key in rows.keys())  # noqa: SIM118


def iterate(rows: Any, takes_pairs: bool) -> Iterator[Any]:
    """`iter(rows)`, with a mapping's items for its keys if pairs are taken."""
    if _is_table(rows):
        raise TypeError("iterating a table gives its columns; pass one column, or an iterable of its rows")
    return iter(rows.items() if takes_pairs and isinstance(rows, Mapping) else rows)


def export_arrow(rows: Any) -> tuple[object, ...]:
    """The capsules of a schema and an array, that of a stream, or none."""
    if hasattr(rows, "__arrow_c_array__"):
        return tuple(rows.__arrow_c_array__())
    if not hasattr(rows, "__arrow_c_stream__"):
        return ()
    if _is_table(rows) and hasattr(rows, "reset_index"):
        # pandas would export the index as one more column.
        rows = rows.reset_index(drop=True)
    try:
        return (rows.__arrow_c_stream__(),)
    except ImportError:
        # pandas exports only through pyarrow. Without that, a Series is an iterable like any other.
        return ()


def _is_table(rows: object) -> bool:
    return hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "columns")
