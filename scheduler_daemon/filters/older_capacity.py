"""These filters predate Placement. Capacity itself is always checked."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from scheduler_daemon.filters.base import Filter, LoadFilter
from scheduler_daemon.filters.shortages import extra_needed
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Guarantee


class _RoomFilter(LoadFilter):
    """Keep hosts where the total times the ratio, less what is in use, covers the instance."""

    resource_class: ClassVar[str]
    unit: ClassVar[str]
    units_in_one: ClassVar[int] = 1

    @abstractmethod
    def total_free_and_ratio(self, fleet: Fleet) -> tuple[Column, Column, Column]: ...

    def _usable(self, fleet: Fleet) -> Column:
        total, free, ratio = self.total_free_and_ratio(fleet)
        return np.asarray(total * ratio - (total - free))

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        needed = extra_needed(fleet, request, self.resource_class) * self.units_in_one
        return np.equal(needed, 0) | (self._usable(fleet) >= needed)

    def reason(self, host: HostState, request: Request) -> str:
        total, free, ratio = (column[host.row] for column in self.total_free_and_ratio(host.fleet))
        return f"has {total * ratio - (total - free):.0f} {self.unit} usable"

    def cause(self, request: Request) -> str:
        return f"lack usable {self.resource_class} ({self.name})"


class RamFilter(_RoomFilter):
    resource_class, unit = "MEMORY_MB", "MB of memory"

    def total_free_and_ratio(self, fleet: Fleet) -> tuple[Column, Column, Column]:
        return fleet.total_usable_ram_mb, fleet.free_ram_mb, fleet.ram_allocation_ratio


class CoreFilter(_RoomFilter):
    resource_class, unit = "VCPU", "vCPUs"

    def total_free_and_ratio(self, fleet: Fleet) -> tuple[Column, Column, Column]:
        return fleet.vcpus_total, fleet.vcpus_total - fleet.vcpus_used, fleet.cpu_allocation_ratio


class DiskFilter(_RoomFilter):
    """Unlike the capacity check, this heeds `disk_available_least`."""

    resource_class, unit, units_in_one = "DISK_GB", "MB of disk", 1024

    def total_free_and_ratio(self, fleet: Fleet) -> tuple[Column, Column, Column]:
        return 1024 * fleet.total_usable_disk_gb, fleet.free_disk_mb, fleet.disk_allocation_ratio


class AggregateRamFilter(RamFilter):
    ratio_keys: ClassVar[Mapping[str, str]] = {"MEMORY_MB": "ram_allocation_ratio"}


class AggregateCoreFilter(CoreFilter):
    ratio_keys: ClassVar[Mapping[str, str]] = {"VCPU": "cpu_allocation_ratio"}


class AggregateDiskFilter(DiskFilter):
    ratio_keys: ClassVar[Mapping[str, str]] = {"DISK_GB": "disk_allocation_ratio"}


class _ExactFilter(Filter):
    guaranteed = Guarantee.PER_HOST  # a host can come to fit exactly as it fills


class ExactRamFilter(_ExactFilter):
    """Keep hosts whose free memory is exactly the flavor's."""

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return np.equal(fleet.free_ram_mb, request.flavor.memory_mb)

    def reason(self, host: HostState, request: Request) -> str:
        return f"has {host.free_ram_mb} MB of memory free, not exactly {request.flavor.memory_mb}"


class ExactCoreFilter(_ExactFilter):
    """Keep hosts whose free CPUs are exactly the flavor's."""

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return np.asarray(fleet.vcpus_total - fleet.vcpus_used == request.flavor.vcpus)

    def reason(self, host: HostState, request: Request) -> str:
        return f"has {host.vcpus_total - host.vcpus_used} CPUs free, not exactly {request.flavor.vcpus}"


class ExactDiskFilter(_ExactFilter):
    """Keep hosts whose free disk is exactly the flavor's."""

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return np.equal(fleet.free_disk_mb, self._asked_mb(request))

    def reason(self, host: HostState, request: Request) -> str:
        return f"has {host.free_disk_mb} MB of disk free, not exactly {self._asked_mb(request)}"

    def _asked_mb(self, request: Request) -> int:
        return 1024 * (request.flavor.root_gb + request.flavor.ephemeral_gb) + request.flavor.swap
