"""Find a reservation's places by the real rules, and find them again when their hosts fail."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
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
from scheduler_daemon.fleet.reserved_rooms import instances_drawing, opened, parts_of_place
from scheduler_daemon.fleet.usage import part_usage
from scheduler_daemon.fleet.withheld import lasting_use
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidInput, NoValidHost
from scheduler_daemon.model.fields import derived_uuid
from scheduler_daemon.model.layout import SHARED, Layout, is_part
from scheduler_daemon.model.ledger import Claim, PlannedClaim
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.sharing import Place, Reservation
from scheduler_daemon.model.snapshot import FleetSnapshot
from scheduler_daemon.rules.request import DeadlineExceeded, Request

_PLACES_AT_ONCE = 32


class Revised(NamedTuple):
    reservation: Reservation
    checks: list[PlannedClaim]  # for the places that are new, with the limits that the store must check


def reserve(
    policy: Policy, view: PlanningView, reservation: Reservation, deadline: float = math.inf
) -> Revised:
    """Find all the places of a new reservation, or raise NoValidHost."""
    places = _Places(policy, view, reservation, deadline)
    taken, _ = places.still_held()  # by the instances of an earlier reservation of this name
    if others := {
        each.uuid for _, each in instances_drawing(view, reservation, Fleet(view).up) if not places.suit(each)
    }:
        raise InvalidInput(
            f"Instances of another size still draw on an earlier reservation {reservation.name!r}, such as"
            f" {min(others)}; choose another name"
        )
    claims = places.find([], missing) if (missing := reservation.count - len(taken)) else []
    return Revised(structs.replace(reservation, places=taken + _places_of(claims)), claims)


def revise(
    policy: Policy, view: PlanningView, reservation: Reservation, deadline: float = math.inf
) -> Revised:
    """Let places follow their instances, give up those that fail, and find what room and time allow."""
    places, claims = _Places(policy, view, reservation, deadline), list[PlannedClaim]()
    taken, idle = places.still_held()
    missing, group = reservation.count - len(taken) - len(idle), reservation.request.instance_group
    if missing and not taken and group and group.policy == "affinity":  # it may fit whole somewhere else
        with suppress(NoValidHost, DeadlineExceeded):
            claims = places.find([], reservation.count)
            idle, missing = _places_of(claims), 0
    step = _PLACES_AT_ONCE
    with suppress(DeadlineExceeded):
        while step := min(step, missing):
            try:
                found = places.find(idle, step)
            except NoValidHost:
                step //= 2
            else:
                claims, idle, missing = claims + found, idle + _places_of(found), missing - step
    is_same = Counter(map(repr, taken + idle)) == Counter(map(repr, reservation.places))
    return Revised(reservation if is_same else structs.replace(reservation, places=taken + idle), claims)


def _places_of(claims: Iterable[PlannedClaim]) -> list[Place]:
    return [Place.of(each.node, each.instance) for each in claims]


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
        self._sizes = [policy.demands.of(spec).total, *(each.resources for each in reservation.places)]
        self._inputs = DecisionInputs(
            Context(project_id=reservation.project_id), np.random.default_rng(), deadline
        )

    def find(self, idle: Sequence[Place], count: int) -> list[PlannedClaim]:
        """Find more places beside these. Only if nothing is free do they lie under preemptible instances."""
        view = opened(self._view, self._reservation)
        for number, each in enumerate(idle):
            self._assume(view, number, each)
        call = self._call([self._uuid(len(idle) + number) for number in range(count)])
        decision = place(self._policy, view.fork(), call, self._inputs)
        found = preempt(self._policy, view, call, self._inputs) if decision.failure else None
        if found and found.plan and _fit_shared_pools(view, found.plan.placements):
            decision = found
        if decision.failure:
            raise decision.failure
        assert decision.plan
        return decision.plan.placements

    def suit(self, instance: Instance) -> bool:
        return instance.resources in self._sizes

    def still_held(self) -> tuple[list[Place], list[Place]]:
        """Return the places that the reservation's instances are in, and the idle ones that still hold."""
        view, reservation, allowed = self._view, self._reservation, self._allowed()
        idle_on, taken = defaultdict[int, list[Place]](list), []
        for each in reservation.places:
            row = view.row_of.get(each.node)
            if row is not None and allowed[row] and parts_of_place(each, view.layouts[row]) is not None:
                idle_on[row].append(each)
        for row, instance in instances_drawing(view, reservation, allowed):
            if self.suit(instance):
                taken.append(Place.of(view.records[row].node, view.layouts[row].within(instance)))
                if own := idle_on[row]:
                    own.remove(max(own, key=partial(_overlap, view.layouts[row], taken[-1])))
        for row, own in idle_on.items():
            if own and self._is_too_full(row):
                own.pop()  # one at a time, since the next pass will look again
        idle = self._keeping_the_group([each for own in idle_on.values() for each in own])
        return taken[: reservation.count], idle[: max(reservation.count - len(taken), 0)]

    def _keeping_the_group(self, idle: list[Place]) -> list[Place]:
        """Leave out places that the group's other members, or a change of racks, have made useless."""
        if not self._spec.instance_group:
            return idle
        view, kept = self._view.fork(), list[Place]()
        request = Request(
            self._spec, self._policy.demands.of(self._spec), self._inputs.context, view, self._policy.settings
        )
        for each in idle:
            verdicts = (rule.passes(Fleet(view), request) for rule in self._policy.group_rules)
            if all(passes is None or passes[view.row_of[each.node]] for passes in verdicts):
                self._assume(view, len(kept), each)
                kept.append(each)
        return kept

    def _assume(self, view: PlanningView, number: int, held: Place) -> None:
        instance = held.instance(self._uuid(number), self._spec.group_uuid)
        view.assume(Claim(held.node, instance, parts=parts_of_place(held, view.layout_of(held.node)) or {}))

    def _allowed(self) -> Mask:
        """Return the rows that are in service, and that the request's lasting rules still pass."""
        spec = structs.replace(self._spec, instance_group=None)
        call = SelectCall(spec, [self._uuid(0)])
        return NodeSearch(self._policy, self._view, call, self._inputs).eligible

    def _is_too_full(self, row: int) -> bool:
        """A node can shrink, or report instances that nobody claimed room for."""
        view, fleet = self._view, Fleet(self._view, self._policy.ratio_keys)
        room, use = view.records[row].reserved.get(self._reservation.name), lasting_use(view, row)
        pools = room.held.keys() if room else set()
        limits = (
            {pool: most for pool, (_, most) in part_usage(fleet, row).items()}
            if any(map(is_part, pools))
            else {}
        )
        own = pools & view.inventories[row].keys() - view.provided_classes.keys()
        limits |= {name: fleet.pool(name).limit.item(row) for name in own}
        return any(use[pool] > limits[pool] for pool in pools & limits.keys())

    def _call(self, uuids: list[str]) -> SelectCall:
        return SelectCall(
            structs.replace(self._spec, num_instances=len(uuids)), uuids, return_alternates=False
        )

    def _uuid(self, what: object) -> str:
        return derived_uuid("place", f"{what} {self._reservation.name}")


def _overlap(layout: Layout, one: Place, other: Place) -> int:
    return (Counter(parts_of_place(one, layout)) & Counter(parts_of_place(other, layout))).total()


def _fit_shared_pools(view: PlanningView, claims: Sequence[PlannedClaim]) -> bool:
    """What a preemptible instance holds on a shared provider cannot be reserved as well."""
    use = Counter(view.shared_use)
    for each in claims:
        use.update(each.parts)
    return all(
        use[pool] <= each.limits[pool] for each in claims for pool in each.parts if pool.startswith(SHARED)
    )
