"""Columns of values that repeat across hosts."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

T = TypeVar("T")

Mask = NDArray[np.bool_]
Column = NDArray[Any]
Rows = NDArray[np.intp]

_REMEMBERED_RESULTS = 64


def read_only(array: Column) -> Column:
    view = array.view()
    view.setflags(write=False)
    return view


@dataclass
class _Result:
    by_code: Column
    by_row: Column | None = None


class Distinct(Generic[T]):
    """One value for each row, with equal values held once, so that a rule runs once for each."""

    def __init__(self) -> None:
        self._values: list[T] = []
        self._code_of: dict[Hashable, int] = {}
        self._codes: Rows = np.zeros(0, np.intp)
        self._size = 0
        self._results: OrderedDict[Hashable, _Result] = OrderedDict()

    def __getitem__(self, row: int) -> T:
        return self._values[self._codes[row]]  # type: ignore[no-any-return]

    @property
    def codes(self) -> Rows:
        """For each row, the index of its value in `values`."""
        return read_only(self._codes[: self._size])

    @property
    def values(self) -> Sequence[T]:
        return self._values

    def map(self, key: Hashable, function: Callable[[T], object], dtype: DTypeLike = bool) -> Column:
        """`function` of each row's value. It is remembered under `key`, which must hold all it depends on."""
        if (result := self._results.get(key)) and result.by_row is not None:
            self._results.move_to_end(key)
            return result.by_row
        result = self._results.pop(key, None) or _Result(np.zeros(0, dtype))
        if new := self._values[len(result.by_code) :]:
            result.by_code = np.append(result.by_code, np.fromiter(map(function, new), dtype, len(new)))
        by_row = result.by_row = read_only(result.by_code.take(self._codes[: self._size]))
        self._results[key] = result
        if len(self._results) > _REMEMBERED_RESULTS:
            self._results.popitem(last=False)
        return by_row

    def put(self, row: int, value: T, key: Hashable) -> None:
        """Set a row, or add the next one. Values with equal keys are equal."""
        code = self._code_of.setdefault(key, len(self._values))
        if code == len(self._values):
            self._values.append(value)
        if row == self._size:
            self._size += 1
            if row == len(self._codes):
                self._codes = np.append(self._codes, np.zeros(max(row, 16), np.intp))
        elif self._codes[row] == code:
            return
        self._codes[row] = code
        self._changed()

    def put_new(self, row: int, make: Callable[[], T], key: Hashable) -> bool:
        """As `put`, for a value that is costly to make. Returns whether it had to be made."""
        code = self._code_of.get(key)
        self.put(row, make() if code is None else self._values[code], key)
        return code is None

    def fill_from_last(self, row: int) -> None:
        """Remove a row by moving the last one into its place."""
        self._size -= 1
        self._codes[row] = self._codes[self._size]
        self._changed()

    def _changed(self) -> None:
        for result in self._results.values():
            result.by_row = None
        if len(self._values) > 2 * self._size + 64:
            self._forget_unused_values()

    def _forget_unused_values(self) -> None:
        used, self._codes[: self._size] = np.unique(self._codes[: self._size], return_inverse=True)
        keys = list(self._code_of)
        self._values = [self._values[code] for code in used]
        self._code_of = {keys[old]: new for new, old in enumerate(used)}
        self._results.clear()
