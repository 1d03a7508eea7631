import copy
import json
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, Self

from msgspec import structs

from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.fleet import COLUMNS, Fleet, table_of
from scheduler_daemon.fleet.stand_ins import Guest, NotKnownHere, PciStats
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.node import Aggregate, Instance, Node


class Metric(NamedTuple):
    name: str
    value: float


class CpuInfo(str):
    """This is JSON text, as in Nova, that also answers like the mapping that it holds."""

    def get(self, key: str, default: Any = None) -> Any:
        return json.loads(self).get(key, default)

    def __getitem__(self, key: Any) -> Any:
        return json.loads(self)[key] if isinstance(key, str) else super().__getitem__(key)


class HostState:
    """A host has every column of `Fleet` as a number, and the rest of Nova's attributes.

    Whatever it returns is its own copy, so changing that, or the object itself, changes nothing else.
    """

    def __init__(self, fleet: Fleet, row: int) -> None:
        self._fleet = fleet
        self._table = table_of(fleet)
        record = self._table.records[row]
        self.row = row
        self.host = record.host
        self.nodename = self.hypervisor_hostname = record.node
        self.uuid = record.uuid
        self.limits: dict[str, Any] = {}

    @property
    def fleet(self) -> Fleet:
        return self._fleet

    def __repr__(self) -> str:
        return f"({self.host}, {self.nodename})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A plugin that copies one host must not copy the whole fleet with it."""
        twin = copy.copy(self)
        memo |= {id(self._fleet): self._fleet, id(self._table): self._table}
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __getattr__(self, name: str) -> Any:
        if name in COLUMNS:
            return getattr(self._fleet, name).item(self.row)
        if name in ("host_ip", "hypervisor_type", "supported_instances", "stats", "inventory"):
            return getattr(self._facts, name)
        if name == "allocation_candidates":
            raise NotKnownHere("a host's allocation_candidates")
        raise AttributeError(f"a host has no attribute {name!r}")

    @property
    def numa_topology(self) -> None:
        """As in Nova, it is None for a host that has no cells."""
        if self._table.layouts[self.row].cells:
            raise NotKnownHere("a host's numa_topology")

    @property
    def updated(self) -> NoReturn:
        raise NotKnownHere("the time at which a host was updated")

    @cached_property
    def pci_stats(self) -> PciStats:
        used, pools = self._table.records[self.row].parts, []
        for name, pool in self._table.layouts[self.row].pci_pools.items():
            if (free := pool.count - used.get(name, 0)) > 0:
                facts = {
                    key: getattr(pool, key) for key in ("vendor_id", "product_id", "dev_type", "numa_node")
                }
                pools.append({**pool.tags, **facts, "count": free})
        return PciStats(pools)

    @cached_property
    def _facts(self) -> Node:
        return self._table.facts(self.row)

    @cached_property
    def cell_uuid(self) -> str:
        return self._table.cells[self.row]

    @cached_property
    def traits(self) -> frozenset[str]:
        return self._table.traits[self.row]

    @cached_property
    def cpu_info(self) -> CpuInfo:
        return CpuInfo(json.dumps(self._facts.cpu_info))

    @cached_property
    def metrics(self) -> list[Metric]:
        return [Metric(*item) for item in self._facts.metrics.items()]

    @cached_property
    def aggregates(self) -> list[Aggregate]:
        return list(own_membership(self._table, self._table.memberships[self.row]).aggregates)

    @cached_property
    def membership(self) -> Membership:
        return Membership(self.aggregates)

    @cached_property
    def instances(self) -> dict[str, Instance]:
        instances = self._table.instances(self.row)
        return {
            uuid: Guest.of(copy.deepcopy(each) if uuid in self._table.claims else each)
            for uuid, each in instances.items()
        }

    @cached_property
    def service(self) -> dict[str, Any]:
        return {
            "host": self.host,
            "binary": "nova-compute",
            "disabled": self.disabled,
            "disabled_reason": self._table.records[self.row].reason or None,
            "forced_down": self._table.records[self.row].forced_down,
        }


def own_membership(table: FleetTable, shared: Membership) -> Membership:
    """Return a copy that a plugin may change. Unlike the shared one, its aggregates list their hosts."""
    return Membership(
        structs.replace(whole, metadata=dict(whole.metadata), providers=copy.deepcopy(whole.providers))
        for whole in (table.aggregates[each.uuid] for each in shared.aggregates)
    )
