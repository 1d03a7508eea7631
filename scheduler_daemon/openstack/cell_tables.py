import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_utils import timeutils

from scheduler_daemon.formats.nova_objects import DATA
from scheduler_daemon.model.image_properties import canonical_properties
from scheduler_daemon.openstack.databases import KEYS, Database, table, wide

# A `done` evacuation is not among them: it holds its source until that host comes back.
_ENDED = ("confirmed", "reverted", "error", "failed", "completed", "cancelled")
_IMAGE_PREFIXES = ("hw_", "os_", "img_")
# Every instance has these, and they would be most of the rows that a first pass reads.
_NOT_PROPERTIES = tuple(
    f"image_{name}" for name in ("base_image_ref", "container_format", "disk_format", "min_disk", "min_ram")
)

_services = table("services", "id host binary version disabled forced_down last_seen_up created_at deleted")
_nodes = table(
    "compute_nodes",
    "id uuid host hypervisor_hostname hypervisor_type hypervisor_version host_ip cpu_info supported_instances"
    " disk_available_least stats metrics numa_topology pci_stats updated_at deleted",
)
_instances = table("instances", "uuid host node vm_state task_state updated_at deleted")
_extras = table("instance_extra", "instance_uuid flavor numa_topology migration_context")
_system = table("instance_system_metadata", "instance_uuid key value deleted")
_migrations = table("migrations", "id uuid instance_uuid status source_node dest_node updated_at deleted")
_devices = table(
    "pci_devices",
    "compute_node_id instance_uuid status vendor_id product_id dev_type numa_node address parent_addr"
    " deleted",
)

_is_compute = sa.and_(_services.c.binary == "nova-compute", _services.c.deleted == 0)
_last_seen = sa.func.coalesce(_services.c.last_seen_up, _services.c.created_at)
_is_down = sa.case(
    (_services.c.forced_down == sa.true(), 1),
    (_last_seen.between(sa.bindparam("earliest"), sa.bindparam("latest")), 0),
    else_=1,
)
_condition = 1 + 2 * _is_down + sa.case((_services.c.disabled == sa.true(), 4), else_=0)
_FINGERPRINT = sa.select(
    sa.func.sum(_condition),
    sa.func.sum(_condition * _services.c.id),
    sa.func.sum(wide(_services.c.id) * _services.c.id * _condition),
).where(_is_compute)
_SERVICES = sa.select(_services.c.host, _services.c.disabled, _is_down, _services.c.version).where(
    _is_compute
)
_ONCE_DELETED = sa.select(_services.c.host).where(
    _services.c.binary == "nova-compute", _services.c.deleted != 0
)
_NODE_NAMES = sa.select(*_nodes.c["hypervisor_hostname", "id", "uuid", "host"]).where(_nodes.c.deleted == 0)
_NODES = sa.select(_nodes).where(_nodes.c.id.in_(KEYS))
_DEVICES = sa.select(_devices).where(
    _devices.c.compute_node_id.in_(KEYS), _devices.c.deleted == 0, _devices.c.instance_uuid.is_not(None)
)
_INSTANCES = (
    sa.select(_instances, *_extras.c["flavor", "numa_topology", "migration_context"])
    .outerjoin_from(_instances, _extras, _extras.c.instance_uuid == _instances.c.uuid)
    .where(_instances.c.uuid.in_(KEYS))
)
_RESIDENTS = sa.select(*_instances.c["uuid", "host", "node"]).where(
    _instances.c.host.in_(KEYS), _instances.c.deleted == 0
)
_IMAGES = sa.select(*_system.c["instance_uuid", "key", "value"]).where(
    _system.c.instance_uuid.in_(KEYS),
    _system.c.deleted == 0,
    _system.c.key.like("image%"),
    _system.c.key.not_in(_NOT_PROPERTIES),
)
_MIGRATIONS = sa.select(*_migrations.c["uuid", "instance_uuid"]).where(_migrations.c.uuid.in_(KEYS))
_MOVES = sa.select(_migrations).where(
    _migrations.c.instance_uuid.in_(KEYS), _migrations.c.deleted == 0, _migrations.c.status.not_in(_ENDED)
)
_since: sa.BindParameter[datetime] = sa.bindparam("since")
_CHANGED_INSTANCES = sa.select(_instances).where(_instances.c.updated_at >= _since)
_CHANGED_MIGRATIONS = sa.select(_migrations).where(_migrations.c.updated_at >= _since)
_CHANGED_NODES = sa.select(*_nodes.c["hypervisor_hostname", "updated_at", "stats"]).where(
    _nodes.c.updated_at >= _since
)


class ComputeNode(NamedTuple):
    """This is a compute node, with the condition of its service."""

    id: int
    uuid: str
    host: str
    disabled: bool
    up: bool
    version: int  # of its service
    is_mapped: bool  # to its cell; if not, Nova can move an instance there, but cannot build one


