"""These read the fleet for a command that looks once and writes nothing."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.ledger import InstanceLocations
from scheduler_daemon.store.changes import finish_change
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import TABLES, FeedReader, Overdue
from scheduler_daemon.store.mirror import StoreMirror, decode_aggregate, decode_claim

_WITHOUT_INSTANCES = [table for table in TABLES if table != "instances"]


class _Owner(msgspec.Struct):
    host: str
    uuid: str


_decode_owner = msgspec.json.Decoder(_Owner).decode


class View(NamedTuple):
    table: FleetTable
    hold: str | None  # why nothing may be scheduled now


def read_view(store: Store) -> View:
    """Return the fleet as a worker sees it after a sweep, with nodes' totals but not their instances."""
    finish_change(store)
    reader = FeedReader(store, StoreMirror, read_only=True, tables=_WITHOUT_INSTANCES)
    reader.catch_up()
    mirror = reader.copy
    # On these nodes the totals depend on which instances there are.
    shared = {each.node for each in mirror.records if each.reserved}.union(
        each.node for each in mirror.victims.values()
    )
    for node, packed in store.get_many("instances", [*shared & mirror.row_of.keys()]).items():
        mirror.put_instances(node, packed)
        mirror.adjust_totals(mirror.row_of[node])
    return View(_swept(store, mirror, reader.overdue), reader.hold)


def read_nodes(store: Store, names: Collection[str]) -> FleetTable:
    """Read only the hosts that have one of these names, on them or on a node, which is far quicker."""
    finish_change(store)
    # Before the tables, or a worker's sweep in between would show in neither.
    reader = FeedReader(store, StoreMirror, read_only=True, tables=())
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
    nodes, mirror = [node for node, owner in owners.items() if owner.host in hosts], StoreMirror()
    known = {name: store.get_many(name, nodes) for name in ("nodes", "instances", "states")} | {
        "aggregates": aggregates
    }
    for name in TABLES:
        for key, value in (known[name] if name in known else store.scan(name)).items():
            mirror.apply(name, key, value)
    return _swept(store, mirror, reader.overdue)


def _swept(store: Store, mirror: StoreMirror, overdue: Overdue) -> FleetTable:
    ended = overdue.claims & mirror.claims.keys()
    for node, packed in store.get_many("instances", [mirror.claims[uuid].node for uuid in ended]).items():
        mirror.put_instances(node, packed)
    for node in overdue.nodes:
        mirror.mark_down(node)
    view = PlanningView(mirror, InstanceLocations())
    for uuid in ended:
        view.release(uuid)
    return view


def seconds_left(store: Store) -> dict[str, float]:
    with store.translating_errors():
        seconds, microseconds = store.redis.time()
        leases = store.redis.zscan_iter(store.key("leases"), count=1000)
        return {uuid.decode(): round(ends / 1000 - seconds - microseconds / 1e6, 1) for uuid, ends in leases}


def nodes_holding(store: Store, instance_uuid: str) -> list[str]:
    """Return the nodes that report an instance or hold its claim."""
    claim = store.get("claims", instance_uuid)
    return sorted({*reporting_nodes(store, instance_uuid), *([decode_claim(claim).node] if claim else [])})


def reporting_nodes(store: Store, instance_uuid: str) -> list[str]:
    return msgspec.json.decode(store.get("where", instance_uuid) or "[]", type=list[str])


def node_with_uuid(store: Store, node_uuid: str) -> str:
    return store.get("uuids", node_uuid)
