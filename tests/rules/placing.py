"""Guests and their places, for the tests of NUMA and PCI."""

import json

import pytest

from scheduler_daemon.conf.host_settings import Pci
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fit.guest import guest_of
from scheduler_daemon.fit.numa import Misfit, place_guest
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.topology import parse_cpus
from tests.builders import spec, uid

GPU = {"vendor_id": "10de", "product_id": "20b5"}
SETTINGS = Settings(pci=Pci([json.dumps({"name": "gpu", **GPU})]))


def cases(table):
    return [pytest.param(*case, id=name) for name, case in table.items()]


def hw(**values):
    return {f"hw:{key}": str(value) for key, value in values.items()}


def guest(vcpus=4, ram=2048, extra_specs=None, **fields):
    return guest_of(spec(vcpus, ram, extra_specs=extra_specs, **fields), SETTINGS)


def placed(wanted, layout, used=None, ratios=(1.0, 1.0), pack=False):
    arguments = (wanted, layout, used or {}, *ratios, pack)
    place = place_guest(*arguments)
    if not isinstance(place, Misfit):
        assert_within_limits(wanted, place, layout, used or {})
    return place


def parts_of(place, layout):
    return layout.parts_of(Instance(uid("guest"), {}, numa=place.numa, pci_devices=place.pci_devices))


def assert_within_limits(wanted, place, layout, used):
    """The place holds all that was asked for, and a claim of it would succeed."""
    parts = parts_of(place, layout)
    assert parts.keys() == place.limits.keys()
    assert all(used.get(pool, 0) + amount <= place.limits[pool] for pool, amount in parts.items())
    assert all(limit == 1 for pool, limit in place.limits.items() if pool.startswith("numa:cpu"))
    assert sum(use.count for use in place.pci_devices) == sum(request.count for request in wanted.devices)
    cells = {cell.id: cell for cell in layout.cells}
    for cell, use in zip(wanted.cells, place.numa, strict=True):
        host, pinned = cells.pop(use.cell), parse_cpus(use.pinned_cpus)
        assert (use.memory_mb, use.vcpus) == (cell.memory_mb, cell.shared)
        assert pinned <= host.dedicated_cpus
        whole_cores = sum(core <= pinned for core in host.cores)
        assert (
            whole_cores if cell.thread_policy == "isolate" else len(pinned)
        ) == cell.pinned + cell.emulator
