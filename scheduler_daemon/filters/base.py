from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Guarantee, Rule


class Filter(Rule, ABC):
    """A filter in column form judges every host at once."""

    RUN_ON_REBUILD = False
    run_filter_once_per_request = False
    # By resource class, the aggregate key whose ratio replaces the host's while this filter is enabled.
    ratio_keys: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        """Return True for each host that may take the instance, or None if there is nothing to check."""

    def reason(self, host: HostState, request: Request) -> str:
        return f"does not pass {self.name}"

    def cause(self, request: Request) -> str:
        """Return what follows a count of hosts in NoValidHost. A tenant reads it, so it names no host."""
        return f"fail {self.name}"

    def causes(self, fleet: Fleet, request: Request, rejected: Mask) -> Mapping[str, int]:
        return {self.cause(request): int(np.count_nonzero(rejected))}

    def limits(self, fleet: Fleet, request: Request, row: int) -> Mapping[str, int]:
        """Return limits by pool that the claim must hold on the chosen node, whatever other workers do."""
        return {}


class LoadFilter(Filter):
    """This judges each host alone, and a host can only start to fail it as it fills."""

    guaranteed = Guarantee.PER_HOST | Guarantee.MONOTONIC


class StaticFilter(LoadFilter):
    run_filter_once_per_request = True


class BaseHostFilter:
    """A filter in Nova's form defines `host_passes` or `filter_all`."""

    RUN_ON_REBUILD = False
    run_filter_once_per_request = False

    def host_passes(self, host_state: HostState, spec_obj: Any) -> bool:
        raise NotImplementedError("define host_passes or filter_all")

    def filter_all(self, filter_obj_list: Iterable[HostState], spec_obj: Any) -> Iterable[HostState] | None:
        return [host for host in filter_obj_list if self._filter_one(host, spec_obj)]

    def _filter_one(self, obj: HostState, spec_obj: Any) -> bool:
        return self.host_passes(obj, spec_obj)

    def run_filter_for_index(self, index: int) -> bool:
        """Return whether to run for a request's instance of this number, counted from 0."""
        return index == 0 or not self.run_filter_once_per_request
