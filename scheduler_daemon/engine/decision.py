import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from scheduler_daemon.engine.explanation import Explanation
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import NoValidHost, QuotaExceeded
from scheduler_daemon.model.history import DecisionRecord
from scheduler_daemon.model.ledger import Plan
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.model.sharing import Owner


@dataclass(frozen=True)
class DecisionInputs:
    context: Context
    random: np.random.Generator
    deadline: float = math.inf  # by the monotonic clock
    lost_races: int = 0  # of this request's earlier plans
    is_contended: bool = False  # this worker has lately lost a host to another
    refused: Collection[str] = ()  # nodes on which Placement has refused this request
    renewing: Collection[str] = ()  # instances whose pending claims stay
    running: Mapping[str, str] = field(default_factory=dict)  # instances that need no claim, with their nodes
    among: Mask | None = None  # the only rows to consider
    explain: bool = False
    # `decide` fills these in.
    owners: Mapping[str, Owner] = field(default_factory=dict)  # by instance
    most_on: Mapping[int, int] | None = None  # by row, how many of the instances it may take
    evicting: Mapping[str, list[str]] = field(
        default_factory=dict
    )  # by node, the victims that the view lacks


@dataclass
class Decision:
    resources: Mapping[str, int]
    selections: list[list[Selection]] = field(default_factory=list)
    plan: Plan | None = None  # None if there is nothing to claim
    failure: NoValidHost | QuotaExceeded | None = None
    explanation: Explanation | None = None  # of the first instance
    failure_explanation: Explanation | None = None  # of the instance that found no room
    records: dict[str, DecisionRecord] = field(default_factory=dict)  # by instance
    attempts: int = 1
