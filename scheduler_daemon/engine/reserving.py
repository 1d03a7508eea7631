"""Find a reservation's places by the real rules, and find them again when their hosts fail."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import structs

from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.preemption.node_search import NodeSearch
from scheduler_daemon.engine.preemption.search import preempt
from scheduler_daemon.engine.together import place
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.reserved_rooms import opened, parts_of_place, rows_holding
from scheduler_daemon.fleet.usage import part_usage
from scheduler_daemon.fleet.withheld import lasting_use
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import NoValidHost
from scheduler_daemon.model.fields import derived_uuid
from scheduler_daemon.model.layout import Layout, is_part
from scheduler_daemon.model.ledger import Claim, PlannedClaim
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.sharing import Place, Reservation
from scheduler_daemon.model.snapshot import FleetSnapshot


class Revised(NamedTuple):
    reservation: Reservation
    checks: list[PlannedClaim]  # for the places that are new, with the limits that the store must check


def reserve(
    policy: Policy, view: PlanningView, reservation: Reservation, deadline: float = math.inf
) -> Revised:
    """Find all the places of a new reservation, or raise NoValidHost."""
    claims = _Places(policy, view, reservation, deadline).find([], reservation.count)
    return Revised(
        structs.replace(reservation, places=[Place.of(each.node, each.instance) for each in claims]), claims
    )


def revise(
    policy: Policy, view: PlanningView, reservation: Reservation, deadline: float = math.inf
) -> Revised:
    """Let places follow their instances, give up those that fail, and find what is missing."""
    places, claims = _Places(policy, view, reservation, deadline), list[PlannedClaim]()
    taken, idle = places.still_held()
    missing = step = reservation.count - len(taken) - len(idle)
    while missing and step:  # as many as there is room for
        try:
            found = places.find(idle, min(step, missing))
        except NoValidHost:
            step //= 2
        else:
            claims, missing = claims + found, missing - len(found)
            idle += (Place.of(each.node, each.instance) for each in found)
    is_same = Counter(map(repr, taken + idle)) == Counter(map(repr, reservation.places))
    return Revised(reservation if is_same else structs.replace(reservation, places=taken + idle), claims)


def with_all_places(policy: Policy, snapshot: FleetSnapshot) -> FleetSnapshot:
    """Do for a fleet file's reservations what a daemon would."""
    for index in range(len(snapshot.reservations)):
        reservations = [*snapshot.reservations]
        if not reservations[index].has_ended(time.time()):
            view = OfflineFleet(snapshot).view(reservations[index].request.group_uuid)
            reservations[index] = revise(policy, view, reservations[index]).reservation
            snapshot = structs.replace(snapshot, reservations=reservations)
    return snapshot


class _Places:
    def __init__(self, policy: Policy, view: PlanningView, reservation: Reservation, deadline: float) -> None:
        self._policy, self._view, self._reservation, spec = policy, view, reservation, reservation.request
        if spec.instance_group and not spec.group_uuid:  # the places that it has must count as members
            spec = structs.replace(
                spec, instance_group=structs.replace(spec.instance_group, uuid=self._uuid("group"))
            )
        self._spec = spec
        self._inputs = DecisionInputs(
            Context(project_id=reservation.project_id), np.random.default_rng(), deadline
        )

    def find(self, idle: Sequence[Place], count: int) -> list[PlannedClaim]:
        """Find more places beside these. Only if nothing is free do they lie under preemptible instances."""
        view = opened(self._view, self._reservation)
        for number, each in enumerate(idle):
            instance = each.instance(self._uuid(number), self._spec.group_uuid)
            view.assume(
                Claim(each.node, instance, parts=parts_of_place(each, view.layout_of(each.node)) or {})
            )
        call = self._call([self._uuid(len(idle) + number) for number in range(count)])
        decision = place(self._policy, view.fork(), call, self._inputs)
        if decision.failure:
            decision = preempt(self._policy, view, call, self._inputs) or decision
        if decision.failure:
            raise decision.failure
        assert decision.plan
        return decision.plan.placements

    def still_held(self) -> tuple[list[Place], list[Place]]:
        """Return the places that the reservation's instances are in, and the idle ones that still hold."""
        view, reservation, allowed = self._view, self._reservation, self._allowed()
        sizes = [each.resources for each in reservation.places] + [self._policy.demands.of(self._spec).total]
        taken, idle = [], []
        for row in sorted({*rows_holding(view, reservation), *self._rows_drawing()}):
            if not allowed[row]:
                continue
            node, layout = view.records[row].node, view.layouts[row]
            own = [
                each
                for each in reservation.places
                if each.node == node and parts_of_place(each, layout) is not None
            ]
            for instance in view.instances(row).values():
                if (instance.reservation, instance.project_id) == (
                    reservation.name,
                    reservation.project_id,
                ) and instance.resources in sizes:
                    taken.append(Place.of(node, layout.within(instance)))
                    if own:
                        own.remove(max(own, key=partial(_overlap, layout, taken[-1])))
            idle += own[:-1] if own and self._is_too_full(row) else own
        return taken[: reservation.count], idle[: max(reservation.count - len(taken), 0)]

    def _allowed(self) -> Mask:
        """Return the rows that are in service, and that the request's lasting rules still pass."""
        spec = structs.replace(self._spec, instance_group=None)
        call = SelectCall(spec, [self._uuid(0)])
        return NodeSearch(self._policy, self._view, call, self._inputs).eligible

    def _rows_drawing(self) -> list[int]:
        view = self._view
        reported = view.cache.column(
            "drawing",
            lambda at: np.array(
                [b'"reservation"' in view.records[row].instances for row in np.arange(len(view))[at]], bool
            ),
        )
        claimed = (each.node for each in view.claims.values() if each.instance.reservation)
        rows: list[int] = (reported | Fleet(view).is_node(claimed)).nonzero()[0].tolist()
        return rows

    def _is_too_full(self, row: int) -> bool:
        """A node can shrink, or report instances that nobody claimed room for."""
        view, fleet, use = (
            self._view,
            Fleet(self._view, self._policy.ratio_keys),
            lasting_use(self._view, row),
        )
        parts = {pool: most for pool, (_, most) in part_usage(fleet, row).items()}
        for pool in view.records[row].reserved[self._reservation.name].held:
            if is_part(pool):
                most = parts.get(pool, math.inf)
            else:
                most = (
                    fleet.pool(pool).limit[row]
                    if pool in view.inventories[row] and pool not in view.provided_classes
                    else math.inf
                )
            if use[pool] > most:
                return True
        return False

    def _call(self, uuids: list[str]) -> SelectCall:
        return SelectCall(
            structs.replace(self._spec, num_instances=len(uuids)), uuids, return_alternates=False
        )

    def _uuid(self, what: object) -> str:
        return derived_uuid("place", f"{what} {self._reservation.name}")


def _overlap(layout: Layout, one: Place, other: Place) -> int:
    return (Counter(parts_of_place(one, layout)) & Counter(parts_of_place(other, layout))).total()
