import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.plugins.copies import own_fleet
from scheduler_daemon.engine.plugins.nova_spec import NovaSpec
from scheduler_daemon.engine.scoring import Weighing
from scheduler_daemon.filters.base import BaseHostFilter, Filter
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Guarantee, Rule
from scheduler_daemon.weights.base import WeighedHost


class Adapter(Rule):
    guaranteed = Guarantee.NONE

    def __init__(self, settings: Settings, plugin: Any, name: str) -> None:
        super().__init__(settings)
        self._plugin, self._name = plugin, name


class FilterAdapter(Adapter, Filter):
    def __init__(self, settings: Settings, plugin: Any, name: str) -> None:
        super().__init__(settings, plugin, name)
        self.RUN_ON_REBUILD = getattr(plugin, "RUN_ON_REBUILD", False)
        self.run_filter_once_per_request = getattr(plugin, "run_filter_once_per_request", False)


class PerHostFilter(FilterAdapter):
    @property
    def compares_hosts(self) -> bool:
        """Return whether it has its own `filter_all`. Nova's base class only calls `host_passes` there."""
        method = getattr(type(self._plugin), "filter_all", BaseHostFilter.filter_all)
        return method is not BaseHostFilter.filter_all and method.__module__ != "nova.filters"

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        own = own_fleet(fleet, self)
        return self.passes_among(fleet, request, [HostState(own, row) for row in range(len(fleet))])

    def passes_among(self, fleet: Fleet, request: Request, hosts: list[HostState]) -> Mask | None:
        """Hosts that it is not asked about count as passing."""
        plugin = self._plugin
        if hasattr(plugin, "run_filter_for_index") and not plugin.run_filter_for_index(request.index):
            return None
        spec = NovaSpec(request)
        mask = ~fleet.mask_of(host.row for host in hosts)
        if hasattr(plugin, "filter_all") and not _has_novas_own_loop(plugin):
            kept = plugin.filter_all(list(hosts), spec) or ()  # None stops the request, in Nova too
        else:
            kept = (host for host in _until_deadline(hosts, request) if plugin.host_passes(host, spec))
        return mask | fleet.mask_of(host.row for host in kept)


def _until_deadline(hosts: list[HostState], request: Request) -> Iterator[HostState]:
    for host in hosts:
        request.check_deadline()
        yield host


def _has_novas_own_loop(plugin: Any) -> bool:
    """Nova's loop only checks for a rebuild, as the chain does, and imports much of Nova in mid-request."""
    modules = [
        getattr(getattr(plugin, name, None), "__module__", "") for name in ("filter_all", "_filter_one")
    ]
    return modules == ["nova.filters", "nova.scheduler.filters"]


class PerHostWeigher(Adapter):
    @property
    def _bounds(self) -> tuple[float | None, float | None]:
        return getattr(self._plugin, "minval", None), getattr(self._plugin, "maxval", None)

    def weigh(self, request: Request, hosts: list[HostState], so_far: Column) -> Weighing:
        spec, weighed = NovaSpec(request), list(map(WeighedHost, hosts, so_far.tolist()))
        if not hasattr(self._plugin, "weigh_objects"):
            values = [
                float(self._plugin._weigh_object(host, spec)) for host in _until_deadline(hosts, request)
            ]
            return Weighing(np.clip(values, *self._bounds), self._multipliers(hosts), *self._bounds)
        handed = list(weighed)
        if (returned := self._plugin.weigh_objects(handed, spec)) is None:
            # The oldest form adds to each weight itself.
            return Weighing(np.array([host.weight for host in weighed], float) - so_far, 1.0, 0, 1)
        values = [float(value) for value in returned]
        if not len(values) == len(handed) == len(hosts):
            raise ValueError(f"weigh_objects gave {len(values)} weights for {len(hosts)} hosts")
        value_of = dict(zip(map(id, handed), values, strict=True))  # it may have sorted its list
        return Weighing(
            np.array([value_of[id(host)] for host in weighed]), self._multipliers(hosts), *self._bounds
        )

    def _multipliers(self, hosts: list[HostState]) -> Column:
        multiplier: Any = getattr(self._plugin, "weight_multiplier", None)
        if multiplier is None:
            multiplier = getattr(self._plugin, "_weight_multiplier", 1.0)
        if callable(multiplier) and inspect.signature(multiplier).parameters:
            return np.array([float(multiplier(host)) for host in hosts])
        return np.full(len(hosts), float(multiplier() if callable(multiplier) else multiplier))
