from collections import Counter
from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec.structs import replace

from scheduler_daemon.engine.batch import Batch
from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.decision import Decision, DecisionInputs
from scheduler_daemon.engine.explanation import explain, hosts_left, no_valid_host, record_of
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.ranking import Ranking
from scheduler_daemon.engine.rule_errors import RuleErrors
from scheduler_daemon.engine.selections import selections_of
from scheduler_daemon.engine.shortlist import Funnel, Shortlist
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.ledger import GroupGuard, Plan, PlannedClaim
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.selection import Selection
from scheduler_daemon.model.sharing import Owner
from scheduler_daemon.rules.request import Request, assigner_for, members_of
from scheduler_daemon.rules.rule import Guarantee

SMALLEST_BATCH = 8
_WIDEST_SPREAD = 256


class Planner:
    """A planner places a call's instances in order, in the room that is free."""

    def __init__(self, policy: Policy, view: PlanningView, call: SelectCall, inputs: DecisionInputs) -> None:
        self._policy, self._view, self._call, self._inputs = policy, view, call, inputs
        self._offered = np.ones(len(view), bool) if inputs.among is None else inputs.among
        self._instances, demand = call.instances, policy.demands.of(call.spec)
        self._decision, self._template = Decision(demand.total), call.spec.instance("", demand.total)
        self._claims = {uuid: PlannedClaim.renewing(view.claims[uuid]) for uuid in inputs.renewing}
        self.unplaced = [
            uuid for uuid in self._instances if uuid not in self._claims and uuid not in inputs.running
        ]
        for uuid in self.unplaced:
            view.release(uuid)  # the new claim replaces it
        self._request = Request(call.spec, demand, inputs.context, view, policy.settings, inputs.deadline)
        self._funnel = Funnel(self._offered)
        # An instance that exists may keep its own host, rack and room, so no verdict holds for the next one.
        self._moves_several = len(self._instances) > 1 and any(map(view.rows_reporting, self._instances))
        # Workers that keep losing to each other first break ties at random, then give up a little weight.
        options, spread = policy.settings.filter_scheduler, 4 ** min(inputs.lost_races - 1, 8)
        self._subset = int(max(options.host_subset_size, min(spread, _WIDEST_SPREAD)))
        self._shuffle = (
            options.shuffle_best_same_weighed_hosts or inputs.lost_races > 0 or inputs.is_contended
        )
        self.placed: list[PlannedClaim] = []  # its new claims so far

    def run(self) -> Decision:
        decision, hosts = self._decision, None
        for uuid in self.unplaced:
            if uuid in self._claims:
                continue  # it was placed with the first, in a batch
            is_batch = uuid == self.unplaced[0] and self._suits_a_batch()
            if self._moves_several:
                self._funnel = Funnel(self._offered)
            if self._inputs.most_on:
                self._drop_full_rows(self._inputs.most_on)
            fewest = None if is_batch or self._inputs.explain else self._subset + 1
            hosts = self._rank(uuid, len(self._claims) + len(self._inputs.running), fewest)
            if self._inputs.explain and decision.explanation is None:
                decision.explanation = explain(self._funnel, hosts)
            if not len(hosts):
                return self._fail(hosts, is_first=uuid == self.unplaced[0])
            if is_batch:
                self._place_batch()
            else:
                row = self._ranking(hosts).pick(self._inputs.random, self._subset, self._shuffle)
                index = hosts.rows.searchsorted(row)
                scores = {name: each.item(index) for name, each in hosts.scores.items()}
                decision.records[uuid] = record_of(hosts_left(self._funnel), scores)
                self._place(uuid, row)
        decision.selections = self._selections(hosts)
        if self._call.claims and self._claims:
            decision.plan = Plan([*self._claims.values()], self._view.aggregates_version, self._group_guard())
        return decision

    def _drop_full_rows(self, most_on: Mapping[int, int]) -> None:
        taken = Counter(self._view.row_of[each.node] for each in self.placed)
        full = (row for row, count in taken.items() if count >= most_on[row])
        self._funnel.left = self._funnel.left > Fleet(self._view).mask_of(full)

    def _rank(self, uuid: str, index: int, fewest: int | None = None) -> Shortlist:
        self._request.instance_uuid, self._request.index, inputs = uuid, index, self._inputs
        return rank_hosts(
            self._policy, self._request, self._funnel, inputs.random, refused=inputs.refused, fewest=fewest
        )

    def _ranking(self, hosts: Shortlist) -> Ranking:
        return Ranking(hosts.rows, hosts.totals(), self._view.name_order)

    def _fail(self, hosts: Shortlist, *, is_first: bool) -> Decision:
        decision = self._decision
        if self._inputs.explain:
            decision.failure_explanation = decision.explanation if is_first else explain(self._funnel, hosts)
        decision.failure = no_valid_host(self._funnel, self._request, len(self._instances))
        decision.records = dict.fromkeys(self.unplaced, record_of(hosts_left(self._funnel), {}))
        return decision

    def _suits_a_batch(self) -> bool:
        return (
            len(self.unplaced) >= SMALLEST_BATCH
            and not (self._call.spec.is_rebuild or self._moves_several or self._inputs.most_on)
            and all(Guarantee.PER_HOST in rule.guarantees(self._request) for rule in self._policy.rules)
        )

    def _place_batch(self) -> None:
        """Place as many as fit."""
        self._request.instance_uuid = ""  # the rules now judge an instance that is nowhere yet
        batch, stages = Batch(self._policy, self._request, self._funnel), hosts_left(self._funnel)
        for uuid in self.unplaced:
            self._request.check_deadline()
            if not batch.hosts_left:
                return
            row = batch.ranking(self._subset).pick(self._inputs.random, self._subset, self._shuffle)
            later = [("earlier instances", batch.hosts_left)] * (batch.hosts_left < stages[-1][1])
            self._decision.records[uuid] = record_of(stages + later, batch.scores_of(row))
            batch.look_ahead(row)
            self._place(uuid, row)
            batch.update(row)

    def _place(self, uuid: str, row: int) -> None:
        assigner = assigner_for(Fleet(self._view, self._policy.ratio_keys), self._request)
        owner = self._inputs.owners.get(uuid, Owner())
        claim = assigner.placement(row, replace(self._template, uuid=uuid, **owner._asdict()))
        assert claim, "the hard rules have passed this host"
        for name, step in self._funnel.steps.items():
            if type(step.rule).limits is not Filter.limits:
                with RuleErrors(name):
                    for pool, limit in step.rule.limits(step.fleet, self._request, row).items():
                        claim.limits[pool] = min(int(limit), claim.limits.get(pool, int(limit)))
        if self._policy.settings.mode.resize_holds_both_sizes and self._view.reported_use(row, uuid):
            claim = replace(claim, adds=True)
        if victims := self._inputs.evicting.get(claim.node):
            claim = replace(claim, evict=victims)
        self._claims[uuid] = claim
        self.placed.append(claim)
        if len(self._instances) > 1:
            self._view.assume(claim.as_claim())

    def _group_guard(self) -> GroupGuard | None:
        spec, group = self._call.spec, self._call.spec.instance_group
        if not group or group.policy.startswith("soft-") or not self._policy.holds_group_policy(spec):
            return None
        uuid, most = spec.group_uuid, group.most_on_a_host if group.policy == "anti-affinity" else None
        policy = msgspec.json.encode({"uuid": uuid, "policy": group.policy, "rules": group.rules}).decode()
        guard = GroupGuard(uuid=uuid, members=group.members, hosts=group.hosts, most=most, policy=policy)
        members, view = members_of(self._request), self._view
        if most is None and not self._policy.settings.mode.hosts_check_groups:
            dead = dict.fromkeys(filter(members.is_dead, group.hosts), True)
            guard = replace(guard, evacuates=True, dead_hosts=dead)
        if not group.domain_key:
            return guard
        chosen = (view.records[view.row_of[each.node]].host for each in self._claims.values())
        hosts = {*members.on_host, *self._request.hosts_of(self._instances), *chosen}
        domains = {host: sorted(members.domains_of([host])) for host in hosts}
        if group.rules.within:
            return replace(guard, within=True, domains=domains)
        return replace(guard, most_in_domain=group.rules.max_server_per_domain or 1, domains=domains)

    def _selections(self, hosts: Shortlist | None) -> list[list[Selection]]:
        nodes = {**self._inputs.running, **{uuid: each.node for uuid, each in self._claims.items()}}
        primaries = [self._view.row_of[nodes[uuid]] for uuid in self._instances]
        wanted = self._policy.settings.scheduler.max_attempts - 1 if self._call.return_alternates else 0
        group = self._call.spec.instance_group
        if not wanted:
            alternates: list[list[int]] = [[]] * len(primaries)
        elif self._moves_several or (len(primaries) > 1 and group and group.rules.spread_by):
            alternates = self._own_alternates(primaries, wanted)
        else:
            by_cell = self._shared_alternates(hosts, primaries, wanted)
            alternates = [by_cell[self._view.cells[row]] for row in primaries]
        placed = zip(primaries, map(self._claims.get, self._instances), alternates, strict=True)
        return selections_of(self._policy, self._request, self._funnel, placed)

    def _own_alternates(self, primaries: list[int], wanted: int) -> list[list[int]]:
        """Return for each instance the best other hosts that it can claim while the rest keep theirs."""
        fleet, found = Fleet(self._view), []
        others = ~fleet.mask_of(primaries)
        for index, (uuid, row) in enumerate(zip(self._instances, primaries, strict=True)):
            self._funnel = Funnel(others & fleet.in_cell(self._view.cells[row]), limits=self._funnel.limits)
            found.append(self._ranking(self._rank(uuid, index, wanted)).best(wanted))
        return found

    def _shared_alternates(
        self, hosts: Shortlist | None, primaries: list[int], wanted: int
    ) -> dict[str, list[int]]:
        """Return the rows of the best other hosts in each of the primaries' cells."""
        cells = {self._view.cells[row] for row in primaries}

        def best_of(hosts: Shortlist) -> dict[str, list[int]]:
            ranking = self._ranking(hosts)
            return {cell: ranking.best(wanted, primaries, hosts.fleet.in_cell(cell)) for cell in cells}

        if hosts is not None and len(self._instances) == 1:
            found = best_of(hosts)
            if min(map(len, found.values())) == wanted or len(hosts) == np.count_nonzero(self._funnel.left):
                return found
        return best_of(self._rank(self._instances[-1], len(self._instances) - 1))
