from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import chain

import numpy as np

from scheduler_daemon.filters.base import LoadFilter, StaticFilter
from scheduler_daemon.filters.shortages import count_by_cause, count_by_shortage, node_has_room
from scheduler_daemon.fit.assignment import provided, searched
from scheduler_daemon.fit.demand import Demand
from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.rules.request import Request


def having_traits(fleet: Fleet, required: frozenset[str], forbidden: frozenset[str]) -> Mask:
    return table_of(fleet).traits.map(
        (required, forbidden), lambda has: required <= has and not forbidden & has
    )


def _in_any_provider(fleet: Fleet, trait: str) -> Mask:
    def has_it(owner: Layout | Membership) -> bool:
        return any(trait in each.traits for each in owner.providers.values())

    table, key = table_of(fleet), ("provider with", trait)
    return np.asarray(
        fleet.has_trait(trait) | table.layouts.map(key, has_it) | table.memberships.map(key, has_it)
    )


def _required(fleet: Fleet, demand: Demand) -> Iterator[tuple[str, Mask]]:
    """Yield each required trait with the hosts that have it on any provider that could count."""
    hosts = searched(fleet, demand)
    in_groups = (group.required for group in (demand.numbered.groups if demand.numbered else ()))
    for trait in sorted(demand.required_traits.union(*in_groups)):
        if hosts is None or trait in demand.root_required:
            yield trait, fleet.has_trait(trait)
        else:
            yield trait, np.where(hosts, _in_any_provider(fleet, trait), fleet.has_trait(trait))


def _forbidden(fleet: Fleet, demand: Demand) -> Iterator[tuple[str, Mask]]:
    """Yield each forbidden trait with the hosts that lack it, or whose other providers could give all."""
    avoidable = np.zeros(len(fleet), bool)
    if demand.own_forbidden and (hosts := searched(fleet, demand)) is not None:
        avoidable = hosts
        for name in demand.resources.keys() & (demand.without_pcpu or demand.resources).keys():
            avoidable = avoidable & (False if (elsewhere := provided(fleet, name)) is None else elsewhere)
    for trait in sorted(demand.forbidden_traits):
        yield trait, ~fleet.has_trait(trait) | (avoidable & (trait not in demand.root_forbidden))
    for trait in sorted(demand.forbidden_with_pcpu):
        yield trait, ~fleet.has_trait(trait) | (fleet.pool("PCPU").total == 0)


class TraitsFilter(StaticFilter):
    """Keep hosts with every required trait and no forbidden one.

    A child or a shared provider may bring a trait. ProvidersFilter checks that it also serves the instance.
    """

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        demand = request.demand
        required, forbidden = demand.required_traits, demand.forbidden_traits
        if not (required or forbidden or demand.numbered or demand.forbidden_with_pcpu):
            return None
        if searched(fleet, demand) is None and not demand.forbidden_with_pcpu:
            return having_traits(fleet, required, forbidden)
        masks = [mask for _, mask in (*_required(fleet, demand), *_forbidden(fleet, demand))]
        return reduce(np.logical_and, masks) if masks else None

    def reason(self, host: HostState, request: Request) -> str:
        demand, table, row = request.demand, table_of(host.fleet), host.row
        providers = [*table.layouts[row].providers.values(), *table.memberships[row].providers.values()]
        groups = demand.numbered.groups if demand.numbered else ()
        is_searched = groups or any(demand.resources.keys() & each.inventory.keys() for each in providers)
        elsewhere = {
            trait for each in providers if is_searched for trait in each.traits
        } - demand.root_required
        if (
            missing := demand.required_traits.union(*(each.required for each in groups))
            - host.traits
            - elsewhere
        ):
            return f"lacks {', '.join(sorted(missing))}"
        forbidden = demand.forbidden_traits | demand.forbidden_with_pcpu
        return f"has the forbidden {', '.join(sorted(forbidden & host.traits))}"

    def causes(self, fleet: Fleet, request: Request, rejected: Mask) -> Mapping[str, int]:
        checks = chain(
            ((f"lack trait {trait}", has) for trait, has in _required(fleet, request.demand)),
            ((f"have forbidden trait {trait}", lacks) for trait, lacks in _forbidden(fleet, request.demand)),
        )
        return count_by_cause(rejected, checks, self.cause(request))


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
        has_room = node_has_room(fleet, request, name, asked)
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
        return count_by_shortage(fleet, request, rejected, self.cause(request))
