"""An instance is stuck either because no plan can move it, or because the search has found none that does."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from scheduler_daemon.analysis.moves.draft import Draft, Verdict
from scheduler_daemon.analysis.moves.making_way import could_ever_take
from scheduler_daemon.analysis.moves.units import Unit
from scheduler_daemon.engine.explanation import no_valid_host
from scheduler_daemon.filters.parts import NUMATopologyFilter, PciPassthroughFilter, ProvidersFilter
from scheduler_daemon.fit.assignment import provided
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import in_service
from scheduler_daemon.rules.rule import Guarantee

_MOST_EMPTIED = 200  # nodes, in the search for a proof


class Stuck(Struct, frozen=True):
    instance: str
    reason: str
    impossible: bool


def stuck(uuids: Sequence[str], reason: str, *, impossible: bool) -> list[Stuck]:
    verdict = "impossible" if impossible else "none found"
    return [Stuck(uuid, f"{verdict}: {reason}", impossible) for uuid in uuids]


def uuids_of(unit: Unit) -> list[str]:
    return [each.uuid for each in unit.instances]


def why_not(draft: Draft, unit: Unit, among: Mask) -> str:
    """Say by which causes the other hosts refuse a unit."""
    for funnel, hosts in draft.verdicts(unit, among):
        if not len(hosts):
            causes = str(no_valid_host(funnel, hosts.request, 1)).partition(" hosts fit: ")[2].rstrip(".")
            if any(step.rejected is not None and step.rejected.any() for step in funnel.steps.values()):
                return f"of the other hosts, {causes}"
            return (
                "no other host is left" if not among.any() else "the hint different_host rules out the rest"
            )
    return f"no host takes all {len(unit.specs)} members of its affinity group"


class Proofs:
    """These show that no plan can empty some nodes, whichever other instances it moves."""

    def __init__(self, start: Draft, leaving: Sequence[Unit], among: Mask) -> None:
        self._start, self._leaving, self._among = start, leaving, among
        self._known: dict[object, str | None] = {}

    def against(self, unit: Unit) -> str | None:
        if unit.kind not in self._known:
            self._known[unit.kind] = next(self._proofs(unit), None)
        return self._known[unit.kind]

    def _proofs(self, unit: Unit) -> Iterator[str]:
        start, among = self._start, self._among
        if start.is_tied(unit):
            return
        rows = could_ever_take(next(start.verdicts(unit, among)), among)
        if not rows.any():
            yield why_not(start, unit, among)
        yield from self._too_many_members(unit)
        if rows.sum() <= _MOST_EMPTIED and not any(
            self._may_fit_if_emptied(unit, row) for row in rows.nonzero()[0].tolist()
        ):
            yield f"{why_not(start, unit, among)}, and moving others would not help"
        fleet = start.fleet
        for name in (
            unit.resources.keys() - {"VCPU", "PCPU"} if fleet.pool("PCPU").total.any() else unit.resources
        ):
            free = int(np.maximum(fleet.pool(name).free, 0)[among & in_service(fleet)].sum())
            needed = sum(each.resources.get(name, 0) for each in self._leaving)
            if provided(fleet, name) is None and needed > free:
                yield f"those that must leave need {needed} {name}, and the other hosts have {free} free"

    def _too_many_members(self, unit: Unit) -> Iterator[str]:
        group, start = unit.specs[0].instance_group, self._start
        if not group or group.policy != "anti-affinity":
            return
        rows, members = np.zeros(len(start.view), bool), set(start.planner.fleet.members_of(group.uuid))
        leaving = [each for each in self._leaving if each.instances[0].uuid in members]
        staying = [row for uuid in members for row in start.view.rows_reporting(uuid)[:1] if self._among[row]]
        movable = (
            each
            for row in set(staying)
            for each in start.movable_on(row)
            if each.instances[0].uuid in members
        )
        for each in (*leaving, *movable):
            rows |= could_ever_take(next(start.verdicts(each, self._among)), self._among)
        hosts = {start.view.records[row].host for row in rows.nonzero()[0].tolist()}
        wanting = len(leaving) + sum(start.view.records[row].host in hosts for row in staying)
        if wanting > len(hosts) * group.most_on_a_host:
            yield f"its anti-affinity group would have {wanting} members on {len(hosts)} hosts"

    def _may_fit_if_emptied(self, unit: Unit, row: int) -> bool:
        emptied, view = self._start.fork(), self._start.view
        for node in view.rows_of_host(view.records[row].host):
            for each in self._start.planner.units_on(node):
                for uuid in uuids_of(each) if not each.obstacle else ():
                    emptied.view.evict(uuid)
        if emptied.claims_for(unit, row):
            return True
        return not all(_is_local(each, row) for each in emptied.verdicts(unit, emptied.fleet.mask_of([row])))


def _is_local(verdict: Verdict, row: int) -> bool:
    """Return whether each rule that rejects the node would do so whatever left the other nodes."""
    request = verdict.hosts.request
    for step in verdict.funnel.steps.values():
        if step.rejected is not None and step.rejected[row]:
            rule, shares = (
                step.rule,
                bool(step.fleet.by_aggregates("shares", lambda each: bool(each.providers))[row]),
            )
            is_of_parts = isinstance(rule, NUMATopologyFilter | PciPassthroughFilter | ProvidersFilter)
            if not (Guarantee.MONOTONIC in rule.guarantees(request) or (is_of_parts and not shares)):
                return False
    return True
