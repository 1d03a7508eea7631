"""Columns that follow from others, worked out again only for the rows that have changed."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from scheduler_daemon.fleet.distinct import Column, read_only

Formula = Callable[[Any], Any]  # from a row, some rows or all of them to their values

LARGE_FLEET = 8000  # from here, keeping a column for each amount beats working it out for every host

_REMEMBERED = 48
_LONGEST_JOURNAL = 4096
_FEW_ROWS = 3


class KeptColumns:
    def __init__(self) -> None:
        self._journal: list[int] = []
        self._columns: OrderedDict[Hashable, tuple[Column, Column, int]] = OrderedDict()
        self.notes: dict[Hashable, Any] = {}  # others' results, which are forgotten with the journal

    @property
    def position(self) -> int:
        return len(self._journal)

    def changes_since(self, position: int) -> set[int]:
        return set(self._journal[position:])

    def note_change(self, row: int) -> None:
        if self._columns or self.notes:
            self._journal.append(row)
            if len(self._journal) > _LONGEST_JOURNAL:
                self.forget()

    def forget(self) -> None:
        self._journal.clear()
        self._columns.clear()
        self.notes.clear()

    def get(self, key: Hashable, formula: Formula) -> Column:
        """`key` must hold all that the formula depends on, other than the row."""
        if (kept := self._columns.get(key)) is None:
            if len(self._columns) >= _REMEMBERED:
                self._columns.popitem(last=False)
            array = np.array(formula(slice(None)))
            view = read_only(array)
        else:
            array, view, seen = kept
            self._columns.move_to_end(key)
            if not (changed := list(self.changes_since(seen))):
                return view
            for rows in changed if len(changed) <= _FEW_ROWS else [np.array(changed)]:
                array[rows] = formula(rows)
        self._columns[key] = array, view, len(self._journal)
        return view
