"""The adapters through which plugins in Nova's per-host form run."""

import inspect
from typing import Any

import numpy as np

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.nova_spec import NovaSpec
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.weights.base import WeighedHost


class PerHostFilter(Filter):
    def __init__(self, settings: Settings, plugin: Any) -> None:
        super().__init__(settings)
        self._plugin = plugin
        self.RUN_ON_REBUILD = getattr(plugin, "RUN_ON_REBUILD", False)
        self.run_filter_once_per_request = getattr(plugin, "run_filter_once_per_request", False)

    @property
    def name(self) -> str:
        return type(self._plugin).__name__

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return self.passes_among(fleet, request, [HostState(fleet, row) for row in range(len(fleet))])

    def passes_among(self, fleet: Fleet, request: Request, hosts: list[HostState]) -> Mask:
        """Hosts that it is not asked about count as passing."""
        spec = NovaSpec(request)
        mask = ~fleet.mask_of(host.row for host in hosts)
        if hasattr(self._plugin, "filter_all"):
            kept = self._plugin.filter_all(list(hosts), spec) or ()  # None stops the request, in Nova too
        else:
            kept = (host for host in hosts if self._plugin.host_passes(host, spec))
        return mask | fleet.mask_of(host.row for host in kept)


class PerHostWeigher:
    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin
        self.name = type(plugin).__name__
        self._multiplier = getattr(plugin, "weight_multiplier", None) or getattr(
            plugin, "_weight_multiplier", 1.0
        )
        self._takes_host = callable(self._multiplier) and bool(inspect.signature(self._multiplier).parameters)

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        return getattr(self._plugin, "minval", None), getattr(self._plugin, "maxval", None)

    def weigh(self, request: Request, hosts: list[HostState]) -> tuple[Column, Column | None]:
        """Each host's value and multiplier. Without multipliers, the values are final scores."""
        spec, weighed = NovaSpec(request), [WeighedHost(host) for host in hosts]
        if hasattr(self._plugin, "weigh_objects"):
            values = self._plugin.weigh_objects(list(weighed), spec)
        else:
            values = [self._plugin._weigh_object(host, spec) for host in hosts]
        if values is None:  # the oldest form adds to each weight itself
            return np.array([host.weight for host in weighed], float), None
        return np.array(list(values), float), np.array([self._multiplier_of(host) for host in hosts], float)

    def _multiplier_of(self, host: HostState) -> Any:
        if not callable(self._multiplier):
            return self._multiplier
        return self._multiplier(host) if self._takes_host else self._multiplier()
