"""A host's providers, NUMA cells and PCI devices must have room. The claim holds them too."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from scheduler_daemon.filters.base import Filter
from scheduler_daemon.filters.resources import having_traits
from scheduler_daemon.filters.shortages import count_by_shortage
from scheduler_daemon.fit.assignment import Assigner, searched
from scheduler_daemon.fit.demand import Demand
from scheduler_daemon.fit.numa import Misfit
from scheduler_daemon.fleet.column_cache import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet, ratio_keys_of, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.fleet.provider_use import Sharing
from scheduler_daemon.rules.request import Request, assigner_for, view_of
from scheduler_daemon.rules.rule import Guarantee

_FITS, _MISFIT, _PCI_MISFIT = range(3)


def _search(
    fleet: Fleet, request: Request, shape: Hashable, hosts: Mask, judge: Callable[[Assigner, int], int]
) -> Column:
    """Return a verdict on each of `hosts`, searching only those changed since the last like request."""

    def judge_rows(rows: Rows | slice) -> Column:
        assigner, verdicts = assigner_for(fleet, request, {}), np.zeros(len(hosts[rows]), np.int8)
        for index in hosts[rows].nonzero()[0].tolist():
            request.check_deadline()
            verdicts[index] = judge(assigner, index if isinstance(rows, slice) else rows.item(index))
        return verdicts

    return table_of(fleet).cache.column(("search", shape, *ratio_keys_of(fleet)), judge_rows)


def _with_own_nodes(
    verdicts: Column, fleet: Fleet, request: Request, judge: Callable[[Assigner, int], int]
) -> Column:
    """Judge again the nodes that the instance runs on, where what it holds counts as free."""
    if rows := list(request.own_holdings()):
        verdicts, assigner = verdicts.astype(np.int8), assigner_for(fleet, request)
        verdicts[rows] = [judge(assigner, row) for row in rows]
    return verdicts


def _judge_providers(assigner: Assigner, row: int) -> int:
    return _MISFIT if isinstance(assigner.allocation(row), str) else _FITS


def _judge_guest(assigner: Assigner, row: int) -> int:
    place = assigner.guest_place(row)
    return _FITS if not isinstance(place, Misfit) else _PCI_MISFIT if place.kind == "pci" else _MISFIT


class _PartsFilter(Filter):
    def causes(self, fleet: Fleet, request: Request, rejected: Mask) -> Mapping[str, int]:
        """A host counts under the rule's own cause only if it has enough of each thing taken alone."""
        return count_by_shortage(fleet, request, rejected, self.cause(request))


class ProvidersFilter(_PartsFilter):
    """Keep hosts whose children and shared providers can serve every request group."""

    def guarantees(self, request: Request) -> Guarantee:
        return Guarantee.ALL if searched(Fleet(view_of(request)), request.demand) is None else Guarantee.NONE

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        demand, table = request.demand, table_of(fleet)
        if (hosts := searched(fleet, demand)) is None:
            return None
        sharing, in_search, verdicts = Sharing.of(table), hosts, np.zeros(len(fleet), np.int8)
        if is_simple := _classes_are_independent(fleet, demand, sharing):
            in_search = hosts & table.layouts.map("has children", lambda layout: bool(layout.providers))
            verdicts += ~(self._each_class_has_room(fleet, demand, sharing) | in_search)
        if in_search.any():
            shape = (_allocation_shape(fleet, demand, sharing), is_simple)
            verdicts += _search(fleet, request, shape, in_search, _judge_providers)
        return np.asarray((_with_own_nodes(verdicts, fleet, request, _judge_providers) == _FITS) | ~hosts)

    def _each_class_has_room(self, fleet: Fleet, demand: Demand, sharing: Sharing) -> Mask:
        """Judge the hosts that have no children. CapacityFilter sees to the classes that none shares."""
        passes = having_traits(fleet, demand.own_traits, demand.own_forbidden)
        for name in demand.resources.keys() & sharing.pools.keys():
            amount = demand.resources[name]
            shared = sharing.pools[name].hosts_with_room(table_of(fleet), amount)
            passes = passes & (shared | fleet.pool(name).has_room_for(amount))
        return passes

    def reason(self, host: HostState, request: Request) -> str:
        return str(assigner_for(host.fleet, request).allocation(host.row))

    def cause(self, request: Request) -> str:
        demand = request.demand
        groups = demand.numbered.groups if demand.numbered else ()
        required = demand.own_traits.union(*(each.required for each in groups))
        forbidden = demand.own_forbidden.union(*(each.forbidden for each in groups))
        lists = {
            "for": demand.total.keys() - {"VCPU", "PCPU", "MEMORY_MB"} or demand.total.keys(),
            "with": required,
            "without": forbidden,
        }
        wanted = " ".join(f"{word} {', '.join(sorted(names))}" for word, names in lists.items() if names)
        return f"lack providers that have room {wanted}"


