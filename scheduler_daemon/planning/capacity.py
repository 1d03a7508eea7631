"""How many more instances of one request fit, found by asking the real rules."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.ranking import Ranking
from scheduler_daemon.engine.shortlist import Funnel, Shortlist
from scheduler_daemon.filters.resources import CapacityFilter
from scheduler_daemon.fit.assignment import Assigner, searched
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Column, Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.table import FleetTable
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.ledger import Claim, Whereabouts
from scheduler_daemon.model.request import RequestSpec

MOST_ONE_BY_ONE = 1_000_000


@dataclass(frozen=True)
class Room:
    """For each row of the table, once no more instances fit."""

    resources: dict[str, int]  # of one instance
    counts: Column
    eligible: Mask  # in service, and of the kind that the request needs
    stopped_by: dict[str, Mask]  # by resource class, or else by rule
    free: dict[str, Column]
    stranded: dict[str, Column]  # what is free even then

    @property
    def fits(self) -> int:
        return int(self.counts.sum())

    def limits(self, among: Mask) -> dict[str, int]:
        """How many of these hosts each resource or rule stops, the commonest first."""
        counts = Counter(
            {name: int(np.count_nonzero(mask & among)) for name, mask in self.stopped_by.items()}
        )
        return dict((+counts).most_common())


def room_for(
    policy: Policy,
    table: FleetTable,
    spec: RequestSpec,
    whereabouts: Whereabouts,
    progress: Callable[[int], object] = int,
) -> Room:
    """As if the request came again and again, for new instances. The table is left as it was."""
    if spec.is_rebuild:
        raise InvalidRequest("Invalid request: a rebuild takes no room")
    with ExitStack() as undo:
        return _Filler(policy, table, spec, whereabouts, undo).fill(progress)


class _Filler:
    def __init__(
        self, policy: Policy, table: FleetTable, spec: RequestSpec, whereabouts: Whereabouts, undo: ExitStack
    ) -> None:
        self._policy, self._table, self._spec, self._undo = policy, table, spec, undo
        self._demand = policy.demands.of(spec)
        context = Context(project_id=spec.project_id, user_id=spec.user_id)
        self._request = Request(spec, self._demand, context, table, whereabouts)
        self._request.instance_uuid = "one more"
        self._random = np.random.default_rng(0)
        group = spec.instance_group
        self._hard_group = (
            None
            if not group or group.policy.startswith("soft-") or not policy.holds_group_policy(spec)
            else group
        )

    def fill(self, progress: Callable[[int], object]) -> Room:
        free = self._free()
        has_parts = self._demand.guest or searched(Fleet(self._table), self._demand) is not None
        if has_parts or self._hard_group or self._policy.has_plugins or "query" in self._spec.scheduler_hints:
            counts = self._one_by_one(progress)
        else:
            counts = self._all_at_once()
            self._undo.enter_context(self._table.loaded_with(self._demand.resources, counts))
        eligible, stopped_by = self._obstacles()
        return Room(dict(self._demand.total), counts, eligible, stopped_by, free, self._free())

    def _pass(self, *, weigh: bool = False) -> tuple[Funnel, Shortlist]:
        funnel = Funnel(np.ones(len(self._table), bool))
        return funnel, rank_hosts(
            self._policy, self._table, self._request, funnel, self._random, weigh=weigh
        )[1]

    def _free(self) -> dict[str, Column]:
        fleet = Fleet(self._table, self._policy.ratio_keys)
        names = dict.fromkeys(["VCPU", "MEMORY_MB", *self._demand.resources])
        return {name: np.maximum(fleet.pool(name).free, 0) for name in names}

    def _all_at_once(self) -> Column:
        """A built-in rule judges each host alone, and never relents as it fills, so all can be bisected."""
        low, free = self._pass()[0].left.astype(np.int64), self._free()
        if not low.any():
            return low
        high = low * np.min([free[name] // asked for name, asked in self._demand.resources.items()], axis=0)
        trial = high  # most often only capacity stops a host
        while (low < high).any():
            with self._table.loaded_with(self._demand.resources, np.maximum(trial - 1, 0)):
                takes, unsettled = self._pass()[0].left, low < high
            low, high = np.where(unsettled & takes, trial, low), np.where(unsettled & ~takes, trial - 1, high)
            trial = (low + high + 1) // 2
        return low

    def _one_by_one(self, progress: Callable[[int], object]) -> Column:
        """Real claims, which plugins and group rules can see. A round puts one on each host that it can."""
        table, counts = self._table, np.zeros(len(self._table), np.int64)
        placed, pack = 0, self._policy.settings.compute.packing_host_numa_cells_allocation_strategy
        while rows := self._next_rows():
            if placed + len(rows) > MOST_ONE_BY_ONE:
                raise InvalidRequest(
                    f"Over {MOST_ONE_BY_ONE} fit, the limit where they are counted one by one"
                )
            assigner = Assigner(Fleet(table, self._policy.ratio_keys), self._request, pack)
            for row in rows:
                if not (place := assigner.placement(row)):
                    continue  # the others of this round have emptied a shared pool
                placed, counts[row] = placed + 1, counts[row] + 1
                uuid = f"00000000-0000-4000-8000-{placed:012}"
                table.move_claim(
                    uuid, Claim(place.node, structs.replace(place.instance, uuid=uuid), parts=place.parts)
                )
                self._undo.callback(table.move_claim, uuid, None)
                if self._spec.instance_group:
                    self._request.note_member(uuid)
            progress(len(rows))
        return counts

    def _next_rows(self) -> list[int]:
        group = self._hard_group
        if group and (group.policy == "affinity" or group.rules.spread_by):
            hosts = self._pass(weigh=True)[1]  # which host comes first decides where the others may go
            return Ranking(hosts.rows, hosts.totals(), self._table.name_order).best(1)
        rows = self._pass()[1].rows.tolist()
        return list({self._table.records[row].host: row for row in rows}.values()) if group else rows

    def _obstacles(self) -> tuple[Mask, dict[str, Mask]]:
        steps = self._pass()[0].steps
        eligible, stopped_by = np.ones(len(self._table), bool), {}
        for step in steps.values():
            if step.passes is not None and step.rule.run_filter_once_per_request:
                eligible &= step.passes
        for name, step in steps.items():
            if (rejected := step.rejected) is None or step.rule.run_filter_once_per_request:
                continue
            if isinstance(step.rule, CapacityFilter):
                for resource_class in self._demand.resources:
                    short = ~step.rule.fits(step.fleet, self._request, resource_class)
                    stopped_by[resource_class] = rejected & eligible & short
            else:
                stopped_by[name] = rejected & eligible
        return eligible, stopped_by
