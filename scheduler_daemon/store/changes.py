"""An operator's change lands whole or not at all.

A large change needs several scripts, so that none holds Redis for long. Its batches are staged first, and one
script then commits them. From there on, any client that finds the change unfinished applies the rest.
"""

import secrets
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from scheduler_daemon.model.boot_record import Placed
from scheduler_daemon.model.errors import SchedulerBusy, SchedulerUnavailable
from scheduler_daemon.model.ledger import Claim
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.snapshot import RetiredNode
from scheduler_daemon.store.aggregates import AggregateWrite, read_aggregates
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.durability import saving
from scheduler_daemon.store.reservations import ReservationWrite

T = TypeVar("T")

_BATCH_WEIGHT = 1000  # about this many nodes and instances in one script
_STAGED_SECONDS = 600
_MOST_TRIES = 100


class PendingClaim(Struct):
    claim: Claim
    limits: dict[str, int]  # by pool


class LoadedRecord(Struct, omit_defaults=True):
    request: str | None = None
    basis: str | None = None
    placed: Placed | None = None
    replaces: bool = False  # any record that the store has


class QuotaChange(Struct, omit_defaults=True):
    project_id: str
    limits: dict[str, int] = {}
    unset: list[str] = []
    replaces: bool = False  # no other limit stays


class Batch(Struct, omit_defaults=True):
    aggregates: list[AggregateWrite] = []
    aggregates_follow: bool = False  # in the next batch, so readers must not stop at this one
    retire: list[RetiredNode] = []
    retired_earlier: list[RetiredNode] = []
    forget: list[tuple[str, str]] = []  # each a node and an instance
    nodes: list[dict[str, Any]] = []
    owners: dict[str, dict[str, str | bool]] = {}  # by instance, for those on nodes that are left to agents
    flags: dict[str, dict[str, bool | str]] = {}
    claims: list[PendingClaim] = []
    quotas: list[QuotaChange] = []
    reservations: list[ReservationWrite] = []
    policies: dict[str, str] = {}
    boot_records: dict[str, LoadedRecord] = {}  # by instance
    requests: dict[str, str] = {}  # by digest, those that the records name


class Change:
    def __init__(self) -> None:
        self.batches = [Batch()]
        self._weight = 0

    def batch_for(self, weight: int) -> Batch:
        """Return the batch that takes the next writes, which must land together."""
        if self._weight >= _BATCH_WEIGHT:
            self.batches.append(Batch())
            self._weight = 0
        self._weight += weight
        return self.batches[-1]

    def write_aggregate(self, write: AggregateWrite) -> None:
        """Call this before adding anything else. Readers see all of a change's aggregates or none."""
        last = self.batches[-1]
        (batch := self.batch_for(1 + len(write.packed) // 1000)).aggregates.append(write)
        last.aggregates_follow = batch is not last


def make_change(store: Store, fill: Callable[[Change, dict[str, Aggregate]], T]) -> T:
    """Write and save what `fill` adds to a change, given the aggregates by name, and return its result."""
    with saving(store):
        for _ in range(_MOST_TRIES):
            finish_change(store)
            change, version = Change(), store.get("versions", "aggregates")
            result = fill(change, read_aggregates(store))
            if _commit(store, change.batches, version):
                return result
    raise SchedulerBusy("The aggregates keep changing; try again")


def finish_change(store: Store) -> bool:
    """Apply what is left of a committed change, and return whether there was one."""
    with store.translating_errors():
        if not store.redis.exists(store.key("unfinished")):
            return False
    while continue_change(store):
        pass
    return True


def continue_change(store: Store) -> int:
    """Apply the next batch of a committed change, and return how many are left."""
    return store.run("continue_change", int)


def _commit(store: Store, batches: list[Batch], version: str) -> bool:
    name, (first, *rest) = secrets.token_hex(8), batches
    with store.translating_errors():
        for batch in rest:
            pipeline = store.redis.pipeline()
            pipeline.rpush(store.key(f"staged/{name}"), msgspec.json.encode(batch))
            pipeline.expire(store.key(f"staged/{name}"), _STAGED_SECONDS)
            pipeline.execute()
    if not store.run("commit_change", bool, change=name, batch=first, staged=len(rest), version=version):
        with store.translating_errors():
            store.redis.delete(store.key(f"staged/{name}"))
        return False
    try:
        finish_change(store)
    except SchedulerUnavailable as error:
        raise SchedulerUnavailable(
            f"{str(error).rstrip('.')}. The change is committed, and the next daemon or command finishes it"
        ) from None
    return True
