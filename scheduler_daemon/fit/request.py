"""A request as rules see it."""

from collections.abc import Iterable, Mapping
from typing import Any

from scheduler_daemon.fit.demand import Demand
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.ledger import Whereabouts
from scheduler_daemon.model.request import RequestSpec, SelectCall

INSTANCE_HINTS = ("same_host", "different_host")


def mentioned_instances(call: SelectCall) -> list[str]:
    """The instances whose whereabouts can matter to a request."""
    spec = call.spec
    hinted = (uuid.lower() for hint in INSTANCE_HINTS for uuid in spec.scheduler_hints.get(hint, ()))
    return list({*call.instances, *hinted, *(spec.instance_group.members if spec.instance_group else ())})


class Request:
    """The spec, what it demands, and which of its instances is being placed."""

    def __init__(
        self, spec: RequestSpec, demand: Demand, context: Context, table: FleetTable, whereabouts: Whereabouts
    ) -> None:
        self.spec = spec
        self.flavor = spec.flavor
        self.image = spec.image
        self.demand = demand
        self.context = context
        self.instance_uuid = spec.instance_uuid or ""
        self.index = 0
        self._table = table
        self._whereabouts = whereabouts
        self._members_on: dict[str, set[str]] = {}
        if spec.instance_group:
            for member in {*spec.instance_group.members, *whereabouts.members}:
                self.note_member(member)

    def get_scheduler_hint(self, hint_name: str, default: Any = None) -> Any:
        return self.spec.get_scheduler_hint(hint_name, default)

    @property
    def members_on(self) -> Mapping[str, set[str]]:
        """The group's members by host, with those that this request has placed."""
        return self._members_on

    def note_member(self, uuid: str) -> None:
        for host in self.hosts_of([uuid]):
            self._members_on.setdefault(host, set()).add(uuid)

    def hosts_of(self, uuids: Iterable[str]) -> set[str]:
        """Where mentioned instances are claimed or reported. An up node's report outranks a down one's."""
        table, rows = self._table, set()
        up, forced_down = table.column("up"), table.column("forced_down")
        for uuid in uuids:
            listed = self._rows_listing(uuid)
            rows.update([row for row in listed if up[row] and not forced_down[row]] or listed)
            if (claim := table.claims.get(uuid)) and claim.node in table.row_of:
                rows.add(table.row_of[claim.node])
        return {table.records[row].host for row in rows}

    def held_already(self, resource_class: str) -> dict[int, int]:
        """By row, what this instance is reported to hold. A resize in place needs only the difference."""
        uses = {
            row: self._table.reported_use(row, self.instance_uuid)
            for row in self._rows_listing(self.instance_uuid)
        }
        return {row: use.get(resource_class, 0) for row, use in uses.items() if use is not None}

    def _rows_listing(self, uuid: str) -> list[int]:
        row_of = self._table.row_of
        return [row_of[node] for node in self._whereabouts.reported.get(uuid, ()) if node in row_of]
