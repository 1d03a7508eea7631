from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from msgspec.structs import replace

from scheduler_daemon.agent import device_pools
from scheduler_daemon.agent.cpus import CpuSets
from scheduler_daemon.agent.domain_place import cell_uses, held_cpus
from scheduler_daemon.agent.domain_xml import Domain
from scheduler_daemon.agent.hypervisor_state import HypervisorState
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.node import Instance, Node
from scheduler_daemon.model.topology import DeviceUse, PciPool

# It reads the node's instances from the store, by UUID, with what their claims gave them.
StoredInstances = Callable[[], Mapping[str, Instance]]

_FROM_THE_DOMAIN = ("VCPU", "PCPU", "MEMORY_MB")
_SHOWN_BY_A_DOMAIN = (*_FROM_THE_DOMAIN, "DISK_GB", "VGPU")


class InstanceTracker:
    """The tracker remembers the last list of instances, which stands in for whatever cannot be read."""

    def __init__(self, last_reported: Iterable[Instance]) -> None:
        self._last = {instance.uuid: instance for instance in last_reported}
        self.problems: list[str] = []

    def update(
        self,
        node: Node,
        sets: CpuSets,
        files: list[Instance],
        state: HypervisorState | None,
        stored: StoredInstances,
    ) -> Node:
        """Return the node with its instances, and without the devices that they keep from others."""
        layout, stored = Layout.of(node), cache(stored)
        self.problems = list(state.problems) if state else []
        filed = {instance.uuid: instance for instance in files}
        # To list an instance with no size would end its claim and hold nothing in its place.
        listed = {uuid: each for uuid, each in filed.items() if each.resources or not state}
        domains = dict(state.domains) if state else {}
        for uuid, bare in state.unreadable.items() if state else ():
            if uuid in self._last:
                listed[uuid] = self._last[uuid]
            elif bare and uuid not in listed:
                domains[uuid] = bare
        classes = set(node.inventory).union(*(each.inventory for each in node.providers))
        pinned = frozenset[int]().union(*(held_cpus(each, sets) for each in domains.values()))
        for uuid, domain in domains.items():
            file = filed.get(uuid) or Instance(uuid, {})
            resources = _shown_resources(domain, sets, classes)
            if not file.resources:
                resources |= self._unseen_resources(uuid, resources, stored)
            if "DISK_GB" not in file.resources:
                resources["DISK_GB"] = self._disk_gb(uuid, domain, stored)
            found = Instance(
                uuid,
                dict(+resources),
                flavor=domain.flavor.name,
                numa=cell_uses(domain, layout, sets, pinned),
                pci_devices=self._devices(uuid, domain, layout),
            )
            listed[uuid] = _with_file(found, file)
        self._last = {uuid: _within(layout, listed[uuid], self.problems) for uuid in sorted(listed)}
        pools = self._offered_pools(domains, layout, stored) or node.pci_pools
        return replace(node, instances=list(self._last.values()), pci_pools=pools)

    def _unseen_resources(self, uuid: str, shown: Counter[str], stored: StoredInstances) -> Counter[str]:
        """A class that no domain shows, such as a licence, stays as the instance's claim had it."""
        known = self._last.get(uuid)
        if not known or any(known.resources.get(name, 0) != shown[name] for name in _FROM_THE_DOMAIN):
            known = stored().get(uuid, known)
        held = known.resources if known else {}
        return Counter({name: amount for name, amount in held.items() if name not in _SHOWN_BY_A_DOMAIN})

    def _disk_gb(self, uuid: str, domain: Domain, stored: StoredInstances) -> int:
        if domain.flavor.disk_gb is not None:
            return domain.flavor.disk_gb
        disks = domain.disks
        seen_gb = -(-sum(disk.size or 0 for disk in disks) // 2**30)
        if domain.cells is not None and all(disk.size is not None for disk in disks):
            return seen_gb
        known = self._last.get(uuid) or stored().get(uuid)
        if not (known_gb := known.resources.get("DISK_GB", 0) if known else 0) and disks:
            self.problems.append(f"Cannot read the disks of the domain {uuid}; give DISK_GB in its file")
        return max(seen_gb, known_gb)

    def _devices(self, uuid: str, domain: Domain, layout: Layout) -> list[DeviceUse] | None:
        if layout.pci_pools and (domain.devices is None or any(map(device_pools.is_unread, domain.devices))):
            self.problems.append(
                f"Cannot read the devices of the domain {uuid}, so it keeps those last known"
            )
            return last.pci_devices if (last := self._last.get(uuid)) else None
        return device_pools.device_uses(domain.devices, layout)

    def _offered_pools(
        self, domains: Mapping[str, Domain], layout: Layout, stored: StoredInstances
    ) -> list[PciPool] | None:
        """Return the pools less the devices that are withheld, if any are."""
        in_use = [device for domain in domains.values() for device in domain.devices or ()]
        withheld, counted = device_pools.blocked(in_use, layout), dict(self._last)
        for uuid, domain in domains.items():
            if domain.devices and counted[uuid].pci_devices is None:
                counted[uuid] = stored().get(uuid, counted[uuid])
                if doubtful := device_pools.uncounted(
                    domain.devices, counted[uuid].pci_devices or (), layout
                ):
                    withheld += doubtful
                    self.problems.append(
                        f"Cannot tell the pools of the devices of the domain {uuid}, so each possible"
                        " pool offers fewer; tag each pool with its address, or give pci_devices in a file"
                    )
        return device_pools.pools_without(withheld, counted.values(), layout) if withheld else None


def _shown_resources(domain: Domain, sets: CpuSets, classes: set[str]) -> Counter[str]:
    special = {
        "VGPU": domain.mediated_devices,
        "MEM_ENCRYPTION_CONTEXT": int(domain.is_encrypted),
        **domain.flavor.custom_resources,
    }
    resources = Counter(VCPU=sum(not sets.held_by([pin]) for pin in domain.pins))
    resources["VCPU" if sets.is_one_set else "PCPU"] += len(held_cpus(domain, sets))
    resources["MEMORY_MB"] = domain.memory_mb
    return resources + Counter({name: amount for name, amount in special.items() if name in classes})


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
