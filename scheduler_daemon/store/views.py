"""The fleet's columns for a command that looks once and writes nothing."""

from typing import Any, NamedTuple

import msgspec

from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.feed import TABLES, FeedReader
from scheduler_daemon.store.mirror import Mirror
from scheduler_daemon.store.snapshots import overdue

_WITHOUT_INSTANCES = [table for table in TABLES if table != "instances"]


class View(NamedTuple):
    table: FleetTable
    hold: str | None  # why nothing may be scheduled now


def read_view(store: Store) -> View:
    """As a worker sees it after a sweep. Nodes list their instances only after `add_instances`."""
    reader = FeedReader(store, Mirror, read_only=True, tables=_WITHOUT_INSTANCES)
    reader.catch_up()
    table = reader.copy.table
    ended = overdue(store, "leases") & table.claims.keys()
    add_instances(store, table, sorted({table.claims[uuid].node for uuid in ended}))
    for uuid in ended:
        table.move_claim(uuid, None)
    for node in overdue(store, "beats", store.settings.general.service_down_time):
        table.mark_down(node)
    return View(table, reader.hold)


def add_instances(store: Store, table: FleetTable, nodes: list[str]) -> None:
    with store.reaching():
        listings: Any = store.redis.hmget(store.key("instances"), nodes) if nodes else []
    for node, packed in zip(nodes, listings, strict=True):
        table.put_instances(node, packed or b"[]")


def seconds_left(store: Store) -> dict[str, float]:
    """Of each claim's lease."""
    with store.reaching():
        seconds, microseconds = store.redis.time()
        leases = store.redis.zscan_iter(store.key("leases"), count=1000)
        return {uuid.decode(): round(ends / 1000 - seconds - microseconds / 1e6, 1) for uuid, ends in leases}


def reporting_nodes(store: Store, instance_uuid: str) -> list[str]:
    with store.reaching():
        packed: Any = store.redis.hget(store.key("where"), instance_uuid)
    return msgspec.json.decode(packed or b"[]", type=list[str])