def _allocation_shape(fleet: Fleet, demand: Demand, sharing: Sharing) -> Hashable:
    """Return all that the search of a node's providers depends on, besides the node."""
    # A shared pool changes with every claim, but that matters only once it is nearly full.
    pools = ((sharing.pools[name], most) for name, most in demand.total.items() if name in sharing.pools)
    room = tuple(np.minimum(each.free(table_of(fleet)), most).tobytes() for each, most in pools)
    asked = (*demand.resources.items(), bool(demand.without_pcpu), demand.numbered)
    return asked, demand.own_traits, demand.own_forbidden, sharing.revision, room


def _classes_are_independent(fleet: Fleet, demand: Demand, sharing: Sharing) -> bool:
    """Return whether the node itself must give the CPUs and traits, so each class can be judged alone."""
    cpus = {"VCPU", "PCPU"}
    return (
        not (demand.numbered or cpus.isdisjoint(demand.resources))
        and cpus.isdisjoint(table_of(fleet).provided_classes.keys())
        and sharing.traits.isdisjoint(demand.own_traits | demand.own_forbidden)
    )


class _GuestFilter(_PartsFilter):
    def guarantees(self, request: Request) -> Guarantee:
        return Guarantee.NONE if request.demand.guest else Guarantee.ALL

    def guest_verdicts(self, fleet: Fleet, request: Request) -> tuple[Mask, Column]:
        guest = request.demand.guest
        assert guest
        needs = bool(guest.cells), bool(guest.devices)
        equipped = table_of(fleet).layouts.map(
            needs, lambda has: bool(has.cells) >= needs[0] and bool(has.pci_pools) >= needs[1]
        )
        shape: Hashable = guest
        if any(each.groups for each in guest.devices):
            shape = guest, _allocation_shape(fleet, request.demand, Sharing.of(table_of(fleet)))
        verdicts = _search(fleet, request, shape, equipped, _judge_guest)
        return equipped, _with_own_nodes(verdicts, fleet, request, _judge_guest)

    def reason(self, host: HostState, request: Request) -> str:
        place = assigner_for(host.fleet, request).guest_place(host.row)
        return str(place.reason) if isinstance(place, Misfit) else ""


class PciPassthroughFilter(_GuestFilter):
    """Keep hosts with enough free devices of each kind."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if not (request.demand.guest and request.demand.guest.devices):
            return None
        equipped, verdicts = self.guest_verdicts(fleet, request)
        has_pools = table_of(fleet).layouts.map("has pools", lambda layout: bool(layout.pci_pools))
        return np.asarray(has_pools & ~(equipped & (verdicts == _PCI_MISFIT)))

    def cause(self, request: Request) -> str:
        return "lack free PCI devices"


class NUMATopologyFilter(_GuestFilter):
    """Keep hosts with a cell for each of the instance's, near to its devices and networks."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        if not request.demand.guest:
            return None
        equipped, verdicts = self.guest_verdicts(fleet, request)
        return np.asarray(equipped & (verdicts == _FITS))

    def cause(self, request: Request) -> str:
        guest = request.demand.guest
        is_bound = guest and (guest.devices or guest.physnets or guest.tunneled)
        return "lack NUMA cells with room" + " near its devices or networks" * bool(is_bound)
