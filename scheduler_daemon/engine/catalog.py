from types import ModuleType
from typing import Any

from scheduler_daemon.engine import drivers
from scheduler_daemon.filters import (
    aggregates,
    capabilities,
    groups,
    hints,
    isolated_hosts,
    json_query,
    load,
    location,
    older_capacity,
    parts,
    resources,
    service,
)
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.weights import affinity, condition, packing, scarce
from scheduler_daemon.weights import resources as free_resources
from scheduler_daemon.weights.base import Weigher


def _classes(base: type, *modules: ModuleType) -> dict[str, Any]:
    return {
        name: item
        for module in modules
        for name, item in vars(module).items()
        if isinstance(item, type)
        and issubclass(item, base)
        and item.__module__ == module.__name__
        and name[0] != "_"
    }


FILTERS = _classes(
    Filter,
    *(aggregates, capabilities, groups, hints, isolated_hosts, json_query),
    *(load, location, older_capacity, parts, resources, service),
)
WEIGHERS = _classes(Weigher, free_resources, condition, affinity, packing, scarce)
_OFF_UNLESS_LISTED = (free_resources.RAMStackWeigher, packing.PackingWeigher, scarce.ScarceResourceWeigher)
DEFAULT_WEIGHERS = [weigher for weigher in WEIGHERS.values() if weigher not in _OFF_UNLESS_LISTED]
DRIVERS = {
    **dict.fromkeys(
        ["filter_scheduler", "FilterScheduler", "caching_scheduler", "CachingScheduler"],
        drivers.FilterScheduler,
    ),
    **dict.fromkeys(
        ["random_scheduler", "RandomScheduler", "chance_scheduler", "ChanceScheduler"],
        drivers.RandomScheduler,
    ),
}
HOST_MANAGERS = dict.fromkeys(["host_manager", "HostManager"], drivers.HostManager)

REMOVED_FROM_NOVA = {
    *_classes(Filter, older_capacity),
    "AvailabilityZoneFilter",
    "RetryFilter",
    "TypeAffinityFilter",
}
# A class of one of these names in Nova's folders is a site's own.
NOT_IN_NOVA = {
    *REMOVED_FROM_NOVA,
    *_classes(Filter, location, resources),
    *(weigher.__name__ for weigher in _OFF_UNLESS_LISTED),
    *("IsolatedAggregateFilter", "ProvidersFilter", "ServerGroupSpreadFilter", "TenantAggregateFilter"),
    "ServerGroupWithinFilter",
}
