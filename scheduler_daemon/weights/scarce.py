from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase

import numpy as np

from scheduler_daemon.fit.device_requests import DeviceRequest
from scheduler_daemon.fit.devices import pools_for
from scheduler_daemon.fleet.column_cache import Column, Rows
from scheduler_daemon.fleet.fleet import Fleet, ratio_keys_of, table_of
from scheduler_daemon.model.layout import Layout, provider_pool
from scheduler_daemon.model.topology import Inventory, PciPool
from scheduler_daemon.rules.request import Request
from scheduler_daemon.weights.base import TunableWeigher

_PLENTIFUL = ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB", "NET_*", "IPV4_ADDRESS")


class ScarceResourceWeigher(TunableWeigher):
    """Prefer hosts whose scarce hardware the instance would use, or that have none; then the fullest."""

    multiplier_option = "scarce_resource_weight_multiplier"

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        table, key = table_of(fleet), ("scarce", *self.options.scarce_resources)
        equipped = table.inventories.map(key, lambda each: bool(self._scarce_classes(each)))
        equipped = equipped | table.layouts.map(key, self._has_scarce_parts)
        if not equipped.any():
            return None
        demand = request.demand
        classes = frozenset(filter(self._is_scarce, demand.total))
        devices = demand.guest.devices if demand.guest else ()

        def formula(at: Rows | slice) -> Column:
            rows = np.arange(len(fleet))[at]
            values = np.zeros(len(rows))
            for index in equipped[at].nonzero()[0].tolist():
                values[index] = self._value(fleet, rows.item(index), classes, devices)
            return values

        return table.cache.column((key, classes, repr(devices), tuple(ratio_keys_of(fleet))), formula)

    def _value(
        self, fleet: Fleet, row: int, classes: frozenset[str], devices: tuple[DeviceRequest, ...]
    ) -> float:
        """Each kind that would be left unused costs more than any difference in how full a host is."""
        table = table_of(fleet)
        record, layout = table.records[row], table.layouts[row]
        capacity, used = Counter(self._scarce_classes(table.inventories[row])), Counter[str]()
        for provider in layout.providers.values():
            for name, limit in self._scarce_classes(provider.inventory).items():
                capacity[name] += limit
                used[name] += record.parts.get(provider_pool(provider.name, name, shared=False), 0)
        used.update({name: record.used(name) for name in capacity})
        wanted, suitable = set(classes), pools_for(devices, layout) if devices else ()
        for name, pool in layout.pci_pools.items():
            if self._is_scarce(kind := _kind_of(pool)):
                capacity[kind] += pool.count
                used[kind] += record.parts.get(name, 0)
                wanted.update([kind] * (name in suitable))
        free = [1 - min(used[kind] / most, 1) for kind, most in capacity.items() if most and kind in wanted]
        return -2 * len((+capacity).keys() - wanted) - sum(free) / max(len(free), 1)

    def _is_scarce(self, name: str) -> bool:
        if listed := self.options.scarce_resources:
            return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in listed)
        return not any(fnmatchcase(name, pattern) for pattern in _PLENTIFUL)

    def _scarce_classes(self, inventory: Mapping[str, Inventory]) -> dict[str, int]:
        return {name: each.limit for name, each in inventory.items() if each.limit and self._is_scarce(name)}

    def _has_scarce_parts(self, layout: Layout) -> bool:
        on_children = (self._scarce_classes(each.inventory) for each in layout.providers.values())
        return any(on_children) or any(self._is_scarce(_kind_of(each)) for each in layout.pci_pools.values())


def _kind_of(pool: PciPool) -> str:
    return f"PCI:{pool.vendor_id}:{pool.product_id}"
