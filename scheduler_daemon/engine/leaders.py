"""Scoring only the hosts that can be among the best, with proof that no other can.

A survey weighs every host. It keeps the best, those that fix the ends of each weigher's scale, and bounds on
all the rest. A host that changes joins the kept ones, so the bounds go on holding for the others.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from scheduler_daemon.engine.scaling import ends_of, scaled_between, share_of, total_of, weighing_of
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet, in_service, table_of
from scheduler_daemon.weights import condition, resources
from scheduler_daemon.weights.base import Weigher

SMALLEST_FLEET = 8000  # below this, scoring every host is as quick
KEPT_SHARE = 0.02
KEPT_AT_EACH_END = 64  # enough that a request for one zone still finds some
USES_BETWEEN_SURVEYS = 64  # bounds the waste where the proof seldom holds, as among many equal hosts
_ROUNDING = 1e-9

# Their values depend on nothing but the host's own row.
_STEADY = (
    resources.RAMWeigher,
    resources.CPUWeigher,
    resources.DiskWeigher,
    resources.PCIWeigher,
    condition.IoOpsWeigher,
    condition.NumInstancesWeigher,
    condition.HypervisorVersionWeigher,
    condition.MetricsWeigher,
    condition.BuildFailureWeigher,
)


class Leaders(NamedTuple):
    """Each of these rows beats every host that is left out, and has the scores that a whole pass gives it."""

    rows: Rows
    scores: dict[str, Column]


class _Range(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, values: Any) -> "_Range":
        if not isinstance(values, np.ndarray):
            return cls(values, values)
        return cls(values.item(values.argmin()), values.item(values.argmax()))


class _Rest(NamedTuple):
    """One weigher's bounds on the hosts that are not kept."""

    values: _Range
    multipliers: _Range
    scale: _Range  # as it was in the survey

    def most_gained(self, scale: _Range) -> float:
        """By one of these hosts, on another scale. A score is linear, so the most is at a corner."""
        if scale == self.scale:
            return 0.0
        shifts = [share_of(value, *scale) - share_of(value, *self.scale) for value in self.values]
        return max(shift * multiplier for shift in shifts for multiplier in self.multipliers)


def find_leaders(
    fleet: Fleet, request: Request, weighers: Sequence[Any], left: Mask, fewest: int
) -> Leaders | None:
    """At least `fewest` of the best hosts in `left`, which are all in service; None if that is not proven."""
    if len(fleet) < SMALLEST_FLEET:
        return None
    notes = table_of(fleet).kept.notes
    survey: _Survey | None = notes.get(_Survey)
    if survey and survey.weighers is weighers:
        found = survey.leaders(fleet, request, left, fewest)
        if found or survey.uses < USES_BETWEEN_SURVEYS:
            return found
    survey = notes[_Survey] = _Survey(fleet, request, weighers)
    return survey.leaders(fleet, request, left, fewest)


def _weighings(
    fleet: Fleet, request: Request, weighers: Sequence[Weigher], rows: Rows
) -> dict[Weigher, tuple[Column, Any]]:
    return {each: weighing for each in weighers if (weighing := weighing_of(each, fleet, request, rows))}


def _is_off(multiplier: Column | float) -> bool:
    return not (isinstance(multiplier, np.ndarray) or multiplier)


class _Survey:
    def __init__(self, fleet: Fleet, request: Request, weighers: Sequence[Weigher]) -> None:
        self.weighers, self.uses = weighers, 0
        self._rest: dict[Weigher, _Rest] = {}
        self._asked = [each for each in weighers if not _is_off(each.multiplier(fleet))]
        self._seen = table_of(fleet).kept.position
        rows = in_service(fleet).nonzero()[0]
        best = max(int(len(rows) * KEPT_SHARE), 1)
        if len(rows) <= best + 2 * KEPT_AT_EACH_END:
            return
        weighings = _weighings(fleet, request, [each for each in weighers if type(each) in _STEADY], rows)
        scales = {each: _Range(*ends_of(each, values)) for each, (values, _) in weighings.items()}
        scores = [
            scaled_between(values, *scales[each], multiplier)
            for each, (values, multiplier) in weighings.items()
        ]
        totals, is_rest = total_of(scores, len(rows)), np.ones(len(rows), bool)
        is_rest[totals.argpartition(-best)[-best:]] = False
        for weigher, (values, _) in weighings.items():
            is_rest[values.argpartition(-KEPT_AT_EACH_END)[-KEPT_AT_EACH_END:]] = False
            if weigher.minval is None:
                is_rest[values.argpartition(KEPT_AT_EACH_END)[:KEPT_AT_EACH_END]] = False
            if type(weigher) is condition.BuildFailureWeigher and weigher.options.build_failure_expiry:
                is_rest &= fleet.failed_builds[rows] == 0  # the others' values change with time alone
        if not is_rest.any():
            return
        self._rows, self._best_of_the_rest = rows[~is_rest], float(totals[is_rest].max())
        self._is_kept = np.zeros(len(fleet), bool)
        self._is_kept[self._rows] = True
        for weigher, (values, multiplier) in weighings.items():
            multipliers = _Range.of(multiplier[is_rest] if np.ndim(multiplier) else multiplier)
            self._best_of_the_rest += max(map(abs, multipliers)) * _ROUNDING
            self._rest[weigher] = _Rest(_Range.of(values[is_rest]), multipliers, scales[weigher])

    def leaders(self, fleet: Fleet, request: Request, left: Mask, fewest: int) -> Leaders | None:
        self.uses += 1
        if not self._rest or len(rows := self._kept_rows(fleet, left)) < fewest:
            return None
        weighings = _weighings(fleet, request, self._asked, rows)
        if weighings.keys() != self._rest.keys():
            return None
        bar, scores = self._best_of_the_rest, {}
        for weigher, (values, multiplier) in weighings.items():
            rest, scale = self._rest[weigher], _Range(*ends_of(weigher, values))
            if not scale.low <= rest.values.low <= rest.values.high <= scale.high:
                return None  # one of the rest might stretch the scale
            bar += rest.most_gained(scale)
            scores[weigher.name] = scaled_between(values, *scale, multiplier)
        sure = (total_of(scores.values(), len(rows)) > bar).nonzero()[0]
        if len(sure) < fewest:
            return None
        return Leaders(rows.take(sure), {name: each.take(sure) for name, each in scores.items()})

    def _kept_rows(self, fleet: Fleet, left: Mask) -> Rows:
        kept = table_of(fleet).kept
        if new := [row for row in kept.changes_since(self._seen) if not self._is_kept[row]]:
            self._is_kept[new] = True
            self._rows = self._is_kept.nonzero()[0]
        self._seen = kept.position
        return self._rows[left.take(self._rows)]
