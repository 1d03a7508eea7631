"""The real rules are asked how many more instances of one request fit."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from scheduler_daemon.analysis.free_room import FreeRoom
from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.owners import draw_on, most_allowed, owners_of, reservation_for
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.ranking import Ranking
from scheduler_daemon.engine.shortlist import Funnel, Shortlist, Step
from scheduler_daemon.filters.parts import NUMATopologyFilter, PciPassthroughFilter, ProvidersFilter
from scheduler_daemon.filters.resources import CapacityFilter
from scheduler_daemon.filters.shortages import shortages
from scheduler_daemon.fleet.column_cache import Column, Mask, Rows
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.reserved_rooms import lent, opened
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.request import RequestSpec, SelectCall
from scheduler_daemon.model.sharing import Owner, charged_for
from scheduler_daemon.rules.request import Request, assigner_for, members_of, view_of, with_view
from scheduler_daemon.rules.rule import Guarantee

MOST_ONE_BY_ONE = 1_000_000

_ROOM_RULES = (CapacityFilter, ProvidersFilter, PciPassthroughFilter, NUMATopologyFilter)

Progress = Callable[[int], object]  # it is told how many more instances have been placed


@dataclass(frozen=True)
class Room:
    resources: dict[str, int]  # of one instance
    counts: Column
    eligible: Mask  # in service, and able to take one if they were empty
    stopped_by: dict[str, Mask]  # by resource class, or else by rule
    free: FreeRoom
    stranded: FreeRoom  # what is free even then
    allowed: int | None  # by the project's quota and the request's reservation

    @property
    def fits(self) -> int:
        return int(self.counts.sum() if self.allowed is None else min(self.counts.sum(), self.allowed))

    def limits(self, among: Mask | Rows) -> dict[str, int]:
        counts = Counter({name: int(np.count_nonzero(mask[among])) for name, mask in self.stopped_by.items()})
        return dict((+counts).most_common())


def room_for(policy: Policy, view: PlanningView, spec: RequestSpec, progress: Progress | None = None) -> Room:
    """Fill the view as if the request came again and again, for new instances."""
    return _Counter(policy, view, spec).count(progress)


def count_fitting(policy: Policy, view: PlanningView, spec: RequestSpec) -> Column:
    """Return just the counts of `room_for`."""
    return _Counter(policy, view, spec).fill(None)[0]


class _Counter:
    def __init__(self, policy: Policy, view: PlanningView, spec: RequestSpec) -> None:
        if spec.is_rebuild:
            raise InvalidRequest("Invalid request: a rebuild takes no room")
        context = Context(project_id=spec.project_id, user_id=spec.user_id)
        owners = owners_of(policy, view, SelectCall(spec, ["one more"]), context)
        self._owner, reservation = owners.get("one more", Owner()), reservation_for(view, owners)
        self._draw = draw_on(policy, view, reservation) if reservation else None
        view = opened(view, reservation) if reservation else lent(view) if spec.preemptible else view
        self._policy, self._view, self._spec, self._demand = policy, view, spec, policy.demands.of(spec)
        self._request = Request(spec, self._demand, context, view, policy.settings)
        self._request.instance_uuid = "one more"
        self._random, group = np.random.default_rng(0), spec.instance_group
        is_hard = group and not group.policy.startswith("soft-") and policy.holds_group_policy(spec)
        self._hard_group = group if is_hard else None

    def fill(self, progress: Progress | None) -> tuple[Column, PlanningView]:
        """Return how many fit on each node, and a view in which they are there."""
        needed = Guarantee.PER_HOST | Guarantee.MONOTONIC
        filtering = (rule for rule in self._policy.rules if rule not in self._policy.weighers)
        if self._hard_group or not all(needed in rule.guarantees(self._request) for rule in filtering):
            return self._one_by_one(progress), self._view
        counts = self._all_at_once()
        return counts, self._view.assume_many(self._demand.resources, counts)

    def count(self, progress: Progress | None) -> Room:
        free, allowed = self._free(self._request), self._allowed()
        counts, full = self.fill(progress)
        request = with_view(self._request, full)
        steps = self._pass(request)[0].steps
        eligible = self._eligible(steps, counts)
        stopped_by = self._obstacles(request, steps, eligible)
        return Room(
            dict(self._demand.total), counts, eligible, stopped_by, free, self._free(request), allowed
        )

    def _allowed(self) -> int | None:
        """The kinds of device that an instance counts for depend on its host, so one is placed to see."""
        if not (self._draw or self._view.locations.quotas):
            return None
        instance = self._spec.instance("", self._demand.total)
        for row in self._pass(self._request)[1].rows[:1].tolist():
            claim = assigner_for(Fleet(self._view, self._policy.ratio_keys), self._request).placement(
                row, instance
            )
            instance = claim.instance if claim else instance
        return most_allowed(self._view, self._owner, charged_for(instance), self._draw)

    def _pass(self, request: Request, *, weigh: bool = False) -> tuple[Funnel, Shortlist]:
        funnel = Funnel(np.ones(len(self._view), bool))
        return funnel, rank_hosts(self._policy, request, funnel, self._random, weigh=weigh)

    def _free(self, request: Request) -> FreeRoom:
        return FreeRoom(Fleet(view_of(request), self._policy.ratio_keys), request)

    def _all_at_once(self) -> Column:
        """Bisect every host's count together."""
        low, fleet = (
            self._pass(self._request)[0].left.astype(np.int64),
            Fleet(self._view, self._policy.ratio_keys),
        )
        if not low.any():
            return low
        most = [
            np.maximum(fleet.pool(name).free, 0) // asked for name, asked in self._demand.resources.items()
        ]
        high = low * np.min(most, axis=0)
        trial = high  # most often only capacity stops a host
        while (unsettled := low < high).any():
            loaded = self._view.assume_many(self._demand.resources, np.maximum(trial - 1, 0))
            takes = self._pass(with_view(self._request, loaded))[0].left
            low, high = np.where(unsettled & takes, trial, low), np.where(unsettled & ~takes, trial - 1, high)
            trial = (low + high + 1) // 2
        return low

    def _one_by_one(self, progress: Progress | None) -> Column:
        """Assume whole claims, which plugins and group rules can see. A round puts one on each host."""
        counts, placed = np.zeros(len(self._view), np.int64), 0
        template = self._spec.instance("", self._demand.total)
        while rows := self._next_rows():
            if placed + len(rows) > MOST_ONE_BY_ONE:
                raise InvalidRequest(
                    f"Over {MOST_ONE_BY_ONE} fit, the limit where they are counted one by one"
                )
            assigner = assigner_for(Fleet(self._view, self._policy.ratio_keys), self._request)
            for row in rows:
                # It may find no place, if the others of this round have emptied a shared pool.
                if claim := assigner.placement(
                    row, replace(template, uuid=f"00000000-0000-4000-8000-{placed:012}")
                ):
                    placed, counts[row] = placed + 1, counts[row] + 1
                    self._view.assume(claim.as_claim())
            if progress:
                progress(len(rows))
        return counts

    def _next_rows(self) -> list[int]:
        group = self._hard_group
        if group and group.rules.within and not self._request.members_on:
            return self._in_the_roomiest_domain()
        if group and (group.policy == "affinity" or group.rules.spread_by):
            hosts = self._pass(self._request, weigh=True)[1]  # the first host decides where the others may go
            return Ranking(hosts.rows, hosts.totals(), self._view.name_order).best(1)
        rows = self._pass(self._request)[1].rows.tolist()
        return list({self._view.records[row].host: row for row in rows}.values()) if group else rows

    def _in_the_roomiest_domain(self) -> list[int]:
        """A batch would be given a domain that holds all of it, so the largest is what counts."""
        members = members_of(self._request)
        counts = _Counter(self._policy, self._view.fork(), replace(self._spec, instance_group=None)).fill(
            None
        )[0]
        sums = members.sums_by_domain(counts)
        inside = (
            members.in_domains(sorted(sums, key=sums.__getitem__)[-1:]) & self._pass(self._request)[0].left
        )
        rows: list[int] = inside.nonzero()[0][:1].tolist()
        return rows

    def _eligible(self, steps: Mapping[str, Step], counts: Column) -> Mask:
        eligible = np.ones(len(self._view), bool)
        for step in steps.values():
            if step.passes is not None and step.rule.run_filter_once_per_request:
                eligible &= step.passes
        if (took_none := eligible & (counts == 0)).any():
            funnel = Funnel(took_none)
            emptied = with_view(self._request, self._view.emptied(took_none))
            rank_hosts(self._policy, emptied, funnel, self._random, weigh=False)
            for step in funnel.steps.values():
                if step.rejected is not None and step.rule not in self._policy.group_rules:
                    eligible &= ~step.rejected
        return eligible

    def _obstacles(self, request: Request, steps: Mapping[str, Step], eligible: Mask) -> dict[str, Mask]:
        """Return the hosts that each shortage stops, scarce things first, and then each other rule."""
        rejected = {
            name: each & eligible for name, step in steps.items() if (each := step.rejected) is not None
        }
        for_room = [name for name in rejected if isinstance(steps[name].rule, _ROOM_RULES)]
        full, stopped_by = np.zeros(len(eligible), bool), dict[str, Mask]()
        for name in for_room:
            full |= rejected[name]
        for shortage in shortages(Fleet(view_of(request), self._policy.ratio_keys), request):
            short = full & ~shortage.has_room
            stopped_by[shortage.name] = short | stopped_by.get(shortage.name, False)
            rejected |= {name: rejected[name] & ~short for name in for_room}
        return stopped_by | rejected
