import os
import platform
from typing import Any

import psutil
from msgspec.structs import replace
from oslo_utils.strutils import bool_from_string

from scheduler_daemon.agent import cpus
from scheduler_daemon.agent.cpus import CpuSets
from scheduler_daemon.agent.disk import Disk, DiskSize
from scheduler_daemon.agent.hypervisor_state import HypervisorState
from scheduler_daemon.agent.instance_files import InstanceFiles
from scheduler_daemon.agent.instance_tracker import InstanceTracker, StoredInstances
from scheduler_daemon.agent.parts_file import read_parts
from scheduler_daemon.agent.reserved_pages import reserve_pages
from scheduler_daemon.agent.traits import hypervisor_traits
from scheduler_daemon.conf.config import Config
from scheduler_daemon.conf.names import HOST_LIMITS
from scheduler_daemon.conf.pairs import parse_pairs
from scheduler_daemon.conf.unsupported import unsupported_on_a_host
from scheduler_daemon.fleet.table import DISABLED_TRAIT
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.node import DEFAULT_CELL, Node
from scheduler_daemon.model.topology import MAX_CPU, Inventory, NumaCell, format_cpus, parse_cpus

_MB = 1 << 20
_ANY_CPU = frozenset(range(MAX_CPU + 1))
_NOTABLE_PERCENT = 5  # smaller changes of load would fill the feed and decide nothing


