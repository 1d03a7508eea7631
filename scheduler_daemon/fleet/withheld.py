"""Reservations and evictions change how full a node is for the next request.

Two sums must stay within each pool's limit. One is all that will be on the node once victims have stopped.
The other is its lasting instances plus the reserved room that is idle. Rules see the larger of the two, so
preemptible instances and reservations overlap. `withheld.lua` has the same sums for the claim.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from scheduler_daemon.fleet.table import NOTHING, FleetTable, Record, add_amounts, decode_listings
from scheduler_daemon.model.layout import SHARED, holdings, is_part
from scheduler_daemon.model.ledger import ListedInstance
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.sharing import ReservedRoom


class Occupant(NamedTuple):
    """An occupant is an instance that one node reports, or that is claimed there, or both."""

    held: Counter[str]  # by pool
    resources: Mapping[str, int]
    preemptible: bool
    project_id: str
    reservation: str


def occupants_of(table: FleetTable, row: int) -> dict[str, Occupant]:
    found: dict[str, Occupant] = {}
    holders: list[tuple[ListedInstance | Instance, Mapping[str, int]]] = [
        (each, each.parts) for each in decode_listings(table.records[row].instances)
    ]
    holders += ((claim.instance, claim.parts) for claim in table.claims_on(row))
    for each, parts in holders:
        held = Counter(holdings(each.resources, parts))
        new = Occupant(held, each.resources, bool(each.preemptible), each.project_id, each.reservation)
        if old := found.get(each.uuid):
            new = Occupant(
                old.held | held,
                Counter(old.resources) | Counter(new.resources),
                old.preemptible and new.preemptible,
                new.project_id or old.project_id,
                new.reservation or old.reservation,
            )
        found[each.uuid] = new
    return found


def drawing_on(name: str, project_id: str, occupants: Mapping[str, Occupant]) -> dict[str, Occupant]:
    return {
        uuid: each
        for uuid, each in occupants.items()
        if (each.reservation, each.project_id) == (name, project_id)
    }


def total_held(occupants: Iterable[Occupant]) -> Counter[str]:
    total = Counter[str]()
    for each in occupants:
        total.update(each.held)
    return total


def idle_room(name: str, room: ReservedRoom, occupants: Mapping[str, Occupant]) -> Counter[str]:
    return Counter(room.held) - total_held(drawing_on(name, room.project_id, occupants).values())


def lasting_use(table: FleetTable, row: int) -> Counter[str]:
    """Return by pool what the node's lasting instances hold, with its idle reserved room."""
    occupants = occupants_of(table, row)
    use = total_held(each for each in occupants.values() if not each.preemptible)
    for name, room in table.records[row].reserved.items():
        use.update(idle_room(name, room, occupants))
    return use


def with_withheld(table: FleetTable, row: int) -> Record | None:
    """Return the node's record with its totals adjusted anew, or None if they are right as they are."""
    record = table.records[row]
    is_evicting = table.victims and any(claim.evict for claim in table.claims_on(row))
    withheld = _withheld(table, row) if record.reserved or is_evicting else NOTHING
    if withheld == record.withheld:
        return None
    change = add_amounts(dict(withheld), record.withheld.items(), -1).items()
    return replace(
        record,
        withheld=withheld,
        pending=add_amounts(dict(record.pending), (each for each in change if not is_part(each[0]))),
        parts=add_amounts(dict(record.parts), (each for each in change if is_part(each[0]))),
    )


def _withheld(table: FleetTable, row: int) -> dict[str, int]:
    occupants, idle = occupants_of(table, row), Counter[str]()
    for name, room in table.records[row].reserved.items():
        idle.update(idle_room(name, room, occupants))
    borrowing = total_held(each for each in occupants.values() if each.preemptible)
    twice = _counted_twice(table, row, occupants)
    amounts = {
        # A shared pool is summed over nodes, so nothing overlaps there.
        pool: idle[pool] if pool.startswith(SHARED) else max(idle[pool] - borrowing[pool], -twice[pool])
        for pool in idle.keys() | twice.keys()
    }
    return {pool: amount for pool, amount in amounts.items() if amount}


def _counted_twice(table: FleetTable, row: int, occupants: Mapping[str, Occupant]) -> Counter[str]:
    """Return what claims and their victims both count, though only one of them will stay."""
    claimed: dict[Collection[str], Counter[str]] = {}  # a request's claims on one node have the same victims
    for claim in table.claims_on(row):
        if claim.evict:
            claimed.setdefault(tuple(claim.evict), Counter()).update(table.beyond_report(claim))
    twice = Counter[str]()
    for victims, held in claimed.items():
        twice.update(held & total_held(occupants[uuid] for uuid in victims if uuid in occupants))
    return twice
