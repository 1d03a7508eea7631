import time
from collections import Counter, defaultdict

import msgspec

from scheduler_daemon.fleet.accounts import accounts_of
from scheduler_daemon.fleet.mirror import Mirror
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.reserved_rooms import rooms_of
from scheduler_daemon.model.layout import Layout, has_place, holdings, stored_instances
from scheduler_daemon.model.ledger import Claim, InstanceLocations, NodeState
from scheduler_daemon.model.node import Instance, Node
from scheduler_daemon.model.sharing import ReservedRoom, Victim
from scheduler_daemon.model.snapshot import FleetSnapshot


class OfflineFleet:
    def __init__(self, snapshot: FleetSnapshot) -> None:
        self.table = table = Mirror()
        self._reported: dict[str, list[str]] = defaultdict(list)
        self._members: dict[str | None, set[str]] = defaultdict(set)
        for aggregate in snapshot.aggregates:
            table.put_aggregate(aggregate.uuid, aggregate)
        self._quotas, self._accounts = snapshot.quotas, accounts_of(snapshot)
        reserved = _reserved_by_node(snapshot, table)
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
                    node.node,
                    instance,
                    parts=_parts(node, instance),
                    adds=instance.uuid in entry.adding,
                    evict=entry.evicting.get(instance.uuid, []),
                )
                table.victims.update(dict.fromkeys(claim.evict, Victim(node.node)))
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
                reserved=reserved.get(node.node, {}),
            )
            table.put_state(node.node, state)
            for instance in (*node.instances, *entry.pending):
                if instance.group:
                    self._members[instance.group].add(instance.uuid)

    def view(self, group: str | None = None) -> PlanningView:
        """Return a new planning view that knows where every instance is, and this group's members."""
        members, now = self.members_of(group), time.time()
        locations = InstanceLocations(
            self._reported, members, now=now, quotas=self._quotas, accounts=self._accounts
        )
        return PlanningView(self.table, locations)

    def members_of(self, group: str | None) -> list[str]:
        return list(self._members.get(group, ()))


def _reserved_by_node(snapshot: FleetSnapshot, table: Mirror) -> dict[str, dict[str, ReservedRoom]]:
    """Give the table the reservations that have not ended, and return their room by node and by name."""
    reserved = defaultdict[str, dict[str, ReservedRoom]](dict)
    places = {place.node for each in snapshot.reservations for place in each.places}
    layouts = {
        each.report.node: Layout.of(each.report) for each in snapshot.nodes if each.report.node in places
    }
    for each in snapshot.reservations:
        if not each.has_ended(time.time()):
            table.reservations[each.name] = each
            for node, room in rooms_of(each, layouts.get).items():
                reserved[node][each.name] = room
    return reserved


def _parts(node: Node, instance: Instance) -> dict[str, int]:
    return Layout.of(node).parts_of(instance) if has_place(instance) else {}
