"""Measuring the machine that the agent runs on."""

import os
import platform
from typing import Any

import psutil
from msgspec.structs import replace

from scheduler_daemon.agent.parts_file import read_parts
from scheduler_daemon.agent.roster import Roster
from scheduler_daemon.agent.survey import Survey
from scheduler_daemon.conf.pairs import parse_pairs
from scheduler_daemon.conf.settings import General, Settings
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.node import DEFAULT_CELL, Instance, Node
from scheduler_daemon.model.topology import Inventory, NumaCell, parse_cpus

_MB, _GB = 1 << 20, 1 << 30
_NOTABLE_PERCENT = 5  # smaller changes of load would fill the feed and decide nothing


class Machine:
    def __init__(self, settings: Settings, last_reported: list[Instance]) -> None:
        self._general, self._agent, self._compute = settings.general, settings.agent, settings.compute
        self._parts = read_parts(settings.agent.parts_file)
        self._roster = Roster(last_reported)
        self._totals = dict(parse_pairs("[agent] resources", settings.agent.resources))
        self._metrics: dict[str, float] = {}
        psutil.cpu_percent()  # the first reading only starts the clock

    @property
    def node_name(self) -> str:
        return self._agent.node or self._general.host

    @property
    def instances(self) -> list[Instance]:
        """Those of the last report."""
        return self._roster.instances

    def report(self, files: list[Instance], survey: Survey | None, uuid: str) -> Node:
        path = self._agent.disk_path or self._agent.instances_dir
        try:
            disk = psutil.disk_usage(path)
        except OSError as error:
            raise InvalidInput(f"[agent] disk_path: {path}: {error.strerror}") from None
        shared, dedicated, cells = self._cpus_and_cells(survey)
        totals = {
            **{name: len(cpus) for name, cpus in (("VCPU", shared), ("PCPU", dedicated)) if cpus},
            "MEMORY_MB": survey.memory_mb if survey else psutil.virtual_memory().total // _MB,
            "DISK_GB": disk.total // _GB,
            **self._totals,
        }
        has_threads = any(len(parse_cpus(core)) > 1 for cell in cells for core in cell.siblings)
        traits = [*self._agent.traits, *(["HW_CPU_HYPERTHREADING"] if has_threads else [])]
        node = Node(
            host=self._general.host,
            node=self.node_name,
            uuid=self._agent.node_uuid or uuid,
            cell=self._agent.cell or DEFAULT_CELL,
            inventory={name: self._inventory(name, total) for name, total in totals.items()},
            traits=list(dict.fromkeys(traits)),
            host_ip=self._general.my_ip or None,
            hypervisor_type=self._agent.hypervisor_type,
            cpu_info=_cpu_info(),
            supported_instances=[[platform.machine(), kind, "hvm"] for kind in ("kvm", "qemu")],
            disk_available_least=None if "DISK_GB" in self._totals else disk.free // _GB,
            metrics=self._metrics,
            numa=cells,
            pci_pools=self._parts.pci_pools,
            providers=self._parts.providers,
        )
        if survey:
            node = replace(
                node,
                hypervisor_type=survey.hypervisor_type,
                hypervisor_version=survey.hypervisor_version,
                cpu_info=survey.capabilities.cpu_info,
                supported_instances=survey.capabilities.supported_instances,
            )
        return replace(node, instances=self._roster.update(node, dedicated, files, survey))

    def _cpus_and_cells(self, survey: Survey | None) -> tuple[frozenset[int], frozenset[int], list[NumaCell]]:
        """The shared CPUs, the dedicated ones, and the cells."""
        stated = self._parts.numa
        shared = frozenset(cpu for cell in stated or () for cpu in parse_cpus(cell.shared_cpus))
        dedicated = frozenset(cpu for cell in stated or () for cpu in parse_cpus(cell.dedicated_cpus))
        if stated and (shared or dedicated):
            return shared, dedicated, stated
        if not survey:
            return frozenset(range(psutil.cpu_count() or 1)), frozenset(), stated or []
        shared, dedicated, probed = survey.capabilities.divide(self._compute)
        return shared, dedicated, probed if stated is None else stated

    def measure_load(self) -> None:
        """Since the last call. The next report carries it."""
        percentages = {
            "cpu.percent": round(psutil.cpu_percent()),
            "cpu.load.percent": round(100 * os.getloadavg()[0] / (psutil.cpu_count() or 1)),
            "memory.percent": round(psutil.virtual_memory().percent),
        }
        if not self._metrics or any(
            abs(now - self._metrics[name]) >= _NOTABLE_PERCENT for name, now in percentages.items()
        ):
            self._metrics = dict(percentages)

    def _inventory(self, name: str, total: float) -> Inventory:
        given, default = self._general, General()
        reserved, ratio = {
            "VCPU": (given.reserved_host_cpus, given.cpu_allocation_ratio or default.cpu_allocation_ratio),
            "MEMORY_MB": (given.reserved_host_memory_mb, given.ram_allocation_ratio),
            "DISK_GB": (-(-given.reserved_host_disk_mb // 1024), given.disk_allocation_ratio),
        }.get(name, (0, 1.0))
        if total != int(total) or total < 0:
            raise InvalidInput(f"[agent] resources: the total of {name} must be a whole number, 0 or more")
        if reserved > total:
            raise InvalidInput(
                f"The reserved_host options keep {reserved} of {name}, but this host has {total:g}"
            )
        return Inventory(int(total), reserved, ratio or 1.0)


def _cpu_info() -> dict[str, Any]:
    threads, cores = psutil.cpu_count() or 1, psutil.cpu_count(logical=False)
    return {"arch": platform.machine(), "topology": {"threads": max(threads // (cores or threads), 1)}}
