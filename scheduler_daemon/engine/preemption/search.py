"""Choose the victims of a whole call: the fewest, and then the smallest."""

import dataclasses
import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from functools import partial
from operator import add, itemgetter

from scheduler_daemon.engine.decision import Decision, DecisionInputs
from scheduler_daemon.engine.planner import Planner
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.preemption.estimates import MOST_STEPS, evictable_amounts, evictable_on
from scheduler_daemon.engine.preemption.node_search import Evictions, NodeSearch, without
from scheduler_daemon.engine.preemption.victim_sets import Cost, Victims, cheapest, total_cost
from scheduler_daemon.engine.together import domains_with_room, is_tied, most_that_fit
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.request import SelectCall

_MOST_DOMAINS = 8  # that are compared, of those that could hold a batch
_MOST_NODES = 48  # among which a batch's victims are chosen exactly
_MOST_COMBINATIONS = 200_000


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
    options = (
        _Batch(policy, view, call, each).best() for each in _by_domain(policy, view, call, inputs, count)
    )
    compared = itertools.islice(filter(None, options), _MOST_DOMAINS)
    return min(compared, key=itemgetter(0), default=(None, None))[1]


def _by_domain(
    policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs, count: int
) -> Iterator[DecisionInputs]:
    """Yield inputs for each domain that the batch might have to itself, those with most room first."""
    if not is_tied(call):
        yield inputs
        return
    fleet, demand = Fleet(view, policy.ratio_keys), policy.demands.of(call.spec)
    eligible = NodeSearch(policy, view, call, inputs).eligible
    room = most_that_fit(
        fleet, demand, count, {name: evictable_amounts(view, name) for name in demand.resources}
    )
    domains, free = (
        domains_with_room(policy, view, call.spec, room * eligible, count),
        most_that_fit(fleet, demand, count),
    )
    for rows in sorted(domains.values(), key=lambda rows: -free[rows & eligible].sum()):
        yield dataclasses.replace(inputs, among=rows)


class _Batch:
    def __init__(self, policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs) -> None:
        self._policy, self._view, self._call = policy, view, call
        self._inputs, self._explain = dataclasses.replace(inputs, explain=False), inputs.explain
        self._search = NodeSearch(policy, view, call, self._inputs)
        planner = Planner(policy, view.fork(), call, self._inputs)
        planner.run()
        self._fitting, self._missing = planner.placed, len(planner.unplaced) - len(planner.placed)

    def best(self) -> tuple[Cost, Decision] | None:
        if (greedy := self._one_by_one()) is None:
            return None
        pared = sorted(map(self._pared, filter(None, (self._by_sums(greedy), greedy))), key=_cost)
        for evictions in (*pared, greedy):
            view, inputs = without(self._view, self._inputs, evictions)
            planner = Planner(
                self._policy, view, self._call, dataclasses.replace(inputs, explain=self._explain)
            )
            # A claim holds only the room of victims on its own node.
            if not (decision := planner.run()).failure and inputs.evicting.keys() <= {
                each.node for each in planner.placed
            }:
                return _cost(evictions), decision
        return None

    def _one_by_one(self) -> Evictions | None:
        """Make room for one more instance at a time, wherever that costs the least."""
        view, placed, evictions = self._view.fork(), self._fitting, dict[int, Victims]()
        kept, missing = {*self._inputs.renewing}, self._missing
        while missing:
            for claim in placed:
                view.assume(claim.as_claim())
                kept.add(claim.instance.uuid)
            inputs = dataclasses.replace(self._inputs, renewing=kept)
            if not (found := NodeSearch(self._policy, view, self._call, inputs).best(1)):
                return None
            for each in found.victims:
                view.evict(each.uuid, only=[found.row])
            evictions[found.row] = evictions.get(found.row, ()) + found.victims
            placed, missing = found.placed, missing - len(found.placed)
        return evictions

    def _by_sums(self, greedy: Evictions) -> Evictions | None:
        """One large victim may do for several small ones. This weighs that up, as far as sums can tell."""
        evictable = evictable_on(self._view)
        others = (row for row in self._search.eligible.nonzero()[0].tolist() if evictable[row])
        largest = heapq.nlargest(
            _MOST_NODES, others, key=lambda row: max(each.cost for each in evictable[row])
        )
        best: dict[int, tuple[Cost, Evictions]] = {0: (Cost(), {})}  # by how many more instances fit
        combinations = 0
        for row in dict.fromkeys([*greedy, *largest]):
            for (fitted, (cost, evictions)), (more, victims) in itertools.product(
                [*best.items()], self._options(row)
            ):
                total, reach = Cost(*map(add, cost, total_cost(victims))), min(fitted + more, self._missing)
                if reach not in best or total < best[reach][0]:
                    best[reach] = total, {**evictions, row: victims}
                combinations += 1
            if combinations > _MOST_COMBINATIONS:
                break
        return best[self._missing][1] if self._missing in best else None

    def _options(self, row: int) -> Iterator[tuple[int, Victims]]:
        """Yield the cheapest victims for one more instance on the node, then for two more, and so on."""
        node, group = self._view.records[row].node, self._call.spec.instance_group
        fitting = sum(each.node == node for each in self._fitting)
        most = group.most_on_a_host - fitting if group and group.policy == "anti-affinity" else self._missing
        for more in range(1, min(most, self._missing) + 1):
            estimates = self._search.estimates(fitting + more)
            lacking = estimates.lacking(row)
            candidates = estimates.candidates(row, lacking, partial(self._search.is_spared, row))
            if not (victims := cheapest(candidates, [*lacking.values()], MOST_STEPS)):
                return
            yield more, victims

    def _pared(self, evictions: Evictions) -> Evictions:
        """Spare each victim, the largest first, without whose room the batch still fits."""
        kept, fitting = dict(evictions), Counter(self._view.row_of[each.node] for each in self._fitting)
        counts = {row: len(self._search.trial(row, victims).placed) for row, victims in kept.items()}
        spare = sum(count - fitting[row] for row, count in counts.items()) - self._missing
        named = [(row, each) for row, victims in kept.items() for each in victims]
        for row, victim in sorted(named, key=lambda pair: pair[1].cost, reverse=True):
            others = tuple(each for each in kept[row] if each is not victim)
            count = len(self._search.trial(row, others).placed) if others else fitting[row]
            if counts[row] - count <= spare:
                kept[row], spare, counts[row] = others, spare - (counts[row] - count), count
        return {row: victims for row, victims in kept.items() if victims}


def _cost(evictions: Evictions) -> Cost:
    return total_cost(each for victims in evictions.values() for each in victims)
