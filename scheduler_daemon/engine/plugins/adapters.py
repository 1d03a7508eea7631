"""These wrappers run plugins on copies. None of them guarantees anything to a shortcut."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.drivers import Driver, HostManager
from scheduler_daemon.engine.plugins.copies import own_fleet, own_request, with_columns_of
from scheduler_daemon.engine.plugins.per_host import Adapter, FilterAdapter
from scheduler_daemon.engine.shortlist import Shortlist
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fleet.column_cache import Column, Mask, Rows, read_only
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Rule
from scheduler_daemon.weights.base import Weigher


class _IsolatedFilter(FilterAdapter):
    _plugin: Filter

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        passes = self._plugin.passes(own_fleet(fleet, self), own_request(request))
        return None if passes is None else np.array(passes)  # it may reuse its own array

    def reason(self, host: HostState, request: Request) -> str:
        return self._plugin.reason(HostState(own_fleet(host.fleet, self), host.row), own_request(request))

    def causes(self, fleet: Fleet, request: Request, rejected: Mask) -> Mapping[str, int]:
        causes = self._plugin.causes(own_fleet(fleet, self), own_request(request), rejected.copy())
        return {str(cause): int(count) for cause, count in causes.items()}

    def limits(self, fleet: Fleet, request: Request, row: int) -> Mapping[str, int]:
        limits = self._plugin.limits(own_fleet(fleet, self), own_request(request), row)
        return {str(pool): limit for pool, limit in limits.items()}


class _IsolatedWeigher(Adapter, Weigher):
    _plugin: Weigher

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        values = self._plugin.weigh(own_fleet(fleet, self), own_request(request))
        self.minval, self.maxval = self._plugin.minval, self._plugin.maxval  # it may have just set them
        return values

    def multiplier(self, fleet: Fleet) -> Column | float:
        return self._plugin.multiplier(own_fleet(fleet, self))


class _IsolatedHostManager(Adapter, HostManager):
    _plugin: HostManager

    def visible(self, fleet: Fleet, request: Request) -> Mask | None:
        return self._plugin.visible(own_fleet(fleet, self), own_request(request))

    def view(self, fleet: Fleet, request: Request) -> Fleet:
        return with_columns_of(self._plugin.view(own_fleet(fleet, self), own_request(request)), fleet)


class _IsolatedDriver(Adapter, Driver):
    def rank(self, hosts: Shortlist) -> None:
        if self._plugin.rank(_DriversShortlist(hosts, self)) is not None:
            raise TypeError("rank must return nothing; give its order to add_score")


class _DriversShortlist(Shortlist):
    """A plugin's driver reads copies through this, and can only narrow and score the real list."""

    def __init__(self, real: Shortlist, driver: Rule) -> None:
        self._real, self._funnel, self._driver = real, real._funnel, driver
        self.fleet, self.request = own_fleet(real.fleet, driver), own_request(real.request)
        self.random = np.random.default_rng(real.random.integers(2**63))

    @property
    def rows(self) -> Rows:
        return read_only(self._real.rows.copy())

    def apply_filters(self) -> None:
        self._real.apply_filters()

    def apply_weighers(self) -> None:
        self._real.apply_weighers()

    def keep(self, *rules: Filter) -> None:
        # Under a filter's own name, a driver's step would pass for that filter having run.
        for rule in rules:
            self._real.keep(_IsolatedFilter(self._driver.settings, rule, f"{self._driver.name}.{rule.name}"))

    def add_score(self, name: str, scores: ArrayLike) -> None:
        self._real.add_score(str(name), np.array(scores, float))

    @property
    def scores(self) -> dict[str, Column]:
        return {name: column.copy() for name, column in self._real.scores.items()}


ADAPTERS: dict[type, Callable[[Settings, Any, str], Rule]] = {
    Filter: _IsolatedFilter,
    Weigher: _IsolatedWeigher,
    Driver: _IsolatedDriver,
    HostManager: _IsolatedHostManager,
}
