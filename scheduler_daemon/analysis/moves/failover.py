from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec import Struct

from scheduler_daemon.analysis.capacity import Progress
from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.evacuation import evacuate, largest_first, one_by_one
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.moves.stuck import Stuck, stuck, uuids_of, why_not
from scheduler_daemon.fleet.table import FleetTable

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
    failures = []
    for name, rows in domains.items():
        if left := _stuck_without(planner, rows):
            failures.append(Failure(name, left))
        progress(1)
    return failures


def _stuck_without(planner: Planner, rows: Collection[int]) -> list[Stuck]:
    start = Draft(planner)
    among, everything = ~start.fleet.mask_of(rows), [each for row in rows for each in planner.units_on(row)]
    units = [each for each in everything if not each.obstacle]
    left = [
        each
        for unit in everything
        if unit.obstacle
        for each in stuck(uuids_of(unit), unit.obstacle, impossible=True)
    ]
    if not one_by_one(start, largest_first(units), among).stuck:
        return left
    after, without_room, is_exhaustive = evacuate(start, units, among, _STEPS)
    for unit in without_room:
        if start.targets(unit, among).any():
            reason = f"it fits alone, but not with the others: then, {why_not(after, unit, among)}"
            left += stuck(uuids_of(unit), reason, impossible=is_exhaustive)
        else:
            left += stuck(uuids_of(unit), why_not(start, unit, among), impossible=True)
    return left
