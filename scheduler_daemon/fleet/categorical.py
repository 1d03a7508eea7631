from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from scheduler_daemon.fleet.column_cache import Aspect, Column, ColumnCache, Rows

T = TypeVar("T")


class Categorical(Generic[T]):
    """Each row has a value, and equal values are held once, so that a rule runs once for each."""

    def __init__(self, name: str, cache: ColumnCache) -> None:
        self.values: list[T] = []
        self._name, self._cache = name, cache
        self._code_of: dict[Hashable, int] = {}
        self._codes: Rows = np.zeros(0, np.intp)

    def __getitem__(self, row: int) -> T:
        return self.values[self._codes[row]]  # type: ignore[no-any-return]

    @property
    def codes(self) -> Rows:
        return self._codes[: self._cache.rows]

    def map(self, key: Hashable, function: Callable[[T], object], dtype: DTypeLike = bool) -> Column:
        """Return `function` of each row's value, cached under `key`, which must hold all else it reads."""

        def formula(rows: Rows | slice) -> Column:
            codes, by_code = self.codes[rows], np.zeros(len(self.values), dtype)
            present = np.bincount(codes).nonzero()[0].tolist()
            by_code[present] = np.fromiter((function(self.values[code]) for code in present), dtype)
            return by_code.take(codes)

        return self._cache.column((self._name, key), formula, Aspect.FACTS)

    def put(self, row: int, key: Hashable, make: Callable[[], T]) -> bool:
        """Give a row the value for `key`, made if it is new, and return whether that is a change."""
        if (code := self._code_of.get(key)) is None:
            self.values.append(make())
            code = self._code_of[key] = len(self.values) - 1
        if row >= len(self._codes):
            self._codes = np.append(self._codes, np.zeros(row + 16, np.intp))
        is_change, self._codes[row] = bool(self._codes[row] != code), code
        if len(self.values) > 2 * self._cache.rows + 64:
            self._forget_unused_values()
        return is_change

    def move(self, source: int, target: int) -> None:
        self._codes[target] = self._codes[source]
        self._codes[source] = 0

    def _forget_unused_values(self) -> None:
        used, self.codes[:] = np.unique(self.codes, return_inverse=True)
        keys = list(self._code_of)
        self.values = [self.values[code] for code in used]
        self._code_of = {keys[old]: new for new, old in enumerate(used)}
