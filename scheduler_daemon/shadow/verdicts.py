"""A shadow judges every host, and keeps that until it learns which one the serving scheduler chose."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from scheduler_daemon.engine.chain import rank_hosts
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.shortlist import Funnel
from scheduler_daemon.fit.demand import with_numbered
from scheduler_daemon.fleet.column_cache import Aspect, Column
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.rules.request import Request

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Verdicts:
    row_of: Mapping[str, int]
    ranks: Column  # by row, from 1; or below 0, the index from the end of `rules` of the one that rejects it
    rules: list[str]

    @classmethod
    def of(cls, policy: Policy, view: PlanningView, context: Context, call: SelectCall) -> "Verdicts":
        """Judge the hosts for the call's first instance."""
        request = Request(call.spec, policy.demands.of(call.spec), context, view, policy.settings)
        request.instance_uuid, funnel = call.instances[0], Funnel(np.ones(len(view), bool))
        hosts, ranks = rank_hosts(policy, request, funnel), np.zeros(len(view), np.int32)
        totals = hosts.totals()
        ranks[hosts.rows] = 1 + np.sort(-totals).searchsorted(-totals - _ROUNDING)
        for index, step in enumerate(funnel.steps.values(), -len(funnel.steps)):
            if step.rejected is not None:
                ranks[step.rejected] = index
        row_of = view.cache.get("rows by name", Aspect.NAME, lambda *_: dict(view.row_of))
        return cls(row_of, ranks, list(funnel.steps))

    def rank(self, node: str) -> int | None:
        return rank if node in self.row_of and (rank := self.ranks.item(self.row_of[node])) > 0 else None

    def rejected_by(self, node: str) -> str:
        if node not in self.row_of:
            return "the fleet, which lacks it"
        return self.rules[index] if (index := self.ranks.item(self.row_of[node])) < 0 else ""


def take_back(policy: Policy, view: PlanningView, calls: Iterable[SelectCall]) -> None:
    """Remove what the serving scheduler has claimed for these calls, even if it is reported by now."""
    for call in (each for each in calls if each.claims):
        for uuid in call.instances:
            view.evict(
                uuid, [row for row in view.rows_reporting(uuid) if _is_target(policy, view, call, row, uuid)]
            )


def _is_target(policy: Policy, view: PlanningView, call: SelectCall, row: int, uuid: str) -> bool:
    """The source of a move is ruled out by the request, or holds the instance at another size."""
    if policy.settings.mode.api_prepares_requests and call.spec.is_new_to_nova:
        return True
    held = next((each.resources for each in view.reported_instances(row) if each.uuid == uuid), None)
    return view.records[row].host not in call.spec.ignore_hosts and held in sizes_of(policy, call)


def sizes_of(policy: Policy, call: SelectCall) -> list[Mapping[str, int]]:
    """Return what one instance of the call may come to hold."""
    try:
        demand = policy.demands.of(call.spec)
    except InvalidRequest:
        return []
    return [dict(demand.total), with_numbered(demand.without_pcpu or demand.resources, demand.numbered)]
