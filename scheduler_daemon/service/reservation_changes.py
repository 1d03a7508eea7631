"""Daemons claim while an operator changes a reservation, so each change is tried until it holds."""

from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.reserving import reserve, revise
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.reserved_rooms import opened
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.sharing import Reservation
from scheduler_daemon.service.attempts import Attempts
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.durability import saving
from scheduler_daemon.store.feed import FeedReader, Lookup
from scheduler_daemon.store.mirror import StoreMirror
from scheduler_daemon.store.reservations import delete_reservation, read_reservations, write_reservation

_SECONDS = 60


def create_reservation(store: Store, policy: Policy, wanted: Reservation) -> Reservation:
    """Hold all of its places and return it with them, or raise NoValidHost and hold none."""
    reader, attempts = FeedReader(store, StoreMirror), Attempts(_SECONDS, None)
    with saving(store):
        for attempt in attempts:
            with attempt:
                locations = reader.catch_up(_lookup(wanted))
                if (old := reader.copy.reservations.get(wanted.name)) and not old.has_ended(locations.now):
                    raise InvalidInput(f"The reservation {wanted.name!r} exists; delete it first")
                view = PlanningView(reader.copy, locations)
                made, checks = reserve(policy, opened(view, old) if old else view, wanted, attempts.deadline)
                write_reservation(store, view, old, made, checks)
    return made


def end_reservation(store: Store, name: str) -> None:
    with saving(store):
        for attempt in Attempts(_SECONDS, None):
            with attempt:
                stored = {each.name: each for each in read_reservations(store)}
                if name not in stored:
                    raise InvalidInput(f"There is no reservation {name!r}{suggestion(name, stored)}")
                delete_reservation(store, stored[name])


def find_missing_places(store: Store, policy: Policy, name: str) -> int:
    """Do now what a daemon soon would, and return how many of the reservation's places are still lost."""
    reader, attempts, lost = FeedReader(store, StoreMirror), Attempts(_SECONDS, None), 0
    for attempt in attempts:
        with attempt:
            reader.catch_up()
            if old := reader.copy.reservations.get(name):
                locations = reader.catch_up(_lookup(old))
                view = PlanningView(reader.copy, locations)
                new, checks = revise(policy, view, old, attempts.deadline)
                write_reservation(store, view, old, new, checks)
                lost = new.count - len(new.places)
    return lost


def _lookup(reservation: Reservation) -> Lookup:
    return Lookup(SelectCall(reservation.request).mentioned_instances(), reservation.request.group_uuid)
