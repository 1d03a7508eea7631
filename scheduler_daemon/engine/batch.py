"""Between a request's many instances, only the chosen host is scored again."""

from dataclasses import replace

import numpy as np

from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.ranking import Ranking
from scheduler_daemon.engine.scoring import Weighing, total_of, weigh_all
from scheduler_daemon.engine.shortlist import Funnel
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.rules.request import Request, view_of, with_view
from scheduler_daemon.weights.base import Weigher


class _Scores:
    def __init__(self, weighing: Weighing, is_left: Mask) -> None:
        self._weighing, self._is_left = weighing, is_left
        self._multipliers = np.broadcast_to(weighing.multiplier, len(is_left))
        self._rescale()

    def change(self, index: int, value: float) -> bool:
        """Set a host's value, even if it has just dropped out, and return whether other scores changed."""
        values, (low, high) = self._weighing.values, self._scale
        old, stays = values.item(index), self._is_left[index]
        if value == old and stays:
            return False
        values[index] = value
        was_an_end = old == high or (old == low and self._weighing.minval is None)
        if (stays and not low <= value <= high) or (
            was_an_end and not ((values == old) & self._is_left).any()
        ):
            self._rescale()
            return True
        self.column[index] = self._scale.share(value) * self._multipliers[index]
        return False

    def _rescale(self) -> None:
        self._scale = self._weighing.scale(self._is_left)
        self.column = self._weighing.scores(self._scale)


class Batch:
    """A batch asks the rules how each host would fare with one more instance, and again when it must.

    Every rule must guarantee `PER_HOST`.
    """

    def __init__(self, policy: Policy, request: Request, funnel: Funnel) -> None:
        self._policy, self._request, self._view, self._funnel = policy, request, view_of(request), funnel
        self._start(funnel.left)

    def ranking(self, places: int) -> Ranking:
        """Return a ranking whose first `places` are right."""
        left = self._is_left if self.hosts_left < places else slice(None)
        return Ranking(self._rows[left], self._totals[left], self._view.name_order)

    def scores_of(self, row: int) -> dict[str, float]:
        index = self._rows.searchsorted(row)
        return {weigher.name: scores.column.item(index) for weigher, scores in self._scores.items()}

    def look_ahead(self, row: int) -> None:
        """Call this before the view assumes an instance on the row, and `update` afterwards."""
        if not self._is_foreseen[row]:
            loaded = self._view.assume_many(
                self._request.demand.resources, np.ones(len(self._view), np.int64)
            )
            request = with_view(self._request, loaded)
            self._passes_then, self._weighings_then = self._passes(request), self._weigh(request)
            self._is_foreseen[:] = True

    def update(self, row: int) -> None:
        if (
            self._request.spec.instance_group
            and len(self._view.rows_of_host(self._view.records[row].host)) > 1
        ):
            return self._start(self._passes(self._request))  # a member counts on every node of its host
        index, self._is_foreseen[row] = int(self._rows.searchsorted(row)), False
        if not (stays := self._passes_then[row]):
            self._is_left[index] = False
            self.hosts_left -= 1
        if self.hosts_left:
            values = {each: then.values.item(index) for each, then in self._weighings_then.items()}
            if sum(scores.change(index, values[each]) for each, scores in self._scores.items()):
                return self._add_up()
            total = 0.0
            for scores in self._scores.values():
                total += scores.column.item(index)  # in the order of total_of, so that ties stay ties
            self._totals[index] = total if stays else -np.inf
        return None

    def _start(self, left: Mask) -> None:
        self._rows, self._is_foreseen = left.nonzero()[0], np.zeros(len(left), bool)
        self.hosts_left, self._is_left = len(self._rows), np.ones(len(self._rows), bool)
        weighings = self._weigh(self._request) if self.hosts_left else {}
        self._scores = {weigher: _Scores(each, self._is_left) for weigher, each in weighings.items()}
        self._add_up()

    def _add_up(self) -> None:
        self._totals = total_of((each.column for each in self._scores.values()), len(self._rows))
        self._totals[~self._is_left] = -np.inf

    def _passes(self, request: Request) -> Mask:
        left = Fleet(self._view).mask_of(self._rows[self._is_left])
        funnel = Funnel(left, {name: replace(step) for name, step in self._funnel.steps.items()})
        rank_hosts(self._policy, request, funnel, weigh=False)
        return funnel.left

    def _weigh(self, request: Request) -> dict[Weigher, Weighing]:
        fleet = Fleet(view_of(request), self._policy.ratio_keys)
        return weigh_all(self._policy.weighers, fleet, request, self._rows)
