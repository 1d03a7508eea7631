from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from oslo_utils.strutils import bool_from_string

from scheduler_daemon.fit.device_requests import DeviceRequest
from scheduler_daemon.fit.providers import Allocation
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.topology import DeviceUse, PciPool

_ONLY_ON_REQUEST = ("type-PF", "vdpa")
_NETWORK_TYPES = ("type-VF", "type-PF", "vdpa")


class _Source(NamedTuple):
    name: str
    cell: int | None
    allowed: bool  # a physical function, a vDPA or a remote-managed device goes only to those who ask for one


class Devices(NamedTuple):
    counts: dict[str, int]  # by pool
    allocation: Allocation | None = None  # that agrees with them, if any is tracked in Placement


# Given the providers that each request group may use, and how many devices each provider has free.
Allocate = Callable[[Mapping[str, Collection[str]], Mapping[str, int]], Allocation | str]


class DeviceStock:
    """This matches requests with a node's free devices. Without `allocate`, only pools count."""

    __slots__ = ("_allocate", "_free", "_layout", "_wants")

    def __init__(
        self,
        requests: tuple[DeviceRequest, ...],
        layout: Layout,
        used: Mapping[str, int],
        allocate: Allocate | None = None,
    ) -> None:
        self._layout, self._allocate = layout, allocate
        self._wants = _sources(requests, layout)
        self._free = {name: max(0, pool.count - used.get(name, 0)) for name, pool in layout.pci_pools.items()}

    def take(self, cells: Collection[int] = ()) -> Devices | DeviceRequest:
        """Return the devices to take for these cells, or the first request that fails.

        Requests outside Placement are served in turn and never reconsidered, as they will be on the host.
        """
        if isinstance(tracked := self._take_tracked(cells), DeviceRequest):
            return tracked
        taken = tracked.counts
        free = {name: count - taken.get(name, 0) for name, count in self._free.items()}
        for request, sources in self._wants:
            if self._is_tracked(request):
                continue
            if cells:
                sources = self._near(request, sources, cells, free)
            missing, found = request.count, False
            for name, _, allowed in sources:
                if allowed and free[name]:
                    found = True
                    if amount := min(missing, free[name]):
                        free[name] -= amount
                        taken[name] = taken.get(name, 0) + amount
                        missing -= amount
            if missing or not found:
                return request
        return tracked

    def _is_tracked(self, request: DeviceRequest) -> bool:
        return bool(request.groups and self._allocate)

    def _take_tracked(self, cells: Collection[int]) -> Devices | DeviceRequest:
        """Choose providers for the devices in Placement, among those whose pools suit each request."""
        if not (wants := [each for each in self._wants if self._is_tracked(each[0])]):
            return Devices({})
        provider_of, choices = _providers_of_pools(self._layout), dict[str, set[str]]()
        for request, sources in wants:
            near = self._near(request, sources, cells, self._free) if cells else sources
            names = {provider_of[each.name] for each in near if each.allowed and each.name in provider_of}
            if not names:
                return request
            choices |= dict.fromkeys(request.groups, names)
        pool_of = {provider: pool for pool, provider in provider_of.items()}
        assert self._allocate
        allocation = self._allocate(choices, {name: self._free[pool] for name, pool in pool_of.items()})
        if isinstance(allocation, str):
            return wants[0][0]
        return Devices(dict(Counter(pool_of[allocation.mappings[each][0]] for each in choices)), allocation)

    def within_reach(self, cells: Collection[int], others: Collection[int], more: int) -> bool:
        """Return False only if no choice of `more` cells from `others` could bring enough devices near."""
        for request, sources in self._wants:
            if request.numa_policy == "preferred":
                continue
            place: dict[int | None, int | None] = {cell.id: cell.id for cell in self._layout.cells}
            if request.numa_policy == "socket":
                place = {cell.id: cell.socket for cell in self._layout.cells}
            free = dict.fromkeys(place.values(), 0)
            count = 0
            for name, cell, allowed in sources:
                if allowed and cell in place:
                    free[place[cell]] += self._free[name]
                elif allowed and cell is None and request.numa_policy == "legacy":
                    count += self._free[name]
            count += sum(free.pop(place[cell], 0) for cell in cells)
            count += sum(sorted((free.pop(place[cell], 0) for cell in others), reverse=True)[:more])
            if count < request.count:
                return False
        return True

    def _near(
        self, request: DeviceRequest, sources: list[_Source], cells: Collection[int], free: dict[str, int]
    ) -> list[_Source]:
        policy = request.numa_policy
        near = [source for source in sources if source.cell in cells]
        if policy == "required" or sum([free[source.name] for source in near]) >= request.count:
            return near
        if policy == "socket":
            sockets = {cell.id: cell.socket for cell in self._layout.cells}
            if None in sockets.values():
                return []
            ours = {sockets[cell] for cell in cells}
            return [
                source for source in sources if source.cell is not None and sockets.get(source.cell) in ours
            ]
        near = [source for source in sources if source.cell is None or source.cell in cells]
        if policy == "legacy" or sum([free[source.name] for source in near]) >= request.count:
            return near
        return near + [source for source in sources if source not in near]


