"""A synthetic fleet, written straight into Nova's and Placement's databases."""

import json
import threading
import uuid
from collections import Counter
from datetime import UTC, datetime

from scheduler_daemon.formats.nova_objects import wrap
from tools.nova_cloud.control_plane import CELL

OWNER = {"project_id": "seeded", "user_id": "seeded"}
_TRAITS = ("COMPUTE_NODE", "OWNER_NOVA", "COMPUTE_IMAGE_TYPE_QCOW2")
_SERVICE_VERSION = 74  # Nova 34's
_REPORT_SECONDS = 10
_SIZES = {"vcpus": 2, "memory_mb": 4096, "root_gb": 40, "ephemeral_gb": 0, "swap": 0}
_FLAVOR = json.dumps(
    {"cur": wrap("Flavor", "1.2", {"name": "seeded", "extra_specs": {}, **_SIZES}), "old": None, "new": None}
)


def seed(database, fleet):
    """A node's number is its id in every table. Placement must have started once, to list its traits."""
    nodes = dict(enumerate((entry.report for entry in fleet.nodes), 1))
    created = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    tables = {
        **_cell_tables(nodes, created),
        **_api_tables(database, nodes, fleet.aggregates),
        **_placement_tables(database, nodes, fleet.aggregates),
    }
    for table, rows in tables.items():
        database.insert(table, ({"created_at": created, **row} for row in rows))
    database.query("update placement.resource_providers set root_provider_id = id")
    database.query(f"analyze table {', '.join(tables)}")


def _instances(nodes):
    return ((number, node, instance) for number, node in nodes.items() for instance in node.instances)


def _cell_tables(nodes, now):
    service = {"binary": "nova-compute", "topic": "compute", "version": _SERVICE_VERSION, "report_count": 1}
    service |= {"disabled": False, "forced_down": False, "deleted": 0, "last_seen_up": now, "updated_at": now}
    return {
        "nova_cell1.services": (
            {"id": number, "uuid": str(uuid.uuid4()), "host": node.host, **service}
            for number, node in nodes.items()
        ),
        "nova_cell1.compute_nodes": (
            {"id": number, "service_id": number, "updated_at": now, **_compute_node(node)}
            for number, node in nodes.items()
        ),
        "nova_cell1.instances": (
            {"compute_id": number, "updated_at": now, **_instance(node, instance)}
            for number, node, instance in _instances(nodes)
        ),
        "nova_cell1.instance_extra": (
            {"instance_uuid": instance.uuid, "pci_requests": "[]", "flavor": _FLAVOR, "deleted": 0}
            for *_, instance in _instances(nodes)
        ),
    }


def _compute_node(node):
    cpu, ram, disk = (node.inventory[name] for name in ("VCPU", "MEMORY_MB", "DISK_GB"))
    used = Counter({name: each.reserved for name, each in node.inventory.items()})
    for instance in node.instances:
        used.update(instance.resources)
    return {
        "uuid": node.uuid,
        "host": node.host,
        "hypervisor_hostname": node.node,
        "hypervisor_type": node.hypervisor_type,
        "hypervisor_version": node.hypervisor_version,
        "supported_instances": json.dumps(node.supported_instances),
        "cpu_info": json.dumps(node.cpu_info),
        "host_ip": "127.0.0.1",
        "metrics": "[]",
        "stats": json.dumps({"num_instances": str(len(node.instances)), "io_workload": "0"}),
        "vcpus": cpu.total,
        "vcpus_used": used["VCPU"],
        "cpu_allocation_ratio": cpu.allocation_ratio,
        "memory_mb": ram.total,
        "memory_mb_used": used["MEMORY_MB"],
        "free_ram_mb": ram.total - used["MEMORY_MB"],
        "ram_allocation_ratio": ram.allocation_ratio,
        "local_gb": disk.total,
        "local_gb_used": used["DISK_GB"],
        "free_disk_gb": disk.total - used["DISK_GB"],
        "disk_allocation_ratio": disk.allocation_ratio,
        "running_vms": len(node.instances),
        "current_workload": 0,
        "mapped": 1,
        "deleted": 0,
    }


