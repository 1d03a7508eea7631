"""A whole pass and both shortcuts all turn values into scores with this."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from scheduler_daemon.fleet.column_cache import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.rules.request import Request
from scheduler_daemon.weights.base import Weigher


class Range(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, values: Column) -> "Range":
        return cls(values.item(values.argmin()), values.item(values.argmax()))

    def share(self, values: Any) -> Any:
        """Return where one value, or each of several, lies between the ends, from 0 to 1."""
        return (values - self.low) / (self.high - self.low or math.inf)


class Weighing:
    def __init__(self, values: Column, multiplier: Any, minval: float | None, maxval: float | None) -> None:
        self.multiplier, self.minval, self.maxval = multiplier, minval, maxval
        self.values = np.asarray(values, float)
        if np.asarray(values).dtype.kind not in "iub" and not (known := np.isfinite(self.values)).all():
            lowest = min(self.values[known], default=0.0) if minval is None else minval
            self.values = np.where(known, self.values, lowest)

    def scale(self, among: Mask | slice = slice(None)) -> Range:
        """Return the values that score 0 and 1 before the multiplier."""
        low, high = Range.of(self.values[among])
        return Range(
            low if self.minval is None else self.minval, high if self.maxval is None else self.maxval
        )

    def scores(self, scale: Range | None = None) -> Column:
        return np.asarray((scale or self.scale()).share(self.values) * self.multiplier)


def weigh(weigher: Weigher, fleet: Fleet, request: Request, rows: Rows) -> Weighing | None:
    """Return the weigher's values for these rows, within its bounds, or None if it has no say."""
    multiplier = weigher.multiplier(fleet)
    if not isinstance(multiplier, float) and np.ndim(multiplier):
        multiplier = np.asarray(multiplier)[rows]
    elif not multiplier:
        return None
    if (column := weigher.weigh(fleet, request)) is None:
        return None
    if (values := np.asarray(column)).shape != (len(fleet),):
        raise TypeError("weigh must return None, or a number for each host")
    values = values.take(rows)
    if weigher.minval is not None:
        values = np.maximum(values, weigher.minval)
    if weigher.maxval is not None:
        values = np.minimum(values, weigher.maxval)
    return Weighing(values, multiplier, weigher.minval, weigher.maxval)


def weigh_all(weighers: Iterable[Any], fleet: Fleet, request: Request, rows: Rows) -> dict[Weigher, Weighing]:
    return {each: weighing for each in weighers if (weighing := weigh(each, fleet, request, rows))}


def total_of(scores: Iterable[Column], hosts: int) -> Column:
    total = np.zeros(hosts)
    for each in scores:
        total += each
    return total
