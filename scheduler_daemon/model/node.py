from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import force_setattr, replace

from scheduler_daemon.model.fields import (
    MAX_INSTANCES,
    Amount,
    Label,
    Name,
    Reading,
    Signed,
    Symbol,
    Uuid,
    UuidOrEmpty,
    as_list,
    canonical_json,
    derived_uuid,
    lowercase_uuid,
    require_distinct,
)
from scheduler_daemon.model.topology import (
    CellUse,
    DeviceUse,
    Inventory,
    NumaCell,
    PciPool,
    Provider,
    check_parts,
)

DEFAULT_CELL = "00000000-0000-4000-8000-000000000001"  # all zeroes is Nova's cell0, which holds no hosts


class Instance(Struct, frozen=True, omit_defaults=True, gc=False):
    uuid: Uuid
    resources: dict[Symbol, Amount]
    group: Uuid | None = None
    flavor: Label = ""
    image_properties: dict[str, str] = {}
    # Where on the node it is. For any that a report leaves as None, the claim's guess stands.
    numa: list[CellUse] | None = None
    pci_devices: list[DeviceUse] | None = None
    allocations: dict[Name, dict[Symbol, Amount]] | None = None  # by provider, its part of `resources`
    movable: bool = True  # by a plan of moves
    # For any of these that a report leaves out, the claim's stands.
    project_id: Label = ""
    preemptible: bool | None = None
    reservation: Label = ""  # the one that it draws on
    name: Label = ""  # for people; it decides nothing

    def __post_init__(self) -> None:
        force_setattr(self, "uuid", lowercase_uuid(self.uuid))
        if self.group:
            force_setattr(self, "group", lowercase_uuid(self.group))


class Node(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A node is one hypervisor. `node` is its name, unique in the fleet; one `host` may have many."""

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
    numa: Annotated[list[NumaCell], Meta(max_length=64)] = []
    pci_pools: Annotated[list[PciPool], Meta(max_length=1024)] = []
    providers: Annotated[list[Provider], Meta(max_length=1024)] = []
    instances: Annotated[list[Instance], Meta(max_length=MAX_INSTANCES)] = []

    def __post_init__(self) -> None:
        force_setattr(self, "node", self.node or self.host)
        force_setattr(self, "uuid", lowercase_uuid(self.uuid) or derived_uuid("node", self.node))
        force_setattr(self, "cell", lowercase_uuid(self.cell))
        with suppress(AttributeError):  # parts that a program gave as dicts are checked when it reports them
            require_distinct("instance", [instance.uuid for instance in self.instances])
            if self.numa or self.providers:
                check_parts(self.numa, self.providers)

    def packed_facts(self) -> bytes:
        return canonical_json(replace(self, instances=[]))


class Aggregate(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An aggregate is a named set of hosts with metadata. The key `availability_zone` makes it a zone."""

    name: Name
    uuid: UuidOrEmpty = ""  # default: derived from name
    metadata: dict[Name, str] = {}
    hosts: Sequence[Name] = ()
    providers: list[Provider] = []  # that its hosts share; the same name elsewhere is the same provider

    def __post_init__(self) -> None:
        force_setattr(self, "hosts", tuple(as_list(self.hosts)))  # long, and shared with every plugin
        force_setattr(self, "uuid", lowercase_uuid(self.uuid) or derived_uuid("aggregate", self.name))

    @property
    def availability_zone(self) -> str | None:
        return self.metadata.get("availability_zone")
