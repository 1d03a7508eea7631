from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from scheduler_daemon.filters.base import LoadFilter, StaticFilter
from scheduler_daemon.fit.assignment import provided, searched
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request


def _count_by_first_cause(rejected: Mask, checks: Iterator[tuple[str, Mask]]) -> dict[str, int]:
    counts = {}
    for cause, passes in checks:
        counts[cause] = int(np.count_nonzero(rejected & ~passes))
        rejected = rejected & passes
    return counts


def having_traits(fleet: Fleet, required: frozenset[str], forbidden: frozenset[str]) -> Mask:
    return table_of(fleet).traits.map(
        (required, forbidden), lambda has: required <= has and not forbidden & has
    )


class TraitsFilter(StaticFilter):
    """Keep hosts with every required trait and no forbidden one."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        required, forbidden = request.demand.required_traits, request.demand.forbidden_traits
        if not required and not forbidden:
            return None
        passes = having_traits(fleet, required, forbidden)
        if (hosts := searched(fleet, request.demand)) is None:
            return passes
        # There the flavor's traits may be on any provider that serves it, which the search sees to.
        return np.where(
            hosts, having_traits(fleet, request.demand.root_required, request.demand.root_forbidden), passes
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


def extra_needed(
    fleet: Fleet, request: Request, resource_class: str, asked: int | None = None
) -> Column | int:
    """Return how much more of a class each host must give: less, where the instance already runs."""
    asked = request.demand.resources.get(resource_class, 0) if asked is None else asked
    if not (held := request.held_already(resource_class)):
        return asked
    needed = np.full(len(fleet), asked)
    for row, amount in held.items():
        needed[row] = max(asked - amount, 0)
    return needed


class CapacityFilter(LoadFilter):
    """Keep hosts with room in every resource class."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if request.demand.obstacle:
            return np.zeros(len(fleet), bool)
        masks = [self.fits(fleet, request, name) for name in request.demand.resources]
        return reduce(np.logical_and, masks) if masks else None

    def fits(self, fleet: Fleet, request: Request, name: str) -> Mask:
        fits = self._has_room(fleet, request, name, request.demand.resources[name])
        if (without_pcpu := request.demand.without_pcpu) and name in ("VCPU", "PCPU"):
            as_vcpus = self._has_room(fleet, request, "VCPU", without_pcpu["VCPU"])
            return np.where(fleet.pool("PCPU").total > 0, fits, as_vcpus)
        return fits

    def _has_room(self, fleet: Fleet, request: Request, name: str, asked: int) -> Mask:
        pool, needed = fleet.pool(name), extra_needed(fleet, request, name, asked)
        if not isinstance(needed, int):
            # Taking nothing more is fine even on a host that is over its limit.
            has_room = ((pool.free >= needed) | (needed == 0)) & pool.takes_in_one_piece(asked)
        else:
            has_room = pool.has_room_for(asked)
        if (elsewhere := provided(fleet, name)) is not None:
            has_room = has_room | elsewhere  # ProvidersFilter judges those
        return np.asarray(has_room)

    def limits(self, fleet: Fleet, request: Request, row: int) -> Mapping[str, int]:
        names = (*request.demand.total, *(request.demand.without_pcpu or ()))
        return {name: fleet.pool(name).limit.item(row) for name in names}

    def reason(self, host: HostState, request: Request) -> str:
        if request.demand.obstacle:
            return request.demand.obstacle
        problems = []
        demand, has_pcpu = request.demand, host.fleet.pool("PCPU").total[host.row]
        for name, asked in (
            demand.resources if has_pcpu else demand.without_pcpu or demand.resources
        ).items():
            pool = host.fleet.pool(name)
            if (elsewhere := provided(host.fleet, name)) is not None and elsewhere[host.row]:
                continue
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
