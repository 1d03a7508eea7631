"""Whether a host has the traits and the room that an instance needs."""

from collections.abc import Iterator, Mapping

import numpy as np

from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.host import HostState


def _count_by_first_cause(rejected: Mask, checks: Iterator[tuple[str, Mask]]) -> dict[str, int]:
    counts = {}
    for cause, passes in checks:
        counts[cause] = int(np.count_nonzero(rejected & ~passes))
        rejected = rejected & passes
    return counts


class TraitsFilter(Filter):
    """Keep hosts with every required trait and no forbidden one."""

    run_filter_once_per_request = True

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        required, forbidden = request.demand.required_traits, request.demand.forbidden_traits
        if not required and not forbidden:
            return None
        return table_of(fleet).traits.map(
            (required, forbidden), lambda has: required <= has and not forbidden & has
        )

    def reason(self, host: HostState, request: Request) -> str:
        if missing := request.demand.required_traits - host.traits:
            return f"lacks {', '.join(sorted(missing))}"
        return f"has the forbidden {', '.join(sorted(request.demand.forbidden_traits & host.traits))}"

    def causes(self, fleet: Fleet, request: Request, rejected: Mask) -> Mapping[str, int]:
        def checks() -> Iterator[tuple[str, Mask]]:
            for trait in sorted(request.demand.required_traits):
                yield f"lack trait {trait}", fleet.has_trait(trait)
            for trait in sorted(request.demand.forbidden_traits):
                yield f"have forbidden trait {trait}", ~fleet.has_trait(trait)

        return _count_by_first_cause(rejected, checks())


def extra_needed(fleet: Fleet, request: Request, resource_class: str) -> Column | int:
    """How much more of a class each host must give: less, where the instance already runs."""
    asked = request.demand.resources.get(resource_class, 0)
    if not (held := request.held_already(resource_class)):
        return asked
    needed = np.full(len(fleet), asked)
    for row, amount in held.items():
        needed[row] = max(asked - amount, 0)
    return needed


class CapacityFilter(Filter):
    """Keep hosts with room in every resource class."""

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        if request.demand.obstacle:
            return np.zeros(len(fleet), bool)
        first, *others = (self.fits(fleet, request, name) for name in request.demand.resources)
        for fits in others:
            first &= fits
        return first

    def fits(self, fleet: Fleet, request: Request, name: str) -> Mask:
        pool, needed = fleet.pool(name), extra_needed(fleet, request, name)
        has_room: Mask = pool.used + needed <= pool.limit
        if not isinstance(needed, int):
            has_room |= needed == 0  # taking nothing more is fine even on a host that is over its limit
        return has_room & pool.takes_in_one_piece(request.demand.resources[name])

    def limits(self, fleet: Fleet, request: Request, row: int) -> Mapping[str, int]:
        return {name: fleet.pool(name).limit.item(row) for name in request.demand.resources}

    def reason(self, host: HostState, request: Request) -> str:
        if request.demand.obstacle:
            return request.demand.obstacle
        problems = []
        for name, asked in request.demand.resources.items():
            pool = host.fleet.pool(name)
            free = max(pool.limit[host.row] - pool.used[host.row], 0) + request.held_already(name).get(
                host.row, 0
            )
            if not pool.total[host.row]:
                problems.append(f"has no {name}")
            elif free < asked:
                problems.append(f"has {free} {name} free, asked {asked}")
            elif not pool.takes_in_one_piece(asked)[host.row]:
                units = host.inventory[name]
                problems.append(
                    f"gives {name} from {units.min_unit} to {units.max_unit or units.total}"
                    f" in steps of {units.step_size}, asked {asked}"
                )
        return "; ".join(problems)

    def causes(self, fleet: Fleet, request: Request, rejected: Mask) -> Mapping[str, int]:
        if obstacle := request.demand.obstacle:
            return {f"cannot serve it ({obstacle})": int(np.count_nonzero(rejected))}
        checks = (
            (f"lack {name} (asked {asked})", self.fits(fleet, request, name))
            for name, asked in request.demand.resources.items()
        )
        return _count_by_first_cause(rejected, checks)


class NUMATopologyFilter(Filter):
    """Accepted in a config. A request that needs NUMA placement is refused before any filter runs."""

    def passes(self, fleet: Fleet, request: Request) -> None:
        return None


class PciPassthroughFilter(NUMATopologyFilter):
    """Accepted in a config. A request for PCI devices is refused before any filter runs."""
