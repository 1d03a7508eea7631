"""A draft is a plan in the making, in which each move ends before the next begins."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.moves.units import Unit
from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.ranking import Ranking
from scheduler_daemon.engine.shortlist import Funnel, Shortlist
from scheduler_daemon.fit.assignment import provided
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.reserved_rooms import opened
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.ledger import Claim
from scheduler_daemon.model.request import RequestSpec, leading_its_group
from scheduler_daemon.model.sharing import Owner
from scheduler_daemon.rules.request import Request, assigner_for, view_of

_RANDOM = np.random.default_rng(0)


class Move(NamedTuple):
    unit: Unit
    row: int
    claims: list[Claim]


class Verdict(NamedTuple):
    """This is what the rules say of every host, for one request."""

    funnel: Funnel
    hosts: Shortlist


class Draft:
    """No instance moves twice in a plan, so where it is shows whether its move has been made."""

    def __init__(self, planner: Planner, parent: "Draft | None" = None) -> None:
        self.planner = planner
        self.view: PlanningView = (parent or planner).view.fork()
        self.moves: list[Move] = [*parent.moves] if parent else []
        self._moved: set[Unit] = {*parent._moved} if parent else set()
        self._inherited = len(self.moves)

    def fork(self) -> "Draft":
        """Return a draft for trying more moves. This one must not change until that is adopted or dropped."""
        return Draft(self.planner, self)

    def adopt(self, fork: "Draft") -> None:
        for move in fork.moves[fork._inherited :]:
            self.apply(move)

    @property
    def fleet(self) -> Fleet:
        return Fleet(self.view, self.planner.policy.ratio_keys)

    @property
    def moved_instances(self) -> int:
        return sum(len(each.claims) for each in self.moves)

    @property
    def moved_mb(self) -> int:
        return sum(each.unit.memory_mb for each in self.moves)

    def has_moved(self, unit: Unit) -> bool:
        return unit in self._moved

    def movable_on(self, row: int) -> list[Unit]:
        """Return the units that may be moved just to make way. A dead host's can only be restarted."""
        planner = self.planner
        return [
            each
            for each in (planner.units_on(row) if self.view.records[row].is_alive else ())
            if not (each.obstacle or each in self._moved or planner.hinting_at(each, "same_host"))
        ]

    def view_for(self, spec: RequestSpec) -> PlanningView:
        """Return a view for reading, which knows the members of the request's group and its reserved room."""
        view, reservation = self.view, self.view.reservations.get(spec.reservation or "")
        if reservation and reservation.project_id == spec.project_id:
            view = opened(view, reservation)
        if not spec.instance_group:
            return view
        members = self.planner.fleet.members_of(spec.group_uuid)
        return PlanningView(view, replace(view.locations, members=members))

    def judge(self, spec: RequestSpec, among: Mask, *, weigh: bool = False) -> Verdict:
        policy, view = self.planner.policy, self.view_for(spec)
        context = Context(request_id="", project_id=spec.project_id, user_id=spec.user_id)
        request, funnel = (
            Request(spec, policy.demands.of(spec), context, view, policy.settings),
            Funnel(among),
        )
        return Verdict(funnel, rank_hosts(policy, request, funnel, _RANDOM, weigh=weigh))

    def verdicts(self, unit: Unit, among: Mask, *, weigh: bool = False) -> Iterator[Verdict]:
        """Judge the hosts for each of a unit's instances alone, among those that suit the ones before it."""
        among = self._respecting_hints(unit, among)
        for index, spec in enumerate(unit.specs):
            if index and unit.turn:  # it may follow an earlier member, which has not moved yet
                hints = {key: each for key, each in spec.scheduler_hints.items() if key != "same_host"}
                spec = replace(spec, scheduler_hints=hints)
            verdict = self.judge(leading_its_group(spec) if self._leads(unit) else spec, among, weigh=weigh)
            yield verdict
            among = verdict.funnel.left

    def targets(self, unit: Unit, among: Mask) -> Mask:
        """Return the nodes that would accept a unit now. For a group, only `move` can tell for certain."""
        *_, last = self.verdicts(unit, among)
        targets, fleet = last.funnel.left, self.fleet
        for name, amount in unit.resources.items() if len(unit.specs) > 1 else ():
            if provided(fleet, name) is None and name not in ("VCPU", "PCPU"):
                targets = targets & (fleet.pool(name).free >= amount)
        return targets

    def preferred(self, unit: Unit, among: Mask, count: int) -> list[int]:
        """Return the nodes that the daemon itself would choose first."""
        *_, (_, hosts) = self.verdicts(unit, among, weigh=True)
        return Ranking(hosts.rows, hosts.totals(), self.view.name_order).best(count)

    def tightest(self, unit: Unit, targets: Mask, classes: Collection[str] = ()) -> list[int]:
        """Return the targets in order of the room that they have, in the unit's classes or in these."""
        rows, fleet = targets.nonzero()[0], self.fleet
        room: Column = np.zeros(len(rows))
        for name in classes or unit.resources:
            room = room + fleet.pool(name).free[rows] / max(fleet.pool(name).limit.max(initial=0), 1)
        return rows[np.lexsort((self.view.name_order[rows], room))].tolist()  # type: ignore[no-any-return]

    def claims_for(self, unit: Unit, row: int) -> list[Claim] | None:
        """Return the claims that the daemon would give the unit on a node, or None if it would refuse."""
        trial, claims = self.fork() if len(unit.specs) > 1 else self, list[Claim]()
        only = self._respecting_hints(unit, self.fleet.mask_of([row]))
        for instance, spec in zip(unit.instances, unit.specs, strict=True):
            if claims:
                trial.view.assume(claims[-1])
            is_leader = not claims and self._leads(unit)
            if not (
                claim := trial.claim_for(leading_its_group(spec) if is_leader else spec, instance.uuid, only)
            ):
                return None
            claims.append(claim)
        return claims

    def claim_for(self, spec: RequestSpec, uuid: str, among: Mask) -> Claim | None:
        """Return a claim on the first of these nodes that the rules accept."""
        if not len(hosts := self.judge(spec, among).hosts):
            return None
        owner = Owner(spec.project_id or "", spec.preemptible or None, spec.reservation or "")
        instance = replace(spec.instance(uuid, hosts.request.demand.total), **owner._asdict())
        assigner = assigner_for(Fleet(view_of(hosts.request), self.planner.policy.ratio_keys), hosts.request)
        planned = assigner.placement(hosts.rows.item(0), instance)
        return planned.as_claim() if planned else None

    def move(self, unit: Unit, row: int) -> bool:
        if claims := self.claims_for(unit, row):
            self.apply(Move(unit, row, claims))
        return bool(claims)

    def apply(self, move: Move) -> None:
        for claim in move.claims:
            self.view.evict(claim.instance.uuid)
            self.view.assume_running(claim)
        self.moves.append(move)
        self._moved.add(move.unit)

    def _leads(self, unit: Unit) -> bool:
        """Return whether the unit is a whole affinity group. Nova's computes would refuse to part one."""
        if len(unit.specs) == 1 or self.planner.policy.settings.mode.hosts_check_groups:
            return False
        return len(self.planner.fleet.members_of(unit.instances[0].group)) == len(unit.specs)

    def is_tied(self, unit: Unit) -> bool:
        """Return whether other instances decide where a unit may go, so that a refusal now proves nothing."""
        group = unit.specs[0].instance_group
        if group and group.policy == "affinity" and not unit.turn:
            return len(self.planner.fleet.members_of(group.uuid)) != len(unit.specs)
        return bool(unit.turn)

    def _respecting_hints(self, unit: Unit, among: Mask) -> Mask:
        if not (others := self.planner.hinting_at(unit, "different_host")):
            return among
        return among & ~self.fleet.is_host(each.host for uuid in others for each in self.view.nodes_of(uuid))
