"""One request's decision. The daemon and `explain` both come here."""

import itertools
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import msgspec
import numpy as np

from scheduler_daemon.engine.batch import Batch, judges_each_host_alone
from scheduler_daemon.engine.blame import blaming
from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.explanation import Explanation, explain, grounds, no_valid_host, rounded
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.ranking import Ranking
from scheduler_daemon.engine.shortlist import Funnel, Shortlist
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.filters.groups import ServerGroupSpreadFilter
from scheduler_daemon.fit.assignment import Assigner, by_provider_uuid
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.formats.wire_selections import LIMIT_NAMES
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import NoValidHost
from scheduler_daemon.model.history import Grounds
from scheduler_daemon.model.ledger import Claim, GroupGuard, Placement, Plan, Whereabouts
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.selection import NumaLimits, Selection

SMALLEST_BATCH = 8
_WIDEST_SPREAD = 256


@dataclass(frozen=True)
class Circumstances:
    """What a decision depends on besides the policy, the fleet and the call."""

    context: Context
    whereabouts: Whereabouts
    random: np.random.Generator
    refusals: int = 0  # of this request's earlier plans
    is_contended: bool = False  # this worker has lately lost a host to another
    renewing: Mapping[str, str] = field(default_factory=dict)  # instances whose pending claims stay, by node
    running: Mapping[str, str] = field(default_factory=dict)  # instances that need no claim any more
    only_node: str | None = None
    explain: bool = False
    keep_grounds: bool = False
    refused: Collection[str] = ()  # nodes on which Placement has refused this request


@dataclass
class Decision:
    resources: Mapping[str, int]
    selections: list[list[Selection]] = field(default_factory=list)
    plan: Plan | None = None  # None if there is nothing to claim
    failure: NoValidHost | None = None
    explanation: Explanation | None = None  # of the first instance
    failure_explanation: Explanation | None = None  # of the instance that found no room
    grounds: dict[str, Grounds] = field(default_factory=dict)  # by instance
    attempts: int = 1


def decide(policy: Policy, table: FleetTable, call: SelectCall, circumstances: Circumstances) -> Decision:
    """Place every instance of the call, or none. The table is left as it was."""
    with table.trial(call.instances), ExitStack() as undo:
        return _Planner(policy, table, call, circumstances).run(undo)


