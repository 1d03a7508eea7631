from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from scheduler_daemon.agent.domain_place import cell_uses, device_uses, held_cpus
from scheduler_daemon.agent.domain_xml import Domain
from scheduler_daemon.agent.hypervisor_state import HypervisorState
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.node import Instance, Node

_FROM_THE_DOMAIN = ("VCPU", "PCPU", "MEMORY_MB")


class InstanceTracker:
    """The tracker remembers the last list of instances, which stands in for whatever cannot be read."""

    def __init__(self, last_reported: Iterable[Instance]) -> None:
        self._last = {instance.uuid: instance for instance in last_reported}
        self.problems: list[str] = []

    @property
    def instances(self) -> list[Instance]:
        return list(self._last.values())

    def update(
        self, node: Node, dedicated: frozenset[int], files: list[Instance], state: HypervisorState | None
    ) -> list[Instance]:
        layout = Layout(node.numa, node.pci_pools, node.providers)
        self.problems = list(state.problems) if state else []
        filed = {instance.uuid: instance for instance in files}
        # To list an instance with no size would end its claim and hold nothing in its place.
        listed = {uuid: each for uuid, each in filed.items() if each.resources or not state}
        if state:
            domains = dict(state.domains)
            for uuid, bare in state.unreadable.items():
                if uuid in self._last:
                    listed[uuid] = self._last[uuid]
                elif bare and uuid not in listed:
                    domains[uuid] = bare
            has_vgpus = "VGPU" in node.inventory or any("VGPU" in each.inventory for each in node.providers)
            for uuid, domain in domains.items():
                instance = self._of_domain(uuid, domain, layout, dedicated, has_vgpus)
                listed[uuid] = _with_file(instance, filed[uuid]) if uuid in filed else instance
        self._last = {uuid: _within(layout, listed[uuid], self.problems) for uuid in sorted(listed)}
        return self.instances

    def _of_domain(
        self, uuid: str, domain: Domain, layout: Layout, dedicated: frozenset[int], has_vgpus: bool
    ) -> Instance:
        last = self._last.get(uuid) or Instance(uuid, {})
        resources = Counter(
            VCPU=sum(not held_cpus([pin], dedicated) for pin in domain.pins),
            PCPU=len(held_cpus([*domain.pins, *domain.helper_pins], dedicated)),
            MEMORY_MB=domain.memory_mb,
            DISK_GB=last.resources.get("DISK_GB", 0) if domain.disk_gb is None else domain.disk_gb,
            VGPU=domain.mediated_devices if has_vgpus else 0,
        )
        devices = device_uses(domain, layout)
        if domain.devices is None and devices is None:
            self.problems.append(
                f"Cannot read the devices of the domain {uuid}, so it keeps those last known"
            )
        return Instance(
            uuid,
            dict(+resources),
            flavor=domain.flavor,
            numa=cell_uses(domain, layout, dedicated),
            pci_devices=last.pci_devices if domain.devices is None and devices is None else devices,
        )


def _with_file(found: Instance, filed: Instance) -> Instance:
    added = {name: amount for name, amount in filed.resources.items() if name not in _FROM_THE_DOMAIN}
    return replace(
        filed,
        resources=found.resources | added,
        flavor=filed.flavor or found.flavor,
        numa=filed.numa if found.numa is None else found.numa,
        pci_devices=found.pci_devices if filed.pci_devices is None else filed.pci_devices,
    )


def _within(layout: Layout, instance: Instance, problems: list[str]) -> Instance:
    """One instance that names a part which the node lacks must not hold up the node's report."""
    for key in ("numa", "pci_devices", "allocations"):
        if place := getattr(instance, key):
            try:
                layout.parts_of(Instance(instance.uuid, instance.resources, **{key: place}))
            except ValueError as error:
                problems.append(f"Leaving out {key}: {error}")
                instance = replace(instance, **{key: None})
    return instance
