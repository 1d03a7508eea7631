"""A fleet built from a snapshot, with no store behind it."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.layout import Layout, has_place
from scheduler_daemon.model.ledger import INSTANCE_POOL, Claim, NodeState, Whereabouts
from scheduler_daemon.model.node import Instance, Node
from scheduler_daemon.model.snapshot import FleetSnapshot


class OfflineFleet:
    def __init__(self, snapshot: FleetSnapshot) -> None:
        self.table = FleetTable()
        self._reported: dict[str, list[str]] = defaultdict(list)
        self._members: dict[str | None, set[str]] = defaultdict(set)
        for aggregate in snapshot.aggregates:
            self.table.put_aggregate(aggregate.uuid, aggregate)
        for entry in snapshot.nodes:
            node = entry.report
            used = Counter({INSTANCE_POOL: len(node.instances)})
            for instance in node.instances:
                used.update(instance.resources)
                if has_place(instance):
                    used.update(_parts(node, instance))
                self._reported[instance.uuid].append(node.node)
            state = NodeState(
                up=not entry.down,
                disabled=entry.disabled,
                forced_down=entry.forced_down,
                failed_at=entry.last_failed_build,
                reported=used,
            )
            self.table.put_node(node.node, node.packed_facts())
            self.table.put_instances(
                node.node, msgspec.json.encode([_listed(node, each) for each in node.instances])
            )
            self.table.put_state(node.node, state)
            for instance in entry.pending:
                self.table.move_claim(instance.uuid, Claim(node.node, instance, parts=_parts(node, instance)))
            for instance in (*node.instances, *entry.pending):
                if instance.group:
                    self._members[instance.group].add(instance.uuid)

    def locate(self, uuids: Iterable[str], group: str | None) -> Whereabouts:
        members = self._members.get(group, set())
        return Whereabouts(
            {uuid: self._reported[uuid] for uuid in {*uuids, *members} if uuid in self._reported},
            list(members),
            now=time.time(),
        )


def _parts(node: Node, instance: Instance) -> dict[str, int]:
    return Layout.of(node).parts_of(instance) if has_place(instance) else {}


def _listed(node: Node, instance: Instance) -> object:
    return (
        {**msgspec.to_builtins(instance), "parts": _parts(node, instance)}
        if has_place(instance)
        else instance
    )