class _Planner:
    def __init__(
        self, policy: Policy, table: FleetTable, call: SelectCall, circumstances: Circumstances
    ) -> None:
        self._policy, self._table, self._call, self._given = policy, table, call, circumstances
        spec = call.spec
        self._demand = policy.demands.of(spec)
        self._nodes = {**circumstances.running, **circumstances.renewing}
        self._unplaced = [uuid for uuid in call.instances if uuid not in self._nodes]
        for uuid in self._unplaced:
            if uuid in table.claims:
                table.move_claim(uuid, None)  # the new claim replaces it
        self._request = Request(spec, self._demand, circumstances.context, table, circumstances.whereabouts)
        self._request.needs_both_sizes = bool(policy.settings.placement.auth_type)
        only = circumstances.only_node
        self._funnel = Funnel(np.ones(len(table), bool) if only is None else Fleet(table).is_node([only]))
        self._plugin_limits: dict[str, dict[str, int]] = {}
        self._ranked: Ranking
        self._placed: dict[str, Placement | Claim] = {
            uuid: table.claims[uuid] for uuid in circumstances.renewing
        }
        demand = self._demand
        self._is_plain = not (demand.guest or demand.numbered) and table.provided_classes.isdisjoint(
            demand.resources
        )

    def run(self, undo: ExitStack) -> Decision:
        decision, hosts = Decision(self._demand.total, attempts=self._given.refusals + 1), None
        placements = [
            Placement(node, self._instance(uuid), renews=True, adds=self._placed[uuid].adds)
            for uuid, node in self._given.renewing.items()
        ]
        for uuid in self._unplaced:
            if uuid in self._nodes:
                continue  # placed with the first, in a batch
            is_batch = uuid == self._unplaced[0] and self._suits_a_batch()
            truth, hosts = self._rank(uuid, len(self._nodes), whole=is_batch or self._given.explain)
            if self._given.explain and decision.explanation is None:
                decision.explanation = explain(self._funnel, hosts, truth)
            if not len(hosts):
                if self._given.explain:
                    is_first = uuid == self._unplaced[0]
                    decision.failure_explanation = (
                        decision.explanation if is_first else explain(self._funnel, hosts, truth)
                    )
                decision.failure = no_valid_host(self._funnel, self._request, len(self._call.instances))
                if self._given.keep_grounds:
                    decision.grounds = dict.fromkeys(self._unplaced, grounds(self._funnel, hosts, None))
                return decision
            if is_batch:
                placements += self._place_batch(hosts, decision, undo)
                continue
            self._ranked = Ranking(hosts.rows, hosts.totals(), self._table.name_order)
            placements.append(self._place(uuid, row := self._pick(self._ranked)))
            if len(self._call.instances) > 1:
                self._show_to_the_others(placements[-1])
            if self._given.keep_grounds:
                decision.grounds[uuid] = grounds(self._funnel, hosts, row)
        decision.selections = self._selections(hosts)
        if self._call.claims and placements:
            version = self._table.aggregates_version
            decision.plan = Plan(placements=placements, aggregates_version=version, group=self._group_guard())
        return decision

    def _rank(self, uuid: str, index: int, *, whole: bool) -> tuple[Fleet, Shortlist]:
        self._request.instance_uuid, self._request.index = uuid, index
        return rank_hosts(
            self._policy,
            self._table,
            self._request,
            self._funnel,
            self._given.random,
            refused=self._given.refused,
            fewest=None if whole else self._subset_size() + 1,
        )

    def _suits_a_batch(self) -> bool:
        return (
            len(self._unplaced) >= SMALLEST_BATCH
            and self._is_plain
            and not self._given.whereabouts.reported.keys() & self._unplaced
            and judges_each_host_alone(self._policy, self._request)
        )

    def _place_batch(self, hosts: Shortlist, decision: Decision, undo: ExitStack) -> list[Placement]:
        """As many as fit. The table then counts them, for the alternates or for the failure."""
        batch, placements = Batch(self._policy, self._table, self._request, hosts.rows), []
        funnel = grounds(self._funnel, hosts, None).funnel
        for uuid in itertools.takewhile(lambda _: batch.hosts_left, self._unplaced):
            self._request.instance_uuid = uuid
            placements.append(self._place(uuid, row := self._pick(batch.ranking(self._subset_size()))))
            if self._given.keep_grounds:
                later = [("earlier instances", batch.hosts_left)] * (batch.hosts_left < len(hosts))
                decision.grounds[uuid] = Grounds(funnel + later, rounded(batch.scores_of(row)))
            batch.add(row)
        if self._call.spec.instance_group:
            for placement in placements:
                self._show_to_the_others(placement)
        else:
            undo.enter_context(self._table.loaded_with(self._demand.resources, batch.counts))
        return placements

    def _pick(self, ranking: Ranking) -> int:
        options, refusals = self._policy.settings.filter_scheduler, self._given.refusals
        shuffle = options.shuffle_best_same_weighed_hosts or refusals > 0 or self._given.is_contended
        return ranking.pick(self._given.random, self._subset_size(), shuffle)

    def _subset_size(self) -> int:
        """Workers that keep losing to each other first break ties at random, then give up a little weight."""
        spread = min(4 ** min(self._given.refusals - 1, 8), _WIDEST_SPREAD)
        return int(max(self._policy.settings.filter_scheduler.host_subset_size, spread))

    def _place(self, uuid: str, row: int) -> Placement:
        limits: dict[str, int] = {}
        with blaming() as suspect:
            for suspect.name, step in self._funnel.steps.items():
                if type(step.rule).limits is not Filter.limits:
                    for pool, limit in step.rule.limits(step.fleet, self._request, row).items():
                        limits[pool] = min(int(limit), limits.get(pool, int(limit)))
        placement = self._placement(row)
        if self._request.needs_both_sizes and self._table.reported_use(row, uuid):
            placement = msgspec.structs.replace(placement, adds=True)
        self._placed[uuid] = placement
        placement.limits.update(limits)
        self._nodes[uuid] = placement.node
        self._note_plugin_limits(row)
        return placement

    def _show_to_the_others(self, placement: Placement) -> None:
        uuid = placement.instance.uuid
        claim = Claim(placement.node, placement.instance, parts=placement.parts, adds=placement.adds)
        self._table.move_claim(uuid, claim)
        if self._call.spec.instance_group:
            self._request.note_member(uuid)

    def _placement(self, row: int) -> Placement:
        if self._is_plain:
            record = self._table.records[row]
            return Placement(record.node, self._instance(self._request.instance_uuid), record.shape, {})
        placement = self._assigner().placement(row)
        assert placement, "the hard rules have passed this host"
        return placement

    def _assigner(self) -> Assigner:
        pack = self._policy.settings.compute.packing_host_numa_cells_allocation_strategy
        return Assigner(Fleet(self._table, self._policy.ratio_keys), self._request, pack)

    def _instance(self, uuid: str) -> Instance:
        return self._call.spec.instance(uuid, self._demand.total)

    def _group_guard(self) -> GroupGuard | None:
        group, uuid = self._call.spec.instance_group, self._call.spec.group_uuid
        if (
            not group
            or group.policy.startswith("soft-")
            or not self._policy.holds_group_policy(self._call.spec)
        ):
            return None
        most = group.most_on_a_host if group.policy == "anti-affinity" else None
        policy = msgspec.json.encode({"uuid": uuid, "policy": group.policy, "rules": group.rules}).decode()
        guard = GroupGuard(uuid=uuid, members=group.members, hosts=group.hosts, most=most, policy=policy)
        if not group.rules.spread_by:
            return guard
        fleet, request, rule = (
            Fleet(self._table),
            self._request,
            ServerGroupSpreadFilter(self._policy.settings),
        )
        chosen = (self._table.records[self._table.row_of[node]].host for node in self._nodes.values())
        hosts = {*request.members_on, *request.hosts_of(self._call.instances), *chosen}
        domains = {host: sorted(rule.domains_of(fleet, request, host)) for host in hosts}
        return msgspec.structs.replace(
            guard, most_in_domain=group.rules.max_server_per_domain or 1, domains=domains
        )

    def _selections(self, hosts: Shortlist | None) -> list[list[Selection]]:
        instances, table = self._call.instances, self._table
        primaries = [table.row_of[self._nodes[uuid]] for uuid in instances]
        wanted = self._policy.settings.scheduler.max_attempts - 1 if self._call.return_alternates else 0
        alternates: dict[str, list[Selection]] = {}
        if wanted:
            for cell, chosen in self._alternates(hosts, primaries, wanted).items():
                for row in chosen:
                    self._note_plugin_limits(row)
                alternates[cell] = [
                    self._selection(row, None if self._is_plain else self._placement(row)) for row in chosen
                ]
        return [
            [
                self._selection(row, None if self._is_plain else self._placed.get(uuid)),
                *alternates.get(table.cells[row], ()),
            ]
            for uuid, row in zip(instances, primaries, strict=True)
        ]

    def _alternates(self, hosts: Shortlist | None, primaries: list[int], wanted: int) -> dict[str, list[int]]:
        """Rows, by cell."""
        instances, table = self._call.instances, self._table

        def best_of(hosts: Shortlist) -> dict[str, list[int]]:
            has_cells = len(table.cells.values) > 1
            return {
                cell: self._ranked.best(wanted, primaries, hosts.fleet.in_cell(cell) if has_cells else None)
                for cell in {table.cells[row] for row in primaries}
            }

        if hosts is not None and len(instances) == 1:
            found = best_of(hosts)
            if min(map(len, found.values())) == wanted or len(hosts) == np.count_nonzero(self._funnel.left):
                return found
        _, hosts = self._rank(instances[-1], len(instances) - 1, whole=True)
        self._ranked = Ranking(hosts.rows, hosts.totals(), table.name_order)
        return best_of(hosts)

    def _note_plugin_limits(self, row: int) -> None:
        """A filter written for Nova may leave limits on a host, for its compute service to enforce."""
        if left := self._funnel.limits.get(row):
            with blaming("A filter's limits"):
                limits = {name: int(left[name]) for name in LIMIT_NAMES if left.get(name)}
            self._plugin_limits[self._table.records[row].node] = limits

    def _selection(self, row: int, place: Placement | Claim | None) -> Selection:
        table, asked_zone = self._table, self._call.spec.availability_zone
        record = table.records[row]
        zones = table.memberships[row].zones(self._policy.settings.general.default_availability_zone)
        selection = Selection(
            host=record.host,
            node=record.node,
            node_uuid=record.uuid,
            cell=table.cells[row],
            availability_zone=asked_zone if asked_zone in zones else min(zones),
            resources=None if self._call.spec.is_rebuild else dict(self._demand.total),
            limits=self._plugin_limits.get(record.node, {}),
        )
        if place is None:
            return selection
        numa_limits = NumaLimits(*self._assigner().ratios(row), self._call.spec.network_metadata)
        allocations, mappings = by_provider_uuid(table, row, place.instance, place.mappings)
        return msgspec.structs.replace(
            selection,
            resources=dict(place.instance.resources),
            allocations=allocations,
            mappings=mappings,
            numa_limits=numa_limits if place.instance.numa else None,
        )
