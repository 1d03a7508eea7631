from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

import numpy as np
from msgspec import Struct

from scheduler_daemon.analysis.capacity import Progress
from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.evacuation import evacuate, largest_first, one_by_one
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.moves.stuck import Stuck, stuck, uuids_of, why_not
from scheduler_daemon.analysis.moves.units import Unit
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.rules.rule import Guarantee

_STEPS = 500


class Failure(Struct, frozen=True):
    name: str
    stuck: list[Stuck]


def failure_domains(table: FleetTable, key: str | None, default_zone: str) -> dict[str, list[int]]:
    """Return the rows of each host, or of each value of an aggregate key."""
    domains = defaultdict(list)
    for row, record in enumerate(table.records):
        for name in table.memberships[row].domains(key, default_zone) if key else [record.host]:
            domains[name].append(row)
    return dict(domains)


def failover(planner: Planner, domains: Mapping[str, Collection[int]], progress: Progress) -> list[Failure]:
    """Return the domains whose instances could not all restart elsewhere. No others move for them."""
    failures, room = [], _SpareRoom(planner)
    for name, rows in domains.items():
        if left := _stuck_without(planner, rows, room):
            failures.append(Failure(name, left))
        progress(1)
    return failures


class _SpareRoom:
    """An instance that more hosts accept than there are instances to restart will find one untouched."""

    def __init__(self, planner: Planner) -> None:
        self._start = Draft(planner)
        self._accepting: dict[Hashable, int] = {}  # hosts, by kind of unit
        names = [record.host for record in planner.view.records]
        self._host_numbers = np.unique(names, return_inverse=True)[1]

    def hosts_for(self, unit: Unit) -> int:
        """Count the hosts that accept a unit whatever goes to the others; 0 if that cannot be told."""
        if unit.kind not in self._accepting:
            self._accepting[unit.kind] = self._count(unit)
        return self._accepting[unit.kind]

    def _count(self, unit: Unit) -> int:
        start, (spec, *others) = self._start, unit.specs
        shares = unit.resources.keys() & start.view.provided_classes
        if others or shares or spec.instance_group or spec.scheduler_hints or unit.kind == spec.instance_uuid:
            return 0
        funnel, hosts = start.judge(spec, ~start.fleet.mask_of([]))
        rules = [step.rule for step in funnel.steps.values()]
        if not all(Guarantee.PER_HOST in rule.guarantees(hosts.request) for rule in rules):
            return 0
        return int(np.count_nonzero(np.bincount(self._host_numbers[funnel.left])))


def _stuck_without(planner: Planner, rows: Collection[int], room: _SpareRoom) -> list[Stuck]:
    start = Draft(planner)
    among, everything = ~start.fleet.mask_of(rows), [each for row in rows for each in planner.units_on(row)]
    units = [each for each in everything if not each.obstacle]
    left = [
        each
        for unit in everything
        if unit.obstacle
        for each in stuck(uuids_of(unit), unit.obstacle, impossible=True)
    ]
    doubtful = [each for each in units if room.hosts_for(each) < len(rows) + len(units)]
    if not one_by_one(start, largest_first(doubtful), among).stuck:
        return left
    after, without_room, is_exhaustive = evacuate(start, units, among, _STEPS)
    is_exhaustive = is_exhaustive and not any(map(start.is_tied, units))
    for unit in without_room:
        if start.is_tied(unit):
            left += stuck(uuids_of(unit), why_not(after, unit, among), impossible=False)
        elif start.targets(unit, among).any():
            reason = f"it fits alone, but not with the others: then, {why_not(after, unit, among)}"
            left += stuck(uuids_of(unit), reason, impossible=is_exhaustive)
        else:
            left += stuck(uuids_of(unit), why_not(start, unit, among), impossible=True)
    return left