class Machine:
    def __init__(self, config: Config, last: Node | None) -> None:
        self._config = config
        self._settings = settings = config.settings
        self._general, self._agent = settings.general, settings.agent
        self._parts = read_parts(settings.agent.parts_file)
        self._totals = dict(parse_pairs("[agent] resources", settings.agent.resources))
        if problems := [*config.mistakes(HOST_LIMITS), *unsupported_on_a_host(config, self._stated())]:
            raise InvalidInput("; ".join(problems))
        powering = config.entry("libvirt", "cpu_power_management")
        self._powers_cpus_down = bool(powering and bool_from_string(powering.value))
        self.last, self.problems = last, list[str]()
        self._disk, self._tracker = Disk(config), InstanceTracker(last.instances if last else [])
        self._metrics: dict[str, float] = {}
        psutil.cpu_percent()  # the first reading only starts the clock

    @property
    def node_name(self) -> str:
        return self._agent.node or self._general.host

    @property
    def measures_disk(self) -> bool:
        return "DISK_GB" not in self._totals

    def report(self, files: InstanceFiles, state: HypervisorState | None, stored: StoredInstances) -> Node:
        self.problems = files.problems
        disk = self._disk_size(state, is_in_doubt=bool(files.unseen))
        sets, cells, offline = self._cpus_and_cells(state)
        offered = {"VCPU": sets.shared} | ({} if sets.is_one_set else {"PCPU": sets.dedicated})
        totals = {
            **{name: len(each) for name, each in offered.items() if each},
            "MEMORY_MB": state.memory_mb if state else psutil.virtual_memory().total // _MB,
            "DISK_GB": disk.total_gb,
            **self._totals,
        }
        unusable = {name: len(offline & each) for name, each in offered.items()}
        node = Node(
            host=self._general.host,
            node=self.node_name,
            uuid=self._agent.node_uuid or (self.last.uuid if self.last else ""),  # others may know it by that
            cell=self._agent.cell or DEFAULT_CELL,
            inventory={
                name: self._inventory(name, total, unusable.get(name, 0)) for name, total in totals.items()
            },
            traits=self._traits(cells, state, is_withheld=files.has_unknown_use),
            host_ip=self._general.my_ip or None,
            hypervisor_type=self._agent.hypervisor_type,
            cpu_info=_cpu_info(),
            supported_instances=[[platform.machine(), kind, "hvm"] for kind in ("kvm", "qemu")],
            disk_available_least=disk.free_gb if self.measures_disk else None,
            metrics=self._metrics,
            numa=reserve_pages(cells, self._general.reserved_huge_pages),
            pci_pools=self._parts.pci_pools,
            providers=self._parts.providers,
        )
        if state:
            node = replace(
                node,
                hypervisor_type=state.hypervisor_type,
                hypervisor_version=state.hypervisor_version,
                cpu_info=state.capabilities.cpu_info,
                supported_instances=state.capabilities.supported_instances,
            )
        self.last = self._tracker.update(node, sets, files.instances, state, stored)
        self.problems += self._tracker.problems
        return self.last

    def _stated(self) -> set[str]:
        """Return the classes, traits and kinds of part that the operator has given by hand."""
        parts = self._parts
        provided = (name for each in parts.providers for name in (*each.inventory, *each.traits))
        kinds = (name for name in ("numa", "pci_pools") if getattr(parts, name))
        return {*self._totals, *self._agent.traits, *provided, *kinds}

    def _traits(
        self, cells: list[NumaCell], state: HypervisorState | None, *, is_withheld: bool
    ) -> list[str]:
        has_threads = any(len(parse_cpus(core)) > 1 for cell in cells for core in cell.siblings)
        traits = [
            *self._agent.traits,
            *(hypervisor_traits(self._config, state) if state else ()),
            *["HW_CPU_HYPERTHREADING"] * has_threads,
            *[DISABLED_TRAIT] * is_withheld,
        ]
        excluded = {
            f"COMPUTE_IMAGE_TYPE_{name.upper()}" for name in self._settings.compute.image_type_exclude_list
        }
        return [trait for trait in dict.fromkeys(traits) if trait not in excluded]

    def _disk_size(self, state: HypervisorState | None, *, is_in_doubt: bool) -> DiskSize:
        size, last = self._disk.measure(state.domains.values() if state else ()), self.last
        if is_in_doubt and last and (old := last.inventory.get("DISK_GB")) and old.total != size.total_gb:
            return DiskSize(old.total, last.disk_available_least)
        return size

    def _cpus_and_cells(
        self, state: HypervisorState | None
    ) -> tuple[CpuSets, list[NumaCell], frozenset[int]]:
        """Return the CPUs on offer, the cells, and those of the CPUs that cannot be used now."""
        stated, none = self._parts.numa, frozenset[int]()
        if stated and any(sets := cpus.cpus_in(stated)):
            same = (None, sets, CpuSets(sets.shared, none) if sets.is_one_set else sets)
            if cpus.configured_cpus(self._settings, _ANY_CPU) not in same:
                raise InvalidInput(
                    "The cells in [agent] parts_file have other CPUs than cpu_shared_set, cpu_dedicated_set"
                    " and vcpu_pin_set give; remove one or the other"
                )
            return sets, stated, none
        online, cells = frozenset(range(psutil.cpu_count() or 1)), []
        if state:
            online = state.capabilities.cpus
            cells = cpus.with_unseen_cpus(
                state.capabilities.cells, self.last.numa if self.last else [], online
            )
        present = expected = online | cpus.cpus_in(cells).shared
        if self._powers_cpus_down and (named := cpus.configured_cpus(self._settings, _ANY_CPU)):
            expected |= named.dedicated  # those that are powered down may be in no cell's list
        sets = cpus.configured_cpus(self._settings, expected) or CpuSets(online, none)
        offline = (sets.shared - online) | (sets.dedicated - (present if self._powers_cpus_down else online))
        if offline:
            self.problems.append(f"The CPUs {format_cpus(offline)} are offline, so they are not offered")
        if stated is not None:
            return sets, stated, offline
        if cpus.uses_pin_set(self._settings):
            sets = CpuSets(sets.shared, sets.shared)
        return sets, cpus.divided(cells, sets, offline), offline

    def measure_load(self) -> None:
        percentages = {
            "cpu.percent": round(psutil.cpu_percent()),
            "cpu.load.percent": round(100 * os.getloadavg()[0] / (psutil.cpu_count() or 1)),
            "memory.percent": round(psutil.virtual_memory().percent),
        }
        if not self._metrics or any(
            abs(now - self._metrics[name]) >= _NOTABLE_PERCENT for name, now in percentages.items()
        ):
            self._metrics = dict(percentages)

    def _inventory(self, name: str, total: float, unusable: int) -> Inventory:
        given = self._general
        reserved, ratio = {
            "VCPU": (
                given.reserved_host_cpus,
                given.cpu_allocation_ratio or given.initial_cpu_allocation_ratio,
            ),
            "MEMORY_MB": (
                given.reserved_host_memory_mb,
                given.ram_allocation_ratio or given.initial_ram_allocation_ratio,
            ),
            "DISK_GB": (
                -(-given.reserved_host_disk_mb // 1024),
                given.disk_allocation_ratio or given.initial_disk_allocation_ratio,
            ),
        }.get(name, (0, 1.0))
        if total != int(total) or total < 0:
            raise InvalidInput(f"[agent] resources: the total of {name} must be a whole number, 0 or more")
        if reserved > total:
            raise InvalidInput(
                f"The reserved_host options keep {reserved} of {name}, but this host has {total:g}"
            )
        return Inventory(int(total), min(reserved + unusable, int(total)), ratio)


def _cpu_info() -> dict[str, Any]:
    threads, cores = psutil.cpu_count() or 1, psutil.cpu_count(logical=False)
    return {"arch": platform.machine(), "topology": {"threads": max(threads // (cores or threads), 1)}}
