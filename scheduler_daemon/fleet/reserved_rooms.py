from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from scheduler_daemon.fleet.column_cache import Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet, in_service
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.fleet.withheld import idle_room, occupants_of
from scheduler_daemon.model.layout import SHARED, Layout, holdings
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.sharing import Place, Reservation, ReservedRoom


def rooms_of(reservation: Reservation, layout_of: Callable[[str], Layout | None]) -> dict[str, ReservedRoom]:
    """Add up a reservation's places by node, less any that its node no longer has."""
    held = defaultdict[str, Counter[str]](Counter)
    for place in reservation.places:
        if (parts := parts_of_place(place, layout_of(place.node))) is not None:
            held[place.node].update(holdings(place.resources, parts))
    return {node: ReservedRoom(reservation.project_id, dict(+each)) for node, each in held.items()}


def parts_of_place(place: Place, layout: Layout | None) -> dict[str, int] | None:
    """Return what `Layout.parts_of` does, or None if the node is gone or has lost those parts."""
    try:
        return layout.parts_of(place.instance("")) if layout else None
    except ValueError:
        return None


def rows_holding(table: FleetTable, reservation: Reservation) -> list[int]:
    rows = {table.row_of.get(each.node) for each in reservation.places}
    return [row for row in rows if row is not None and reservation.name in table.records[row].reserved]


def free_places(table: FleetTable, reservation: Reservation, size: Mapping[str, int]) -> dict[int, int]:
    """Return by row how many instances of this size the reservation's idle room would hold."""
    counts = {}
    for row in rows_holding(table, reservation):
        room = table.records[row].reserved[reservation.name]
        idle = idle_room(reservation.name, room, occupants_of(table, row))
        counts[row] = min(
            (idle[name] // amount for name, amount in size.items() if name in room.held), default=0
        )
    return {row: count for row, count in counts.items() if count}


def opened(view: PlanningView, reservation: Reservation) -> PlanningView:
    """Return a view in which this reservation's idle room is free."""
    fork = view.fork()
    for row in rows_holding(view, reservation):
        fork.set_reserved(
            row, {name: room for name, room in view.records[row].reserved.items() if name != reservation.name}
        )
    return fork


def lent(view: PlanningView) -> PlanningView:
    """Return a view in which all idle reserved room is free, except that in shared pools."""
    fork = view.fork()
    for row in {row for each in view.reservations.values() for row in rows_holding(view, each)}:
        rooms = view.records[row].reserved
        fork.set_reserved(row, {name: _in_shared_pools(room) for name, room in rooms.items()})
    return fork


def _in_shared_pools(room: ReservedRoom) -> ReservedRoom:
    return ReservedRoom(
        room.project_id, {pool: amount for pool, amount in room.held.items() if pool.startswith(SHARED)}
    )


def places_in_service(table: FleetTable, reservation: Reservation) -> list[Place]:
    usable, row_of = in_service(Fleet(table)), table.row_of
    return [each for each in reservation.places if each.node in row_of and usable[row_of[each.node]]]


def lost_places(table: FleetTable) -> dict[str, int]:
    """Count by reservation the places that it lacks, or that are on hosts out of service."""
    return {
        name: each.count - len(places_in_service(table, each)) for name, each in table.reservations.items()
    }


def instances_drawing(
    table: FleetTable, reservation: Reservation, among: Mask
) -> Iterator[tuple[int, Instance]]:
    """Yield with its row each instance on these nodes that draws on the reservation."""

    def names_any(at: Rows | slice) -> Mask:
        return np.array(
            [b'"reservation"' in table.records[row].instances for row in np.arange(len(table))[at]], bool
        )

    claimed = Fleet(table).is_node(each.node for each in table.claims.values() if each.instance.reservation)
    for row in (among & (table.cache.column("drawing", names_any) | claimed)).nonzero()[0].tolist():
        for each in table.instances(row).values():
            if (each.reservation, each.project_id) == (reservation.name, reservation.project_id):
                yield row, each
