import logging
import time
from contextlib import suppress

from scheduler_daemon.engine.reserving import revise
from scheduler_daemon.fleet.reserved_rooms import rooms_of, rows_holding
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.errors import InvalidRequest, SchedulerBusy
from scheduler_daemon.model.request import RequestSpec, SelectCall
from scheduler_daemon.model.sharing import Reservation
from scheduler_daemon.service.policy_reloader import PolicyReloader
from scheduler_daemon.service.shared_mirror import SharedMirror
from scheduler_daemon.store.claims import ClaimRefused
from scheduler_daemon.store.durability import saving
from scheduler_daemon.store.feed import Lookup
from scheduler_daemon.store.reservations import delete_reservation, write_reservation

LOG = logging.getLogger(__name__)

KEEP_SECONDS = 1.0
_SEARCH_SECONDS = 1  # requests wait meanwhile
_SHARE_OF_TIME = 0.1


class ReservationKeeper:
    """Each daemon has a keeper, which ends reservations on time and finds their places again."""

    def __init__(self, mirror: SharedMirror, policies: PolicyReloader) -> None:
        self._mirror, self._policies = mirror, policies
        self._rests_until = 0.0

    def keep(self) -> None:
        if (started := time.monotonic()) < self._rests_until:
            return
        for reservation in [*self._mirror.table.reservations.values()]:
            with suppress(ClaimRefused, SchedulerBusy, InvalidRequest):  # it is looked at again soon
                self._keep(reservation.name, reservation.request)
        self._rests_until = started + (time.monotonic() - started) / _SHARE_OF_TIME

    def _keep(self, name: str, spec: RequestSpec) -> None:
        store, policy, deadline = (
            self._mirror.store,
            self._policies.current(),
            time.monotonic() + _SEARCH_SECONDS,
        )
        lookup = Lookup(SelectCall(spec).mentioned_instances(), spec.group_uuid)
        with self._mirror.caught_up(policy, lookup, deadline) as turn:
            if not (old := turn.view.reservations.get(name)) or self._mirror.reader.silence_is_uncertain:
                return
            if not old.has_ended(turn.view.locations.now):
                new, checks = revise(policy, turn.view, old, deadline)
                if new != old or not _is_counted(turn.view, new):
                    write_reservation(store, turn.view, old, new, checks)
                    _log_change(old, new, len(checks))
                return
        with saving(store):
            delete_reservation(store, old)
        LOG.info("The reservation %r has ended", name)


def _is_counted(table: FleetTable, reservation: Reservation) -> bool:
    """A node that Redis lost and that has reported again has no reserved room yet."""
    stored = {
        table.records[row].node: table.records[row].reserved[reservation.name].held
        for row in rows_holding(table, reservation)
    }
    return stored == {node: room.held for node, room in rooms_of(reservation, table.layout_of).items()}


def _log_change(old: Reservation, new: Reservation, found: int) -> None:
    if found:
        LOG.info("Found %d places for the reservation %r", found, new.name)
    if len(new.places) < len(old.places):
        LOG.warning("The reservation %r holds only %d of its %d places", new.name, len(new.places), new.count)
