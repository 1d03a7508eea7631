from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from scheduler_daemon.fleet.reserved_rooms import rooms_of
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.layout import Layout
from scheduler_daemon.model.ledger import PlannedClaim
from scheduler_daemon.model.sharing import Reservation, ReservedRoom
from scheduler_daemon.store.claims import ClaimRefused
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.mirror import decode_reservation


class ReservationWrite(Struct, omit_defaults=True):
    name: str
    packed: str | None = None  # without it, the reservation is deleted
    rooms: dict[str, ReservedRoom] = {}  # by node

    @classmethod
    def of(cls, reservation: Reservation, layout_of: Callable[[str], Layout | None]) -> Self:
        packed = msgspec.json.encode(reservation, order="deterministic").decode()
        return cls(reservation.name, packed, rooms_of(reservation, layout_of))


class _Reply(NamedTuple):
    refusal: str = ""
    node: str = ""


def read_reservations(store: Store) -> list[Reservation]:
    return [decode_reservation(packed) for _, packed in sorted(store.scan("reservations").items())]


def write_reservation(
    store: Store, table: FleetTable, old: Reservation | None, new: Reservation, checks: Iterable[PlannedClaim]
) -> None:
    """Put `new` in the place of `old`, or raise ClaimRefused. `checks` have the limits of its new places."""
    limits = defaultdict[tuple[str, str], dict[str, int]](dict)
    for each in checks:
        limits[each.node, each.shape].update(each.limits)
    placements = [{"node": node, "shape": shape, "limits": most} for (node, shape), most in limits.items()]
    redefines = not old or replace(old, places=new.places) != new
    _run(
        store,
        old,
        ReservationWrite.of(new, table.layout_of),
        placements=placements,
        aggregates_version=table.aggregates_version,
        redefines=redefines,
    )


def delete_reservation(store: Store, reservation: Reservation) -> None:
    """Delete the reservation, or raise ClaimRefused if it has changed."""
    _run(store, reservation, ReservationWrite(reservation.name), placements=[], redefines=True)


def _run(store: Store, old: Reservation | None, write: ReservationWrite, **arguments: object) -> None:
    # The stored text is compared, since another release may have encoded the same reservation differently.
    stored = store.get("reservations", write.name)
    if old != (decode_reservation(stored) if stored else None):
        raise ClaimRefused("reservation changed", repr(write.name))
    reply = store.run("reserve", _Reply, write=write, replaces=stored, **arguments)
    if reply.refusal:
        raise ClaimRefused(reply.refusal, reply.node and repr(reply.node))
