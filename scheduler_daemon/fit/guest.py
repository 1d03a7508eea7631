from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fit.device_requests import DeviceRequest, device_requests
from scheduler_daemon.fit.guest_cells import (
    ANY_PAGES,
    MAX_CELLS,
    MAX_VCPUS,
    GuestCell,
    cells_from_flavor,
    invalid,
)
from scheduler_daemon.formats import typed
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.fields import MAX_AMOUNT, Amount
from scheduler_daemon.model.request import Flavor, NetworkMetadata, RequestSpec

_MAX_PHYSNETS = 256
_Cpus = Annotated[list[Amount], Meta(max_length=MAX_VCPUS, description=f"a list of up to {MAX_VCPUS} CPUs")]
_PageSize = Annotated[int, Meta(ge=ANY_PAGES, le=MAX_AMOUNT, description="a size in KiB, or -1, -2 or -3")]


class Guest(Struct, frozen=True, kw_only=True, cache_hash=True):
    cells: tuple[GuestCell, ...] = ()
    devices: tuple[DeviceRequest, ...] = ()
    cpus: tuple[int, int] | None = None  # VCPU and PCPU, where they replace the flavor's
    physnets: frozenset[str] = frozenset()
    tunneled: bool = False


class _WireCell(Struct, frozen=True):
    memory: Amount
    cpuset: _Cpus = []
    pcpuset: _Cpus = []
    pagesize: _PageSize | None = None
    cpu_policy: Literal["shared", "dedicated", "mixed"] | None = None
    cpu_thread_policy: Literal["prefer", "isolate", "require"] | None = None


class _WireTopology(Struct, frozen=True):
    cells: Annotated[
        list[_WireCell], Meta(min_length=1, max_length=MAX_CELLS, description=f"1 to {MAX_CELLS} cells")
    ]
    emulator_threads_policy: Literal["share", "isolate"] | None = None


def guest_of(spec: RequestSpec, settings: Settings) -> Guest | None:
    try:
        cells = _cells_of(spec, settings)
        devices = device_requests(spec, settings)
    except typed.FieldError as error:
        raise invalid(str(error)) from None
    if not cells:
        return Guest(devices=devices) if devices else None
    networks = spec.network_metadata or NetworkMetadata()
    if len(networks.physnets) > _MAX_PHYSNETS:
        raise invalid(f"network_metadata.physnets: expected at most {_MAX_PHYSNETS}")
    shared, pinned = sum(cell.shared for cell in cells), _dedicated_cpus(cells)
    return Guest(
        cells=cells,
        devices=devices,
        cpus=(shared, pinned) if pinned else None,
        physnets=frozenset(networks.physnets),
        tunneled=networks.tunneled,
    )


def _cells_of(spec: RequestSpec, settings: Settings) -> tuple[GuestCell, ...]:
    """Nova may send the topology of the instance's earlier flavor. Its allocation follows the flavor."""
    if not spec.numa_topology:
        return cells_from_flavor(spec)
    if not settings.mode.api_prepares_requests:
        return _cells_from_wire(spec.numa_topology, spec.flavor)
    try:
        sent = _cells_from_wire(spec.numa_topology, spec.flavor)
    except InvalidRequest:
        return cells_from_flavor(spec)
    try:
        current = cells_from_flavor(spec)
    except InvalidRequest:
        return sent  # the API of its day accepted this flavor
    return current if current or _dedicated_cpus(sent) else sent


def _dedicated_cpus(cells: tuple[GuestCell, ...]) -> int:
    return sum(cell.pinned + cell.emulator for cell in cells)


def _cells_from_wire(data: dict[str, Any], flavor: Flavor) -> tuple[GuestCell, ...]:
    topology = typed.parse(data, _WireTopology, ("numa_topology",))
    emulator = topology.emulator_threads_policy == "isolate"
    cells = tuple(
        _cell_from_wire(cell, emulator=emulator and not index) for index, cell in enumerate(topology.cells)
    )
    cpus = [cpu for cell in topology.cells for cpu in (*cell.cpuset, *cell.pcpuset)]
    if not len(cpus) == len(set(cpus)) == flavor.vcpus:
        raise invalid(f"numa_topology: its cells must hold each of the flavor's {flavor.vcpus} vCPUs once")
    if sum(cell.memory_mb for cell in cells) != flavor.memory_mb:
        raise invalid(f"numa_topology: its cells' memory must add up to the flavor's {flavor.memory_mb} MB")
    return cells


def _cell_from_wire(cell: _WireCell, *, emulator: bool) -> GuestCell:
    policy, shared, pinned = cell.cpu_policy or "shared", len(cell.cpuset), len(cell.pcpuset)
    if policy == "dedicated":
        shared, pinned = 0, shared + pinned  # before version 1.5, a cell had its pinned CPUs in cpuset
    if policy == "shared" and (pinned or emulator):
        key = "pcpuset" if pinned else "emulator_threads_policy isolate"
        raise invalid(f"numa_topology: {key} needs the cpu_policy dedicated or mixed")
    return GuestCell(
        memory_mb=cell.memory,
        shared=shared,
        pinned=pinned,
        emulator=int(emulator),
        page_size=cell.pagesize or None,
        cpu_policy=policy,
        thread_policy=cell.cpu_thread_policy or "prefer",
    )
