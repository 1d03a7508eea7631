"""A move sends again what its instance was booted with. Where that is not known, what it holds must do."""

import re
from collections.abc import Hashable, Mapping
from itertools import count, islice
from typing import Any

from cachetools import LRUCache
from msgspec.structs import replace

from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fit.demand import with_numbered
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.boot_record import BootRecord
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.fields import canonical_json
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import (
    Cell,
    Destination,
    Flavor,
    HardPolicy,
    RequestSpec,
    ServerGroup,
)
from scheduler_daemon.model.topology import SMALL_PAGE_KB, parse_cpus

_FLAVORS_OWN = ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB")
_REMEMBERED = 10_000


class MoveRequests:
    def __init__(self, policy: Policy, records: Mapping[str, BootRecord], groups: list[HardPolicy]) -> None:
        self._policy, self._records, self._groups = policy, records, {each.uuid: each for each in groups}
        self._known: LRUCache[Hashable, RequestSpec] = LRUCache(_REMEMBERED)

    def booted_with(self, uuid: str) -> RequestSpec | None:
        return record.request if (record := self._records.get(uuid)) else None

    def group_of(self, instance: Instance) -> ServerGroup | None:
        if hard := self._groups.get(instance.group or ""):
            return ServerGroup(uuid=hard.uuid, policy=hard.policy, rules=hard.rules)
        group = (request := self.booted_with(instance.uuid)) and request.instance_group
        return replace(group, uuid=instance.group) if group else None

    def kind_of(self, table: FleetTable, row: int, instance: Instance) -> Hashable:
        """Return a key that is equal for instances whose moves ask the same, their groups aside."""
        request = self.booted_with(instance.uuid)
        origin = id(request) if request else (self._zone(table, row), instance.flavor)
        place = (
            canonical_json((instance.numa, instance.pci_devices))
            if instance.numa or instance.pci_devices
            else b""
        )
        return (
            origin,
            table.cells[row],
            place,
            *instance.resources.items(),
            *instance.image_properties.items(),
        )

    def spec_for(self, table: FleetTable, row: int, instance: Instance) -> RequestSpec:
        """Return the request that moves an instance off its node, or raise InvalidRequest."""
        if (spec := self._known.get(kind := self.kind_of(table, row, instance))) is None:
            spec = self.booted_with(instance.uuid) or _like(instance, self._zone(table, row))
            spec = self._covering(_with_image_of(instance, spec), instance)
            hints = {key: each for key, each in spec.scheduler_hints.items() if key != "group"}
            destination = replace(
                spec.requested_destination or Destination(), cell=Cell(uuid=table.cells[row])
            )
            spec = replace(
                spec, requested_destination=destination, scheduler_hints=hints, instance_group=None
            )
            self._policy.demands.of(spec)  # it raises if the present config would refuse the request
            self._known[kind] = spec
        host, group = table.records[row].host, self.group_of(instance)
        spec = replace(spec, instance_uuid=instance.uuid, ignore_hosts=[host], instance_group=group)
        if instance.project_id or instance.preemptible:
            project_id, reservation = instance.project_id or spec.project_id, instance.reservation or None
            is_preemptible = bool(instance.preemptible)
            spec = replace(
                spec,
                project_id=project_id,
                preemptible=is_preemptible,
                reservation=None if is_preemptible else reservation,
            )
        if group:
            self._policy.demands.of(spec)
        return spec

    def _zone(self, table: FleetTable, row: int) -> str:
        return min(table.memberships[row].zones(self._policy.settings.general.default_availability_zone))

    def _covering(self, spec: RequestSpec, instance: Instance) -> RequestSpec:
        """Return the request with whatever else the instance holds, which its next host must give too."""
        bare = replace(spec, scheduler_hints={}, instance_group=None)  # so that only its demand is checked
        guest = self._policy.demands.of(bare).guest
        if instance.numa and not (guest and guest.cells):
            bare = replace(bare, numa_topology=_topology_of(instance))
        if instance.pci_devices and not (guest and guest.devices):
            bare = replace(bare, pci_requests=_devices_of(instance))
        if not self._asks_for(bare, instance):
            bare = replace(
                bare, flavor=_sized(bare.flavor, instance, self._policy.demands.of(bare).total), is_bfv=False
            )
        if not self._asks_for(bare, instance):
            raise InvalidRequest("no request can be made that asks for just what it holds")
        return replace(
            spec,
            **{name: getattr(bare, name) for name in ("flavor", "is_bfv", "numa_topology", "pci_requests")},
        )

    def _asks_for(self, spec: RequestSpec, instance: Instance) -> bool:
        demand, held = (
            self._policy.demands.of(spec),
            {name: each for name, each in instance.resources.items() if each},
        )
        return held in (demand.total, with_numbered(demand.without_pcpu or demand.resources, demand.numbered))


def _like(instance: Instance, zone: str) -> RequestSpec:
    flavor = Flavor(name=instance.flavor, vcpus=0, memory_mb=0)
    return RequestSpec(flavor=_sized(flavor, instance, {}), availability_zone=zone)


def _with_image_of(instance: Instance, spec: RequestSpec) -> RequestSpec:
    """Return the request with the image properties that only the instance's report has."""
    properties: dict[str, Any] = dict(instance.image_properties)
    if "traits_required" in properties:  # a report has this list as text
        properties["traits_required"] = re.findall("[A-Z0-9_]+", properties["traits_required"])
    return replace(spec, image=replace(spec.image, properties=properties | spec.image.properties))


def _sized(flavor: Flavor, instance: Instance, asked: Mapping[str, int]) -> Flavor:
    """Return the flavor at the size that the instance has, where it `asked` for another."""
    held, specs = instance.resources, dict(flavor.extra_specs)
    for name in {*held, *asked}.difference(_FLAVORS_OWN):
        if held.get(name, 0) != asked.get(name, 0):
            specs[f"resources:{name}"] = str(held.get(name, 0))
    if "PCPU" in held and "PCPU" not in asked and not instance.numa:
        specs["resources:PCPU"] = str(held["PCPU"])
    cpus, asked_cpus = (sum(each.get(name, 0) for name in ("VCPU", "PCPU")) for each in (held, asked))
    return replace(
        flavor,
        vcpus=flavor.vcpus if cpus == asked_cpus else cpus,
        memory_mb=held.get("MEMORY_MB", 0),
        root_gb=held.get("DISK_GB", 0),
        ephemeral_gb=0,
        swap=0,
        extra_specs=specs,
    )


def _topology_of(instance: Instance) -> dict[str, Any]:
    numbers, cells = count(), []
    for use in instance.numa or ():
        pinned = len(parse_cpus(use.pinned_cpus))
        cells.append(
            {
                "memory": use.memory_mb,
                "cpuset": list(islice(numbers, use.vcpus)),
                "pcpuset": list(islice(numbers, pinned)),
                "pagesize": None if use.page_size == SMALL_PAGE_KB else use.page_size,
                "cpu_policy": "mixed" if pinned and use.vcpus else "dedicated" if pinned else "shared",
            }
        )
    return {"cells": cells}


def _devices_of(instance: Instance) -> list[dict[str, Any]]:
    requests = []
    for use in instance.pci_devices or ():
        kind = {"vendor_id": use.vendor_id, "product_id": use.product_id, "dev_type": use.dev_type}
        kind |= {tag: use.tags.get(tag) for tag in ("physical_network", "trusted", "remote_managed")}
        requests.append({"count": use.count, "spec": [{key: value for key, value in kind.items() if value}]})
    return requests
