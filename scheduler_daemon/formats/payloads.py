from collections.abc import Sequence
from typing import Any, TypedDict

import msgspec
from msgspec.structs import asdict

from scheduler_daemon.formats.nova_objects import DATA, wrap
from scheduler_daemon.formats.wire_selections import ChosenHost
from scheduler_daemon.model.request import Destination, RequestSpec, ServerGroup

_DATABASE_FIELDS = ("id", "created_at", "updated_at", "deleted_at", "deleted")


class UnversionedSpec(TypedDict):
    """This is a request in the form of Nova's oldest API. `instance_type` is its flavor."""

    num_instances: int
    image: dict[str, Any]
    instance_type: dict[str, Any]
    instance_properties: dict[str, Any]


class StartPayload(TypedDict):
    request_spec: UnversionedSpec | None
    instance_uuids: list[str]


class EndPayload(StartPayload):
    selections: list[list[ChosenHost]]
    duration_ms: float


class ErrorPayload(StartPayload):
    reason: str
    rejections: dict[str, int]


def unversioned_spec(spec: RequestSpec) -> UnversionedSpec:
    flavor = spec.flavor
    return {
        "num_instances": spec.num_instances,
        "image": {**msgspec.to_builtins(spec.image), "properties": spec.image.properties},
        "instance_type": asdict(flavor),
        "instance_properties": {
            "uuid": spec.instance_uuid,
            "project_id": spec.project_id,
            "user_id": spec.user_id,
            "availability_zone": spec.availability_zone,
            "numa_topology": spec.numa_topology,
            "pci_requests": {"requests": spec.pci_requests},
            "vcpus": flavor.vcpus,
            "memory_mb": flavor.memory_mb,
            "root_gb": flavor.root_gb,
            "ephemeral_gb": flavor.ephemeral_gb,
        },
    }


def versioned_spec(spec: RequestSpec, zone_aggregates: Sequence[str] = ()) -> dict[str, Any]:
    """Nova shows a requested zone as the destination's aggregates, so those are passed in."""
    flavor = {key: value for key, value in asdict(spec.flavor).items() if key not in _DATABASE_FIELDS}
    properties = wrap("ImageMetaPropsPayload", "1.20", spec.image.properties)
    image = {**asdict(spec.image), "direct_url": None, "properties": properties}
    devices = [wrap("InstancePCIRequestPayload", "1.1", request) for request in spec.pci_requests]
    retry = spec.retry and {
        "num_attempts": spec.retry.num_attempts,
        "hosts": [node.hypervisor_hostname for node in spec.retry.hosts],
    }
    data = {
        "instance_uuid": spec.instance_uuid,
        "project_id": spec.project_id,
        "user_id": spec.user_id,
        "availability_zone": spec.availability_zone,
        "flavor": wrap("FlavorPayload", "1.4", flavor),
        "force_hosts": next(iter(spec.force_hosts), None),
        "force_nodes": next(iter(spec.force_nodes), None),
        "ignore_hosts": spec.ignore_hosts or None,
        "instance_group": spec.instance_group and _group(spec.instance_group),
        "image": wrap("ImageMetaPayload", "1.0", image),
        "numa_topology": spec.numa_topology and _numa(spec.numa_topology, spec.instance_uuid),
        "pci_requests": wrap(
            "InstancePCIRequestsPayload", "1.0", {"instance_uuid": spec.instance_uuid, "requests": devices}
        ),
        "num_instances": spec.num_instances,
        "requested_destination": _destination(spec.requested_destination, zone_aggregates),
        "retry": retry and wrap("SchedulerRetriesPayload", "1.0", retry),
        "scheduler_hints": spec.scheduler_hints,
        "security_groups": spec.security_groups,
    }
    return wrap("RequestSpecPayload", "1.1", data)


def versioned_failure(spec_payload: dict[str, Any] | None, reason: str) -> dict[str, Any]:
    return wrap(
        "RequestSpecPayload", "1.1", {**(spec_payload[DATA] if spec_payload else {}), "reason": reason}
    )


def _group(group: ServerGroup) -> dict[str, Any]:
    rules = {key: str(value) for key, value in msgspec.to_builtins(group.rules).items()}
    return wrap("ServerGroupPayload", "1.1", {**asdict(group), "policies": group.policies, "rules": rules})


def _numa(topology: dict[str, Any], instance_uuid: str | None) -> dict[str, Any]:
    cells = topology.get("cells")
    cells = [cell for cell in cells if isinstance(cell, dict)] if isinstance(cells, list) else []
    data = {
        "instance_uuid": instance_uuid,
        "cells": [wrap("InstanceNUMACellPayload", "1.2", cell) for cell in cells],
        "emulator_threads_policy": topology.get("emulator_threads_policy"),
    }
    return wrap("InstanceNUMATopologyPayload", "1.0", data)


def _destination(destination: Destination | None, zone_aggregates: Sequence[str]) -> dict[str, Any] | None:
    if destination is None and not zone_aggregates:
        return None
    destination = destination or Destination()
    data: dict[str, Any] = {key: value for key in ("host", "node") if (value := getattr(destination, key))}
    if destination.cell:
        data["cell"] = wrap("CellMappingPayload", "2.0", asdict(destination.cell))
    zone = [",".join(zone_aggregates)] if zone_aggregates else []
    data["aggregates"] = [*destination.aggregates, *zone] or None
    return wrap("DestinationPayload", "1.0", data)
