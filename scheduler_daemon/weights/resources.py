"""Weighers of what a host has free."""

import numpy as np

from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Column
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.weights.base import TunableWeigher


class RAMWeigher(TunableWeigher):
    multiplier_option, minval = "ram_weight_multiplier", 0

    def weigh(self, fleet: Fleet, request: Request) -> Column:
        return fleet.free_ram_mb


class CPUWeigher(TunableWeigher):
    multiplier_option, minval = "cpu_weight_multiplier", 0

    def weigh(self, fleet: Fleet, request: Request) -> Column:
        return np.asarray(fleet.vcpus_total * fleet.cpu_allocation_ratio - fleet.vcpus_used)


class DiskWeigher(TunableWeigher):
    multiplier_option, minval = "disk_weight_multiplier", 0

    def weigh(self, fleet: Fleet, request: Request) -> Column:
        return fleet.free_disk_mb


class PCIWeigher(TunableWeigher):
    """Prefer hosts with fewer free devices, to keep the others for instances that need them."""

    multiplier_option = "pci_weight_multiplier"

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        return -np.minimum(fleet.free_pci_devices, 99) if np.count_nonzero(fleet.free_pci_devices) else None


class RAMStackWeigher(TunableWeigher):
    """Spread large instances; stack small ones on nearly full hosts, to keep room for large ones."""

    multiplier_option = "ram_stack_weight_multiplier"

    def weigh(self, fleet: Fleet, request: Request) -> Column:
        free = fleet.free_ram_mb
        if request.demand.resources.get("MEMORY_MB", 0) > self.options.ram_weight_stack_min:
            return free
        nearly_full = self.options.ram_weight_stack_host_free_ram
        # Every nearly full host ranks above the emptiest, however large that is.
        return np.where(free <= nearly_full, free.max() + 1 + nearly_full - free, free)
