"""The daemon, `explain` and `simulate` all decide here."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from msgspec import structs

from scheduler_daemon.engine.decision import Decision, DecisionInputs
from scheduler_daemon.engine.owners import draw_on, owners_of, past_a_limit, reservation_for
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.preemption.search import preempt
from scheduler_daemon.engine.together import place
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.reserved_rooms import free_places, lent, opened, rows_holding
from scheduler_daemon.fleet.withheld import occupants_of
from scheduler_daemon.model.errors import NoValidHost, SchedulerBusy
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.sharing import Reservation


def decide(policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs) -> Decision:
    """Place every instance of the call, or none. The view may be left with some of the plan's assumptions."""
    inputs = dataclasses.replace(inputs, owners=owners_of(policy, view, call, inputs.context))
    if call.spec.is_rebuild:
        return place(policy, view, call, inputs)
    reservation = reservation_for(view, inputs.owners)
    may_borrow = bool(view.reservations) and all(each.preemptible for each in inputs.owners.values())
    if not (reservation or may_borrow or call.spec.preempt or view.locations.quotas):
        return place(policy, view, call, inputs)
    draw = draw_on(policy, view, reservation) if reservation else None
    ways = _ways_to_place(policy, view, call, inputs, reservation, may_borrow=may_borrow)
    decision = next(ways)  # even past a limit, since `explain` shows its hosts
    if not (refusal := past_a_limit(view, _at_least(policy, call, inputs), draw)):
        while decision.failure and (further := next(ways, None)):
            decision = further
    if decision.plan and not refusal:  # only now are its devices and its kind of CPU known
        refusal = past_a_limit(
            view, (each.instance for each in decision.plan.placements if not each.renews), draw
        )
        decision.plan = structs.replace(decision.plan, draw=draw)
    if refusal:
        return Decision(decision.resources, failure=refusal, explanation=decision.explanation)
    if reservation and isinstance(decision.failure, NoValidHost):
        decision.failure = _why_not_drawn(view, call, reservation, decision.failure)
    return decision


def _at_least(policy: Policy, call: SelectCall, inputs: DecisionInputs) -> Iterator[Instance]:
    """Yield the new claims' instances, with only what they would hold on any host."""
    demand = policy.demands.of(call.spec)
    certain = {
        name: amount for name, amount in demand.total.items() if not (demand.without_pcpu and name == "PCPU")
    }
    for uuid, owner in inputs.owners.items():
        if uuid not in inputs.renewing and uuid not in inputs.running:
            yield structs.replace(Instance(uuid, certain), **owner._asdict())


def _ways_to_place(
    policy: Policy,
    view: PlanningView,
    call: SelectCall,
    inputs: DecisionInputs,
    reservation: Reservation | None,
    *,
    may_borrow: bool,
) -> Iterator[Decision]:
    """Yield decisions, each of which costs other projects more than the one before."""
    # The answer to a direct claim, which names its node, has no way to name victims.
    may_preempt = call.spec.preempt and call.claims and inputs.among is None
    if reservation:
        places = free_places(view, reservation, policy.demands.of(call.spec).total)
        among = _near_its_places(policy, view, call, reservation) & (
            True if inputs.among is None else inputs.among
        )
        view, inputs = opened(view, reservation), dataclasses.replace(inputs, among=among)
        if (own := Fleet(view).mask_of(places) & among).any():
            yield place(policy, view.fork(), call, dataclasses.replace(inputs, among=own, most_on=places))
    yield place(policy, view.fork(), call, inputs)
    if may_borrow:
        view = lent(view)
        yield _borrowing(place(policy, view.fork(), call, inputs))
    if may_preempt and (found := preempt(policy, view, call, inputs)):
        yield _borrowing(found) if may_borrow else found


def _near_its_places(policy: Policy, view: PlanningView, call: SelectCall, reservation: Reservation) -> Mask:
    """An affinity group that began away from its reserved places could never use them."""
    group, fleet = call.spec.instance_group, Fleet(view)
    hosts = {view.records[row].host for row in rows_holding(view, reservation)}
    held_for = reservation.request.instance_group
    if not (hosts and group and held_for and group.policy == held_for.policy == "affinity"):
        return np.ones(len(view), bool)
    members = view.fork().members(call.spec, policy.settings.general.default_availability_zone)
    if any(each.difference(call.instances) for each in members.on_host.values()):
        return np.ones(len(view), bool)  # they decide
    return members.in_domains(members.domains_of(hosts)) if group.rules.within else fleet.is_host(hosts)


def _borrowing(decision: Decision) -> Decision:
    decision.plan = decision.plan and structs.replace(decision.plan, borrows=True)
    return decision


def _why_not_drawn(
    view: PlanningView, call: SelectCall, reservation: Reservation, failure: NoValidHost
) -> NoValidHost:
    nodes = {each.node for each in reservation.places} & view.row_of.keys()
    occupants = {uuid: each for node in nodes for uuid, each in occupants_of(view, view.row_of[node]).items()}
    if not view.victims.keys().isdisjoint(occupants):
        raise SchedulerBusy(
            f"Instances in the room of the reservation {reservation.name!r} are being evicted; try again"
        )
    notes = [str(failure)]
    if lost := reservation.count - len(reservation.places):
        notes.append(f"The reservation has lost {lost} of its {reservation.count} places.")
    if not call.spec.preempt and any(each.preemptible for each in occupants.values()):
        notes.append("Preemptible instances are on the reservation's hosts; with `preempt` they make way.")
    return NoValidHost(" ".join(notes), failure.rejections)
