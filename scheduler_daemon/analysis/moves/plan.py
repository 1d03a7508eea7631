from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from scheduler_daemon.analysis.moves.draft import Draft, Move
from scheduler_daemon.analysis.moves.stuck import Stuck
from scheduler_daemon.fleet.column_cache import Column
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.table import NOTHING

_LOAD_CLASSES = ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB")
_DIGITS = 9  # of a load, so that rounding is no gain


@dataclass
class MovePlan:
    waves: list[list[Move]]
    after: Draft
    complete: bool = True
    stuck: list[Stuck] = field(default_factory=list)
    fits: tuple[int, int] | None = None  # of the wanted instances, before and after


def share_used(fleet: Fleet, resource_class: str, added: int = 0) -> Column:
    pool = fleet.pool(resource_class)
    return np.asarray(np.where(pool.limit > 0, (pool.used + added) / np.maximum(pool.limit, 1), 0.0))


def loads(fleet: Fleet, added: Mapping[str, int] = NOTHING) -> Column:
    """A node's load is the share in use of whichever of its CPUs, memory and disk is the fullest."""
    return np.asarray(
        np.max([share_used(fleet, name, added.get(name, 0)) for name in _LOAD_CLASSES], axis=0).round(_DIGITS)
    )


def hosts_in_use(draft: Draft) -> int:
    return len({draft.view.records[row].host for row in draft.fleet.num_instances.nonzero()[0].tolist()})
