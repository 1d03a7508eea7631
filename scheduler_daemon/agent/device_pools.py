"""Devices are counted in the node's PCI pools. A device of no pool is not the scheduler's to count."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import structs

from scheduler_daemon.agent.device_xml import Device
from scheduler_daemon.fit.devices import device_use
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.topology import DeviceUse, PciPool

_VIRTUAL = ("type-VF", "vdpa")


def device_uses(devices: Sequence[Device] | None, layout: Layout) -> list[DeviceUse] | None:
    """Return None if there is doubt about the pool of any device."""
    if not layout.pci_pools:
        return []
    found = [_pools_of(device, layout) for device in devices or ()]
    if devices is None or any(len(pools) > 1 for pools in found) or any(map(is_unread, devices)):
        return None
    counts = Counter(name for pools in found for name in pools)
    return [device_use(layout.pci_pools[name], count) for name, count in sorted(counts.items())]


def is_unread(device: Device) -> bool:
    return not device.dev_type


def uncounted(devices: Sequence[Device], counted: Sequence[DeviceUse], layout: Layout) -> Counter[str]:
    """Return the most that a domain may hold in each pool beyond what is counted for it."""
    found = [pools for device in devices if (pools := _pools_of(device, layout))]
    missing = len(found) - sum(use.count for use in counted)
    possible = Counter(name for pools in found for name in pools)
    return +Counter({name: min(count, missing) for name, count in possible.items()})


def blocked(in_use: Sequence[Device], layout: Layout) -> Counter[str]:
    """A physical function cannot be given out while one of its virtual ones is in use, nor the reverse."""
    taken = {device.address for device in in_use}
    related = {each for device in in_use for each in device.related if each.address not in taken}
    counts = Counter(name for device in related for name in _pools_of(device, layout))
    # Virtual functions vanish when their physical function is passed through, and only a tag then tells.
    for name, pool in layout.pci_pools.items():
        owners = {device.address for device in in_use if device.dev_type == "type-PF"}
        if pool.dev_type in _VIRTUAL and _address_of(pool) in owners:
            counts[name] = pool.count
    return counts


def pools_without(withheld: Counter[str], instances: Iterable[Instance], layout: Layout) -> list[PciPool]:
    """Return the pools less these devices, of which only free ones can be withheld."""
    used: Counter[str] = Counter()
    for each in instances:
        used.update(layout.parts_of(layout.within(Instance(each.uuid, {}, pci_devices=each.pci_devices))))
    return [
        structs.replace(pool, count=max(pool.count - withheld[name], min(used[name], pool.count)))
        for name, pool in layout.pci_pools.items()
    ]


def _pools_of(device: Device, layout: Layout) -> list[str]:
    pools = {name: pool for name, pool in layout.pci_pools.items() if _may_hold(pool, device)}
    pools = {name: pool for name, pool in pools.items() if device.vendor_id and _address_of(pool)} or pools
    for key in ("dev_type", "numa_node") if device.vendor_id else ("dev_type",):
        same = {name: pool for name, pool in pools.items() if getattr(pool, key) == getattr(device, key)}
        pools = same or pools
    return list(pools)


def _may_hold(pool: PciPool, device: Device) -> bool:
    if not device.vendor_id:
        return is_unread(device) or pool.dev_type in _VIRTUAL
    return (
        (pool.vendor_id.lower(), pool.product_id.lower()) == (device.vendor_id, device.product_id)
        and (None in (pool.numa_node, device.numa_node) or pool.numa_node == device.numa_node)
        and _address_of(pool) in (None, device.address, device.parent_address)
    )


def _address_of(pool: PciPool) -> str | None:
    """A tag that is no whole PCI address, such as a pattern, says nothing here."""
    address = pool.tags.get("address", "").lower()
    return address if re.fullmatch(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", address) else None
