"""A request as rules see it."""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from scheduler_daemon.fit.demand import Demand
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.ledger import Whereabouts
from scheduler_daemon.model.request import Flavor, Image, RequestSpec, SelectCall

INSTANCE_HINTS = ("same_host", "different_host")


def mentioned_instances(call: SelectCall) -> list[str]:
    """The instances whose whereabouts can matter to a request."""
    spec = call.spec
    hinted = (uuid.lower() for hint in INSTANCE_HINTS for uuid in spec.scheduler_hints.get(hint, ()))
    return list({*call.instances, *hinted, *(spec.instance_group.members if spec.instance_group else ())})


class Request:
    """The spec, what it demands, and which of its instances is being placed."""

    needs_both_sizes = False  # for a resize in place, as Placement counts it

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
        self.now = whereabouts.now
        self._table = table
        self._whereabouts = whereabouts
        self._members_on: dict[str, set[str]] = {}
        self._copies: dict[object, Request] = {}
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
        self._copies.clear()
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
        return {row: held.get(resource_class, 0) for row, held in self.own_holdings().items()}

    def own_holdings(self) -> dict[int, Mapping[str, int]]:
        if self.needs_both_sizes or self.instance_uuid not in self._whereabouts.reported:
            return {}
        rows = self._rows_listing(self.instance_uuid)
        return {row: held for row in rows if (held := self._table.reported_use(row, self.instance_uuid))}

    def _rows_listing(self, uuid: str) -> list[int]:
        row_of = self._table.row_of
        return [row_of[node] for node in self._whereabouts.reported.get(uuid, ()) if node in row_of]


class _RequestCopy(Request):
    """What can be changed is copied when it is first read; the rest is frozen."""

    def __init__(self, request: Request) -> None:
        self.demand, self.context = request.demand, request.context
        self.instance_uuid, self.index, self.now = request.instance_uuid, request.index, request.now
        self._table, self._whereabouts = request._table, request._whereabouts
        self._shared_spec, self._shared_members = request.spec, request.members_on
        self._copies, self.needs_both_sizes = {}, request.needs_both_sizes

    @cached_property
    def spec(self) -> RequestSpec:  # type: ignore[override]
        return copy.deepcopy(self._shared_spec)

    @cached_property
    def flavor(self) -> Flavor:  # type: ignore[override]
        return copy.deepcopy(self._shared_spec.flavor)

    @cached_property
    def image(self) -> Image:  # type: ignore[override]
        return copy.deepcopy(self._shared_spec.image)

    @cached_property
    def _members_on(self) -> dict[str, set[str]]:  # type: ignore[override]
        return {host: set(members) for host, members in self._shared_members.items()}

    def get_scheduler_hint(self, hint_name: str, default: Any = None) -> Any:
        return self._shared_spec.get_scheduler_hint(hint_name, default)


def own_request(request: Request, owner: object) -> Request:
    """The request for one plugin: nothing that it does to this reaches anyone else."""
    own = request._copies.get(owner)
    if own is None or (own.index, own.instance_uuid) != (request.index, request.instance_uuid):
        own = request._copies[owner] = _RequestCopy(request)
    return own
