"""The fleet's columns for a command that looks once and writes nothing."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.store.changes import finish_change
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.feed import TABLES, FeedReader, Overdue
from scheduler_daemon.store.mirror import Mirror, decode_aggregate

_WITHOUT_INSTANCES = [table for table in TABLES if table != "instances"]


class _Owner(msgspec.Struct):
    host: str
    uuid: str


_decode_owner = msgspec.json.Decoder(_Owner).decode


class View(NamedTuple):
    table: FleetTable
    hold: str | None  # why nothing may be scheduled now


def read_view(store: Store) -> View:
    """As a worker sees it after a sweep. It has nodes' totals, and not their instances."""
    finish_change(store)
    reader = FeedReader(store, Mirror, read_only=True, tables=_WITHOUT_INSTANCES)
    reader.catch_up()
    _sweep(store, reader.copy.table, reader.overdue)
    return View(reader.copy.table, reader.hold)


def read_nodes(store: Store, names: Collection[str]) -> FleetTable:
    """Far quicker than the whole view: only the hosts that have one of these names, on them or on a node."""
    finish_change(store)
    # Before the tables, or a worker's sweep in between would show in neither.
    reader = FeedReader(store, Mirror, read_only=True, tables=())
    reader.catch_up()
    wanted = {*names, *(name.lower() for name in names)}
    owners = {node: _decode_owner(packed) for node, packed in store.scan("states").items()}
    hosts = {
        owner.host for node, owner in owners.items() if not wanted.isdisjoint((node, owner.host, owner.uuid))
    }
    aggregates = store.scan("aggregates")
    for aggregate in map(decode_aggregate, aggregates.values()):
        if aggregate.providers and not hosts.isdisjoint(aggregate.hosts):
            hosts.update(aggregate.hosts)  # they all draw on its pools
    nodes, mirror = [node for node, owner in owners.items() if owner.host in hosts], Mirror()
    with store.reaching():
        for name in ("nodes", "instances", "states") if nodes else ():
            values: Any = store.redis.hmget(store.key(name), nodes)
            for node, value in zip(nodes, values, strict=True):
                mirror.apply(name, node, value or b"")
    for name, values in (("aggregates", aggregates), ("claims", store.scan("claims"))):
        for key, value in values.items():
            mirror.apply(name, key, value)
    _sweep(store, mirror.table, reader.overdue)
    return mirror.table


def _sweep(store: Store, table: FleetTable, overdue: Overdue) -> None:
    ended = overdue.claims & table.claims.keys()
    _add_instances(store, table, sorted({table.claims[uuid].node for uuid in ended}))
    for uuid in ended:
        table.move_claim(uuid, None)
    for node in overdue.nodes:
        table.mark_down(node)


def _add_instances(store: Store, table: FleetTable, nodes: list[str]) -> None:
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
