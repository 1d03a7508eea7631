"""From a weigher's values to scores."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Column, Rows
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.weights.base import Weigher


def weighing_of(weigher: Weigher, fleet: Fleet, request: Request, rows: Rows) -> tuple[Column, Any] | None:
    """These rows' values within the weigher's bounds, and their multiplier; None if it has no say."""
    multiplier = weigher.multiplier(fleet)
    if not isinstance(multiplier, float) and np.ndim(multiplier):
        multiplier = np.asarray(multiplier)[rows]
    elif not multiplier:
        return None
    if (column := weigher.weigh(fleet, request)) is None:
        return None
    if (values := np.asarray(column)).shape != (len(fleet),):
        raise TypeError("weigh must return None, or a number for each host")
    if len(rows) < len(values):
        values = values.take(rows, mode="clip")  # the default mode checks each index, at twice the cost
    # Looking is much quicker than copying, and there is seldom anything to clip.
    if weigher.minval is not None and not values.item(values.argmin()) >= weigher.minval:
        values = np.maximum(values, weigher.minval)
    if weigher.maxval is not None:
        values = np.minimum(values, weigher.maxval)
    return values, multiplier


def ends_of(weigher: Weigher, values: Column) -> tuple[float, float]:
    """Of its scale."""
    return (
        values.item(values.argmin()) if weigher.minval is None else weigher.minval,
        values.item(values.argmax()) if weigher.maxval is None else weigher.maxval,
    )


def share_of(value: float, low: float, high: float) -> float:
    return 0.0 if high == low else (value - low) / (float(high) - float(low))


def scaled(values: Column, lowest: float | None, highest: float | None, multiplier: Any) -> Column:
    """From 0 to the multiplier. A host whose value is no number, such as a metric that it lacks, gets 0."""
    low = values.item(values.argmin()) if lowest is None else lowest
    high = values.item(values.argmax()) if highest is None else highest
    # A NaN or an infinity shows in the ends, unless bounds stand in for both.
    all_finite = (lowest is None or highest is None) and math.isfinite(low) and math.isfinite(high)
    if not all_finite and not (known := np.isfinite(values)).all():
        shares: Column = np.zeros(len(values))
        shares[known] = scaled(values[known], lowest, highest, 1.0) if known.any() else ()
        return np.asarray(shares * multiplier)
    return scaled_between(values, low, high, multiplier)


def scaled_between(values: Column, low: float, high: float, multiplier: Any) -> Column:
    """For values that are all finite."""
    if high == low:
        return np.zeros(len(values))
    shares: Column = (values - float(low) if low else values) / (float(high) - float(low))
    if isinstance(multiplier, np.ndarray) or multiplier != 1:
        shares *= multiplier
    return shares


def total_of(scores: Collection[Column], hosts: int) -> Column:
    if len(scores) < 2:
        return next((each.copy() for each in scores), np.zeros(hosts))
    first, second, *others = scores
    total = first + second
    for each in others:
        total += each
    return np.asarray(total)
