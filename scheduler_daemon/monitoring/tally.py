"""A worker keeps its numbers in memory that it shares with the daemon's main process."""

import bisect
import math
import multiprocessing
import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any

from scheduler_daemon.monitoring.usage_series import UsageSeries

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)
MOST_LABELS = 64  # for each name; counts under any more go to OTHER
OTHER = "other"

_CELLS = 1024
_NAME_BYTES = 192

Key = tuple[str, str]  # a name and a label


class Tally:
    def __init__(self) -> None:
        self._values: Any = multiprocessing.RawArray("d", _CELLS)
        self._names: Any = multiprocessing.RawArray("c", _CELLS * _NAME_BYTES)
        self._size: Any = multiprocessing.RawValue("i")
        self.usage = UsageSeries()
        self.take_over()

    def take_over(self) -> None:
        """Become the one process that writes. A tally outlives its worker, so its counters go on rising."""
        self._lock = threading.Lock()
        self._cells = {key: cell for cell, key in enumerate(self._keys())}
        self._labels = Counter(name for name, _ in self._cells)

    def add(self, name: str, label: str = "", amount: float = 1) -> None:
        with self._lock:
            self._values[self._cell(name, label)] += amount

    def observe(self, seconds_by_stage: Mapping[str, float]) -> None:
        with self._lock:
            for stage, seconds in seconds_by_stage.items():
                self._values[self._cell("seconds", stage)] += seconds
                self._values[self._cell(_BUCKET_NAMES[bisect.bisect_left(BUCKETS, seconds)], stage)] += 1

    def set(self, name: str, value: float) -> None:
        self.set_all(name, {"": value})

    def set_all(self, name: str, values: Mapping[str, float]) -> None:
        """Labels that are left out vanish, as do any past the limit."""
        with self._lock:
            cells = {self._cell(name, label): value for label, value in values.items()}
            if OTHER not in values:
                cells.pop(self._cells.get((name, OTHER), -1), None)
            for (other_name, _), cell in self._cells.items():
                if other_name == name:
                    self._values[cell] = cells.get(cell, math.nan)

    def read(self) -> dict[Key, float]:
        values = zip(self._keys(), self._values[:], strict=False)
        return {key: value for key, value in values if not math.isnan(value)}

    def _keys(self) -> list[Key]:
        starts = range(0, self._size.value * _NAME_BYTES, _NAME_BYTES)
        texts = (self._names[start : start + _NAME_BYTES].rstrip(b"\0").decode() for start in starts)
        return [(name, label) for name, _, label in (text.partition(" ") for text in texts)]

    def _cell(self, name: str, label: str) -> int:
        if (cell := self._cells.get((name, label))) is not None:
            return cell
        packed = f"{name} {label}".encode()
        if label != OTHER and (
            self._labels[name] >= MOST_LABELS or len(packed) > _NAME_BYTES or "\0" in label
        ):
            return self._cell(name, OTHER)
        cell = self._cells[name, label] = len(self._cells)
        self._labels[name] += 1
        self._names[cell * _NAME_BYTES : (cell + 1) * _NAME_BYTES] = packed.ljust(_NAME_BYTES, b"\0")
        self._size.value = cell + 1
        return cell


def bucket_name(index: int) -> str:
    return f"bucket{index}"


_BUCKET_NAMES = [bucket_name(index) for index in range(len(BUCKETS) + 1)]
