import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from scheduler_daemon.formats.typed import FieldError
from scheduler_daemon.model.node import Instance, Node
from scheduler_daemon.model.topology import Provider
from scheduler_daemon.openstack import node_parts
from scheduler_daemon.openstack.api_tables import ApiTables, Cell
from scheduler_daemon.openstack.cell_tables import CellTables, ComputeNode, Server
from scheduler_daemon.openstack.providers import Listing, Providers, Reading

DISABLED = "COMPUTE_STATUS_DISABLED"
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, FieldError)  # what a malformed row raises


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

    @property
    def is_settled(self) -> bool:
        """Return False while an allocation here may be deleted with no further sign in Nova or Placement."""
        return all(
            (server := guest.server)
            and server.node == self.name
            and not (server.deleted or server.busy)
            and guest.consumers == {uuid}
            for uuid, guest in self.guests.items()
        )


class NodeReader:
    def __init__(self, api: ApiTables, tables: CellTables, providers: Providers, pool: Executor) -> None:
        self._api, self._tables, self._providers, self._pool = api, tables, providers, pool
        self.held: dict[str, Holdings] = {}

    def read(
        self, members: Mapping[str, ComputeNode], listing: Listing, uncached: Mapping[str, object]
    ) -> None:

        def read_tree(name: str) -> Holdings:
            root, before = members[name].uuid, None if name in uncached else self.held.get(name)
            tree = self._providers.tree(listing.trees.get(root, {}), before.tree if before else {})
            return Holdings(name, root, tree)

        # Placement first: Nova records a migration or a group's member before it gets an allocation.
        nodes = {each.name: each for each in self._pool.map(read_tree, members)}
        owners = self._tables.owners({consumer for each in nodes.values() for consumer in each.consumers})
        for node in nodes.values():
            for uuid, (provider, _, allocations) in node.tree.items():
                for consumer, resources in allocations.items():
                    guest = node.guests.setdefault(owners.get(consumer) or consumer, Guest())
                    guest.add(consumer, "" if uuid == node.root else provider.name, resources)
        uuids = {uuid for each in nodes.values() for uuid in each.guests}
        servers, groups = self._tables.servers(uuids), self._api.groups(uuids)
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
            allocations = self._providers.allocations(provider.uuid) if served else {}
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
    # The service's row decides, since a compute that is down cannot bring its trait up to date.
    traits = {*root.traits} - {DISABLED} | ({DISABLED} if member.disabled or cell.disabled else set())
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
        traits=sorted(traits),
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
