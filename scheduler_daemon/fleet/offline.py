import time
from collections import Counter, defaultdict

import msgspec

from scheduler_daemon.fleet.mirror import Mirror
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.layout import Layout, has_place, holdings, stored_instances
from scheduler_daemon.model.ledger import Claim, InstanceLocations, NodeState
from scheduler_daemon.model.node import Instance, Node
from scheduler_daemon.model.snapshot import FleetSnapshot


class OfflineFleet:
    def __init__(self, snapshot: FleetSnapshot) -> None:
        self.table = table = Mirror()
        self._reported: dict[str, list[str]] = defaultdict(list)
        self._members: dict[str | None, set[str]] = defaultdict(set)
        for aggregate in snapshot.aggregates:
            table.put_aggregate(aggregate.uuid, aggregate)
        for entry in snapshot.nodes:
            node, reported, pending = entry.report, Counter[str](), Counter[str]()
            table.put_node(node.node, node.packed_facts())
            table.put_instances(node.node, msgspec.json.encode(stored_instances(node)))
            for instance in node.instances:
                reported.update(holdings(instance.resources, _parts(node, instance)))
                nodes = self._reported[instance.uuid]
                nodes.insert(len(nodes) if instance.uuid in entry.leaving else 0, node.node)
            for instance in entry.pending:
                claim = Claim(
                    node.node, instance, parts=_parts(node, instance), adds=instance.uuid in entry.adding
                )
                table.put_claim(instance.uuid, claim)
                pending.update(table.beyond_report(claim))
            state = NodeState(
                up=not entry.down,
                disabled=entry.disabled,
                forced_down=entry.forced_down,
                failed_at=entry.last_failed_build,
                reported=dict(reported),
                pending=dict(pending),
                claims=len(entry.pending),
            )
            table.put_state(node.node, state)
            for instance in (*node.instances, *entry.pending):
                if instance.group:
                    self._members[instance.group].add(instance.uuid)

    def view(self, group: str | None = None) -> PlanningView:
        """Return a new planning view that knows where every instance is, and this group's members."""
        return PlanningView(
            self.table, InstanceLocations(self._reported, self.members_of(group), now=time.time())
        )

    def members_of(self, group: str | None) -> list[str]:
        return list(self._members.get(group, ()))


def _parts(node: Node, instance: Instance) -> dict[str, int]:
    return Layout.of(node).parts_of(instance) if has_place(instance) else {}