def _instance(node, instance):
    return {
        "uuid": instance.uuid,
        "host": node.host,
        "node": node.node,
        "vm_state": "active",
        "power_state": 1,
        "vcpus": instance.resources["VCPU"],
        "memory_mb": instance.resources["MEMORY_MB"],
        "root_gb": instance.resources["DISK_GB"],
        "ephemeral_gb": 0,
        "hidden": False,
        "deleted": 0,
        **OWNER,
    }


def _api_tables(database, nodes, aggregates):
    ((cell,),) = database.query("select id from nova_api.cell_mappings where uuid = %s", CELL)
    numbered = list(enumerate(aggregates, 1))
    return {
        "nova_api.host_mappings": ({"cell_id": cell, "host": node.host} for node in nodes.values()),
        "nova_api.instance_mappings": (
            {"instance_uuid": instance.uuid, "cell_id": cell, "queued_for_delete": False, **OWNER}
            for *_, instance in _instances(nodes)
        ),
        "nova_api.aggregates": ({"id": n, "uuid": each.uuid, "name": each.name} for n, each in numbered),
        "nova_api.aggregate_hosts": (
            {"aggregate_id": n, "host": host} for n, each in numbered for host in each.hosts
        ),
        "nova_api.aggregate_metadata": (
            {"aggregate_id": n, "key": key, "value": value}
            for n, each in numbered
            for key, value in each.metadata.items()
        ),
    }


def _placement_tables(database, nodes, aggregates):
    classes = dict(database.query("select name, id from placement.resource_classes"))
    traits = dict(database.query("select name, id from placement.traits"))
    number_of = {node.host: number for number, node in nodes.items()}
    numbered = list(enumerate(aggregates, 1))
    tables = {
        "projects": [{"id": 1, "external_id": OWNER["project_id"]}],
        "users": [{"id": 1, "external_id": OWNER["user_id"]}],
        "resource_providers": (
            {"id": number, "uuid": node.uuid, "name": node.node, "generation": 1}
            for number, node in nodes.items()
        ),
        "inventories": (
            {"resource_provider_id": number, "resource_class_id": classes[name], **_inventory(each)}
            for number, node in nodes.items()
            for name, each in node.inventory.items()
        ),
        "resource_provider_traits": (
            {"resource_provider_id": number, "trait_id": traits[name]} for number in nodes for name in _TRAITS
        ),
        "placement_aggregates": ({"id": n, "uuid": each.uuid} for n, each in numbered),
        "resource_provider_aggregates": (
            {"aggregate_id": n, "resource_provider_id": number_of[host]}
            for n, each in numbered
            for host in each.hosts
        ),
        "consumers": (
            {"uuid": instance.uuid, "project_id": 1, "user_id": 1, "generation": 1}
            for *_, instance in _instances(nodes)
        ),
        "allocations": (
            {
                "resource_provider_id": number,
                "consumer_id": instance.uuid,
                "resource_class_id": classes[name],
                "used": amount,
            }
            for number, _, instance in _instances(nodes)
            for name, amount in instance.resources.items()
        ),
    }
    return {f"placement.{name}": rows for name, rows in tables.items()}


def _inventory(each):
    return {
        "total": each.total,
        "reserved": each.reserved,
        "allocation_ratio": each.allocation_ratio,
        "min_unit": 1,
        "max_unit": each.total,
        "step_size": 1,
    }


class Heartbeats:
    """Keeps the seeded services up as computes would: each reports every ten seconds, and not all at once."""

    def __init__(self, database):
        self._database, self._stopping = database, threading.Event()
        self._report("true")
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _report(self, which):
        self._database.query(
            "update nova_cell1.services set report_count = report_count + 1, last_seen_up = utc_timestamp(),"
            f" updated_at = utc_timestamp() where `binary` = 'nova-compute' and {which}"
        )

    def _run(self):
        share = 0
        while not self._stopping.wait(1):
            share = (share + 1) % _REPORT_SECONDS
            self._report(f"mod(id, {_REPORT_SECONDS}) = {share}")

    def close(self):
        self._stopping.set()
        self._thread.join()
