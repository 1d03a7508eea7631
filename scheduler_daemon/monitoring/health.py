"""Whether the daemon can serve, judged from its workers' tallies."""

import time
from collections.abc import Mapping, Sequence
from enum import IntEnum

from scheduler_daemon.monitoring.tally import Key

_STALLED_SECONDS = 30

Numbers = Mapping[Key, float]


class StoreState(IntEnum):
    AWAY = 0
    LOST_DATA = 1
    REACHED = 2


def trouble_of(worker: Numbers) -> str | None:
    if not worker.get(("consuming", "")):
        return "not consuming from the broker"
    if time.monotonic() - worker.get(("tick", ""), 0) > _STALLED_SECONDS:
        return "a decision hangs"
    return {
        StoreState.AWAY: "cannot use Redis",
        StoreState.LOST_DATA: "Redis has lost operators' data",
        StoreState.REACHED: None,
    }[StoreState(int(worker.get(("store", ""), 0)))]


def trouble(workers: Sequence[Numbers]) -> str | None:
    """None if any worker can serve."""
    troubles = set(map(trouble_of, workers))
    return None if None in troubles else "; ".join(sorted(filter(None, troubles)))
