import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scheduler_daemon.engine.plugins.copies import own_fleet
from scheduler_daemon.engine.plugins.per_host import PerHostFilter, PerHostWeigher
from scheduler_daemon.engine.rule_errors import RuleErrors
from scheduler_daemon.engine.score_pruning import best_hosts
from scheduler_daemon.engine.scoring import Weighing, total_of, weigh
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fleet.column_cache import Column, Mask, Rows, read_only
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request
from scheduler_daemon.weights.base import Weigher


@dataclass(slots=True)
class Step:
    rule: Filter
    fleet: Fleet  # as the rule last saw it
    passes: Mask | None = None
    seconds: float = 0.0
    dropped: Mask | None = None  # for earlier instances, the hosts that it was the first to reject
    offered: Mask | None = None  # the hosts that were left when it last ran
    kept: Mask | None = None  # those of them that passed

    @property
    def rejected(self) -> Mask | None:
        if self.offered is None or self.passes is None:
            return self.dropped
        latest = self.offered > self.passes
        return latest if self.dropped is None else latest | self.dropped


@dataclass
class Funnel:
    """The funnel records what the filters have done in a request. A host that drops out stays out."""

    left: Mask
    steps: dict[str, Step] = field(default_factory=dict)
    limits: dict[int, dict[str, Any]] = field(default_factory=dict)  # by row, what Nova's filters left there


class Shortlist:
    """A driver narrows this and scores it; the highest total wins. It cannot add a host back."""

    def __init__(
        self,
        fleet: Fleet,
        request: Request,
        random: np.random.Generator,
        funnel: Funnel,
        filters: Sequence[Filter],
        weighers: Sequence[Weigher | PerHostWeigher],
        fewest: int | None = None,
    ) -> None:
        self.fleet = fleet
        self.request = request
        self.random = random
        self._funnel = funnel
        self._filters = filters
        self._weighers = weighers
        self._fewest = fewest  # if set, weighing may leave only the best hosts, and at least so many
        self._rows: Rows | None = None
        self._scores: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            self._rows = read_only(self._funnel.left.nonzero()[0])
        return self._rows

    def hosts(self) -> list[HostState]:
        return self._hosts_in(self.fleet)

    def host(self, row: int) -> HostState:
        return self._host_in(self.fleet, row)

    def apply_filters(self) -> None:
        """Run the enabled filters, unless the request forces its host."""
        self.keep(*self._filters)

    def apply_weighers(self) -> None:
        if self._fewest and (
            best := best_hosts(self.fleet, self.request, self._weighers, self._funnel.left, self._fewest)
        ):
            self._rows, self._scores = best
            return
        for weigher in self._weighers if len(self) > 1 else ():
            with RuleErrors(weigher.name):
                if weighing := self._weigh(weigher):
                    self.add_score(weigher.name, weighing.scores())

    def keep(self, *rules: Filter) -> None:
        """Drop the hosts that any of these rules does not pass."""
        funnel, is_rebuild = self._funnel, self.request.spec.is_rebuild
        for rule in rules:
            step = funnel.steps.get(name := rule.name)
            if (step and rule.run_filter_once_per_request) or (is_rebuild and not rule.RUN_ON_REBUILD):
                continue
            started, step = time.perf_counter(), step or funnel.steps.setdefault(name, Step(rule, self.fleet))
            with RuleErrors(name):
                step.fleet, passes = self.fleet, self._ask(rule)
            if passes is not None:
                step.dropped, step.offered, step.passes = step.rejected, funnel.left, passes
                if self._scores:
                    self._scores = {key: each[passes[self.rows]] for key, each in self._scores.items()}
                funnel.left = step.kept = funnel.left & passes
                self._rows = None
            step.seconds += time.perf_counter() - started

    def narrow(self, name: str, passes: ArrayLike) -> None:
        """Drop hosts for the rest of the request: true, to stay, or false for each of `rows`."""
        stays = np.asarray(passes)
        if stays.shape != self.rows.shape or (stays.size and stays.dtype != bool):
            raise ValueError(f"expected true or false for each of {len(self)} hosts")
        mask = np.ones(len(self.fleet), bool)
        mask[self.rows] = stays
        self.keep(FixedFilter(name, mask))

    def add_score(self, name: str, scores: ArrayLike) -> None:
        """Add to each host's total: one number for each of `rows`."""
        values = np.asarray(scores, float)
        if values.shape != self.rows.shape:
            raise ValueError(f"expected {len(self)} scores, one for each host")
        if not np.isfinite(values).all():
            raise ValueError("a score is not a finite number")
        self._scores[name] = self._scores[name] + values if name in self._scores else values

    @property
    def scores(self) -> dict[str, Column]:
        return dict(self._scores)

    def totals(self) -> Column:
        return total_of(self.scores.values(), len(self))

    def _ask(self, rule: Filter) -> Mask | None:
        if type(rule) is PerHostFilter:
            return self._ask_per_host(rule) if len(self) else None
        passes = rule.passes(self.fleet, self.request)
        if passes is not None and (
            (passes := np.asarray(passes)).dtype != bool or passes.shape != self._funnel.left.shape
        ):
            raise TypeError("passes must return None, or true or false for each host")
        return passes

    def _ask_per_host(self, rule: PerHostFilter) -> Mask | None:
        hosts = self._hosts_in(own_fleet(self.fleet, rule))
        passes = rule.passes_among(self.fleet, self.request, hosts)
        for row, host in zip(self.rows.tolist(), hosts, strict=True):
            if host.limits:
                self._funnel.limits[row] = dict(host.limits)
        return passes

    def _hosts_in(self, fleet: Fleet) -> list[HostState]:
        return [self._host_in(fleet, row) for row in self.rows.tolist()]

    def _host_in(self, fleet: Fleet, row: int) -> HostState:
        host = HostState(fleet, row)
        if row in self._funnel.limits:
            host.limits = dict(self._funnel.limits[row])
        return host

    def _weigh(self, weigher: Weigher | PerHostWeigher) -> Weighing | None:
        if isinstance(weigher, PerHostWeigher):
            return weigher.weigh(self.request, self._hosts_in(own_fleet(self.fleet, weigher)), self.totals())
        return weigh(weigher, self.fleet, self.request, self.rows)


class FixedFilter(Filter):
    """This shows a verdict that was reached elsewhere as a step of the funnel."""

    RUN_ON_REBUILD = True

    def __init__(self, name: str, mask: Mask | None, cause: str = "", reason: str = "") -> None:
        self._name, self._mask, self._cause, self._reason = name, mask, cause, reason

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        return self._mask

    def reason(self, host: HostState, request: Request) -> str:
        return self._reason or super().reason(host, request)

    def cause(self, request: Request) -> str:
        return self._cause or super().cause(request)
