"""Choose the victims of a whole call: the fewest, and then the smallest."""

import dataclasses
import itertools
from collections.abc import Iterator
from operator import attrgetter

from scheduler_daemon.engine.decision import Decision, DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.preemption.batch_search import BatchSearch
from scheduler_daemon.engine.preemption.estimates import evictable_amounts, evictable_on
from scheduler_daemon.engine.preemption.node_search import NodeSearch
from scheduler_daemon.engine.together import domains_with_room, is_tied, most_that_fit
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.request import SelectCall

_MOST_DOMAINS = 16  # that are compared, of those that could hold a batch


def preempt(policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs) -> Decision | None:
    """Return a decision with evictions for a call that does not fit as things are, if there is one."""
    group, count = call.spec.instance_group, len(call.instances) - len(inputs.renewing) - len(inputs.running)
    if not len(view):
        return None
    evictable_on(view.mirror)  # it lasts there, and every view starts from it
    if any(uuid in view.claims and uuid not in inputs.renewing for uuid in call.instances):
        view = view.fork()
        for uuid in {*call.instances}.difference(inputs.renewing, inputs.running):
            view.release(uuid)
    if count == 1 or (group and group.shares_a_host):
        found = NodeSearch(policy, view, call, inputs).best(count)
        return found and found.decision
    batches = (
        BatchSearch(policy, view, call, each) for each in _by_domain(policy, view, call, inputs, count)
    )
    while compared := [*itertools.islice(batches, _MOST_DOMAINS)]:
        for batch in sorted(compared, key=attrgetter("likely_cost")):
            if decision := batch.best():
                return decision
    return None


def _by_domain(
    policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs, count: int
) -> Iterator[DecisionInputs]:
    """Yield inputs for each domain that the batch might have to itself, those with most room first."""
    if not is_tied(call):
        yield inputs
        return
    fleet, demand = Fleet(view, policy.ratio_keys), policy.demands.of(call.spec)
    eligible = NodeSearch(policy, view, call, inputs).eligible
    room = most_that_fit(fleet, demand, count, {name: evictable_amounts(view, name) for name in demand.total})
    domains, free = (
        domains_with_room(policy, view, call.spec, room * eligible, count),
        most_that_fit(fleet, demand, count),
    )
    for rows in sorted(domains.values(), key=lambda rows: -free[rows & eligible].sum()):
        yield dataclasses.replace(inputs, among=rows & eligible)
