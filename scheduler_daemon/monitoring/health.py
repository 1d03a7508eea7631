import time
from collections.abc import Mapping, Sequence
from enum import IntEnum

from scheduler_daemon.monitoring.tally import Key

_STALLED_SECONDS = 30
_HANGS = "a decision hangs"

Numbers = Mapping[Key, float]


class StoreState(IntEnum):
    AWAY = 0
    LOST_DATA = 1
    REACHED = 2


def trouble_of(worker: Numbers) -> str | None:
    if worker.get(("stuck", "")):
        return _HANGS
    if not worker.get(("consuming", "")):
        return "not consuming from the broker"
    if time.monotonic() - worker.get(("tick", ""), 0) > _STALLED_SECONDS:
        return _HANGS
    return {
        StoreState.AWAY: "cannot use Redis",
        StoreState.LOST_DATA: "Redis has lost operators' data",
        StoreState.REACHED: None,
    }[StoreState(int(worker.get(("store", ""), 0)))]


def trouble(workers: Sequence[Numbers]) -> str | None:
    """Return None if some worker can serve and none hangs, since one that hangs still takes requests."""
    troubles = set(map(trouble_of, workers))
    return None if None in troubles and _HANGS not in troubles else "; ".join(sorted(filter(None, troubles)))
