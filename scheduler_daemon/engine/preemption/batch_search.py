"""Choose the victims of a batch whose instances may go to several nodes."""

import dataclasses
import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from operator import add

from scheduler_daemon.engine.decision import Decision, DecisionInputs
from scheduler_daemon.engine.planner import Planner
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.preemption.estimates import IMPOSSIBLE, evictable_on
from scheduler_daemon.engine.preemption.node_search import Evictions, NodeSearch, without
from scheduler_daemon.engine.preemption.victim_sets import Cost, Victims, total_cost
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.request import SelectCall

_MOST_EXACT = 32  # instances whose victims are chosen together; any others get the best bargains
_LARGE_VICTIMS = 48  # nodes that are considered for the size of their victims, besides the cheapest nodes
_MOST_TRIALS = 64  # by the real rules, in place of sums

Option = tuple[int, Victims]  # how many more instances fit on a node without these victims


class BatchSearch:
    def __init__(self, policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs) -> None:
        self._policy, self._view, self._call = policy, view, call
        self._inputs, self._explain = dataclasses.replace(inputs, explain=False), inputs.explain
        self._search = NodeSearch(policy, view, call, self._inputs)
        planner = Planner(policy, view.fork(), call, self._inputs)
        planner.run()
        self._placed, self._missing = planner.placed, len(planner.unplaced) - len(planner.placed)
        self._fitting = Counter(view.row_of[each.node] for each in planner.placed)  # with no eviction
        self._combined = self._cheapest_combination()
        self.likely_cost = IMPOSSIBLE if self._combined is None else _cost(self._combined)

    def best(self) -> Decision | None:
        if self._combined is not None:
            is_exact = self._missing <= _MOST_EXACT
            if decision := self._decision(self._combined if is_exact else self._pared(self._combined)):
                return decision
        # Sums do not see everything, such as cells or a group's racks. The rules do.
        found = self._one_by_one()
        return None if found is None else self._decision(self._pared(found)) or self._decision(found)

    def _decision(self, evictions: Evictions) -> Decision | None:
        view, inputs = without(self._view, self._inputs, evictions)
        planner = Planner(self._policy, view, self._call, dataclasses.replace(inputs, explain=self._explain))
        decision = planner.run()
        # A claim holds only the room of victims on its own node.
        return (
            None
            if decision.failure or inputs.evicting.keys() - {each.node for each in planner.placed}
            else decision
        )

    def _cheapest_combination(self) -> Evictions | None:
        """Take one option or none from each node. One large victim may do for several small ones."""
        rows, missing, bargains = self._promising_rows(), self._missing, dict[int, Victims]()
        by_rules = len(rows) * missing <= _MOST_TRIALS
        options = {row: found for row in rows if (found := [*self._options(row, by_rules=by_rules)])}
        for row, (more, victims) in sorted(
            ((row, min(each, key=_cost_of_one)) for row, each in options.items()),
            key=lambda each: _cost_of_one(each[1]),
        ):
            if missing - more >= _MOST_EXACT:
                bargains[row], missing = victims, missing - more
                del options[row]
        best: dict[int, tuple[Cost, Evictions]] = {0: (Cost(), {})}  # by how many more instances fit
        for row, own in options.items():
            self._search.check_deadline()
            for (fitted, (cost, evictions)), (more, victims) in itertools.product([*best.items()], own):
                total, reach = Cost(*map(add, cost, total_cost(victims))), min(fitted + more, missing)
                if reach not in best or total < best[reach][0]:
                    best[reach] = total, {**evictions, row: victims}
        return {**bargains, **best[missing][1]} if missing in best else None

    def _promising_rows(self) -> list[int]:
        evictable = evictable_on(self._view)
        rows = [row for row in self._search.eligible.nonzero()[0].tolist() if evictable[row]]
        if len(rows) <= self._missing + _LARGE_VICTIMS:
            return rows
        cheapest_first = (row for _, row in self._search.by_least_cost(1))
        largest = heapq.nlargest(
            _LARGE_VICTIMS, rows, key=lambda row: max(each.cost for each in evictable[row])
        )
        return [*dict.fromkeys([*itertools.islice(cheapest_first, self._missing), *largest])]

    def _options(self, row: int, *, by_rules: bool) -> Iterator[Option]:
        """Yield the cheapest victims for one more instance on the node, then for two more, and so on."""
        fitting, group = self._fitting[row], self._call.spec.instance_group
        most = group.most_on_a_host - fitting if group and group.policy == "anti-affinity" else self._missing
        for more in range(1, min(most, self._missing) + 1):
            if by_rules:
                victims = found.victims if (found := self._search.best_on(row, fitting + more)) else None
            else:
                victims = self._search.by_sums(row, fitting + more)
            if not victims:
                return
            yield more, victims

    def _one_by_one(self) -> Evictions | None:
        """Make room for one more instance at a time, wherever that costs the least."""
        view, placed, evictions = self._view.fork(), self._placed, dict[int, Victims]()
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

    def _pared(self, evictions: Evictions) -> Evictions:
        """Spare each victim, the largest first, without whose room the batch still fits."""
        kept, fitting = dict(evictions), self._fitting
        counts = {row: len(self._search.trial(row, victims).placed) for row, victims in kept.items()}
        spare = sum(count - fitting[row] for row, count in counts.items()) - self._missing
        named = [(row, each) for row, victims in kept.items() for each in victims]
        for row, victim in sorted(named, key=lambda pair: pair[1].cost, reverse=True):
            others = tuple(each for each in kept[row] if each is not victim)
            if not self._search.could_do(row, others, counts[row] - spare):
                continue
            count = len(self._search.trial(row, others).placed) if others else fitting[row]
            if counts[row] - count <= spare:
                kept[row], spare, counts[row] = others, spare - (counts[row] - count), count
        return {row: victims for row, victims in kept.items() if victims}


def _cost(evictions: Evictions) -> Cost:
    return total_cost(each for victims in evictions.values() for each in victims)


def _cost_of_one(option: Option) -> tuple[float, ...]:
    more, victims = option
    return (*(amount / more for amount in total_cost(victims)), -more)
