"""Measuring the machine that the agent runs on."""

import os
import platform
from typing import Any

import psutil

from scheduler_daemon.conf.pairs import parse_pairs
from scheduler_daemon.conf.settings import General, Settings
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.node import DEFAULT_CELL, Instance, Node
from scheduler_daemon.model.topology import Inventory

_MB, _GB = 1 << 20, 1 << 30
_NOTABLE_PERCENT = 5  # smaller changes of load would fill the feed and decide nothing


class Machine:
    def __init__(self, settings: Settings) -> None:
        self._general, self._agent = settings.general, settings.agent
        self._totals = dict(parse_pairs("[agent] resources", settings.agent.resources))
        self._metrics: dict[str, float] = {}
        psutil.cpu_percent()  # the first reading only starts the clock

    @property
    def node_name(self) -> str:
        return self._agent.node or self._general.host

    def report(self, instances: list[Instance], uuid: str) -> Node:
        path = self._agent.disk_path or self._agent.instances_dir
        try:
            disk = psutil.disk_usage(path)
        except OSError as error:
            raise InvalidInput(f"[agent] disk_path: {path}: {error.strerror}") from None
        totals = {
            "VCPU": psutil.cpu_count() or 1,
            "MEMORY_MB": psutil.virtual_memory().total // _MB,
            "DISK_GB": disk.total // _GB,
            **self._totals,
        }
        return Node(
            host=self._general.host,
            node=self.node_name,
            uuid=self._agent.node_uuid or uuid,
            cell=self._agent.cell or DEFAULT_CELL,
            inventory={name: self._inventory(name, total) for name, total in totals.items()},
            traits=self._agent.traits,
            host_ip=self._general.my_ip or None,
            hypervisor_type=self._agent.hypervisor_type,
            cpu_info=_cpu_info(),
            supported_instances=[[platform.machine(), kind, "hvm"] for kind in ("kvm", "qemu")],
            disk_available_least=None if "DISK_GB" in self._totals else disk.free // _GB,
            metrics=self._metrics,
            instances=instances,
        )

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
