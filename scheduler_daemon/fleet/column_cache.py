"""One cache holds all that is derived from the fleet. A change refreshes only the rows that it touches."""

import copy
import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

T = TypeVar("T")
Mask = NDArray[np.bool_]
Column = NDArray[Any]
Rows = NDArray[np.intp]
Formula = Callable[[Rows | slice], Column]

MAX_BYTES = 64 << 20  # for each 100,000 nodes


class Aspect(IntEnum):
    """An entry that depends on one aspect of a row also follows the aspects before it."""

    NAME = 0
    FACTS = 1  # what the node is: its inventory, traits, aggregates and flags
    USE = 2


@dataclass(slots=True)
class _Entry:
    value: Any
    position: int  # of the last change that it has seen
    size: int


class ColumnCache:
    """A planning view's cache starts from its parent's entries, and never writes its own use back."""

    def __init__(self, parent: "ColumnCache | None" = None, *, inherits: bool = True) -> None:
        self.rows: int = parent.rows if parent else 0
        self.root: ColumnCache = parent.root if parent else self
        self._parent = parent if inherits else None
        self._entries: LRUCache[Hashable, _Entry] = LRUCache(MAX_BYTES, lambda entry: entry.size)
        self._in_use: dict[Hashable, _Entry] = {}  # since the last new entry; this is quicker to ask
        self._positions: list[int] = list(parent._positions) if parent else [0 for _ in Aspect]
        self._changed_at: list[dict[int, int]] = [{} for _ in Aspect]  # by row, the latest change last
        self._last_asked: tuple[object, Rows] = None, np.zeros(0, np.intp)

    def note_change(self, row: int, aspect: Aspect) -> None:
        for each in range(aspect, len(Aspect)) if self._parent or self._entries else ():
            self._positions[each] += 1
            self._changed_at[each].pop(row, None)
            self._changed_at[each][row] = self._positions[each]

    def column(self, key: Hashable, formula: Formula, aspect: Aspect = Aspect.USE) -> Column:
        """Return a read-only column. `key` must hold all that `formula` depends on, other than its rows."""

        def update(column: Column | None, changed: Rows) -> Column:
            if column is None:
                column = np.array(formula(slice(None)))
            else:
                column = column if len(column) == self.rows else np.resize(column, self.rows).copy()
                values = formula(changed)
                column.setflags(write=True)
                column[changed] = values
            column.setflags(write=False)
            return column

        return self.get(key, aspect, update)

    def get(
        self, key: Hashable, aspect: Aspect, update: Callable[[T | None, Rows], T], *, anew: bool = False
    ) -> T:
        """Return a value, which `update` makes from the last one, if any, and the rows that have changed."""
        cache = self if aspect is Aspect.USE else self.root  # a view changes nothing but use
        position = cache._positions[aspect]
        own = None if anew else cache._in_use.get(key) or cache._use(key)
        entry = own or (None if anew else cache._inherited(key))
        if entry and entry.position == position:
            return entry.value  # type: ignore[no-any-return]
        if entry:
            value = update(
                entry.value if own else copy.copy(entry.value), cache._changed_rows(entry.position, aspect)
            )
        else:
            value = update(None, np.arange(self.rows))
        if own and value is own.value:
            own.position = position
        else:
            size = getattr(value, "nbytes", 0) * 100_000 // max(self.rows, 100_000) + len(repr(key)) + 1000
            cache._entries[key] = _Entry(value, position, size)
            cache._in_use.clear()
        return value

    def _use(self, key: Hashable) -> _Entry | None:
        if entry := self._entries.get(key):
            self._in_use[key] = entry
        return entry

    def _inherited(self, key: Hashable) -> _Entry | None:
        return (self._parent._entries.get(key) or self._parent._inherited(key)) if self._parent else None

    def _changed_rows(self, since: int, aspect: Aspect) -> Rows:
        if self._last_asked[0] != (
            span := (since, self._positions[aspect], aspect)
        ):  # most entries ask alike
            rows = [row for row in self._changes_since(since, aspect) if row < self.rows]
            self._last_asked = span, np.array(rows, np.intp)
        return self._last_asked[1]

    def _changes_since(self, position: int, aspect: Aspect) -> set[int]:
        changed_at = self._changed_at[aspect]
        rows = set(itertools.takewhile(lambda row: changed_at[row] > position, reversed(changed_at)))
        return rows | self._parent._changes_since(position, aspect) if self._parent else rows


def read_only(array: Column) -> Column:
    view = array.view()
    view.setflags(write=False)
    return view