class Move(NamedTuple):
    id: int
    uuid: str
    source: str | None
    destination: str | None


class Server(NamedTuple):
    node: str | None
    deleted: bool
    busy: bool
    flavor: str
    image_properties: dict[str, str]
    numa_topology: str | None
    migration_context: str | None
    moves: list[Move]  # those that have not ended


class Changes(NamedTuple):
    """Times have whole seconds, so only comparing rows shows a second change."""

    instances: frozenset[Any] = frozenset()
    migrations: frozenset[Any] = frozenset()
    nodes: frozenset[Any] = frozenset()


def utc_now() -> datetime:
    return timeutils.utcnow()


class CellTables:
    def __init__(self, database: Database, down_time: float) -> None:
        self.database = database
        self._down_time = timedelta(seconds=down_time)

    def fingerprint(self) -> object:
        """This changes when a service comes, goes, is disabled or falls silent, but not with heartbeats."""
        return self.database.rows(_FINGERPRINT, **self._living_span())

    def members(self, hosts: Collection[str], providers: Mapping[str, str]) -> dict[str, ComputeNode]:
        """Return the nodes of these hosts, by name. One with no service is down.

        A host whose service was deleted and made again counts too, though Nova has yet to map it again.
        A host that was renamed or moved leaves a stale row of the same name. `providers` gives the UUID that
        Placement has for each name, which tells the live row, even when that is in another cell.
        """
        services = {
            host: (bool(disabled), not is_down, version or 0)
            for host, disabled, is_down, version in self.database.rows(_SERVICES, **self._living_span())
        }
        remade = {host for (host,) in self.database.rows(_ONCE_DELETED) if host in services}
        found: dict[str, ComputeNode] = {}
        for name, number, uuid, host in self.database.rows(_NODE_NAMES):
            is_known = host in hosts or host in remade
            if name and uuid and is_known and providers.get(name, uuid.lower()) == uuid.lower():
                condition = services.get(host, (False, False, 0))
                node = ComputeNode(number, uuid.lower(), host, *condition, is_mapped=host in hosts)
                if name not in found or (node.up, node.id) > (found[name].up, found[name].id):
                    found[name] = node
        return found

    def changes(self, since: datetime) -> Changes:
        queries = (_CHANGED_INSTANCES, _CHANGED_MIGRATIONS, _CHANGED_NODES)
        return Changes(*(frozenset(self.database.rows(query, since=since)) for query in queries))

    def nodes(self, ids: Collection[int]) -> dict[int, Any]:
        return {row.id: row for row in self.database.rows_for(_NODES, ids)}

    def devices_in_use(self, node_ids: Collection[int]) -> dict[int, list[Any]]:
        found = defaultdict(list)
        for row in self.database.rows_for(_DEVICES, node_ids):
            if row.status in ("claimed", "allocated"):
                found[row.compute_node_id].append(row)
        return found

    def residents(self, members: Mapping[str, ComputeNode]) -> dict[str, str]:
        """Return the node of each instance that Nova has on one of these nodes."""
        rows = self.database.rows_for(_RESIDENTS, {each.host for each in members.values()})
        return {uuid: node for uuid, host, node in rows if node in members and members[node].host == host}

    def owners(self, consumers: Collection[str]) -> dict[str, str]:
        """Return the instance of each consumer that is a migration."""
        return {row.uuid: row.instance_uuid for row in self.database.rows_for(_MIGRATIONS, consumers)}

    def servers(self, uuids: Collection[str]) -> dict[str, Server]:
        rows = list(self.database.rows_for(_INSTANCES, uuids))
        known = [row.uuid for row in rows]
        images, moves = defaultdict[str, dict[str, str]](dict), defaultdict(list)
        for uuid, key, value in self.database.rows_for(_IMAGES, known):
            images[uuid][key.removeprefix("image_")] = value or ""
        for row in self.database.rows_for(_MOVES, known):
            moves[row.instance_uuid].append(Move(row.id, row.uuid, row.source_node, row.dest_node))
        return {
            row.uuid: Server(
                row.node if row.host else None,
                bool(row.deleted) or row.vm_state == "deleted",
                row.task_state is not None or row.vm_state == "building",
                _flavor_name(row.flavor),
                _properties(images[row.uuid]),
                row.numa_topology,
                row.migration_context,
                moves[row.uuid],
            )
            for row in rows
        }

    def _living_span(self) -> dict[str, datetime]:
        now = utc_now()
        return {"earliest": now - self._down_time, "latest": now + self._down_time}


def _flavor_name(packed: str | None) -> str:
    try:
        return str(json.loads(packed or "")["cur"][DATA]["name"] or "")
    except (ValueError, LookupError, TypeError):
        return ""


def _properties(image: dict[str, str]) -> dict[str, str]:
    return {
        key: str(value)
        for key, value in canonical_properties(image).items()
        if key.startswith(_IMAGE_PREFIXES)
    }
