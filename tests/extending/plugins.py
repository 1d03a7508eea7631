"""Plugins that a daemon under test imports."""

import json
import logging
from collections.abc import Mapping, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from pathlib import Path

import numpy as np

from scheduler_daemon.api import BaseHostFilter, Driver, Filter
from scheduler_daemon.fleet.stand_ins import NotKnownHere
from tests.harness.processes import wait_for

LOG = logging.getLogger(__name__)

made = {}


def __getattr__(name):
    if name not in made:
        raise AttributeError(name)
    return made[name]


def spoil(thing, depth=6):
    """Change all that can be reached from `thing` through public attributes and items."""
    if not depth or thing is None or callable(thing) or isinstance(thing, str | bytes | int | float):
        return
    if isinstance(thing, np.ndarray):
        for array in (thing.base, thing):
            with suppress(ValueError, AttributeError):
                array.flags.writeable = True
                array[...] = 1
        return
    if isinstance(thing, np.random.Generator):
        return
    names = [name for name in dir(thing) if not name.startswith("_")]
    parts = []
    for name in names:
        with suppress(NotKnownHere):
            parts.append(getattr(thing, name, None))
    if isinstance(thing, Mapping):
        parts += [thing[key] for key in thing]
    elif isinstance(thing, list | tuple):
        parts += thing
    for part in parts:
        spoil(part, depth - 1)
    if isinstance(thing, MutableMapping | MutableSequence | MutableSet):
        type(thing).clear(thing)
    for name in names:
        with suppress(AttributeError, TypeError):
            setattr(thing, name, None)


def spoil_fleet(fleet):
    for name in ("VCPU", "MEMORY_MB"):
        pool = fleet.pool(name)
        for column in ("total", "reserved", "ratio", "limit", "reported", "pending", "used", "free"):
            spoil(getattr(pool, column))
        spoil(pool.takes_in_one_piece(2))
        pool.limit = np.full(len(fleet), 10**9)
    spoil(fleet.metric("power.watts"))
    spoil(fleet.has_trait("COMPUTE_STATUS_DISABLED"))
    spoil(fleet.in_cell("00000000-0000-4000-8000-000000000001"))
    spoil(fleet.has_metadata("rack", "r1"))
    spoil(fleet.by_aggregates("spoil", spoil))
    spoil(fleet)


class ColumnVandal(Filter):
    def passes(self, fleet, request):
        spoil_fleet(fleet)
        spoil(request)


class PerHostVandal(BaseHostFilter):
    def filter_all(self, hosts, spec_obj):
        spoil([*(host.aggregates for host in hosts), *(host.instances for host in hosts), spec_obj])
        return hosts


class GreedyDriver(Driver):
    """Skips the filters, wants everything on the first host, and rewrites what stands in its way."""

    def rank(self, hosts):
        hosts.add_score("first", -hosts.rows)
        spoil_fleet(hosts.fleet)
        spoil(hosts)


class Fragile(BaseHostFilter):
    def host_passes(self, host_state, spec_obj):
        if spec_obj.get_scheduler_hint("exit"):
            raise SystemExit(1)
        return 1 / int(spec_obj.get_scheduler_hint("divisor", 1))


class Witness(BaseHostFilter):
    def filter_all(self, filter_obj_list, spec_obj):
        seen = {"context": spec_obj.context.to_dict(), "hints": spec_obj.scheduler_hints}
        LOG.info("Witness saw %s", json.dumps(seen))
        return filter_obj_list


class Gate(Filter):
    """Holds a request until the file that its hint names exists."""

    def passes(self, fleet, request):
        if path := request.get_scheduler_hint("gate"):
            LOG.info("At the gate")
            wait_for(Path(path).exists)
