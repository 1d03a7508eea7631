"""The sync of a Nova cloud writes under a lease, which lets one copy lead."""

import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from scheduler_daemon.model.errors import SchedulerError
from scheduler_daemon.model.node import Aggregate, Node
from scheduler_daemon.store.aggregates import replace_aggregates
from scheduler_daemon.store.boot_records import PackedRequest
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.reports import pack_report, unpack_report

_BATCH_WEIGHT = 1000  # nodes and instances in one script, which keeps Redis free for others


class NotLeading(SchedulerError):
    """Another copy has the lease, it ran out, or Redis has lost what was written under it."""


class LeaseStatus(NamedTuple):
    writes: int = -1  # how many the store has seen; it stays -1 unless the caller leads
    now: int = 0  # the store's clock, in milliseconds
    wanted: int = 0  # when a worker last asked for a whole pass
    aggregates_version: str = ""
    requests: Sequence[str] = ()  # the subjects that workers want read again
    down: Sequence[str] = ()  # the nodes that refused a heartbeat


class Entry(NamedTuple):
    report: dict[str, object]
    up: bool
    weight: int
    generations: str


class StoredNode(msgspec.Struct):
    host: str
    uuid: str
    cell: str = ""
    traits: list[str] = []
    generations: str = ""  # of its providers, when it was read


def entry_of(node: Node, begun: int, up: bool, generations: str) -> Entry:
    """`begun` is the store's time from before the allocations were read.

    Raises ValueError for a report that workers could not read.
    """
    report = pack_report(node)
    unpack_report(str(report["facts"]).encode(), str(report["instances"]).encode())
    return Entry(report | {"begun": begun}, up, 3 + len(node.instances), generations)


def stored_nodes(store: Store) -> dict[str, StoredNode]:
    decode = msgspec.json.Decoder(StoredNode).decode
    nodes = {name: decode(facts) for name, facts in store.scan("nodes").items()}
    for name, generations in store.scan("sync_generations").items():
        if name in nodes:
            nodes[name].generations = generations.decode()
    return nodes


def followed_until(store: Store, cell: str) -> float:
    """Return the time up to which a sync has mirrored every change in a cell's tables; 0 if none has."""
    return float(store.get("sync_cells", cell) or 0)


def has_leader(store: Store) -> bool:
    with store.translating_errors():
        return bool(store.redis.exists(store.key("sync_leader")))


def best_other_copy(store: Store, name: str, score: int, seconds: float) -> int:
    """Record for some seconds how much a copy of the sync reaches, and return the most that another does."""
    return store.run("sync_copies", int, name=name, score=score, lasts=round(seconds * 1000))


def forget_copy(store: Store, name: str) -> None:
    store.run("sync_copies", int, name=name)


class Lease:
    """A lease is one spell as the leader. Threads may share it, and any later write raises NotLeading."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._token = secrets.token_hex(8)
        self._milliseconds = round(store.settings.nova_sync.lease_time * 1000)
        self._writes = self._heard = 0

    def acquire(self) -> None:
        self._run(acquire=True, lease=self._milliseconds)

    def resign(self) -> None:
        self.store.run("sync", LeaseStatus, leader=self._token, resign=True)

    def renew(self) -> LeaseStatus:
        status = self._run(lease=self._milliseconds, heard=self._heard)
        self._heard = status.now
        return status

    def now(self) -> int:
        with self.store.translating_errors():
            seconds, microseconds = self.store.redis.time()
        return seconds * 1000 + microseconds // 1000

    def write_aggregates(self, aggregates: Collection[Aggregate]) -> None:
        if not replace_aggregates(self.store, aggregates, self._token):
            raise NotLeading

    def write_nodes(self, entries: Iterable[Entry]) -> None:
        batch, weight = [], 0
        for entry in entries:
            batch.append({"report": entry.report, "up": entry.up, "generations": entry.generations})
            if (weight := weight + entry.weight) >= _BATCH_WEIGHT:
                self._run(entries=batch)
                batch, weight = [], 0
        if batch:
            self._run(entries=batch)

    def remove_nodes(self, cell: str, names: list[str]) -> None:
        for start in range(0, len(names), 50):
            self._run(cell=cell, remove=names[start : start + 50])

    def beat(self, names: list[str]) -> list[str]:
        """Send heartbeats, and return the nodes that the store has as down or lacks. Those need a report."""
        pages = (names[start : start + _BATCH_WEIGHT] for start in range(0, len(names), _BATCH_WEIGHT))
        return [name for page in pages for name in self._run(beats=page).down]

    def write_requests(self, requests: Mapping[str, PackedRequest]) -> None:
        """Record what these instances were booted with."""
        digests = {uuid: {"digest": each.digest, "basis": each.basis} for uuid, each in requests.items()}
        self._run(booted_with=digests, request_texts={each.digest: each.text for each in requests.values()})

    def note_followed(self, cell: str, until: float) -> None:
        self._run(cell=cell, followed=str(until))

    def finish_pass(self, begun: int, *, resume: bool) -> None:
        self._run(done=str(begun), resume=resume)

    def _run(self, **arguments: Any) -> LeaseStatus:
        status = self.store.run("sync", LeaseStatus, leader=self._token, writes=self._writes, **arguments)
        if status.writes < 0:
            raise NotLeading
        self._writes = max(self._writes, status.writes)
        return status
