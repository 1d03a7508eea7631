import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress

import redis

from scheduler_daemon.model.snapshot import FleetSnapshot
from scheduler_daemon.store.client import Store

_REMEMBERED = 1000


def note_backup(store: Store, text: bytes) -> None:
    with (
        store.translating_errors(),
        suppress(redis.ResponseError),
    ):  # a Redis that is full, or a replica, takes no writes
        store.redis.zadd(store.key("backups"), {hashlib.sha256(text).hexdigest(): store.redis.time()[0]})
        store.redis.zremrangebyrank(store.key("backups"), 0, -_REMEMBERED - 1)


def is_own_backup(store: Store, text: bytes) -> bool:
    """Return whether this store made the backup. If so it has lost nothing since, or it would not know."""
    with store.translating_errors():
        return store.redis.zscore(store.key("backups"), hashlib.sha256(text).hexdigest()) is not None


def missing_from(fleet: FleetSnapshot, backup: FleetSnapshot) -> Iterator[str]:
    """Name what the backup has that the fleet lacks, and that no agent would bring back."""
    aggregates = {each.name: each for each in fleet.aggregates}
    retired = {name for each in fleet.retired for name in (each.node, each.host)}
    for old in backup.aggregates:
        if not (new := aggregates.get(old.name)):
            yield f"the aggregate {old.name}"
        elif not ({*old.hosts} <= retired.union(new.hosts) and old.metadata.items() <= new.metadata.items()):
            yield f"hosts or metadata of the aggregate {old.name}"
    nodes = {entry.report.node: entry for entry in fleet.nodes}
    withheld = retired.union(node for node, entry in nodes.items() if entry.disabled or entry.forced_down)
    for entry in backup.nodes:
        node = entry.report.node
        if node not in nodes and node not in retired and not (entry.agent and nodes):
            yield f"the node {node}"
        elif (entry.disabled or entry.forced_down) and node not in withheld:
            yield f"the flag that disables {node}"
    yield from (f"the retirement of {each.node}" for each in backup.retired if each.node not in withheld)
    for project, limits in backup.quotas.items():
        if not limits.keys() <= fleet.quotas.get(project, {}).keys():
            yield f"the quota of {project}"
    reserved = {each.name for each in fleet.reservations}
    for each in backup.reservations:
        if each.name not in reserved and not each.has_ended(time.time()):
            yield f"the reservation {each.name}"
