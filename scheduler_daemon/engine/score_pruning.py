"""Only the hosts that can be among the best are scored, with proof that no other can.

A survey weighs every host. Its candidates are the best and those at the ends of each weigher's scale, and it
keeps bounds on the rest. A host that changes becomes a candidate, so the bounds go on holding.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from scheduler_daemon.engine.scoring import Range, total_of, weigh_all
from scheduler_daemon.fleet.column_cache import Aspect, Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet, in_service, table_of
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Guarantee
from scheduler_daemon.weights.base import Weigher

SMALLEST_FLEET = 8000  # below this, scoring every host is as quick
KEPT_SHARE = 0.02
KEPT_AT_EACH_END = 64  # enough that a request for one zone still finds some
USES_BETWEEN_SURVEYS = 64  # bounds the waste where the proof seldom holds, as among many equal hosts
_ROUNDING = 1e-9


class BestHosts(NamedTuple):
    """Each of these rows beats every host that is left out, and has the scores that a whole pass gives it."""

    rows: Rows
    scores: dict[str, Column]


class _Bounds(NamedTuple):
    values: Range
    multipliers: Range
    scale: Range

    def most_gained(self, scale: Range) -> float:
        """Return the most that one of the rest gains on another scale. That is at a corner of the bounds."""
        shifts = [scale.share(value) - self.scale.share(value) for value in self.values]
        return float(max(shift * multiplier for shift in shifts for multiplier in self.multipliers))


def best_hosts(
    fleet: Fleet, request: Request, weighers: Sequence[Any], left: Mask, fewest: int
) -> BestHosts | None:
    """Return at least `fewest` of the best in `left`, or None if they cannot be proven to be the best."""

    def update(survey: _Survey | None, changed: Rows) -> _Survey:
        if survey is None:
            return _Survey(fleet, request, weighers)
        survey.add_candidates(changed, len(fleet))
        return survey

    if len(fleet) < SMALLEST_FLEET:
        return None
    survey = table_of(fleet).cache.get("survey", Aspect.USE, update)
    found = survey.best_hosts(fleet, request, left, fewest) if survey.weighers is weighers else None
    if not found and (survey.uses >= USES_BETWEEN_SURVEYS or survey.weighers is not weighers):
        survey = table_of(fleet).cache.get("survey", Aspect.USE, update, anew=True)
        found = survey.best_hosts(fleet, request, left, fewest)
    return found


class _Survey:
    def __init__(self, fleet: Fleet, request: Request, weighers: Sequence[Weigher]) -> None:
        self.weighers, self.uses = weighers, 0
        self._bounds: dict[Weigher, _Bounds] = {}
        self._is_candidate = np.zeros(len(fleet), bool)
        rows = in_service(fleet).nonzero()[0]
        best = max(int(len(rows) * KEPT_SHARE), 1)
        if len(rows) <= best + 2 * KEPT_AT_EACH_END:
            return
        steady = (each for each in weighers if Guarantee.STEADY in each.guarantees(request))
        weighings = weigh_all(steady, fleet, request, rows)
        totals = total_of((each.scores() for each in weighings.values()), len(rows))
        is_rest = np.ones(len(rows), bool)
        is_rest[totals.argpartition(-best)[-best:]] = False
        for each in weighings.values():
            is_rest[each.values.argpartition(-KEPT_AT_EACH_END)[-KEPT_AT_EACH_END:]] = False
            if each.minval is None:
                is_rest[each.values.argpartition(KEPT_AT_EACH_END)[:KEPT_AT_EACH_END]] = False
        if not is_rest.any():
            return
        self._is_candidate[rows[~is_rest]], self._best_of_the_rest = True, float(totals[is_rest].max())
        for weigher, each in weighings.items():
            multipliers = Range.of(np.broadcast_to(each.multiplier, len(rows))[is_rest])
            self._best_of_the_rest += max(map(abs, multipliers)) * _ROUNDING
            self._bounds[weigher] = _Bounds(Range.of(each.values[is_rest]), multipliers, each.scale())

    def add_candidates(self, rows: Rows, fleet_size: int) -> None:
        old, self._is_candidate = self._is_candidate[:fleet_size], np.zeros(fleet_size, bool)
        self._is_candidate[: len(old)] = old  # a copy, since a view's parent has the old one
        self._is_candidate[rows] = True

    def best_hosts(self, fleet: Fleet, request: Request, left: Mask, fewest: int) -> BestHosts | None:
        self.uses += 1
        if not self._bounds or len(rows := (self._is_candidate & left).nonzero()[0]) < fewest:
            return None
        weighings = weigh_all(self.weighers, fleet, request, rows)
        if weighings.keys() != self._bounds.keys():
            return None  # one that is not steady has a say
        bar, scores = self._best_of_the_rest, {}
        for weigher, weighing in weighings.items():
            bounds, scale = self._bounds[weigher], weighing.scale()
            if not scale.low <= bounds.values.low <= bounds.values.high <= scale.high:
                return None  # one of the rest might stretch the scale
            bar += bounds.most_gained(scale)
            scores[weigher.name] = weighing.scores(scale)
        sure = (total_of(scores.values(), len(rows)) > bar).nonzero()[0]
        if len(sure) < fewest:
            return None
        return BestHosts(rows.take(sure), {name: each.take(sure) for name, each in scores.items()})
