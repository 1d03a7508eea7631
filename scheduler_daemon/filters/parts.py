"""Whether a host's providers, NUMA cells and PCI devices can take an instance. The claim holds them too."""

from collections.abc import Callable, Hashable

import numpy as np

from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fit.assignment import Assigner, searched
from scheduler_daemon.fit.numa import Misfit
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet, ratio_keys_of, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.fleet.unplaced import unplaced_on_shared
from scheduler_daemon.model.layout import capacities_of

_FITS, _MISFIT, _PCI_MISFIT = range(3)


class _SearchingFilter(Filter):
    """Searches only the hosts that have changed since it last saw a request of the same shape."""

    def assigner(self, fleet: Fleet, request: Request) -> Assigner:
        return Assigner(fleet, request, self.settings.compute.packing_host_numa_cells_allocation_strategy)

    def verdicts(
        self,
        fleet: Fleet,
        request: Request,
        shape: Hashable,
        hosts: Mask,
        judge: Callable[[Assigner, int], int],
    ) -> Column:
        table, assigner = table_of(fleet), self.assigner(fleet, request)
        own_rows = [
            row for row in assigner.own_holdings if hosts[row]
        ]  # their verdicts are this instance's alone
        others = hosts & ~fleet.mask_of(own_rows) if own_rows else hosts
        key = (shape, *ratio_keys_of(fleet))
        found = table.verdicts.of(
            key, table.column("revision"), others, lambda rows: [judge(assigner, row) for row in rows]
        )
        if own_rows:
            found = found.copy()
            found[own_rows] = [judge(assigner, row) for row in own_rows]
        return found


class ProvidersFilter(_SearchingFilter):
    """Keep hosts whose children and shared providers can serve every request group."""

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        demand, table = request.demand, table_of(fleet)
        if (hosts := searched(fleet, demand)) is None:
            return None
        # A shared pool changes with every claim, but that matters only once it is nearly full.
        plenty, used = sum(demand.total.values()), table.shared_use + unplaced_on_shared(fleet)
        shared_room = tuple(
            min(most - used[pool], plenty)
            for aggregate in table.aggregates.values()
            for provider in aggregate.providers
            for pool, most in capacities_of(provider, shared=True).items()
        )
        shape = (
            *demand.resources.items(),
            bool(demand.without_pcpu),
            demand.own_traits,
            demand.own_forbidden,
            demand.numbered,
            shared_room,
        )
        verdicts = self.verdicts(
            fleet, request, shape, hosts, lambda search, row: isinstance(search.allocation(row), str)
        )
        return np.asarray((verdicts == _FITS) | ~hosts)

    def reason(self, host: HostState, request: Request) -> str:
        return str(self.assigner(host.fleet, request).allocation(host.row))

    def cause(self, request: Request) -> str:
        provided = request.demand.total.keys() - {"VCPU", "PCPU", "MEMORY_MB"} or request.demand.total
        return f"lack providers with room and traits for {', '.join(sorted(provided))}"


class _GuestFilter(_SearchingFilter):
    def guest_verdicts(self, fleet: Fleet, request: Request) -> tuple[Mask, Column]:
        guest = request.demand.guest
        assert guest
        needs = bool(guest.cells), bool(guest.devices)
        equipped = table_of(fleet).layouts.map(
            needs, lambda has: bool(has.cells) >= needs[0] and bool(has.pci_pools) >= needs[1]
        )
        return equipped, self.verdicts(
            fleet, request, guest, equipped, _judge_devices if guest.devices else _judge_cells
        )

    def reason(self, host: HostState, request: Request) -> str:
        place = self.assigner(host.fleet, request).guest_place(host.row)
        return str(place.reason) if isinstance(place, Misfit) else ""


def _judge_cells(assigner: Assigner, row: int) -> int:
    return _FITS if assigner.guest_fits(row) else _MISFIT


def _judge_devices(assigner: Assigner, row: int) -> int:
    place = assigner.guest_place(row)
    return _FITS if not isinstance(place, Misfit) else _PCI_MISFIT if place.kind == "pci" else _MISFIT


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
        return "lack NUMA cells with room"
