"""The batch of an affinity group must all fit on one host, or with the rule `within` in one domain."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from scheduler_daemon.engine.decision import Decision, DecisionInputs
from scheduler_daemon.engine.planner import Planner
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fit.assignment import most_free
from scheduler_daemon.fit.demand import Demand
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet, in_service
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.table import NOTHING
from scheduler_daemon.model.errors import NoValidHost
from scheduler_daemon.model.request import RequestSpec, SelectCall, ServerGroup
from scheduler_daemon.model.text import printable

_SPARE_PLACEMENTS = 256  # that a batch may spend on other hosts, while other requests wait


def place(policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs) -> Decision:
    """Place every instance of the call in the room that is free, or none."""
    group = call.spec.instance_group
    # Nova keeps the first instance's host. But pending claims can steer it to one without room for the rest.
    if is_tied(call) and group and (group.rules.within or view.claims or inputs.lost_races):
        return _place_together(policy, view, call, inputs)
    return Planner(policy, view, call, inputs).run()


def is_tied(call: SelectCall) -> bool:
    """Return whether the first instance's host decides where the others may go."""
    group = call.spec.instance_group
    return bool(group and group.policy == "affinity") and len(call.instances) > 1


def _place_together(policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs) -> Decision:
    planner = Planner(policy, view.fork(), call, inputs)
    if not (first := planner.run()).failure or not planner.placed:
        return first
    fleet, group = Fleet(view, policy.ratio_keys), call.spec.instance_group
    offered, count = np.ones(len(view), bool) if inputs.among is None else inputs.among, len(planner.unplaced)
    room = most_that_fit(fleet, policy.demands.of(call.spec), count) * (offered & in_service(fleet))
    if group and group.rules.within:
        domains = {
            name: rows & offered
            for name, rows in domains_with_room(policy, view, call.spec, room, count).items()
        }
        return _in_best_domain(policy, view, call, inputs, domains) or _without_a_domain(first, group, count)
    among = room >= count
    for _ in range(max(_SPARE_PLACEMENTS // len(call.instances), 1)):
        among = among > fleet.is_node(each.node for each in planner.placed)
        planner = Planner(policy, view.fork(), call, dataclasses.replace(inputs, among=among))
        if not (decision := planner.run()).failure:
            return decision
        if not planner.placed:
            break
    return first


def most_that_fit(fleet: Fleet, demand: Demand, most: int, freed: Mapping[str, Column] = NOTHING) -> Column:
    """Return a count for each node that the real one cannot exceed, if so much more were `freed`."""
    counts = np.full(len(fleet), most)
    for name, amount in demand.total.items():
        if not (demand.without_pcpu and name == "PCPU"):
            counts = np.minimum(counts, (most_free(fleet, name) + freed.get(name, 0)).clip(0) // amount)
    if devices := sum(each.count for each in demand.guest.devices) if demand.guest and not freed else 0:
        counts = np.minimum(counts, fleet.free_pci_devices // devices)
    return counts


def domains_with_room(
    policy: Policy, view: PlanningView, spec: RequestSpec, room: Column, count: int
) -> dict[str, Mask]:
    """Return the rows of each domain in which `room` adds up to `count`."""
    members = view.fork().members(spec, policy.settings.general.default_availability_zone)
    sums = members.sums_by_domain(room)
    return {name: members.in_domains([name]) for name in sorted(sums) if sums[name] >= count}


def _in_best_domain(
    policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs, domains: dict[str, Mask]
) -> Decision | None:
    """Try the domains in the order of their best hosts."""
    while domains:
        among = np.logical_or.reduce([*domains.values()])
        planner = Planner(policy, view.fork(), call, dataclasses.replace(inputs, among=among))
        if not (decision := planner.run()).failure:
            return decision
        if not planner.placed:
            break
        row = view.row_of[planner.placed[0].node]
        tried = [domains.pop(name) for name in [*domains] if domains[name][row]]
        for rows in (
            tried if len(tried) > 1 else ()
        ):  # that host is in several, and the batch may have strayed
            if not (
                decision := Planner(policy, view.fork(), call, dataclasses.replace(inputs, among=rows)).run()
            ).failure:
                return decision
    return None


def _without_a_domain(first: Decision, group: ServerGroup, count: int) -> Decision:
    assert isinstance(first.failure, NoValidHost)
    text = (
        f"{first.failure} No {printable(group.domain_key)} that the group may use has room for all {count}."
    )
    return dataclasses.replace(first, failure=NoValidHost(text, first.failure.rejections))
