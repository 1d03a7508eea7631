"""Find the node on which room for some of a call's instances costs the least."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.decision import Decision, DecisionInputs
from scheduler_daemon.engine.planner import Planner
from scheduler_daemon.engine.plugins.per_host import PerHostFilter
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.preemption.estimates import MOST_STEPS, Estimates, cheapest_rows
from scheduler_daemon.engine.preemption.victim_sets import (
    Candidate,
    Cost,
    Victims,
    cheapest,
    frees_enough,
    total_cost,
)
from scheduler_daemon.engine.ranking import Ranking
from scheduler_daemon.engine.shortlist import Funnel, Shortlist
from scheduler_daemon.fleet.column_cache import Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet, in_service
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.table import NOTHING, FleetTable
from scheduler_daemon.model.ledger import PlannedClaim
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.rules.request import Request, with_view

_MOST_TRIALS = 300  # of sets on one node, by the real rules
_MISSES_BEFORE_SIFTING = 3

Evictions = Mapping[int, Victims]  # by row


class Trial(NamedTuple):
    row: int
    victims: Victims
    placed: list[PlannedClaim]
    decision: Decision


def without(
    view: PlanningView, inputs: DecisionInputs, evictions: Evictions
) -> tuple[PlanningView, DecisionInputs]:
    """Return a view that lacks these victims, and inputs with which claims on their nodes name them."""
    fork, evicting = view.fork(), {}
    for row, victims in evictions.items():
        evicting[view.records[row].node] = sorted(each.uuid for each in victims)
        for each in victims:
            fork.evict(each.uuid, only=[row])
    return fork, dataclasses.replace(inputs, evicting=evicting)


class NodeSearch:
    def __init__(self, policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs) -> None:
        self._policy, self._view, self._call, self._inputs = policy, view, call, inputs
        self._request = Request(
            call.spec,
            policy.demands.of(call.spec),
            inputs.context,
            view.fork(),
            policy.settings,
            inputs.deadline,
        )
        self._request.instance_uuid = next(
            each for each in call.instances if each not in inputs.renewing and each not in inputs.running
        )
        self._involved = {*call.mentioned_instances(), *view.locations.members}
        self.eligible, self.check_deadline = self._eligible(), self._request.check_deadline

    def best(self, count: int) -> Trial | None:
        """Return the cheapest way to put `count` more instances on one node."""
        best = None
        for tried, (least, row) in enumerate(self.by_least_cost(count)):
            if best and total_cost(best.victims) <= least:
                break
            found = self.best_on(row, count)
            if found and (not best or total_cost(found.victims) < total_cost(best.victims)):
                best = found
            if best and total_cost(best.victims) <= least:
                break
            if tried == _MISSES_BEFORE_SIFTING:  # some rule may be turning down every host, however empty
                self.eligible &= self._passing(self._view.emptied(self.eligible))
        return best

    def best_on(self, row: int, count: int) -> Trial | None:
        trials: dict[Victims, Trial] = {}

        def suffices(victims: Victims) -> bool:
            if victims not in trials:
                trials[victims] = self.trial(row, victims)
            return len(trials[victims].placed) >= count

        victims = self.by_sums(row, count)
        if victims and not suffices(victims):  # sums do not see cells, kinds of device or plugins
            victims = cheapest(*self._candidates(row, count), _MOST_TRIALS, suffices)
        return trials[victims] if victims else None

    def by_sums(self, row: int, count: int) -> Victims | None:
        self.check_deadline()
        return cheapest(*self._candidates(row, count), MOST_STEPS)

    def could_do(self, row: int, victims: Victims, count: int) -> bool:
        """Return False only if `count` instances cannot fit on the node with just these victims."""
        candidates, lacking = self._candidates(row, count)
        uuids = {each.uuid for each in victims}
        return frees_enough([each for each in candidates if each.uuid in uuids], lacking)

    def _candidates(self, row: int, count: int) -> tuple[list[Candidate], list[int]]:
        estimates = self._estimates(self._view, count)
        lacking = estimates.lacking(row, self._request.own_holdings().get(row, NOTHING))
        return estimates.candidates(row, lacking, partial(self._is_spared, row)), [*lacking.values()]

    def _estimates(self, table: FleetTable, count: int) -> Estimates:
        return Estimates(table, self._policy.ratio_keys, self._request.demand, count)

    def _is_spared(self, row: int, uuid: str) -> bool:
        """The call's own group and the instances that it names stay, and so does one that is moving away."""
        claim = self._view.claims.get(uuid)
        return uuid in self._involved or bool(claim and claim.node != self._view.records[row].node)

    def trial(self, row: int, victims: Victims) -> Trial:
        """Place as many of the instances on the node as fit without these victims."""
        view, inputs = without(self._view, self._inputs, {row: victims})
        planner = Planner(
            self._policy, view, self._call, dataclasses.replace(inputs, among=Fleet(view).mask_of([row]))
        )
        decision = planner.run()
        return Trial(row, victims, planner.placed, decision)

    def _eligible(self) -> Mask:
        """Return the rows that pass the rules whose verdict no eviction can change."""
        policy, fleet = self._policy, Fleet(self._view, self._policy.ratio_keys)
        rules = [*policy.hard_rules, *([] if self._call.spec.skips_filters else policy.filters)]
        lasting = [
            rule for rule in rules if rule.run_filter_once_per_request and not isinstance(rule, PerHostFilter)
        ]
        funnel = Funnel(np.ones(len(fleet), bool) if self._inputs.among is None else self._inputs.among)
        hosts = Shortlist(fleet, self._request, self._inputs.random, funnel, [], [])
        hosts.keep(*lasting, *(policy.group_rules if policy.holds_group_policy(self._call.spec) else ()))
        return funnel.left & in_service(fleet)

    def _passing(self, view: PlanningView) -> Mask:
        funnel = Funnel(self.eligible)
        rank_hosts(self._policy, with_view(self._request, view), funnel, weigh=False)
        hinted = Fleet(view).is_host(self._request.hosts_of(self._involved))  # their rules need them there
        return funnel.left | hinted

    def by_least_cost(self, count: int) -> Iterator[tuple[Cost, int]]:
        """Yield rows in the order of what they cost at least, and those that are level by their weight."""
        own = [*self._request.own_holdings()]  # the estimates do not know that it may keep what it has
        yield from ((Cost(), row) for row in own if self.eligible[row])
        left = self.eligible > Fleet(self._view).mask_of(own)
        # What is worked out for the mirror lasts, and the view starts from that.
        self._estimates(self._view.mirror, count).costs(left, self.check_deadline)
        costs = self._estimates(self._view, count).costs(left, self.check_deadline)
        while level := cheapest_rows(costs, left & self.eligible):
            left[level[1]] = False
            yield from ((level[0], row) for row in self._by_weight(level[1]) if self.eligible[row])

    def _by_weight(self, rows: Rows) -> Iterator[int]:
        if len(rows) == 1:
            yield rows.item()
            return
        inputs, fleet = self._inputs, Fleet(self._view, self._policy.ratio_keys)
        level = np.zeros(len(fleet), bool)
        level[rows] = True
        hosts = Shortlist(fleet, self._request, inputs.random, Funnel(level), [], self._policy.weighers)
        hosts.apply_weighers()
        ranking = Ranking(hosts.rows, hosts.totals(), self._view.name_order)
        yield (first := ranking.pick(inputs.random, 1, inputs.lost_races > 0 or inputs.is_contended))
        yield from ranking.best(len(rows), without=[first])
