"""A view is the fleet with one plan's assumptions. It is thrown away, so nothing is ever undone."""

import copy
import itertools
from collections import ChainMap
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from scheduler_daemon.fleet.column_cache import Aspect, Column, ColumnCache, Mask
from scheduler_daemon.fleet.group_members import GroupMembers
from scheduler_daemon.fleet.table import NOTHING, FleetTable, Record, add_amounts, decode_listings
from scheduler_daemon.fleet.withheld import with_withheld
from scheduler_daemon.model.layout import SHARED, holdings, is_part
from scheduler_daemon.model.ledger import INSTANCE_POOL, Claim, InstanceLocations
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.model.sharing import ReservedRoom, Victim

_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_UNUSED = {
    **dict.fromkeys(("reported", "pending", "parts", "reserved", "withheld"), NOTHING),
    "instances": b"[]",
    "claims": 0,
    "num_io_ops": 0,
    "disk_available_least": 2**40,
}


class PlanningView(FleetTable):
    """Reads pass through to `base` until the first change. The base must not change meanwhile."""

    def __init__(self, base: FleetTable, locations: InstanceLocations) -> None:
        vars(self).update(vars(base))
        self._base, self._known, self.locations = base, locations, locations
        self.mirror: FleetTable = base.mirror if isinstance(base, PlanningView) else base  # under all views
        self._claimed_on = {}
        self._groups: dict[str | None, GroupMembers] = {}
        self._joined: dict[str | None, set[str]] = {}  # by group, the members that this view has added

    def fork(self) -> "PlanningView":
        """Return a view on top of this one, for a search that may backtrack."""
        return PlanningView(self, self.locations)

    def assume(self, claim: Claim) -> None:
        """Count a claim in place of any that its instance has. One that moves holds both its ends."""
        self.release(uuid := claim.instance.uuid)
        self._count_claim(claim, 1)
        self.claims[uuid] = claim
        self._claimed_on.setdefault(claim.node, set()).add(uuid)
        self._update_groups(uuid, joins=claim)
        if claim.evict:
            self.victims = self.victims | dict.fromkeys(claim.evict, Victim(claim.node))
        self._adjust_totals(self.row_of.get(claim.node))

    def assume_running(self, claim: Claim) -> None:
        """Count an instance as if its node had built it and reported it."""
        row, uuid = self.row_of[claim.node], claim.instance.uuid
        listed = {**msgspec.to_builtins(claim.instance), "parts": claim.parts}
        packed = msgspec.json.encode([*_decode_items(self.records[row].instances), listed])
        self._count(row, "reported", holdings(claim.instance.resources, claim.parts), 1, instances=packed)
        self._reported_on[uuid] = [claim.node, *self.locations.reported.get(uuid, ())]
        self._update_groups(uuid, joins=claim)
        self._adjust_totals(row)

    def assume_many(self, resources: Mapping[str, int], counts: Column) -> "PlanningView":
        """Return a view for reading, in which each row's totals have that many more claims of this size."""
        return _LoadedView(self, resources, counts)

    def emptied(self, hosts: Mask) -> "PlanningView":
        """Return a view for reading, in which these hosts and all shared providers hold nothing."""
        empty, has_shared = self.fork(), any(each.providers for each in self.aggregates.values())
        empty.records, empty.claims, empty.shared_use = [*self.records], {}, {}
        empty.cache = ColumnCache(self.cache, inherits=False)
        # Any host may be using a shared provider without naming it.
        for row in range(len(self)) if has_shared else hosts.nonzero()[0].tolist():
            empty.records[row] = replace(self.records[row], **_UNUSED)
        return empty

    def release(self, uuid: str) -> None:
        """Drop an instance's claim, if it has one."""
        if claim := self.claims.get(uuid):
            self._count_claim(claim, -1)
            del self.claims[uuid]
            self._update_groups(uuid)
            self._adjust_totals(row := self.row_of.get(claim.node))
            if claim.evict and row is not None:
                spared = {*claim.evict}.difference(*(each.evict for each in self.claims_on(row)))
                self.victims = {
                    key: each for key, each in self.victims.items() if each.final or key not in spared
                }

    def set_reserved(self, row: int, rooms: Mapping[str, ReservedRoom]) -> None:
        """Count only these reservations on a node."""
        self._detach()
        self.records[row] = replace(self.records[row], reserved=rooms)
        self._adjust_totals(row)

    def evict(self, uuid: str, only: Collection[int] | None = None) -> None:
        """Drop an instance's claim, and take it off the nodes that report it, or `only` off these rows."""
        self.release(uuid)
        rows = self.rows_reporting(uuid)
        kept = [] if only is None else [self.records[row].node for row in rows if row not in only]
        for row in rows if only is None else only:
            packed = self.records[row].instances
            items = zip(_decode_items(packed), decode_listings(packed), strict=True)
            others = msgspec.json.encode([item for item, each in items if each.uuid != uuid])
            self._count(row, "reported", self.reported_use(row, uuid) or {}, -1, instances=others)
            self._adjust_totals(row)
        if kept or uuid in self._known.reported:
            self._detach()
            self._reported_on[uuid] = kept
        elif uuid in self.locations.reported:
            del self._reported_on[uuid]
        self._update_groups(uuid)

    def rows_reporting(self, uuid: str) -> list[int]:
        return [self.row_of[node] for node in self.locations.reported.get(uuid, ()) if node in self.row_of]

    def nodes_of(self, uuid: str) -> list[Record]:
        """Return where an instance is claimed, then reported, latest first. Live nodes outrank dead ones."""
        listed = [self.records[row] for row in self.rows_reporting(uuid)]
        records = [each for each in listed if each.is_alive] or listed
        if (claim := self.claims.get(uuid)) and claim.node in self.row_of:
            return [self.records[self.row_of[claim.node]], *records]
        return records

    def members(self, spec: RequestSpec, default_zone: str) -> GroupMembers:
        """Return where the members of a request's group are. Later changes of this view show there."""
        assert spec.instance_group
        if (members := self._groups.get(key := spec.group_uuid)) is None:
            members = self._groups[key] = GroupMembers(self, spec.instance_group, default_zone)
            for uuid in {*spec.instance_group.members, *self.locations.members, *self._joiners(key)}:
                members.update(uuid, self.nodes_of(uuid))
        return members

    def _joiners(self, group: str | None) -> set[str]:
        inherited = self._base._joiners(group) if group and isinstance(self._base, PlanningView) else set()
        return inherited | self._joined.get(group, set())

    def _update_groups(self, uuid: str, joins: Claim | None = None) -> None:
        # A group with no UUID goes under None. It lasts for one request, so forks do not inherit it.
        if joins and joins.instance.group:
            self._joined.setdefault(joins.instance.group, set()).add(uuid)
        for key, members in self._groups.items():
            if uuid in members or (joins and joins.instance.group == key):
                members.update(uuid, self.nodes_of(uuid))

    def _claimed(self, node: str) -> Iterable[str]:
        return itertools.chain(self._base._claimed(node), super()._claimed(node))

    def _count_claim(self, claim: Claim, sign: int) -> None:
        self._detach()
        if (row := self.row_of.get(claim.node)) is not None:
            self._count(
                row, "pending", self.beyond_report(claim), sign, claims=self.records[row].claims + sign
            )

    def _count(self, row: int, totals: str, held: Mapping[str, int], sign: int, **fields: Any) -> None:
        self._detach()
        record, parts = self.records[row], [each for each in held.items() if is_part(each[0])]
        own = (each for each in held.items() if not is_part(each[0]))
        fields[totals] = add_amounts(dict(getattr(record, totals)), own, sign)
        if parts:
            fields["parts"] = add_amounts(dict(record.parts), parts, sign)
            add_amounts(self.shared_use, (each for each in parts if each[0].startswith(SHARED)), sign)
        self.records[row] = replace(record, **fields)
        self.cache.note_change(row, Aspect.USE)

    def _adjust_totals(self, row: int | None) -> None:
        if row is not None and (record := with_withheld(self, row)):
            for withheld, sign in ((self.records[row].withheld, -1), (record.withheld, 1)):
                add_amounts(
                    self.shared_use, (each for each in withheld.items() if each[0].startswith(SHARED)), sign
                )
            self.records[row] = record
            self.cache.note_change(row, Aspect.USE)

    def _detach(self) -> None:
        """Stop sharing with the base. Records are frozen, so only their list is copied."""
        if self.cache is self._base.cache:
            self.records, self.claims, self.shared_use = [*self.records], {**self.claims}, {**self.shared_use}
            self.cache = ColumnCache(self.cache)
            self._reported_on: dict[str, Sequence[str]] = {}
            reported: Any = self.locations.reported
            self.locations = replace(self.locations, reported=ChainMap(self._reported_on, reported))


class _LoadedView(PlanningView):
    """Its claims exist only as totals, so only a rule that guarantees `PER_HOST` may judge it."""

    _base: PlanningView

    def __init__(self, base: PlanningView, resources: Mapping[str, int], counts: Column) -> None:
        super().__init__(base, base.locations)
        self.cache, self._counts = ColumnCache(base.cache, inherits=False), counts
        held = {**resources, INSTANCE_POOL: 1}
        self._added: dict[Hashable, int] = {
            (kind, name): held[name] for kind in ("pending", "used") for name in held
        }
        self._added["claims"] = 1

    def members(self, spec: RequestSpec, default_zone: str) -> GroupMembers:
        members = copy.copy(self._base.members(spec, default_zone))
        members.counts = members.counts + self._counts
        return members

    def _from_records(self, key: Hashable, *arguments: Any, **named: Any) -> Column:
        column = self._base._from_records(key, *arguments, **named)
        if key not in self._added:
            return column
        return self.cache.column(key, lambda rows: column[rows] + self._added[key] * self._counts[rows])
