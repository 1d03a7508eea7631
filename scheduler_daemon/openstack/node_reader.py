import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from scheduler_daemon.fleet.table import CELL_DISABLED_TRAIT, DISABLED_TRAIT
from scheduler_daemon.formats.typed import FieldError
from scheduler_daemon.model.node import Instance, Node
from scheduler_daemon.model.topology import Provider
from scheduler_daemon.openstack import node_parts
from scheduler_daemon.openstack.api_tables import ApiTables, Cell
from scheduler_daemon.openstack.cell_tables import CellTables, ComputeNode, Server
from scheduler_daemon.openstack.provider_source import ProviderSource
from scheduler_daemon.openstack.providers import Listing, Reading

UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, FieldError)  # what a malformed row raises

_NOVA_33 = 72  # its service version
_TPM_VERSIONS = {"COMPUTE_SECURITY_TPM_1_2", "COMPUTE_SECURITY_TPM_2_0"}
_TPM_MODELS = {"COMPUTE_SECURITY_TPM_TIS", "COMPUTE_SECURITY_TPM_CRB"}
_TPM_SECRET = "COMPUTE_SECURITY_TPM_SECRET_SECURITY_"


@dataclass(slots=True)
class Guest:
    consumers: set[str] = field(default_factory=set)
    amounts: dict[str, Counter[str]] = field(default_factory=dict)  # by provider's name; "" is the node
    server: Server | None = None
    group: str | None = None

    def add(self, consumer: str, provider: str, resources: Mapping[str, int]) -> None:
        self.consumers.add(consumer)
        self.amounts.setdefault(provider, Counter()).update(resources)


@dataclass(slots=True)
class Holdings:
    name: str
    root: str
    tree: dict[str, Reading]
    guests: dict[str, Guest] = field(default_factory=dict)

    @property
    def consumers(self) -> set[str]:
        return {consumer for reading in self.tree.values() for consumer in reading.allocations}

    def is_as_listed(self, listing: Listing) -> bool:
        listed = listing.trees.get(self.root, {})
        return listed.keys() == self.tree.keys() and all(
            reading.is_as_listed(listed[uuid]) for uuid, reading in self.tree.items()
        )

    @property
    def is_settled(self) -> bool:
        """Return False while an allocation here may be deleted with no further sign in Nova or Placement."""
        return all(
            (server := guest.server)
            and server.node == self.name
            and not (server.deleted or server.busy)
            and guest.consumers <= {uuid}
            for uuid, guest in self.guests.items()
        )


class NodeReader:
    def __init__(self, api: ApiTables, tables: CellTables, providers: ProviderSource) -> None:
        self._api, self._tables, self.providers = api, tables, providers
        self.held: dict[str, Holdings] = {}

    def read(
        self, members: Mapping[str, ComputeNode], listing: Listing, uncached: Mapping[str, object]
    ) -> None:
        # Nova gives an instance its allocation and then its node, so one that is being built is no resident.
        residents = self._tables.residents(members)
        cached = (self.held[name] for name in members if name in self.held and name not in uncached)
        trees = self.providers.trees(
            {each.uuid: listing.trees.get(each.uuid, {}) for each in members.values()},
            {each.root: each.tree for each in cached},
        )
        # The rest follows Placement: Nova records a migration or a group's member before its allocation.
        nodes = {name: Holdings(name, each.uuid, trees[each.uuid]) for name, each in members.items()}
        consumers = {consumer for each in nodes.values() for consumer in each.consumers}
        owners = self._tables.owners(consumers - residents.keys())
        for node in nodes.values():
            for uuid, reading in node.tree.items():
                for consumer, resources in reading.allocations.items():
                    guest = node.guests.setdefault(owners.get(consumer) or consumer, Guest())
                    guest.add(consumer, "" if uuid == node.root else reading.provider.name, resources)
        uuids = {uuid for each in nodes.values() for uuid in each.guests} | residents.keys()
        servers, groups = self._tables.servers(uuids), self._api.groups(uuids)
        for uuid, name in residents.items():
            # With no allocation, it still counts in its group, and holds its pinned CPUs and its devices.
            if (server := servers.get(uuid)) and server.node == name and not server.deleted:
                nodes[name].guests.setdefault(uuid, Guest())
        for node in nodes.values():
            for uuid, guest in node.guests.items():
                guest.server = servers.get(uuid)
                guest.group = None if guest.server and guest.server.deleted else groups.get(uuid)
        self._add_shared(nodes, listing)
        self.held |= nodes

    def reports(
        self, members: Mapping[str, ComputeNode], cell: Cell
    ) -> Iterator[tuple[str, Node | Exception]]:
        ids = [member.id for member in members.values()]
        rows, devices = self._tables.nodes(ids), defaultdict(list, self._tables.devices_in_use(ids))
        for name, member in members.items():
            try:
                yield name, _report(self.held[name], member, cell, rows[member.id], devices[member.id])
            except UNREADABLE as error:
                yield name, error

    def _add_shared(self, nodes: dict[str, Holdings], listing: Listing) -> None:
        for provider, roots in listing.sharing:
            served = [node for node in nodes.values() if node.root in roots and node.guests]
            consumers = {each for node in served for each in node.consumers}
            allocations = self.providers.allocations(provider.uuid, consumers) if consumers else {}
            for node in served:
                for guest in node.guests.values():
                    home_name = guest.server.node if guest.server else None
                    home = nodes.get(home_name or "") or self.held.get(home_name or "")
                    # An evacuated instance is on two nodes, and has its share once.
                    elsewhere = home.consumers if home and home is not node else set()
                    for consumer in (guest.consumers & allocations.keys()) - elsewhere:
                        guest.add(consumer, provider.name, allocations[consumer])


