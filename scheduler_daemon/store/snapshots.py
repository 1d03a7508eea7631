"""Reading the whole store, and loading a fleet into it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import structs

from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.fields import derived_uuid
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.ledger import Claim
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.request import HardPolicy
from scheduler_daemon.model.snapshot import FleetSnapshot, NodeEntry
from scheduler_daemon.store.aggregates import put_aggregates
from scheduler_daemon.store.connection import Store
from scheduler_daemon.store.feed import TABLES, FeedReader, Overdue
from scheduler_daemon.store.mirror import decode_aggregate, decode_claim, decode_state
from scheduler_daemon.store.reports import pack_report, unpack_report

_BATCH_WEIGHT = 1000  # nodes and instances in one script, which keeps Redis free for others


class RawTables:
    """The store's tables as they are stored."""

    def __init__(self) -> None:
        self.tables: dict[str, dict[str, bytes]] = {table: {} for table in TABLES}

    def apply(self, table: str, key: str, value: bytes) -> None:
        if value:
            self.tables[table][key] = value
        else:
            self.tables[table].pop(key, None)


def read_tables(store: Store) -> tuple[dict[str, dict[str, bytes]], Overdue]:
    """The tables as they were at one moment. Nothing is written."""
    reader = FeedReader(store, RawTables, read_only=True)
    reader.catch_up()
    return reader.copy.tables, reader.overdue


def read_snapshot(store: Store) -> FleetSnapshot:
    """The fleet as a worker would see it now."""
    return snapshot_of(store, *read_tables(store))


def snapshot_of(store: Store, tables: dict[str, dict[str, bytes]], overdue: Overdue) -> FleetSnapshot:
    pending = defaultdict(list)
    for uuid in sorted(tables["claims"].keys() - overdue.claims):
        claim = decode_claim(tables["claims"][uuid])
        pending[claim.node].append(claim.instance)
    nodes = []
    for name in sorted(tables["nodes"].keys() & tables["states"].keys()):
        state = decode_state(tables["states"][name])
        report = unpack_report(tables["nodes"][name], tables["instances"].get(name, b"[]"))
        pending[name] = [Layout.of(report).within(each) for each in pending[name]]
        down = not state.up or name in overdue.nodes
        nodes.append(
            NodeEntry(
                report,
                pending[name],
                state.disabled,
                state.forced_down,
                state.agent,
                down,
                state.reason,
                state.failed_at,
            )
        )
    aggregates = sorted(
        map(decode_aggregate, tables["aggregates"].values()), key=lambda aggregate: aggregate.name
    )
    return FleetSnapshot(nodes, aggregates, read_policies(store))


def read_policies(store: Store) -> list[HardPolicy]:
    return [msgspec.json.decode(each, type=HardPolicy) for _, each in sorted(store.scan("policies").items())]


@dataclass(frozen=True)
class LoadResult:
    aggregates: int
    nodes: int
    left_to_agents: int
    resumed: bool  # scheduling had stopped after a loss, and goes on
    still_stopped: bool


def load_snapshot(
    store: Store, snapshot: FleetSnapshot, progress: Callable[[int], object] = int
) -> LoadResult:
    """Write a fleet. Nodes and aggregates that it does not name are left alone."""
    _check_uuids(store, snapshot)
    # Aggregates go first, so that no node is ever offered without the isolation that they give it.
    put_aggregates(store, _with_stored_uuids(store, snapshot.aggregates))
    left_to_agents, weight, batch = 0, 0, []
    for number, entry in enumerate(snapshot.nodes, 1):
        flags = {
            "disabled": entry.disabled,
            "forced_down": entry.forced_down,
            "agent": entry.agent or entry.down,
            "reason": entry.disabled_reason,
            "failed_at": entry.last_failed_build,
        }
        claims = [
            Claim(entry.report.node, each, parts=Layout.of(entry.report).parts_of(each))
            for each in entry.pending
        ]
        batch.append({"report": pack_report(entry.report), "pending": claims, **flags})
        weight += 3 + len(entry.report.instances) + len(entry.pending)
        if weight >= _BATCH_WEIGHT or number == len(snapshot.nodes):
            try:
                left_to_agents += store.run("load", entries=batch)
            except SchedulerUnavailable as error:
                done = f"The aggregates and {number - len(batch)} of {len(snapshot.nodes)} nodes were written"
                raise SchedulerUnavailable(f"{str(error).rstrip('.')}. {done}; load the file again") from None
            progress(len(batch))
            weight, batch = 0, []
    for start in range(0, len(snapshot.groups), _BATCH_WEIGHT):
        groups = snapshot.groups[start : start + _BATCH_WEIGHT]
        store.run(
            "load", entries=[], policies={each.uuid: msgspec.json.encode(each).decode() for each in groups}
        )
    restored = {"aggregates": bool(snapshot.aggregates), "nodes": bool(snapshot.nodes)}
    had_stopped, is_stopped = map(bool, store.run("vouch", restored=restored))
    written = len(snapshot.nodes) - left_to_agents
    return LoadResult(len(snapshot.aggregates), written, left_to_agents, had_stopped > is_stopped, is_stopped)


def resume(store: Store) -> bool:
    """Let scheduling go on after a loss of operators' data. Returns whether it had stopped."""
    return bool(store.run("vouch")[0])


def has_lost_data(store: Store) -> bool:
    with store.reaching():
        return bool(store.redis.hexists(store.key("meta"), "lost"))


def _check_uuids(store: Store, snapshot: FleetSnapshot) -> None:
    owners = {uuid: node.decode() for uuid, node in store.scan("uuids").items()}
    for node in (entry.report for entry in snapshot.nodes):
        if (owner := owners.get(node.uuid, node.node)) != node.node:
            raise InvalidInput(f"The UUID of the node {node.node!r} belongs to {owner!r}; retire that first")


def _with_stored_uuids(store: Store, aggregates: list[Aggregate]) -> list[Aggregate]:
    """An aggregate written without a UUID keeps the one that it has, which requests may name."""
    uuids = {name: uuid.decode() for name, uuid in store.scan("aggregate_uuids").items()}
    return [
        structs.replace(each, uuid=uuids.get(each.name, each.uuid))
        if each.uuid == derived_uuid("aggregate", each.name)
        else each
        for each in aggregates
    ]
