from abc import abstractmethod

import numpy as np

from scheduler_daemon.fleet.column_cache import Column
from scheduler_daemon.fleet.fleet import Fleet, any_in, free_vcpus
from scheduler_daemon.rules.request import Request
from scheduler_daemon.weights.base import SteadyWeigher, TunableWeigher


class _FreeWeigher(SteadyWeigher):
    minval = 0

    @abstractmethod
    def free(self, fleet: Fleet) -> Column: ...

    @abstractmethod
    def when_empty(self, fleet: Fleet) -> Column: ...

    def weigh(self, fleet: Fleet, request: Request) -> Column:
        if self.options.weigh_by_share:
            return np.asarray(self.free(fleet) / np.maximum(self.when_empty(fleet), 1))
        return self.free(fleet)


class RAMWeigher(_FreeWeigher):
    multiplier_option = "ram_weight_multiplier"

    def free(self, fleet: Fleet) -> Column:
        return fleet.free_ram_mb

    def when_empty(self, fleet: Fleet) -> Column:
        return fleet.pool("MEMORY_MB").unreserved


class CPUWeigher(_FreeWeigher):
    multiplier_option = "cpu_weight_multiplier"

    def free(self, fleet: Fleet) -> Column:
        return free_vcpus(fleet)

    def when_empty(self, fleet: Fleet) -> Column:
        return np.asarray(fleet.vcpus_total * fleet.cpu_allocation_ratio - fleet.pool("VCPU").reserved)


class DiskWeigher(_FreeWeigher):
    multiplier_option = "disk_weight_multiplier"

    def free(self, fleet: Fleet) -> Column:
        return fleet.free_disk_mb

    def when_empty(self, fleet: Fleet) -> Column:
        return 1024 * fleet.pool("DISK_GB").unreserved


class PCIWeigher(SteadyWeigher):
    """Prefer hosts with fewer free devices, to keep the others for instances that need them."""

    multiplier_option = "pci_weight_multiplier"

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        return -np.minimum(fleet.free_pci_devices, 99) if any_in(fleet, "free_pci_devices") else None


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
