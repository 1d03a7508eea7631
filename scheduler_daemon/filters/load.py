from collections.abc import Mapping

import numpy as np

from scheduler_daemon.conf.pairs import parse_pairs
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.filters.base import LoadFilter, StaticFilter
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.model.fields import MAX_AMOUNT
from scheduler_daemon.model.ledger import INSTANCE_POOL
from scheduler_daemon.rules.request import Request


class NumInstancesFilter(LoadFilter):
    """Keep hosts that run fewer instances than the limit."""

    def most(self, fleet: Fleet) -> Column | float:
        return self.options.max_instances_per_host

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return fleet.num_instances < self.most(fleet)

    def limits(self, fleet: Fleet, request: Request, row: int) -> Mapping[str, int]:
        return {INSTANCE_POOL: min(int(np.broadcast_to(self.most(fleet), len(fleet))[row]), MAX_AMOUNT)}

    def reason(self, host: HostState, request: Request) -> str:
        return f"already runs {host.num_instances} instances"

    def cause(self, request: Request) -> str:
        return "at their instance limit"


class AggregateNumInstancesFilter(NumInstancesFilter):
    def most(self, fleet: Fleet) -> Column | float:
        return fleet.aggregate_number("max_instances_per_host", self.options.max_instances_per_host, int)


class IoOpsFilter(LoadFilter):
    """Keep hosts with fewer builds, moves and snapshots under way than the limit."""

    def most(self, fleet: Fleet) -> Column | float:
        return self.options.max_io_ops_per_host

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return fleet.num_io_ops < self.most(fleet)

    def reason(self, host: HostState, request: Request) -> str:
        return f"already has {host.num_io_ops} I/O operations under way"

    def cause(self, request: Request) -> str:
        return "at their I/O limit"


class AggregateIoOpsFilter(IoOpsFilter):
    def most(self, fleet: Fleet) -> Column | float:
        return fleet.aggregate_number("max_io_ops_per_host", self.options.max_io_ops_per_host, int)


class TypeAffinityFilter(LoadFilter):
    """Keep hosts that run no other flavor. An instance reported without its flavor counts as another."""

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        table = table_of(fleet)
        return np.equal(table.count_instances(), table.count_instances(f"flavor={request.flavor.name}"))

    def reason(self, host: HostState, request: Request) -> str:
        return "runs instances of another flavor"

    def cause(self, request: Request) -> str:
        return "run another flavor"


class MetricsFilter(StaticFilter):
    """Keep hosts that report every metric in `[metrics] weight_setting`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._names = [
            name for name, _ in parse_pairs("[metrics] weight_setting", settings.metrics.weight_setting)
        ]

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        reported = [~np.isnan(fleet.metric(name)) for name in self._names]
        return np.logical_and.reduce(reported) if reported else None

    def reason(self, host: HostState, request: Request) -> str:
        return f"does not report {', '.join(name for name in self._names if name not in dict(host.metrics))}"

    def cause(self, request: Request) -> str:
        return "lack a required metric"
