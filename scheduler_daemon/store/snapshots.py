import logging
from collections import Counter, defaultdict

import msgspec

from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.request import HardPolicy
from scheduler_daemon.model.snapshot import FleetSnapshot, NodeEntry
from scheduler_daemon.store.boot_records import read_boot_records
from scheduler_daemon.store.changes import finish_change
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import TABLES, FeedReader, Overdue
from scheduler_daemon.store.hosts import retired_nodes
from scheduler_daemon.store.mirror import (
    decode_aggregate,
    decode_claim,
    decode_reservation,
    decode_state,
    with_image,
)
from scheduler_daemon.store.quotas import read_quotas
from scheduler_daemon.store.reports import unpack_report

LOG = logging.getLogger(__name__)


class RawTables:
    def __init__(self) -> None:
        self.tables: dict[str, dict[str, bytes]] = {table: {} for table in TABLES}

    def apply(self, table: str, key: str, value: bytes) -> None:
        if value:
            self.tables[table][key] = value
        else:
            self.tables[table].pop(key, None)


def read_tables(store: Store) -> FeedReader[RawTables]:
    """Return a reader with the tables of one moment, which is not in the middle of an operator's change."""
    reader = FeedReader(store, RawTables, read_only=True)
    reader.catch_up()
    while reader.is_in_a_change:
        finish_change(store)
        reader.catch_up()
    return reader


def read_snapshot(store: Store) -> FleetSnapshot:
    reader = read_tables(store)
    snapshot = snapshot_of(store, reader.copy.tables, reader.overdue)
    claimed = {each.uuid for entry in snapshot.nodes for each in entry.pending}
    present = claimed.union(each.uuid for entry in snapshot.nodes for each in entry.report.instances)
    records = {uuid: each for uuid, each in read_boot_records(store, claimed).items() if uuid in present}
    return msgspec.structs.replace(
        snapshot, boot_records=records, quotas=read_quotas(store), ledger_position=reader.ledger_position
    )


def snapshot_of(store: Store, tables: dict[str, dict[str, bytes]], overdue: Overdue) -> FleetSnapshot:
    pending, adding = defaultdict(list), defaultdict(set)
    evicting = defaultdict[str, dict[str, list[str]]](dict)
    images = {key: msgspec.json.decode(packed) for key, packed in tables["images"].items()}
    for uuid in sorted(tables["claims"].keys() - overdue.claims):
        claim = with_image(decode_claim(tables["claims"][uuid]), images)
        pending[claim.node].append(claim.instance)
        adding[claim.node].update([uuid] * claim.adds)
        if claim.evict:
            evicting[claim.node][uuid] = claim.evict
    nodes = []
    for name in sorted(tables["nodes"].keys() & tables["states"].keys()):
        state = decode_state(tables["states"][name])
        try:
            report = unpack_report(tables["nodes"][name], tables["instances"].get(name, b"[]"))
        except msgspec.DecodeError as error:
            LOG.warning("Skipping the node %r, as workers do, since its report is not valid: %s", name, error)
            continue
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
                adding=frozenset(adding.get(name, ())),
                evicting=evicting.get(name, {}),
            )
        )
    aggregates = sorted(
        map(decode_aggregate, tables["aggregates"].values()), key=lambda aggregate: aggregate.name
    )
    retired = retired_nodes(
        {name: tables["states"][name] for name in tables["states"].keys() - tables["nodes"]}
    )
    reservations = [decode_reservation(packed) for _, packed in sorted(tables["reservations"].items())]
    return FleetSnapshot(
        _with_moves(store, nodes),
        aggregates,
        read_policies(store),
        retired,
        is_dump=True,
        reservations=reservations,
    )


def _with_moves(store: Store, entries: list[NodeEntry]) -> list[NodeEntry]:
    """Mark the earlier reports of the instances that several nodes list."""
    counts = Counter(each.uuid for entry in entries for each in entry.report.instances)
    found = store.get_many("where", [uuid for uuid, count in counts.items() if count > 1])
    leaving = defaultdict(set)
    for uuid, nodes in found.items():
        for node in msgspec.json.decode(nodes)[1:]:
            leaving[node].add(uuid)
    return [
        msgspec.structs.replace(each, leaving=frozenset(leaving[node]))
        if (node := each.report.node) in leaving
        else each
        for each in entries
    ]


def read_policies(store: Store) -> list[HardPolicy]:
    return [msgspec.json.decode(each, type=HardPolicy) for _, each in sorted(store.scan("policies").items())]