def _report(held: Holdings, member: ComputeNode, cell: Cell, row: Any, devices: list[Any]) -> Node:
    providers = {uuid: reading.provider for uuid, reading in held.tree.items()}
    root = providers.pop(held.root, Provider(name=held.name))
    cells = node_parts.numa_cells(row.numa_topology)
    pools, uses = node_parts.pci_state(
        row.pci_stats, (each for each in devices if each.instance_uuid in held.guests)
    )
    instances = []
    for uuid, guest in held.guests.items():
        server = guest.server
        claimed = node_parts.claimed_topologies(server, held.name) if server else None
        instances.append(
            Instance(
                uuid,
                dict(sum(guest.amounts.values(), Counter())),
                guest.group,
                server.flavor if server else "",
                server.image_properties if server else {},
                None if claimed is None else node_parts.cell_uses(claimed, cells),
                uses.get(uuid, None if claimed is None else []),
                {name: dict(amounts) for name, amounts in guest.amounts.items() if name},
            )
        )
    stats = {key: str(value) for key, value in _parsed(row.stats, {}).items() if value is not None}
    return Node(
        host=member.host,
        node=held.name,
        uuid=member.uuid,
        cell=cell.uuid,
        inventory=root.inventory,
        traits=sorted(_traits(root, member, cell)),
        host_ip=row.host_ip,
        hypervisor_type=row.hypervisor_type,
        hypervisor_version=row.hypervisor_version,
        cpu_info=_parsed(row.cpu_info, {}),
        supported_instances=_parsed(row.supported_instances, []),
        disk_available_least=row.disk_available_least,
        num_io_ops=max(int(stats.get("io_workload", 0)), 0),
        failed_builds=int(stats.get("failed_builds", 0)),
        stats=stats,
        metrics={each["name"]: _metric(each) for each in _parsed(row.metrics, []) if "value" in each},
        numa=cells,
        pci_pools=pools,
        providers=sorted(providers.values(), key=lambda each: each.name),
        instances=instances,
    )


def _traits(root: Provider, member: ComputeNode, cell: Cell) -> set[str]:
    # The service's row decides, since a compute that is down cannot bring its trait up to date.
    traits = {*root.traits} - {DISABLED_TRAIT, CELL_DISABLED_TRAIT}
    if member.disabled or cell.disabled or not member.is_mapped:
        traits |= {DISABLED_TRAIT} if member.disabled else {DISABLED_TRAIT, CELL_DISABLED_TRAIT}
    if member.version < _NOVA_33 and not traits.isdisjoint(_TPM_VERSIONS):
        # Older computes do not name their TPM's models, or the one way in which they keep its secret.
        if traits.isdisjoint(_TPM_MODELS):
            traits |= _TPM_MODELS
        if not any(each.startswith(_TPM_SECRET) for each in traits):
            traits.add(f"{_TPM_SECRET}USER")
    return traits


def _parsed(text: str | None, empty: Any) -> Any:
    """Some drivers put plain words where others put JSON."""
    try:
        value = json.loads(text or "")
    except ValueError:
        return empty
    return value if isinstance(value, type(empty)) else empty


def _metric(metric: dict[str, Any]) -> int:
    """Nova stores a percentage as a fraction."""
    return int(metric["value"] * (100 if metric["name"].endswith(".percent") else 1))
