"""What a compute host reports about one of its nodes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct, json
from msgspec.structs import force_setattr, replace

from scheduler_daemon.model.fields import (
    MAX_INSTANCES,
    Amount,
    Label,
    Name,
    Positive,
    Ratio,
    Reading,
    Signed,
    Symbol,
    Uuid,
    UuidOrEmpty,
    derived_uuid,
)

DEFAULT_CELL = "00000000-0000-4000-8000-000000000001"  # all zeroes is Nova's cell0, which holds no hosts


class Inventory(Struct, frozen=True, omit_defaults=True):
    """How much of one resource class a node has."""

    total: Amount
    reserved: Amount = 0
    allocation_ratio: Ratio = 1.0
    min_unit: Positive = 1
    max_unit: Positive | None = None  # None: the total
    step_size: Positive = 1

    bare_field: ClassVar[str] = "total"

    def __post_init__(self) -> None:
        if self.reserved > max(self.total, 0):
            raise ValueError(f"reserved ({self.reserved}) is more than total ({self.total})")


class Instance(Struct, frozen=True, omit_defaults=True, gc=False):
    """A virtual machine, and what it holds on its node."""

    uuid: Uuid
    resources: dict[Symbol, Amount]
    group: Uuid | None = None
    flavor: Label = ""
    image_properties: dict[str, str] = {}

    def __post_init__(self) -> None:
        force_setattr(self, "uuid", self.uuid.lower())
        if self.group:
            force_setattr(self, "group", self.group.lower())


class NumaCell(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: Amount
    memory_mb: Amount
    shared_cpus: str = ""
    dedicated_cpus: str = ""
    huge_pages: dict[Positive, Amount] = {}


class PciPool(Struct, frozen=True, kw_only=True, omit_defaults=True):
    vendor_id: Name
    product_id: Name
    count: Amount
    dev_type: Label = "type-PCI"
    numa_node: Amount | None = None
    tags: dict[str, str] = {}


class Node(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One hypervisor. `node` is its name, unique in the fleet; one `host` may have many."""

    host: Name
    node: Label = ""  # default: host
    uuid: UuidOrEmpty = ""  # default: derived from node
    cell: Uuid = DEFAULT_CELL
    inventory: dict[Symbol, Inventory]
    traits: list[Symbol] = []
    host_ip: Label | None = None
    hypervisor_type: Label | None = None
    hypervisor_version: Amount | None = None
    cpu_info: dict[str, Any] = {}
    supported_instances: list[list[Name]] = []
    disk_available_least: Signed | None = None
    num_io_ops: Amount = 0
    failed_builds: Amount = 0
    stats: dict[str, str] = {}
    metrics: dict[Name, Reading] = {}
    numa: list[NumaCell] = []
    pci_pools: list[PciPool] = []
    instances: Annotated[list[Instance], Meta(max_length=MAX_INSTANCES)] = []

    def __post_init__(self) -> None:
        force_setattr(self, "node", self.node or self.host)
        force_setattr(self, "uuid", self.uuid.lower() or derived_uuid("node", self.node))
        force_setattr(self, "cell", self.cell.lower())
        require_distinct("instance", [instance.uuid for instance in self.instances])

    def packed_facts(self) -> bytes:
        """The report as it is stored, less its instances, which change far more often."""
        return json.encode(replace(self, instances=[]), order="deterministic")


class Aggregate(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A named set of hosts with metadata. The key `availability_zone` makes it a zone."""

    name: Name
    uuid: UuidOrEmpty = ""  # default: derived from name
    metadata: dict[Name, str] = {}
    hosts: Sequence[Name] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "hosts", tuple(self.hosts))  # long, and shared with every plugin
        force_setattr(self, "uuid", self.uuid.lower() or derived_uuid("aggregate", self.name))

    @property
    def availability_zone(self) -> str | None:
        return self.metadata.get("availability_zone")


def require_distinct(what: str, values: Iterable[str]) -> None:
    values = list(values)
    if len(set(values)) != len(values):
        ((repeated, _),) = Counter(values).most_common(1)
        raise ValueError(f"{what} {repeated!r} is listed more than once")