def free_by_cell(layout: Layout, used: Mapping[str, int]) -> dict[int | None, int]:
    free: dict[int | None, int] = {}
    for name, pool in layout.pci_pools.items():
        free[pool.numa_node] = free.get(pool.numa_node, 0) + max(0, pool.count - used.get(name, 0))
    return free


def device_use(pool: PciPool, count: int) -> DeviceUse:
    return DeviceUse(
        vendor_id=pool.vendor_id,
        product_id=pool.product_id,
        count=count,
        dev_type=pool.dev_type,
        numa_node=pool.numa_node,
        tags=pool.tags,
    )


def describe_devices(request: DeviceRequest) -> str:
    tags = " ".join(f"{key}={value}" for key, value in request.kinds[0])
    return (
        f"{request.count} free PCI device{'' if request.count == 1 else 's'} ({request.alias or tags[:200]})"
    )


@lru_cache(maxsize=2048)
def _sources(
    requests: tuple[DeviceRequest, ...], layout: Layout
) -> list[tuple[DeviceRequest, list[_Source]]]:
    """Pools with fewer tags come first, which keeps the special ones for those who need them."""
    pools = sorted(
        ((name, pool, _properties(pool)) for name, pool in layout.pci_pools.items()),
        key=lambda each: len(each[2]),
    )
    return [
        (
            request,
            [
                _Source(name, pool.numa_node, _is_allowed(request, pool))
                for name, pool, properties in pools
                if _matches(request, properties)
            ],
        )
        for request in requests
    ]


def pools_for(requests: tuple[DeviceRequest, ...], layout: Layout) -> set[str]:
    """Return the pools that could serve any of these requests."""
    return {each.name for _, sources in _sources(requests, layout) for each in sources if each.allowed}


def _providers_of_pools(layout: Layout) -> dict[str, str]:
    """A pool's tag rp_uuid names its provider. As in Nova, a provider that has several pools has none."""
    names = {key: name for name, each in layout.providers.items() for key in (name, each.uuid) if key}
    found = {name: names.get(pool.tags.get("rp_uuid", "")) for name, pool in layout.pci_pools.items()}
    pools = Counter(found.values())
    return {pool: provider for pool, provider in found.items() if provider and pools[provider] == 1}


def _properties(pool: PciPool) -> dict[str, str]:
    implied = {"remote_managed": "false"} if pool.dev_type in _NETWORK_TYPES else {}
    identity = {"vendor_id": pool.vendor_id, "product_id": pool.product_id, "dev_type": pool.dev_type}
    return {key: value.lower() for key, value in (implied | pool.tags | identity).items()}


def _matches(request: DeviceRequest, properties: dict[str, str]) -> bool:
    return any(
        all(properties.get(key) == (value and value.lower()) for key, value in kind) for kind in request.kinds
    )


def _is_allowed(request: DeviceRequest, pool: PciPool) -> bool:
    kinds = [dict(kind) for kind in request.kinds]
    if pool.dev_type in _ONLY_ON_REQUEST and all(kind.get("dev_type") != pool.dev_type for kind in kinds):
        return False
    return not bool_from_string(pool.tags.get("remote_managed")) or any(
        bool_from_string(kind.get("remote_managed")) for kind in kinds
    )
